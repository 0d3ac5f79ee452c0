//! What valetkey's own ID tokens say of somebody who came through a provider.

use serde_json::{Value, json};

use super::Team;
use crate::harness::jwt::claims_of;
use crate::harness::{Browser, NewUser, PASSWORD, Role};

const ASK: [(&str, &str); 2] = [("scope", "openid email"), ("nonce", "n")];

async fn id_token(team: &Team, browser: &Browser) -> Value {
    let client = team.app.public_client().await;
    let code = browser.allow(&team.app.authorize_path(&client, &ASK), "read").await;
    claims_of(team.app.redeem(&client, &code).await.json()["id_token"].as_str().unwrap())
}

#[tokio::test]
async fn an_address_is_verified_by_a_providers_word_and_not_by_anybodys_typing() {
    let team = Team::open().await;
    let browser = team.signed_in(json!({ "email": "Editor@corp.example", "email_verified": true })).await;
    let claims = id_token(&team, &browser).await;
    assert_eq!((&claims["email_verified"], &claims["amr"]), (&json!(true), &json!(["fed"])));
    team.app.person_at(&browser).await.try_change_email("chief@corp.example").await.unwrap();
    let claims = id_token(&team, &browser).await;
    assert_eq!((&claims["email"], &claims["email_verified"]), (&json!("chief@corp.example"), &json!(false)));

    let typed =
        NewUser { name: "admin", email: Some("admin@corp.example"), role: Role::Admin, password: Some(PASSWORD) };
    team.app.add_user(typed).await;
    assert_eq!(id_token(&team, &team.app.signed_in("admin").await).await["email_verified"], false);
}

#[tokio::test]
async fn a_demand_for_a_new_sign_in_goes_on_to_the_provider_and_fails_if_that_ignores_it() {
    let team = Team::open().await;
    let (browser, client) = (team.app.browser(), team.app.public_client().await);
    let page = browser.open(&team.app.authorize_path(&client, &[ASK[0], ASK[1], ("prompt", "login")])).await;
    let (page, button) = (scraper::Html::parse_document(&page.body), scraper::Selector::parse(".ways a").unwrap());
    let link = page.select(&button).next().unwrap().attr("href").unwrap().to_owned();
    let leaving = browser.get(&link).await;
    assert_eq!(leaving.redirect_params()["prompt"], "login");
    let back = browser.open(&team.mock.approve(&leaving, json!({ "auth_time": team.mock.now() - 3_600 }))).await;
    assert_eq!(back.redirect_params()["error"], "login_required");
}
