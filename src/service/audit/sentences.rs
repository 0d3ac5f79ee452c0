//! An audit record in words.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::described::Names;
use super::wording::{CLAUSES, SENTENCES};
use crate::locale::Locale;
use crate::message::{Argument, Message};
use crate::policy::limits::{PriceUnit, with_unit};
use crate::policy::text::{excerpt, mention, quotation};
use crate::policy::time::Time;
use crate::service::model::{AuditRecord, why};

const MAX_VALUE: usize = 120;
const MAX_SENTENCE: usize = 700;

/// Of these, the log says only that they have changed.
const SECRETS: [(&str, &str); 6] = [
    ("upstream_header", translatable!("its headers")),
    ("upstream_secrets", translatable!("its secrets")),
    ("new_client_secret", translatable!("its client secret")),
    ("new_public_keys", translatable!("its public keys")),
    ("new_url", translatable!("its URL")),
    ("new_secret", translatable!("its secret")),
];
/// Their sentences name the one thing that they change.
const OF_ONE_VALUE: [&str; 2] = ["user.email_changed", "user.role_changed"];
const AMOUNTS: [&str; 4] = ["total", "max_price", "budget", "auto_approve"];

/// What a sentence is made from.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub record: &'a AuditRecord,
    pub names: &'a Names,
    pub unit: Option<&'a PriceUnit>,
}

/// It prints in English. In any language it is of a limited length, and has no deceptive character.
pub struct Sentence(Message);

impl Sentence {
    pub fn said_in(&self, locale: &Locale) -> String {
        finished(&locale.say(&self.0))
    }
}

impl fmt::Display for Sentence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&finished(&self.0))
    }
}

impl Serialize for Sentence {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

fn finished(words: &str) -> String {
    excerpt(words, MAX_SENTENCE).trim_end_matches('.').to_owned() + "."
}

/// `via` is the name of the key or grant with which the actor came.
pub(super) fn sentence(facts: Facts<'_>, via: Option<&str>) -> Sentence {
    let Facts { record, names, .. } = facts;
    let mut deed = match SENTENCES.iter().find(|(event, _)| *event == record.event) {
        Some((_, pattern)) => fill(pattern, facts),
        None => t!("{actor} caused {event}", actor = actor(record, names), event = record.event),
    };
    if let Some(id) = record.text("via").filter(|id| record.credential_id.as_deref() != Some(id)) {
        let name = chosen_name(via.unwrap_or(id));
        deed = match is_key(id) {
            true => t!("{deed}, using the key {name}", deed, name),
            false => t!("{deed}, using the grant {name}", deed, name),
        };
    }
    deed = match Message::join(changes(facts), ", ") {
        all if OF_ONE_VALUE.contains(&record.event.as_str()) && !all.is_empty() => {
            t!("{deed} {span}", deed, span = all)
        }
        all if !all.is_empty() => Message::join([deed, all], ": "),
        _ if changes_nothing(record) => t!("{deed}, to what was already so", deed),
        _ => deed,
    };
    if record.detail.contains_key("unlisted") {
        deed = t!("{deed}. The catalog has no such action", deed);
    }
    Sentence(deed)
}

pub fn kind_of_credential(credential_id: &str) -> &'static str {
    if is_key(credential_id) { translatable!("key") } else { translatable!("grant") }
}

/// As `{:?}` in English. A stranger may have chosen it, so it must not seem to end early in any language.
pub(in crate::service) fn chosen_name(name: &str) -> Message {
    let (words, escaped) = (quotation(name), format!("{name:?}"));
    if words == escaped.as_str() { words } else { escaped.into() }
}

fn is_key(credential_id: &str) -> bool {
    credential_id.starts_with("key_")
}

/// A provider has settings that the log does not compare, and a catalog's changes are listed apart.
fn changes_nothing(record: &AuditRecord) -> bool {
    record.detail.contains_key("was") && record.event != "provider.changed" && !record.detail.contains_key("changes")
}

