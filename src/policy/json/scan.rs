//! One pass over JSON, which checks it and notes where its outer members lie.
//!
//! serde can do either, and not both at once. `properties/json.rs` holds this to what serde accepts.

use std::ops::Range;

use super::MAX_DEPTH;
use crate::policy::text::excerpt;

/// Up to this many keys, comparing each pair costs less than sorting.
const FEW_KEYS: usize = 8;
/// A number without an exponent that is no longer than this fits a float.
const SHORT_NUMBER: usize = 300;

/// A member of the outermost object, or of an object that is one's value. Those come before the member that holds them.
#[derive(Clone)]
pub struct Member {
    pub is_nested: bool,
    /// With its quotes.
    pub name: Range<usize>,
    /// In its name.
    pub has_escapes: bool,
    pub value: Range<usize>,
}

/// Each step takes the place where something begins, and gives the place after it, or `None` for a fault.
struct Scanner<'a> {
    json: &'a [u8],
    /// Of the objects that are open, with their quotes.
    keys: Vec<&'a [u8]>,
    members: Option<&'a mut Vec<Member>>,
    /// A fault that is none of syntax, and its place.
    broken_rule: Option<(String, usize)>,
}

/// `depth` is how many objects and lists are around `json`.
pub fn scan(json: &[u8], depth: usize, members: Option<&mut Vec<Member>>) -> Result<(), String> {
    str::from_utf8(json).map_err(|error| format!("it is not UTF-8 from byte {}", error.valid_up_to() + 1))?;
    let mut scanner = Scanner { json, keys: Vec::with_capacity(FEW_KEYS), members, broken_rule: None };
    let end = next(json, 0).and_then(|start| scanner.value(start, depth));
    if end.is_some_and(|end| next(json, end).is_none()) {
        return Ok(());
    }
    Err(match scanner.broken_rule {
        Some((rule, at)) => {
            let mut lines = json[..at].split(|byte| *byte == b'\n');
            format!("{rule} at line {} column {}", lines.clone().count(), lines.next_back().map_or(0, <[u8]>::len))
        }
        // serde says what was expected.
        None => serde_json::from_slice::<serde::de::IgnoredAny>(json).map_or_else(|it| it.to_string(), |_| "?".into()),
    })
}

impl Scanner<'_> {
    #[inline(always)]
    fn value(&mut self, (at, first): (usize, u8), depth: usize) -> Option<usize> {
        let word = |word: &[u8]| self.json[at..].starts_with(word).then_some(at + word.len());
        match first {
            b'"' => string(self.json, at).map(|(end, _)| end),
            b'{' | b'[' if depth >= MAX_DEPTH => {
                self.refuse(format!("JSON may be nested at most {MAX_DEPTH} deep"), at)
            }
            b'{' => self.object(at, depth),
            b'[' => self.list(at, depth),
            b't' => word(b"true"),
            b'f' => word(b"false"),
            b'n' => word(b"null"),
            _ => self.number(at),
        }
    }

    fn object(&mut self, at: usize, depth: usize) -> Option<usize> {
        let (json, first_key, mut any_escapes) = (self.json, self.keys.len(), false);
        let mut token = next(json, at + 1)?;
        if let (close, b'}') = token {
            return Some(close + 1);
        }
        let end = loop {
            let (name, b'"') = token else { return None };
            let (name_end, has_escapes) = string(json, name)?;
            let (colon, b':') = next(json, name_end)? else { return None };
            let value = next(json, colon + 1)?;
            let value_end = self.value(value, depth + 1)?;
            self.keys.push(&json[name..name_end]);
            any_escapes |= has_escapes;
            if let Some(members) = self.members.as_mut().filter(|_| depth < 2) {
                let (name, value) = (name..name_end, value.0..value_end);
                members.push(Member { is_nested: depth == 1, name, has_escapes, value });
            }
            match next(json, value_end)? {
                (comma, b',') => token = next(json, comma + 1)?,
                (close, b'}') => break close + 1,
                _ => return None,
            }
        };
        let keys = &self.keys[first_key..];
        if (any_escapes || keys.len() > FEW_KEYS || has_equal_pair(keys))
            && let Err(rule) = check_keys(keys)
        {
            return self.refuse(rule, end);
        }
        self.keys.truncate(first_key);
        Some(end)
    }

    fn list(&mut self, at: usize, depth: usize) -> Option<usize> {
        let mut token = next(self.json, at + 1)?;
        if let (close, b']') = token {
            return Some(close + 1);
        }
        // What is in a list is nobody's member.
        let members = self.members.take();
        loop {
            let end = self.value(token, depth + 1)?;
            match next(self.json, end)? {
                (comma, b',') => token = next(self.json, comma + 1)?,
                (close, b']') => {
                    self.members = members;
                    return Some(close + 1);
                }
                _ => return None,
            }
        }
    }

    #[inline(always)]
    fn number(&mut self, start: usize) -> Option<usize> {
        let json = self.json;
        let mut at = start + usize::from(json[start] == b'-');
        at = if json.get(at) == Some(&b'0') { at + 1 } else { digits(json, at)? };
        if json.get(at) == Some(&b'.') {
            at = digits(json, at + 1)?;
        }
        let has_exponent = matches!(json.get(at), Some(b'e' | b'E'));
        if has_exponent {
            at = digits(json, at + 1 + usize::from(matches!(json.get(at + 1), Some(b'+' | b'-'))))?;
        }
        if (has_exponent || at - start > SHORT_NUMBER) && serde_json::from_slice::<f64>(&json[start..at]).is_err() {
            return self.refuse("number out of range".into(), at);
        }
        Some(at)
    }

    #[cold]
    fn refuse(&mut self, rule: String, at: usize) -> Option<usize> {
        self.broken_rule = Some((rule, at));
        None
    }
}

