//! A quote first, then a person's approval.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{ApprovalRequest, Error, Level, Limits, MAX_PENDING, MINUTE, Person, Role, outcome, send};
use crate::service::spending::{Studio, budget, call, with};

impl Studio {
    pub async fn decide(&self, person: &Person, asked: &Value, allow: bool) -> Result<ApprovalRequest, Error> {
        person.try_decide_approval(asked["approval"]["id"].as_str().unwrap(), allow).await
    }

    pub async fn approve(&self, call: Value) -> Value {
        let asked = self.check(call).await;
        self.decide(&self.app.person("owner").await, &asked, true).await.unwrap();
        asked
    }

    async fn stored_arguments(&self) -> i64 {
        self.app.sweep().await;
        self.app.database.number("SELECT COUNT(sealed_arguments) FROM approvals").await
    }
}

#[tokio::test]
async fn a_paid_call_is_quoted_then_approved_then_charged_once() {
    let studio = Studio::open().await;
    let key = studio.key(budget(100, 0)).await;
    let items = json!([{ "label": "frames", "amount": 30 }, { "label": "sound", "amount": 12 }]);
    let call = with(call(&key.secret, 0), "cost", json!({ "items": items, "balance": 41 }));
    let asked = studio.check(call.clone()).await;
    assert_eq!(outcome(&asked), "approval_required");
    let quote = json!({
        "status": "quote_only_nothing_charged", "items": items, "total": 42,
        "affordable": false, "balance": 41, "budget_remaining": 100,
    });
    assert_eq!(asked["quote"], quote);
    let url = format!("{}/approvals/{}", studio.app.issuer, asked["approval"]["id"].as_str().unwrap());
    assert!(asked["approval"]["url"] == url && asked["message"].as_str().unwrap().contains(&url));
    assert_eq!(studio.check(call.clone()).await["approval"], asked["approval"]);
    assert_eq!(studio.spent(&key).await, 0);

    let shown = studio.decide(&studio.app.person("owner").await, &asked, true).await.unwrap();
    assert_eq!(shown.arguments.unwrap(), "{\n  \"title\": \"Dawn\"\n}");
    assert_eq!(studio.outcome(with(call.clone(), "dry_run", json!(true))).await, "allowed");
    assert_eq!(studio.check(call.clone()).await["charge"]["amount"], 42);
    assert_eq!(studio.stored_arguments().await, 0);
    let again = studio.check(call).await;
    assert!(outcome(&again) == "approval_required" && again["approval"]["id"] != asked["approval"]["id"]);
    assert_eq!(studio.spent(&key).await, 42);
}

#[tokio::test]
async fn fifty_parallel_uses_of_one_approval_allow_one() {
    let studio = Studio::open().await;
    let key = studio.key(Limits::default()).await;
    let second = studio.app.second_node().await;
    let nodes = [&studio.app, &second];
    let free = json!({ "token": key.secret, "action": "delete_file", "arguments": {} });
    for call in [call(&key.secret, 10), free] {
        studio.approve(call.clone()).await;
        let answers = join_all((0..50).map(|number| nodes[number % 2].check(&studio.resource, call.clone()))).await;
        assert_eq!(answers.iter().filter(|answer| answer["allowed"] == true).count(), 1);
    }
    assert_eq!(studio.spent(&key).await, 10);
}

