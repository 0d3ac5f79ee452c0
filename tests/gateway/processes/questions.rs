//! A server's own requests, which must reach the caller whose call they belong to.

use serde_json::{Value, json};

use super::{Said, begin, text_of};
use crate::gateway::env::Client;
use crate::gateway::puppet::{Heard, Puppet, Speaks};
use crate::harness::send;

fn forms() -> Value {
    json!({ "elicitation": {} })
}

fn ask(call: &Heard, text: &str) {
    call.run.say(json!({ "id": text, "method": "elicitation/create", "params": { "message": text } }));
}

fn retry(client: &Client, tool: &str, asked: &Value) -> reqwest::RequestBuilder {
    let responses = json!({ "question": { "action": "accept" } });
    client.stateless(
        "tools/call",
        json!({ "name": tool, "requestState": asked["requestState"], "inputResponses": responses }),
        forms(),
    )
}

#[tokio::test]
async fn a_session_and_its_answers_work_on_any_node() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    let other_node = env.app.second_node().await;
    let client = env.creator().initialized(forms()).await;
    assert_ne!(client.whoami().await, client.on(&other_node).whoami().await);

    let (said, call) = (Said::to(client.on(&other_node).calling("draw")), puppet.next().await);
    ask(&call, "style");
    let mut said = said.await.unwrap();
    let question = said.next().await;
    assert_eq!(question["params"]["message"], "style");
    client.tell(json!({ "id": question["id"], "result": { "action": "accept" } })).await;
    assert_eq!(
        puppet.next().await.message,
        json!({ "jsonrpc": "2.0", "id": "style", "result": { "action": "accept" } })
    );
    call.answer_text("drawn");
    assert_eq!(text_of(&said.next().await["result"]), "drawn");
}

#[tokio::test]
async fn a_retry_goes_on_with_the_same_call_on_any_node_once_and_only_for_its_own_credential_and_tool() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    let other_node = env.app.second_node().await;
    for client in [env.creator(), env.creator().on(&other_node)] {
        let (reply, call) =
            (begin(env.creator().stateless("tools/call", json!({ "name": "look" }), forms())), puppet.next().await);
        ask(&call, "style");
        let asked = reply.await.unwrap().result();
        assert_eq!(asked["inputRequests"]["question"]["params"]["message"], "style");
        for (thief, tool) in [(&env.reader(), "look"), (&client, "draw")] {
            send(retry(thief, tool, &asked)).await.expect_refusal(200, -32602, "another call");
        }
        let reply = begin(retry(&client, "look", &asked));
        assert_eq!(puppet.next().await.message["result"]["action"], "accept");
        call.answer_text("seen");
        assert_eq!(text_of(&reply.await.unwrap().result()), "seen");
        send(retry(&client, "look", &asked)).await.expect_refusal(200, -32602, "used already");
    }
}

#[tokio::test]
async fn an_older_caller_is_asked_what_a_stateless_server_wants_to_know() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Stateless).await;
    let requests = json!({ "k": { "method": "sampling/createMessage", "params": { "maxTokens": 5 } } });
    let unfinished = json!({ "resultType": "input_required", "inputRequests": requests, "requestState": "s" });
    let client = env.reader().initialized(json!({ "sampling": {} })).await;
    let said = Said::to(client.calling("look"));
    puppet.next().await.answer(unfinished.clone());
    let mut said = said.await.unwrap();
    client.tell(json!({ "id": said.next().await["id"], "result": { "model": "m" } })).await;
    let again = puppet.expect("tools/call").await;
    let params = &again.message["params"];
    assert_eq!((&params["requestState"], &params["inputResponses"]), (&json!("s"), &json!({ "k": { "model": "m" } })));
    again.answer_text("seen");
    assert_eq!(text_of(&said.next().await["result"]), "seen");

    let unable = begin(env.reader().calling("look"));
    puppet.next().await.answer(unfinished);
    unable.await.unwrap().expect_refusal(200, -32601, "does not answer");
}

#[tokio::test]
async fn another_credentials_call_gets_neither_the_question_nor_the_log_and_cannot_answer() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    let (creator, reader) = (env.creator().initialized(forms()).await, env.reader().initialized(forms()).await);
    let (said, drawing) = (Said::to(creator.calling("draw")), puppet.next().await);
    let (looked, looking) = (begin(reader.calling("look")), puppet.next().await);
    drawing.run.say(json!({ "method": "notifications/message", "params": { "level": "info", "data": "drawing" } }));
    ask(&drawing, "overwrite");
    looking.answer_text("seen");
    assert_eq!(looked.await.unwrap().messages().len(), 1);

    let accept = |id: &Value, action: &str| json!({ "id": id, "result": { "action": action } });
    let mut said = said.await.unwrap();
    let id = said.next().await["id"].clone();
    reader.tell(accept(&id, "accept")).await;
    creator.tell(accept(&id, "decline")).await;
    assert_eq!(puppet.next().await.message["result"]["action"], "decline");
}

