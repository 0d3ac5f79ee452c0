//! When a person is asked, and when they must sign in again.

use serde_json::json;

use super::{SignedIn, Site};
use crate::harness::{CHALLENGE, HOUR, REDIRECT_URI, Role, send};
use crate::service::oauth::pushed::path_of;
use crate::service::oauth::support::{SECOND, code_in, expect_error_page, expect_error_redirect, public};

const SILENT: (&str, &str) = ("prompt", "none");

#[tokio::test]
async fn prompt_none_shows_no_page_and_answers_only_what_was_agreed_to() {
    let site = Site::open().await;
    expect_error_redirect(&site.app.browser().get(&site.path(&[SILENT])).await, "login_required", "sign in");
    expect_error_redirect(&site.ask(&[SILENT]).await, "consent_required", "asked");
    let first = site.sign_in(&[]).await;
    site.clock.advance(HOUR);
    let again = site.finish(site.ask(&[SILENT]).await.expect(303)).await;
    assert_eq!(again.claims["auth_time"], first.claims["auth_time"]);
    for more in [("scope", "openid email"), ("scope", "openid read"), ("resource", &site.studio.uri)] {
        expect_error_redirect(&site.ask(&[SILENT, more]).await, "consent_required", "asked");
    }
    expect_error_redirect(&site.ask(&[SILENT, ("max_age", "60")]).await, "login_required", "sign in");
    expect_error_redirect(&site.ask(&[("prompt", "none login")]).await, "invalid_request", "prompt=none");
    expect_error_redirect(&site.ask(&[("max_age", "-1")]).await, "invalid_request", "max_age");
    for prompt in ["consent", "select_account"] {
        site.ask(&[("prompt", prompt)]).await.expect(200);
    }
    site.set("require_totp", "on").await;
    expect_error_redirect(&site.ask(&[SILENT]).await, "interaction_required", "two-step");
}

#[tokio::test]
async fn consent_is_remembered_only_for_a_client_that_no_other_program_could_pose_as() {
    let site = Site::open().await;
    let ask = [("scope", "openid"), ("nonce", "n")];
    site.code_for(&site.client, &ask).await;
    site.authorize(&site.client, &ask).await.expect(200);

    let uris = ["https://app.example/a", "https://other.example/b"];
    let client = site.registered(public(json!({ "redirect_uris": uris }))).await;
    let at = |uri| [ask[0], ask[1], ("redirect_uri", uri)];
    let silently = [&at(uris[0])[..], &[SILENT]].concat();
    // Nobody has let it in, so it would be an open redirector.
    expect_error_page(&site.authorize(&client, &silently).await, "has to be asked");
    site.code_for(&client, &at(uris[0])).await;
    code_in(site.authorize(&client, &silently).await);
    site.authorize(&client, &at(uris[1])).await.expect(200);
    let stranger = site.app.browser().get(&site.authorize_path(&client, &silently)).await;
    assert_eq!(stranger.redirect_params()["error"], "login_required");

    let elsewhere = [&at(uris[1])[..], &[SILENT]].concat();
    expect_error_page(&site.app.browser().get(&site.authorize_path(&client, &elsewhere)).await, "has to sign in");

    site.user("other", Role::Member).await;
    site.signed_in("other").await.get(&site.authorize_path(&client, &at(uris[0]))).await.expect(200);
}

#[tokio::test]
async fn prompt_login_and_max_age_lead_to_one_new_sign_in() {
    let site = Site::open().await;
    let mut last = site.sign_in(&[]).await.claims["auth_time"].as_i64().unwrap();
    for demand in [("prompt", "login"), ("max_age", "60"), ("max_age", "0")] {
        site.clock.advance(HOUR);
        assert_eq!(site.sign_in(&[("max_age", "10000")]).await.claims["auth_time"], last);
        let detour = site.ask(&[demand]).await;
        // Going back without signing in gets no code.
        let skipped = site.browser.get(&detour.redirect_params()["next"]).await;
        assert!(skipped.header("location").unwrap().starts_with("/login?"), "{demand:?}");
        let time = site.finish(site.give_password(detour, "member").await).await.claims["auth_time"].as_i64().unwrap();
        assert!(time >= last + 3_600, "{demand:?}");
        last = time;
    }

    let form = site.ask(&[("max_age", "60"), ("prompt", "consent")]).await.form("[name=decision]");
    site.clock.advance(61 * SECOND);
    let late = site.browser.submit(&form.set("decision", "allow")).await;
    assert!(late.header("location").unwrap().starts_with("/login?"));
}

