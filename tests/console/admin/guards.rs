//! Only an admin's own browser gets anywhere. The routes are the server's own list, so none can be forgotten.

use reqwest::Method;

use super::Console;
use crate::harness::{Form, Level, ProviderEdit, ProviderKind, Reply, console_paths, send};

/// The paths that members or strangers may use. Every other is tested here, wherever it is.
const NOT_FOR_ADMINS_ONLY: &str = "/ /setup /password /two-step /logout /authorize /device /applications
    /language /account/language /resume /resume/discard /assets/logo /assets/accent.css
    /end-session /applications/withdraw
    /assets/console.css /assets/console.js /assets/icon.svg /assets/admin.css /assets/admin.js
    /login /login/{name} /login/{name}/callback /login/{name}/link /login/{name}/invitation
    /account /account/password /account/email /account/delete /account/sign-out /account/sign-out-others
    /account/unlink/{name} /account/two-step /account/two-step/recovery-codes /account/two-step/off
    /account/passkeys/new /account/passkeys/{id} /account/passkeys/{id}/remove /assets/passkeys.js
    /connections /connections/{name} /connections/{name}/callback /connections/{name}/skip /connections/{name}/remove
    /connections/{name}/client.json
    /connect /assets/connect.css /assets/connect.js /webmcp /webmcp/{name} /assets/webmcp.js
    /activity /activity/export /keys /keys/new /approvals /approvals/{id} /notices /forgot /account/email/confirm
    /credentials/{id} /credentials/{id}/revoke /credentials/{id}/rotate /credentials/{id}/limits
    /credentials/{id}/try /credentials/{id}/narrow /credentials/{id}/take-back";

async fn admins_routes(console: &Console) -> Vec<(Method, String)> {
    let mut routes = Vec::new();
    let is_open = |path: &&str| NOT_FOR_ADMINS_ONLY.split_whitespace().any(|open| open == *path);
    for path in console_paths().into_iter().filter(|path| !is_open(path)) {
        // A route says which methods it has when it is asked with another.
        let probe = console.app.http.request(Method::TRACE, format!("{}{path}", console.app.url));
        let reply = send(probe).await.expect(405);
        for method in reply.header("allow").unwrap().split(',').filter(|method| *method != "HEAD") {
            assert!(["GET", "POST"].contains(&method), "{path} has the method {method}");
            routes.push((method.parse().unwrap(), path.to_owned()));
        }
    }
    routes
}

/// Every route, about things that exist, with fields that would do something.
async fn requests(console: &Console) -> Vec<Form> {
    let routes = admins_routes(console).await;
    assert!(routes.len() > 50, "{routes:?}");
    let edit = ProviderEdit { url: Some(&console.app.url), client_id: Some("id"), ..ProviderEdit::default() };
    console.app.add_provider("corp", ProviderKind::Oidc, edit).await;
    for command in
        ["provider scim corp", "group add studio", "webhook add studio --url http://127.0.0.1:9/ --event tool.changed"]
    {
        console.app.cli(&Vec::from_iter(command.split(' '))).await;
    }
    let signing_key = console.app.signing_key_ids().await.remove(0);
    let client = console.app.public_client().await;
    let fields = [
        ("id", client.as_str()),
        ("resource", "studio"),
        ("confirm", "studio"),
        ("role", "admin"),
        ("overlap", "0"),
        ("tool", "list_media"),
    ];
    let request = |(method, route): (Method, String)| {
        let ids = [("signing-keys", signing_key.as_str()), ("groups", "studio")];
        let id = ids.iter().find(|(part, _)| route.contains(part)).map_or(console.member.id.as_str(), |(_, id)| id);
        let name = if route.contains("providers") || route.contains("unlink") { "corp" } else { "studio" };
        let path = route.replace("{name}", name).replace("{id}", id);
        Form {
            action: format!("{}{path}", console.app.url).parse().unwrap(),
            is_post: method == Method::POST,
            fields: fields.map(|(name, value)| (name.into(), value.into())).into(),
        }
    };
    routes.into_iter().map(request).collect()
}

