//! Audit records for a reader: with names beside the ids, and as a sentence.

use std::collections::{BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Audit;
use super::sentences::{Facts, Sentence, sentence};
use crate::error::Result;
use crate::export::Exported;
use crate::policy::settings::price_unit_in;
use crate::service::model::{Actor, AuditFilter, AuditRecord};
use crate::store::{audit, instance, reports};

#[derive(Serialize)]
pub struct Described {
    #[serde(flatten)]
    pub record: AuditRecord,
    #[serde(flatten)]
    pub names: Names,
    pub sentence: Sentence,
    /// Those of its ids whose subjects are no more.
    #[serde(skip)]
    pub gone: Vec<String>,
}

// As they were at the time. A doc comment would end up in the schemas.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Names {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential_name: Option<String>,
}

impl Exported for Described {
    const NAME: &'static str = "audit";
    const COLUMNS: &'static str = "id at event actor actor_id address user_id resource_id client_id credential_id \
                                   detail username resource client_name credential_name sentence";

    fn id(&self) -> &str {
        &self.record.id
    }
}

impl Audit {
    /// As [`Self::records`].
    pub async fn described(
        &self,
        actor: &Actor,
        filter: AuditFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<Described>> {
        self.describe(actor, self.records(actor, filter, after, limit).await?).await
    }

    /// Users, resources and credentials keep their names for life, and leave them in the log when they go. A client can
    /// take another, so the record's own word for it comes first.
    pub(super) async fn describe(&self, viewer: &Actor, records: Vec<AuditRecord>) -> Result<Vec<Described>> {
        let ids: BTreeSet<&str> = records.iter().flat_map(ids_in).collect();
        let (living, deleted) = self.names_of(&Vec::from_iter(ids)).await?;
        let name = |id: &Option<String>| id.as_ref().and_then(|id| living.get(id).or(deleted.get(id))).cloned();
        let unit = price_unit_in(&instance::settings(&mut self.db.reader()).await?);
        let describe = |mut record: AuditRecord| {
            hide_from(viewer, &mut record);
            let credential_name = name(&record.credential_id);
            let own_word = record.text(if record.event.starts_with("client.") { "name" } else { "client_name" });
            let at_the_time =
                own_word.map(str::to_owned).or(credential_name.clone().filter(|_| record.client_id.is_some()));
            let names = Names {
                username: name(&record.user_id),
                resource: name(&record.resource_id).filter(|_| viewer.is_admin() || !keeps_user_out(&record)),
                client_name: at_the_time.or_else(|| name(&record.client_id)),
                credential_name,
            };
            let gone = ids_in(&record).filter(|id| !living.contains_key(*id)).map(str::to_owned).collect();
            let via = name(&record.text("via").filter(|_| may_see_actor(viewer, &record)).map(str::to_owned));
            let facts = Facts { record: &record, names: &names, unit: unit.as_ref() };
            Described { sentence: sentence(facts, via.as_deref()), record, names, gone }
        };
        Ok(records.into_iter().map(describe).collect())
    }

    /// Of a user or a resource, which may have been deleted.
    pub(in crate::service) async fn name_of(&self, id: &str) -> Result<Option<String>> {
        let (living, deleted) = self.names_of(&[id]).await?;
        Ok(living.into_values().chain(deleted.into_values()).next())
    }

    /// By id: of those that exist, and of those that do not any more.
    async fn names_of(&self, ids: &[&str]) -> Result<(HashMap<String, String>, HashMap<String, String>)> {
        let mut conn = self.db.reader();
        let living: HashMap<_, _> = reports::names(&mut conn, ids).await?.into_iter().collect();
        let missing: Vec<_> = ids.iter().copied().filter(|id| !living.contains_key(*id)).collect();
        let deletions = audit::last_words_of(&mut conn, &missing).await?.into_iter();
        let deleted = deletions.filter_map(|(id, record)| Some((id, record.text("name")?.to_owned())));
        Ok((living, deleted.collect()))
    }
}

fn ids_in(record: &AuditRecord) -> impl Iterator<Item = &str> {
    let subjects = [&record.user_id, &record.credential_id, &record.client_id, &record.resource_id];
    subjects.into_iter().filter_map(Option::as_deref).chain(record.text("via"))
}

/// To a member, a resource that they could never use does not exist.
fn keeps_user_out(record: &AuditRecord) -> bool {
    let levels = [record.text("level"), record.detail.get("was").and_then(|was| was["level"].as_str())];
    record.event == "access.changed" && !levels.into_iter().any(|level| matches!(level, Some("read" | "create")))
}

fn hide_from(viewer: &Actor, record: &mut AuditRecord) {
    // No key or token learns the way round the gateway.
    if viewer.is_bearer() {
        record.detail.0.remove("upstream");
        record.detail.0.get_mut("was").and_then(Value::as_object_mut).map(|was| was.remove("upstream"));
    }
    if !may_see_actor(viewer, record) {
        record.address = None;
    }
}

/// A member does not learn where an admin works from, or what an admin's keys are called.
fn may_see_actor(viewer: &Actor, record: &AuditRecord) -> bool {
    viewer.is_admin() || record.actor_id.as_ref().is_some_and(|actor| viewer.is(actor))
}