#[tokio::test]
async fn an_approval_is_bound_to_credential_action_arguments_and_total() {
    let studio = Studio::open().await;
    let (key, other) = (studio.key(Limits::default()).await, studio.key(Limits::default()).await);
    let ask = async |token: &str, action: &str, arguments: &str, amount: i64| {
        let cost = json!({ "items": [{ "label": "film", "amount": amount }] });
        let body = format!(r#"{{"token": "{token}", "action": "{action}", "arguments": {arguments}, "cost": {cost}}}"#);
        send(studio.app.check_request(&studio.resource).body(body)).await
    };
    let arguments = r#"{"seed": 100000000000000000001, "title": "A"}"#;
    let asked = ask(&key.secret, "render_film", arguments, 10).await.json();
    studio.decide(&studio.app.person("owner").await, &asked, true).await.unwrap();
    for changed in [
        ask(&other.secret, "render_film", arguments, 10).await,
        ask(&key.secret, "delete_file", arguments, 10).await,
        ask(&key.secret, "render_film", &arguments.replace("01,", "02,"), 10).await,
        ask(&key.secret, "render_film", arguments, 9).await,
    ] {
        assert_eq!(changed.json()["reason"], "approval_required");
    }
    ask(&key.secret, "render_film", r#"{"title": "B", "title": "A"}"#, 10).await.expect_error(
        400,
        "invalid_request",
        "duplicate",
    );
    ask(&key.secret, "render_film", "null", 10).await.expect_error(400, "invalid_request", "arguments is required");
    let respelled = r#"{ "title":"\u0041","seed":100000000000000000001 }"#;
    assert_eq!(ask(&key.secret, "render_film", respelled, 10).await.json()["allowed"], true);
}

#[tokio::test]
async fn only_the_owner_decides_and_admins_decide_for_service_accounts() {
    let studio = Studio::open().await;
    let app = &studio.app;
    app.user("admin", Role::Admin).await;
    app.user("member", Role::Member).await;
    let robot = app.key(&app.user("robot", Role::Service).await, &studio.resource, Level::Create).await;
    let (owner, admin, member) =
        (studio.app.person("owner").await, studio.app.person("admin").await, studio.app.person("member").await);
    let of_owner = studio.check(call(&studio.key(Limits::default()).await.secret, 10)).await;
    let of_robot = studio.check(call(&robot.secret, 10)).await;

    for (person, expected) in [(&owner, vec![&of_owner]), (&admin, vec![&of_robot]), (&member, vec![])] {
        let pending: Vec<_> = person.open_approvals().await.into_iter().map(|request| json!(request.id)).collect();
        assert_eq!(pending, expected.iter().map(|asked| asked["approval"]["id"].clone()).collect::<Vec<_>>());
    }
    for (person, asked) in [(&admin, &of_owner), (&member, &of_owner), (&owner, &of_robot)] {
        assert!(matches!(studio.decide(person, asked, true).await, Err(Error::NotFound(_))));
    }
    studio.decide(&admin, &of_robot, true).await.unwrap();
    assert_eq!(studio.outcome(call(&robot.secret, 10)).await, "allowed");
}

#[tokio::test]
async fn a_denial_stands_and_an_approval_ends_after_ten_minutes_or_with_its_credential() {
    let studio = Studio::open().await;
    let (key, owner) = (studio.key(Limits::default()).await, studio.app.person("owner").await);
    let denied = studio.check(call(&key.secret, 1)).await;
    studio.decide(&owner, &denied, false).await.unwrap();
    assert!(studio.decide(&owner, &denied, true).await.is_err());
    assert_eq!(studio.outcome(call(&key.secret, 1)).await, "approval_denied");

    studio.approve(call(&key.secret, 2)).await;
    let pending = studio.check(call(&key.secret, 3)).await;
    assert_eq!(studio.stored_arguments().await, 2);
    studio.app.clock.advance(10 * MINUTE);
    assert!(studio.decide(&owner, &pending, true).await.is_err());
    assert_eq!(studio.outcome(with(call(&key.secret, 2), "dry_run", json!(true))).await, "approval_required");
    assert_eq!(studio.stored_arguments().await, 0);

    let orphaned = studio.check(call(&key.secret, 2)).await;
    owner.revoke(&key.id).await;
    assert!(studio.decide(&owner, &orphaned, true).await.is_err());
    assert!(owner.open_approvals().await.is_empty());
    assert_eq!(studio.stored_arguments().await, 0);
}

#[tokio::test]
async fn pending_approvals_are_capped_for_each_credential() {
    let studio = Studio::open().await;
    let (key, other) = (studio.key(Limits::default()).await, studio.key(Limits::default()).await);
    let answers = join_all((1..=30).map(|amount| studio.check(call(&key.secret, amount)))).await;
    assert_eq!(answers.iter().filter(|answer| outcome(answer) == "approval_required").count(), MAX_PENDING);
    assert_eq!(answers.iter().filter(|answer| answer["retry_after"].is_u64()).count(), 30 - MAX_PENDING);
    assert_eq!(studio.outcome(call(&other.secret, 1)).await, "approval_required");
}

#[tokio::test]
async fn a_maximum_or_a_budget_refuses_even_an_approved_call() {
    let studio = Studio::open().await;
    let key = studio.key(budget(50, 20)).await;
    studio.approve(call(&key.secret, 40)).await;
    assert_eq!(studio.outcome(with(call(&key.secret, 40), "max_price", json!(39))).await, "over_max_price");
    assert_eq!(studio.outcome(call(&key.secret, 20)).await, "allowed");
    assert_eq!(studio.outcome(call(&key.secret, 40)).await, "over_budget");
}

#[tokio::test]
async fn a_release_revives_neither_the_approval_nor_the_idempotency_key() {
    let studio = Studio::open().await;
    let key = studio.key(Limits::default()).await;
    studio.approve(call(&key.secret, 10)).await;
    let charged = studio.check_once("job", call(&key.secret, 10)).await.json();
    assert_eq!(studio.check_once("job", call(&key.secret, 10)).await.json()["charge"], charged["charge"]);
    studio.settle(&studio.resource, &charged, None).await.expect(200);
    assert_eq!(studio.check_once("job", call(&key.secret, 10)).await.json()["reason"], "approval_required");
    assert_eq!(studio.spent(&key).await, 0);
}

#[tokio::test]
async fn waiting_for_approval_does_not_use_up_the_rate() {
    let studio = Studio::open().await;
    let key = studio.key(Limits { rate: Some(1), ..Limits::default() }).await;
    studio.check(call(&key.secret, 10)).await;
    studio.approve(call(&key.secret, 10)).await;
    assert_eq!(studio.outcome(call(&key.secret, 10)).await, "allowed");
    assert_eq!(studio.outcome(call(&key.secret, 10)).await, "rate_limited");
}

#[tokio::test]
async fn quotes_and_refusals_name_the_unit_of_prices_once_there_is_one() {
    let studio = Studio::open().await;
    let key = studio.key(Limits { max_price: Some(150), ..budget(100, 0) }).await;
    for (forms, after) in [(None, ""), (Some("credits"), " credits"), (Some("credit/credits"), " credits")] {
        if let Some(forms) = forms {
            studio.app.set("price_unit", forms).await;
        }
        let unit = forms.map(|_| "credits");
        for (amount, sentence) in [
            (40, format!("It would cost 40{after} of the 100{after} left in the budget.")),
            (120, format!("This call costs 120{after}, and 100{after} is left of the budget.")),
            (200, format!("This call costs 200{after}, and the most for one call is 150{after}.")),
        ] {
            let answer = studio.check(call(&key.secret, amount)).await;
            assert!(answer["message"].as_str().unwrap().contains(&sentence), "{answer}");
            assert_eq!(answer["quote"].get("unit"), unit.map(Value::from).as_ref());
        }
    }
    let answer = studio.check(call(&key.secret, 1)).await;
    assert!(answer["message"].as_str().unwrap().contains("It would cost 1 credit of the 100 credits"), "{answer}");
}