#[tokio::test]
async fn a_held_question_does_not_fall_to_the_other_caller_when_its_own_leaves() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    let (creator, reader) = (env.creator().initialized(forms()).await, env.reader().initialized(forms()).await);
    let (_drawn, drawing) = (begin(creator.calling("draw")), puppet.next().await);
    let (looked, looking) = (begin(reader.calling("look")), puppet.next().await);
    ask(&drawing, "overwrite");
    drawing.run.say(json!({ "id": "p", "method": "ping" }));
    assert_eq!(puppet.next().await.message["id"], "p");
    creator.tell(json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } })).await;
    puppet.expect("notifications/cancelled").await;
    assert!(puppet.next().await.message["error"].is_object());
    looking.answer_text("seen");
    assert_eq!(looked.await.unwrap().messages().len(), 1);
}

#[tokio::test]
async fn a_question_of_a_call_that_was_cancelled_goes_to_no_other_credential() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    let (creator, reader) = (env.creator().initialized(forms()).await, env.reader().initialized(forms()).await);
    let (_drawn, drawing) = (begin(creator.calling("draw")), puppet.next().await);
    let (looked, looking) = (begin(reader.calling("look")), puppet.next().await);
    creator.tell(json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } })).await;
    puppet.expect("notifications/cancelled").await;
    ask(&drawing, "overwrite");
    assert!(puppet.next().await.message["error"].is_object());
    looking.answer_text("seen");
    assert_eq!(looked.await.unwrap().messages().len(), 1);
}

#[tokio::test]
async fn the_reply_reaches_the_server_although_the_question_was_put_to_another_call_of_the_client_that_has_ended() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    for is_stateless in [false, true] {
        let client = if is_stateless { env.creator() } else { env.creator().initialized(forms()).await };
        let calling = |id: u8| match is_stateless {
            true => client.stateless("tools/call", json!({ "name": "look" }), forms()),
            false => client.raw(
                json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": "look" } }).to_string(),
            ),
        };
        let (mut first, first_call) = (Said::to(calling(1)), puppet.next().await);
        let (mut second, second_call) = (Said::to(calling(2)), puppet.next().await);
        ask(&first_call, "style");
        // Whichever got the question is taken for the wrong guess.
        let (mut said, guessed, asking, other) = tokio::select! {
            said = &mut first => (said.unwrap(), first_call, second_call, second),
            said = &mut second => (said.unwrap(), second_call, first_call, first),
        };
        let question = said.next().await;
        guessed.answer_text("the other");
        guessed.run.say(json!({ "id": "p", "method": "ping" }));
        assert_eq!(puppet.next().await.message["id"], "p");
        if is_stateless {
            assert_eq!(text_of(&send(retry(&client, "look", &question["result"])).await.result()), "the other");
        } else {
            assert_eq!(text_of(&said.next().await["result"]), "the other");
            client.tell(json!({ "id": question["id"], "result": { "action": "accept" } })).await;
        }
        assert_eq!(puppet.next().await.message["result"]["action"], "accept");
        asking.answer_text("asked");
        assert_eq!(text_of(&other.await.unwrap().next().await["result"]), "asked");
    }
}

#[tokio::test]
async fn a_question_that_its_call_has_left_open_does_not_send_another_calls_to_another_credential() {
    let (env, puppet) = Puppet::behind_gateway(Speaks::Oldest).await;
    let (creator, reader) = (env.creator().initialized(forms()).await, env.reader().initialized(forms()).await);
    let second_session = env.creator().initialized(forms()).await;
    let (mut first, first_call) = (Said::to(creator.calling("draw")), puppet.next().await);
    let (mut second, second_call) = (Said::to(second_session.calling("draw")), puppet.next().await);
    ask(&first_call, "left open");
    let (_asked, ended, drawing, drawn) = tokio::select! {
        said = &mut first => (said, first_call, second_call, second),
        said = &mut second => (said, second_call, first_call, first),
    };
    ended.answer_text("no answer needed");
    let (looked, looking) = (begin(reader.calling("look")), puppet.next().await);
    ask(&drawing, "overwrite");
    looking.answer_text("seen");
    assert_eq!(looked.await.unwrap().messages().len(), 1);
    assert_eq!(drawn.await.unwrap().next().await["params"]["message"], "overwrite");
}