#[tokio::test]
async fn the_browser_cannot_talk_a_pushed_request_out_of_its_new_sign_in() {
    let site = Site::open().await;
    site.sign_in(&[]).await;
    let push = async |state| {
        let form = [("response_type", "code"), ("scope", "openid"), ("prompt", "login"), ("state", state)];
        let form = [&form[..], &[("code_challenge", CHALLENGE), ("code_challenge_method", "S256")]].concat();
        path_of(&site.id, send(site.post("/par").basic_auth(&site.id, Some(&site.secret)).form(&form)).await)
    };
    let detour = site.browser.get(&push("first").await).await;
    let used = detour.redirect_params()["next"].rsplit_once('&').unwrap().1.to_owned();
    code_in(site.give_password(detour, "member").await);
    let path = push("second").await;
    for added in [used.as_str(), "valetkey_asked_at=0.00", "prompt=none"] {
        let reply = site.browser.get(&format!("{path}&{added}")).await;
        assert!(reply.header("location").unwrap().starts_with("/login?"), "{added}");
    }
    let widened = site.browser.get(&format!("{path}&valetkey_with_resource=yes")).await;
    let access = site.finish(site.give_password(widened, "member").await).await.access;
    assert_eq!(site.outcome_of(&access).await, "invalid_credential");
}

#[tokio::test]
async fn hints_name_the_person_and_an_id_token_hint_is_insisted_on() {
    let mut site = Site::open().await;
    let SignedIn { id_token, access, .. } = site.sign_in(&[]).await;
    let hint = ("id_token_hint", id_token.as_str());
    site.clock.advance(HOUR);
    code_in(site.ask(&[SILENT, hint]).await);
    for forged in [&access, &format!("{}AAAA", &id_token[..id_token.len() - 4])] {
        expect_error_redirect(&site.ask(&[("id_token_hint", forged)]).await, "invalid_request", "id_token_hint");
    }
    expect_error_redirect(
        &site.authorize(&site.client, &[("scope", "openid"), hint]).await,
        "invalid_request",
        "id_token_hint",
    );

    site.user("other", Role::Member).await;
    site.world.browser = site.signed_in("other").await;
    site.sign_in(&[]).await;
    site.clock.advance(SECOND);
    expect_error_redirect(&site.ask(&[SILENT, hint]).await, "login_required", "sign in");
    expect_error_redirect(
        &site.give_password(site.ask(&[hint]).await, "other").await,
        "login_required",
        "id_token_hint",
    );
    site.clock.advance(SECOND);
    let back = site.give_password(site.ask(&[hint]).await, "member").await;
    assert_eq!(site.finish(back).await.claims["sub"], site.member.id);

    let login = site.app.browser().open(&site.path(&[("login_hint", "\"><b>me@example.com")])).await;
    assert_eq!(login.form("[name=password]").value("username"), Some("\"><b>me@example.com"));
}

#[tokio::test]
async fn another_sites_form_is_turned_into_a_link_and_consents_to_nothing() {
    let site = Site::open().await;
    let body = site.path(&[]).split_once('?').unwrap().1.to_owned() + "&decision=allow";
    let request = site.post("/authorize").header("content-type", "application/x-www-form-urlencoded");
    let link = site.browser.send(request.header("sec-fetch-site", "cross-site").body(body)).await.expect(303);
    assert_eq!(link.redirect_params()["redirect_uri"], REDIRECT_URI);
    site.browser.follow(link).await.expect(200).form("[name=decision]");
}
