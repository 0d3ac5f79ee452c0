//! A restore brings no removed passkey back.

use super::env::{TestEnv, names};
use crate::harness::{Browser, PASSWORD, Role, SecurityKey};

impl TestEnv {
    async fn takes_passkey(&self, key: &mut SecurityKey) -> bool {
        self.browser().touch("/login", key).await.status == 303
    }

    async fn remove_oldest_passkey(&self, browser: &Browser, user: &str) {
        let page = format!("/account/passkeys/{}/remove", self.passkey_ids(user).await[0]);
        browser.submit(&browser.get(&page).await.form("[name=confirming]")).await.expect(303);
    }
}

#[tokio::test]
async fn passkeys_and_their_counters_stay_as_they_are_now() {
    for has_diverged in [false, true] {
        let mut env = TestEnv::start().await;
        let browser = env.signed_in("member").await;
        let (mut removed, mut kept) = (browser.add_passkey().await, browser.add_passkey().await);
        if has_diverged {
            env.diverge_from("before.db").await;
            env.run("held --release").await;
        } else {
            env.run("backup before.db").await;
        }
        let browser = env.browser();
        browser.touch("/login", &mut kept).await.expect(303);
        env.remove_oldest_passkey(&browser, "member").await;
        env.set("passkey_above", "50").await;

        if env.alone("restore before.db").await.get("held_because").is_some() {
            env.run("held --release").await;
        }
        kept.counter = kept.counter.map(|counter| counter - 1);
        assert!(!env.takes_passkey(&mut removed).await && !env.takes_passkey(&mut kept).await, "{has_diverged}");
        assert!(env.takes_passkey(&mut kept).await);
        assert_eq!(env.settings().await.passkey_above, Some(50));
    }
}

#[tokio::test]
async fn a_user_is_brought_back_without_the_passkeys_that_were_removed_or_replaced() {
    let mut env = TestEnv::start().await;
    let mut keys = Vec::new();
    for name in ["steady", "reset", "replaced"] {
        env.user(name, Role::Member).await;
        keys.push(env.signed_in(name).await.add_passkey().await);
    }
    env.run("backup before.db").await;
    let browser = env.browser();
    browser.touch("/login", &mut keys[2]).await.expect(303);
    browser.add_passkey().await;
    env.remove_oldest_passkey(&browser, "replaced").await;
    for command in ["user reset-passkeys reset", "user delete steady", "user delete reset", "user delete replaced"] {
        env.run(command).await;
    }

    let report = env.alone("restore before.db --bring-back steady --bring-back reset --bring-back replaced").await;
    assert_eq!(names(&report["unknown_passkeys"]), ["replaced"]);
    env.run("held --release").await;
    for (key, works) in keys.iter_mut().zip([true, false, false]) {
        assert_eq!(env.takes_passkey(key).await, works);
    }
    assert!(env.lets_in("reset", PASSWORD).await && !env.lets_in("replaced", PASSWORD).await);
}
