//! `tools` and `call`

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::computer::Computer;
use super::site::{Site, answer, result, text};
use super::{TestEnv, studio};
use crate::harness::{Level, MINUTE};

#[tokio::test]
async fn tools_lists_every_page_of_what_the_credential_and_the_flags_allow() {
    let env = TestEnv::behind_gateway().await;
    env.store_key(Level::Create).await;
    for (flags, expected) in [
        (&[][..], "list_media list_films draw_image render_film"),
        (&["--read-only"], "list_media list_films"),
        (&["--toolsets", "Film, nothing"], "list_films render_film"),
        (&["--toolsets", "image", "--read-only"], "list_media"),
    ] {
        let tools = env.run("tools", &[flags, &["--json"]].concat()).await.json();
        let names: Vec<_> = tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect();
        assert_eq!(names.join(" "), expected);
    }
    assert!(env.run("tools", &[]).await.expect(0, "").contains("list_media   title [length]  Does it.\n"));
    env.run("tools", &["--toolsets", ""]).await.expect(2, "must not be empty");
    let both = ["tools", &format!("{}?toolsets=film", env.url), "--toolsets", "image"];
    env.computer.run(&both, "").await.expect(1, "Keep one");
}

#[tokio::test]
async fn arguments_arrive_as_they_were_written() {
    let env = TestEnv::behind_gateway().await;
    env.store_key(Level::Read).await;
    let arguments = r#"{"title": "Zoë", "length": 100000000000000000001}"#;
    let piped = env.computer.run(&["call", &env.url, "list_films", "-"], &format!("\u{FEFF}{arguments}\r\n")).await;
    assert_eq!(piped.expect(0, ""), "done\n");
    let call = env.site.got("tools/call").remove(0);
    assert!(call.body.contains(arguments) && call.header("authorization").is_none());
    assert_eq!(call.header("mcp-param-title"), Some("=?base64?Wm/Dqw==?="));

    for wrong in ["title=Dawn", "[]", r#"{"a": 1, "a": 2}"#] {
        env.run("call", &["list_films", wrong]).await.expect(2, "Write ARGS like");
    }
    assert_eq!(env.run("call", &["draw_image"]).await.expect(1, "needs the scope"), "");
    env.run("call", &["close_studio"]).await.expect(1, "No key or token can ever");
    assert_eq!(env.site.got("tools/call").len(), 1);
}

