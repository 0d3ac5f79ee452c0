//! The wording of each event in the audit log.

/// `{actor}`, `{user}`, `{resource}`, `{client}` and `{credential}` are the record's subjects. Any other name is one of
/// the [`CLAUSES`], or else of the record's detail.
pub(super) const SENTENCES: &[(&str, &str)] = &[
    ("access.changed", translatable!("{actor} changed the access of {user} at {resource}")),
    ("action.called", translatable!("{actor} was allowed to call {action} with {credential}{by_approval}")),
    ("approval.allowed", translatable!("{actor} approved a call of {action} by {credential}{for_total}")),
    ("approval.denied", translatable!("{actor} denied a call of {action} by {credential}")),
    ("approval.requested", translatable!("{actor} needed approval to call {action} with {credential}{for_total}")),
    ("approval.restored", translatable!("{actor} gave an approval back to {credential}, because its call never ran")),
    ("approval.standing", translatable!("{actor} let {credential} call {action} without asking, for {for}")),
    ("approval.taken_back", translatable!("{actor} took back the standing approval of {action} from {credential}")),
    ("catalog.changed", translatable!("{actor} changed the catalog of {resource}{listing_changes}")),
    ("catalog.imported", translatable!("{actor} imported the tools of {resource}{listing_changes}")),
    (
        "catalog.more_changes",
        translatable!("{actor} made further changes to the catalog of {resource}{listing_changes}"),
    ),
    ("charge.released", translatable!("{actor} released a charge{of_credential}, from {from} to {to}")),
    ("charge.settled", translatable!("{actor} settled a charge{of_credential}, from {from} to {to}")),
    ("client.added", translatable!("{actor} added {client}")),
    ("client.changed", translatable!("{actor} changed {client}")),
    ("client.deleted", translatable!("{actor} deleted {client}")),
    ("client.keys_replaced", translatable!("{actor} replaced the keys of {client}")),
    ("client.pinned", translatable!("{actor} pinned the document of {client}")),
    ("client.registered", translatable!("{actor} registered itself")),
    ("client.secret_rotated", translatable!("{actor} rotated the secret of {client}, with an overlap of {overlap}")),
    (
        "configuration.applied",
        translatable!("{actor} applied a configuration file, with this many differences: {count}"),
    ),
    ("connection.ended", translatable!("{actor} found that {resource} has ended the connection{of_user}")),
    ("connection.made", translatable!("{actor} connected an account at {resource}{for_user}")),
    ("connection.refused", translatable!("{actor} gave {resource} an account that it refused")),
    ("connection.removed", translatable!("{actor} disconnected{one_user}{all_accounts} from {resource}")),
    ("consent.denied", translatable!("{actor} did not let {client} in")),
    ("consent.disclosed", translatable!("{actor} signed in to {client}, telling it {disclosed}")),
    ("consent.given", translatable!("{actor} let {client} use {resource}, with the scope {scope}")),
    ("consent.withdrawn", translatable!("{actor} stopped signing in to {client}")),
    ("database.restored", translatable!("{actor} restored the database from a backup")),
    ("database.rewound", translatable!("{actor} found that the database was loaded from a dump, and put it on hold")),
    ("grant.created", translatable!("{actor} made {credential}{with_scope}{and_toolsets}{and_limits}")),
    ("grant.deleted", translatable!("{actor} deleted {credential}")),
    ("grant.refreshed", translatable!("{actor} refreshed {credential}")),
    ("grant.revoked", translatable!("{actor} revoked {credential}{giving_why}")),
    ("grant.widened", translatable!("{actor} widened {credential}")),
    ("group.access_changed", translatable!("{actor} changed the access of the group {group} at {resource}")),
    ("group.added", translatable!("{actor} added the group {group}{from_provider}{called_claim}")),
    ("group.changed", translatable!("{actor} changed the group {group}")),
    ("group.deleted", translatable!("{actor} deleted the group {group}")),
    ("group.member_added", translatable!("{actor} put {user} in the group {group}")),
    ("group.member_removed", translatable!("{actor} took {user} out of the group {group}")),
    ("hold.ended", translatable!("{actor} ended the hold by revoking what was held")),
    ("hold.released", translatable!("{actor} released what was held")),
    ("issuer.moved", translatable!("{actor} moved the service's address{from_old} to {to}")),
    (
        "key.created",
        translatable!(
            "{actor} made {credential}, with the scope {scope}{and_toolsets}{and_limits}{until}{in_place_of}"
        ),
    ),
    ("key.deleted", translatable!("{actor} deleted {credential}")),
    ("key.revoked", translatable!("{actor} revoked {credential}{giving_why}")),
    ("key.rotated", translatable!("{actor} rotated {credential}, with an overlap of {overlap}")),
    ("limits.changed", translatable!("{actor} changed the limits of {credential}")),
    ("logo.changed", translatable!("{actor} changed the logo")),
    ("logo.removed", translatable!("{actor} removed the logo")),
    ("mail.changed", translatable!("{actor} set the mail server to {server}, with the sender {from}")),
    ("mail.removed", translatable!("{actor} turned e-mail off")),
    ("master_key.rotated", translatable!("{actor} rotated the master key")),
    ("oauth.refused", translatable!("{actor} was refused at {endpoint}{for_user}{giving_cause}")),
    ("provider.added", translatable!("{actor} added the provider {name}")),
    ("provider.changed", translatable!("{actor} changed the provider {name}")),
    ("provider.removed", translatable!("{actor} removed the provider {name}")),
    ("provider.scim_ended", translatable!("{actor} turned SCIM off for the provider {name}")),
    ("provider.scim_secret_made", translatable!("{actor} made a SCIM secret for the provider {name}")),
    (
        "resource.added",
        translatable!("{actor} added the resource {resource}{at_uri}{before_upstream}{running}{with_default}"),
    ),
    ("resource.approvers_changed", translatable!("{actor} changed who approves the calls at {resource}")),
    ("resource.changed", translatable!("{actor} changed the resource {resource}{and_catalog}")),
    ("resource.deleted", translatable!("{actor} deleted the resource {resource}")),
    (
        "resource.secret_rotated",
        translatable!("{actor} rotated the secret of {resource}, with an overlap of {overlap}"),
    ),
    ("restore.brought_back", translatable!("{actor} brought the {kind} {name} back from a backup")),
    ("restore.dropped", translatable!("{actor} restored a backup that does not have the {kind} {name}")),
    ("setting.changed", translatable!("{actor} changed the setting {name}{from_old}{to_new}")),
    ("setup.link_made", translatable!("{actor} made a link that creates the first admin")),
    ("signing_key.published", translatable!("{actor} published the signing key {id}")),
    ("signing_key.retired", translatable!("{actor} retired the signing key {id}")),
    ("signing_key.withdrawn", translatable!("{actor} withdrew the signing key {id}")),
    ("token.revoked", translatable!("{actor} revoked an access token of {credential}")),
    ("tool.accepted", translatable!("{actor} accepted the definition of {tool} at {resource}")),
    ("tool.changed", translatable!("{actor} found that {resource} has changed or added tools{listing_tools}")),
    ("user.added", translatable!("{actor} added the user {user}, with the role {role}{through_provider}")),
    ("user.confirmed", translatable!("{actor} confirmed their sign-in with a passkey")),
    ("user.deleted", translatable!("{actor} deleted the user {user}")),
    ("user.disabled", translatable!("{actor} disabled {user}")),
    ("user.email_changed", translatable!("{actor} changed the e-mail address of {user}")),
    ("user.email_confirmed", translatable!("{actor} confirmed the e-mail address {email}")),
    (
        "user.email_reclaimed",
        translatable!("{actor} took the address {email} from {user}, for somebody who is known to own it"),
    ),
    ("user.enabled", translatable!("{actor} enabled {user}")),
    ("user.linked", translatable!("{actor} linked {user} to {provider}")),
    ("user.passkey_added", translatable!("{actor} added the passkey {passkey}")),
    (
        "user.passkey_refused",
        translatable!("{actor} refused the passkey {passkey} of {user}, which may have been copied"),
    ),
    ("user.passkey_removed", translatable!("{actor} removed the passkey {passkey}")),
    ("user.passkey_renamed", translatable!("{actor} renamed a passkey to {passkey}")),
    ("user.passkeys_reset", translatable!("{actor} removed the passkeys of {user}")),
    ("user.password_link_made", translatable!("{actor} made a link with which {user} chooses a password")),
    ("user.password_set", translatable!("{actor} set the password of {user}")),
    ("user.paused", translatable!("{actor} paused the keys and grants of {user}: {why}")),
    ("user.provisioned", translatable!("{actor} changed what the provider {provider} says of {user}")),
    ("user.recovery_code_used", translatable!("{actor} used a recovery code")),
    ("user.recovery_codes_renewed", translatable!("{actor} made new recovery codes")),
    ("user.reset_requested", translatable!("{actor} asked for a link with which {user} chooses a new password")),
    ("user.resumed", translatable!("{actor} resumed the keys and grants of {user}")),
    ("user.role_changed", translatable!("{actor} changed the role of {user}")),
    ("user.signed_in", translatable!("{actor} signed in")),
    ("user.signed_out", translatable!("{actor} signed out")),
    ("user.signed_out_by_provider", translatable!("{actor} signed {user} out, because {provider} said so")),
    ("user.signed_out_elsewhere", translatable!("{actor} signed out of all other browsers")),
    ("user.totp_disabled", translatable!("{actor} turned two-step sign-in off")),
    ("user.totp_enabled", translatable!("{actor} turned two-step sign-in on")),
    ("user.totp_reset", translatable!("{actor} removed the authenticator of {user}")),
    ("user.unlinked", translatable!("{actor} unlinked {user} from {provider}")),
    ("webhook.added", translatable!("{actor} added the webhook {name}, at {origin}")),
    ("webhook.changed", translatable!("{actor} changed the webhook {name}")),
    ("webhook.deleted", translatable!("{actor} deleted the webhook {name}")),
];

