//! From a TOML document to a catalog. What also binds a catalog in memory is in `rules`.

use std::collections::BTreeMap;

use toml::de::{DeTable, DeValue};

use super::arguments::{read_cases, read_rules};
use super::{Fault, excerpt, rules};
use crate::message::Message;
use crate::policy::blocklist::Blocked;
use crate::policy::catalog::{Action, Catalog, DeclaredScope, Hint, Member, Source, UnknownActions};
use crate::policy::scope::Level;

const FILE_KEYS: &str = "unknown_actions, follow_upstream, scopes, actions, resources, prompts";
const SCOPE_KEYS: &str = "level, description";
const ACTION_KEYS: &str = "level, route, query, toolset, scope, rate, price, approval, standing_approval, disabled, \
                           blocked, arguments, cases, page, hint, awaits_review";
const RESOURCE_KEYS: &str = "toolset, level, disabled";
const PROMPT_KEYS: &str = "toolset, level, disabled, arguments";

pub(super) fn catalog(document: &DeTable<'_>, stored: &Catalog) -> Result<Catalog, Fault> {
    let fields = Fields::of(document, FILE_KEYS)?;
    Ok(Catalog {
        unknown_actions: fields.text("unknown_actions", unknown_actions)?.unwrap_or(UnknownActions::Deny),
        follow_upstream: fields.flag("follow_upstream")?,
        scopes: fields.tables("scopes", |_, table| scope(table))?,
        actions: fields.tables("actions", |name, table| action(name, table, stored))?.into(),
        resources: fields.tables("resources", |_, table| member(table, RESOURCE_KEYS))?,
        prompts: fields.tables("prompts", |_, table| member(table, PROMPT_KEYS))?,
        lacks_hints: false,
        is_pinned: false,
        path_prefix: None,
        imported_prefix: None,
        source: Source::default(),
    })
}

fn member(table: &DeTable<'_>, keys: &str) -> Result<Member, Fault> {
    if table.is_empty() {
        return Err(Fault::whole(t!("this says nothing; the keys here are {keys}", keys)));
    }
    let fields = Fields::of(table, keys)?;
    Ok(Member {
        toolset: fields.text("toolset", rules::toolset_name)?,
        level: fields.text("level", level)?.unwrap_or(Level::Read),
        disabled: fields.flag("disabled")?,
        arguments: read_rules(&fields, "arguments")?,
    })
}

fn scope(table: &DeTable<'_>) -> Result<DeclaredScope, Fault> {
    let fields = Fields::of(table, SCOPE_KEYS)?;
    Ok(DeclaredScope {
        level: fields
            .text("level", level)?
            .ok_or_else(|| Fault::at("level", t!("a scope needs a level: read or create")))?,
        description: fields.text("description", |text| Ok(text.to_owned()))?.unwrap_or_default(),
    })
}

fn action(name: &str, table: &DeTable<'_>, stored: &Catalog) -> Result<Action, Fault> {
    // First, so that no name past the limit is searched.
    rules::name(name)?;
    let fields = Fields::of(table, ACTION_KEYS)?;
    let parameters = stored.actions.get(name).and_then(|stored| stored.parameters.clone());
    let named = Action { route: fields.text("route", str::parse)?, parameters, ..Action::at(Level::Create) };
    let blocked = fields.text("blocked", blocked)?.or_else(|| named.blocked_by_name(name));
    let names = |list: &DeValue<'_>| {
        list.as_array()?.iter().map(|name| Some(name.get_ref().as_str()?.trim().to_owned())).collect()
    };
    let disabled = fields.flag("disabled")?;
    let level = match (fields.text("level", level)?, blocked) {
        (Some(_), Some(entry)) => return Err(rules::level_on_blocked(entry)),
        (Some(level), None) => level,
        (None, None) if !disabled => {
            return Err(Fault::at(
                "level",
                t!("an action needs a level (read or create) unless it is disabled or blocked"),
            ));
        }
        (None, _) => Level::Create,
    };
    Ok(Action {
        level,
        query: fields.typed("query", t!("must be a list of names, as in [\"limit\", \"page\"]"), names)?,
        toolset: fields.text("toolset", rules::toolset_name)?,
        scope: fields.text("scope", |text| Ok(text.trim().to_owned()))?,
        rate: fields.number("rate", rules::RATE)?,
        price: fields.number("price", rules::PRICE)?,
        approval: fields.flag("approval")?,
        disabled,
        blocked,
        awaits_review: fields.flag("awaits_review")?,
        hint: fields.text("hint", hint)?,
        page: fields.text("page", |text| Ok(text.trim().to_owned()))?,
        arguments: read_rules(&fields, "arguments")?,
        cases: read_cases(&fields)?,
        rules_out_standing_approval: fields.optional_flag("standing_approval")? == Some(false),
        ..named
    })
}

