//! JSON that two programs must read alike.

mod scan;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

pub use self::scan::Member;
use self::scan::scan;

pub const MAX_DEPTH: usize = 64;
/// Deeper values are indented no further, which bounds how much larger the readable form is.
const MAX_INDENT: usize = 8;
/// Of `\uXXXX`.
const ESCAPE_LENGTH: usize = 6;

/// Valid JSON. To make a `RawValue` of it takes another pass, which is put off until somebody reads it.
#[derive(Clone, Copy)]
pub enum Text<'a> {
    Raw(&'a RawValue),
    /// It has passed [`check`].
    Checked(&'a [u8]),
}

impl<'a> Text<'a> {
    pub const EMPTY_OBJECT: Self = Self::Checked(b"{}");

    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Raw(raw) => raw.get().as_bytes(),
            Self::Checked(bytes) => bytes,
        }
    }

    pub fn raw(self) -> Result<&'a RawValue, String> {
        match self {
            Self::Raw(raw) => Ok(raw),
            Self::Checked(bytes) => serde_json::from_slice(bytes).map_err(|error| error.to_string()),
        }
    }
}

/// A string, which is copied only if it has escapes.
#[derive(Deserialize)]
pub struct Unescaped<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The arguments of a call that has none.
pub fn empty_object() -> &'static RawValue {
    serde_json::from_str("{}").unwrap_or(RawValue::NULL)
}

/// Refuses what is not JSON, is nested too deep, or has a key twice in one object.
pub fn check(json: &[u8]) -> Result<(), String> {
    scan(json, 0, None)
}

/// The same for a value that will be a member of an object.
pub fn check_member(json: &[u8]) -> Result<(), String> {
    scan(json, 1, None)
}

/// As [`check`], and says where the members of the two outer levels lie.
pub fn members(json: &[u8]) -> Result<Vec<Member>, String> {
    let mut members = Vec::with_capacity(8);
    scan(json, 0, Some(&mut members)).map(|()| members)
}

/// With U+FFFD for each lone surrogate in a value, which is what JavaScript writes for text cut within an emoji.
/// One in a key stays and fails the parser, since programs differ on which such keys are equal.
pub fn mended(json: &[u8]) -> Cow<'_, [u8]> {
    let mut mended = Cow::Borrowed(json);
    for at in lone_surrogates(json) {
        mended.to_mut()[at..at + ESCAPE_LENGTH].copy_from_slice(br"\ufffd");
    }
    mended
}

/// Where their escapes begin, in the strings that are not keys.
fn lone_surrogates(json: &[u8]) -> Vec<usize> {
    let unit = |at: usize| {
        let digits = json.get(at..at + ESCAPE_LENGTH)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut found, mut in_values, mut at) = (Vec::new(), 0, 0);
    if !json.contains(&b'\\') {
        return found;
    }
    while let Some(byte) = json.get(at) {
        at += match (byte, unit(at)) {
            (_, Some(0xD800..=0xDBFF)) if matches!(unit(at + ESCAPE_LENGTH), Some(0xDC00..=0xDFFF)) => {
                2 * ESCAPE_LENGTH
            }
            (_, Some(0xD800..=0xDFFF)) => {
                found.push(at);
                ESCAPE_LENGTH
            }
            (b'\\', _) => 2,
            (b'"', _) if found.len() > in_values => {
                if json[at + 1..].trim_ascii_start().starts_with(b":") {
                    found.truncate(in_values);
                }
                in_values = found.len();
                1
            }
            _ => 1,
        };
    }
    found
}

/// One spelling for each value: sorted keys, no spaces, and numbers digit for digit as they were written.
pub fn canonical(json: &RawValue) -> Result<String, String> {
    check(json.get().as_bytes())?;
    let mut text = String::with_capacity(json.get().len());
    write_canonical(json, &mut text).map_err(|error| error.to_string())?;
    Ok(text)
}

fn write_canonical(json: &RawValue, text: &mut String) -> serde_json::Result<()> {
    let json = json.get().trim();
    if json.starts_with('{') {
        text.push('{');
        for (position, (key, value)) in serde_json::from_str::<BTreeMap<String, &RawValue>>(json)?.iter().enumerate() {
            text.push_str(if position == 0 { "" } else { "," });
            text.push_str(&serde_json::to_string(key)?);
            text.push(':');
            write_canonical(value, text)?;
        }
        text.push('}');
    } else if json.starts_with('[') {
        text.push('[');
        for (position, value) in serde_json::from_str::<Vec<&RawValue>>(json)?.iter().enumerate() {
            text.push_str(if position == 0 { "" } else { "," });
            write_canonical(value, text)?;
        }
        text.push(']');
    } else if json.starts_with('"') {
        write_string(json, text)?;
    } else {
        text.push_str(json);
    }
    Ok(())
}

