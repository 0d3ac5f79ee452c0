//! What nearly every request needs and an admin seldom changes: settings, signing keys and resources.

use std::collections::HashMap;
use std::sync::Arc;

use super::error::OAuthCode;
use super::signing_keys::PublishedKey;
use super::{Error, Result, management};
use crate::crypto::keys::MasterKey;
use crate::crypto::secret::SecretKind;
use crate::crypto::signing::Algorithm;
use crate::policy::catalog::{Catalog, Source};
use crate::policy::params::Params;
use crate::policy::scope::Level;
use crate::policy::settings::Settings;
use crate::policy::time::Time;
use crate::policy::{audience, text};
use crate::store::resources::{self, ResourceRow};
use crate::store::secrets::{self, SecretRow};
use crate::store::{Conn, instance, signing_keys};

/// The row beside the settings in which a server leaves its address, for when no issuer is set.
pub(super) const LISTENING_ADDRESS: &str = "listening_address";
/// The name of the resource that manages the service itself.
pub const BUILT_IN: &str = "valetkey";
const DEFAULT_ISSUER: &str = "http://127.0.0.1:8780";

pub struct Config {
    /// One string, emitted unchanged everywhere.
    pub issuer: String,
    pub settings: Settings,
    /// In the order in which they sign.
    pub signing_keys: Vec<PublishedKey>,
    /// Those that admins added, by name. The built-in one is apart, so that nobody gets it without asking for it.
    pub resources: Vec<Arc<Resource>>,
    pub built_in: Arc<Resource>,
    by_id: HashMap<String, Arc<Resource>>,
    by_audience: HashMap<String, Arc<Resource>>,
}

#[derive(Clone)]
pub struct Resource {
    /// Also its `client_id` at introspection and the check API.
    pub id: String,
    pub name: String,
    /// The audience, as it was configured.
    pub uri: String,
    /// Present if the resource is behind the gateway. Its query and user part are masked.
    pub upstream: Option<String>,
    pub catalog: Catalog,
    /// False while `catalog` is only the default for a resource with no file.
    pub has_catalog: bool,
    pub default_access: Option<Level>,
    pub algorithm: Algorithm,
    /// Calls a minute for each credential.
    pub rate: Option<u32>,
    pub paused: bool,
    pub created_at: Time,
    /// Why the last attempt to read the upstream's tools failed.
    pub import_fault: Option<String>,
    pub(super) sealed_upstream_url: Option<Vec<u8>>,
    pub(super) sealed_upstream_header: Option<Vec<u8>>,
    secrets: Vec<SecretRow>,
}

impl Config {
    pub(super) async fn read(conn: &mut Conn, master_key: &MasterKey) -> Result<Self> {
        let stored = instance::settings(conn).await?;
        let settings = Settings::from_stored(&stored).map_err(|fault| Error::Unavailable(anyhow::anyhow!(fault)))?;
        let issuer = issuer_in(&stored);
        let signing_keys = signing_keys::all(conn).await?;
        let signing_keys = signing_keys.iter().map(|row| PublishedKey::open(row, master_key)).collect::<Result<_>>()?;

        let rows = resources::all(conn).await?;
        let mut secrets: HashMap<String, Vec<SecretRow>> = HashMap::new();
        for secret in secrets::of_all_resources(conn).await? {
            secrets.entry(secret.resource_id.clone().unwrap_or_default()).or_default().push(secret);
        }
        let resource = |row: ResourceRow| {
            let secrets = secrets.remove(&row.id).unwrap_or_default();
            Arc::new(Resource { secrets, ..Resource::from_row(row, &issuer) })
        };
        let mut resources: Vec<_> = rows.into_iter().map(resource).collect();
        let by_id = resources.iter().map(|resource| (resource.id.clone(), Arc::clone(resource))).collect();
        let by_audience = resources
            .iter()
            .filter_map(|resource| Some((audience::canonical(&resource.uri).ok()?, Arc::clone(resource))))
            .collect();
        let built_in = resources.extract_if(.., |resource| resource.is_built_in()).next();
        Ok(Self {
            built_in: built_in
                .ok_or_else(|| Error::Unavailable(anyhow::anyhow!("the resource {BUILT_IN} is missing")))?,
            by_id,
            by_audience,
            issuer,
            settings,
            signing_keys,
            resources,
        })
    }

