//! What a client asks for, what the person chooses and what the token says.

use serde_json::json;

use super::support::{Tokens, World, expect_error_redirect, public};
use crate::harness::{Level, ResourceEdit, parse_catalog};

const OWN_SCOPES: &str = r#"
[scopes."files:read"]
level = "read"
description = "See files"

[scopes."files:write"]
level = "create"
description = "Change files"
"#;

#[tokio::test]
async fn unknown_and_untidy_scopes_are_dropped_and_a_refresh_token_comes_regardless() {
    let world = World::start().await;
    for (asked, granted) in [
        ("", "read"),
        ("claudeai", "read"),
        ("email profile", "read"),
        (" offline_access", "read"),
        ("account.delete admin *", "read"),
        ("create", "read create"),
        ("  create   read\tread offline_access mcp:write ", "read create"),
    ] {
        let tokens = world.tokens(&[("scope", asked)]).await;
        assert_eq!(tokens.scope, granted, "{asked:?}");
        assert!(tokens.refresh.starts_with("vk_rt_"));
    }
}

#[tokio::test]
async fn a_registered_scope_is_no_ceiling() {
    let world = World::start().await;
    let client = world.registered(public(json!({"scope": "read"}))).await;
    assert_eq!(world.tokens_for(&client, &[("scope", "read")]).await.scope, "read");
    assert_eq!(world.tokens_for(&client, &[("scope", "read create offline_access")]).await.scope, "read create");
}

#[tokio::test]
async fn the_person_may_give_more_or_less_than_was_asked() {
    let world = World::start().await;
    for (asked, chosen, granted, drawing) in
        [("read", "create", "read create", "allowed"), ("read create", "read", "read", "insufficient_scope")]
    {
        let code = world.browser.allow(&world.authorize_path(&world.client, &[("scope", asked)]), chosen).await;
        let tokens = Tokens::of(world.redeem_with(&code, &[("scope", "read create")]).await);
        assert_eq!(tokens.scope, granted);
        assert_eq!(world.outcome(&world.studio, &tokens.access, "draw_image").await, drawing);
        assert_eq!(world.outcome(&world.studio, &tokens.access, "close_studio").await, "blocked_action");
    }
}

#[tokio::test]
async fn nobody_gives_more_than_their_own_access() {
    let world = World::start().await;
    let earlier_form = world.consent_form(&world.client, &[("scope", "create")]).await;
    world.limit_member_to(Some(Level::Read)).await;
    assert_eq!(world.tokens(&[("scope", "create")]).await.scope, "read");
    assert!(world.browser.submit(&earlier_form).await.status >= 400);

    world.limit_member_to(None).await;
    let earlier_form = earlier_form.set("level", "read");
    assert!(world.browser.submit(&earlier_form).await.status >= 400);
    assert_eq!(world.database.number("SELECT COUNT(*) FROM codes").await, 1);
    let declined = world.browser.submit(&earlier_form.set("decision", "deny")).await;
    expect_error_redirect(&declined, "access_denied", "no access");
}

#[tokio::test]
async fn a_refresh_can_narrow_one_token_and_never_widens() {
    let world = World::start().await;
    let mut tokens = world.tokens(&[("scope", "create")]).await;
    for (asked, granted, drawing) in [
        ("read", "read", "insufficient_scope"),
        ("", "read create", "allowed"),
        ("offline_access openid", "read create", "allowed"),
    ] {
        tokens = Tokens::of(world.refresh_with(&tokens.refresh, &[("scope", asked)]).await);
        assert_eq!(tokens.scope, granted);
        assert_eq!(world.outcome(&world.studio, &tokens.access, "draw_image").await, drawing);
    }
    let read = world.tokens(&[]).await;
    assert_eq!(Tokens::of(world.refresh_with(&read.refresh, &[("scope", "read create")]).await).scope, "read");
}

#[tokio::test]
async fn a_refreshed_token_says_what_its_owner_may_do_now() {
    let world = World::start().await;
    let tokens = world.tokens(&[("scope", "create")]).await;
    world.limit_member_to(Some(Level::Read)).await;
    let tokens = Tokens::of(world.refresh_with(&tokens.refresh, &[]).await);
    assert_eq!(tokens.scope, "read");
    world.limit_member_to(None).await;
    world.refresh_with(&tokens.refresh, &[]).await.expect_error(400, "invalid_grant", "no access");
}

#[tokio::test]
async fn a_resources_own_scopes_pass_into_tokens_within_the_chosen_level() {
    let world = World::start().await;
    let catalog = parse_catalog(OWN_SCOPES);
    world.edit_studio(ResourceEdit { catalog: Some(catalog), ..ResourceEdit::default() }).await;
    assert!(world.metadata().await["scopes_supported"].as_array().unwrap().contains(&json!("files:write")));
    assert_eq!(world.tokens(&[("scope", "files:read files:erase")]).await.scope, "read files:read");
    let both = [("scope", "files:write files:read")];
    assert_eq!(world.tokens(&both).await.scope, "read create files:read files:write");
    let code = world.browser.allow(&world.authorize_path(&world.client, &both), "read").await;
    let lowered = Tokens::of(world.redeem_with(&code, &[]).await);
    assert_eq!(lowered.scope, "read files:read");
    assert_eq!(Tokens::of(world.refresh_with(&lowered.refresh, &both).await).scope, "read files:read");
}
