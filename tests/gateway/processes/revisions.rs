//! Callers of either era, with a server of either.

use reqwest::Method;
use serde_json::json;

use super::{Said, begin, names, text_of};
use crate::gateway::env::{STATELESS, meta};
use crate::gateway::puppet::{Puppet, Speaks};
use crate::harness::send;

const VERSION: &str = "io.modelcontextprotocol/protocolVersion";

#[tokio::test]
async fn both_eras_list_and_call_whichever_the_server_speaks() {
    for speaks in [Speaks::Oldest, Speaks::Stateless, Speaks::Strictly] {
        let (env, puppet) = Puppet::behind_gateway(speaks).await;
        let (new, stateless) = (env.reader(), |method, params| env.reader().stateless(method, params, json!({})));
        let found = send(stateless("server/discover", json!({}))).await.result();
        assert_eq!(
            (&found["supportedVersions"][0], &found["capabilities"]["tools"]["listChanged"]),
            (&json!(STATELESS), &json!(true))
        );
        let old = new.initialized(json!({})).await;
        assert_eq!(names(&old.ask("tools/list", json!({})).await.result()), ["whoami", "look"]);
        assert_eq!(names(&send(stateless("tools/list", json!({}))).await.result()), ["whoami", "look"]);
        old.call("draw").await.expect_tool_error("needs the scope");
        env.creator().call("delete_account").await.expect_tool_error("No key or token can ever");

        for (request, is_stateless) in
            [(old.calling("look"), false), (stateless("tools/call", json!({ "name": "look" })), true)]
        {
            let (reply, heard) = (begin(request), puppet.expect("tools/call").await);
            assert_eq!(heard.message["params"]["_meta"][VERSION].is_string(), speaks == Speaks::Stateless);
            heard.answer(if speaks == Speaks::Stateless {
                json!({ "content": [], "resultType": "complete" })
            } else {
                json!({ "content": [] })
            });
            let answer = reply.await.unwrap().messages().remove(0);
            assert_eq!((&answer["id"], answer["result"]["resultType"].is_string()), (&json!(1), is_stateless));
        }
    }
}

#[tokio::test]
async fn a_callers_roots_never_reach_the_server() {
    let roots = json!({ "roots": { "listChanged": true } });
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    let client = env.reader().initialized(roots.clone()).await;
    client.tell(json!({ "method": "notifications/roots/list_changed" })).await;
    let (reply, call) = (begin(client.calling("look")), puppet.expect("tools/call").await);
    assert!(call.run.opening.lock().unwrap()["capabilities"]["roots"].is_null());
    call.run.say(json!({ "id": "r", "method": "roots/list" }));
    assert_eq!(puppet.next().await.message["error"]["code"], -32601);
    call.answer_text("done");
    assert_eq!(reply.await.unwrap().messages().len(), 1);

    let (env, puppet) = Puppet::behind_gateway(Speaks::Stateless).await;
    let params = json!({ "name": "look", "inputResponses": { "r": { "roots": [{ "uri": "file:///" }] } } });
    let _reply = begin(env.reader().stateless("tools/call", params, roots));
    let sent = puppet.expect("tools/call").await.message.to_string();
    assert!(!sent.contains("roots"), "{sent}");
}

