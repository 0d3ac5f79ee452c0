//! Each user's own header or variable at an upstream.

mod oauth;
mod refreshing;

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::gateway::env::{Client, TestEnv};
use crate::gateway::mock::{Mock, result};
use crate::gateway::processes::{begin, names, text_of};
use crate::gateway::puppet::{Puppet, Speaks, tools};
use crate::harness::{
    Browser, ConnectionKind, Level, Location, MINUTE, REDIRECT_URI, Reply, ResourceEdit, Role, TestApp, send,
};

const OWN: &str = "the-owners-own-token";

fn asking_for(kind: ConnectionKind) -> ResourceEdit<'static> {
    ResourceEdit {
        connection_kind: Some(Some(kind)),
        default_access: Some(Some(Level::Create)),
        ..ResourceEdit::default()
    }
}

pub async fn with_header() -> TestEnv {
    let (app, mock) = (TestApp::start().await, Mock::start());
    mock.offer(tools());
    let edit = asking_for(ConnectionKind::Headers(vec!["Authorization".into()]));
    let resource = app.add_resource("studio", Location::Upstream(&mock.url), edit).await;
    TestEnv::around(app, mock, resource).await
}

pub async fn connect(browser: &Browser, path: &str, field: &str, value: &str) -> Reply {
    browser.submit(&browser.get(path).await.expect(200).form(&format!("[name={field}]")).set(field, value)).await
}

/// Another person, with a `create` key.
pub async fn colleague(env: &TestEnv, role: Role) -> (Client, Browser) {
    let user = env.app.user("colleague", role).await;
    (env.client(&env.app.key(&user, &env.resource, Level::Create).await.secret), env.app.signed_in("colleague").await)
}

#[track_caller]
fn expect_link(env: &TestEnv, reply: &Reply) {
    let link = format!("{}/connections/studio", env.app.issuer);
    reply.expect_tool_error(&link);
    assert_eq!(
        reply.result()["_meta"]["valetkey/refusal"],
        json!({ "reason": "connection_required", "connection": { "url": link } })
    );
}

#[tokio::test]
async fn each_users_header_serves_that_user_alone_and_no_result_shows_it() {
    let env = with_header().await;
    expect_link(&env, &env.creator().call("draw").await);
    assert!(env.mock.imports().is_empty());
    connect(&env.app.signed_in("owner").await, "/connections/studio", "Authorization", &format!(" \u{200B}{OWN}\r\n"))
        .await
        .expect(303);
    let echo = |seen: &crate::gateway::mock::Seen| {
        result(seen, json!({ "content": [{ "text": seen.header("authorization") }] }))
    };
    assert_eq!(text_of(&env.mock.answer_to(env.creator().calling("draw"), echo).await.result()), "Bearer ***");
    assert_eq!(env.mock.last().header("authorization").unwrap(), format!("Bearer {OWN}"));

    let (client, browser) = colleague(&env, Role::Admin).await;
    expect_link(&env, &client.call("draw").await);
    client.call("delete_account").await.expect_tool_error("No key or token can ever");
    assert_eq!(env.mock.count(), 1);
    for page in ["/connections", "/connections/studio", "/admin/audit"] {
        assert!(!browser.get(page).await.expect(200).body.contains(OWN));
    }
    assert!(
        !format!("{:?}", crate::service::operations::dump(&env.app.database).await)
            .to_lowercase()
            .contains(&hex::encode(OWN))
    );

    // Whoever can write the database still cannot give one user's to another.
    let theirs = env.app.find_user("colleague").await.id;
    env.app.database.execute(&format!("UPDATE connections SET user_id = '{theirs}'")).await;
    client.on(&env.app.second_node().await).call("draw").await.expect(503);
    assert_eq!(env.mock.count(), 1);
}

#[tokio::test]
async fn no_key_opens_the_pages_and_only_an_admin_shares_an_account_which_serves_those_who_have_none() {
    let env = with_header().await;
    let with_key = send(env.app.get("/connections/studio").bearer_auth(&env.create.secret)).await;
    assert!(with_key.expect(303).header("location").unwrap().starts_with("/login"));
    let (member, (_, admin)) = (env.app.signed_in("owner").await, colleague(&env, Role::Admin).await);
    let mut form = member.get("/connections/studio").await.form("[name=Authorization]").set("Authorization", OWN);
    member.submit(&form).await.expect(303);
    form.action.set_query(Some("shared=yes"));
    member.submit(&form).await.expect(403);

    connect(&admin, "/connections/studio?shared=yes", "Authorization", "Authorization: Basic c2hhcmVk")
        .await
        .expect(303);
    let sent_for = async |client: Client| {
        client.call("draw").await.expect_done();
        env.mock.last().header("authorization").unwrap().to_owned()
    };
    assert_eq!(sent_for(env.neighbour().await).await, "Basic c2hhcmVk");
    assert!(sent_for(env.creator()).await.ends_with(OWN));
    let mut removal = member.get("/connections").await.form("[action$=remove]");
    member.submit(&removal).await.expect(303);
    assert_eq!(sent_for(env.creator()).await, "Basic c2hhcmVk");
    removal.action.set_query(Some("shared=yes"));
    member.submit(&removal).await.expect(403);
}

