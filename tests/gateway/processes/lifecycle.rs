//! When a process starts and ends.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;

use super::{Said, begin};
use crate::gateway::env::TestEnv;
use crate::gateway::puppet::{Puppet, Run, Speaks, is_gone};
use crate::harness::{Database, HOUR, Process, ResourceEdit, eventually, parse_catalog};

fn run_of(puppet: &Puppet, whoami: &str) -> Run {
    puppet.runs().into_iter().find(|run| whoami.split(' ').next() == Some(&run.pid)).unwrap()
}

#[tokio::test]
async fn each_user_has_one_process_with_a_home_of_its_own_that_ends_with_the_user() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    let (own, neighbours) = (env.reader().whoami().await, env.neighbour().await.whoami().await);
    assert_eq!(env.creator().whoami().await, own);
    let (own, neighbours) = (run_of(&puppet, &own), run_of(&puppet, &neighbours));
    assert!(own.pid != neighbours.pid && own.home != neighbours.home);

    env.app.delete_user("neighbour").await;
    neighbours.is_gone().await;
    let _starting = env.app.second_node().await;
    eventually("the home is removed", async || !std::fs::exists(&neighbours.home).unwrap()).await;
    assert!(std::fs::exists(&own.home).unwrap() && env.reader().whoami().await.starts_with(&own.pid));
}

#[tokio::test]
async fn an_idle_process_ends_although_a_session_listens_and_the_session_goes_on() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    env.app.set("process_idle_timeout", "1s").await;
    let client = env.reader().initialized(json!({})).await;
    let mut listening = Said::to(client.http(Method::GET)).await.unwrap();
    let (reply, call) = (begin(client.calling("look")), puppet.next().await);
    // Another user's process began later, and has been found idle by now.
    run_of(&puppet, &env.neighbour().await.whoami().await).is_gone().await;
    call.answer_text("done");
    reply.await.unwrap().expect_done();
    call.run.is_gone().await;

    env.app.set("process_idle_timeout", "10m").await;
    run_of(&puppet, &client.whoami().await).say(json!({ "method": "notifications/tools/list_changed" }));
    assert_eq!(listening.next().await["method"], "notifications/tools/list_changed");
}

#[tokio::test]
async fn at_the_bound_an_idle_process_makes_way_and_a_busy_one_does_not() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    let (neighbour, first) = (env.neighbour().await, env.reader().whoami().await);
    env.app.set("max_processes", "1").await;
    let (reply, call) = (begin(neighbour.calling("look")), puppet.next().await);
    run_of(&puppet, &first).is_gone().await;
    // As crashes, four would lead to a pause during which requests are refused.
    for _ in 0..4 {
        env.reader().call("whoami").await.expect_refusal(503, -31503, "max_processes");
    }
    call.answer_text("done");
    reply.await.unwrap().expect_done();
    env.reader().whoami().await;
}

#[tokio::test]
async fn a_crash_fails_its_call_and_counts_so_and_a_command_that_keeps_crashing_is_started_ever_less() {
    let (puppet, folder) = (Puppet::new(Speaks::Oldest).await, tempfile::tempdir().unwrap());
    let starts = folder.path().join("starts");
    let prelude = format!("if [ -e {0} ]; then echo >> {0}; echo 'Error: no disk' >&2; exit 3; fi", starts.display());
    let catalog = Some(parse_catalog(
        "[actions.render]\nlevel = 'create'\napproval = true\n[actions.look]\nlevel = 'read'\n[actions.whoami]\nlevel = 'read'",
    ));
    let env = TestEnv::running(&puppet.command(&prelude), ResourceEdit { catalog, ..ResourceEdit::default() }).await;
    let (reply, call) = (begin(env.reader().calling("look")), puppet.next().await);
    call.run.exit();
    reply.await.unwrap().expect_refusal(502, -31502, "may have been carried out");
    let again = run_of(&puppet, &env.reader().whoami().await);

    std::fs::write(&starts, "").unwrap();
    again.exit();
    again.is_gone().await;
    eventually("it no longer starts", async || env.reader().call("whoami").await.body.contains("could not be started"))
        .await;
    let text = env.creator().call("render").await.expect_tool_error("approval");
    env.app.decide_approval(text.rsplit('/').next().unwrap(), true).await;
    // Each would ask for another approval if the one before had used it up.
    for _ in 0..20 {
        env.creator().call("render").await.expect_refusal(502, -31502, "Nothing was done");
    }
    assert!(std::fs::read(&starts).unwrap().len() < 6);

    env.app.flush_usage().await;
    assert!(env.app.database.number("SELECT CAST(SUM(failed) AS BIGINT) FROM usage_totals").await >= 22);
    let shown = env.app.cli(&["resource", "show", "studio"]).await;
    assert_eq!(shown["upstream_state"], "down");
    assert_eq!(shown["last_error"], "could not be started: it exited with status 3: Error: no disk");
}

