//! An audit record in words.

use std::collections::BTreeSet;

use serde_json::Value;

use super::described::Names;
use crate::policy::text::{capitalised, excerpt, quoted};
use crate::service::model::AuditRecord;

const MAX_VALUE: usize = 120;
const MAX_SENTENCE: usize = 700;

/// Each follows the actor's name. `{user}`, `{resource}`, `{client}` and `{credential}` are the record's subjects, and
/// any other name is one of its detail. A part in square brackets is left out if a name in it has no value.
const SENTENCES: &[(&str, &str)] = &[
    ("access.changed", "changed the access of {user} at {resource}"),
    ("action.called", "was allowed to call {action} with {credential}[, by the approval {approval}]"),
    ("approval.allowed", "approved a call of {action} by {credential}[, for {total}]"),
    ("approval.denied", "denied a call of {action} by {credential}"),
    ("approval.requested", "needed approval to call {action} with {credential}[, for {total}]"),
    ("approval.restored", "gave an approval back to {credential}, because its call never ran"),
    ("approval.standing", "let {credential} call {action} without asking, for {for}"),
    ("approval.taken_back", "took back the standing approval of {action} from {credential}"),
    ("catalog.changed", "changed the catalog of {resource}[: {changes}]"),
    ("catalog.imported", "imported the tools of {resource}[: {changes}]"),
    ("catalog.more_changes", "made further changes to the catalog of {resource}[: {changes}]"),
    ("charge.released", "released a charge[ of {credential}], from {from} to {to}"),
    ("charge.settled", "settled a charge[ of {credential}], from {from} to {to}"),
    ("client.added", "added {client}"),
    ("client.changed", "changed {client}"),
    ("client.deleted", "deleted {client}"),
    ("client.keys_replaced", "replaced the keys of {client}"),
    ("client.pinned", "pinned the document of {client}"),
    ("client.registered", "registered itself"),
    ("client.secret_rotated", "rotated the secret of {client}, with an overlap of {overlap}"),
    ("configuration.applied", "applied a configuration file, with this many differences: {count}"),
    ("connection.ended", "found that {resource} has ended the connection[ of {user}]"),
    ("connection.made", "connected an account at {resource}[ for {user}]"),
    ("connection.refused", "gave {resource} an account that it refused"),
    ("connection.removed", "disconnected[ {user}][ all accounts ({count})] from {resource}"),
    ("consent.denied", "did not let {client} in"),
    ("consent.disclosed", "signed in to {client}, telling it {disclosed}"),
    ("consent.given", "let {client} use {resource}, with the scope {scope}"),
    ("consent.withdrawn", "stopped signing in to {client}"),
    ("database.restored", "restored the database from a backup"),
    ("database.rewound", "found that the database was loaded from a dump, and put it on hold"),
    ("grant.created", "made {credential}[, with the scope {scope}][, the toolsets {toolsets}][, the limits {limits}]"),
    ("grant.deleted", "deleted {credential}"),
    ("grant.refreshed", "refreshed {credential}"),
    ("grant.revoked", "revoked {credential}[: {why}]"),
    ("grant.widened", "widened {credential}"),
    ("group.access_changed", "changed the access of the group {group} at {resource}"),
    ("group.added", "added the group {group}[, from {provider}][, which calls it {claim}]"),
    ("group.changed", "changed the group {group}"),
    ("group.deleted", "deleted the group {group}"),
    ("group.member_added", "put {user} in the group {group}"),
    ("group.member_removed", "took {user} out of the group {group}"),
    ("hold.ended", "ended the hold by revoking what was held"),
    ("hold.released", "released what was held"),
    ("issuer.moved", "moved the service's address[ from {from}] to {to}"),
    (
        "key.created",
        "made {credential}, with the scope {scope}[, the toolsets {toolsets}][, the limits {limits}][, until {expires_at}][, in place of {replaces}]",
    ),
    ("key.deleted", "deleted {credential}"),
    ("key.revoked", "revoked {credential}[: {why}]"),
    ("key.rotated", "rotated {credential}, with an overlap of {overlap}"),
    ("limits.changed", "changed the limits of {credential}"),
    ("mail.changed", "set the mail server to {server}, with the sender {from}"),
    ("mail.removed", "turned e-mail off"),
    ("master_key.rotated", "rotated the master key"),
    ("oauth.refused", "was refused at {endpoint}[ for {user}][: {cause}]"),
    ("provider.added", "added the provider {name}"),
    ("provider.changed", "changed the provider {name}"),
    ("provider.removed", "removed the provider {name}"),
    ("provider.scim_ended", "turned SCIM off for the provider {name}"),
    ("provider.scim_secret_made", "made a SCIM secret for the provider {name}"),
    (
        "resource.added",
        "added the resource {resource}[, at {uri}][, in front of {upstream}][, which runs {command}][, with the default access {default_access}]",
    ),
    ("resource.approvers_changed", "changed who approves the calls at {resource}"),
    ("resource.changed", "changed the resource {resource}[, and its catalog ({changes})]"),
    ("resource.deleted", "deleted the resource {resource}"),
    ("resource.secret_rotated", "rotated the secret of {resource}, with an overlap of {overlap}"),
    ("restore.brought_back", "brought the {kind} {name} back from a backup"),
    ("restore.dropped", "restored a backup that does not have the {kind} {name}"),
    ("setting.changed", "changed the setting {name}[ from {from}][ to {to}]"),
    ("setup.link_made", "made a link that creates the first admin"),
    ("signing_key.published", "published the signing key {id}"),
    ("signing_key.retired", "retired the signing key {id}"),
    ("signing_key.withdrawn", "withdrew the signing key {id}"),
    ("token.revoked", "revoked an access token of {credential}"),
    ("tool.accepted", "accepted the definition of {tool} at {resource}"),
    ("tool.changed", "found that {resource} has changed or added tools[: {tools}]"),
    ("user.added", "added the user {user}, with the role {role}[, through {provider}]"),
    ("user.deleted", "deleted the user {user}"),
    ("user.disabled", "disabled {user}"),
    ("user.email_changed", "changed the e-mail address of {user}"),
    ("user.email_confirmed", "confirmed the e-mail address {email}"),
    ("user.email_reclaimed", "took the address {email} from {user}, for somebody who is known to own it"),
    ("user.enabled", "enabled {user}"),
    ("user.linked", "linked {user} to {provider}"),
    ("user.password_link_made", "made a link with which {user} chooses a password"),
    ("user.password_set", "set the password of {user}"),
    ("user.paused", "paused the keys and grants of {user}: {why}"),
    ("user.provisioned", "changed what the provider {provider} says of {user}"),
    ("user.recovery_code_used", "used a recovery code"),
    ("user.recovery_codes_renewed", "made new recovery codes"),
    ("user.reset_requested", "asked for a link with which {user} chooses a new password"),
    ("user.resumed", "resumed the keys and grants of {user}"),
    ("user.role_changed", "changed the role of {user}"),
    ("user.signed_in", "signed in"),
    ("user.signed_out", "signed out"),
    ("user.signed_out_by_provider", "signed {user} out, because {provider} said so"),
    ("user.signed_out_elsewhere", "signed out of all other browsers"),
    ("user.totp_disabled", "turned two-step sign-in off"),
    ("user.totp_enabled", "turned two-step sign-in on"),
    ("user.totp_reset", "removed the authenticator of {user}"),
    ("user.unlinked", "unlinked {user} from {provider}"),
    ("webhook.added", "added the webhook {name}, at {origin}"),
    ("webhook.changed", "changed the webhook {name}"),
    ("webhook.deleted", "deleted the webhook {name}"),
];

