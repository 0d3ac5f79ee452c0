//! Resources, their catalogs and their upstreams.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use valetkey::policy::catalog::import::{Import, Tool};
use valetkey::policy::catalog_file;
use valetkey::policy::definition::Reading;
use valetkey::service::model::Resource;
use valetkey::service::resources::{Confirmed, Listing};

use super::{Catalog, Instance, Level, Location, ResourceEdit, Result, TestApp, Time};

pub const CATALOG: &str = r#"
[actions.list_media]
level = "read"
toolset = "image"

[actions.list_films]
level = "read"
toolset = "film"

[actions.draw_image]
level = "create"
toolset = "image"

[actions.close_studio]
blocked = "account.delete"
"#;

#[derive(Clone)]
pub struct TestResource {
    pub name: String,
    pub uri: String,
    pub id: String,
    pub secret: String,
}

pub fn parse_catalog(text: &str) -> Catalog {
    catalog_file::parse("catalog.toml", text.as_bytes()).unwrap()
}

pub fn render_catalog(catalog: &Catalog) -> String {
    catalog_file::render(catalog)
}

impl Instance {
    /// At `https://NAME.example/mcp`, with [`CATALOG`].
    pub async fn resource(&self, name: &str) -> TestResource {
        self.resource_at(name, Location::Uri(&format!("https://{name}.example/mcp")), Some(CATALOG)).await
    }

    pub async fn resource_at(&self, name: &str, location: Location<'_>, catalog: Option<&str>) -> TestResource {
        let catalog = catalog.map(parse_catalog);
        let edit = ResourceEdit { catalog, default_access: Some(Some(Level::Create)), ..ResourceEdit::default() };
        self.add_resource(name, location, edit).await
    }

    pub async fn add_resource(&self, name: &str, location: Location<'_>, edit: ResourceEdit<'_>) -> TestResource {
        self.try_add_resource(name, location, edit).await.unwrap()
    }

    pub async fn try_add_resource(
        &self,
        name: &str,
        location: Location<'_>,
        edit: ResourceEdit<'_>,
    ) -> Result<TestResource> {
        let (resource, secret) = self.service.resources.add(&self.actor, name, location, edit).await?;
        Ok(TestResource { name: resource.name, uri: resource.uri, id: resource.id, secret: secret.expose().into() })
    }

    pub async fn edit_resource(&self, name: &str, edit: ResourceEdit<'_>) {
        self.service.resources.edit(&self.actor, name, edit).await.unwrap();
    }

    pub async fn set_paused(&self, name: &str, paused: bool) {
        self.edit_resource(name, ResourceEdit { paused: Some(paused), ..ResourceEdit::default() }).await;
    }

    pub async fn delete_resource(&self, name: &str) {
        self.service.resources.delete(&self.actor, name).await.unwrap();
    }

    pub async fn rotate_resource_secret(&self, name: &str, overlap: Duration) -> String {
        self.service.resources.rotate_secret(&self.actor, name, overlap).await.unwrap().expose().into()
    }

    /// As a node decides whose clock shows `now`.
    pub async fn accepts_secret_at(&self, resource: &TestResource, now: Time) -> bool {
        self.config().await.resources.authenticate(&resource.id, &resource.secret, now).is_ok()
    }

    pub(super) async fn stored_resource(&self, name: &str) -> Arc<Resource> {
        self.config().await.resources.find(name).unwrap().clone()
    }

    /// The resource through which valetkey is managed. It has no secret.
    pub async fn built_in_resource(&self) -> TestResource {
        self.resource_named("valetkey").await
    }

    /// Without its secret.
    pub async fn resource_named(&self, name: &str) -> TestResource {
        let Resource { name, uri, id, .. } = &*self.stored_resource(name).await;
        TestResource { name: name.clone(), uri: uri.clone(), id: id.clone(), secret: String::new() }
    }

    pub async fn is_paused(&self, name: &str) -> bool {
        self.stored_resource(name).await.paused
    }

    pub async fn default_access(&self, name: &str) -> Option<Level> {
        self.stored_resource(name).await.default_access
    }

    pub async fn catalog(&self, name: &str) -> Catalog {
        self.stored_resource(name).await.catalog.clone()
    }

    pub async fn edit_catalog(&self, name: &str, edit: impl FnOnce(&mut Catalog)) {
        let edit = |catalog: &mut Catalog| {
            edit(catalog);
            Ok(())
        };
        self.service.resources.edit_catalog(&self.actor, name, Confirmed::Anything, edit).await.unwrap();
    }

    /// Imports the same tools at each call, into the resource as it was known before the first.
    pub async fn importer(&self, name: &str, listed: &[Value]) -> impl AsyncFn() -> Import {
        let resource = self.stored_resource(name).await;
        let tools = listed.iter().map(|tool| Tool::read(tool.clone()).unwrap()).collect();
        let listing = Listing {
            tools,
            instructions: None,
            reading: Reading::Import,
            account: None,
            is_operators: true,
            is_last_page: true,
        };
        async move || self.service.resources.merge_listing(Some(&self.actor), &resource, &listing).await.unwrap().0
    }

    /// The program and its arguments.
    pub async fn command_of(&self, name: &str) -> Vec<String> {
        self.service.resources.command(&*self.stored_resource(name).await).unwrap().unwrap().words
    }

    /// With the parts that pages mask.
    pub async fn upstream_url(&self, name: &str) -> String {
        self.service.resources.upstream_url(&*self.stored_resource(name).await).unwrap().into()
    }

    /// As `name: value`, one on each line.
    pub async fn upstream_header(&self, name: &str) -> Option<String> {
        let headers = self.service.resources.upstream_headers(&*self.stored_resource(name).await).unwrap();
        let lines: Vec<_> =
            headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}

impl TestApp {
    /// What another node does after it has edited a resource's row: it logs the change, and waits out the lease.
    pub async fn log_change_of_resource(&self, name: &str) {
        let id = &self.stored_resource(name).await.id;
        let log = format!(
            "UPDATE change_counter SET number = number + 1;
             INSERT INTO changes (number, evicts) SELECT number, '[{{\"resource\":\"{id}\"}}]' FROM change_counter"
        );
        self.database.execute(&format!("BEGIN; {log}; COMMIT")).await;
        tokio::time::sleep(Duration::from_millis(275)).await;
    }
}
