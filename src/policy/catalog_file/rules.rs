//! What every catalog obeys, whether it came from a file or was edited in memory.

use std::collections::HashMap;

use super::{Fault, excerpt};
use crate::policy::arguments::{MAX_RULES, Rules, check_name};
use crate::policy::blocklist::Blocked;
use crate::policy::catalog::{
    ALL_OTHERS, Action, Case, Catalog, DeclaredScope, MAX_ACTION_NAME, MAX_ACTIONS, MAX_QUERY_NAMES, MAX_URI, Member,
    is_page, uris,
};
use crate::policy::scope::Level;
use crate::policy::text::secret_in;

const MAX_TOOLSET_NAME: usize = 64;
const MAX_DESCRIPTION: usize = 1000;
const RESERVED_SCOPES: [&str; 3] = ["read", "create", "offline_access"];

pub(super) const METHODS: &str = "tools/call tools/list resources/list resources/templates/list resources/read
    resources/subscribe resources/unsubscribe prompts/list prompts/get completion/complete logging/setLevel
    subscriptions/listen server/discover tasks/list tasks/get tasks/result tasks/update tasks/cancel
    resources/directory/read skills/list skills/get";
pub(super) const RATE: &str = "must be a whole number of calls a minute, from 1 to 4294967295";
pub(super) const PRICE: &str = "must be a whole number of units, 0 or more";

/// The one spelling of a toolset's name. Lists of them are typed with commas or spaces between.
pub fn toolset_name(text: &str) -> Result<String, String> {
    let name = text.trim().to_lowercase();
    if name.is_empty() {
        return Err("a toolset's name must not be empty".into());
    }
    if name.len() > MAX_TOOLSET_NAME {
        return Err(format!("a toolset's name may be at most {MAX_TOOLSET_NAME} bytes long"));
    }
    if name.contains(|c: char| c == ',' || c.is_whitespace() || c.is_control()) {
        return Err(format!("{name:?} is not a toolset's name: it must hold no comma, space or control character"));
    }
    Ok(name)
}

pub(super) fn check(catalog: &Catalog) -> Result<(), Fault> {
    count("scopes", catalog.scopes.len())?;
    count("actions", catalog.actions.len())?;
    for (name, declared) in &catalog.scopes {
        scope(name, declared).map_err(|fault| fault.within("scopes", name))?;
    }
    let mut routes = HashMap::new();
    for (name, listed) in &catalog.actions {
        action(name, listed, catalog).map_err(|fault| fault.within("actions", name))?;
        if let Some(other) = listed.route.as_ref().and_then(|route| routes.insert(route.shape(), name)) {
            return Err(Fault::at("route", format!("{} has this route too", excerpt(other))).within("actions", name));
        }
    }
    for (prefix, listed) in &catalog.resources {
        uri_prefix(prefix).and_then(|()| member(listed)).map_err(|fault| fault.within("resources", prefix))?;
    }
    for (prompt, listed) in &catalog.prompts {
        name(prompt).and_then(|()| member(listed)).map_err(|fault| fault.within("prompts", prompt))?;
    }
    Ok(())
}

fn member(member: &Member) -> Result<(), Fault> {
    member.toolset.as_deref().map(toolset).transpose()?;
    arguments("arguments", &member.arguments)
}

fn arguments(section: &str, rules: &Rules) -> Result<(), Fault> {
    if rules.len() > MAX_RULES {
        return Err(Fault::at(section, format!("may name at most {MAX_RULES} arguments")));
    }
    let fault =
        |(key, reason): (&str, String)| if key.is_empty() { Fault::whole(reason) } else { Fault::at(key, reason) };
    rules.iter().try_for_each(|(name, rule)| {
        let checked = check_name(name).map_err(Fault::whole).and_then(|()| rule.validate().map_err(fault));
        checked.map_err(|fault| fault.within(section, name))
    })
}

fn case(case: &Case, action: &Action) -> Result<(), Fault> {
    if case.when.is_empty() {
        return Err(Fault::at("when", "a case needs a condition, as in when = { method = { one_of = [\"get\"] } }"));
    }
    if *case == (Case { when: case.when.clone(), ..Case::default() }) {
        return Err(Fault::whole("a case must set level, approval, price, disabled or blocked"));
    }
    arguments("when", &case.when)?;
    price(case.price, action.needs(Some(case)).level)
}

fn price(price: Option<i64>, level: Level) -> Result<(), Fault> {
    match price {
        Some(..0) => Err(Fault::at("price", PRICE)),
        Some(_) if level == Level::Read => {
            Err(Fault::at("price", "a read credential never spends, so only a create action may have a price"))
        }
        _ => Ok(()),
    }
}

