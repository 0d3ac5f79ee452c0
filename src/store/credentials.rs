//! Keys and grants.

pub mod search;

use serde::{Deserialize, Serialize};

use self::search::{CLOSED_RESOURCES, Order, SHUT_OUT_USERS};
use super::last_uses::last_use;
use super::search::Deadline;
use super::statement::{Statement, sql};
use super::users::fold;
use super::values::{Bind, words};
use super::{Conn, Json, Result};
use crate::crypto::secret::Fingerprint;
use crate::policy::limits::Limits;
use crate::policy::scope::Scope;
use crate::policy::text::shortened_keys_in;
use crate::policy::time::Time;
use crate::policy::toolsets::Toolsets;
use crate::policy::warnings::FIRST_WARNING;

words! {
    CredentialKind {
        Key = "key",
        Grant = "grant",
    }
}

words! {
    CredentialState {
        Active = "active",
        Expired = "expired",
        Revoked = "revoked",
    }
}

words! {
    /// Whether a credential works now. Those before `Active` are in the order in which they are looked at.
    Status {
        Revoked = "revoked",
        Expired = "expired",
        ResourcePaused = "resource_paused",
        OwnerDisabled = "owner_disabled",
        /// Its owner has not signed in for too long, or their provider no longer vouches for them.
        OwnerPaused = "owner_paused",
        NoAccess = "no_access",
        Held = "held",
        /// A grant whose tokens are those of an earlier issuer.
        IssuerChanged = "issuer_changed",
        Active = "active",
    }
}

/// As SQL. It is NULL until a server has run.
macro_rules! issuer {
    () => {
        "(SELECT value FROM settings WHERE settings.name IN ('issuer', 'listening_address') AND value <> ''
          ORDER BY settings.name LIMIT 1)"
    };
}

/// The [`Status`] of a credential that has not ended, as SQL, so that what a list shows is what it is filtered by.
/// `?` is the time. A join of the groups would let a database begin with all that have access to the resource.
macro_rules! status_if_live {
    () => {
        concat!(
            "CASE WHEN credentials.resource_id IN (SELECT id FROM resources WHERE paused) THEN 'resource_paused'
             WHEN (SELECT disabled FROM users WHERE users.id = credentials.user_id) THEN 'owner_disabled'
             WHEN (SELECT refused OR pauses_at <= ? FROM users WHERE users.id = credentials.user_id) THEN 'owner_paused'
             WHEN COALESCE(
                 (SELECT access LIKE '%\"level\":null%' FROM access_exceptions AS own
                  WHERE own.user_id = credentials.user_id AND own.resource_id = credentials.resource_id),
                 (SELECT MAX((SELECT CASE WHEN access LIKE '%\"level\":null%' THEN 0 ELSE 1 END
                              FROM group_access AS theirs
                              WHERE theirs.group_id = own.group_id AND theirs.resource_id = credentials.resource_id)) = 0
                  FROM group_members AS own WHERE own.user_id = credentials.user_id),
                 (SELECT default_access IS NULL FROM resources WHERE resources.id = credentials.resource_id)
             ) THEN 'no_access'
             WHEN held THEN 'held'
             WHEN NOT by_id_jag AND issuer <> ",
            issuer!(),
            " THEN 'issuer_changed' ELSE 'active' END"
        )
    };
}

/// What a person gives a credential.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub resource_id: String,
    pub scope: Scope,
    pub toolsets: Toolsets,
    pub limits: Limits,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Credential {
    pub id: String,
    /// Shared by keys that replace each other. Rates and spending attach to it.
    pub lineage: String,
    pub kind: CredentialKind,
    /// A key's label, or the name that a grant's client had at consent.
    pub name: String,
    pub user_id: String,
    pub resource_id: String,
    pub client_id: Option<String>,
    pub hint: Option<String>,
    pub scope: Scope,
    pub toolsets: Json<Toolsets>,
    pub limits: Json<Limits>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    /// When a grant ends unless it is refreshed.
    pub idle_until: Option<Time>,
    pub revoked_at: Option<Time>,
    pub generation: i64,
    /// When each of the last few refresh tokens was replaced, oldest first, in milliseconds.
    pub rotations: Json<Vec<i64>>,
    pub needs_assertion: bool,
    /// The thumbprint of the key to which a public client's refresh token is bound.
    pub dpop_jkt: Option<String>,
    /// The first generation that was bound.
    pub dpop_generation: i64,
    /// It came back from a backup, and waits for the operator.
    pub held: bool,
}

