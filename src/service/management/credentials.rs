//! Listing, showing and revoking keys and grants.

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::page::{Page, Pager};
use super::{About, Management, Operation, user_and_resource_ids};
use crate::error::{Error, Result, at};
use crate::policy::limits::Limits;
use crate::policy::scope::Level;
use crate::policy::text::{self, secret_in};
use crate::policy::time::Time;
use crate::service::audit::OnRecord;
use crate::service::credentials::{Assessed, RelatedKey};
use crate::service::model::{Actor, CredentialFilter, CredentialKind, Listed, Status};

const TOOLSET: &str = "credentials";
const MAX_SEARCH: usize = 100;

#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListCredentials {
    /// Only keys, or only grants
    #[arg(skip)]
    pub kind: Option<CredentialKind>,
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// Only those at this resource
    #[arg(long, value_name = "NAME")]
    pub resource: Option<String>,
    /// Only those in this state: active, expired, revoked, resource_paused, owner_disabled, owner_paused, no_access,
    /// held or issuer_changed
    #[arg(long)]
    pub state: Option<Status>,
    /// Words in the name, or a key's last four characters
    #[arg(long, value_name = "TEXT")]
    pub search: Option<String>,
    /// The next_cursor of the answer before
    #[arg(skip)]
    pub cursor: Option<String>,
}

#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowCredential {
    /// The id of a key or grant, from the list
    pub id: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RevokeCredential {
    /// The id of a key or grant, from the list
    pub id: Option<String>,
    /// In place of id: the key or token itself, if it has leaked
    pub secret: Option<String>,
}

