//! The commands for a person's own computer: the real binary, against a real server or a site that misbehaves.

mod calls;
mod computer;
mod credentials;
mod discovery;
mod dpop;
mod relay;
pub mod site;

use serde_json::{Value, json};
use valetkey::guard::{Caller, Guard};

use self::computer::{Computer, Running};
use self::site::{Seen, Site, result, text};
use crate::harness::{Browser, CATALOG, Choice, Level, Location, Ran, Role, TestApp, TestResource, User};

const STATELESS: &str = "2026-07-28";
const PAID: &str = "[actions.render_film]\nlevel = \"create\"\ntoolset = \"film\"\nprice = 40\n";

/// valetkey with one member, that member's computer, and a protected server.
struct TestEnv {
    app: TestApp,
    owner: User,
    browser: Browser,
    computer: Computer,
    site: Site,
    resource: TestResource,
    url: String,
}

impl TestEnv {
    async fn behind_gateway() -> Self {
        let (app, site) = (TestApp::start().await, Site::start().await);
        site.route("/mcp", studio);
        let catalog = format!("{CATALOG}{PAID}");
        let resource = app.resource_at("studio", Location::Upstream(&site.url("/mcp")), Some(&catalog)).await;
        Self::of(app, site, resource).await
    }

    /// A server that only verifies tokens. Each of its tools answers with the caller's scope.
    async fn behind_guard() -> Self {
        let app = TestApp::start().await;
        let site = Site::start_with(|origin, routes| {
            routes.layer(Guard::offline(&app.issuer, &format!("{origin}/mcp"), &[]).unwrap())
        });
        let site = site.await;
        site.route("/mcp", |seen| match (seen.method(), seen.extensions.get::<Caller>()) {
            ("tools/call", Some(caller)) => result(seen, text(&caller.identity().scope)),
            _ => studio(seen),
        });
        let resource = app.resource_at("studio", Location::Uri(&site.url("/mcp")), Some(CATALOG)).await;
        Self::of(app, site, resource).await
    }

    async fn of(app: TestApp, site: Site, resource: TestResource) -> Self {
        let (owner, browser) = (app.user("owner", Role::Member).await, app.signed_in("owner").await);
        Self { url: resource.uri.clone(), computer: Computer::new(), app, owner, browser, site, resource }
    }

    /// Runs a command with the server's URL as its first argument.
    async fn run(&self, command: &str, rest: &[&str]) -> Ran {
        self.computer.run(&[&[command, &self.url], rest].concat(), "").await
    }

    fn start(&self, command: &str, rest: &[&str]) -> Running {
        Running::start(self.computer.command(&[&[command, &self.url], rest].concat()))
    }

    /// Opens the link that a command shows, and presses a button there.
    async fn decide(&self, command: &mut Running, decision: &str) {
        let line = command.note_with(&self.app.issuer).await;
        let page = self.browser.open(line.split_whitespace().last().unwrap()).await.expect(200);
        let form = page.form("[name=decision]").set("decision", decision);
        self.browser.follow(self.browser.submit(&form).await).await.expect(200);
    }

    async fn login(&self, scope: &str) -> Value {
        self.login_with(&["--scope", scope]).await
    }

    async fn login_with(&self, options: &[&str]) -> Value {
        let mut login = self.start("login", &[options, &["--json"]].concat());
        self.decide(&mut login, "allow").await;
        login.finish().await.json()
    }

    async fn store_key(&self, level: Level) -> String {
        let key = self.app.key(&self.owner, &self.resource, level).await.secret;
        self.computer.run(&["login", &self.url, "--key-stdin", "--json"], &format!("\u{FEFF} {key} \r\n")).await.json();
        key
    }

    /// Its calls of `render_film` need no approval.
    async fn store_spending_key(&self) {
        let choice =
            Choice { level: Level::Create, limits: crate::service::spending::budget(1_000, 40), ..Choice::default() };
        let key = self.app.key_with(&self.owner, &self.resource, choice).await.secret;
        self.computer.run(&["login", &self.url, "--key-stdin", "--json"], &key).await.json();
    }

    async fn token(&self) -> String {
        self.run("token", &[]).await.expect(0, "").trim().into()
    }
}

/// Speaks both revisions, and lists its tools on two pages.
fn studio(seen: &Seen) -> axum::response::Response {
    let tool = |name: &str| {
        let properties = json!({ "title": { "type": "string", "x-mcp-header": "Title" }, "length": {} });
        json!({ "name": name, "description": "Does it.\nAt length.", "inputSchema": { "properties": properties, "required": ["title"] } })
    };
    match seen.method() {
        "server/discover" => result(seen, json!({ "supportedVersions": [STATELESS] })),
        "initialize" => result(seen, json!({ "protocolVersion": "2025-06-18" })),
        "tools/list" if seen.json["params"]["cursor"].is_null() => {
            result(seen, json!({ "tools": [tool("list_media"), tool("close_studio")], "nextCursor": "2" }))
        }
        "tools/list" => result(seen, json!({ "tools": [tool("list_films"), tool("draw_image"), tool("render_film")] })),
        _ => result(seen, text("done")),
    }
}

impl Ran {
    /// Asserts the exit code and a part of standard error. Returns standard output.
    #[track_caller]
    fn expect(&self, code: i32, note: &str) -> &str {
        assert!(self.code == code && self.stderr.contains(note), "{}: {}{}", self.code, self.stdout, self.stderr);
        &self.stdout
    }
}