impl Credential {
    pub fn new(id: String, kind: CredentialKind, name: &str, user_id: &str, terms: Terms, now: Time) -> Self {
        Self {
            lineage: id.clone(),
            id,
            kind,
            name: name.to_owned(),
            user_id: user_id.to_owned(),
            resource_id: terms.resource_id,
            client_id: None,
            hint: None,
            scope: terms.scope,
            toolsets: Json(terms.toolsets),
            limits: Json(terms.limits),
            created_at: now,
            expires_at: None,
            idle_until: None,
            revoked_at: None,
            generation: 0,
            rotations: Json(Vec::new()),
            needs_assertion: false,
            dpop_jkt: None,
            dpop_generation: 0,
            held: false,
        }
    }

    /// Whether it is the grant under which a machine client acts.
    pub fn is_machine_grant(&self) -> bool {
        self.kind == CredentialKind::Grant && self.expires_at.is_none()
    }

    /// The sooner of its expiry and its idle limit.
    pub fn ends_at(&self) -> Option<Time> {
        self.expires_at.into_iter().chain(self.idle_until).min()
    }

    pub fn state(&self, now: Time) -> CredentialState {
        if self.revoked_at.is_some() {
            CredentialState::Revoked
        } else if self.ends_at().is_some_and(|end| now >= end) {
            CredentialState::Expired
        } else {
            CredentialState::Active
        }
    }
}

/// A credential with the names that a list shows beside it.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Listed {
    #[sqlx(flatten)]
    pub credential: Credential,
    pub user_name: String,
    pub resource_name: String,
    pub status_if_live: Status,
    #[sqlx(rename = "last_use")]
    pub last_used_at: Option<Time>,
}

impl Listed {
    pub fn status(&self, now: Time) -> Status {
        match self.credential.state(now) {
            CredentialState::Revoked => Status::Revoked,
            CredentialState::Expired => Status::Expired,
            CredentialState::Active => self.status_if_live,
        }
    }
}

const SELECT_LISTED: &str = concat!(
    "SELECT credentials.*,
        (SELECT name FROM users WHERE users.id = user_id) AS user_name,
        (SELECT name FROM resources WHERE resources.id = resource_id) AS resource_name, ",
    last_use!(),
    " AS last_use, ",
    status_if_live!(),
    " AS status_if_live FROM credentials WHERE TRUE"
);

pub(super) fn select_listed(now: Time) -> Statement {
    sql!("").with(SELECT_LISTED, now)
}

/// Conditions that must all hold.
#[derive(Clone, Debug, Default)]
pub struct CredentialFilter {
    pub ids: Option<Vec<String>>,
    pub kind: Option<CredentialKind>,
    pub user_id: Option<String>,
    pub resource_id: Option<String>,
    pub client_id: Option<String>,
    /// By its own row alone: an active one may be refused for now.
    pub state: Option<CredentialState>,
    pub status: Option<Status>,
    /// Words that are all part of the name or of a key's last four characters, in any letter case.
    pub text: Option<String>,
}

impl CredentialFilter {
    pub(super) fn apply(&self, statement: Statement, now: Time) -> Statement {
        // SQLite keeps no statistics here, and would walk all of a resource for one user's few. `|| ''` hides that index.
        let is_narrow = self.ids.is_some() || self.user_id.is_some() || self.client_id.is_some();
        let at_resource = if is_narrow { "resource_id || '' = ?" } else { "resource_id = ?" };
        let statement = statement
            .and("kind = ?", self.kind)
            .and("user_id = ?", self.user_id.as_ref())
            .and(at_resource, self.resource_id.as_ref())
            .and("client_id = ?", self.client_id.as_ref());
        let words = self.text.iter().flat_map(|text| text.split_whitespace()).map(unshortened);
        let statement = words
            .fold(statement, |statement, word| statement.with("AND search_text LIKE ? ESCAPE '!'", containing(&word)));
        let statement = match &self.ids {
            None => statement,
            Some(ids) if ids.is_empty() => statement.then("AND FALSE"),
            Some(ids) => statement.then("AND id IN").tuples([ids.iter().map(Bind::arg).collect()]),
        };
        let statement = self.apply_status(statement, now);
        let state = self.status.map(|status| match status {
            Status::Revoked => CredentialState::Revoked,
            Status::Expired => CredentialState::Expired,
            _ => CredentialState::Active,
        });
        match state.or(self.state) {
            None => statement,
            Some(CredentialState::Revoked) => statement.then("AND revoked_at IS NOT NULL"),
            Some(CredentialState::Expired) => {
                statement.with("AND revoked_at IS NULL AND (expires_at <= ? OR idle_until <= ?)", now)
            }
            Some(CredentialState::Active) => statement.with(
                "AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > ?)
                 AND (idle_until IS NULL OR idle_until > ?)",
                now,
            ),
        }
    }

