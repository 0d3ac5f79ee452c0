//! valetkey as an OpenID provider: what a client learns, and what that is not good for.

mod logout;
mod prompts;

use std::ops::Deref;

use serde_json::{Value, json};

use super::support::{Params, World, changed, code_in, expect_error_redirect, public, text};
use crate::harness::{HOUR, Level, PASSWORD, Prover, REDIRECT_URI, Reply, TestApp, VERIFIER, jwt, send};

const BYE: &str = "https://app.example/bye";

/// A web application that an admin has added, at an instance with one resource.
struct Site {
    world: World,
    id: String,
    secret: String,
}

struct SignedIn {
    answer: Value,
    access: String,
    id_token: String,
    claims: Value,
}

impl Deref for Site {
    type Target = World;
    fn deref(&self) -> &World {
        &self.world
    }
}

impl Site {
    async fn open() -> Self {
        let world = World::start().await;
        let line = format!("client add wiki --redirect-uri {REDIRECT_URI} --post-logout-redirect-uri {BYE}");
        let client = world.command(&line).await;
        Self { world, id: text(&client["client_id"]), secret: text(&client["client_secret"]) }
    }

    fn path(&self, changes: &Params<'_>) -> String {
        self.authorize_path(&self.id, &changed(&[("scope", "openid")], changes))
    }

    async fn ask(&self, changes: &Params<'_>) -> Reply {
        self.browser.get(&self.path(changes)).await
    }

    /// Allows the request, if a page asks.
    async fn code_of(&self, reply: Reply) -> String {
        code_in(match reply.status {
            200 => self.browser.submit(&reply.form("[name=decision]").set("decision", "allow")).await,
            _ => reply,
        })
    }

    async fn exchange(&self, code: &str, changes: &Params<'_>) -> Reply {
        self.redeem_with(code, &[&[("client_id", self.id.as_str()), ("client_secret", &self.secret)], changes].concat())
            .await
    }

    async fn finish(&self, reply: Reply) -> SignedIn {
        SignedIn::of(self.exchange(&self.code_of(reply).await, &[]).await)
    }

    async fn sign_in(&self, changes: &Params<'_>) -> SignedIn {
        self.finish(self.ask(changes).await).await
    }

    /// Gives the password on the page that `reply` leads to, and follows on.
    async fn give_password(&self, reply: Reply, name: &str) -> Reply {
        let form = self.browser.follow(reply).await.form("[name=password]");
        self.browser.follow(self.browser.submit(&form.set("username", name).set("password", PASSWORD)).await).await
    }
}

impl SignedIn {
    #[track_caller]
    fn of(reply: Reply) -> Self {
        let answer = reply.expect(200).json();
        let id_token = text(&answer["id_token"]);
        Self { access: text(&answer["access_token"]), claims: jwt::claims_of(&id_token), id_token, answer }
    }
}

async fn userinfo(app: &TestApp, token: &str) -> Reply {
    send(app.get("/userinfo").bearer_auth(token)).await
}

#[tokio::test]
async fn discovery_has_the_oauth_metadata_and_a_key_for_id_tokens_is_published_with_it() {
    let world = World::start().await;
    let (openid, oauth) = (send(world.get("/.well-known/openid-configuration")).await.json(), world.metadata().await);
    for (name, value) in oauth.as_object().unwrap().iter().filter(|(name, _)| *name != "scopes_supported") {
        assert_eq!(&openid[name], value, "{name}");
    }
    let scopes = |metadata: &Value| metadata["scopes_supported"].as_array().unwrap().contains(&json!("openid"));
    assert_eq!((scopes(&openid), scopes(&oauth)), (true, false));
    let algorithms: Vec<_> =
        world.jwks().await["keys"].as_array().unwrap().iter().map(|key| text(&key["alg"])).collect();
    assert_eq!(algorithms, ["ES256", "RS256"]);
}

