//! Walks a dispatcher's arguments and collects the calls in them.

use std::cell::LazyCell;

use serde_json::value::RawValue;

use super::super::Blocked;
use super::super::letters::{Gap, Letters, bare};
use super::super::meaning::{HANDOVER, MESSAGE};
use super::dispatcher::Dispatcher;
use super::key::Key;
use super::pairs::{Pairs, says_it_all};
use super::{Inner, Kind, MAX_CALLS, Refused, json, too_deep, too_many_calls};

/// Wrappers and lists within one call.
pub const MAX_NESTING: usize = 12;
/// Names that share their arguments each get a copy. Together the copies may be this many times the call's size.
const MAX_COPIES: usize = 8;
/// Copies are not limited below this many bytes.
const SMALL: usize = 64 * 1024;
/// A value with more words is prose.
const MAX_WORDS: usize = 3;
/// No name has more letters. This bounds the work of judging one.
const MAX_LETTERS: usize = 256;

type Member<'a> = (Key, &'a RawValue);

/// What an argument's value chooses.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Choice {
    Tool,
    Operation,
    Object,
}

struct Reader<'a> {
    dispatcher: &'a Dispatcher,
    pairs: Pairs<'a>,
    has_amount: &'a dyn Fn() -> bool,
    calls: Vec<Inner>,
    spare_bytes: usize,
}

pub fn calls(dispatcher: &Dispatcher, parameters: &[String], arguments: &RawValue) -> Result<Vec<Inner>, Refused> {
    let keys = || {
        let mut keys = Vec::new();
        json::objects(arguments, MAX_NESTING, &mut |object| json::members(object, |key, _| keys.push(key.to_owned())));
        keys
    };
    // A caller can add any argument, so only the schema excuses, and the call can only cast doubt.
    let is_message = LazyCell::new(|| MESSAGE.is_shown_by(parameters) && !MESSAGE.is_doubted_by(&keys()));
    let has_amount = LazyCell::new(|| HANDOVER.is_doubted_by(&keys()));
    let (is_message, has_amount) = (|| *is_message, || *has_amount);
    let mut reader = Reader {
        dispatcher,
        pairs: Pairs::new(&is_message),
        has_amount: &has_amount,
        calls: Vec::new(),
        spare_bytes: arguments.get().len().saturating_mul(MAX_COPIES).max(SMALL),
    };
    reader.objects_in(arguments, None, 0)?;
    Ok(reader.calls)
}

