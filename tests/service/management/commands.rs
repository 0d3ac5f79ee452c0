//! The commands as people meet them.

use axum::Router;
use serde_json::json;
use tokio::sync::mpsc;

use super::TestEnv;
use crate::harness::{Database, Level, Ran, Role, run, serve};

#[tokio::test]
async fn server_is_refused_by_every_command_that_would_ignore_it() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.admin, Level::Create).await;
    for line in [
        "key create --user admin --resource studio --scope create",
        "key rotate any",
        "grant limit any --budget 5",
        "user enable member",
        "resource pause studio",
        "settings",
        "serve --listen 127.0.0.1:0",
    ] {
        let ran = env.remote(&token, line, "").await;
        assert!(ran.code == 2 && ran.stderr.contains("--server goes only with"), "{line}: {}", ran.stderr);
    }
}

#[tokio::test]
async fn server_takes_the_address_as_people_have_it() {
    let env = TestEnv::new().await;
    let (token, url) = (env.manager(&env.admin, Level::Read).await, &env.app.url);
    let list = async |server: &str| {
        let mut command = env.app.database.command();
        run(command.env("VALETKEY_TOKEN", &token).args(["--server", server, "resource", "list", "--json"]), "").await
    };
    for server in [format!(" {url}/ "), url.to_uppercase(), env.built_in.uri.clone()] {
        assert_eq!(list(&server).await.json()[0]["name"], "studio", "{server}");
    }
    for server in ["", "127.0.0.1", &format!("{url}/mcp/studio")] {
        let ran = list(server).await;
        assert!(ran.code == 1 && ran.stderr.contains("--server takes"), "{server}: {}", ran.stderr);
    }
}

#[tokio::test]
async fn errors_say_what_to_do_next() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.admin, Level::Read).await;
    let login = format!("`valetkey login {} --scope create`", env.built_in.uri);
    for (ran, step) in [
        (env.local("user enable absent").await, "`valetkey user list`"),
        (env.local("resource pause absent").await, "`valetkey resource list`"),
        (env.local("client delete absent").await, "`valetkey client list`"),
        (env.local("key rotate absent").await, "`valetkey key list`"),
        (env.local(&format!("key revoke {token}")).await, "--key-stdin"),
        (env.remote(&token, "audit show absent", "").await, "`valetkey audit list`"),
        (env.remote(&token, "key show ..", "").await, "nothing has the id"),
        (env.remote(&token, "user disable member", "").await, &login),
        (env.remote(&env.admins_key.secret, "key list", "").await, "VALETKEY_TOKEN"),
    ] {
        assert!(ran.code == 1 && ran.stderr.contains(step) && !ran.stderr.contains(&token), "{step}: {}", ran.stderr);
    }
}

#[tokio::test]
async fn tables_are_aligned_and_the_same_from_afar() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.admin, Level::Read).await;
    let table = env.local("key list --resource studio").await.stdout;
    let places: Vec<_> = table.lines().map(|line| line.find("RESOURCE").or(line.rfind("studio")).unwrap()).collect();
    assert_eq!(places, [places[0]; 3], "{table}");
    for (line, part) in [
        ("key list --resource studio".into(), "member  studio"),
        ("grant list".into(), "None."),
        (format!("key show {}", env.members_key.id), "Last used  never"),
        ("resource show studio".into(), "close_studio  blocked (account.delete)"),
        ("audit list --event user.added".into(), "The operator added the user member, with the role member."),
    ] {
        let (local, remote) = (env.local(&line).await, env.remote(&token, &line, "").await);
        assert!(local.stdout.contains(part), "{line}: {}", local.stdout);
        assert_eq!(local.stdout, remote.stdout);
    }
}

#[tokio::test]
async fn a_rotation_says_when_the_old_secret_ends_and_whose_the_new_one_is() {
    let env = TestEnv::new().await;
    for (key, flags, said) in [
        (&env.members_key, "", "The old key stops working within 1d."),
        (&env.admins_key, " --overlap 0", "The old key no longer works."),
    ] {
        let ran = env.local(&format!("key rotate {}{flags}", key.id)).await;
        assert!(ran.stderr.contains(said), "{}", ran.stderr);
    }
    let id = env.local("resource show studio --json").await.json()["client_id"].clone();
    let text = env.local("resource rotate-secret studio --overlap 1h").await.stdout;
    assert!(text.contains("within 1h.") && text.contains(id.as_str().unwrap()), "{text}");
}

