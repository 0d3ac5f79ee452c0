//! What the guard allows by itself is counted and recorded as if valetkey had decided it.

use std::net::IpAddr;

use axum::routing::get;
use axum::{Extension, Router};
use serde_json::{Value, json};
use valetkey::guard::{Call, Error};

use super::relay::{CHECK, Fault, USES};
use super::{Following, list_media, outcome};
use crate::harness::{Level, TestApp, eventually, send, serve};
use crate::service::guard::tool;

/// With no action, of the uses that were no call.
async fn counted(app: &TestApp, action: &str) -> i64 {
    app.flush_usage().await;
    let sum = "CAST(COALESCE(SUM(calls), 0) AS BIGINT)";
    app.database.number(&format!("SELECT {sum} FROM usage WHERE action = '{action}' AND outcome = 'allowed'")).await
}

#[tokio::test]
async fn usage_last_use_addresses_and_records_are_exact() {
    let env = Following::start().await;
    let (app, key) = (&env.studio.app, env.studio.key(Level::Read).await);
    let routes = Router::new().route("/{name}", get(tool)).layer(env.guard.clone());
    let from = async |address: [u8; 4]| serve(routes.clone().layer(Extension(IpAddr::from(address)))).await;
    let call = async |url: &str| send(app.http.get(format!("{url}/list_media")).bearer_auth(&key.secret)).await.body;
    let (first, second) = (from([192, 0, 2, 1]).await, from([192, 0, 2, 2]).await);
    let early = env.until_kept(async || call(&first).await).await;
    let between = app.now();
    let mut late = 0;
    for _ in 0..20 {
        late += env.until_kept(async || call(&second).await).await;
    }
    env.guard.flush().await.unwrap();

    assert_eq!([counted(app, "list_media").await, counted(app, "").await], [early + late; 2]);
    assert!(app.last_use(&key.id).await > Some(between));
    assert_eq!(app.database.number("SELECT COUNT(*) FROM usage_addresses").await, 2);
    let records = app.calls(json!({ "credential": key.id, "outcome": "allowed", "level": "read" })).await;
    let at = |address: &str| records.iter().filter(|record| record["address"] == address).count() as i64;
    assert_eq!((at("192.0.2.1"), at("192.0.2.2"), records.len() as i64), (early, late, early + late));
    assert!(records.iter().all(|record| record["action"] == "list_media" && record["username"] == "owner"));
}

#[tokio::test]
async fn a_record_names_its_uri_prompt_or_path_unless_reads_are_not_recorded() {
    let env = Following::start().await;
    let (app, caller) = (&env.studio.app, env.server.caller(&env.studio.key(Level::Read).await.secret).await);
    let request = Call::request(&http::Request::get("/films/7?x=1").body(()).unwrap().into_parts().0, Some(""));
    let uris = env.until_kept(async || outcome(caller.check_resource("studio://a?token=hunter2").await)).await;
    let prompts = env.until_kept(async || outcome(caller.check_prompt("pitch", None).await)).await;
    let requests = env.until_kept(async || outcome(caller.check(&request).await)).await;
    app.set("record_reads", "off").await;
    let unrecorded = env.until_kept(async || outcome(caller.check(&list_media()).await)).await;
    env.guard.flush().await.unwrap();

    let records = app.calls(json!({})).await;
    let with = |field: &str, value: &str| records.iter().filter(|record| record[field] == value).count() as i64;
    assert_eq!(
        [with("action", "resources/read"), with("prompt", "pitch"), with("uri", "/films/7")],
        [uris, prompts, requests]
    );
    assert!(!Value::from(records.clone()).to_string().contains("hunter2"));
    assert_eq!((with("action", "list_media"), counted(app, "list_media").await), (0, unrecorded));
}

#[tokio::test]
async fn a_report_goes_by_itself_and_counts_once_on_whichever_nodes_it_is_repeated() {
    let env = Following::start().await;
    let (app, other) = (&env.studio.app, env.studio.app.second_node().await);
    let caller = env.server.caller(&env.studio.key(Level::Read).await.secret).await;
    env.relay.set_fault(&[USES], Some(Fault::LosesAnswers));
    let mut calls = env.until_kept(async || outcome(caller.check(&list_media()).await)).await;
    eventually("a report", async || env.relay.answers(USES) > 0).await;
    assert!(matches!(env.guard.flush().await, Err(Error::Unavailable(_))));
    calls += caller.check(&list_media()).await.map(|_| 1).unwrap();

    env.relay.lead(&[USES], &other.url);
    env.relay.set_fault(&[USES], None);
    env.guard.flush().await.unwrap();
    other.flush_usage().await;
    assert_eq!(counted(app, "list_media").await, calls);
}

#[tokio::test]
async fn a_guard_whose_reports_do_not_arrive_goes_back_to_asking_and_loses_none() {
    let env = Following::start().await;
    let (app, caller) = (&env.studio.app, env.server.caller(&env.studio.key(Level::Read).await.secret).await);
    env.relay.set_fault(&[USES], Some(Fault::LosesRequests));
    let mut calls = env.until_kept(async || outcome(caller.check(&list_media()).await)).await;
    tokio::time::sleep(std::time::Duration::from_secs(10)).await;
    let checks = env.relay.requests(CHECK);
    for _ in 0..20 {
        caller.check(&list_media()).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    assert_eq!(env.relay.requests(CHECK) - checks, 20);

    env.relay.set_fault(&[USES], None);
    calls += 20 + env.until_kept(async || outcome(caller.check(&list_media()).await)).await;
    env.guard.flush().await.unwrap();
    assert_eq!(counted(app, "list_media").await, calls);
}
