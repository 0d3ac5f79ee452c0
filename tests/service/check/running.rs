//! Admitting the caller of a running call again.

use valetkey::policy::time::{DAY, HOUR};
use valetkey::service::check::Caller;

use super::studio;
use crate::harness::{Grant, TestApp, send};

/// A call that has outlived its access token.
async fn running() -> (TestApp, Grant, Caller) {
    let (app, _, studio) = studio().await;
    let grant = app.grant(&app.signed_in("owner").await, &studio, "create").await;
    let caller = app.caller(&studio, &grant.access_token).await;
    app.clock.advance(2 * HOUR);
    assert_eq!(app.outcome(&studio, &grant.access_token, "list_media").await, "expired");
    assert_eq!(readmitted(&app, &caller).await, "allowed");
    (app, grant, caller)
}

async fn readmitted(app: &TestApp, caller: &Caller) -> &'static str {
    let again = app.service.readmit(&app.service.view().await.unwrap(), caller).await.unwrap();
    again.map_or_else(|denial| denial.reason(), |_| "allowed")
}

#[tokio::test]
async fn a_call_outlives_its_token_but_not_the_tokens_revocation() {
    let (app, grant, caller) = running().await;
    send(app.post("/revoke").form(&[("client_id", &grant.client_id), ("token", &grant.access_token)]))
        .await
        .expect(200);
    assert_eq!(readmitted(&app, &caller).await, "revoked");
}

#[tokio::test]
async fn a_call_ends_with_its_grant() {
    let (app, grant, caller) = running().await;
    app.clock.advance(caller.credential().expires_at.unwrap().since(app.clock.now()));
    assert_eq!(readmitted(&app, &caller).await, "expired");
    app.service.revoke_credential(&app.operator, &grant.id).await.unwrap();
    assert_eq!(readmitted(&app, &caller).await, "revoked");
}

#[tokio::test]
async fn a_withdrawn_signing_key_ends_a_call_and_a_retired_one_does_not() {
    for is_withdrawn in [true, false] {
        let (app, _, caller) = running().await;
        let signer = app.service.config().await.unwrap().signing_keys[0].id.clone();
        if is_withdrawn {
            app.service.withdraw_signing_key(&app.operator, &signer).await.unwrap();
        } else {
            app.service.rotate_signing_keys(&app.operator).await.unwrap();
            app.clock.advance(2 * DAY);
            app.service.sweep().await.unwrap();
        }
        assert!(app.service.config().await.unwrap().signing_keys.iter().all(|key| key.id != signer));
        assert_eq!(readmitted(&app, &caller).await, if is_withdrawn { "revoked" } else { "allowed" });
    }
}