fn hint(text: &str) -> Result<Hint, Message> {
    let found = Hint::ALL.into_iter().find(|hint| hint.as_str().eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| {
        t!("{value:?} is not one of {hints}", value = excerpt(text), hints = Hint::ALL.map(Hint::as_str).join(", "))
    })
}

pub(super) fn level(text: &str) -> Result<Level, Message> {
    excerpt(text.trim()).parse()
}

fn unknown_actions(text: &str) -> Result<UnknownActions, Message> {
    match text.trim().to_ascii_lowercase().as_str() {
        "deny" => Ok(UnknownActions::Deny),
        "create" => Ok(UnknownActions::Create),
        "read" => Err(t!("an action that nobody has classed may do anything, so it is never read: use deny or create")),
        _ => Err(t!("{value:?} is neither deny nor create", value = excerpt(text))),
    }
}

pub(super) fn blocked(text: &str) -> Result<Blocked, Message> {
    let is_named = |entry: &Blocked| entry.id().eq_ignore_ascii_case(text.trim());
    Blocked::ALL.into_iter().find(is_named).ok_or_else(|| {
        let entries = Blocked::ALL.map(Blocked::id).join(", ");
        t!("{value:?} is not on the blocklist: use one of {entries}", value = excerpt(text), entries)
    })
}

pub(super) fn whole_number(value: &DeValue<'_>) -> Option<i64> {
    let written = value.as_integer()?;
    i64::from_str_radix(written.as_str(), written.radix()).ok()
}

/// A table that holds only known keys.
pub(super) struct Fields<'a>(&'a DeTable<'a>);

impl<'a> Fields<'a> {
    pub(super) fn of(table: &'a DeTable<'a>, known: &str) -> Result<Self, Fault> {
        let is_known = |key: &str| known.split(", ").any(|known| known == key);
        let Some((key, value)) = table.iter().find(|(key, _)| !is_known(key.get_ref())) else {
            return Ok(Self(table));
        };
        let reason = if value.get_ref().is_table() && known != FILE_KEYS {
            t!(
                "unknown key; the keys here are {known} (a name with a dot needs quotes, as in [actions.\"media.list\"])",
                known
            )
        } else {
            t!("unknown key; the keys here are {known}", known)
        };
        Err(Fault::at(key.get_ref(), reason))
    }

    pub(super) fn typed<T>(
        &self,
        key: &str,
        expected: Message,
        convert: impl FnOnce(&'a DeValue<'a>) -> Option<T>,
    ) -> Result<Option<T>, Fault> {
        self.0.get(key).map(|value| convert(value.get_ref()).ok_or_else(|| Fault::at(key, expected))).transpose()
    }

    pub(super) fn text<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, Message>,
    ) -> Result<Option<T>, Fault> {
        self.typed(key, t!("must be text in quotes"), DeValue::as_str)?
            .map(|text| parse(text).map_err(|reason| Fault::at(key, reason)))
            .transpose()
    }

    pub(super) fn flag(&self, key: &str) -> Result<bool, Fault> {
        Ok(self.optional_flag(key)?.unwrap_or(false))
    }

    pub(super) fn optional_flag(&self, key: &str) -> Result<Option<bool>, Fault> {
        self.typed(key, t!("must be true or false, without quotes"), DeValue::as_bool)
    }

    pub(super) fn number<T: TryFrom<i64>>(&self, key: &str, expected: &'static str) -> Result<Option<T>, Fault> {
        self.typed(key, Message::new(expected), |value| whole_number(value)?.try_into().ok())
    }

    fn tables<T>(
        &self,
        section: &str,
        read: impl Fn(&str, &DeTable<'_>) -> Result<T, Fault>,
    ) -> Result<BTreeMap<String, T>, Fault> {
        self.entries(section, t!("must be written as [{section}.NAME], with its keys below", section), read)
    }

    /// A table of tables. `expected` says how it is written.
    pub(super) fn entries<T>(
        &self,
        section: &str,
        expected: Message,
        read: impl Fn(&str, &DeTable<'_>) -> Result<T, Fault>,
    ) -> Result<BTreeMap<String, T>, Fault> {
        let Some(tables) = self.typed(section, expected.clone(), DeValue::as_table)? else {
            return Ok(BTreeMap::new());
        };
        rules::count(section, tables.len())?;
        tables
            .iter()
            .map(|(name, value)| {
                let name: &str = name.get_ref();
                let table = value.get_ref().as_table().ok_or_else(|| Fault::whole(&expected));
                match table.and_then(|table| read(name, table)) {
                    Ok(entry) => Ok((name.to_owned(), entry)),
                    Err(fault) => Err(fault.within(section, name)),
                }
            })
            .collect()
    }
}
