//! Signing in through providers, against a mock on loopback.

mod accounts;
mod bounds;
mod entra;
mod faults;
mod freshness;
mod github;
mod groups;
mod handoff;
mod id_jag;
mod joining;
mod leavers;
mod logout;
mod managing;
mod mock;
mod oidc;
mod passkeys;
mod relying_parties;
mod scim;
mod upgrade;

use serde_json::{Value, json};

use self::mock::{CLIENT_ID, CLIENT_SECRET, Mock};
use crate::console::studio::{assert_says, is_signed_in};
use crate::harness::{Browser, Joining, ProviderEdit, ProviderKind, Reply, TestApp, User};

/// A service with the OpenID Connect provider `corp`.
struct Team {
    app: TestApp,
    mock: Mock,
}

impl Team {
    /// Anybody may join.
    async fn open() -> Self {
        let app = TestApp::start().await;
        let team = Self { mock: Mock::start(app.clock.clone()).await, app };
        team.add("corp", ProviderKind::Oidc).await;
        team
    }

    async fn add(&self, name: &str, kind: ProviderKind) {
        let edit = ProviderEdit {
            url: Some(&self.mock.url),
            client_id: Some(CLIENT_ID),
            client_secret: Some(CLIENT_SECRET),
            joining: Some(Joining::Anyone),
            ..ProviderEdit::default()
        };
        self.app.add_provider(name, kind, edit).await;
    }

    async fn edit(&self, name: &str, edit: ProviderEdit<'_>) {
        self.app.edit_provider(name, edit).await;
    }

    async fn admit(&self, name: &str, joining: Joining, domains: &str) {
        self.edit(
            name,
            ProviderEdit { joining: Some(joining), join_domains: Some(domains), ..ProviderEdit::default() },
        )
        .await;
    }

    /// Goes to the provider, and returns the callback that it answers with. `claims` change the usual ID token.
    async fn callback(&self, browser: &Browser, claims: Value) -> String {
        self.mock.approve(&browser.get("/login/corp").await, claims)
    }

    async fn sign_in(&self, browser: &Browser, claims: Value) -> Reply {
        browser.get(&self.callback(browser, claims).await).await
    }

    async fn signed_in(&self, claims: Value) -> Browser {
        let browser = self.app.browser();
        self.sign_in(&browser, claims).await.expect(303);
        browser
    }

    /// Presses the button on one of the pages that lead to a link, and comes back.
    async fn link_from(&self, browser: &Browser, page: &str, claims: Value) -> Reply {
        let leaving = browser.submit(&browser.get(page).await.expect(200).form("form")).await;
        browser.get(&self.mock.approve(&leaving, claims)).await
    }

    async fn link(&self, browser: &Browser, claims: Value) -> Reply {
        self.link_from(browser, "/login/corp/link", claims).await
    }

    async fn users(&self) -> Vec<User> {
        self.app.users().await
    }

    async fn user(&self, name: &str) -> User {
        self.app.find_user(name).await
    }

    /// A new browser's sign-in ends on a page with `cause`, with no session and no new user.
    async fn assert_refused(&self, claims: Value, status: u16, cause: &str) {
        let (browser, users) = (self.app.browser(), self.users().await.len());
        assert_says(&self.sign_in(&browser, claims.clone()).await.expect(status), cause);
        assert!(!is_signed_in(&browser).await, "{claims}");
        assert_eq!(self.users().await.len(), users, "{claims}");
    }
}

fn usual() -> Value {
    json!({})
}

/// `null` removes a member.
fn changed(mut value: Value, changes: &Value) -> Value {
    let members = value.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    value
}