/// Each is left out if a name in it has no value.
pub(super) const CLAUSES: &[(&str, &str)] = &[
    ("all_accounts", translatable!(" all accounts ({count})")),
    ("and_catalog", translatable!(", and its catalog ({changes})")),
    ("and_limits", translatable!(", the limits {limits}")),
    ("and_toolsets", translatable!(", the toolsets {toolsets}")),
    ("at_resource", translatable!(" at {resource}")),
    ("at_uri", translatable!(", at {uri}")),
    ("before_upstream", translatable!(", in front of {upstream}")),
    ("by_approval", translatable!(", by the approval {approval}")),
    ("called_claim", translatable!(", which calls it {claim}")),
    ("for_total", translatable!(", for {total}")),
    ("for_user", translatable!(" for {user}")),
    ("from_old", translatable!(" from {from}")),
    ("from_provider", translatable!(", from {provider}")),
    ("giving_cause", translatable!(": {cause}")),
    ("giving_why", translatable!(": {why}")),
    ("in_place_of", translatable!(", in place of {replaces}")),
    ("listing_changes", translatable!(": {changes}")),
    ("listing_tools", translatable!(": {tools}")),
    ("of_credential", translatable!(" of {credential}")),
    ("of_user", translatable!(" of {user}")),
    ("one_user", translatable!(" {user}")),
    ("running", translatable!(", which runs {command}")),
    ("through_provider", translatable!(", through {provider}")),
    ("to_new", translatable!(" to {to}")),
    ("until", translatable!(", until {expires_at}")),
    ("with_default", translatable!(", with the default access {default_access}")),
    ("with_scope", translatable!(", with the scope {scope}")),
];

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
