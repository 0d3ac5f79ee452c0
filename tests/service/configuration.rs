//! `export` and `apply`.

use serde_json::{Value, json};

use crate::console::studio::{Studio, text};
use crate::harness::{Action, Browser, Hint, Level, Ran, Reply, Role, TestApp, run};

const FILE: &str = r#"
[settings]
key_max_lifetime = "200d"

[mail]
url = { env = "MAIL_URL" }
from = "valetkey@corp.example"

[providers.corp]
kind = "oidc"
url = "https://idp.corp.example"
client_id = "valetkey"
client_secret = { file = "corp.secret" }
join = "groups"
join_groups = ["Staff, all"]

[resources.studio]
uri = "https://studio.example/mcp"
default_access = "none"
approvers = "leads"

[resources.studio.catalog.actions.list_media]
level = "read"
toolset = "image"

[resources.studio.catalog.actions."draw.image"]
level = "create"
toolset = "image"
price = 5

[resources.wiki]
upstream = "https://wiki.corp.example/mcp"
upstream_header = { env = "WIKI_HEADER" }

[groups.leads]
admins = true
members = ["lead"]

[groups."Art & Film"]
provider = "corp"
claim = "artists"
access.studio = { level = "create", toolsets = ["image"] }

[users.lead]
access.wiki = { level = "read" }

[clients.nightly]
auth = "secret"
resource = "studio"
level = "read"

[webhooks.ops]
url = { env = "OPS_URL" }
format = "json"
events = ["approval.requested"]
"#;

/// Each under the name that the file has for it, and the one that an export has.
const SECRETS: [(&str, &str, &str); 4] = [
    ("MAIL_URL", "MAIL_URL", "smtps://mailer:hidden-1@127.0.0.1:9"),
    ("UNUSED", "PROVIDERS_CORP_CLIENT_SECRET", "hidden-2"),
    ("WIKI_HEADER", "RESOURCES_WIKI_UPSTREAM_HEADER", "Authorization: Bearer hidden-3"),
    ("OPS_URL", "WEBHOOKS_OPS_URL", "http://127.0.0.1:9/hidden-4"),
];

async fn try_apply(app: &TestApp, file: &str, options: &[&str]) -> Ran {
    let path = app.database.folder().join("valetkey.toml");
    std::fs::write(&path, file).unwrap();
    std::fs::write(app.database.folder().join("corp.secret"), "hidden-2\r\n").unwrap();
    let variables = SECRETS.iter().flat_map(|(own, exported, value)| [(own, value), (exported, value)]);
    run(app.database.command().envs(variables).args(["--json", "apply"]).arg(path).args(options), "").await
}

async fn apply(app: &TestApp, file: &str, options: &[&str]) -> Value {
    try_apply(app, file, options).await.json()
}

async fn export(app: &TestApp) -> String {
    app.command("export").await["toml"].as_str().unwrap().into()
}

async fn records(app: &TestApp) -> i64 {
    app.database.number("SELECT COUNT(*) FROM audit").await
}

async fn paste(admin: &Browser, page: &Reply, form: &str, file: Option<&str>) -> Reply {
    let form = page.form(form);
    admin.submit(&file.map_or(form.clone(), |file| form.set("text", file))).await
}

#[tokio::test]
async fn a_dry_run_shows_what_is_then_made_and_a_second_apply_changes_nothing() {
    let app = TestApp::start().await;
    let (empty, before) = (export(&app).await, records(&app).await);
    let planned = apply(&app, FILE, &["--dry-run"]).await;
    assert!(export(&app).await == empty && records(&app).await == before && planned["secrets"] == json!([]));

    let applied = apply(&app, FILE, &[]).await;
    assert_eq!(applied["changes"], planned["changes"]);
    assert_eq!(applied["credentials_without_access"], 0);
    for event in ["resource.added", "provider.added", "group.added", "webhook.added", "configuration.applied"] {
        assert!(!app.audit(event).await.is_empty(), "{event}");
    }
    assert_eq!(app.find_user("lead").await.role, Role::Admin);

    let (exported, before) = (export(&app).await, records(&app).await);
    for file in [FILE, &exported, &format!("\u{FEFF}{}", FILE.replace('\n', "\r\n"))] {
        assert_eq!(apply(&app, file, &["--prune"]).await["changes"], json!([]));
    }
    assert_eq!(records(&app).await, before);
}

