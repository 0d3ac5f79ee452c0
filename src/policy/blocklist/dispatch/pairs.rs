//! Judges an operation together with what it works on: `delete` and `account`.

use std::collections::BTreeSet;

use super::super::letters::{bare, plain};
use super::super::meaning::MESSAGE;
use super::super::rule::{Form, Rule};
use super::super::table::RULES;
use super::super::{Blocked, matcher};
use super::{MAX_CALLS, Refused, too_many_calls};

const MAX_OBJECTS: usize = 16;
const MAX_PAIRS: usize = 1_000;
/// A longer value is neither a verb nor a noun.
const MAX_LENGTH: usize = 96;

/// The operations and objects that a part of the call and the parts around it have named.
pub struct Pairs<'a> {
    operations: Vec<String>,
    objects: Vec<String>,
    judged: BTreeSet<(String, String)>,
    /// Whether the tool works on messages.
    is_message: &'a dyn Fn() -> bool,
}

impl<'a> Pairs<'a> {
    pub fn new(is_message: &'a dyn Fn() -> bool) -> Self {
        Self { operations: Vec::new(), objects: Vec::new(), judged: BTreeSet::new(), is_message }
    }

    pub fn add_operation(&mut self, text: &str) -> Result<(), Refused> {
        let Some(operation) = term(text).filter(|term| !self.operations.contains(term)) else { return Ok(()) };
        self.operations.push(operation);
        (0..self.objects.len()).try_for_each(|object| self.judge(self.operations.len() - 1, object))?;
        if self.operations.len() > MAX_CALLS { Err(too_many_calls()) } else { Ok(()) }
    }

    pub fn add_object(&mut self, text: &str) -> Result<(), Refused> {
        let Some(object) = term(text).filter(|term| is_noun(term) && !self.objects.contains(term)) else {
            return Ok(());
        };
        self.objects.push(object);
        (0..self.operations.len()).try_for_each(|operation| self.judge(operation, self.objects.len() - 1))?;
        if self.objects.len() > MAX_OBJECTS { Err(too_many_pairs()) } else { Ok(()) }
    }

    /// A tool's name is an object too, unless it says a blocked thing by itself. That is for the caller to judge, who
    /// may have a schema for it.
    pub fn add_tool(&mut self, name: &str) -> Result<(), Refused> {
        if term(name).is_none_or(|name| says_it_all(&name)) { Ok(()) } else { self.add_object(name) }
    }

    pub fn has_operation(&self) -> bool {
        !self.operations.is_empty()
    }

    pub fn mark(&self) -> (usize, usize) {
        (self.operations.len(), self.objects.len())
    }

    /// Forgets what was added since [`Self::mark`], so that the steps of a batch stay apart.
    pub fn return_to(&mut self, (operations, objects): (usize, usize)) {
        self.operations.truncate(operations);
        self.objects.truncate(objects);
    }

    fn judge(&mut self, operation: usize, object: usize) -> Result<(), Refused> {
        let (operation, object) = (&self.operations[operation], &self.objects[object]);
        if !self.judged.insert((operation.clone(), object.clone())) || says_it_all(operation) {
            return Ok(());
        }
        if self.judged.len() > MAX_PAIRS {
            return Err(too_many_pairs());
        }
        let holds = |rule: &Rule| {
            !(rule.other_meaning.is_some_and(|meaning| std::ptr::eq(meaning, &MESSAGE)) && (self.is_message)())
        };
        let find = |name: String| matcher::find(&name, holds).map(|rule| rule.entry);
        let entry: Option<Blocked> = find(format!("{object}_{operation}"))
            // In `delete_note` on an account, the verb has its object already.
            .or_else(|| is_verb(operation).then(|| find(format!("{operation}_{object}")))?);
        entry.map_or(Ok(()), |entry| Err(Refused::Blocked(entry)))
    }
}

/// Whether a name is blocked without relying on a lone verb, which an object may explain.
pub fn says_it_all(name: &str) -> bool {
    matcher::find(name, |rule| rule.form != Form::WholeName).is_some()
}

fn is_verb(term: &str) -> bool {
    let letters: Vec<_> = bare(term).collect();
    RULES.iter().any(|rule| rule.verbs.holds(&letters))
}

/// Whether a phrase could be built on it. This keeps long lists of other things from counting against the limits.
fn is_noun(term: &str) -> bool {
    let letters: Vec<_> = bare(term).collect();
    let singular = letters.strip_suffix(b"s").unwrap_or(&letters);
    let ends_in_noun = |text: &[u8]| RULES.iter().any(|rule| rule.nouns.ending(text).next().is_some());
    ends_in_noun(&letters) || ends_in_noun(singular)
}

/// A value without its padding, so that padding cannot make it too long.
fn term(text: &str) -> Option<String> {
    let mut term = String::new();
    for c in text.chars().map(plain) {
        if c.is_alphabetic() || c == '\u{308}' && term.ends_with(|c: char| c.is_ascii_alphabetic()) {
            term.push(c);
        } else if c.is_ascii_graphic() || c == ' ' {
            term.extend((!term.ends_with('_')).then_some('_'));
        }
        if term.len() > MAX_LENGTH {
            return None;
        }
    }
    Some(term.trim_matches('_').to_owned()).filter(|term| !term.is_empty())
}

fn too_many_pairs() -> Refused {
    Refused::Unreadable("the call names too many operations and objects; split it into smaller calls".to_owned())
}
