//! What a restore, a hold and a leak tell the operator.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::cli::output::{Output, or_dash, table};
use crate::service::storage::{Decision, Held, Named, Replaced, Restored};

/// More would bury the rest. `--json` has all.
const NAMES_SHOWN: usize = 20;

pub fn restored(out: &Output, file: &Path, restored: &Restored) -> Result<()> {
    let Restored { kept, merged, doubt, held, replaced: leak, has_admin } = restored;
    let mut result = json!({
        "file": file.to_string_lossy(),
        "carried_over": merged.carried_over,
        "still_deleted": merged.still_deleted,
        "brought_back": merged.brought_back,
        "dropped": merged.dropped,
        "unknown_authenticators": merged.unknown_authenticators,
        "unknown_passkeys": merged.unknown_passkeys,
        "held": counts(held),
    });
    let mut lines = vec![format!("Restored {}.", file.display())];
    if !merged.carried_over.is_empty() {
        lines.push("Carried over from the replaced database:".into());
        lines.extend(merged.carried_over.iter().map(|(what, count)| format!("  {}: {count}", what.replace('_', " "))));
    }
    for (heading, subjects) in [
        (
            "Deleted since the backup, and still so (restore again with --bring-back NAME to undo that)",
            &merged.still_deleted,
        ),
        ("Brought back (a resource that was gone is paused until you have checked its access)", &merged.brought_back),
        ("Made since the backup, and now gone", &merged.dropped),
        ("Their authenticator is not known, so they need `valetkey user reset-totp`", &merged.unknown_authenticators),
        ("Their passkeys are not known, so they need `valetkey user reset-passkeys`", &merged.unknown_passkeys),
    ] {
        lines.extend((!subjects.is_empty()).then(|| format!("{heading}:\n{}", names(subjects))));
    }
    if let Some(leak) = leak {
        lines.push(format!("The backup's master key is no longer in use, and may have leaked.\n{}", replaced(leak)));
        result["leak"] = json!(leak);
    }
    if let Some(doubt) = doubt {
        lines.push(format!(
            "What has been revoked or spent since is not known: {doubt}.\nSo sessions, links and access tokens have ended."
        ));
        result["held_because"] = json!(doubt);
    }
    lines.extend((!held.is_empty()).then(|| on_hold(held)));
    let no_admin = "No admin can sign in. `valetkey user add NAME --admin`, `valetkey user reset NAME` and \
                    `valetkey settings set passwords on` let one in.";
    lines.extend((!has_admin).then(|| no_admin.into()));
    if let Some(kept) = kept {
        lines.push(format!("The database that it replaced is kept as {}.", kept.display()));
        result["replaced"] = kept.to_string_lossy().into();
    } else {
        lines.push(
            "If the instance has moved here, delete its old database: a revocation there reaches no node.".into(),
        );
    }
    out.result(result, lines.join("\n"))
}

pub fn reclaimed(out: &Output, held: &Held) -> Result<()> {
    let text = "The SQLite file is the database again. It knows nothing of what happened on PostgreSQL, where no node \
                may run any more.";
    out.result(
        json!({ "held": counts(held) }),
        if held.is_empty() { text.into() } else { format!("{text}\n{}", on_hold(held)) },
    )
}