#[tokio::test]
async fn an_export_holds_no_secret_and_gives_the_same_text_on_an_empty_instance() {
    let (first, second) = (TestApp::start().await, TestApp::start().await);
    let applied = apply(&first, FILE, &[]).await;
    first.user("gone", Role::Member).await;
    for command in ["group member add leads gone", "user disable gone", "resource add old --uri https://old.example"] {
        first.command(command).await;
    }
    first.command("client add orphan --resource old --scope read").await;
    first.command("resource delete old").await;
    let exported = export(&first).await;
    let logged = first.command("audit list").await.to_string() + &applied["changes"].to_string();
    let made = applied["secrets"].as_array().unwrap().iter().map(|new| new["secret"].as_str().unwrap());
    for secret in made.chain(["hidden-"]) {
        assert!(!exported.contains(secret) && !logged.contains(secret), "{secret} in {exported}{logged}");
    }
    apply(&second, &exported, &[]).await;
    assert_eq!(export(&second).await, exported);
    assert!(second.find_user("gone").await.disabled);
    assert_eq!(apply(&first, &exported, &["--prune"]).await["changes"], json!(["- clients.orphan"]));
    let unset = "[webhooks.OPS]\nurl = { env = \"NOT_SET\" }\nevents = [\"approval.requested\"]";
    assert_eq!(apply(&first, unset, &[]).await["changes"], json!([]));
}

#[tokio::test]
async fn only_prune_removes_and_it_says_how_many_credentials_that_ends() {
    let studio = Studio::open().await;
    let (app, file) = (&studio.app, export(&studio.app).await);
    let (archive, kept) = (app.resource("archive").await, studio.key(Level::Read).await);
    let keys =
        [app.key(&studio.member, &archive, Level::Read).await, app.key(&studio.member, &archive, Level::Read).await];
    app.command(&format!("key revoke {}", keys[1].id)).await;
    app.grant(&studio.browser, &archive, "read").await;

    let report = apply(app, &file, &[]).await;
    assert!(report["changes"] == json!([]) && report["kept"].to_string().contains("archive"), "{report}");
    assert_eq!(apply(app, &file, &["--prune", "--dry-run"]).await["credentials_ended"], 2);
    assert_eq!(app.outcome(&archive, &keys[0].secret, "list_media").await, "allowed");
    assert_eq!(apply(app, &file, &["--prune"]).await["credentials_ended"], 2);
    assert_eq!(export(app).await, file);
    assert_eq!(studio.outcome(&kept.secret, "list_media").await, "allowed");

    let closed = apply(app, &file.replace("default_access = \"create\"", "default_access = \"none\""), &[]).await;
    assert_eq!(closed["credentials_without_access"], 1);
    assert_eq!(studio.outcome(&kept.secret, "list_media").await, "no_access");
}

#[tokio::test]
async fn somebody_who_loses_access_is_counted_even_if_another_gains_it() {
    let studio = Studio::open().await;
    let app = &studio.app;
    app.key(&app.user("lead", Role::Member).await, &studio.resource, Level::Read).await;
    studio.key(Level::Read).await;
    let closed = export(app).await.replace("default_access = \"create\"", "default_access = \"none\"");
    for member in ["member", "lead"] {
        let file = format!("{closed}\n[groups.artists]\nmembers = [{member:?}]\naccess.studio.level = \"read\"");
        assert_eq!(apply(app, &file, &["--prune"]).await["credentials_without_access"], 1);
    }
}

#[tokio::test]
async fn an_old_file_lifts_no_stop_and_loosens_nothing_that_a_server_has_made_less_safe() {
    let studio = Studio::open().await;
    let (app, key) = (&studio.app, studio.key(Level::Read).await);
    let edit = async |name: &str, edit: fn(&mut Action)| {
        app.edit_catalog("studio", |catalog| edit(catalog.actions.get_mut(name).unwrap())).await;
    };
    edit("list_films", |it| it.hint = Some(Hint::ReadOnly)).await;
    let file = export(app).await;
    edit("list_media", |it| it.disabled = true).await;
    edit("list_films", |it| (it.level, it.hint, it.awaits_review) = (Level::Create, Some(Hint::Writes), true)).await;
    app.set_paused("studio", true).await;
    assert_eq!(apply(app, &file, &["--prune"]).await["changes"], json!([]));

    let lifted =
        file.replace("list_media]", "list_media]\ndisabled = false").replace(".studio]", ".studio]\npaused = false");
    apply(app, &lifted, &[]).await;
    assert_eq!(studio.outcome(&key.secret, "list_media").await, "allowed");
    assert_eq!(studio.outcome(&key.secret, "list_films").await, "insufficient_scope");
    apply(app, &file.replace("list_films]", "list_films]\ndisabled = true"), &[]).await;
    assert!(export(app).await.contains("disabled = true"));
}