    /// The public URL of one of our paths.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.issuer)
    }

    pub fn issuer_is_loopback(&self) -> bool {
        url::Url::parse(&self.issuer).is_ok_and(|url| audience::is_loopback(&url))
    }

    /// With the built-in one, which comes last.
    pub fn all_resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.resources.iter().chain([&self.built_in])
    }

    pub fn resource_by_id(&self, id: &str) -> Option<&Arc<Resource>> {
        self.by_id.get(id)
    }

    pub fn resource_by_name(&self, name: &str) -> Option<&Arc<Resource>> {
        self.all_resources().find(|resource| resource.name.eq_ignore_ascii_case(name))
    }

    /// By whatever a person might type: its name, id or URI.
    pub fn resource(&self, reference: &str) -> Result<&Arc<Resource>> {
        let reference = reference.trim();
        self.resource_by_name(reference)
            .or_else(|| self.resource_by_id(reference))
            .or_else(|| self.by_audience.get(&audience::canonical(reference).ok()?))
            .ok_or_else(|| no_such_resource(reference))
    }

    /// The resource that a request names with `resource` (RFC 8707), which may repeat.
    pub fn requested_resource(&self, params: &Params) -> Result<Option<&Arc<Resource>>> {
        let mut requested: Option<&Arc<Resource>> = None;
        for uri in params.all("resource") {
            let resource = self.resource_by_audience(uri)?;
            if requested.is_some_and(|other| other.id != resource.id) {
                return Err(OAuthCode::InvalidTarget.because("a token is for one resource, and the request names two"));
            }
            requested = Some(resource);
        }
        Ok(requested)
    }

    pub(super) fn resource_by_audience(&self, uri: &str) -> Result<&Arc<Resource>> {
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

    /// For a client that names none.
    pub fn default_resource(&self) -> Option<&Arc<Resource>> {
        match (&self.settings.default_resource, self.resources.as_slice()) {
            (Some(name), added) => added.iter().find(|resource| resource.name.eq_ignore_ascii_case(name)),
            (None, [only]) => Some(only),
            (None, _) => None,
        }
    }

    /// The resource whose id and secret these are.
    pub fn authenticate_resource(&self, id: &str, secret: &str, now: Time) -> Result<&Arc<Resource>> {
        self.resource_by_id(id.trim())
            .filter(|resource| resource.own_secret(secret, now).is_some())
            .ok_or_else(|| OAuthCode::InvalidClient.because("these are not the client_id and secret of a resource"))
    }
}

impl Resource {
    pub fn is_held_secret(&self, secret: &str, now: Time) -> bool {
        self.own_secret(secret, now).is_some_and(|own| own.held)
    }

    fn own_secret(&self, secret: &str, now: Time) -> Option<&SecretRow> {
        let presented = SecretKind::Resource.recognise(secret)?;
        self.secrets.iter().find(|own| own.accepts(presented, now))
    }

    pub fn is_built_in(&self) -> bool {
        self.name == BUILT_IN
    }

    /// Whether every call passes through valetkey, which can then vouch for every limit.
    pub fn is_served_here(&self) -> bool {
        self.upstream.is_some() || self.is_built_in()
    }

    pub(super) fn from_row(row: ResourceRow, issuer: &str) -> Self {
        let catalog =
            if row.name == BUILT_IN { Some(management::catalog()) } else { row.catalog.map(|stored| stored.0) };
        let source = match (&row.upstream, &row.import_fault, &catalog) {
            (None, ..) => Source::Admins,
            (_, Some(fault), _) => Source::UnreadUpstream(fault.clone()),
            (_, None, None) => Source::UnreadUpstream("has not answered yet".into()),
            (_, None, Some(_)) => Source::Upstream,
        };
        Self {
            uri: row.uri.unwrap_or_else(|| gateway_uri(issuer, &row.name)),
            id: row.id,
            name: row.name,
            upstream: row.upstream,
            has_catalog: catalog.is_some(),
            catalog: Catalog { source, ..catalog.unwrap_or(Catalog::unlisted()) },
            default_access: row.default_access,
            algorithm: row.algorithm,
            rate: row.rate.map(|rate| u32::try_from(rate).unwrap_or(u32::MAX)),
            paused: row.paused,
            created_at: row.created_at,
            import_fault: row.import_fault,
            sealed_upstream_url: row.sealed_upstream_url,
            sealed_upstream_header: row.sealed_upstream_header,
            secrets: Vec::new(),
        }
    }
}

pub(super) fn no_such_resource(reference: &str) -> Error {
    Error::NotFound(format!("there is no resource {:?}", text::excerpt(reference, 100)))
}

pub(super) fn gateway_uri(issuer: &str, name: &str) -> String {
    format!("{issuer}/mcp/{name}")
}

pub(super) fn issuer_in(stored: &[(String, String)]) -> String {
    let value = |wanted: &str| stored.iter().find(|(name, value)| name == wanted && !value.is_empty());
    value("issuer").or(value(LISTENING_ADDRESS)).map_or(DEFAULT_ISSUER, |(_, value)| value).to_owned()
}
