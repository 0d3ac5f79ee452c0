//! Amounts, rates and other numbers, as people type them.

use std::str::FromStr;

use serde_json::Number;

use super::PriceUnit;
use crate::message::Message;
use crate::policy::typed::in_any_language;

/// Reads `1000`, `1.000`, `1,000` or `1 000`, perhaps with the operator's `unit`.
pub fn parse_amount(text: &str, unit: Option<&PriceUnit>) -> Result<i64, Message> {
    let text = text.trim().to_lowercase();
    let without = |name: String| digits_of(text.strip_suffix(&name).or_else(|| text.strip_prefix(&name))?);
    whole_number(digits_of(&text).or_else(|| unit?.forms().into_iter().map(str::to_lowercase).find_map(without)))
}

/// Reads a number that may have a fraction, after a point or a comma: `3`, `-0,5`, `1 000` or `1.234,5`.
pub fn parse_number(text: &str) -> Result<Number, Message> {
    let text = text.trim();
    if is_ambiguous(text) {
        let (whole, fraction) = (text.replace(['.', ','], ""), format!("{text}0"));
        return Err(t!(
            "{text} can be read in two ways: write {whole}, or {fraction} for the fraction",
            text,
            whole,
            fraction
        ));
    }
    let (sign, unsigned) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let with_fraction = || {
        let mark = unsigned.chars().rfind(|c| ['.', ','].contains(c))?;
        let (whole, fraction) = unsigned.split_once(mark)?;
        Some(format!("{}.{fraction}", digits_of(whole)?))
    };
    let plain = digits_of(unsigned).or_else(with_fraction).unwrap_or_else(|| unsigned.into());
    format!("{sign}{plain}").parse().map_err(|_| t!("write a number, such as 3 or 0.5"))
}

/// `1.000` is a thousand in German and one in English, and `1,000` the reverse.
pub fn is_ambiguous(text: &str) -> bool {
    text.matches(['.', ',']).count() == 1 && digits_of(text.strip_prefix('-').unwrap_or(text)).is_some()
}

/// As [`parse_number`] reads it back.
pub fn number_as_typed(number: &Number) -> String {
    let text = number.to_string();
    if is_ambiguous(&text) { text + "0" } else { text }
}

/// Reads a number of calls a minute, such as `60`, `60/min` or `1,200 calls a minute`.
pub fn parse_rate(text: &str) -> Result<u32, Message> {
    whole_number(in_any_language(text, |text| {
        let text = text.to_lowercase().replace('/', " per ");
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let words: Vec<_> = unit.split_whitespace().skip_while(|word| ["call", "calls"].contains(word)).collect();
        matches!(words[..], [] | ["a" | "per", "min" | "minute" | "minutes"]).then(|| digits_of(number))?
    }))
}

/// Separators count only if they are all alike and stand between groups of three, so `1.5` and `1,50` are no number.
fn digits_of(text: &str) -> Option<String> {
    let text = text.trim();
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let Some(separator) = text.chars().find(|c| !c.is_ascii_digit()) else {
        return is_digits(text).then(|| text.to_owned());
    };
    let (first, rest) = text.split_once(separator)?;
    let is_grouped = (separator.is_whitespace() || ".,'’".contains(separator))
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && rest.split(separator).all(|group| group.len() == 3 && is_digits(group));
    is_grouped.then(|| text.replace(separator, ""))
}

fn whole_number<T: FromStr>(digits: Option<String>) -> Result<T, Message> {
    let digits = digits.ok_or_else(|| t!("write a whole number in digits alone, or leave this empty"))?;
    digits.parse().map_err(|_| t!("this number is too large"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_may_have_groups_and_its_unit() {
        let typed = "1000| 1.000 |1,000|1 000|1\u{202F}000|1’000|1.000 Credits|1000credits|1,000 credit|01000";
        for text in typed.split('|') {
            assert_eq!(parse_amount(text, Some(&PriceUnit::new("credit/credits"))), Ok(1_000), "{text}");
        }
        assert_eq!(parse_amount("€ 12.345.678", Some(&PriceUnit::new("€"))), Ok(12_345_678));
    }

    #[test]
    fn what_could_be_another_amount_is_refused() {
        let typed = "1.5|1,50|0.500|1.000,00|1,000.000|1000.000|1.0000|.500|1.|1 5|-1|1e3|5k|5 cents|credits|";
        for text in typed.split('|') {
            assert!(
                parse_amount(text, Some(&PriceUnit::new("credit/credits")))
                    .is_err_and(|fault| fault.contains("whole number")),
                "{text}"
            );
        }
        assert!(parse_amount("40 credits", None).is_err());
        assert!(parse_amount("99.999.999.999.999.999.999", None).is_err_and(|fault| fault.contains("too large")));
    }

    #[test]
    fn a_number_takes_either_decimal_mark_unless_that_leaves_doubt() {
        let typed = "3|-0,5|0.125|0,125|1,5|1 000|1.000.000|1.234,5|1,234.5|1234.567|1,1250|1e3";
        let read: Vec<_> = typed.split('|').map(|text| parse_number(text).unwrap().as_f64().unwrap()).collect();
        assert_eq!(read, [3.0, -0.5, 0.125, 0.125, 1.5, 1e3, 1e6, 1234.5, 1234.5, 1234.567, 1.125, 1e3]);
        for text in ["1.000", "1,000", "-12.500", "999,999"] {
            assert!(parse_number(text).is_err_and(|fault| fault.contains("two ways")), "{text}");
        }
        for text in ["", "-", "--1", "1,", ",5", "1,2,3", "1.000.5", "1 5", "x"] {
            assert!(parse_number(text).is_err(), "{text}");
        }
        let stored = Number::from_f64(-1.125).unwrap();
        assert_eq!(parse_number(&number_as_typed(&stored)), Ok(stored));
    }

    #[test]
    fn a_rate_is_for_a_minute_and_no_other_span() {
        for text in ["1200", "1.200/min", "1,200 calls a minute", "1 200 Aufrufe pro Minute", "1200 Aufrufe/Min."] {
            assert_eq!(parse_rate(text), Ok(1_200), "{text}");
        }
        for text in ["60/h", "60 calls a second", "60 pro Stunde", "60 minutes", "60/", "1.5/min", "5000000000"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
    }
}
