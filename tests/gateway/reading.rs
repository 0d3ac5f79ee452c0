//! The gateway and the upstream must read one message.

use base64::prelude::*;
use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::gateway::env::{STATELESS, TestEnv, in_time, message, meta};
use crate::harness::send;

const CALL: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"list_media"}}"#;

#[tokio::test]
async fn a_message_that_could_be_read_in_two_ways_is_refused() {
    let env = TestEnv::new().await;
    let envelope = |members: &str| format!(r#"{{"jsonrpc":"2.0",{members}}}"#);
    let call = |params: &str| envelope(&format!(r#""id":1,"method":"tools/call","params":{params}"#));
    let crowd: String = (0..256).map(|number| format!(r#","{number}":0"#)).collect();
    let blocked = r#""params":{"name":"close_studio"}"#;
    for (body, code, cause) in [
        (call(r#"{"name":"list_media","name":"close_studio"}"#), -32700, "duplicate key"),
        (call(r#"{"name":"list_media","n\u0061me":"close_studio"}"#), -32700, "duplicate key"),
        (call(r#"{"name":"list_media","arguments":{"a":{"b":1,"b":2}}}"#), -32700, "duplicate key"),
        (call(&format!(r#"{{"name":"list_media","x":{}{}}}"#, "[".repeat(63), "]".repeat(63))), -32700, "64 deep"),
        (call(r#"{"name":"list_media\ud800"}"#), -32602, "half of a character"),
        (call(r#"{"name":"list_media","arguments":{"\ud800":1}}"#), -32700, "not valid JSON"),
        (call(&format!(r#"{{"name":"list_media"{}}}"#, crowd)), -32602, "more than 256 members"),
        (format!("{CALL}\n{CALL}"), -32700, "trailing"),
        (String::new(), -32700, "not valid JSON"),
        (format!("[{CALL}]"), -32600, "batches"),
        (call(r#"{"name":"list_media","Name":"close_studio"}"#), -32602, "could be read as"),
        (call(r#"{"name":"list_media","name\u0000":"close_studio"}"#), -32602, "could be read as"),
        (call(r#"{"name":"list_media","argumentſ":{}}"#), -32602, "could be read as"),
        (call(r#"{"name":"list_media","request_state":"x"}"#), -32602, "could be read as"),
        (call(r#"{"name":["close_studio"]}"#), -32602, "name must be a string"),
        (call(r#"{"name":"list_media","arguments":"{}"}"#), -32602, "arguments must be an object"),
        (call(r#"["close_studio"]"#), -32602, "params must be an object"),
        (call("{}"), -32602, "name is missing"),
        (call(r#"{"name":"list_media\u0000"}"#), -31400, "control or invisible"),
        (envelope(&format!(r#""id":1,"method":"ping","Method":"tools/call",{blocked}"#)), -32600, "could be read as"),
        (envelope(r#""id":1,"result":{},"METHOD":"tools/call""#), -32600, "could be read as"),
        (envelope(&format!(r#""id":1,"result":{{}},"method":"tools/call",{blocked}"#)), -32600, "exactly one"),
        (envelope(&format!(r#""id":1,"method":"Tools/Call",{blocked}"#)), -32600, "could be read as tools/call"),
        (envelope(&format!(r#""id":1,"method":"tools.call",{blocked}"#)), -32600, "could be read as tools/call"),
        (envelope(&format!(r#""id":1,"method":"tools/call ",{blocked}"#)), -32600, "no spaces"),
        (envelope(&format!(r#""id":1,"method":["tools/call"],{blocked}"#)), -32600, "method must be"),
        (envelope(&format!(r#""method":"tools/call",{blocked}"#)), -32600, "must have an id"),
        (envelope(r#""id":null,"method":"ping""#), -32600, "id must be"),
        (envelope(r#""id":1,"method":"notifications/cancelled""#), -32600, "must have no id"),
        (CALL.replace("2.0", "1.0"), -32600, "jsonrpc"),
    ] {
        send(env.creator().raw(body)).await.expect_refusal(400, code, cause);
    }
    let utf16: Vec<u8> = CALL.encode_utf16().flat_map(u16::to_le_bytes).collect();
    send(env.creator().raw(utf16)).await.expect_refusal(400, -32700, "not valid JSON");
    env.assert_nothing_reached_the_upstream();
}

#[tokio::test]
async fn only_plain_json_in_utf8_is_read() {
    let env = TestEnv::new().await;
    let typed = |label: &str| env.reader().http(Method::POST).header("content-type", label.as_bytes()).body(CALL);
    for (request, cause) in [
        (typed("application/json; charset=utf-7"), "charset"),
        (typed("application/json;charset=utf-8; CHARSET=\"UTF-16\""), "charset"),
        (typed("application/json; charset=utf-16; name=é"), "charset"),
        (typed("application/xml"), "application/json"),
        (typed("application/json").header("content-type", "text/plain"), "one Content-Type"),
        (typed("application/json").header("content-encoding", "gzip"), "compressed"),
    ] {
        send(request).await.expect_refusal(415, -31415, cause);
    }
    env.assert_nothing_reached_the_upstream();

    let labels =
        ["Application/JSON; Charset=\"UTF-8\"", "text/plain;charset=UTF-8", "application/x-www-form-urlencoded"];
    for request in labels.map(typed).into_iter().chain([env.reader().http(Method::POST).body(CALL)]) {
        send(request).await.expect_done();
        assert_eq!(env.mock.last().header("content-type"), Some("application/json"));
    }
}

#[tokio::test]
async fn an_allowed_message_arrives_byte_for_byte() {
    let env = TestEnv::new().await;
    let arguments =
        r#""arguments": {"n": 100000000000000000001, "x": 1.10, "q": "cut \ud83d", "Name": "é\u00e9", "name": null}"#;
    let body = CALL.replace(r#""name""#, &format!(r#"{arguments}, "name""#));
    send(env.reader().raw(format!("\u{FEFF}{body}"))).await.expect_done();
    assert_eq!(env.mock.last().body, body);
}

#[tokio::test]
async fn the_body_of_a_get_or_a_delete_goes_nowhere() {
    let env = TestEnv::new().await;
    for method in [Method::GET, Method::DELETE] {
        send(env.reader().http(method.clone()).json(&message("tools/call", json!({ "name": "close_studio" })))).await;
        assert_eq!((env.mock.last().method, &*env.mock.last().body), (method, ""));
    }
}

#[tokio::test]
async fn headers_that_disagree_with_the_body_are_refused() {
    let env = TestEnv::new().await;
    let arguments = json!({ "region": "north", "count": 3 });
    let old = json!({ "name": "draw_image", "arguments": arguments });
    let new = json!({ "name": "draw_image", "arguments": arguments, "_meta": meta(json!({})) });
    let encoded = |name: &str| format!("=?base64?{}?=", BASE64_STANDARD.encode(name));
    let (wrong, right) = (encoded("list_media"), encoded("draw_image"));
    let (version, method, name) =
        (("mcp-protocol-version", STATELESS), ("mcp-method", "tools/call"), ("mcp-name", "draw_image"));
    let call = async |params: &serde_json::Value, headers: &[(&str, &str)]| {
        let request = env.creator().request("tools/call", params.clone());
        send(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await
    };
    for (params, headers, cause) in [
        (&old, vec![("mcp-name", "list_media")], "Mcp-Name disagrees"),
        (&old, vec![("mcp-method", "ping")], "Mcp-Method disagrees"),
        (&old, vec![name, name], "repeated"),
        (&old, vec![("mcp-param-a-b", "1"), ("mcp-param-a_b", "2")], "repeated"),
        (&new, vec![version, method, ("mcp-name", &wrong)], "Mcp-Name disagrees"),
        (&new, vec![version, method, ("mcp-name", "=?base64?*?=")], "base64"),
        (&new, vec![version, method], "Mcp-Name is missing"),
        (&new, vec![version, name], "Mcp-Method is missing"),
        (&new, vec![method, name], "MCP-Protocol-Version is missing"),
        (&new, vec![("mcp-protocol-version", "2025-11-25"), method, name], "MCP-Protocol-Version disagrees"),
        (&new, vec![version, method, name, ("mcp-param-region", "south")], "mcp-param-region disagrees"),
    ] {
        let reply = call(params, &headers).await;
        reply.expect_refusal(400, -32020, cause);
        assert_eq!(reply.json()["id"], 1);
    }
    call(&old, &[version, method, name]).await.expect_refusal(400, -32602, "protocolVersion");
    env.assert_nothing_reached_the_upstream();

    let repeated = [("mcp-param-region", "north"), ("mcp-param-count", "3.0")];
    call(&new, &[version, method, ("mcp-name", &right), repeated[0], repeated[1]]).await.expect_done();
    assert_eq!(env.mock.last().header("mcp-name"), Some(&*right));
}

#[tokio::test]
async fn another_spelling_of_a_listed_tool_does_not_escape_its_limits() {
    let env = TestEnv::with("unknown_actions = 'create'\n[actions.wipe_disk]\ndisabled = true").await;
    for spelled in ["Wipe_Disk", "wipe-disk", "wipeDisk", " wipe_disk"] {
        env.creator().call(spelled).await.expect_tool_error("Did you mean \"wipe_disk\"");
    }
    env.assert_nothing_reached_the_upstream();
}

#[tokio::test]
async fn a_request_past_the_limit_is_refused_by_name() {
    let env = TestEnv::new().await;
    let padded = |size: usize| format!("{CALL}{}", " ".repeat(size - CALL.len()));
    env.app.set("max_request_kib", "64").await;
    send(env.reader().raw(padded(64 * 1024 + 1))).await.expect_refusal(413, -31413, "64 KiB");
    env.assert_nothing_reached_the_upstream();
    send(env.reader().raw(padded(64 * 1024))).await.expect_done();
}

#[tokio::test]
async fn a_key_revoked_while_its_body_arrives_is_refused() {
    let env = TestEnv::new().await;
    let mut socket = tokio::net::TcpStream::connect(env.app.url.trim_start_matches("http://")).await.unwrap();
    let head = format!(
        "POST /mcp/studio HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\nExpect: 100-continue\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
        env.read.secret,
        CALL.len()
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut go_on = *b"HTTP/1.1 ... Continue\r\n\r\n";
    in_time(socket.read_exact(&mut go_on)).await.unwrap();
    assert!(go_on.starts_with(b"HTTP/1.1 100"));

    env.revoke(&env.read.id).await;
    socket.write_all(CALL.as_bytes()).await.unwrap();
    let mut status = [0; 12];
    in_time(socket.read_exact(&mut status)).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 401");
    env.assert_nothing_reached_the_upstream();
}

#[tokio::test]
async fn the_members_that_are_parsed_whole_have_a_limit() {
    let env = TestEnv::new().await;
    let bulk = json!(vec![json!({ "": 0 }); 3000]);
    send(env.reader().stateless("ping", json!({}), bulk.clone())).await.expect_refusal(400, -32602, "16 KiB");
    let capabilities = json!({ "capabilities": { "experimental": { "x": "x".repeat(17_000) } } });
    env.reader().ask("initialize", capabilities).await.expect_refusal(400, -32602, "16 KiB");
    let ping = json!({ "jsonrpc": "2.0", "id": bulk, "method": "ping" });
    send(env.reader().raw(ping.to_string())).await.expect_refusal(400, -32600, "16 KiB");
    env.assert_nothing_reached_the_upstream();
}

#[tokio::test]
async fn an_error_names_its_request_wherever_the_id_can_be_read() {
    let env = TestEnv::new().await;
    let with = |params: &str| CALL.replace(r#""name":"list_media""#, params);
    for (request, status) in [
        (env.reader().raw(with(r#""name":"a","name":"b""#)), 400),
        (env.reader().raw(with(r#""name":"cut \ud83d""#)), 400),
        (env.reader().raw(CALL).header("content-encoding", "br"), 415),
        (env.reader().at("?read_only=maybe").raw(CALL), 400),
        (env.client("nonsense").raw(CALL), 401),
        (env.reader().at("2").raw(CALL), 404),
    ] {
        assert_eq!(send(request).await.expect(status).json()["id"], 1);
    }
}
