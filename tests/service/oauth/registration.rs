//! Clients that register themselves.

mod editing;
mod management;

use futures_util::future::join_all;
use serde_json::json;

use super::support::{DEVICE_GRANT, Tokens, World, expect_error_page, expect_retry_later, public, text};
use crate::harness::{
    ClientAuth, DAY, Level, MINUTE, NEVER_GRANTED_KEPT, NewClient, REDIRECT_URI, Setup, TestApp, send,
};

#[tokio::test]
async fn what_is_empty_or_unknown_is_ignored_and_what_is_unset_is_omitted() {
    let app = TestApp::start().await;
    let untidy = json!({
        "redirect_uris": [REDIRECT_URI, "", null, REDIRECT_URI], "token_endpoint_auth_method": "none", "client_name": 7,
        "contacts": null, "client_uri": "", "grant_types": null, "jwks_uri": "", "jwks": null, "scope": "",
        "application_type": "web", "logo_uri": "not a URL", "software_statement": {"a": 1}, "client_id": "my-choice",
    });
    for body in [untidy.to_string(), format!("\u{FEFF}{untidy:#}\r\n")] {
        let reply = send(app.post("/register").body(body)).await.expect(201);
        let client = reply.json();
        assert_eq!(reply.header("cache-control"), Some("no-store"));
        assert!(client.as_object().unwrap().values().all(|value| !value.is_null() && value != ""), "{client}");
        assert_eq!(client["redirect_uris"], json!([REDIRECT_URI]));
        assert_eq!(client["grant_types"], json!(["authorization_code", "refresh_token"]));
        assert_eq!(client.get("client_secret"), None);
        assert_ne!(client["client_id"], "my-choice");
    }
}

#[tokio::test]
async fn look_alike_registrations_get_url_safe_ids_and_secrets_of_their_own() {
    let app = TestApp::start().await;
    for method in [json!(null), json!("client_secret_basic"), json!("client_secret_post")] {
        let metadata = public(json!({"token_endpoint_auth_method": method}));
        let (one, other) = (app.register(metadata.clone()).await.json(), app.register(metadata).await.json());
        for member in ["client_id", "client_secret"] {
            assert_ne!(one[member], other[member]);
            assert!(text(&one[member]).chars().all(|c| c.is_ascii_alphanumeric() || c == '_'), "{one}");
        }
        assert_eq!(one["token_endpoint_auth_method"], method.as_str().unwrap_or("client_secret_basic"));
        assert_eq!(one["client_secret_expires_at"], 0);
    }
}

#[tokio::test]
async fn grant_types_that_are_not_offered_are_dropped() {
    let world = World::start().await;
    let asked = ["authorization_code", "urn:ietf:params:oauth:grant-type:jwt-bearer", "implicit", "client_credentials"];
    let client =
        world.register(json!({"redirect_uris": [REDIRECT_URI], "grant_types": asked})).await.expect(201).json();
    assert_eq!(client["grant_types"], json!(["authorization_code"]));
    let (id, secret) = (text(&client["client_id"]), text(&client["client_secret"]));
    let as_machine =
        world.token(&[("grant_type", "client_credentials"), ("client_id", &id), ("client_secret", &secret)]).await;
    as_machine.expect_error(400, "unauthorized_client", "not a machine client");

    for nothing_usable in [json!(["client_credentials"]), json!(["refresh_token", "password"])] {
        let refused = world.register(public(json!({"grant_types": nothing_usable}))).await;
        refused.expect_error(400, "invalid_client_metadata", "grant_types");
    }
}

#[tokio::test]
async fn a_barred_redirect_is_dropped_from_a_list_and_refused_alone() {
    let app = TestApp::start().await;
    let good =
        ["cursor://anysphere.cursor-mcp/oauth/callback", "https://chat.example.org/cb", "http://localhost:8787/cb"];
    let barred = [
        "JaVaScRiPt:alert(1)",
        "data:text/html,x",
        "VBScript:x",
        "file:///etc/hosts",
        "blob:https://a.example/1",
        "http://localhost.evil.example/",
        "http://localhost:1@evil.example/",
        "https://a.example/#part",
        "/callback",
    ];
    let mixed = app.register(public(json!({"redirect_uris": ([&barred[..], &good].concat())}))).await.expect(201);
    assert_eq!(mixed.json()["redirect_uris"], json!(good));
    for uri in barred {
        let refused = app.register(public(json!({"redirect_uris": [uri]}))).await;
        refused.expect_error(400, "invalid_redirect_uri", "a redirect URI");
    }
}