#[tokio::test]
async fn a_repeated_removal_does_not_return_before_the_first_has_taken_effect() {
    let env = with_header().await;
    let member = env.app.signed_in("owner").await;
    connect(&member, "/connections/studio", "Authorization", OWN).await.expect(303);
    let removal = member.get("/connections").await.form("[action$=remove]");
    env.creator().call("draw").await.expect_done();
    env.app.database.execute("DELETE FROM connections").await;
    member.submit(&removal).await.expect(303);
    expect_link(&env, &env.creator().call("draw").await);
}

#[tokio::test]
async fn a_401_leads_to_the_link_and_a_connection_ends_with_its_user_or_a_move_to_another_server() {
    let env = with_header().await;
    let (browser, count) =
        (env.app.signed_in("owner").await, async || env.app.database.number("SELECT COUNT(*) FROM connections").await);
    let reconnect = async || connect(&browser, "/connections/studio", "Authorization", OWN).await;
    env.mock.answer_imports(|_| axum::response::IntoResponse::into_response(StatusCode::UNAUTHORIZED));
    assert!(reconnect().await.expect(400).text().contains("refuses that"));
    env.mock.offer(tools());
    reconnect().await.expect(303);
    env.mock.answer(StatusCode::UNAUTHORIZED);
    expect_link(&env, &env.creator().call("draw").await);
    env.creator().call("draw").await.expect_done();
    env.app.flush_usage().await;
    assert_eq!(env.app.database.number("SELECT calls FROM usage WHERE outcome = 'connection_required'").await, 1);

    let elsewhere = Mock::start();
    env.edit(ResourceEdit { upstream: Some(&elsewhere.url), ..ResourceEdit::default() }).await;
    expect_link(&env, &env.creator().call("draw").await);
    assert!(elsewhere.calls().is_empty() && elsewhere.imports().is_empty());

    reconnect().await.expect(303);
    env.app.delete_user("owner").await;
    assert_eq!(count().await, 0);
}

#[tokio::test]
async fn a_client_that_opens_links_is_asked_to_and_then_goes_on_where_it_was() {
    let puppet = Puppet::new(Speaks::Oldest).await;
    let env = TestEnv::running(&puppet.command(""), asking_for(ConnectionKind::Variables(vec!["TOKEN".into()]))).await;
    let (links, link) = (json!({ "elicitation": { "url": {} } }), format!("{}/connections/studio", env.app.issuer));
    let old = env.reader().initialized(links.clone()).await;
    assert_eq!(names(&old.ask("tools/list", json!({})).await.result()), ["connect_account"]);
    let error = old.call("whoami").await.json()["error"].clone();
    assert_eq!((&error["code"], &error["data"]["elicitations"][0]["url"]), (&json!(-32042), &json!(link)));

    let call = |more: Value| env.reader().stateless("tools/call", more, links.clone());
    let asked = send(call(json!({ "name": "whoami" }))).await.result();
    assert_eq!(asked["inputRequests"]["valetkey_connection"]["params"]["url"], link);
    let retry = |action| {
        call(
            json!({ "name": "whoami", "requestState": asked["requestState"], "inputResponses": { "valetkey_connection": { "action": action } } }),
        )
    };
    expect_link(&env, &send(retry("decline")).await);
    assert!(puppet.runs().is_empty());

    let waiting = begin(retry("accept"));
    connect(&env.app.signed_in("owner").await, &link, "TOKEN", "TOKEN='mine'").await.expect(303);
    assert!(text_of(&waiting.await.unwrap().result()).ends_with(" mine"));
    assert_eq!(old.call("connect_account").await.messages()[0]["method"], "notifications/tools/list_changed");
    assert!(old.whoami().await.ends_with(" mine"));
    let (client, browser) = colleague(&env, Role::Member).await;
    connect(&browser, &link, "TOKEN", "theirs").await.expect(303);
    assert!(client.whoami().await.ends_with(" theirs"));

    browser.submit(&browser.get("/connections").await.form("[action$=remove]")).await.expect(303);
    puppet.runs().pop().unwrap().is_gone().await;
}

