//! Compares a number so that readers of floats and of decimals agree.

use std::cmp::Ordering;

use serde_json::Number;

use super::Outcome;

/// A float keeps this many digits of any decimal.
const EXACT_DIGITS: usize = 15;
/// Beyond it, JavaScript rounds a whole number and other readers may wrap it round.
const LARGEST_EXACT: f64 = (1_u64 << 53) as f64;

/// `json` is the value as it was written.
pub fn judge(json: &str, bound: &Number, holds: fn(Ordering) -> bool) -> Outcome {
    order(json, bound).map_or(Outcome::Unclear, |order| Outcome::of(holds(order), || false))
}

fn order(json: &str, bound: &Number) -> Option<Ordering> {
    if json.parse::<i128>().is_ok_and(|whole| bound.as_i128() == Some(whole)) {
        return Some(Ordering::Equal);
    }
    // No other JSON value reads as a float.
    let value = json.parse::<f64>().ok().filter(|value| value.abs() < LARGEST_EXACT)?;
    let order = value.partial_cmp(&bound.as_f64()?)?;
    let mantissa = json.split(['e', 'E']).next().unwrap_or_default();
    let digits = mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    let was_rounded = digits > EXACT_DIGITS || (value == 0.0 && digits > 0);
    Some(order).filter(|order| order.is_ne() || !was_rounded)
}
