//! The catalog as people write it, in TOML.

mod arguments;
mod read;
mod rules;

use std::fmt;

use toml::de::{DeArray, DeTable};

use super::catalog::{Action, Catalog, Member, UnknownActions};
use super::scope::Level;
use crate::message::Message;
pub use rules::toolset_name;

/// Reads a catalog file. An error names the file, the line, the key and the reason.
pub fn parse(file_name: &str, bytes: &[u8]) -> Result<Catalog, Message> {
    parse_for(&Catalog::unlisted(), file_name, bytes)
}

/// For a file that is to replace `stored`, whose pinned schemas say which meaning a blocked name has.
pub fn parse_for(stored: &Catalog, file_name: &str, bytes: &[u8]) -> Result<Catalog, Message> {
    let text = decode(file_name, bytes)?;
    let document = DeTable::parse(&text).map_err(|error| syntax_error(file_name, &text, &error))?;
    // A failed export leaves an empty file, and reading it would wipe the catalog.
    if document.get_ref().is_empty() {
        return Err(t!(
            "{file_name} is empty; for a catalog with no actions, write unknown_actions = \"deny\"",
            file_name
        ));
    }
    parse_table(stored, document.get_ref()).map_err(|(offset, fault)| {
        t!("{file_name}, line {line}, {fault}", file_name, line = line_at(text.as_bytes(), offset), fault)
    })
}

/// A fault comes with where it is in the text.
pub(super) fn parse_table(stored: &Catalog, table: &DeTable<'_>) -> Result<Catalog, (usize, Message)> {
    let checked = read::catalog(table, stored).and_then(|catalog| rules::check(&catalog).map(|()| catalog));
    checked.map_err(|fault| (fault.offset_in(table), fault.message()))
}

/// Holds a catalog that was edited in memory to the rules of a file.
pub fn validate(catalog: &Catalog) -> Result<(), Message> {
    rules::check(catalog).map_err(|fault| fault.message())
}

/// Refuses a new action that is named after an MCP method, since no limit of its entry would reach that method.
pub fn validate_additions(before: &Catalog, after: &Catalog) -> Result<(), Message> {
    let is_method = |name: &str| rules::METHODS.split_whitespace().any(|method| method.eq_ignore_ascii_case(name));
    after.actions.keys().find(|name| !before.actions.contains_key(*name) && is_method(name)).map_or(Ok(()), |method| {
        Err(t!("actions.{method}: this is a method of MCP and no tool, so the entry would have no effect. To limit resources \
             and prompts, use [resources.\"URI PREFIX\"] and [prompts.NAME]", method = key(method)))
    })
}

/// Writes a valid catalog so that [`parse`] reads it back equal. Defaults are left out.
pub fn render(catalog: &Catalog) -> String {
    let mut text = String::new();
    if catalog.unknown_actions == UnknownActions::Create {
        put(&mut text, "unknown_actions", Some(quoted("create")));
    } else if catalog.scopes.is_empty() && catalog.actions.is_empty() && catalog.toolsets().is_empty() {
        put(&mut text, "unknown_actions", Some(quoted("deny")));
    }
    put(&mut text, "follow_upstream", catalog.follow_upstream.then_some(true));
    for (name, scope) in &catalog.scopes {
        open_table(&mut text, "scopes", name);
        put(&mut text, "level", Some(quoted(scope.level.as_str())));
        let description = Some(scope.description.as_str()).filter(|text| !text.is_empty());
        put(&mut text, "description", description.map(quoted));
    }
    for (name, action) in &catalog.actions {
        let table = open_table(&mut text, "actions", name);
        put_action(&mut text, action);
        arguments::put_rules(&mut text, &table, &action.arguments);
        action.cases.iter().for_each(|case| arguments::put_case(&mut text, &table, case));
    }
    for (section, members) in [("resources", &catalog.resources), ("prompts", &catalog.prompts)] {
        for (name, member) in members {
            let table = open_table(&mut text, section, name);
            put(&mut text, "toolset", member.toolset.as_deref().map(quoted));
            let is_open = *member == Member::default();
            put(&mut text, "level", (is_open || member.level == Level::Create).then(|| quoted(member.level.as_str())));
            put(&mut text, "disabled", member.disabled.then_some(true));
            arguments::put_rules(&mut text, &table, &member.arguments);
        }
    }
    text
}

