//! What is required of clients, where they may redirect, and what admins have locked.

use anyhow::Result;

use super::Merge;
use crate::policy::client_metadata::Overrides;
use crate::store::Json;
use crate::store::clients::Client;
use crate::store::users::fold;

/// As the metadata and the overrides spell each, and as the audit log does.
const REQUIREMENTS: [(&str, &str); 2] =
    [("dpop_bound_access_tokens", "require_dpop"), ("require_pushed_authorization_requests", "require_par")];

impl Merge {
    pub(super) async fn tighten_clients(&mut self, other: &str, is_newer: bool) -> Result<()> {
        let differing = |side| {
            format!(
                "SELECT {side}.* FROM main.clients AS ours JOIN {other}.clients AS theirs USING (id)
                 WHERE (ours.metadata, ours.overrides) IS NOT (theirs.metadata, theirs.overrides) ORDER BY ours.id"
            )
        };
        let (ours, theirs) = (self.all(&differing("ours")).await?, self.all(&differing("theirs")).await?);
        for client in ours.into_iter().zip(theirs).map(|(ours, theirs)| stricter(ours, theirs, is_newer)) {
            let update = sqlx::query(
                "UPDATE main.clients SET name = $2, folded_name = $3, metadata = $4, overrides = $5,
                     granted = granted OR $5 IS NOT NULL WHERE id = $1",
            );
            let overrides = client.overrides.as_ref().map(serde_json::to_string).transpose()?;
            let update = update.bind(&client.id).bind(&client.name).bind(fold(&client.name));
            update.bind(serde_json::to_string(&client.metadata)?).bind(overrides).execute(&mut self.connection).await?;
        }
        Ok(())
    }

    /// For clients that come from the backup: what the replaced database's log says an admin has required since, and
    /// the addresses that it shows to have been dropped.
    pub(super) async fn require_what_the_log_required(&mut self) -> Result<()> {
        let since = "FROM replaced.audit AS log WHERE event = 'client.changed' AND client_id = clients.id
                     AND log.id NOT IN (SELECT id FROM backup.audit)";
        for (member, logged) in REQUIREMENTS {
            let is_required =
                format!("id IN back AND EXISTS (SELECT 1 {since} AND actor <> '(client)' AND detail ->> '{logged}')");
            self.run(&format!(
                "UPDATE main.clients SET metadata = json_set(metadata, '$.{member}', json('true')) WHERE {is_required};
                 UPDATE main.clients
                 SET overrides = json_set(COALESCE(overrides, '{{}}'), '$.{member}', json('true')), granted = TRUE
                 WHERE origin <> 'admin' AND {is_required}"
            ))
            .await?;
        }
        for list in ["redirect_uris", "post_logout_redirect_uris"] {
            self.run(&format!(
                "UPDATE main.clients SET metadata = json_replace(metadata, '$.{list}', json((
                     SELECT json_group_array(uri.value) FROM json_each(clients.metadata, '$.{list}') AS uri
                     WHERE NOT EXISTS (SELECT 1 {since} AND detail -> '{list}' IS NOT NULL
                                       AND uri.value NOT IN (SELECT value FROM json_each(detail, '$.{list}'))))))
                 WHERE origin = 'admin' AND id IN back"
            ))
            .await?;
        }
        Ok(())
    }
}

/// What a client has said of itself since an older side is its own business. What admins have set is not.
fn stricter(mut ours: Client, theirs: Client, is_newer: bool) -> Client {
    let in_both =
        |one: &[String], other: &[String]| Vec::from_iter(one.iter().filter(|it| other.contains(it)).cloned());
    let (metadata, other) = (&mut ours.metadata.0, &theirs.metadata.0);
    let redirect_uris = in_both(&metadata.redirect_uris, &other.redirect_uris);
    let post_logout = in_both(&metadata.post_logout_redirect_uris, &other.post_logout_redirect_uris);
    if is_newer || theirs.origin.is_verified() {
        (metadata.redirect_uris, metadata.post_logout_redirect_uris) = (redirect_uris.clone(), post_logout.clone());
        metadata.grant_types = &metadata.grant_types & &other.grant_types;
    }
    metadata.dpop_bound_access_tokens |= other.dpop_bound_access_tokens;
    metadata.require_pushed_authorization_requests |= other.require_pushed_authorization_requests;

    let [set, also] = [ours.overrides.take(), theirs.overrides].map(|it| it.map(|json| json.0).unwrap_or_default());
    let overrides = Overrides {
        name: set.name.or(also.name),
        redirect_uris: set.redirect_uris.or(also.redirect_uris).and(Some(redirect_uris)),
        post_logout_redirect_uris: set
            .post_logout_redirect_uris
            .or(also.post_logout_redirect_uris)
            .and(Some(post_logout)),
        id_token_signed_response_alg: set.id_token_signed_response_alg.or(also.id_token_signed_response_alg),
        dpop_bound_access_tokens: set.dpop_bound_access_tokens || also.dpop_bound_access_tokens,
        require_pushed_authorization_requests: set.require_pushed_authorization_requests
            || also.require_pushed_authorization_requests,
    };
    overrides.apply(&mut ours.name, metadata);
    ours.overrides = (overrides != Overrides::default()).then_some(Json(overrides));
    ours
}