/// The first byte that is no white space, with its place.
#[inline(always)]
fn next(json: &[u8], mut at: usize) -> Option<(usize, u8)> {
    loop {
        match *json.get(at)? {
            byte if byte > b' ' || !matches!(byte, b' ' | b'\t' | b'\n' | b'\r') => return Some((at, byte)),
            _ => at += 1,
        }
    }
}

fn digits(json: &[u8], at: usize) -> Option<usize> {
    let count = json.get(at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then_some(at + count)
}

/// Also says whether it has escapes.
#[inline(always)]
fn string(json: &[u8], quote: usize) -> Option<(usize, bool)> {
    let (mut at, mut has_escapes) = (quote + 1, false);
    loop {
        at = plain_text(json, at);
        at += match *json.get(at..)? {
            [b'"', ..] => return Some((at + 1, has_escapes)),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return None,
        };
        has_escapes = true;
    }
}

/// The place of the next quote, backslash or control character. It looks at eight bytes at a time.
#[inline(always)]
fn plain_text(json: &[u8], mut at: usize) -> usize {
    const EACH: u64 = u64::MAX / 0xFF;
    // Sets the high bit of the first byte that is below `limit`, and perhaps of later ones.
    let below = |word: u64, limit: u8| word.wrapping_sub(EACH * u64::from(limit)) & !word & (EACH << 7);
    let equal = |word: u64, byte: u8| below(word ^ (EACH * u64::from(byte)), 1);
    while let Some(word) = json.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*word);
        let found = below(word, b' ') | equal(word, b'"') | equal(word, b'\\');
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + json.iter().skip(at).take_while(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')).count()
}

fn has_equal_pair(keys: &[&[u8]]) -> bool {
    let is_same = |one: &[u8], other: &[u8]| one.len() == other.len() && one.get(1) == other.get(1) && one == other;
    (1..keys.len()).any(|at| keys[..at].iter().any(|earlier| is_same(earlier, keys[at])))
}

/// A lone surrogate is refused in a key, since programs differ on which such keys are equal.
fn check_keys(quoted: &[&[u8]]) -> Result<(), String> {
    let keys: Result<Vec<super::Unescaped>, _> = quoted.iter().map(|key| serde_json::from_slice(key)).collect();
    let mut keys = keys.map_err(|_| "a key holds half of a character (a lone surrogate)")?;
    keys.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    match keys.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(format!("duplicate key {:?}", excerpt(&pair[0].0, 50))),
        None => Ok(()),
    }
}