fn uri_prefix(prefix: &str) -> Result<(), Fault> {
    let is_scheme = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
    };
    let reason = if prefix == ALL_OTHERS {
        return Ok(());
    } else if !prefix.split_once(':').is_some_and(|(scheme, _)| is_scheme(scheme)) || prefix.trim() != prefix {
        "write how the resources' URIs begin, as in [resources.\"file:///srv/images/\"]".into()
    } else if prefix.len() > MAX_URI {
        format!("a prefix may be at most {MAX_URI} bytes long")
    } else if prefix.contains(['*', '{']) {
        "a prefix is no pattern: end it before the * or {".into()
    } else if secret_in(prefix).is_some() {
        "a prefix must not hold a key or a token".into()
    } else if uris::lenient_reading(prefix).is_none() || prefix.ends_with(['.', '%']) {
        "servers could read this in more than one way: write it without dot segments, doubled slashes or backslashes"
            .into()
    } else {
        return Ok(());
    };
    Err(Fault::whole(reason))
}

fn toolset(written: &str) -> Result<(), Fault> {
    let normal = toolset_name(written).map_err(|reason| Fault::at("toolset", reason))?;
    if normal != written {
        return Err(Fault::at("toolset", format!("must be written {normal:?}")));
    }
    Ok(())
}

pub(super) fn count(section: &str, entries: usize) -> Result<(), Fault> {
    if entries > MAX_ACTIONS {
        let reason = format!("a catalog may hold at most {MAX_ACTIONS} {section}, and this one has {entries}");
        return Err(Fault::at(section, reason));
    }
    Ok(())
}

pub(super) fn name(name: &str) -> Result<(), Fault> {
    let reason = if name.is_empty() {
        "a name must not be empty".into()
    } else if name.len() > MAX_ACTION_NAME {
        format!("a name may be at most {MAX_ACTION_NAME} bytes long")
    } else if name.contains(char::is_control) {
        "a name must not hold control characters".into()
    } else if secret_in(name).is_some() {
        "a name must not hold a key or a token".into()
    } else if name.trim() != name {
        // Its limits would silently miss the action that was meant.
        "a name must not start or end with a space".into()
    } else {
        return Ok(());
    };
    Err(Fault::whole(reason))
}

pub(super) fn level_on_blocked(entry: Blocked) -> Fault {
    let (deed, id) = (entry.deed(), entry.id());
    Fault::at(
        "level",
        format!(
            "no key or token can ever {deed}, so this action cannot have a level: \
             write only blocked = \"{id}\""
        ),
    )
}

fn scope(scope_name: &str, declared: &DeclaredScope) -> Result<(), Fault> {
    name(scope_name)?;
    // scope-token, RFC 6749 section 3.3.
    if !scope_name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"' && byte != b'\\') {
        return Err(Fault::whole("a scope's name must be printable ASCII with no space, double quote or backslash"));
    }
    if RESERVED_SCOPES.iter().any(|reserved| reserved.eq_ignore_ascii_case(scope_name)) {
        return Err(Fault::whole("this scope is built in and cannot be declared"));
    }
    if let Some(entry) = Blocked::by_name(scope_name) {
        let (deed, id) = (entry.deed(), entry.id());
        return Err(Fault::whole(format!(
            "no key or token can ever {deed} ({id}), so no scope may be named like that"
        )));
    }
    let description = &declared.description;
    if description.len() > MAX_DESCRIPTION {
        return Err(Fault::at("description", format!("may be at most {MAX_DESCRIPTION} bytes long")));
    }
    if description.contains(|c: char| c.is_control() && c != '\n' && c != '\t') {
        return Err(Fault::at("description", "must not hold control characters"));
    }
    Ok(())
}

fn query(names: &[String], action: &Action) -> Result<(), String> {
    if action.route.is_none() {
        return Err("names the parameters of a route, and the action has none".into());
    }
    if names.len() > MAX_QUERY_NAMES {
        return Err(format!("may name at most {MAX_QUERY_NAMES} parameters"));
    }
    names.iter().try_for_each(|name| check_name(name))
}

fn action(action_name: &str, action: &Action, catalog: &Catalog) -> Result<(), Fault> {
    name(action_name)?;
    // A blocked action is stored at `Create`, which stands for no level.
    if let Some(entry) = action.blocked.or_else(|| action.blocked_by_name(action_name))
        && (action.blocked.is_none() || action.level != Level::Create)
    {
        return Err(level_on_blocked(entry));
    }
    action.toolset.as_deref().map(toolset).transpose()?;
    action
        .query
        .as_deref()
        .map(|names| query(names, action))
        .transpose()
        .map_err(|reason| Fault::at("query", reason))?;
    if action.page.as_deref().is_some_and(|page| !is_page(page)) {
        return Err(Fault::at("page", "must be the URI of an MCP Apps page, which begins with ui://"));
    }
    if let Some(scope) = &action.scope
        && !catalog.scopes.contains_key(scope)
    {
        let reason = format!("{:?} is not declared: add a table for it under scopes", excerpt(scope));
        return Err(Fault::at("scope", reason));
    }
    if action.rate == Some(0) {
        return Err(Fault::at("rate", RATE));
    }
    arguments("arguments", &action.arguments)?;
    if action.cases.len() > MAX_RULES {
        return Err(Fault::at("cases", format!("an action may have at most {MAX_RULES} cases")));
    }
    for (number, listed) in action.cases.iter().enumerate() {
        case(listed, action).map_err(|fault| fault.in_case(number))?;
    }
    price(action.price, action.level)
}