    fn apply_status(&self, statement: Statement, now: Time) -> Statement {
        // A cheap condition comes first, so that a rare status is not worked out for every row. It is to choose no index.
        let candidates = match self.status {
            None | Some(Status::Revoked | Status::Expired) => return statement,
            Some(Status::ResourcePaused) => {
                statement.then("AND resource_id || '' IN (SELECT id FROM resources WHERE paused)")
            }
            Some(Status::OwnerDisabled) => statement.then("AND user_id || '' IN (SELECT id FROM users WHERE disabled)"),
            Some(Status::OwnerPaused) => {
                statement.with("AND user_id || '' IN (SELECT id FROM users WHERE refused OR pauses_at <= ?)", now)
            }
            Some(Status::NoAccess) => {
                let shut_out = statement.then("AND (user_id || '' IN (").then(SHUT_OUT_USERS);
                shut_out.then(") OR resource_id || '' IN (").then(CLOSED_RESOURCES).then("))")
            }
            Some(Status::Held) => statement.then("AND held"),
            Some(Status::IssuerChanged) => statement.then(concat!("AND issuer <> ", issuer!())),
            Some(Status::Active) => statement,
        };
        candidates.then("AND").with(status_if_live!(), now).with("= ?", self.status)
    }
}

/// Pages write a key as `vk_key_…5f45` or `…5f45`, and only its last characters are stored.
fn unshortened(word: &str) -> String {
    let hint = shortened_keys_in(word).pop();
    hint.unwrap_or_else(|| word.strip_prefix('…').or(word.strip_prefix("...")).unwrap_or(word).to_owned())
}

/// The pattern, for `LIKE ? ESCAPE '!'`, of lower-case text that has `part` in it.
pub(super) fn containing(part: &str) -> String {
    format!("%{}%", fold(part).replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}

pub async fn insert(tx: &mut Conn, credential: &Credential, fingerprint: Option<Fingerprint>) -> Result<()> {
    let search_text = format!("{} {}", fold(&credential.name), credential.hint.as_deref().unwrap_or_default());
    sql!(
        concat!("INSERT INTO credentials (id, lineage, kind, name, user_id, resource_id, client_id, fingerprint, hint, scope,
                                  toolsets, limits, created_at, expires_at, idle_until, needs_assertion, search_text,
                                  issuer, warn_at, dpop_jkt)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, CASE WHEN $18 THEN ", issuer!(), " END, $19, $20)"),
        credential.id,
        credential.lineage,
        credential.kind,
        credential.name,
        credential.user_id,
        credential.resource_id,
        credential.client_id,
        fingerprint,
        credential.hint,
        credential.scope,
        credential.toolsets,
        credential.limits,
        credential.created_at,
        credential.expires_at,
        credential.idle_until,
        credential.needs_assertion,
        search_text,
        credential.kind == CredentialKind::Grant && !credential.is_machine_grant(),
        credential.expires_at.filter(|_| credential.kind == CredentialKind::Key).map(|expiry| expiry - FIRST_WARNING),
        credential.dpop_jkt
    )
    .run(tx)
    .await
}

pub async fn by_id(conn: &mut Conn, id: &str) -> Result<Option<Credential>> {
    sql!("SELECT * FROM credentials WHERE id = $1", id).optional(conn).await
}

pub async fn by_fingerprint(conn: &mut Conn, fingerprint: Fingerprint) -> Result<Option<Credential>> {
    sql!("SELECT * FROM credentials WHERE fingerprint = $1", fingerprint).optional(conn).await
}

/// Reads a credential and holds its row until the commit, so that a revocation cannot slip between.
pub async fn lock(tx: &mut Conn, id: &str) -> Result<Option<Credential>> {
    sql!("SELECT * FROM credentials WHERE id = $1", id).then(tx.row_lock()).optional(tx).await
}

/// Keys, then grants, each newest first, beginning after the id `after`.
pub async fn list(
    conn: &mut Conn,
    filter: &CredentialFilter,
    after: Option<&str>,
    limit: i64,
    now: Time,
) -> Result<Vec<Listed>> {
    if filter.ids.is_none() {
        return Ok(search::find(conn, filter, Order::KeysThenGrants, after, limit, now, Deadline::NONE).await?.rows);
    }
    let select = select_listed(now);
    filter.apply(select, now).and("id < ?", after).with("ORDER BY id DESC LIMIT ?", limit).all(conn).await
}

/// Ids in ascending order, beginning after `after`.
pub async fn unrevoked(
    conn: &mut Conn,
    filter: &CredentialFilter,
    after: Option<String>,
    limit: i64,
    now: Time,
) -> Result<Vec<String>> {
    let select = filter.apply(sql!("SELECT id FROM credentials WHERE revoked_at IS NULL"), now);
    select.and("id > ?", after).with("ORDER BY id LIMIT ?", limit).column(conn).await
}

#[derive(sqlx::FromRow)]
pub struct Revoked {
    pub id: String,
    pub kind: CredentialKind,
    pub user_id: String,
    pub resource_id: String,
    pub client_id: Option<String>,
}