#[tokio::test]
async fn a_client_learns_what_the_page_named_and_no_more() {
    let site = Site::open().await;
    site.person("member").await.try_change_email("member@example.com").await.unwrap();
    for line in ["group add editors", "group member add editors member"] {
        site.command(line).await;
    }
    let page = site.ask(&[]).await.text();
    assert!(page.contains("Your user id") && !page.contains("example.com") && !page.contains("editors"), "{page}");
    let least = site.sign_in(&[]).await;
    let names: Vec<_> = least.claims.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(names, ["amr", "aud", "auth_time", "exp", "iat", "iss", "sid", "sub"]);
    assert_eq!(userinfo(&site, &least.access).await.json(), json!({ "sub": site.member.id }));

    // More than was agreed to is asked for again.
    let page = site.ask(&[("scope", "openid email groups profile phone"), ("nonce", "n ü")]).await.expect(200);
    for named in ["Your user name: member", "Your e-mail address: member@example.com", "Your groups: editors"] {
        assert!(page.text().contains(named), "{named}: {}", page.text());
    }
    let SignedIn { answer, access, id_token, claims } = site.finish(page).await;
    assert_eq!((&answer["scope"], answer.get("refresh_token")), (&json!("openid profile email groups"), None));
    assert!(jwt::verifies(&id_token, &site.jwks().await) && jwt::header_of(&id_token)["alg"] == "RS256");
    assert_eq!([&claims["iss"], &claims["aud"], &claims["nonce"]], [&site.issuer, &site.id, "n ü"]);
    assert_eq!(claims["amr"], json!(["pwd"]));
    let about = json!({
        "sub": site.member.id, "name": "member", "preferred_username": "member",
        "email": "member@example.com", "email_verified": false, "groups": ["editors"],
    });
    about.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&claims[name], value, "{name}"));
    assert_eq!(send(site.post("/userinfo").form(&[("access_token", &access)])).await.json(), about);
    send(site.get(&format!("/userinfo?access_token={access}"))).await.expect(401);
    assert_eq!(site.audit("consent.disclosed").await.len(), 2);
}

#[tokio::test]
async fn a_sign_in_alone_gives_no_resource_and_an_id_token_is_no_credential() {
    let site = Site::open().await;
    let code = site.code_of(site.ask(&[]).await).await;
    site.exchange(&code, &[("resource", &site.studio.uri)]).await.expect_error(400, "invalid_target", "sign-in alone");
    let signed_in = SignedIn::of(site.exchange(&code, &[]).await);
    // Signed by the very key that signs access tokens.
    let es256 = site.registered(public(json!({ "id_token_signed_response_alg": "ES256" }))).await;
    let code = site.code_for(&es256, &[("scope", "openid"), ("nonce", "n")]).await;
    let other = SignedIn::of(site.redeem(&es256, &code).await);
    assert_eq!(jwt::header_of(&other.id_token)["kid"], jwt::header_of(&other.access)["kid"]);
    for token in [&signed_in.access, &signed_in.id_token, &other.access, &other.id_token] {
        assert_eq!(site.outcome_of(token).await, "invalid_credential");
        assert_eq!(site.introspect(&site.studio, token).await["active"], false);
        send(site.get("/v1/audit-events").bearer_auth(token)).await.expect(401);
    }
    for id_token in [&signed_in.id_token, &other.id_token] {
        userinfo(&site, id_token).await.expect(401);
    }
    assert_eq!(site.database.number("SELECT COUNT(*) FROM credentials").await, 0);

    // Neither a forged field nor a lack of access changes that.
    site.limit_member_to(None).await;
    let form = site.ask(&[("prompt", "consent")]).await.form("[name=decision]");
    let answer =
        site.browser.submit(&form.set("decision", "allow").set("resource", "studio").set("level", "create")).await;
    assert_eq!(site.outcome_of(&site.finish(answer).await.access).await, "invalid_credential");
}

