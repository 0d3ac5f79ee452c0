//! What stands between two slashes of a route.

use percent_encoding::percent_decode_str;

use crate::message::Message;
use crate::policy::arguments::check_name;
use crate::policy::request::{Segment as Given, folded};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    Text {
        text: String,
        folded: String,
    },
    /// `{id}`, `{id}.json` or `{base}...{head}`
    Pattern(Pattern),
    /// `{path...}`
    Rest(String),
}

/// A text stands in front of each name, and one more at the end. Only the first and the last may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    texts: Vec<String>,
    names: Vec<String>,
}

impl Segment {
    pub fn parse(written: &str) -> Result<Self, Message> {
        if written.starts_with([':', '<']) || written.contains('*') {
            return Err(t!("write a parameter as {{NAME}}, or as {{NAME...}} if it takes slashes"));
        }
        let named = |name: &str| match name.contains([':', '{']) {
            true => Err(t!("write a parameter as {{NAME}}, with no type or pattern")),
            false => check_name(name).map(|()| name.to_owned()),
        };
        if let Some(name) = written.strip_prefix('{').and_then(|rest| rest.strip_suffix("...}")) {
            return named(name).map(Self::Rest);
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut pieces = written.split('{');
        let mut pattern = Pattern { texts: Vec::from_iter(pieces.next().map(decoded)), names: Vec::new() };
        for piece in pieces {
            let (name, text) = piece.split_once('}').ok_or(t!("a {{ lacks its }}"))?;
            pattern.names.push(named(name)?);
            pattern.texts.push(decoded(text));
        }
        match &pattern.texts[..] {
            texts if texts.iter().any(|text| text.contains('}')) => Err(t!("a }} lacks its {{")),
            [text] => Ok(Self::Text { folded: folded(text), text: text.clone() }),
            [_, between @ .., _] if between.contains(&String::new()) => {
                Err(t!("two parameters need some text between them"))
            }
            _ => Ok(Self::Pattern(pattern)),
        }
    }

    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        let names = match self {
            Self::Text { .. } => &[],
            Self::Pattern(pattern) => &pattern.names[..],
            Self::Rest(name) => std::slice::from_ref(name),
        };
        names.iter().map(String::as_str)
    }

    pub fn shape(&self) -> String {
        match self {
            Self::Text { text, .. } => text.clone(),
            Self::Pattern(pattern) => pattern.texts.join("{}"),
            Self::Rest(_) => "{...}".into(),
        }
    }

    /// Its fixed words, with `None` for a parameter.
    pub fn words(&self) -> Vec<Option<&str>> {
        match self {
            Self::Text { text, .. } => vec![Some(text)],
            Self::Pattern(pattern) => vec![None, pattern.texts.last().and_then(|text| text.strip_prefix(':'))],
            Self::Rest(_) => vec![None],
        }
    }

    pub fn is_rest(&self) -> bool {
        matches!(self, Self::Rest(_))
    }

    pub fn takes_all(&self) -> bool {
        matches!(self, Self::Pattern(pattern) if pattern.takes_all())
    }

    /// Of two that fit one text.
    pub fn is_within(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Rest(_)) | (Self::Text { .. }, _) => true,
            (Self::Pattern(ours), Self::Pattern(theirs)) => theirs.takes_all() || ours.texts == theirs.texts,
            _ => false,
        }
    }

    /// For the most lenient server.
    pub fn could_fit(&self, given: &Given) -> bool {
        match self {
            Self::Text { folded, .. } => *folded == given.folded,
            Self::Pattern(pattern) => {
                pattern.takes_all() || pattern.split(&given.text).or_else(|| pattern.split_folded(given)).is_some()
            }
            Self::Rest(_) => true,
        }
    }

    /// Adds the values of a text that could fit, and says whether it fits for every server.
    pub fn capture(&self, given: &Given, values: &mut Vec<(String, String)>) -> bool {
        let pattern = match self {
            Self::Text { text, .. } => return *text == given.text && given.encoded.is_none(),
            Self::Pattern(pattern) if pattern.takes_all() => {
                values.extend(pattern.names.first().map(|name| (name.clone(), given.text.clone())));
                return true;
            }
            Self::Pattern(pattern) => pattern,
            Self::Rest(_) => return true,
        };
        let exact = pattern.split(&given.text);
        let is_exact = exact.is_some() && given.encoded.as_ref().is_none_or(|raw| pattern.split(raw).is_some());
        values.extend(exact.or_else(|| pattern.split_folded(given)).unwrap_or_default());
        is_exact
    }
}

impl Pattern {
    fn takes_all(&self) -> bool {
        self.texts.iter().all(String::is_empty)
    }

    fn split_folded(&self, given: &Given) -> Option<Vec<(String, String)>> {
        let texts = self.texts.iter().map(|text| text.to_lowercase()).collect();
        Self { texts, names: self.names.clone() }.split(&given.folded)
    }

    /// Some routers end a value at the first separator and some at the last, so both count.
    fn split(&self, text: &str) -> Option<Vec<(String, String)>> {
        let [first, separators @ .., last] = &self.texts[..] else {
            return None;
        };
        let inner = text.strip_prefix(first.as_str())?.strip_suffix(last.as_str())?;
        let (mut shortest, mut rest) = (Vec::new(), inner);
        for separator in separators {
            let (value, after) = rest.split_once(separator.as_str())?;
            shortest.push(value);
            rest = after;
        }
        shortest.push(rest);
        let (mut longest, mut rest) = (Vec::new(), inner);
        for separator in separators.iter().rev() {
            let (before, value) = rest.rsplit_once(separator.as_str())?;
            longest.insert(0, value);
            rest = before;
        }
        longest.insert(0, rest);
        let mut splits = vec![shortest, longest];
        splits.dedup();
        splits.retain(|values| !values.contains(&""));
        let named = splits.into_iter().flat_map(|values| self.names.iter().zip(values));
        Some(named.map(|(name, value)| (name.clone(), value.to_owned())).collect::<Vec<_>>())
            .filter(|it| !it.is_empty())
    }
}
