//! What every catalog obeys, whether it came from a file or was edited in memory.

use std::collections::HashMap;

use super::{Fault, excerpt};
use crate::message::Message;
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
pub(super) const RATE: &str = translatable!("must be a whole number of calls a minute, from 1 to 4294967295");
pub(super) const PRICE: &str = translatable!("must be a whole number of units, 0 or more");

/// The one spelling of a toolset's name. Lists of them are typed with commas or spaces between.
pub fn toolset_name(text: &str) -> Result<String, Message> {
    let name = text.trim().to_lowercase();
    if name.is_empty() {
        return Err(t!("a toolset's name must not be empty"));
    }
    if name.len() > MAX_TOOLSET_NAME {
        return Err(t!("a toolset's name may be at most {max} bytes long", max = MAX_TOOLSET_NAME));
    }
    if name.contains(|c: char| c == ',' || c.is_whitespace() || c.is_control()) {
        return Err(t!("{name:?} is not a toolset's name: it must hold no comma, space or control character", name));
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
            return Err(
                Fault::at("route", t!("{other} has this route too", other = excerpt(other))).within("actions", name)
            );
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
        return Err(Fault::at(section, t!("may name at most {max} arguments", max = MAX_RULES)));
    }
    let fault =
        |(key, reason): (&str, Message)| if key.is_empty() { Fault::whole(reason) } else { Fault::at(key, reason) };
    rules.iter().try_for_each(|(name, rule)| {
        let checked = check_name(name).map_err(Fault::whole).and_then(|()| rule.validate().map_err(fault));
        checked.map_err(|fault| fault.within(section, name))
    })
}

fn case(case: &Case, action: &Action) -> Result<(), Fault> {
    if case.when.is_empty() {
        return Err(Fault::at(
            "when",
            t!("a case needs a condition, as in when = {{ method = {{ one_of = [\"get\"] }} }}"),
        ));
    }
    if *case == (Case { when: case.when.clone(), ..Case::default() }) {
        return Err(Fault::whole(t!("a case must set level, approval, price, disabled or blocked")));
    }
    arguments("when", &case.when)?;
    price(case.price, action.needs(Some(case)).level)
}

fn price(price: Option<i64>, level: Level) -> Result<(), Fault> {
    match price {
        Some(..0) => Err(Fault::at("price", Message::new(PRICE))),
        Some(_) if level == Level::Read => {
            Err(Fault::at("price", t!("a read credential never spends, so only a create action may have a price")))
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
        t!("write how the resources' URIs begin, as in [resources.\"file:///srv/images/\"]")
    } else if prefix.len() > MAX_URI {
        t!("a prefix may be at most {max} bytes long", max = MAX_URI)
    } else if prefix.contains(['*', '{']) {
        t!("a prefix is no pattern: end it before the * or {{")
    } else if secret_in(prefix).is_some() {
        t!("a prefix must not hold a key or a token")
    } else if uris::lenient_reading(prefix).is_none() || prefix.ends_with(['.', '%']) {
        t!(
            "servers could read this in more than one way: write it without dot segments, doubled slashes or backslashes"
        )
    } else {
        return Ok(());
    };
    Err(Fault::whole(reason))
}

fn toolset(written: &str) -> Result<(), Fault> {
    let normal = toolset_name(written).map_err(|reason| Fault::at("toolset", reason))?;
    if normal != written {
        return Err(Fault::at("toolset", t!("must be written {normal:?}", normal)));
    }
    Ok(())
}

pub(super) fn count(section: &str, entries: usize) -> Result<(), Fault> {
    if entries > MAX_ACTIONS {
        let reason = t!(
            "a catalog may hold at most {max} {section}, and this one has {entries}",
            max = MAX_ACTIONS,
            section,
            entries
        );
        return Err(Fault::at(section, reason));
    }
    Ok(())
}

pub(super) fn name(name: &str) -> Result<(), Fault> {
    let reason = if name.is_empty() {
        t!("a name must not be empty")
    } else if name.len() > MAX_ACTION_NAME {
        t!("a name may be at most {max} bytes long", max = MAX_ACTION_NAME)
    } else if name.contains(char::is_control) {
        t!("a name must not hold control characters")
    } else if secret_in(name).is_some() {
        t!("a name must not hold a key or a token")
    } else if name.trim() != name {
        // Its limits would silently miss the action that was meant.
        t!("a name must not start or end with a space")
    } else {
        return Ok(());
    };
    Err(Fault::whole(reason))
}

pub(super) fn level_on_blocked(entry: Blocked) -> Fault {
    let (deed, id) = (entry.deed(), entry.id());
    Fault::at(
        "level",
        t!(
            "no key or token can ever {deed}, so this action cannot have a level: \
             write only blocked = \"{id}\"",
            deed,
            id
        ),
    )
}

fn scope(scope_name: &str, declared: &DeclaredScope) -> Result<(), Fault> {
    name(scope_name)?;
    // scope-token, RFC 6749 section 3.3.
    if !scope_name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"' && byte != b'\\') {
        return Err(Fault::whole(t!(
            "a scope's name must be printable ASCII with no space, double quote or backslash"
        )));
    }
    if RESERVED_SCOPES.iter().any(|reserved| reserved.eq_ignore_ascii_case(scope_name)) {
        return Err(Fault::whole(t!("this scope is built in and cannot be declared")));
    }
    if let Some(entry) = Blocked::by_name(scope_name) {
        let (deed, id) = (entry.deed(), entry.id());
        return Err(Fault::whole(t!(
            "no key or token can ever {deed} ({id}), so no scope may be named like that",
            deed,
            id
        )));
    }
    let description = &declared.description;
    if description.len() > MAX_DESCRIPTION {
        return Err(Fault::at("description", t!("may be at most {max} bytes long", max = MAX_DESCRIPTION)));
    }
    if description.contains(|c: char| c.is_control() && c != '\n' && c != '\t') {
        return Err(Fault::at("description", t!("must not hold control characters")));
    }
    Ok(())
}

fn query(names: &[String], action: &Action) -> Result<(), Message> {
    if action.route.is_none() {
        return Err(t!("names the parameters of a route, and the action has none"));
    }
    if names.len() > MAX_QUERY_NAMES {
        return Err(t!("may name at most {max} parameters", max = MAX_QUERY_NAMES));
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
        return Err(Fault::at("page", t!("must be the URI of an MCP Apps page, which begins with ui://")));
    }
    if let Some(scope) = &action.scope
        && !catalog.scopes.contains_key(scope)
    {
        let reason = t!("{scope:?} is not declared: add a table for it under scopes", scope = excerpt(scope));
        return Err(Fault::at("scope", reason));
    }
    if action.rate == Some(0) {
        return Err(Fault::at("rate", Message::new(RATE)));
    }
    arguments("arguments", &action.arguments)?;
    if action.cases.len() > MAX_RULES {
        return Err(Fault::at("cases", t!("an action may have at most {max} cases", max = MAX_RULES)));
    }
    for (number, listed) in action.cases.iter().enumerate() {
        case(listed, action).map_err(|fault| fault.in_case(number))?;
    }
    price(action.price, action.level)
}
