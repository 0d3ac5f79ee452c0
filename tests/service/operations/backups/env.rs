//! An instance in use, which is stopped for a command and then goes on.

use std::ops::Deref;
use std::path::PathBuf;

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::harness::{
    Action, Authenticator, Browser, Choice, Database, Level, MINUTE, PASSWORD, Ran, Role, TestApp, TestKey,
    TestResource, User, outcome, run, send,
};
use crate::service::operations::{cli, read};
use crate::service::spending::budget;

pub struct TestEnv {
    app: TestApp,
    pub studio: TestResource,
    pub member: User,
    /// The member's, with a budget of 100 that needs no approval.
    pub key: TestKey,
}

impl Deref for TestEnv {
    type Target = TestApp;
    fn deref(&self) -> &TestApp {
        &self.app
    }
}

impl TestEnv {
    pub async fn start() -> Self {
        let app = TestApp::start().await;
        let (member, studio) = (app.user("member", Role::Member).await, app.resource("studio").await);
        let choice = Choice { level: Level::Create, limits: budget(100, 100), ..Choice::default() };
        Self { key: app.key_with(&member, &studio, choice).await, app, studio, member }
    }

    pub async fn run(&self, line: &str) -> Value {
        cli(&self.database, line).await.json()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.database.folder().join(name)
    }

    pub fn master_key(&self) -> String {
        let in_file = || String::from_utf8(read(&self.database, "master.key")).unwrap();
        self.database.options().master_key.unwrap_or_else(in_file)
    }

    pub async fn stop(&self) {
        self.close().await;
    }

    pub async fn resume(&mut self) {
        self.app = self.second_node().await;
    }

    /// Runs a command with the server stopped.
    pub async fn alone(&mut self, line: &str) -> Value {
        self.stop().await;
        let result = self.run(line).await;
        self.resume().await;
        result
    }

    /// Runs a command under another master key than the tests' own. The server must be stopped.
    pub async fn under(&self, master_key: &str, line: &str, stdin: &str) -> Ran {
        let mut command = self.database.command();
        command.env("VALETKEY_MASTER_KEY", master_key).current_dir(self.database.folder());
        run(command.arg("--json").args(line.split(' ')), stdin).await
    }

    /// Leaves an empty database, as on a new machine that has the master key.
    pub async fn lose_database(&self) {
        self.stop().await;
        empty(&self.database).await;
    }

    /// Makes a backup that has the client `later`, then goes on from before that client, in another history.
    pub async fn diverge_from(&mut self, backup: &str) {
        self.run("backup common.db").await;
        self.run("client add later").await;
        self.run(&format!("backup {backup}")).await;
        self.lose_database().await;
        self.run("restore common.db").await;
        self.resume().await;
    }

    pub async fn use_of(&self, token: &str) -> String {
        self.outcome(&self.studio, token, "list_media").await
    }

    pub fn call(&self, amount: i64) -> Value {
        let cost = json!({ "items": [{ "label": "picture", "amount": amount }] });
        json!({ "token": self.key.secret, "action": "draw_image", "arguments": {}, "cost": cost })
    }

    pub async fn spend(&self, amount: i64) -> String {
        outcome(&self.check(&self.studio, self.call(amount)).await)
    }

    pub async fn spent(&self) -> i64 {
        self.total_spent(&self.key.id).await
    }

    pub async fn accepts_secret(&self, resource: &TestResource) -> bool {
        send(self.check_request(resource).json(&json!({ "token": "any" }))).await.status == 200
    }

    pub async fn is_signed_in(&self, browser: &Browser) -> bool {
        self.try_session(&browser.session_cookie().unwrap_or_default()).await.unwrap().is_some()
    }

    pub async fn lets_in(&self, name: &str, password: &str) -> bool {
        let browser = self.browser();
        browser.sign_in(name, password).await;
        self.is_signed_in(&browser).await
    }

    pub async fn takes_code(&self, name: &str, code: &str) -> bool {
        let browser = self.browser();
        let form = browser.follow(browser.sign_in(name, PASSWORD).await).await.form("[name=code]");
        browser.submit(&form.set("code", code)).await;
        self.is_signed_in(&browser).await
    }

    pub async fn enrol(&self, name: &str) -> Authenticator {
        self.person(name).await.enable_totp().await
    }

    /// Whether a code that the app has not shown before lets the user in.
    pub async fn takes_app(&self, name: &str, app: &Authenticator) -> bool {
        self.clock.advance(MINUTE);
        self.takes_code(name, &app.code(self.now())).await
    }

    pub async fn edit_action(&self, name: &str, edit: impl FnOnce(&mut Action)) {
        self.edit_catalog("studio", |catalog| edit(catalog.actions.get_mut(name).unwrap())).await;
    }

    /// An application with accounts of its own, through which anyone may join. It is never called.
    pub async fn add_provider(&self, name: &str) {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        std::fs::write(self.file("provider.key"), pair.serialize_der()).unwrap();
        std::fs::write(self.file("provider.pub"), pair.public_key_pem()).unwrap();
        let page = format!("{}/application", self.issuer);
        self.run(&format!("provider add {name} --handoff {page} --public-key provider.pub --join anyone")).await;
    }

    pub async fn comes_through(&self, provider: &str, name: &str) -> bool {
        let (browser, now) = (self.browser(), self.now().seconds());
        let nonce = &browser.get(&format!("/login/{provider}")).await.redirect_params()["nonce"];
        let claims = json!({
            "iss": self.issuer, "aud": self.issuer, "iat": now, "exp": now + 60,
            "sub": name, "preferred_username": name, "nonce": nonce,
        });
        let key = EncodingKey::from_ec_der(&read(&self.database, "provider.key"));
        let token = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key).unwrap();
        browser.get(&format!("/login/{provider}/callback?token={token}")).await;
        self.is_signed_in(&browser).await
    }
}

async fn empty(database: &Database) {
    match database.postgres_url() {
        Some(_) => database.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public").await,
        None => std::fs::remove_file(database.folder().join("valetkey.db")).unwrap(),
    }
}

/// The names in a list of the restore's report.
pub fn names(list: &Value) -> Vec<&str> {
    let mut names: Vec<_> = list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}