pub fn held(out: &Output, held: &Held, decision: Option<Decision>) -> Result<()> {
    let credentials = held.credentials.iter().map(|listed| {
        let it = &listed.credential;
        json!({ "id": it.id, "name": it.name, "user": listed.user_name, "resource": listed.resource_name, "scope": it.scope })
    });
    let result = json!({
        "credential_count": held.credential_count,
        "credentials": credentials.collect::<Vec<_>>(),
        "people": held.people,
        "providers": held.providers,
        "secrets": held.secrets,
    });
    if held.is_empty() {
        return out.result(result, "Nothing is on hold.");
    }
    let mut parts = Vec::new();
    if !held.credentials.is_empty() {
        let rows = held.credentials.iter().map(|listed| {
            let it = &listed.credential;
            let texts = [&it.id, &it.name, &listed.user_name, &listed.resource_name].map(String::clone);
            let [id, name, user, resource] = texts;
            [id, name, user, resource, it.scope.to_string(), or_dash(listed.last_used_at)]
        });
        parts.push(table(["KEY OR GRANT", "NAME", "USER", "RESOURCE", "SCOPE", "LAST USED"], rows));
    }
    let unlisted = held.credential_count - held.credentials.len() as i64;
    parts.extend((unlisted > 0).then(|| format!("And {unlisted} more keys and grants, which a higher --limit lists.")));
    if !held.people.is_empty() {
        parts.push(table(["PERSON", "ROLE"], held.people.iter().map(|it| [it.name.clone(), it.role.as_str().into()])));
    }
    if !held.providers.is_empty() {
        parts.push(table(["PROVIDER"], held.providers.iter().map(|name| [name.clone()])));
    }
    if !held.secrets.is_empty() {
        parts.push(table(["SECRET OF", "NAME"], held.secrets.iter().map(|it| [it.kind.clone(), it.name.clone()])));
    }
    parts.push(
        match decision {
            None => {
                "`valetkey held --release` lets all of these work again, with the passwords, secrets, limits and \
                 spending of the backup.\nFirst revoke, disable, reset or replace what you know to have ended since.\n\
                 `valetkey held --end` ends the keys, grants and secrets and disables the rest; with --keep-people it \
                 disables nobody."
            }
            Some(Decision::Release) => "These work again.",
            Some(Decision::EndCredentials) => "The keys, grants and secrets have ended. The people can sign in again.",
            Some(Decision::EndAll) => {
                "The keys, grants and secrets have ended, and the rest is disabled. `valetkey user enable` and `valetkey \
                 provider enable` let each in again."
            }
        }
        .into(),
    );
    if decision.is_some_and(|decision| decision != Decision::Release) && !held.secrets.is_empty() {
        parts.push("`valetkey resource rotate-secret` and `valetkey client rotate-secret` make new secrets.".into());
    }
    out.result(result, parts.join("\n\n"))
}

pub fn replaced(replaced: &Replaced) -> String {
    let mut text = format!(
        "Replaced the MAC key and the signing keys. That ended every access token, session, recovery code and waiting \
         approval.\nGrants revoked, whose clients must connect again: {}.\nCharges released, for calls that were \
         waiting for input: {}.\nAPI keys and the secrets of clients and resources go on working; a copy of the \
         database does not reveal them.\nIt does show password hashes: `valetkey user reset NAME` replaces a weak \
         password. `valetkey audit list` shows what was done meanwhile.",
        replaced.revoked_grants, replaced.released_charges
    );
    if !replaced.exposed.is_empty() {
        let rows = replaced.exposed.iter().map(|it| [it.what.into(), it.name.clone(), it.command.clone()]);
        text.push_str("\n\nThese have leaked too. End each where it was issued, and replace it:\n");
        text.push_str(&table(["WHAT", "OF", "COMMAND"], rows));
    }
    text
}

fn counts(held: &Held) -> Value {
    let Held { credential_count, people, providers, secrets, .. } = held;
    json!({ "credentials": credential_count, "people": people.len(), "providers": providers.len(), "secrets": secrets.len() })
}

fn on_hold(held: &Held) -> String {
    format!(
        "On hold until you decide with `valetkey held`: keys and grants {}, people {}, providers {}, secrets {}.",
        held.credential_count,
        held.people.len(),
        held.providers.len(),
        held.secrets.len()
    )
}

fn names(subjects: &[Named]) -> String {
    let shown = subjects.iter().take(NAMES_SHOWN).map(|it| format!("  {} {:?} ({})", it.kind, it.name, it.id));
    let more = (subjects.len() > NAMES_SHOWN).then(|| format!("  and {} more", subjects.len() - NAMES_SHOWN));
    shown.chain(more).collect::<Vec<_>>().join("\n")
}