#[tokio::test]
async fn a_client_that_sends_openid_by_habit_gets_its_resource_and_that_token_works_nowhere_else() {
    let site = Site::open().await;
    let habit = [("scope", "openid email profile")];
    assert!(site.authorize(&site.client, &habit).await.text().contains("Your e-mail address"));
    let plain = SignedIn::of(site.redeem_with(&site.code_for(&site.client, &habit).await, &[]).await);
    assert_eq!(
        (&plain.answer["scope"], &plain.claims["name"]),
        (&json!("read openid profile email"), &json!("member"))
    );
    site.refresh_with(&text(&plain.answer["refresh_token"]), &habit).await.expect(200);

    let by_name = site.sign_in(&[("resource", &site.studio.uri), ("nonce", "n")]).await;
    let by_scope = site.sign_in(&[("scope", "openid read"), ("nonce", "n")]).await;
    let page = site.ask(&[("prompt", "consent")]).await;
    assert!(page.body.contains("valetkey_with_resource=yes"));
    let by_choice =
        site.finish(site.browser.get(&format!("{}&valetkey_with_resource=yes", site.path(&[]))).await).await;
    for SignedIn { access, .. } in [plain, by_name, by_scope, by_choice] {
        assert_eq!(site.outcome_of(&access).await, "allowed");
        assert_eq!(jwt::claims_of(&access)["scope"], "read");
        userinfo(&site, &access).await.expect_error(401, "invalid_token", "for a resource");
    }
    assert_eq!(site.redeem_with(&site.code().await, &[]).await.json().get("id_token"), None);
}

#[tokio::test]
async fn a_client_whose_id_is_a_resources_uri_gets_no_id_token() {
    let world = World::start().await;
    let url = "https://app.example/client.json";
    world.resource_at("app", crate::harness::Location::Uri(url), None).await;
    world.pin_document(url, Some(public(json!({ "client_id": url })).to_string().as_bytes())).await;
    let code = world.code_for(url, &[("scope", "openid"), ("resource", &world.studio.uri)]).await;
    assert_eq!(world.redeem(url, &code).await.expect(200).json().get("id_token"), None);
}

#[tokio::test]
async fn only_a_sign_in_alone_with_a_nonce_and_a_secret_does_without_pkce() {
    let site = Site::open().await;
    let without = [("code_challenge", ""), ("code_challenge_method", ""), ("scope", "openid"), ("nonce", "n")];
    let path = |client: &str, more: &Params<'_>| {
        site.authorize_path(client, &[&without[..2], &changed(&without[2..], more)].concat())
    };
    for path in [
        path(&site.client, &[]),
        path(&site.id, &[("nonce", "")]),
        path(&site.id, &[("scope", "openid read")]),
        path(&site.id, &[("resource", &site.studio.uri)]),
    ] {
        expect_error_redirect(&site.browser.get(&path).await, "invalid_request", "PKCE is required");
    }
    let code = site.code_of(site.browser.get(&(path(&site.id, &[]) + "&valetkey_with_resource=yes")).await).await;
    site.exchange(&code, &[("code_verifier", VERIFIER)]).await.expect_error(
        400,
        "invalid_grant",
        "had no code_challenge",
    );
    let signed_in = SignedIn::of(site.exchange(&code, &[("code_verifier", "")]).await);
    assert_eq!(site.outcome_of(&signed_in.access).await, "invalid_credential");

    let code = site.code_of(site.ask(&[("nonce", "n")]).await).await;
    site.exchange(&code, &[("code_verifier", "")]).await.expect_error(400, "invalid_request", "code_verifier");
}