// Its size is bounded, so a revocation can always be reported. A doc comment would end up in the schemas.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CredentialSummary {
    pub id: String,
    pub kind: CredentialKind,
    /// A key's label, or the name of a grant's client.
    pub name: String,
    pub user: String,
    pub resource: String,
    /// Only an active one works. Any other that is neither expired nor revoked can work again.
    pub state: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoked_at: Option<Time>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CredentialRecord {
    #[serde(flatten)]
    pub summary: CredentialSummary,
    /// A grant's OAuth client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    pub scope: String,
    /// Absent if it holds all toolsets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolsets: Option<Vec<String>>,
    /// What is left of `scope`, while its owner may do less than it was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effective_scope: Option<String>,
    /// The same for `toolsets`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effective_toolsets: Option<Vec<String>>,
    pub limits: Limits,
    pub created_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_used_at: Option<Time>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CredentialDetails {
    #[serde(flatten)]
    pub record: CredentialRecord,
    /// As far back as usage is kept.
    pub calls_allowed: i64,
    pub calls_refused: i64,
    /// Allowed by valetkey, and then failed by the upstream.
    #[serde(default)]
    pub calls_failed: i64,
    /// In the current period of its budget.
    pub spent: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_remaining: Option<i64>,
    /// When it was deleted with its owner or resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted_at: Option<Time>,
    /// The other keys of its rotation, at most ten.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rotation: Vec<RelatedKey>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Revocation {
    #[serde(flatten)]
    pub summary: CredentialSummary,
    /// The other keys of its rotation, at most ten. This did not revoke them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rotation: Vec<RelatedKey>,
}

impl Operation for ListCredentials {
    const ABOUT: About = About {
        name: "list_credentials",
        title: "List keys and grants",
        description: "List API keys, then grants (what people have given to OAuth clients), each newest first. A \
                      member sees their own and an admin everyone's. No secret is ever shown.",
        level: Level::Read,
        toolset: TOOLSET,
        path: "/v1/credentials",
        admins_only: false,
    };
    type Output = Page<CredentialRecord>;

    async fn run(self, management: &Management, actor: &Actor) -> Result<Self::Output> {
        let pager = Pager::new::<Self>(actor, self.cursor.as_deref())?;
        let (user_id, resource_id) =
            user_and_resource_ids(management, actor, self.user.as_deref(), self.resource.as_deref()).await?;
        let text = self.search.map(|words| text::label(&words, "search", MAX_SEARCH)).transpose();
        let (kind, status, text) = (self.kind, self.state, text.map_err(at("search"))?);
        let filter = CredentialFilter { kind, status, text, user_id, resource_id, ..CredentialFilter::default() };
        let found = management.credentials.find(actor, filter, pager.after(), pager.wanted()).await?;
        let assessed = management.credentials.assess_all(found.rows).await?;
        let records = assessed.iter().map(|assessed| CredentialRecord::assessed(assessed, management.clock.now()));
        Ok(pager.ending_at(found.stop).fill(records, |record| &record.summary.id))
    }
}

impl Operation for ShowCredential {
    const ABOUT: About = About {
        name: "show_credential",
        title: "Show a key or grant",
        description: "Show one key or grant, with how many calls it has made and what it has spent.",
        level: Level::Read,
        toolset: TOOLSET,
        path: "/v1/credentials/{id}",
        admins_only: false,
    };
    type Output = CredentialDetails;

    async fn run(self, management: &Management, actor: &Actor) -> Result<Self::Output> {
        let id = public_id(&self.id)?;
        // First, because it writes out the uses that this node still holds in memory.
        let calls = management.reports.activity(actor, id).await?.totals;
        let OnRecord { listed, deletion } = management.credentials.on_record(actor, id).await?;
        let (spent, budget_remaining) = match &deletion {
            Some(deletion) => (deletion.spent, None),
            None => management
                .spending
                .spent(actor, id)
                .await
                .map(|spending| (spending.in_period, spending.budget_remaining))?,
        };
        Ok(CredentialDetails {
            rotation: management.credentials.related_keys(&listed.credential).await?,
            record: CredentialRecord::assessed(&management.credentials.assess(listed).await?, management.clock.now()),
            calls_allowed: calls.allowed,
            calls_refused: calls.refused,
            calls_failed: calls.failed,
            spent,
            budget_remaining,
            deleted_at: deletion.map(|deletion| deletion.at),
        })
    }
}

impl Operation for RevokeCredential {
    const ABOUT: About = About {
        name: "revoke_credential",
        title: "Revoke a key or grant",
        description: "Revoke one key, or one grant with all its tokens. It stops working everywhere at once, and \
                      this cannot be undone. Give either id or secret.",
        level: Level::Create,
        toolset: TOOLSET,
        path: "/v1/credentials/revoke",
        admins_only: false,
    };
    type Output = Revocation;

    async fn run(self, management: &Management, actor: &Actor) -> Result<Self::Output> {
        let id = match (self.id, self.secret) {
            (Some(id), None) => public_id(&id)?.to_owned(),
            (None, Some(text)) => management.credentials.by_secret(actor, only_secret(&text)?).await?.credential.id,
            _ => return Err(Error::invalid("id", "give either id or secret")),
        };
        let revoked = management.credentials.revoke(actor, &id).await?;
        let rotation = management.credentials.related_keys(&revoked.credential).await?;
        Ok(Revocation { summary: CredentialSummary::of(&revoked, management.clock.now()), rotation })
    }
}

impl CredentialSummary {
    fn of(listed: &Listed, now: Time) -> Self {
        let Listed { credential, user_name, resource_name, .. } = listed;
        Self {
            id: credential.id.clone(),
            kind: credential.kind,
            name: credential.name.clone(),
            user: user_name.clone(),
            resource: resource_name.clone(),
            state: listed.status(now),
            revoked_at: credential.revoked_at,
        }
    }
}

impl CredentialRecord {
    pub fn of(listed: &Listed, now: Time) -> Self {
        let credential = &listed.credential;
        Self {
            summary: CredentialSummary::of(listed, now),
            client_id: credential.client_id.clone(),
            scope: credential.scope.to_string(),
            toolsets: credential.toolsets.names(),
            effective_scope: None,
            effective_toolsets: None,
            limits: credential.limits.0.clone(),
            created_at: credential.created_at,
            expires_at: credential.ends_at(),
            last_used_at: listed.last_used_at,
        }
    }

    pub fn assessed(Assessed { listed, narrowed, .. }: &Assessed, now: Time) -> Self {
        Self {
            effective_scope: narrowed.as_ref().map(|left| left.scope.to_string()),
            effective_toolsets: narrowed.as_ref().and_then(|left| left.toolsets.names()),
            ..Self::of(listed, now)
        }
    }
}

/// People paste the key itself where its id belongs.
pub fn public_id(id: &str) -> Result<&str> {
    match secret_in(id) {
        Some(_) => Err(Error::invalid("id", "that is the key or token itself, and not its id")),
        None => Ok(id),
    }
}

/// Revoking only the first of several would leave the others working unnoticed.
pub fn only_secret(text: &str) -> Result<&str> {
    match text::secrets_in(text)[..] {
        [] => Err(Error::invalid("secret", "that holds no key or token")),
        [only] => Ok(only),
        _ => Err(Error::invalid("secret", "that holds several keys or tokens; give one at a time")),
    }
}