impl Reader<'_> {
    /// Reads an object that is the value of `under`, or an item of it.
    fn object(&mut self, object: &RawValue, under: Option<Key>, depth: usize) -> Result<(), Refused> {
        let mut members = Vec::new();
        let mut is_patch = false;
        json::members(object, |name, value| {
            is_patch |= name == "path" && under == Some(Key::Operation);
            members.extend(Key::of(name).map(|key| (key, value)));
        });
        let around = Around::of(&members, under, self.pairs.has_operation());
        let mark = self.pairs.mark();

        let (mut names, mut passes_on) = (Vec::new(), false);
        for &(key, value) in &members {
            let Some(choice) = around.choice(key, self.dispatcher) else { continue };
            each_text(value, depth, &mut |text| {
                let text = text.trim_matches(|c: char| !c.is_ascii_graphic() && !c.is_alphanumeric());
                match choice {
                    Choice::Object => return self.pairs.add_object(text),
                    _ if text.is_empty() => return Ok(()),
                    Choice::Tool if is_too_long(text) => {
                        return Err(Refused::Unreadable("the inner tool's name is too long".to_owned()));
                    }
                    Choice::Tool => self.pairs.add_tool(text)?,
                    Choice::Operation if is_too_long(text) || !self.is_name(key, text) => return Ok(()),
                    // A step of a JSON Patch works on a field, and not on the tool's object.
                    Choice::Operation if is_patch && matches!(text, "add" | "remove" | "replace") => return Ok(()),
                    Choice::Operation => self.operation(key, text)?,
                }
                // What is passed on to a tool is that tool's to interpret.
                passes_on |= self.dispatcher.runs && choice == Choice::Tool;
                names.push((text.to_owned(), self.kind_of(choice, key, text, &around)));
                Ok(())
            })?;
        }
        self.record(&names, &members)?;

        for (key, value) in members {
            if key.may_dispatch() && key != Key::Name && !(passes_on && key.holds_arguments()) {
                self.objects_in(value, Some(key), depth + 1)?;
            }
        }
        self.pairs.return_to(mark);
        Ok(())
    }

    fn objects_in(&mut self, value: &RawValue, under: Option<Key>, depth: usize) -> Result<(), Refused> {
        if let Some(parsed) = json::embedded(value).and_then(|text| json::parse_leniently(&text)) {
            self.objects_in(&parsed, under, depth)
        } else if depth > MAX_NESTING && value.get().starts_with(['{', '[']) {
            Err(too_deep())
        } else if json::is_object(value) {
            self.object(value, under, depth)
        } else {
            json::items(value).into_iter().flatten().try_for_each(|item| self.objects_in(item, under, depth + 1))
        }
    }

    fn operation(&mut self, key: Key, text: &str) -> Result<(), Refused> {
        self.pairs.add_tool(&self.dispatcher.object)?;
        if key == Key::Tool {
            self.pairs.add_tool(text)?;
        }
        self.pairs.add_operation(text)
    }

    fn kind_of(&self, choice: Choice, key: Key, text: &str, around: &Around) -> Kind {
        let Dispatcher { runs, runs_tools, is_general, .. } = *self.dispatcher;
        if choice == Choice::Tool || key == Key::Name && runs_tools {
            // A list of alerts may be filtered by `tool_name`, and a report be run by its title.
            if (runs || around.has_arguments) && !text.contains(' ') { Kind::Tool } else { Kind::Either }
        } else if runs || is_general || key == Key::Tool || Letters::of(text).words(0, Gap::Faint).nth(1).is_some() {
            Kind::Either
        } else {
            Kind::Operation
        }
    }

    /// Whether an operation is a name such as `delete_account` or `close account`, and not prose or a command line.
    fn is_name(&self, key: Key, text: &str) -> bool {
        let words = text.split_whitespace().filter(|word| word.contains(char::is_alphabetic));
        let is_command_line = key == Key::Command && self.dispatcher.runs;
        match words.take(MAX_WORDS + 1).count() {
            1 => !text.starts_with(['{', '[']),
            2..=MAX_WORDS => !is_command_line && !text.contains(|c: char| c.is_ascii_punctuation()),
            _ => false,
        }
    }

    fn record(&mut self, names: &[(String, Kind)], members: &[Member]) -> Result<(), Refused> {
        if names.is_empty() {
            return Ok(());
        }
        let mut arguments = Vec::new();
        for (_, value) in members.iter().filter(|(key, _)| key.holds_arguments()) {
            arguments.extend(own_arguments(value, names.iter().any(|(_, kind)| *kind == Kind::Tool))?.map(Some));
            if arguments.len() > MAX_CALLS {
                return Err(too_many_calls());
            }
        }
        if arguments.is_empty() {
            arguments.push(None);
        }
        for (name, kind) in names {
            if *kind == Kind::Tool || !self.is_handover(name) {
                arguments.iter().try_for_each(|arguments| self.push(name, arguments.as_deref(), *kind))?;
            }
        }
        Ok(())
    }

    /// A lone `transfer` without an amount hands over a call or a file.
    fn is_handover(&self, operation: &str) -> bool {
        !self.dispatcher.runs_tools
            && Blocked::by_name(operation).is_some()
            && !says_it_all(operation)
            && !(self.has_amount)()
    }

    fn push(&mut self, name: &str, arguments: Option<&RawValue>, kind: Kind) -> Result<(), Refused> {
        // A long batch of clicks has few different operations.
        let is_bare = kind != Kind::Tool && arguments.is_none();
        if is_bare && self.calls.iter().any(|call| call.name == name && call.kind == kind && call.arguments.is_none()) {
            return Ok(());
        }
        if self.calls.len() == MAX_CALLS {
            return Err(too_many_calls());
        }
        let size = name.len() + arguments.map_or(0, |arguments| arguments.get().len());
        self.spare_bytes = self.spare_bytes.checked_sub(size).ok_or_else(|| {
            Refused::Unreadable("too many operations share them; send one operation a call".to_owned())
        })?;
        self.calls.push(Inner { name: name.to_owned(), arguments: arguments.map(RawValue::to_owned), kind });
        Ok(())
    }
}