#[tokio::test]
async fn a_faulty_file_changes_nothing_and_names_its_line() {
    let app = TestApp::start().await;
    let (empty, before) = (export(&app).await, records(&app).await);
    for (right, wrong, cause) in [
        ("format = \"json\"", "format = \"irc\"", "irc"),
        ("format = \"json\"", "fromat = \"slack\"", "fromat"),
        ("format = \"json\"", "format = slack", "quote"),
        ("events = [\"approval.requested\"]", "events = [\"approval.wanted\"]", "approval.wanted"),
        ("key_max_lifetime = \"200d\"", "key_max_lifetime = \"soon\"", "soon"),
        ("approvers = \"leads\"", "approvers = \"nobody\"", "nobody"),
        ("price = 5", "price = -5", ""),
        ("access.wiki =", "access.wikki =", "wikki"),
        ("toolsets = [\"image\"]", "toolsets = [\"sound\"]", "sound"),
        ("{ file = \"corp.secret\" }", "\"hidden-2\"", "write a secret as"),
        ("{ env = \"OPS_URL\" }", "{ env = \"NOT_SET\" }", "NOT_SET"),
        ("resource = \"studio\"", "resource = \"nowhere\"", "nowhere"),
    ] {
        let line = FILE[..FILE.find(right).unwrap()].split('\n').count();
        let Ran { code, stderr, .. } = try_apply(&app, &FILE.replace(right, wrong), &[]).await;
        assert!(code != 0 && stderr.contains(&format!("line {line}")) && stderr.contains(cause), "{wrong}: {stderr}");
        assert!(!stderr.contains("hidden-"), "{stderr}");
    }
    assert!(export(&app).await == empty && records(&app).await == before);
}

#[tokio::test]
async fn the_console_applies_what_it_showed_and_reads_no_secret_and_starts_no_command() {
    let studio = Studio::open().await;
    let (app, admin) = (&studio.app, studio.other("admin", Role::Admin).await);
    apply(app, FILE, &[]).await;
    let (page, file) = (admin.get("/admin/configuration").await, export(app).await);
    assert_eq!(admin.get("/admin/configuration/valetkey.toml").await.body.trim(), file.trim());
    studio.browser.get("/admin/configuration/valetkey.toml").await.expect(403);

    let secret_file = app.database.folder().join("corp.secret");
    for (wish, cause) in [
        ("[webhooks.new]\nurl = { env = \"PATH\" }".to_owned(), "gives no value"),
        (format!("[webhooks.new]\nurl = {{ file = {secret_file:?} }}"), "gives no value"),
        ("[resources.new]\ncommand = [\"true\"]".to_owned(), "command"),
        (file.replace("https://idp.corp.example", "https://elsewhere.example"), "secret"),
        (file.replace("https://wiki.corp.example", "https://elsewhere.example"), "header"),
    ] {
        let refused = paste(&admin, &page, "#apply", Some(&wish)).await.expect(400);
        assert!(text(&refused, "#error-file").contains(cause), "{}", text(&refused, "#error-file"));
    }

    let shown = paste(&admin, &page, "#apply", Some(&file.replace("200d", "100d"))).await.expect(200);
    app.command("settings set key_max_lifetime 150d").await;
    let again = paste(&admin, &shown, "#outcome", None).await;
    assert!(text(&again, "#changes").contains("150d") && export(app).await.contains("150d"));
    paste(&admin, &again, "#outcome", None).await.expect(200);
    assert_eq!(export(app).await, file.replace("200d", "100d"));
}

#[tokio::test]
async fn requirements_are_applied_and_exported_and_a_client_is_renamed_by_its_id() {
    let app = TestApp::start().await;
    let file = r#"
        resources.studio = { uri = "https://studio.example/mcp", require_dpop = true }
        [clients.wiki]
        auth = "secret"
        level = "read"
        redirect_uris = ["https://wiki.example/cb"]
        post_logout_redirect_uris = ["https://wiki.example/"]
        require_dpop = true
        require_par = true
        id_token_algorithm = "es256"
    "#;
    apply(&app, file, &[]).await;
    assert_eq!(app.command("resource show studio").await["require_dpop"], true);
    let (mut client, exported) = (app.command("client show wiki").await, export(&app).await);
    let shown =
        ["require_dpop", "require_par", "post_logout_redirect_uris", "id_token_algorithm"].map(|it| &client[it]);
    assert_eq!(json!(shown), json!([true, true, ["https://wiki.example/"], "ES256"]));
    assert_eq!(apply(&app, &exported, &[]).await["changes"], json!([]));

    let edited = exported.replace("clients.wiki", "clients.handbook").replace("require_dpop = true", "");
    assert_eq!(apply(&app, &edited, &["--prune"]).await["secrets"], json!([]));
    (client["name"], client["require_dpop"]) = ("handbook".into(), false.into());
    assert_eq!(app.command("client show handbook").await, client);
    assert_eq!(app.command("resource show studio").await["require_dpop"], false);
    let refused = try_apply(&app, &file.replace("es256", "HS256"), &[]).await;
    assert!(refused.stderr.contains("use RS256 or ES256"), "{}", refused.stderr);
}
