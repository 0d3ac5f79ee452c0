//! A regular expression for a whole value, matched in linear time.

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{Outcome, check_text};
use crate::message::Message;
use crate::policy::text::is_invisible;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    written: String,
    whole: Regex,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.written
    }

    pub(super) fn judge(&self, text: &str) -> Outcome {
        Outcome::of(self.whole.is_match(text), || {
            let spaced = text.split_whitespace().collect::<Vec<_>>().join(" ");
            let mut lenient = [spaced.to_lowercase(), spaced.to_uppercase(), spaced].into_iter();
            text.contains(|c: char| is_invisible(c) && !"\n\r\t".contains(c))
                || lenient.any(|text| self.whole.is_match(&text))
                || text.lines().any(|line| self.whole.is_match(line.trim()))
        })
    }
}

impl TryFrom<String> for Pattern {
    type Error = Message;

    fn try_from(written: String) -> Result<Self, Message> {
        check_text(&written)?;
        // Alone first, since `a)|(b` would compile between the anchors and escape them.
        match Regex::new(&written).and_then(|_| Regex::new(&format!(r"\A(?:{written})\z"))) {
            Ok(whole) => Ok(Self { written, whole }),
            Err(error) => {
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                Err(t!("this is no regular expression that runs in linear time: {cause}", cause))
            }
        }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.written
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

impl Eq for Pattern {}