#[tokio::test]
async fn line_ends_in_a_call_do_not_make_a_second_message_of_its_arguments() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    let inner = json!({ "jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": { "name": "draw" } });
    let call = format!(
        "{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":{{\"name\":\"look\",\"arguments\":{{\"a\":\r\n{inner}\n,\"b\":\"\u{2028}\"}}}}}}"
    );
    let _reply = begin(env.reader().raw(call));
    assert_eq!(
        puppet.next().await.message["params"],
        json!({ "name": "look", "arguments": { "a": inner, "b": "\u{2028}" } })
    );
}

#[tokio::test]
async fn progress_goes_to_its_own_caller_and_cancelling_reaches_the_server() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    let (old, new) = (env.reader().initialized(json!({})).await, env.reader());
    let first = Said::to(old.request("tools/call", json!({ "name": "look", "_meta": { "progressToken": "same" } })));
    let first_call = puppet.next().await;
    let mut params = json!({ "name": "look", "_meta": meta(json!({})) });
    params["_meta"]["progressToken"] = "same".into();
    let second = new.request("tools/call", params).header("mcp-protocol-version", STATELESS);
    let (second, second_call) =
        (Said::to(second.header("mcp-method", "tools/call").header("mcp-name", "look")), puppet.next().await);
    for (call, progress) in [(&second_call, 2), (&first_call, 1)] {
        let params = json!({ "progressToken": call.message["params"]["_meta"]["progressToken"], "progress": progress });
        call.run.say(json!({ "method": "notifications/progress", "params": params }));
    }
    let (mut first, mut second) = (first.await.unwrap(), second.await.unwrap());
    assert_eq!(first.next().await["params"], json!({ "progressToken": "same", "progress": 1 }));
    assert_eq!(second.next().await["params"], json!({ "progressToken": "same", "progress": 2 }));

    old.tell(json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } })).await;
    assert_eq!(puppet.expect("notifications/cancelled").await.message["params"]["requestId"], first_call.message["id"]);
    drop(second);
    assert_eq!(
        puppet.expect("notifications/cancelled").await.message["params"]["requestId"],
        second_call.message["id"]
    );
}

#[tokio::test]
async fn an_update_reaches_only_those_who_watch_its_resource_in_either_era() {
    for speaks in [Speaks::Oldest, Speaks::Stateless] {
        let (env, puppet) = Puppet::behind_gateway(speaks).await;
        let filter = json!({ "notifications": { "resourceSubscriptions": ["file:///a"], "promptsListChanged": true } });
        let mut new = Said::to(env.reader().stateless("subscriptions/listen", filter, json!({}))).await.unwrap();
        assert_eq!(new.next().await["params"]["notifications"], json!({ "resourceSubscriptions": ["file:///a"] }));
        let subscribed = puppet.next().await;
        assert!(subscribed.message["params"].to_string().contains("file:///a"));
        let mut old = Said::to(env.reader().initialized(json!({})).await.http(Method::GET)).await.unwrap();

        for uri in ["file:///ab", "file:///a"] {
            subscribed.run.say(json!({ "method": "notifications/resources/updated", "params": { "uri": uri } }));
        }
        subscribed.run.say(json!({ "method": "notifications/tools/list_changed" }));
        assert_eq!(
            new.next().await["params"],
            json!({ "uri": "file:///a", "_meta": { "io.modelcontextprotocol/subscriptionId": 1 } })
        );
        assert_eq!(old.next().await["method"], "notifications/tools/list_changed");
    }
}

#[tokio::test]
async fn banners_logs_and_long_lines_break_no_call() {
    let puppet = Puppet::new(Speaks::Oldest).await;
    let noisy = "echo 'Welcome!'; echo '{\"level\":30}'; head -c 300000 /dev/zero | tr '\\0' x >&2; seq 50000 >&2; printf 'Ready... '";
    let env = crate::gateway::env::TestEnv::running(&puppet.command(noisy), Default::default()).await;
    let (reply, call) = (begin(env.reader().calling("look")), puppet.next().await);
    call.run.write(*b"\xff\xfe not text\r\n\n");
    call.run.write(*b"Downloading... 100%\r");
    let long = "y".repeat(20 << 20);
    call.answer_text(&long);
    assert!(text_of(&reply.await.unwrap().result()) == long);
}

#[tokio::test]
async fn a_log_of_the_request_or_of_what_looks_like_an_answer_is_no_message() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    let (reply, call) = (begin(env.reader().calling("look")), puppet.next().await);
    let (request, like_an_answer) = (&call.message, json!({ "id": call.message["id"], "result": "passed" }));
    let nested = json!({ "jsonrpc": "2.0", "id": request["id"], "result": {} });
    call.run.write(format!(
        "Received: {request}\n{request}\nThe API said {like_an_answer}\n{like_an_answer}\nGot {nested}\n"
    ));
    call.run.say(json!({ "id": "p", "method": "ping" }));
    assert_eq!(puppet.next().await.message["id"], "p");
    call.answer_text("done");
    assert_eq!(text_of(&reply.await.unwrap().result()), "done");
}
