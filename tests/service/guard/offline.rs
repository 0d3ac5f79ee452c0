//! The offline mode, with tokens that valetkey issued.

use std::time::Duration;

use valetkey::guard::{Call, Error, Guard};

use super::{METADATA, Protected, Studio, expect_invalid_token, expect_outage, outcome};
use crate::harness::{Algorithm, Level, ResourceEdit, TestKey};

const ACTIONS: &[(&str, &str)] =
    &[("list_media", "read"), ("draw_image", "create"), ("publish", "create films:publish")];

impl Studio {
    fn offline_guard(&self) -> Guard {
        Guard::offline(&self.app.issuer, &self.resource.uri, ACTIONS).unwrap()
    }

    async fn exchange(&self, key: &TestKey) -> String {
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("subject_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("subject_token", &key.secret),
        ];
        self.app.token(&form).await.expect(200).json()["access_token"].as_str().unwrap().into()
    }
}

#[tokio::test]
async fn both_algorithms_verify_even_when_the_key_is_newer_than_the_cache() {
    let studio = Studio::start().await;
    let (server, key) = (Protected::by(studio.offline_guard()).await, studio.key(Level::Read).await);
    for algorithm in [Algorithm::Es256, Algorithm::Rs256] {
        let edit = ResourceEdit { algorithm: Some(algorithm), ..ResourceEdit::default() };
        studio.app.edit_resource("studio", edit).await;
        let token = studio.exchange(&key).await;
        assert_eq!(format!("{:?}", jsonwebtoken::decode_header(&token).unwrap().alg), algorithm.as_str());
        let identity = server.caller(&token).await.identity().clone();
        assert_eq!((&identity.subject, &identity.credential_id), (&studio.owner.id, &key.id));
    }
}

#[tokio::test]
async fn a_key_and_another_resources_token_are_refused() {
    let studio = Studio::start().await;
    let server = Protected::by(studio.offline_guard()).await;
    let reply = server.open(&studio.key(Level::Read).await.secret).await;
    expect_invalid_token(&reply, "invalid_credential");
    assert!(reply.body.contains("Exchange the key"), "{}", reply.body);

    let foreign = studio.app.key(&studio.owner, &studio.app.resource("other").await, Level::Create).await;
    expect_invalid_token(&server.open(&studio.exchange(&foreign).await).await, "wrong_audience");
}

#[tokio::test]
async fn only_listed_actions_pass_and_only_with_their_scope() {
    let studio = Studio::start().await;
    let server = Protected::by(studio.offline_guard()).await;
    let (reader, creator) = (studio.token("read").await, studio.token("create").await);
    let exchanged = studio.exchange(&studio.key(Level::Read).await).await;
    for (token, action, expected) in [
        (&reader, "list_media", "allowed"),
        (&creator, "draw_image", "allowed"),
        (&creator, "list_films", "unknown_action"),
        (&creator, "delete_account", "blocked_action"),
        (&exchanged, "draw_image", "insufficient_scope"),
    ] {
        assert_eq!(server.tool(token, action).await.expect(200).body, expected, "{action}");
    }
    for (token, action, scope) in
        [(&reader, "draw_image", "read create"), (&creator, "publish", "read create films:publish")]
    {
        let challenge = format!(r#"Bearer error="insufficient_scope", scope="{scope}", {METADATA}"#);
        assert_eq!(server.tool(token, action).await.expect(403).header("www-authenticate").unwrap(), challenge);
    }
    let tools = vec!["draw_image", "list_media", "delete_account"];
    assert_eq!(server.caller(&reader).await.filter(tools, |name| name).await.unwrap(), ["list_media"]);
}

#[tokio::test]
async fn nothing_can_be_spent() {
    let studio = Studio::start().await;
    let guard = studio.offline_guard();
    let caller = Protected::by(guard.clone()).await.caller(&studio.token("create").await).await;
    for call in [Call::new("draw_image").cost("Image", 1), Call::new("draw_image").max_price(1)] {
        assert_eq!(outcome(caller.check(&call).await), "needs_check_api");
        assert_eq!(outcome(caller.quote(&call).await), "needs_check_api");
    }
    assert!(matches!(guard.release("chg_1").await, Err(Error::Config(_))));
}

#[tokio::test]
async fn a_token_outlives_its_revocation_and_the_issuer_but_needs_keys_once() {
    let studio = Studio::start().await;
    let (warm, cold) = (Protected::by(studio.offline_guard()).await, Protected::by(studio.offline_guard()).await);
    let key = studio.key(Level::Read).await;
    let token = studio.exchange(&key).await;
    studio.revoke(&key).await;
    warm.open(&token).await.expect(200);

    studio.app.database.execute("ALTER TABLE changes RENAME TO away").await;
    tokio::time::sleep(Duration::from_millis(300)).await;
    warm.open(&token).await.expect(200);
    expect_outage(&cold.open(&token).await);
}

#[tokio::test]
async fn a_dispatcher_is_read_without_valetkey_too() {
    let studio = Studio::start().await;
    let actions = [("call_tool", "read"), ("list_media", "read"), ("draw_image", "create")];
    let server = Protected::by(Guard::offline(&studio.app.issuer, &studio.resource.uri, &actions).unwrap()).await;
    let caller = server.caller(&studio.token("read").await).await;
    for (tool, expected) in [
        ("list_media", "allowed"),
        ("draw_image", "insufficient_scope"),
        ("other", "unknown_action"),
        ("delete_account", "blocked_action"),
    ] {
        let call = Call::new("call_tool").arguments(format!(r#"{{"name":"{tool}"}}"#));
        assert_eq!(outcome(caller.check(&call).await), expected);
    }
}
