//! An HTTP API: importing its OpenAPI document, and deciding its requests.

mod forward_auth;
mod importing;

use serde_json::{Value, json};

use crate::harness::{Level, Location, Ran, Reply, Role, TestApp, TestKey, TestResource, User, outcome, run, send};

const DOCUMENT: &str = r##"
openapi: 3.1.0
servers: [{url: "https://{region}.example.com/{version}/", variables: {region: {default: eu}, version: {default: v1}}}]
components:
  parameters:
    Customer: {name: customer, in: Query}
paths:
  /invoices:
    get:
      operationId: list_invoices
      tags: [Sales Ledger]
      parameters: [$ref: "#/components/parameters/Customer"]
      responses: {200: {description: no}}
    post: {operationId: add_invoice, tags: [Sales Ledger]}
  /invoices/{id}:
    parameters: [{name: id, in: path}]
    get: {operationId: get_invoice}
    head: {}
    delete: {operationId: drop_invoice}
  /account:
    delete: {operationId: farewell}
  /settings:
    put: {operationId: changePassword}
"##;

/// valetkey, with one member and an API that has no catalog yet.
struct Shop {
    app: TestApp,
    owner: User,
    resource: TestResource,
}

impl Shop {
    async fn open() -> Self {
        let app = TestApp::start().await;
        let resource = app.resource_at("shop", Location::Uri("https://shop.example"), None).await;
        Self { owner: app.user("owner", Role::Member).await, resource, app }
    }

    async fn with_routes() -> Self {
        let shop = Self::open().await;
        shop.import(DOCUMENT, &[]).await.json();
        shop
    }

    async fn import(&self, document: &str, flags: &[&str]) -> Ran {
        let line = ["--json", "catalog", "import", "shop", "--openapi", "-"];
        run(self.app.database.command().args(line).args(flags), document).await
    }

    async fn key(&self, level: Level) -> TestKey {
        self.app.key(&self.owner, &self.resource, level).await
    }

    async fn check(&self, key: &TestKey, request: &str) -> Value {
        let (method, path) = request.split_once(' ').unwrap();
        self.app
            .check(&self.resource, json!({ "token": key.secret, "request": { "method": method, "path": path } }))
            .await
    }

    async fn outcome(&self, key: &TestKey, request: &str) -> String {
        outcome(&self.check(key, request).await)
    }

    /// As a proxy asks, with the caller's own headers.
    async fn forward(&self, request: &str, headers: &[(&str, &str)]) -> Reply {
        let (method, path) = request.split_once(' ').unwrap();
        let own = [
            ("valetkey-resource-secret", &*self.resource.secret),
            ("x-forwarded-method", method),
            ("x-forwarded-uri", path),
        ];
        let all = own.iter().chain(headers);
        send(all.fold(self.app.get("/v1/forward-auth"), |request, (name, value)| request.header(*name, *value))).await
    }
}