fn put_action(text: &mut String, action: &Action) {
    match action.blocked {
        Some(entry) => put(text, "blocked", Some(quoted(entry.id()))),
        None => put(text, "level", Some(quoted(action.level.as_str()))),
    }
    put(text, "route", action.route.as_ref().map(|route| quoted(&route.to_string())));
    let list = |names: &Vec<String>| format!("[{}]", names.iter().map(|it| quoted(it)).collect::<Vec<_>>().join(", "));
    put(text, "query", action.query.as_ref().map(list));
    put(text, "toolset", action.toolset.as_deref().map(quoted));
    put(text, "scope", action.scope.as_deref().map(quoted));
    put(text, "rate", action.rate);
    put(text, "price", action.price);
    put(text, "approval", action.approval.then_some(true));
    put(text, "standing_approval", action.rules_out_standing_approval.then_some(false));
    put(text, "disabled", action.disabled.then_some(true));
    put(text, "page", action.page.as_deref().map(quoted));
    put(text, "hint", action.hint.map(|hint| quoted(hint.as_str())));
    put(text, "awaits_review", action.awaits_review.then_some(true));
}

/// Returns its dotted name.
fn open_table(text: &mut String, section: &str, name: &str) -> String {
    if !text.is_empty() {
        text.push('\n');
    }
    let table = format!("{section}.{}", key(name));
    text.push_str(&format!("[{table}]\n"));
    table
}

fn put(text: &mut String, key: &str, value: Option<impl fmt::Display>) {
    if let Some(value) = value {
        text.push_str(&format!("{key} = {value}\n"));
    }
}

pub(super) fn key(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if !name.is_empty() && name.chars().all(is_bare) { name.to_owned() } else { quoted(name) }
}

/// A basic string on one line, which TOML takes as a key too.
pub(super) fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            c if c.is_control() => quoted.push_str(&format!("\\u{:04X}", u32::from(c))),
            c => quoted.push(c),
        }
    }
    quoted + "\""
}

/// As much of someone's text as a message needs.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{}...", &text[..cut]),
        None => text.to_owned(),
    }
}

pub(super) fn decode(file_name: &str, bytes: &[u8]) -> Result<String, Message> {
    // Without a byte-order mark, UTF-16 shows in the zero half of its first character.
    if matches!(bytes, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [0, _, ..] | [_, 0, ..]) {
        return Err(t!("{file_name}, line 1: the file is UTF-16; save it as UTF-8", file_name));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = line_at(bytes, error.valid_up_to());
        t!("{file_name}, line {line}: the text is not UTF-8; save the file as UTF-8", file_name, line)
    })?;
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n"))
}

pub(super) fn syntax_error(file_name: &str, text: &str, error: &toml::de::Error) -> Message {
    let line = line_at(text.as_bytes(), error.span().map_or(0, |span| span.start));
    let written = text.lines().nth(line - 1).unwrap_or_default();
    let key = written.split('=').next().unwrap_or_default().trim();
    t!(
        "{file_name}, line {line}, at {key}: not valid TOML: {cause}",
        file_name,
        line,
        key = quoted(&excerpt(key)),
        cause = error.message()
    )
}

pub(super) fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// What is wrong, and under which key.
struct Fault {
    path: Vec<Place>,
    reason: Message,
}

enum Place {
    Key(String),
    /// In a list, from 0.
    Item(usize),
}

impl Fault {
    fn at(key: &str, reason: impl Into<Message>) -> Self {
        Self { path: vec![Place::Key(key.to_owned())], reason: reason.into() }
    }

    /// A fault of a table as a whole, until [`Self::within`] names the table.
    fn whole(reason: impl Into<Message>) -> Self {
        Self { path: Vec::new(), reason: reason.into() }
    }

    fn within(mut self, section: &str, name: &str) -> Self {
        self.path.splice(..0, [section, name].map(|key| Place::Key(key.to_owned())));
        self
    }

    fn in_case(mut self, number: usize) -> Self {
        self.path.splice(..0, [Place::Key("cases".into()), Place::Item(number)]);
        self
    }

    /// Where the key is written, or else the nearest table around it.
    fn offset_in(&self, document: &DeTable<'_>) -> usize {
        let (mut offset, mut table, mut list) = (0, Some(document), None::<&DeArray<'_>>);
        for place in &self.path {
            let found = match place {
                Place::Key(key) => {
                    table.and_then(|it| it.get_key_value(key.as_str())).map(|(key, it)| (key.span(), it))
                }
                Place::Item(number) => list.and_then(|it| it.get(*number)).map(|it| (it.span(), it)),
            };
            let Some((span, value)) = found else {
                break;
            };
            (offset, table, list) = (span.start, value.get_ref().as_table(), value.get_ref().as_array());
        }
        offset
    }

    fn message(&self) -> Message {
        let written = |place: &Place| match place {
            Place::Key(name) => key(&excerpt(name)),
            Place::Item(number) => (number + 1).to_string(),
        };
        Message::join([&self.path.iter().map(written).collect::<Vec<_>>().join(".").into(), &self.reason], ": ")
    }
}

#[cfg(test)]
mod tests;