#[tokio::test]
async fn unusable_metadata_is_refused_with_the_cause() {
    let app = TestApp::start().await;
    let many: Vec<_> = (0..51).map(|number| format!("https://app.example/{number}")).collect();
    for (uris, cause) in [(json!(null), "missing"), (json!([]), "missing"), (json!(7), "list"), (json!(many), "50")] {
        app.register(public(json!({"redirect_uris": uris}))).await.expect_error(400, "invalid_redirect_uri", cause);
    }
    let with_keys = |jwks, uri| json!({"token_endpoint_auth_method": "private_key_jwt", "jwks": jwks, "jwks_uri": uri});
    for (changes, cause) in [
        (json!({"token_endpoint_auth_method": "tls_client_auth"}), "token_endpoint_auth_method"),
        (with_keys(json!(null), None), "needs jwks"),
        (with_keys(json!(null), Some("jwks.json")), "https"),
        (with_keys(json!({"keys": []}), Some("jwks.json")), "both"),
        (with_keys(json!({"keys": vec![json!({"": 0}); 33]}), None), "at most 32 keys"),
        (with_keys(json!({"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}), None), "public keys only"),
        (
            with_keys(json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "x": "AA", "d": "AA"}]}), None),
            "public keys only",
        ),
        (with_keys(json!({"keys": [{"kty": "EC", "crv": "P-384", "x": "AA", "y": "AA"}]}), None), "P-256"),
    ] {
        app.register(public(changes)).await.expect_error(400, "invalid_client_metadata", cause);
    }
    for (body, cause) in [("", "JSON"), ("[]", "object"), ("a=b", "JSON"), (r#"{"a": 1, "a": 2}"#, "duplicate")] {
        send(app.post("/register").body(body)).await.expect_error(400, "invalid_client_metadata", cause);
    }
}

#[tokio::test]
async fn plain_http_needs_its_origin_listed_at_registration_and_at_authorization() {
    let world = World::start().await;
    let lan = "http://flows.home.arpa:5678/callback";
    let metadata = public(json!({"redirect_uris": [lan]}));
    world.register(metadata.clone()).await.expect_error(400, "invalid_redirect_uri", "http_redirect_origins");
    let dropped = world.registered(public(json!({"redirect_uris": [lan, REDIRECT_URI]}))).await;
    expect_error_page(&world.authorize(&dropped, &[("redirect_uri", lan)]).await, "http_redirect_origins");

    world.set("http_redirect_origins", "http://flows.home.arpa:5678").await;
    let client = world.registered(metadata).await;
    world.tokens_for(&client, &[("redirect_uri", lan)]).await;
    world.set("http_redirect_origins", "").await;
    expect_error_page(&world.authorize(&client, &[("redirect_uri", lan)]).await, "http_redirect_origins");
}

#[tokio::test]
async fn listed_registration_admits_only_the_listed_hosts() {
    let world = World::start().await;
    world.set("registration_hosts", "Chat.Example, cursor:").await;
    world.set("registration", "listed").await;
    let uris = ["https://chat.example/cb", "cursor://app/cb", "https://chat.example.evil.example/cb", REDIRECT_URI];
    let client = world.register(public(json!({"redirect_uris": uris}))).await.expect(201).json();
    assert_eq!(client["redirect_uris"], json!(uris[..2]));
    world.tokens_for(&text(&client["client_id"]), &[("redirect_uri", uris[0])]).await;
    world.register(public(json!({}))).await.expect_error(400, "invalid_redirect_uri", "registration_hosts");
    // It binds clients that registered before, too.
    expect_error_page(&world.authorize(&world.client, &[]).await, "registration_hosts");
}

#[tokio::test]
async fn the_device_grant_is_no_way_round_the_listed_hosts() {
    let world = World::start().await;
    let metadata = public(json!({"grant_types": ["authorization_code", DEVICE_GRANT]}));
    let earlier = world.registered(metadata.clone()).await;
    world.set("registration_hosts", "127.0.0.1").await;
    world.set("registration", "listed").await;
    let later = world.register(metadata).await.expect(201).json();
    assert_eq!(later["grant_types"], json!(["authorization_code"]));
    let only_device = world.register(public(json!({"grant_types": [DEVICE_GRANT]}))).await;
    only_device.expect_error(400, "invalid_redirect_uri", "registration_hosts");

    let begin = |id: &str| send(world.post("/device_authorization").form(&[("client_id", id)]));
    for client in [earlier, text(&later["client_id"])] {
        begin(&client).await.expect_error(400, "unauthorized_client", "registration is listed");
    }
    let new = NewClient {
        name: "terminal",
        auth: ClientAuth::Public,
        redirect_uris: &[],
        resource: None,
        level: Level::Create,
    };
    begin(&world.add_client(new).await.id).await.expect(200);
}

#[tokio::test]
async fn registration_can_be_turned_off_without_stranding_anyone() {
    let world = World::start().await;
    world.set("registration", "off").await;
    assert_eq!(world.metadata().await.get("registration_endpoint"), None);
    world.register(public(json!({}))).await.expect_error(403, "access_denied", "registration is off");
    world.refresh_with(&world.tokens(&[]).await.refresh, &[]).await.expect(200);
}

#[tokio::test]
async fn registrations_are_limited_for_each_address() {
    let proxies = vec!["127.0.0.1/32".parse().unwrap()];
    let app = TestApp::start_with(Setup { trusted_proxies: proxies, ..Setup::default() }).await;
    let from = |address: &str| send(app.post("/register").header("x-forwarded-for", address).json(&public(json!({}))));
    // A hosted platform's burst fits the default.
    assert!(join_all((0..20).map(|_| from("192.0.2.9"))).await.iter().all(|reply| reply.status == 201));

    app.set("registration_rate", "3").await;
    let burst = join_all((1..=8).map(|host| from(&format!("2001:db8::{host}")))).await;
    assert_eq!(burst.iter().filter(|reply| reply.status == 201).count(), 3);
    expect_retry_later(burst.iter().find(|reply| reply.status != 201).unwrap(), 429, "registration_rate");
    from("2001:db8:1::1").await.expect(201);
    app.clock.advance(MINUTE);
    from("2001:db8::1").await.expect(201);
}

#[tokio::test]
async fn only_clients_that_never_got_a_grant_are_cleaned_up() {
    let mut world = World::start().await;
    let (tokens, unused) = (world.tokens(&[]).await, world.public_client().await);
    let new = NewClient {
        name: "desk",
        auth: ClientAuth::Public,
        redirect_uris: &[REDIRECT_URI.into()],
        resource: None,
        level: Level::Create,
    };
    let by_admin = world.add_client(new).await;
    world.much_later(6 * DAY).await;
    world.sweep().await;
    world.authorize(&unused, &[]).await.expect(200);

    world.much_later(DAY).await;
    world.sweep().await;
    world.refresh(&unused, &tokens.refresh).await.expect_error(401, "invalid_client", "register again");
    expect_error_page(&world.authorize(&unused, &[]).await, "register again");
    world.authorize(&by_admin.id, &[]).await.expect(200);
    Tokens::of(world.second_node().await.refresh(&world.client, &tokens.refresh).await);
}

#[tokio::test]
async fn the_oldest_unused_clients_make_room_for_new_ones() {
    let world = World::start().await;
    let tokens = world.tokens(&[]).await;
    let oldest = world.public_client().await;
    let fill = format!(
        "INSERT INTO clients (id, origin, name, metadata, created_at)
         WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {})
         SELECT 'copy_' || n, origin, name, metadata, created_at + n FROM numbers, clients WHERE id = '{oldest}'",
        NEVER_GRANTED_KEPT - 1
    );
    world.database.execute(&fill).await;
    world.clock.advance(MINUTE);
    let mut newest = String::new();
    for _ in 0..3 {
        newest = world.public_client().await;
    }
    assert_eq!(world.database.number("SELECT COUNT(*) FROM clients WHERE NOT granted").await, NEVER_GRANTED_KEPT);
    for (client, status) in [(oldest.as_str(), 401), ("copy_2", 401), ("copy_3", 400), (&newest, 400)] {
        world.refresh(client, "none").await.expect(status);
    }
    world.refresh_with(&tokens.refresh, &[]).await.expect(200);
}

#[tokio::test]
async fn deleting_a_client_ends_its_grants_and_its_codes() {
    let world = World::start().await;
    let (tokens, code) = (world.tokens(&[]).await, world.code().await);
    let bystander = world.tokens_for(&world.public_client().await, &[]).await;
    assert_eq!(world.outcome_of(&tokens.access).await, "allowed");
    world.delete_client(&world.client).await;
    assert_eq!(
        [world.outcome_of(&tokens.access).await, world.outcome_of(&bystander.access).await],
        ["revoked", "allowed"]
    );
    world.refresh_with(&tokens.refresh, &[]).await.expect_error(401, "invalid_client", "register again");
    world.redeem_with(&code, &[]).await.expect_error(401, "invalid_client", "register again");
}