/// Of these, the log says only that they have changed.
const SECRETS: [(&str, &str); 6] = [
    ("upstream_header", "its headers"),
    ("upstream_secrets", "its secrets"),
    ("new_client_secret", "its client secret"),
    ("new_public_keys", "its public keys"),
    ("new_url", "its URL"),
    ("new_secret", "its secret"),
];
/// Their sentences name the one thing that they change.
const OF_ONE_VALUE: [&str; 2] = ["user.email_changed", "user.role_changed"];

/// `via` is the name of the key or grant with which the actor came.
pub(super) fn sentence(record: &AuditRecord, names: &Names, via: Option<&str>) -> String {
    let known = SENTENCES.iter().find(|(event, _)| *event == record.event);
    let words = known.map_or(format!("caused {}", record.event), |(_, words)| fill(words, record, names));
    let actor = match record.actor.as_str() {
        "(operator)" => "The operator".into(),
        "(valetkey)" => "valetkey".into(),
        "(scim)" => "A provider's SCIM client".into(),
        "(client)" => subject("client", record, names).map_or("A client".into(), |client| capitalised(&client)),
        name => quoted(name),
    };
    let changes = match changes(record).join(", ") {
        all if OF_ONE_VALUE.contains(&record.event.as_str()) && !all.is_empty() => format!(" {all}"),
        all if !all.is_empty() => format!(": {all}"),
        _ if changes_nothing(record) => ", to what was already so".into(),
        _ => String::new(),
    };
    let other = record.text("via").filter(|id| record.credential_id.as_deref() != Some(id));
    let via =
        other.map(|id| format!(", using the {} {:?}", kind_of_credential(id), via.unwrap_or(id))).unwrap_or_default();
    let unlisted = if record.detail.contains_key("unlisted") { ". The catalog has no such action" } else { "" };
    excerpt(&format!("{actor} {words}{via}{changes}{unlisted}"), MAX_SENTENCE).trim_end_matches('.').to_owned() + "."
}

pub fn kind_of_credential(credential_id: &str) -> &'static str {
    if credential_id.starts_with("key_") { "key" } else { "grant" }
}

/// A provider has settings that the log does not compare, and a catalog's changes are listed apart.
fn changes_nothing(record: &AuditRecord) -> bool {
    record.detail.contains_key("was") && record.event != "provider.changed" && !record.detail.contains_key("changes")
}