fn placeholders(pattern: &'static str) -> impl Iterator<Item = &'static str> {
    pattern.split(['{', '}']).skip(1).step_by(2)
}

fn fill(pattern: &'static str, facts: Facts<'_>) -> Message {
    let argument = |name| {
        let words = match CLAUSES.iter().find(|(known, _)| *known == name) {
            Some((_, pattern)) => clause(pattern, facts).unwrap_or_default(),
            None => value(name, facts).unwrap_or_else(|| t!("(unknown)")),
        };
        (name, Argument::Message(words))
    };
    Message::with(pattern, placeholders(pattern).map(argument).collect())
}

fn clause(pattern: &'static str, facts: Facts<'_>) -> Option<Message> {
    let argument = |name| Some((name, Argument::Message(value(name, facts)?)));
    Some(Message::with(pattern, placeholders(pattern).map(argument).collect::<Option<_>>()?))
}

fn value(name: &str, facts: Facts<'_>) -> Option<Message> {
    subject(name, facts).or_else(|| detail(name, facts))
}

/// By its name, or else its id.
fn named<'a>(name: &'a Option<String>, id: &'a Option<String>) -> Option<&'a str> {
    name.as_deref().or(id.as_deref())
}

fn actor(record: &AuditRecord, names: &Names) -> Message {
    match record.actor.as_str() {
        "(operator)" => t!("The operator"),
        "(valetkey)" => "valetkey".into(),
        "(scim)" => t!("A provider's SCIM client"),
        "(client)" => match named(&names.client_name, &record.client_id) {
            Some(name) => t!("The client {name}", name = chosen_name(name)),
            None => t!("A client"),
        },
        name => mention(name),
    }
}

fn subject(which: &str, facts: Facts<'_>) -> Option<Message> {
    let Facts { record, names, .. } = facts;
    match which {
        "actor" => Some(actor(record, names)),
        "user" => named(&names.username, &record.user_id).map(mention),
        "resource" => named(&names.resource, &record.resource_id).map(Message::from),
        "client" => {
            named(&names.client_name, &record.client_id).map(|name| t!("the client {name}", name = chosen_name(name)))
        }
        "credential" => {
            let is_own = record.actor_id.is_some() && record.actor_id == record.user_id;
            let name = chosen_name(named(&names.credential_name, &record.credential_id)?);
            let [of_user, at_resource] = ["{of_user}", "{at_resource}"].map(|clause| fill(clause, facts));
            Some(match (is_key(record.credential_id.as_ref()?), is_own) {
                (true, true) => t!("their key {name}{at_resource}", name, at_resource),
                (false, true) => t!("their grant {name}{at_resource}", name, at_resource),
                (true, false) => t!("the key {name}{of_user}{at_resource}", name, of_user, at_resource),
                (false, false) => t!("the grant {name}{of_user}{at_resource}", name, of_user, at_resource),
            })
        }
        _ => None,
    }
}

fn detail(name: &str, Facts { record, unit, .. }: Facts<'_>) -> Option<Message> {
    match (name, record.detail.get(name)?) {
        // These are sentences of our own.
        ("why", Value::String(text)) => Some(why::message(text)),
        ("cause", Value::String(text)) => Some(text.into()),
        ("changes", Value::Array(lines)) if lines.is_empty() => None,
        ("changes", Value::Array(lines)) => Some(Message::join(lines.iter().filter_map(Value::as_str), "; ")),
        ("expires_at", value @ Value::String(text)) if let Ok(time) = serde_json::from_value::<Time>(value.clone()) => {
            Some(t!("{value}", value = Argument::Moment(time.millis(), text.clone())))
        }
        (_, value) => Some(written(name, value, unit)),
    }
}

/// Each as "rate from none to 60".
fn changes(Facts { record, unit, .. }: Facts<'_>) -> Vec<Message> {
    let was = record.detail.get("was").and_then(Value::as_object);
    let pairs = was.into_iter().flatten().flat_map(|(name, before)| {
        match (before, record.detail.get(name).unwrap_or(&Value::Null)) {
            (Value::Object(old), after @ Value::Object(new)) if name == "limits" => {
                let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
                names.into_iter().map(|name| (name, &before[name], &after[name])).collect()
            }
            (before, after) => vec![(name, before, after)],
        }
    });
    let changed = pairs.filter(|(_, before, after)| before != after).map(|(name, before, after)| {
        let (old, new) = (written(name, before, unit), written(name, after, unit));
        match name.as_str() {
            "paused" if *after == true => t!("it is paused"),
            "paused" => t!("it is resumed"),
            _ if OF_ONE_VALUE.contains(&record.event.as_str()) => t!("from {old} to {new}", old, new),
            _ => t!("{field} from {old} to {new}", field = field(name), old, new),
        }
    });
    let secrets =
        SECRETS.iter().filter(|_| was.is_some()).filter_map(|(name, words)| match record.detail.get(*name)? {
            value if value == "none" => Some(t!("{secrets} are removed", secrets = Message::new(words))),
            _ if record.detail.contains_key("command") => Some(t!("its arguments and secrets are set anew")),
            _ => Some(Message::new(words)),
        });
    changed.chain(secrets).collect()
}

/// A credential's limits are translated, since members read about them. Admins know other fields by their names.
fn field(name: &str) -> Message {
    match name {
        "rate" => t!("rate").meaning("limit"),
        "max_price" => t!("max price").meaning("limit"),
        "budget" => t!("budget").meaning("limit"),
        "budget_period" => t!("budget period").meaning("limit"),
        "auto_approve" => t!("auto approve").meaning("limit"),
        "only" => t!("only").meaning("limit"),
        "actions" => t!("actions").meaning("limit"),
        other => other.replace('_', " ").into(),
    }
}

fn written(name: &str, value: &Value, unit: Option<&PriceUnit>) -> Message {
    let none = || t!("none").meaning("no value");
    let words = match value {
        Value::Null if ["toolsets", "actions"].contains(&name) => t!("all"),
        Value::Null => none(),
        Value::Bool(true) => t!("on"),
        Value::Bool(false) => t!("off"),
        Value::String(text) if text.is_empty() => none(),
        Value::String(text) if name == "level" && text == "default" => t!("the resource's default"),
        Value::String(text) if name == "budget_period" && text == "total" => t!("total").meaning("period"),
        Value::String(text) if name == "budget_period" && text == "daily" => t!("daily"),
        Value::String(text) if name == "budget_period" && text == "monthly" => t!("monthly"),
        Value::String(text) => mention(text),
        Value::Number(number)
            if AMOUNTS.contains(&name)
                && let Some(amount) = number.as_i64() =>
        {
            with_unit(amount, unit)
        }
        Value::Object(members) => {
            let tell = |(member, value): (&String, &Value)| match name {
                // These names are a tool's own.
                "only" => Message::join([member.into(), written("", value, None)], "="),
                _ => Message::join([field(member), written(member, value, unit)], " "),
            };
            let is_told = |(member, value): &(&String, &Value)| match member.as_str() {
                "budget_period" => name == "only" || members.contains_key("budget"),
                _ => **value != 0 || *member != "auto_approve",
            };
            let told = members.iter().filter(is_told).map(tell);
            // No more than these fit, and each one nests the message deeper.
            told.take(MAX_VALUE).reduce(|first, second| t!("{first} and {second}", first, second)).unwrap_or_default()
        }
        Value::Array(items) if items.is_empty() => none(),
        Value::Array(items) => Message::join(items.iter().take(MAX_VALUE).map(|item| written("", item, None)), ", "),
        other => other.to_string().into(),
    };
    let shown = excerpt(&words, MAX_VALUE);
    if shown == words.as_str() { words } else { shown.into() }
}