/// No `String` can hold a lone surrogate, so it keeps its escape and the text around it is spelled piece by piece.
fn write_string(quoted: &str, text: &mut String) -> serde_json::Result<()> {
    let spelled = |piece: &str| {
        let spelled = serde_json::to_string(&serde_json::from_str::<String>(&format!("\"{piece}\""))?)?;
        serde_json::Result::Ok(spelled[1..spelled.len() - 1].to_owned())
    };
    let mut from = 1;
    text.push('"');
    for at in lone_surrogates(quoted.as_bytes()) {
        text.push_str(&spelled(&quoted[from..at])?);
        from = at + ESCAPE_LENGTH;
        text.push_str(&quoted[at..from].to_ascii_lowercase());
    }
    text.push_str(&spelled(&quoted[from..quoted.len() - 1])?);
    text.push('"');
    Ok(())
}

/// Indents canonical JSON for a person who must judge it, and spells out every character that could hide
/// or reorder what they read.
pub fn readable(canonical: &str) -> String {
    let mut text = String::new();
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    let break_line = |text: &mut String, depth: usize| {
        text.push('\n');
        text.extend(std::iter::repeat_n(' ', 2 * depth.min(MAX_INDENT)));
    };
    let mut chars = canonical.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            _ if super::text::is_invisible(c) => {
                c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| text.push_str(&format!("\\u{unit:04x}")));
            }
            _ if in_string => {
                in_string = escaped || c != '"';
                escaped = !escaped && c == '\\';
                text.push(c);
            }
            '{' | '[' if matches!(chars.peek(), Some('}' | ']')) => text.extend([c].into_iter().chain(chars.next())),
            '{' | '[' | ',' => {
                depth += usize::from(c != ',');
                text.push(c);
                break_line(&mut text, depth);
            }
            '}' | ']' => {
                depth = depth.saturating_sub(1);
                break_line(&mut text, depth);
                text.push(c);
            }
            ':' => text.push_str(": "),
            _ => {
                in_string = c == '"';
                text.push(c);
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(json: &str) -> Result<String, String> {
        canonical(&RawValue::from_string(json.into()).unwrap())
    }

    #[test]
    fn order_spaces_and_escapes_do_not_matter() {
        assert_eq!(
            spelled(r#"{ "b": [1, {"y": null, "x": "\u0041"}], "a": true }"#).unwrap(),
            r#"{"a":true,"b":[1,{"x":"A","y":null}]}"#
        );
    }

    #[test]
    fn numbers_that_a_float_would_confuse_stay_apart() {
        assert_ne!(spelled("[100000000000000000001]"), spelled("[100000000000000000002]"));
        assert_ne!(spelled("[0.10000000000000000001]"), spelled("[0.1]"));
    }

    #[test]
    fn a_duplicate_key_is_refused_at_any_depth_and_in_any_spelling() {
        assert!(spelled(r#"[{"to": {"a": 1, "\u0061": 2}}]"#).unwrap_err().contains("duplicate key \"a\""));
    }

    #[test]
    fn the_readable_form_hides_nothing_and_means_the_same() {
        let canonical = spelled("{\"to\": \"a\u{202E}b\u{E0041}, \\\"{c}\\\\\", \"n\": [1.50, {}]}").unwrap();
        let shown = readable(&canonical);
        assert_eq!(shown.lines().count(), 7, "{shown}");
        assert!(shown.contains(r#""to": "a\u202eb\udb40\udc41, \"{c}\\""#), "{shown}");
        assert_eq!(spelled(&shown).unwrap(), canonical);
    }

    #[test]
    fn half_an_emoji_is_a_value_of_its_own_and_no_key() {
        let cut = r#"{"q": "\u0041\uD83D\ud83d\ude00\\ud83d\udc00", "r": ["\ud83d"]}"#;
        assert_eq!(spelled(cut).unwrap(), r#"{"q":"A\ud83d😀\\ud83d\udc00","r":["\ud83d"]}"#);
        assert_ne!(spelled(r#""\ud83d""#), spelled(r#""\ufffd""#));
        assert!(check(br#"{"\ud83d\"" : 1}"#).is_err());
    }

    #[test]
    fn the_depth_limit_is_exact() {
        let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(check(nested(MAX_DEPTH).as_bytes()), Ok(()));
        assert!(check(nested(MAX_DEPTH + 1).as_bytes()).unwrap_err().contains("at most 64 deep"));
    }
}