fn fill(template: &str, record: &AuditRecord, names: &Names) -> String {
    let value = |name: &str| subject(name, record, names).or_else(|| detail(name, record));
    let part = |(position, part): (usize, &str)| {
        let pieces = part.split(['{', '}']).enumerate().map(|(place, piece)| match place % 2 {
            0 => Some(piece.to_owned()),
            _ if position % 2 == 1 => value(piece),
            _ => value(piece).or(Some("(unknown)".into())),
        });
        pieces.collect::<Option<String>>()
    };
    template.split(['[', ']']).enumerate().filter_map(part).collect()
}

/// By its name, or else its id.
fn subject(which: &str, record: &AuditRecord, names: &Names) -> Option<String> {
    let named = |name: &Option<String>, id: &Option<String>| name.as_ref().or(id.as_ref()).cloned();
    match which {
        "user" => named(&names.username, &record.user_id).map(|name| quoted(&name)),
        "resource" => named(&names.resource, &record.resource_id),
        "client" => named(&names.client_name, &record.client_id).map(|name| format!("the client {name:?}")),
        "credential" => {
            let kind = kind_of_credential(record.credential_id.as_ref()?);
            let name = named(&names.credential_name, &record.credential_id)?;
            let is_own = record.actor_id.is_some() && record.actor_id == record.user_id;
            let (whose, owner) = if is_own { ("their", "") } else { ("the", "[ of {user}]") };
            Some(format!("{whose} {kind} {name:?}{}", fill(&format!("{owner}[ at {{resource}}]"), record, names)))
        }
        _ => None,
    }
}

fn detail(name: &str, record: &AuditRecord) -> Option<String> {
    match (name, record.detail.get(name)?) {
        // These are sentences of our own.
        ("why" | "cause", Value::String(text)) => Some(text.clone()),
        ("changes", Value::Array(lines)) if lines.is_empty() => None,
        ("changes", Value::Array(lines)) => Some(lines.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("; ")),
        (_, value) => Some(written(name, value)),
    }
}

/// Each as "rate from none to 60".
fn changes(record: &AuditRecord) -> Vec<String> {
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
        let span = format!("from {} to {}", written(name, before), written(name, after));
        match name.as_str() {
            "paused" => if *after == true { "it is paused" } else { "it is resumed" }.into(),
            _ if OF_ONE_VALUE.contains(&record.event.as_str()) => span,
            _ => format!("{} {span}", name.replace('_', " ")),
        }
    });
    let secrets =
        SECRETS.iter().filter(|_| was.is_some()).filter_map(|(name, words)| match record.detail.get(*name)? {
            value if value == "none" => Some(format!("{words} are removed")),
            _ if record.detail.contains_key("command") => Some("its arguments and secrets are set anew".into()),
            _ => Some((*words).to_owned()),
        });
    changed.chain(secrets).collect()
}

fn written(name: &str, value: &Value) -> String {
    let text = match value {
        Value::Null if ["toolsets", "actions"].contains(&name) => "all".into(),
        Value::Null => "none".into(),
        Value::Bool(is_on) => if *is_on { "on" } else { "off" }.into(),
        Value::String(text) if text.is_empty() => "none".into(),
        Value::String(text) if name == "level" && text == "default" => "the resource's default".into(),
        Value::String(text) => quoted(text),
        Value::Object(members) => {
            let join = if name == "only" { "=" } else { " " };
            let is_told = |(name, value): &(&String, &Value)| match name.as_str() {
                "budget_period" => members.contains_key("budget"),
                _ => **value != 0 || *name != "auto_approve",
            };
            let told =
                members.iter().filter(is_told).map(|(name, value)| format!("{name}{join}{}", written(name, value)));
            told.collect::<Vec<_>>().join(" and ")
        }
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Array(items) => items.iter().map(|item| written("", item)).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    };
    excerpt(&text, MAX_VALUE)
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    use super::SENTENCES;

    fn sources(folder: &std::path::Path) -> String {
        let read = |path: std::path::PathBuf| {
            if path.is_dir() { sources(&path) } else { std::fs::read_to_string(path).unwrap() }
        };
        folder.read_dir().unwrap().map(|entry| read(entry.unwrap().path())).collect()
    }

    #[test]
    fn every_event_has_a_sentence() {
        let source = sources(concat!(env!("CARGO_MANIFEST_DIR"), "/src/service").as_ref());
        let (line, name) = (Regex::new(r"(?i)event.*").unwrap(), Regex::new(r#""([a-z_]+\.[a-z_]+)""#).unwrap());
        let events: Vec<_> = line.find_iter(&source).flat_map(|line| name.captures_iter(line.as_str())).collect();
        assert!(events.len() > 70, "{}", events.len());
        for event in events {
            assert!(SENTENCES.iter().any(|(known, _)| *known == &event[1]), "{} has none", &event[1]);
        }
    }
}