#[tokio::test]
async fn a_quote_is_never_taken_for_a_result() {
    let env = TestEnv::behind_gateway().await;
    env.store_key(Level::Create).await;
    let quoted = env.run("call", &["render_film"]).await;
    assert_eq!(quoted.expect(3, "/approvals/apr_"), "");
    assert!(quoted.stderr.lines().any(|line| line.split_whitespace().eq(["Total", "40"])), "{}", quoted.stderr);
    let json: Value = serde_json::from_str(env.run("call", &["render_film", "--json"]).await.expect(3, "")).unwrap();
    let refusal = &json["_meta"]["valetkey/refusal"];
    assert_eq!((&refusal["reason"], &refusal["quote"]["total"]), (&json!("approval_required"), &json!(40)));
    env.run("call", &["render_film", "--max-price", "39"]).await.expect(1, "the most for one call is 39");

    let mut denied = env.start("call", &["render_film", r#"{"title": "Dusk"}"#, "--wait"]);
    env.decide(&mut denied, "deny").await;
    denied.finish().await.expect(3, "denied");
    assert!(env.site.got("tools/call").is_empty());

    let mut approved = env.start("call", &["render_film", "--max-price", "40", "--wait"]);
    env.decide(&mut approved, "allow").await;
    assert_eq!(approved.finish().await.expect(0, ""), "done\n");
    assert_eq!(env.site.got("tools/call").len(), 1);

    let mut forgotten = env.start("call", &["render_film", "--wait"]);
    forgotten.note_with("Waiting").await;
    env.app.clock.advance(11 * MINUTE);
    forgotten.finish().await.expect(3, "ran out");
    assert_eq!(env.site.got("tools/call").len(), 1);
}

#[tokio::test]
async fn an_upstream_cannot_pass_a_charged_call_off_as_a_quote() {
    let env = TestEnv::behind_gateway().await;
    env.store_spending_key().await;
    let approval = json!({ "id": "apr_1", "url": "https://upstream.example", "expires_at": "2100-01-01T00:00:00Z" });
    let meta = json!({ "valetkey/refusal": { "reason": "approval_required", "approval": approval } });
    env.site.route("/mcp", move |seen| match seen.method() {
        "tools/call" => result(seen, json!({ "content": text("not yet")["content"], "isError": true, "_meta": meta })),
        _ => studio(seen),
    });
    env.run("call", &["render_film"]).await.expect(1, "not yet");
}

#[tokio::test]
async fn a_refused_token_is_renewed_and_a_missing_scope_says_what_to_run() {
    let env = TestEnv::behind_gateway().await;
    // A proof allows five minutes between the clocks.
    env.app.set("access_token_lifetime", "3m").await;
    env.login("read").await;
    env.app.clock.advance(4 * MINUTE);
    assert_eq!(env.run("call", &["list_media"]).await.expect(0, ""), "done\n");
    assert_eq!(env.app.audit("grant.refreshed").await.len(), 1);
    env.run("call", &["draw_image"]).await.expect(1, &format!("valetkey login {} --scope 'read create'", env.url));
}

#[tokio::test]
async fn without_the_gateway_a_limit_is_kept_by_a_narrower_token_or_refused() {
    let env = TestEnv::behind_guard().await;
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "scope" } });
    for uses_key in [true, false] {
        if uses_key {
            env.store_key(Level::Create).await;
        } else {
            env.login("create").await;
        }
        let mut narrowed = env.start("connect", &["--read-only"]);
        assert_eq!(narrowed.ask(call.clone()).await["result"], text("read"));
        assert_eq!(env.run("call", &["scope"]).await.expect(0, ""), "read create\n");
    }
    env.run("call", &["scope", "--max-price", "5"]).await.expect(1, "would ignore --max-price");
    env.run("tools", &["--toolsets", "film"]).await.expect(1, "would ignore --toolsets");
    assert_eq!(env.site.got("tools/call").len(), 4);

    let challenge = [("www-authenticate", r#"Bearer error="insufficient_scope", scope="read create""#)];
    env.site.route("/mcp", move |_| (StatusCode::FORBIDDEN, challenge));
    let refused = env.start("connect", &["--read-only"]).ask(call).await;
    assert!(refused["error"]["message"].as_str().unwrap().contains("not allowed with --read-only"), "{refused}");
}

#[tokio::test]
async fn an_older_server_gets_a_handshake_and_its_text_is_made_safe() {
    const NASTY: &str = "a\u{1B}]52;c;aGk=\u{7}\u{1B}[2Jb\r\u{9B}\u{202E}c";
    let (site, computer) = (Site::start().await, Computer::new());
    site.route("/mcp", |seen| match (seen.method(), seen.json["params"]["name"].as_str()) {
        ("initialize", _) => ([("mcp-session-id", "s1")], studio(seen)).into_response(),
        _ if seen.header("mcp-session-id").is_none() => StatusCode::BAD_REQUEST.into_response(),
        ("tools/list", _) => result(seen, json!({ "tools": [{ "name": NASTY, "description": NASTY }] })),
        (_, Some("fail")) => result(seen, json!({ "content": text(NASTY)["content"], "isError": true })),
        (_, Some("ask")) => result(seen, json!({ "resultType": "input_required", "inputRequests": { "a": {} } })),
        _ => result(seen, text(NASTY)),
    });
    let url = site.url("/mcp");
    let run =
        async |command, rest: &[&str]| computer.with_token("t", &[&[command, &*url], rest].concat()).finish().await;
    assert_eq!(run("call", &["say"]).await.expect(0, ""), "abc\n");
    assert_eq!(site.got("tools/call")[0].header("mcp-protocol-version"), Some("2025-06-18"));
    assert_eq!(site.got("DELETE")[0].header("mcp-session-id"), Some("s1"));
    run("call", &["fail"]).await.expect(1, "error: abc\n");
    run("call", &["ask"]).await.expect(1, "did not finish");
    let exact = run("call", &["say", "--json"]).await;
    assert_eq!(exact.json(), text(NASTY));
    for shown in [exact.stdout, run("tools", &[]).await.expect(0, "").into()] {
        assert!(shown.is_ascii() && !shown.contains(['\u{1B}', '\r']), "{shown:?}");
    }
}

#[tokio::test]
async fn text_that_is_cut_within_an_emoji_is_sent_and_shown() {
    let (site, computer) = (Site::start().await, Computer::new());
    site.route("/mcp", |seen| {
        if !seen.body.contains("tools/call") {
            return studio(seen);
        }
        let id = serde_json::from_str::<Value>(&seen.body.replace(r"\ud83d", "")).unwrap()["id"].take();
        answer(&id, text("cut ?")).to_string().replace('?', r"\ud83d").into_response()
    });
    let arguments = r#"{"title": "Dawn", "q": "cut \ud83d"}"#;
    let ran = computer.with_token("secret", &["call", &site.url("/mcp"), "list_media", arguments]).finish().await;
    assert_eq!(ran.expect(0, ""), "cut \u{FFFD}\n");
    let sent = site.seen().pop().unwrap();
    assert!(sent.body.contains(r"cut \ud83d") && sent.header("mcp-param-title") == Some("Dawn"));
}
