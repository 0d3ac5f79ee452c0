//! Signing out at a client's request.

use serde_json::json;

use super::{BYE, SignedIn, Site, userinfo};
use crate::harness::{Browser, HOUR, Reply};
use crate::service::oauth::support::{Params, expect_error_page, public};

async fn end_session(browser: &Browser, params: &Params<'_>) -> Reply {
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(params).finish();
    browser.get(&format!("/end-session?{query}")).await
}

async fn is_signed_in(browser: &Browser) -> bool {
    browser.get("/keys").await.status == 200
}

#[tokio::test]
async fn an_id_token_of_this_session_signs_it_out_at_once_and_leaves_grants_alone() {
    let site = Site::open().await;
    let (old, grant) = (site.sign_in(&[]).await.id_token, site.tokens(&[]).await);
    site.clock.advance(HOUR);
    let SignedIn { access, .. } = site.sign_in(&[]).await;
    let params = [("id_token_hint", old.as_str()), ("post_logout_redirect_uri", BYE), ("state", "a b")];
    assert_eq!(end_session(&site.browser, &params).await.redirect_params()["state"], "a b");
    assert!(!is_signed_in(&site.browser).await);
    userinfo(&site, &access).await.expect(401);
    site.refresh_with(&grant.refresh, &[]).await.expect(200);
    assert_eq!(end_session(&site.browser, &params[..2]).await.header("location"), Some(BYE));
}

#[tokio::test]
async fn any_other_request_asks_first_and_goes_only_to_a_registered_address() {
    let site = Site::open().await;
    let (id_token, elsewhere) = (site.sign_in(&[]).await.id_token, site.signed_in("member").await);
    let (hint, back) = (("id_token_hint", id_token.as_str()), ("post_logout_redirect_uri", BYE));
    for (params, cause) in [
        (
            &[hint, ("post_logout_redirect_uri", "https://app.example/bye/more")][..],
            "not one that this client registered",
        ),
        (&[hint, ("client_id", &site.client)], "another client"),
        (&[back], "known client"),
    ] {
        let page = end_session(&site.browser, params).await;
        expect_error_page(&page, cause);
        let leaving = site.signed_in("member").await;
        let form = end_session(&leaving, params).await.form("[name=csrf]");
        assert_eq!(leaving.submit(&form).await.header("location"), Some("/login"));
    }
    for params in [&[] as &Params<'_>, &[("client_id", site.id.as_str()), back], &[("id_token_hint", "a.b.c")]] {
        end_session(&site.browser, params).await.expect(200).form("[name=csrf]");
    }
    assert!(is_signed_in(&site.browser).await);

    let form = end_session(&elsewhere, &[hint, back]).await.expect(200).form("[name=csrf]");
    elsewhere.submit(&form.clone().set("csrf", "forged")).await.expect(403);
    assert_eq!(elsewhere.submit(&form).await.header("location"), Some(BYE));
    assert!(!is_signed_in(&elsewhere).await && is_signed_in(&site.browser).await);

    let stranger = site.registered(public(json!({ "post_logout_redirect_uris": [BYE] }))).await;
    let page = end_session(&elsewhere, &[("client_id", &stranger), back]).await.expect(200);
    assert!(page.text().contains("Go on to app.example"), "{}", page.text());
}