#[tokio::test]
async fn a_grant_shows_its_latest_use_and_is_revoked_by_its_token() {
    let env = TestEnv::new().await;
    env.app.user("owner", Role::Member).await;
    let grant = env.app.grant(&env.app.signed_in("owner").await, &env.studio, "read").await;
    let token = env.manager(&env.admin, Level::Create).await;
    let outcome = async || env.app.outcome(&env.studio, &grant.access_token, "list_media").await;
    assert_eq!(outcome().await, "allowed");
    let shown = env.route(&token, "show_credential", &json!({ "id": grant.id })).await.json();
    assert!(shown["calls_allowed"] == 1 && shown["last_used_at"].is_string(), "{shown}");
    assert_eq!(
        env.remote(&token, "grant revoke --token-stdin --json", &grant.refresh_token).await.json()["id"],
        grant.id
    );
    assert_eq!(outcome().await, "revoked");
}

#[tokio::test]
async fn a_server_gets_only_the_leaked_key_and_cannot_steer_the_terminal() {
    let (sender, mut received) = mpsc::unbounded_channel();
    let name = "a\u{1B}[2J\u{9B}b";
    let answer =
        json!({ "id": "key_1", "kind": "key", "name": name, "user": "u", "resource": "r", "state": "revoked" });
    let stand_in = Router::new().fallback(async move |uri: axum::http::Uri, body: String| {
        sender.send(format!("{uri} {body}")).unwrap();
        answer.to_string()
    });
    let url = serve(stand_in).await;

    let (database, key) = (Database::sqlite(), format!("vk_key_{}", "0".repeat(72)));
    let valetkey = async |line: &str| -> Ran {
        let mut command = database.command();
        let input = format!("\u{FEFF}PASSWORD=unrelated\r\nKEY=\"{key}\"\r\n");
        run(command.env("VALETKEY_TOKEN", "token").args(line.split(' ')).args(["--server", &url]), &input).await
    };
    for line in ["key show", "key list --search", "audit list --credential"] {
        assert_eq!(valetkey(&format!("{line} {key}")).await.code, 1);
    }
    assert_eq!(valetkey("key revoke --key-stdin").await.stdout, "Revoked key_1 (ab, of u at r).\n");
    assert_eq!(received.recv().await.unwrap(), format!("/v1/credentials/revoke {}", json!({ "secret": key })));
    let printed = valetkey("grant revoke --token-stdin --json").await;
    assert!(printed.json()["name"] == name && !printed.stdout.contains(['\u{1B}', '\u{9B}']));
    assert!(valetkey("key list").await.stderr.contains("the answer cannot be read"));
}

#[tokio::test]
async fn help_has_examples_and_completions_need_no_database() {
    let database = Database::sqlite();
    let printed = async |line: &str| run(database.command().args(line.split(' ')), "").await.stdout;
    assert!(printed("key --help").await.contains("valetkey key create --user"));
    let help = printed("user reset --help").await;
    assert!(help.contains("valetkey user reset member") && !help.contains("reset-totp"), "{help}");
    for shell in ["bash", "zsh", "Fish", "powershell"] {
        assert!(printed(&format!("completions {shell}")).await.contains("key-stdin"), "{shell}");
    }
    assert_eq!(std::fs::read_dir(database.folder()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_members_search_for_another_key_says_who_can_help() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.member, Level::Create).await;
    let ran = env.remote(&token, "key revoke --key-stdin", &env.admins_key.secret).await;
    assert!(ran.code == 1 && ran.stderr.contains("an admin can revoke"), "{}", ran.stderr);
}

#[tokio::test]
async fn tools_can_be_narrowed_at_the_built_in_resource() {
    let env = TestEnv::new().await;
    let mut command = env.app.database.command();
    command.env("VALETKEY_TOKEN", env.manager(&env.admin, Level::Create).await);
    let tools = run(command.args(["tools", &env.built_in.uri, "--toolsets", "users", "--json"]), "").await.json();
    assert_eq!((tools.as_array().unwrap().len(), &tools[0]["name"]), (1, &json!("disable_user")));
}

#[tokio::test]
async fn a_list_waits_out_the_rate_between_its_pages() {
    let mut answers = [
        (200, json!({ "records": [], "next_cursor": "2" })),
        (429, json!({ "error_description": "too many calls" })),
        (200, json!({ "records": [] })),
    ]
    .into_iter();
    let site = crate::service::personal::site::Site::start().await;
    site.route("/v1/credentials", move |_| {
        let (status, body) = answers.next().unwrap();
        (axum::http::StatusCode::from_u16(status).unwrap(), [("retry-after", "1")], body.to_string())
    });
    let database = Database::sqlite();
    let mut command = database.command();
    let ran = run(command.env("VALETKEY_TOKEN", "token").args(["key", "list", "--server", &site.url("")]), "").await;
    assert!(ran.code == 0 && ran.stderr.contains("Waiting"), "{}", ran.stderr);
}