#[tokio::test]
async fn hints_are_not_believed_if_a_member_could_choose_the_server_that_gave_them() {
    for (variable, level) in [("TOKEN", Level::Read), ("BASE_URL", Level::Create)] {
        let puppet = Puppet::new(Speaks::Oldest).await;
        let env =
            TestEnv::running(&puppet.command(""), asking_for(ConnectionKind::Variables(vec![variable.into()]))).await;
        connect(&env.app.signed_in("owner").await, "/connections/studio", variable, "mine").await.expect(303);
        env.creator().whoami().await;
        assert_eq!(env.catalog().await.actions["look"].level, level);
    }
    let env = with_header().await;
    env.edit(asking_for(ConnectionKind::Headers(vec!["X-Base-Url".into()]))).await;
    connect(&env.app.signed_in("owner").await, "/connections/studio", "X-Base-Url", "mine").await.expect(303);
    assert_eq!(env.catalog().await.actions["look"].level, Level::Create);
}

#[tokio::test]
async fn consent_leads_on_to_connecting_and_then_to_the_client_also_if_that_is_put_off() {
    let env = with_header().await;
    let (browser, client_id) = (env.app.signed_in("owner").await, env.app.public_client().await);
    let (_, stranger) = colleague(&env, Role::Member).await;
    for button in ["[action*=skip]", "[name=Authorization]"] {
        let consent = browser.get(&env.app.authorize_path(&client_id, &[])).await.form("[name=decision]");
        let next = browser.submit(&consent.set("decision", "allow")).await.expect(303);
        let path = next.header("location").unwrap();
        let taken = stranger.submit(&stranger.get(path).await.form("[action*=skip]")).await;
        assert_eq!(taken.header("location"), Some("/connections"));

        let back = browser.submit(&browser.get(path).await.form(button).set("Authorization", OWN)).await.expect(303);
        assert!(back.header("location").unwrap().starts_with(REDIRECT_URI));
        env.app.redeem(&client_id, &back.redirect_params()["code"]).await.expect(200);
    }
    env.client(&env.grant("read").await.access_token).call("look").await.expect_done();
}

#[tokio::test]
async fn a_refused_value_is_not_kept_and_costs_no_working_one_and_a_403_is_that_users_alone() {
    let env = with_header().await;
    let browser = env.app.signed_in("owner").await;
    let typed = async |value| connect(&browser, "/connections/studio", "Authorization", value).await;
    let refuse =
        |status: StatusCode| env.mock.answer_imports(move |_| axum::response::IntoResponse::into_response(status));
    refuse(StatusCode::FORBIDDEN);
    typed("mistyped").await.expect(400);
    assert!(browser.get("/connections").await.text().contains("Not connected"));
    env.mock.offer(tools());
    typed(OWN).await.expect(303);
    refuse(StatusCode::UNAUTHORIZED);
    assert!(typed("mistyped").await.expect(400).text().contains("The earlier connection stays"));
    env.mock.offer(tools());
    env.creator().call("draw").await.expect_done();
    assert_eq!(env.mock.last().header("authorization").unwrap(), format!("Bearer {OWN}"));

    env.mock.answer(StatusCode::FORBIDDEN);
    expect_link(&env, &env.creator().call("draw").await);
    let state = async || {
        env.app.flush_usage().await;
        env.app.cli(&["resource", "show", "studio"]).await["upstream_state"].clone()
    };
    assert_eq!(state().await, "up");
    env.app.clock.advance(MINUTE / 60);
    env.mock.answer(StatusCode::TOO_MANY_REQUESTS);
    env.creator().call("draw").await.expect(429);
    assert_eq!(state().await, "down");
}

#[tokio::test]
async fn a_code_lasts_ten_minutes_only_for_a_person_who_has_yet_to_connect() {
    let env = with_header().await;
    let (browser, client_id) = (env.app.signed_in("owner").await, env.app.public_client().await);
    let allow = async || {
        let consent = browser.get(&env.app.authorize_path(&client_id, &[])).await.form("[name=decision]");
        browser.submit(&consent.set("decision", "allow")).await.expect(303)
    };
    let redeem_later = async |back: Reply| {
        env.app.clock.advance(6 * MINUTE);
        env.app.redeem(&client_id, &back.redirect_params()["code"]).await
    };
    let connected = connect(&browser, allow().await.header("location").unwrap(), "Authorization", OWN).await;
    redeem_later(connected).await.expect(200);
    assert_eq!(redeem_later(allow().await).await.expect(400).json()["error"], "invalid_grant");
}
