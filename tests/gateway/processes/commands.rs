//! Adding, changing and looking at a command.

use super::text_of;
use crate::gateway::env::TestEnv;
use crate::gateway::puppet::{Puppet, Speaks};
use crate::harness::{Command, Database, Error, Location, Process, Ran, ResourceEdit, Role, TestApp, run};

const SECRET: &str = "s3cr3t-of-the-operator";

async fn cli(app: &TestApp, line: &str, command: &[String]) -> Ran {
    run(app.database.command().env("TOKEN", format!("{SECRET}\r")).args(line.split(' ')).args(command), "").await
}

#[tokio::test]
async fn a_command_that_does_not_start_is_not_added_and_its_own_words_say_why() {
    let app = TestApp::start().await;
    for (command, cause) in [
        (&["no-such-program"][..], "cannot run no-such-program: No such file"),
        (
            &["sh", "-c", "echo \"Error: $TOKEN is wrong\" >&2; echo '  at main' >&2; exit 2"],
            "status 2: Error: *** is wrong",
        ),
        (&["echo", "usage: echo FOLDER"], "status 0: usage: echo FOLDER"),
    ] {
        let words: Vec<String> = command.iter().map(|word| word.to_string()).collect();
        let ran = cli(&app, "resource add files --unconfined --secret-env TOKEN --", &words).await;
        assert!(ran.code == 1 && ran.stderr.contains("was not added") && ran.stderr.contains(cause), "{}", ran.stderr);
    }
    for (line, cause) in [
        ("resource add files -- docker run image", "--unconfined"),
        ("resource add files --secret-env MISSING -- true", "MISSING is not set"),
        ("resource add files --secret-env VALETKEY_MASTER_KEY -- true", "valetkey's own"),
        ("resource add files --unconfined --user-header X-Key -- true", "takes no --user-header"),
        ("resource add files --upstream http://127.0.0.1:1 --user-env TOKEN", "only a command"),
        ("resource add files --upstream http://127.0.0.1:1 --user-header Valetkey-Subject", "the gateway's own"),
    ] {
        let ran = cli(&app, line, &[]).await;
        assert!(ran.code == 1 && ran.stderr.contains(cause), "{line}: {}", ran.stderr);
    }
    assert_eq!(app.cli(&["resource", "list"]).await.to_string(), "[]");
}

#[tokio::test]
async fn a_secret_reaches_the_process_and_no_page_output_result_or_table() {
    let (app, puppet) = (TestApp::start().await, Puppet::new(Speaks::Oldest).await);
    let mut words = puppet.command("echo \"starting with $TOKEN and $2\" >&2").words;
    words.extend(["bash", "--api-key", "key-in-an-argument"].map(String::from));
    let added = cli(&app, "resource add studio --access create --unconfined --secret-env TOKEN --", &words).await;
    assert!(added.stdout.contains("The upstream answered, and has 4 tools."), "{}{}", added.stdout, added.stderr);
    assert_eq!(puppet.runs()[0].token, SECRET);

    app.user("admin", Role::Admin).await;
    let page = app.signed_in("admin").await.get("/admin/resources/studio").await.expect(200).text();
    let shown = cli(&app, "resource show studio", &[]).await.stdout;
    assert!([&page, &shown].iter().all(|it| it.contains("starting with *** and ***")), "{page}\n{shown}");
    let resource = app.resource_named("studio").await;
    let env = TestEnv::around(app, crate::gateway::mock::Mock::down(), resource).await;
    let result = text_of(&env.reader().call("whoami").await.result());
    assert!(result.ends_with(" ***"), "{result}");
    let stored = format!("{:?}", crate::service::operations::dump(&env.app.database).await);
    assert!(!stored.contains("starting with") && !stored.to_lowercase().contains(&hex::encode("starting with")));
    for text in [page, shown, stored] {
        let plain = [SECRET, "key-in-an-argument"].map(|secret| [secret.to_owned(), hex::encode(secret)]).concat();
        assert!(plain.iter().all(|secret| !text.to_lowercase().contains(secret)));
    }

    let old = puppet.runs().pop().unwrap();
    assert_eq!(cli(&env.app, "resource set studio --env TOKEN=other", &[]).await.code, 0);
    assert!(env.reader().whoami().await.ends_with(" other"));
    old.is_gone().await;
}

#[tokio::test]
async fn no_admin_sets_or_replaces_a_command_in_the_console() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    env.app.user("admin", Role::Admin).await;
    let admin = env.app.person("admin").await;
    let added = admin.try_add_resource("shell", Location::Command(&puppet.command("")), ResourceEdit::default()).await;
    assert!(matches!(added, Err(Error::Forbidden(_))));

    let browser = env.app.signed_in("admin").await;
    let form = browser.get("/admin/resources/studio/settings").await.form("[name=rate]");
    let refused = browser.submit(&form.clone().set("upstream", &env.mock.url)).await.expect(403);
    assert!(refused.text().contains("Only the operator"));
    browser.submit(&form.set("rate", "5")).await.expect(303);
    env.reader().whoami().await;
}

#[tokio::test]
async fn a_refused_handshake_that_quotes_the_secret_is_recorded_without_it() {
    let refuse = r#"while read -r line; do id=${line#*\"id\":}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"error\":{\"message\":\"bad $2\"}}"; done"#;
    let words = ["sh", "-c", refuse, "sh", "--token", SECRET].map(String::from).into();
    let env =
        TestEnv::running(&Command { words, is_unconfined: true, ..Command::default() }, ResourceEdit::default()).await;
    env.reader().ask("initialize", serde_json::json!({})).await.expect_refusal(502, -31502, "could not be started");
    env.app.flush_usage().await;
    let stored = format!("{:?}", crate::service::operations::dump(&env.app.database).await["usage_totals"]);
    assert!(stored.contains("handshake: bad ***") && !stored.contains(SECRET), "{stored}");
}

#[tokio::test]
async fn serving_the_same_line_again_keeps_what_was_set_since() {
    let (database, puppet) = (Database::migrated().await, Puppet::new(Speaks::Oldest).await);
    let command = puppet.command("");
    let words: Vec<&str> = ["--unconfined", "--"].into_iter().chain(command.words.iter().map(String::as_str)).collect();
    let cli = async |line: &str| run(database.command().arg("--json").args(line.split(' ')), "").await.json();
    drop(Process::serve(&database, &words).await);
    cli("resource set default --env TOKEN=${HOME}/file").await;
    let last = puppet.runs().pop().unwrap();
    assert_eq!(last.token, format!("{}/file", last.home));
    let said = "The operator changed the resource default: variables from none to TOKEN, its arguments and secrets are set anew.";
    assert_eq!(cli("audit list --event resource.changed --limit 1").await[0]["sentence"], said);
    let before = cli("resource set default --user-env KEY").await;
    drop(Process::serve(&database, &words).await);
    let after = cli("resource show default").await;
    assert!(["variables", "connection"].iter().all(|it| after[it] == before[it] && !after[it].is_null()), "{after}");

    let refused =
        run(database.command().args(["serve", "--listen", "127.0.0.1:0", "--unconfined", "--", "true"]), "").await;
    assert!(refused.code == 1 && refused.stderr.contains("another command: TOKEN, KEY."), "{}", refused.stderr);
    assert_eq!(cli("resource show default").await["upstream"], after["upstream"]);
}
