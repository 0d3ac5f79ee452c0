//! Without a lease, the guard decides nothing by itself.

use std::time::Duration;

use valetkey::guard::{Error, Guard};

use super::relay::{CHECK, FEED, Fault, USES};
use super::{Following, list_media, outcome};
use crate::harness::{Level, eventually};
use crate::service::guard::expect_outage;

#[tokio::test]
async fn a_guard_that_cannot_renew_asks_the_check_api_or_answers_503() {
    let env = Following::start().await;
    let (key, other) = (env.studio.key(Level::Read).await, env.studio.key(Level::Read).await);
    let (caller, bystander) = (env.kept_caller(&key.secret).await, env.kept_caller(&other.secret).await);
    env.relay.set_fault(&[FEED], Some(Fault::LosesRequests));
    env.studio.revoke(&key).await;
    assert_eq!(outcome(caller.check(&list_media()).await), "revoked");
    assert_eq!(outcome(bystander.check(&list_media()).await), "allowed");

    env.relay.set_fault(&[CHECK, USES], Some(Fault::LosesRequests));
    expect_outage(&env.server.open(&key.secret).await);
    expect_outage(&env.server.open(&other.secret).await);

    env.relay.set_fault(&[CHECK, FEED, USES], None);
    env.kept_caller(&other.secret).await;
    env.expect_from_now_on(&caller, "revoked").await;
}

#[tokio::test]
async fn a_lease_counts_from_before_the_feed_was_asked() {
    let env = Following::start().await;
    let key = env.studio.key(Level::Read).await;
    let caller = env.kept_caller(&key.secret).await;
    let (held, before) = (env.relay.hold_answers(FEED), env.relay.requests(FEED));
    env.busy_during(&caller, eventually("the feed answers", async || env.relay.answers(FEED) > before)).await;
    env.studio.revoke(&key).await;
    // The late answer knows nothing of the revocation, and no other follows it.
    env.relay.set_fault(&[FEED], Some(Fault::LosesRequests));
    drop(held);
    env.expect_from_now_on(&caller, "revoked").await;
}

#[tokio::test]
async fn an_answer_that_a_change_has_overtaken_is_not_kept() {
    let env = Following::start().await;
    let (key, other) = (env.studio.key(Level::Read).await, env.studio.key(Level::Read).await);
    let (bystander, caller) = (env.kept_caller(&other.secret).await, env.server.caller(&key.secret).await);
    let (held, before) = (env.relay.hold_answers(CHECK), env.relay.answers(CHECK));
    let overtake = async {
        eventually("the check is answered", async || env.relay.answers(CHECK) > before).await;
        env.relay.stop_holding(CHECK);
        env.studio.revoke(&key).await;
        env.expect_from_now_on(&bystander, "allowed").await;
        drop(held);
    };
    let call = list_media();
    drop(tokio::join!(caller.check(&call), overtake));
    env.expect_from_now_on(&caller, "revoked").await;
}

#[tokio::test]
async fn an_idle_guard_sends_nothing() {
    let env = Following::start().await;
    let requests = || [CHECK, FEED, USES].map(|path| env.relay.requests(path));
    assert_eq!(requests(), [0; 3]);
    env.kept_caller(&env.studio.key(Level::Read).await.secret).await;
    eventually("the requests end", async || {
        let before = requests();
        tokio::time::sleep(Duration::from_millis(2500)).await;
        requests() == before
    })
    .await;
}

#[test]
fn an_offline_guard_cannot_follow() {
    let offline = Guard::offline("https://auth.example", "https://studio.example", &[]).unwrap();
    assert!(matches!(offline.follow(), Err(Error::Config(cause)) if cause.contains("secret")));
}
