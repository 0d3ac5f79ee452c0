//! Amounts and rates, as people type them.

use std::str::FromStr;

use crate::message::Message;
use crate::policy::typed::in_any_language;

/// Reads `1000`, `1.000`, `1,000` or `1 000`, perhaps with the operator's `unit`, such as `EUR` or `credit/credits`.
pub fn parse_amount(text: &str, unit: Option<&str>) -> Result<i64, Message> {
    let text = text.trim().to_lowercase();
    let unit = unit.unwrap_or_default().to_lowercase();
    let without = |name: &str| digits_of(text.strip_suffix(name).or_else(|| text.strip_prefix(name))?);
    whole_number(digits_of(&text).or_else(|| unit.split('/').map(str::trim).find_map(without)))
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
            assert_eq!(parse_amount(text, Some("credit/credits")), Ok(1_000), "{text}");
        }
        assert_eq!(parse_amount("€ 12.345.678", Some("€")), Ok(12_345_678));
    }

    #[test]
    fn what_could_be_another_amount_is_refused() {
        let typed = "1.5|1,50|0.500|1.000,00|1,000.000|1000.000|1.0000|.500|1.|1 5|-1|1e3|5k|5 cents|credits|";
        for text in typed.split('|') {
            assert!(
                parse_amount(text, Some("credit/credits")).is_err_and(|fault| fault.contains("whole number")),
                "{text}"
            );
        }
        assert!(parse_amount("40 credits", None).is_err());
        assert!(parse_amount("99.999.999.999.999.999.999", None).is_err_and(|fault| fault.contains("too large")));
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
