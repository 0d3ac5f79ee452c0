//! Streams pass as they come, and end when either side or the credential does.

use reqwest::{Method, Response};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::gateway::env::{Client, TestEnv, in_time, read_until};
use crate::gateway::mock::{Feed, Mock};
use crate::harness::{CATALOG, DAY, HOUR, Level, Location, MINUTE, ResourceEdit, Role, TestApp, eventually, send};

async fn open_call(env: &TestEnv, client: &Client) -> (Feed, Response) {
    let feed = env.mock.feed("text/event-stream");
    let mut stream = client.request("tools/call", json!({ "name": "draw_image" })).send().await.unwrap();
    feed.send("data: begun\n\n").await;
    read_until(&mut stream, "data: begun\n\n").await;
    (feed, stream)
}

async fn expect_cut((feed, stream): (Feed, Response), cause: &str) {
    let rest = in_time(stream.text()).await.unwrap();
    assert!(rest.contains("may have been carried out"), "{rest}");
    assert!(rest.contains(cause) && rest.contains(r#""id":1"#), "{rest}");
    feed.closed().await;
}

#[tokio::test]
async fn a_quiet_stream_gets_its_headers_and_comments_and_has_no_time_limit() {
    let env = TestEnv::new().await;
    env.app.set("upstream_timeout", "1s").await;
    let (quiet_feed, halfway_feed) = (env.mock.feed("text/event-stream"), env.mock.feed("text/event-stream"));
    let mut quiet = env.reader().http(Method::GET).send().await.unwrap();
    let mut halfway = env.reader().http(Method::GET).send().await.unwrap();
    assert_eq!(quiet.headers()["x-accel-buffering"], "no");
    halfway_feed.send("data: first").await;
    read_until(&mut halfway, "data: first").await;

    read_until(&mut quiet, ": keep-alive\n\n").await;
    quiet_feed.send("data: event\n\n").await;
    read_until(&mut quiet, "data: event\n\n").await;
    read_until(&mut quiet, ": keep-alive\n\n").await;
    halfway_feed.send(" half\n\n").await;
    assert_eq!(read_until(&mut halfway, "\n\n").await, " half\n\n");
}

#[tokio::test]
async fn json_whose_headers_come_long_before_it_gets_spaces_meanwhile() {
    let env = TestEnv::new().await;
    let feed = env.mock.feed("application/json");
    let mut answer = env.reader().request("tools/call", json!({ "name": "list_media" })).send().await.unwrap();
    read_until(&mut answer, " ").await;
    feed.send(r#"{"id":1,"result":{}}"#).await;
    drop(feed);
    assert_eq!(answer.text().await.unwrap().trim(), r#"{"id":1,"result":{}}"#);
}

#[tokio::test]
async fn a_long_answer_streams_even_when_it_might_have_been_a_task() {
    let env = TestEnv::new().await;
    let start = format!(r#"{{"result":{{"text":"{}begun"#, "x".repeat(2 << 20));
    for (content_type, prefix) in [("application/json", ""), ("text/event-stream", "data: ")] {
        for params in [json!({ "name": "list_media" }), json!({ "name": "list_media", "task": {} })] {
            let feed = env.mock.feed(content_type);
            feed.send(format!("{prefix}{start}")).await;
            let mut stream = env.reader().request("tools/call", params).send().await.unwrap();
            assert!(read_until(&mut stream, "begun").await.ends_with(&start));
            feed.send("\"}}\n\n").await;
            drop(feed);
            assert_eq!(stream.text().await.unwrap(), "\"}}\n\n");
        }
    }
}

#[tokio::test]
async fn disconnects_travel_both_ways() {
    let env = TestEnv::new().await;
    let (feed, stream) = open_call(&env, &env.creator()).await;
    drop(stream);
    feed.closed().await;

    let (feed, stream) = open_call(&env, &env.creator()).await;
    feed.break_off().await;
    assert!(in_time(stream.text()).await.is_err());

    let mut unanswered = env.mock.hold();
    let call = tokio::spawn(send(env.creator().request("ping", json!({}))));
    eventually("the request arrives", async || env.mock.calls().len() == 3).await;
    call.abort();
    in_time(unanswered.closed()).await;
}

#[tokio::test]
async fn revocation_closes_that_credentials_streams_on_every_node() {
    let env = TestEnv::new().await;
    let node = env.app.second_node().await;
    let (here, there) = (open_call(&env, &env.creator()).await, open_call(&env, &env.creator().on(&node)).await);
    let (other_feed, mut other_stream) = open_call(&env, &env.neighbour().await).await;
    let mut unanswered = env.mock.hold();
    let waiting = tokio::spawn(send(env.creator().request("ping", json!({}))));
    eventually("the request arrives", async || env.mock.calls().len() == 4).await;

    env.revoke(&env.create.id).await;
    expect_cut(here, "revoked").await;
    expect_cut(there, "revoked").await;
    in_time(waiting).await.unwrap().expect_refusal(200, -31401, "revoked");
    in_time(unanswered.closed()).await;
    other_feed.send("data: still here\n\n").await;
    read_until(&mut other_stream, "still here").await;
}

#[tokio::test]
async fn a_caller_who_has_stopped_reading_is_cut_off_too() {
    let env = TestEnv::new().await;
    let (feed, _unread) = open_call(&env, &env.creator()).await;
    let event = axum::body::Bytes::from(format!("data: {}\n\n", "x".repeat(1 << 16)));
    let filling = async { while feed.send(event.clone()).await {} };
    in_time(async { tokio::join!(filling, env.revoke(&env.create.id)) }).await;
}

#[tokio::test]
async fn a_stream_outlasts_its_access_token_unless_it_only_listens() {
    let env = TestEnv::new().await;
    let grant = env.grant("create").await;
    let client = env.client(&grant.access_token);
    let last_event = env.event_id(&client, "1").await;
    let (feed, mut call) = open_call(&env, &client).await;
    let resumed_feed = env.mock.feed("text/event-stream");
    let mut resumed = client.http(Method::GET).header("last-event-id", last_event).send().await.unwrap();
    for _ in 0..2 {
        let token = env.grant("read").await.access_token;
        let listening_feed = env.mock.feed("text/event-stream");
        let _listening = env.client(&token).http(Method::GET).send().await.unwrap();
        env.app.clock.advance(HOUR);
        listening_feed.closed().await;
    }
    client.call("draw_image").await.expect(401);
    for (feed, stream) in [(&feed, &mut call), (&resumed_feed, &mut resumed)] {
        feed.send("data: still here\n\n").await;
        read_until(stream, "still here").await;
    }

    let revoke = env.app.post("/revoke").form(&[("token", &grant.refresh_token), ("client_id", &grant.client_id)]);
    send(revoke).await.expect(200);
    expect_cut((feed, call), "revoked").await;
    resumed_feed.closed().await;
}

#[tokio::test]
async fn what_came_before_the_upstream_broke_off_reaches_the_caller() {
    // The mock cannot send a head and its own end in one go.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (app, url) = (TestApp::start().await, format!("http://{}/mcp", listener.local_addr().unwrap()));
    tokio::spawn(async move {
        let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 99";
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut request = Vec::new();
            while !request.ends_with(b"}") && stream.read_buf(&mut request).await.is_ok_and(|read| read > 0) {}
            drop(stream.write_all(format!("{head}\r\n\r\ndata: begun\n\n").as_bytes()).await);
        }
    });
    let resource = app.resource_at("studio", Location::Upstream(&url), Some(CATALOG)).await;
    let env = TestEnv::around(app, Mock::start(), resource).await;
    for _ in 0..20 {
        let mut stream = env.reader().request("tools/call", json!({ "name": "list_media" })).send().await.unwrap();
        read_until(&mut stream, "begun").await;
        assert!(stream.text().await.is_err());
    }
}

#[tokio::test]
async fn the_end_of_a_key_or_a_grant_closes_a_stream() {
    let env = TestEnv::new().await;
    let by_grant = open_call(&env, &env.client(&env.grant("create").await.access_token)).await;
    let by_key = open_call(&env, &env.creator()).await;
    env.app.clock.advance(400 * DAY);
    expect_cut(by_grant, "expired").await;
    expect_cut(by_key, "expired").await;
}

#[tokio::test]
async fn a_stream_that_has_long_been_open_ends_with_its_key_or_its_owner() {
    let env = TestEnv::new().await;
    let member = env.app.user("neighbour", Role::Member).await;
    let neighbour = env.client(&env.app.key(&member, &env.resource, Level::Create).await.secret);
    let token = env.grant("create").await.access_token;
    let (by_key, by_grant) = (open_call(&env, &env.creator()).await, open_call(&env, &env.client(&token)).await);
    let neighbours = open_call(&env, &neighbour).await;
    // Long enough for each to have been confirmed as it is.
    tokio::time::sleep(MINUTE / 60).await;

    env.revoke(&env.create.id).await;
    expect_cut(by_key, "revoked").await;
    env.app.command("user disable owner").await;
    expect_cut(by_grant, "disabled").await;
    tokio::time::sleep(MINUTE / 60).await;
    env.app.clock.advance(31 * DAY);
    // Longer than a confirmation lasts. A background job would end the stream too, but only later.
    tokio::time::sleep(MINUTE / 120).await;
    neighbours.0.send("data: too late\n\n").await;
    let rest = in_time(neighbours.1.text()).await.unwrap();
    assert!(rest.contains("is paused") && !rest.contains("too late"), "{rest}");
}

#[tokio::test]
async fn narrowing_and_a_pause_close_a_stream() {
    let env = TestEnv::new().await;
    let call = open_call(&env, &env.creator()).await;
    env.set_catalog("[actions.draw_image]\ndisabled = true").await;
    expect_cut(call, "reduced").await;

    env.set_catalog("[actions.draw_image]\nlevel = 'read'").await;
    let call = open_call(&env, &env.creator()).await;
    env.edit(ResourceEdit { default_access: Some(Some(Level::Read)), ..ResourceEdit::default() }).await;
    expect_cut(call, "reduced").await;

    let call = open_call(&env, &env.creator()).await;
    env.edit(ResourceEdit { paused: Some(true), ..ResourceEdit::default() }).await;
    expect_cut(call, "paused").await;
}

#[tokio::test]
async fn an_outage_closes_a_stream_that_listens_and_holds_a_call_until_it_can_be_judged() {
    let env = TestEnv::new().await;
    let (feed, mut call) = open_call(&env, &env.creator()).await;
    let (abandoned_feed, abandoned) = open_call(&env, &env.creator()).await;
    let listening_feed = env.mock.feed("text/event-stream");
    let _listening = env.reader().http(Method::GET).send().await.unwrap();
    env.app.database.execute("ALTER TABLE changes RENAME TO gone").await;
    listening_feed.closed().await;
    // Long enough for every open request to have asked.
    tokio::time::sleep(MINUTE / 30).await;
    feed.send("data: result\n\n").await;
    assert!(tokio::time::timeout(MINUTE / 60, read_until(&mut call, "result")).await.is_err());
    drop(abandoned);
    abandoned_feed.closed().await;

    env.app.database.execute("ALTER TABLE gone RENAME TO changes").await;
    read_until(&mut call, "data: result").await;
}

#[tokio::test]
async fn a_shutdown_ends_streams_that_only_listen_and_lets_calls_finish() {
    let env = TestEnv::new().await;
    let node = env.app.second_node().await;
    let (call_feed, mut call) = open_call(&env, &env.creator().on(&node)).await;
    let listening_feed = env.mock.feed("text/event-stream");
    let listening = env.reader().on(&node).http(Method::GET).send().await.unwrap();
    drop(node);
    in_time(listening.text()).await.unwrap();
    listening_feed.closed().await;
    call_feed.send("data: result\n\n").await;
    read_until(&mut call, "data: result").await;
}

#[tokio::test]
async fn a_call_that_was_sent_gets_no_answer_that_makes_a_client_repeat_it() {
    let env = TestEnv::new().await;
    for (count, client, method) in [(1, env.creator(), "tools/call"), (2, env.reader(), "ping")] {
        let _unanswered = env.mock.hold();
        let call = tokio::spawn(async move { client.ask(method, json!({ "name": "draw_image" })).await });
        eventually("the call arrives", async || env.mock.calls().len() == count).await;
        match count {
            1 => env.revoke(&env.create.id).await,
            _ => env.app.database.execute("ALTER TABLE changes RENAME TO gone").await,
        }
        let reply = in_time(call).await.unwrap();
        reply.expect_refusal(200, [-31401, -31503][count - 1], "may have been carried out");
        assert_eq!((reply.header("www-authenticate"), reply.header("retry-after")), (None, None));
    }
}

#[tokio::test]
async fn one_credential_cannot_take_every_place() {
    let env = TestEnv::new().await;
    let mut open = Vec::new();
    for _ in 0..256 {
        open.push((env.mock.feed("text/event-stream"), env.reader().http(Method::GET).send().await.unwrap()));
    }
    env.reader().call("list_media").await.expect_refusal(429, -31429, "256 requests and streams");
    env.creator().call("list_media").await.expect_done();
    open.pop();
    eventually("a place is free", async || env.reader().call("list_media").await.status == 200).await;
}