/// What stands beside and above an argument.
struct Around {
    has_arguments: bool,
    has_parameters: bool,
    /// A clearer selector than `name` or `type`.
    has_selector: bool,
    under: Option<Key>,
    /// An object around this one has chosen an operation.
    is_chosen: bool,
}

impl Around {
    fn of(members: &[Member], under: Option<Key>, is_chosen: bool) -> Self {
        let has = |keys: &[Key]| members.iter().any(|(key, _)| keys.contains(key));
        Self {
            has_arguments: has(&[Key::Arguments]),
            has_parameters: has(&[Key::Parameters]),
            has_selector: has(&[Key::ToolName, Key::Tool, Key::Operation]),
            under,
            is_chosen,
        }
    }

    fn choice(&self, key: Key, dispatcher: &Dispatcher) -> Option<Choice> {
        let Dispatcher { runs, runs_tools, is_general, .. } = *dispatcher;
        let is_call = self.has_arguments || runs && self.has_parameters;
        let in_tool = matches!(self.under, Some(Key::ToolName | Key::Tool | Key::Tools));
        let in_operation = matches!(self.under, Some(Key::Operation | Key::Command));
        match key {
            Key::ToolName => Some(Choice::Tool),
            Key::Tool if runs_tools || self.has_arguments => Some(Choice::Tool),
            Key::Tools if runs_tools => Some(Choice::Tool),
            Key::Tool | Key::Operation | Key::Command => Some(Choice::Operation),
            // Among an operation's parameters, a name is that of a thing.
            Key::Name if self.is_chosen && !in_tool && !in_operation => None,
            Key::Name if !self.has_selector && (runs_tools || in_tool && self.has_arguments) => Some(Choice::Tool),
            Key::Name if runs_tools || is_call => Some(Choice::Operation),
            Key::Name | Key::Kind if in_operation && !self.has_selector => Some(Choice::Operation),
            Key::Kind if is_general => Some(Choice::Object),
            Key::Object => Some(Choice::Object),
            _ => None,
        }
    }
}

fn is_too_long(name: &str) -> bool {
    bare(name).nth(MAX_LETTERS).is_some()
}

/// Visits a string, or the strings of a list.
fn each_text(
    value: &RawValue,
    depth: usize,
    visit: &mut dyn FnMut(&str) -> Result<(), Refused>,
) -> Result<(), Refused> {
    if let Some(parsed) = json::embedded(value).and_then(|text| json::parse_leniently(&text)) {
        return each_text(&parsed, depth, visit);
    }
    match json::items(value) {
        Some(_) if depth > MAX_NESTING => Err(too_deep()),
        Some(items) => items.into_iter().try_for_each(|item| each_text(item, depth + 1, visit)),
        None => json::text(value).map_or(Ok(()), |text| visit(&text)),
    }
}

/// The arguments that a member holds, also as JSON in a string.
fn own_arguments(value: &RawValue, for_a_tool: bool) -> Result<Option<Box<RawValue>>, Refused> {
    let Some(text) = json::embedded(value) else {
        return Ok(value.get().starts_with(['{', '[']).then(|| value.to_owned()));
    };
    match json::parse(&text) {
        // A lenient server might still make sense of them.
        None if for_a_tool && text.trim_start().starts_with('{') => {
            Err(Refused::Unreadable("those of the inner call are not valid JSON; send them as an object".to_owned()))
        }
        None => Ok(json::parse_leniently(&text)),
        parsed => Ok(parsed),
    }
}