async fn changes(console: &Console) -> i64 {
    console.app.database.number("SELECT COUNT(*) FROM audit").await
}

#[track_caller]
fn assert_sent_to_sign_in(reply: Reply) {
    let reply = reply.expect(303);
    assert!(reply.header("location").unwrap().starts_with("/login?"), "{}", reply.url);
}

#[tokio::test]
async fn an_admin_can_open_every_page() {
    let console = Console::open().await;
    let before = requests(&console).await;
    let changed = changes(&console).await;
    for request in before.iter().filter(|request| !request.is_post) {
        let page = console.admin.submit(request).await.expect(200);
        assert_eq!(page.header("cache-control"), Some("no-store"), "{}", page.url);
    }
    assert_eq!(changes(&console).await, changed, "opening a page changed something");
}

#[tokio::test]
async fn without_a_session_every_route_leads_to_sign_in_even_with_an_admins_key() {
    let console = Console::open().await;
    let admin = console.app.find_user("admin").await;
    let key = console.app.key(&admin, &console.studio, Level::Create).await;
    let csrf = console.page("/admin/settings").await.form("[name=csrf]").value("csrf").unwrap().to_owned();
    let (requests, stranger) = (requests(&console).await, console.app.browser());
    let before = changes(&console).await;
    for request in requests {
        let request = request.set("csrf", &csrf);
        assert_sent_to_sign_in(stranger.submit(&request).await);
        assert_sent_to_sign_in(send(stranger.request(&request).bearer_auth(&key.secret)).await);
    }
    assert_eq!(changes(&console).await, before);
}

#[tokio::test]
async fn a_member_is_refused_on_every_route() {
    let console = Console::open().await;
    let member = console.app.signed_in("member").await;
    let csrf = member.open("/").await.form("[name=csrf]").value("csrf").unwrap().to_owned();
    let requests = requests(&console).await;
    let before = changes(&console).await;
    for request in requests {
        super::assert_says(&member.submit(&request.set("csrf", &csrf)).await.expect(403), "Only an admin");
    }
    assert_eq!(changes(&console).await, before);
}

#[tokio::test]
async fn every_form_needs_the_sessions_own_token_and_our_origin() {
    let console = Console::open().await;
    let token_of = |page: Reply| page.form("[name=csrf]").value("csrf").unwrap().to_owned();
    let own = token_of(console.page("/admin").await);
    let of_another_session = token_of(console.app.signed_in("admin").await.open("/admin").await);
    let requests = requests(&console).await;
    let before = changes(&console).await;
    for request in requests.into_iter().filter(|request| request.is_post) {
        console.admin.submit(&request).await.expect(403);
        console.admin.submit(&request.clone().set("csrf", &of_another_session)).await.expect(403);
        let from_elsewhere = console.admin.request(&request.set("csrf", &own)).header("sec-fetch-site", "cross-site");
        console.admin.send(from_elsewhere).await.expect(403);
    }
    assert_eq!(changes(&console).await, before);
}

#[tokio::test]
async fn odd_parameters_are_mistakes_and_never_outages() {
    let console = Console::open().await;
    let names = [
        "q", "after", "user", "client", "resource", "state", "kind", "role", "origin", "actor", "event", "since", "id",
    ];
    for path in ["credentials", "users", "clients", "clients/show", "audit", "audit/export", "resources/studio/tools"] {
        for (name, value) in names.iter().flat_map(|name| [(name, "%00"), (name, "%27%25%FF_!")]) {
            let reply = console.admin.get(&format!("/admin/{path}?{name}={value}")).await;
            assert!([200, 400, 404].contains(&reply.status), "{}: {}", reply.url, reply.status);
        }
    }
}