/// Returns those that were not revoked before.
pub async fn revoke(tx: &mut Conn, filter: &CredentialFilter, now: Time) -> Result<Vec<Revoked>> {
    filter
        .apply(sql!("UPDATE credentials SET revoked_at = $1 WHERE revoked_at IS NULL", now), now)
        .then("RETURNING id, kind, user_id, resource_id, client_id")
        .all(tx)
        .await
}

pub async fn has_successor(conn: &mut Conn, key: &Credential) -> Result<bool> {
    Ok(!replaced(conn, &[&key.id]).await?.is_empty())
}

/// Those of `ids` that have a successor.
pub async fn replaced(conn: &mut Conn, ids: &[&str]) -> Result<Vec<String>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    sql!(
        "SELECT id FROM credentials WHERE EXISTS (
             SELECT 1 FROM credentials AS later
             WHERE later.lineage = credentials.lineage AND later.id > credentials.id AND later.revoked_at IS NULL)
         AND id IN"
    )
    .tuples([ids.iter().map(Bind::arg).collect()])
    .column(conn)
    .await
}

/// The other keys of a key's lineage: those that have not ended, then the rest, each newest first.
pub async fn others_in_lineage(conn: &mut Conn, key: &Credential, limit: i64, now: Time) -> Result<Vec<Listed>> {
    select_listed(now)
        .with("AND kind = 'key' AND lineage = ?", &key.lineage)
        .with("AND id <> ?", &key.id)
        .with("ORDER BY (revoked_at IS NULL AND expires_at > ?) DESC, id DESC", now)
        .with("LIMIT ?", limit)
        .all(conn)
        .await
}

pub async fn newest_in_lineage(conn: &mut Conn, lineage: &str) -> Result<Credential> {
    sql!("SELECT * FROM credentials WHERE lineage = $1 ORDER BY id DESC LIMIT 1", lineage).one(conn).await
}

/// All that the lineages of these credentials have spent, by the credential's id.
pub async fn spent_in_all(conn: &mut Conn, ids: &[&str]) -> Result<Vec<(String, i64)>> {
    sql!("SELECT id, spent FROM credentials JOIN spenders ON spenders.lineage = credentials.lineage WHERE id IN")
        .tuples([ids.iter().map(Bind::arg).collect()])
        .all(conn)
        .await
}

/// For a key that has been replaced, of whose end nobody needs to be warned.
pub async fn set_expiry(tx: &mut Conn, id: &str, expires_at: Time) -> Result<()> {
    sql!("UPDATE credentials SET expires_at = $2, warn_at = NULL WHERE id = $1", id, expires_at).run(tx).await
}

/// Keys whose owners are due to hear that they expire.
pub async fn to_warn(conn: &mut Conn, now: Time, limit: i64) -> Result<Vec<Credential>> {
    sql!("SELECT * FROM credentials WHERE warn_at <= $1 LIMIT $2", now, limit).all(conn).await
}

pub async fn set_next_warning(tx: &mut Conn, id: &str, next: Option<Time>) -> Result<()> {
    sql!("UPDATE credentials SET warn_at = $2 WHERE id = $1", id, next).run(tx).await
}

/// Returns the ids of the lineage.
pub async fn set_limits(tx: &mut Conn, lineage: &str, limits: &Limits) -> Result<Vec<String>> {
    sql!("UPDATE credentials SET limits = $2 WHERE lineage = $1 RETURNING id", lineage, Json(limits)).column(tx).await
}

/// Returns the ids of the lineage.
pub async fn set_scope(tx: &mut Conn, lineage: &str, scope: &Scope) -> Result<Vec<String>> {
    sql!("UPDATE credentials SET scope = $2 WHERE lineage = $1 RETURNING id", lineage, scope).column(tx).await
}

/// Moves a grant to its next refresh token, unless it was revoked or another request got there first.
pub async fn rotate(tx: &mut Conn, grant: &Credential, rotations: &[i64], idle_until: Time) -> Result<bool> {
    sql!(
        concat!(
            "UPDATE credentials SET generation = generation + 1, rotations = $3, idle_until = $4, dpop_jkt = $5,
             dpop_generation = $6, issuer = ",
            issuer!(),
            " WHERE id = $1 AND generation = $2 AND revoked_at IS NULL"
        ),
        grant.id,
        grant.generation,
        Json(rotations),
        idle_until,
        grant.dpop_jkt,
        grant.dpop_generation
    )
    .took_effect(tx)
    .await
}

/// False if it was revoked before.
pub async fn revoke_token(tx: &mut Conn, credential_id: &str, token_id: &str, expires_at: Time) -> Result<bool> {
    sql!(
        "INSERT INTO revoked_tokens (credential_id, token_id, expires_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        credential_id,
        token_id,
        expires_at
    )
    .took_effect(tx)
    .await
}