#[tokio::test]
async fn a_userinfo_token_ends_with_its_code_consent_session_time_and_user() {
    let site = Site::open().await;
    let live = async || {
        let token = site.sign_in(&[]).await.access;
        userinfo(&site, &token).await.expect(200);
        token
    };
    let code = site.code_of(site.ask(&[]).await).await;
    let token = SignedIn::of(site.exchange(&code, &[]).await).access;
    site.exchange(&code, &[]).await.expect_error(400, "invalid_grant", "used before");
    userinfo(&site, &token).await.expect(401);

    let token = live().await;
    send(site.post("/revoke").form(&[("token", &token), ("client_id", &site.client)])).await.expect(400);
    send(site.post("/revoke").basic_auth(&site.id, Some(&site.secret)).form(&[("token", &token)])).await.expect(200);
    userinfo(&site, &token).await.expect(401);

    let (token, pending) = (live().await, site.code_of(site.ask(&[]).await).await);
    let page = site.browser.get("/applications").await;
    assert!(page.text().contains("wiki") && page.text().contains("It learns your user id"), "{}", page.text());
    site.browser.submit(&page.form("[name=client]")).await.expect(303);
    site.ask(&[]).await.expect(200);
    site.exchange(&pending, &[]).await.expect(400);
    let next = live().await;
    userinfo(&site, &token).await.expect(401);

    site.revoke_all(crate::harness::CredentialFilter { user_id: Some(site.member.id.clone()), ..Default::default() })
        .await;
    userinfo(&site, &next).await.expect(401);
    site.ask(&[]).await.expect(200);

    let token = live().await;
    site.clock.advance(HOUR);
    userinfo(&site, &token).await.expect_error(401, "invalid_token", "expired");

    let (token, pending) = (live().await, site.code_of(site.ask(&[]).await).await);
    site.disable_user("member").await;
    userinfo(&site, &token).await.expect(401);
    site.exchange(&pending, &[]).await.expect(400);
}

#[tokio::test]
async fn a_bound_userinfo_token_needs_its_proof() {
    let (site, prover) = (Site::open().await, Prover::new());
    let code = site.code_of(site.ask(&[]).await).await;
    let form = [("grant_type", "authorization_code"), ("code", &code), ("code_verifier", VERIFIER)];
    let form = [&form[..], &[("client_id", &site.id), ("client_secret", &site.secret)]].concat();
    let token = SignedIn::of(prover.post(&site, "/token", &form).await).access;
    assert!(userinfo(&site, &token).await.expect(401).header("www-authenticate").unwrap().starts_with("DPoP "));
    let proof = prover.proof(&site, &format!("GET {}/userinfo", site.issuer), Some(&token), None);
    let ask = || send(site.get("/userinfo").header("authorization", format!("DPoP {token}")).header("dpop", &proof));
    ask().await.expect(200);
    ask().await.expect_error(401, "invalid_dpop_proof", "used before");
}

#[tokio::test]
async fn amr_says_whether_this_session_began_with_a_code() {
    let mut site = Site::open().await;
    let phone = site.person_at(&site.browser).await.enable_totp().await;
    assert_eq!(site.sign_in(&[]).await.claims["amr"], json!(["pwd"]));
    site.clock.advance(HOUR);
    site.world.browser = site.app.browser();
    let form = site.give_password(site.ask(&[]).await, "member").await.form("[name=code]");
    let back = site.browser.follow(site.browser.submit(&form.set("code", &phone.code(site.now()))).await).await;
    assert_eq!(site.finish(back).await.claims["amr"], json!(["pwd", "otp", "mfa"]));
}

#[tokio::test]
async fn consent_is_for_the_client_as_the_page_showed_it() {
    let site = Site::open().await;
    let path = site.authorize_path(&site.id, &[("redirect_uri", ""), ("resource", &site.studio.uri)]);
    let form = site
        .browser
        .get(&path)
        .await
        .form("[name=decision]")
        .set("decision", "allow")
        .set("level", Level::Read.as_str());
    site.command("client set wiki --redirect-uri https://elsewhere.example/").await;
    let refused = site.browser.submit(&form).await.expect(403);
    assert!(refused.text().contains("has changed since this page was shown"), "{}", refused.text());
}

#[tokio::test]
async fn consent_with_a_resource_is_not_remembered_as_a_sign_in() {
    let site = Site::open().await;
    site.sign_in(&[("scope", "openid email read")]).await;
    assert_eq!(site.audit("consent.disclosed").await.len(), 1);
    expect_error_redirect(&site.ask(&[("prompt", "none")]).await, "consent_required", "asked");
}