#[tokio::test]
async fn a_call_that_is_cancelled_while_its_process_starts_is_never_sent() {
    // With an old hint it is the reading of the tools that starts the process, and otherwise the call itself.
    for age in [Duration::ZERO, HOUR] {
        let (puppet, folder) = (Puppet::new(Speaks::Oldest).await, tempfile::tempdir().unwrap());
        let (gate, waits) = (folder.path().join("gate"), folder.path().join("waits"));
        let prelude = format!("while [ -e {} ]; do touch {}; sleep 0.05; done", gate.display(), waits.display());
        let env = TestEnv::running(&puppet.command(&prelude), ResourceEdit::default()).await;
        let client = env.creator().initialized(json!({})).await;
        let first = run_of(&puppet, &client.whoami().await);
        env.app.set("process_idle_timeout", "1s").await;
        first.is_gone().await;
        env.app.set("process_idle_timeout", "10m").await;
        std::fs::write(&gate, "").unwrap();
        env.app.clock.advance(age);

        let cancelled = begin(client.calling("draw"));
        eventually("it starts", async || waits.exists()).await;
        client.tell(json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } })).await;
        std::fs::remove_file(&gate).unwrap();
        cancelled.await.unwrap();
        let (reply, next) = (begin(client.calling("look")), puppet.next().await);
        assert_eq!(next.message["params"]["name"], "look");
        next.answer_text("done");
        reply.await.unwrap().expect_done();
    }
}

#[tokio::test]
async fn a_killed_valetkey_leaves_no_process_behind() {
    let (database, puppet) = (Database::migrated().await, Puppet::new(Speaks::Oldest).await);
    let pid_file = database.folder().join("daemon");
    let leaves_group = if cfg!(target_os = "linux") { "setsid" } else { "" };
    let stubborn =
        format!("trap '' TERM HUP; ({leaves_group} sleep 120 >/dev/null 2>&1 & echo $! > {})", pid_file.display());
    let command = puppet.command(&stubborn);
    let words: Vec<&str> = ["--unconfined", "--"].into_iter().chain(command.words.iter().map(String::as_str)).collect();
    let mut server = Process::serve(&database, &words).await;
    server.line_with("whoami").await;
    let cli =
        async |line: &str| crate::harness::run(database.command().arg("--json").args(line.split(' ')), "").await.json();
    cli("user add script --service").await;
    let key = cli("key create --user script --resource default --scope read").await;
    let call = crate::gateway::env::message("tools/call", json!({ "name": "look" }));
    let request = crate::harness::http_client().post(format!("{}/mcp/default", server.url));
    tokio::spawn(request.bearer_auth(key["key"].as_str().unwrap()).json(&call).send());
    let busy = puppet.next().await.run;

    server.kill().await;
    busy.is_gone().await;
    is_gone(std::fs::read_to_string(pid_file).unwrap().trim()).await;
}
