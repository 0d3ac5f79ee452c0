//! Every resource, by whatever names it.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashMap;

use super::resource::{BUILT_IN, Resource, no_such_resource};
use crate::crypto::secret::{Fingerprint, SecretKind};
use crate::error::{Error, OAuthCode, Result};
use crate::policy::catalog::Catalog;
use crate::policy::params::Params;
use crate::policy::time::Time;
use crate::policy::{audience, text};
use crate::store::resources::{self, ResourceRow};
use crate::store::secrets::{self, SecretRow};
use crate::store::{Conn, Json, connections};

/// It derefs to those that admins added, by name.
pub struct ResourceIndex {
    added: Vec<Arc<Resource>>,
    /// It is apart, so that nobody gets it without asking for it.
    pub built_in: Arc<Resource>,
    by_id: HashMap<String, Arc<Resource>>,
    by_audience: HashMap<String, Arc<Resource>>,
    by_secret: HashMap<Fingerprint, Arc<Resource>>,
}

impl ResourceIndex {
    pub(super) async fn read(conn: &mut Conn, issuer: &str, built_in: &Catalog) -> Result<Self> {
        let rows = resources::all(conn).await?;
        Self::of(with_secrets(conn, rows, issuer, built_in).await?)
    }

    /// Reads the resources with these ids, which may be new or gone, and shares the others with this index.
    pub(super) async fn reread(
        &self,
        conn: &mut Conn,
        ids: &BTreeSet<String>,
        issuer: &str,
        built_in: &Catalog,
    ) -> Result<Self> {
        let mut rows = Vec::new();
        for id in ids {
            rows.extend(resources::by_id(conn, id).await?);
        }
        let mut resources = with_secrets(conn, rows, issuer, built_in).await?;
        resources.extend(self.all().filter(|resource| !ids.contains(&resource.id)).cloned());
        Self::of(resources)
    }

    fn of(mut resources: Vec<Arc<Resource>>) -> Result<Self> {
        resources.sort_by(|one, other| one.name.cmp(&other.name));
        let by_id = resources.iter().map(|resource| (resource.id.clone(), Arc::clone(resource))).collect();
        let by_audience = resources
            .iter()
            .filter_map(|resource| Some((audience::canonical(&resource.uri).ok()?, Arc::clone(resource))))
            .collect();
        let secrets = resources.iter().flat_map(|it| it.fingerprints().map(|secret| (secret, Arc::clone(it))));
        let by_secret = secrets.collect();
        let built_in = resources.extract_if(.., |resource| resource.is_built_in()).next();
        let built_in =
            built_in.ok_or_else(|| Error::Unavailable(anyhow::anyhow!("the resource {BUILT_IN} is missing")))?;
        Ok(Self { added: resources, built_in, by_id, by_audience, by_secret })
    }

    /// With the built-in one, which comes last.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.added.iter().chain([&self.built_in])
    }

    pub fn by_id(&self, id: &str) -> Option<&Arc<Resource>> {
        self.by_id.get(id)
    }

    pub fn by_name(&self, name: &str) -> Option<&Arc<Resource>> {
        self.all().find(|resource| resource.name.eq_ignore_ascii_case(name))
    }

    /// By whatever a person might type: its name, id or URI.
    pub fn find(&self, reference: &str) -> Result<&Arc<Resource>> {
        let reference = reference.trim();
        self.by_name(reference)
            .or_else(|| self.by_id(reference))
            .or_else(|| self.by_audience.get(&audience::canonical(reference).ok()?))
            .ok_or_else(|| no_such_resource(reference))
    }

    /// The resource that a request names with `resource` (RFC 8707), which may repeat.
    pub fn requested(&self, params: &Params) -> Result<Option<&Arc<Resource>>> {
        let mut requested: Option<&Arc<Resource>> = None;
        for uri in params.all("resource") {
            let resource = self.by_audience(uri)?;
            if requested.is_some_and(|other| other.id != resource.id) {
                return Err(OAuthCode::InvalidTarget.because("a token is for one resource, and the request names two"));
            }
            requested = Some(resource);
        }
        Ok(requested)
    }

    pub(in crate::service) fn by_audience(&self, uri: &str) -> Result<&Arc<Resource>> {
        let canonical = audience::canonical(uri.trim())
            .map_err(|fault| OAuthCode::InvalidTarget.because(format!("resource: {}", text::excerpt(&fault, 300))))?;
        let only_one_at_origin = || {
            let added = self.by_audience.iter().filter(|(_, resource)| !resource.is_built_in());
            let mut neighbours = added.filter(|(uri, _)| audience::origin(uri) == canonical);
            neighbours.next().filter(|_| neighbours.next().is_none()).map(|(_, resource)| resource)
        };
        self.by_audience.get(&canonical).or_else(only_one_at_origin).ok_or_else(|| {
            OAuthCode::InvalidTarget.because(format!(
                "no resource has the URI {}; an administrator can add it with `valetkey resource add`",
                text::excerpt(&canonical, 200)
            ))
        })
    }

    pub fn by_secret(&self, secret: &str, now: Time) -> Option<&Arc<Resource>> {
        let resource = self.by_secret.get(&SecretKind::Resource.recognise(secret)?)?;
        resource.own_secret(secret, now).map(|_| resource)
    }

    /// The resource whose id and secret these are.
    pub fn authenticate(&self, id: &str, secret: &str, now: Time) -> Result<&Arc<Resource>> {
        self.by_id(id.trim())
            .filter(|resource| resource.own_secret(secret, now).is_some())
            .ok_or_else(|| OAuthCode::InvalidClient.because("these are not the client_id and secret of a resource"))
    }
}

impl Deref for ResourceIndex {
    type Target = Vec<Arc<Resource>>;
    fn deref(&self) -> &Self::Target {
        &self.added
    }
}

async fn with_secrets(
    conn: &mut Conn,
    rows: Vec<ResourceRow>,
    issuer: &str,
    built_in: &Catalog,
) -> Result<Vec<Arc<Resource>>> {
    let mut secrets: HashMap<String, Vec<SecretRow>> = HashMap::default();
    for secret in secrets::of_all_resources(conn).await? {
        secrets.entry(secret.resource_id.clone().unwrap_or_default()).or_default().push(secret);
    }
    let shared = connections::shared(conn).await?;
    let resource = |mut row: ResourceRow| {
        if row.name == BUILT_IN {
            row.catalog = Some(Json(built_in.clone()));
        }
        let secrets = secrets.remove(&row.id).unwrap_or_default();
        let mut resource = Resource::from_row(row, secrets, issuer);
        resource.shared_connection = shared.iter().find(|connection| connection.resource_id == resource.id).cloned();
        Arc::new(resource)
    };
    Ok(rows.into_iter().map(resource).collect())
}
