//! Rotating refresh tokens.

use std::collections::HashSet;

use futures_util::future::join_all;
use serde_json::json;

use super::support::{SECOND, Tokens, World, expect_retry_later, public, text};
use crate::harness::{DAY, MINUTE, eventually};

async fn rotated(world: &World, tokens: &Tokens) -> Tokens {
    Tokens::of(world.refresh_with(&tokens.refresh, &[]).await)
}

#[tokio::test]
async fn a_refresh_replaces_the_token_and_leaves_earlier_access_tokens_alive() {
    let world = World::start().await;
    let first = world.tokens(&[]).await;
    let second = rotated(&world, &first).await;
    assert_ne!(first.refresh, second.refresh);
    assert_eq!(first.claims["credential_id"], second.claims["credential_id"]);
    assert_eq!([world.outcome_of(&first.access).await, world.outcome_of(&second.access).await], ["allowed"; 2]);
}

#[tokio::test]
async fn a_refresh_shows_that_the_grant_is_in_use() {
    let world = World::start().await;
    let id = text(&rotated(&world, &world.tokens(&[]).await).await.claims["credential_id"]);
    let used = async || world.last_use(&id).await.is_some();
    eventually("the grant has a last use", used).await;
}

#[tokio::test]
async fn ten_parallel_refreshes_on_two_nodes_all_get_the_same_successor() {
    let world = World::start().await;
    let (mut token, second) = (world.tokens(&[]).await.refresh, world.second_node().await);
    for round in 1..=5 {
        let replies = join_all((0..10).map(|n| [&world.app, &second][n % 2].refresh(&world.client, &token))).await;
        let successors: HashSet<_> = replies.into_iter().map(|reply| Tokens::of(reply).refresh).collect();
        assert!(successors.len() == 1 && !successors.contains(&token));
        token = successors.into_iter().next().unwrap();
        assert_eq!(world.audit("grant.refreshed").await.len(), round);
    }
    world.clock.advance(3 * MINUTE);
    Tokens::of(world.refresh_with(&token, &[]).await);
}

#[tokio::test]
async fn within_the_window_an_older_token_yields_the_newest() {
    let world = World::start().await;
    world.set("refresh_reuse_window", "15m").await;
    let first = world.tokens(&[]).await;
    let third = rotated(&world, &rotated(&world, &first).await).await;
    world.clock.advance(8 * MINUTE);
    assert_eq!(rotated(&world, &first).await.refresh, third.refresh);
}

#[tokio::test]
async fn the_window_is_fixed_from_each_tokens_own_rotation_and_then_reuse_revokes() {
    let world = World::start().await;
    let first = world.tokens(&[]).await;
    let second = rotated(&world, &first).await;
    world.clock.advance(90 * SECOND);
    let third = rotated(&world, &second).await;
    assert_eq!(rotated(&world, &first).await.refresh, third.refresh);
    world.clock.advance(31 * SECOND);
    assert_eq!(rotated(&world, &second).await.refresh, third.refresh);

    world.refresh_with(&first.refresh, &[]).await.expect_error(400, "invalid_grant", "refresh_reuse_window");
    assert_eq!(world.outcome_of(&third.access).await, "revoked");
    world.refresh_with(&third.refresh, &[]).await.expect_error(400, "invalid_grant", "revoked");
    assert!(text(&world.audit("grant.revoked").await[0]["detail"]["why"]).contains("refresh_reuse_window"));
}

#[tokio::test]
async fn with_no_window_any_reuse_revokes() {
    let world = World::start().await;
    world.set("refresh_reuse_window", "0").await;
    let first = world.tokens(&[]).await;
    let second = rotated(&world, &first).await;
    world.refresh_with(&first.refresh, &[]).await.expect_error(400, "invalid_grant", "so the grant is revoked");
    assert_eq!(world.outcome_of(&second.access).await, "revoked");
}

#[tokio::test]
async fn a_token_that_is_very_many_rotations_old_is_reuse_whatever_the_window() {
    let world = World::start().await;
    world.set("refresh_reuse_window", "1h").await;
    let mut chain = vec![world.tokens(&[]).await];
    for _ in 0..65 {
        chain.push(rotated(&world, chain.last().unwrap()).await);
    }
    assert_eq!(rotated(&world, &chain[1]).await.refresh, chain[65].refresh);
    world.refresh_with(&chain[0].refresh, &[]).await.expect_error(400, "invalid_grant", "more than 64 others");
    assert_eq!(world.outcome_of(&chain[65].access).await, "revoked");
}

#[tokio::test]
async fn another_client_or_a_damaged_token_gets_nothing_and_revokes_nothing() {
    let world = World::start().await;
    let (first, other) = (world.tokens(&[]).await, world.public_client().await);
    let second = rotated(&world, &first).await;
    world.clock.advance(3 * MINUTE);
    for token in [&first.refresh, &second.refresh] {
        world.refresh(&other, token).await.expect_error(400, "invalid_grant", "another client");
    }
    let key = world.key(&world.member, &world.studio, Default::default()).await;
    for token in [&first.refresh[..first.refresh.len() - 4], &second.access, &key.secret, "vk_rt_", "ü"] {
        world.refresh_with(token, &[]).await.expect_error(400, "invalid_grant", "not known");
    }
    assert_eq!(world.outcome_of(&second.refresh).await, "invalid_credential");
    Tokens::of(world.refresh_with(&format!(" {}\n", second.refresh), &[]).await);
}

#[tokio::test]
async fn a_grant_ends_after_thirty_idle_days() {
    let world = World::start().await;
    world.set("pause_after", "off").await;
    let mut tokens = world.tokens(&[]).await;
    for _ in 0..2 {
        world.clock.advance(29 * DAY);
        tokens = rotated(&world, &tokens).await;
        assert_eq!(tokens.lifetime(), 900);
    }
    world.clock.advance(30 * DAY);
    world.refresh_with(&tokens.refresh, &[]).await.expect_error(400, "invalid_grant", "grant_idle_lifetime");
}

#[tokio::test]
async fn a_grant_ends_after_a_year_however_much_it_is_used() {
    let world = World::start().await;
    world.set("pause_after", "off").await;
    let mut tokens = world.tokens(&[]).await;
    for _ in 0..13 {
        world.clock.advance(28 * DAY);
        tokens = rotated(&world, &tokens).await;
    }
    world.clock.advance(DAY - 5 * MINUTE);
    tokens = rotated(&world, &tokens).await;
    assert!(tokens.lifetime() <= 300, "{}", tokens.lifetime());
    world.clock.advance(5 * MINUTE);
    world.refresh_with(&tokens.refresh, &[]).await.expect_error(400, "invalid_grant", "grant_max_lifetime");
}

#[tokio::test]
async fn no_access_token_outlasts_the_idle_limit() {
    let world = World::start().await;
    world.set("access_token_lifetime", "3m").await;
    world.set("grant_idle_lifetime", "3m").await;
    let first = world.tokens(&[]).await;
    let second = rotated(&world, &first).await;
    world.clock.advance(MINUTE);
    let within_window = rotated(&world, &first).await;
    world.clock.advance(2 * MINUTE + SECOND);
    for tokens in [first, second, within_window] {
        assert_eq!(world.outcome_of(&tokens.access).await, "expired");
    }
}

#[tokio::test]
async fn a_client_without_the_refresh_grant_gets_no_refresh_token() {
    let world = World::start().await;
    let client = world.registered(public(json!({"grant_types": ["authorization_code"]}))).await;
    let tokens = world.tokens_for(&client, &[("scope", "read offline_access")]).await;
    assert_eq!((tokens.refresh.as_str(), world.outcome_of(&tokens.access).await.as_str()), ("", "allowed"));
}

#[tokio::test]
async fn a_pause_or_an_outage_is_not_called_a_bad_grant_and_uses_nothing_up() {
    let world = World::start().await;
    world.set("refresh_reuse_window", "0").await;
    let tokens = world.tokens(&[]).await;
    world.pause_studio(true).await;
    expect_retry_later(&world.refresh_with(&tokens.refresh, &[]).await, 503, "paused");
    world.pause_studio(false).await;
    for table in ["credentials", "clients", "users", "audit"] {
        // A node that has cached nothing must read each table.
        let node = world.second_node().await;
        world.database.execute(&format!("ALTER TABLE {table} RENAME TO away")).await;
        let reply = node.refresh(&world.client, &tokens.refresh).await;
        world.database.execute(&format!("ALTER TABLE away RENAME TO {table}")).await;
        expect_retry_later(&reply, 503, "Keep the credential");
        assert!(!reply.body.contains(table), "{}", reply.body);
    }
    rotated(&world, &tokens).await;
}

#[tokio::test]
async fn refreshes_are_limited_by_grant_and_not_by_address_or_client() {
    let world = World::start().await;
    let (mut busy, mut calm) = (world.tokens(&[]).await, world.tokens(&[]).await);
    // However slow the machine, a client in a loop meets the limit before it has done ten times as many.
    let mut rotations = 0;
    let refused = loop {
        let reply = world.refresh_with(&busy.refresh, &[]).await;
        if reply.status != 200 || rotations == 1_200 {
            break reply;
        }
        (busy, rotations) = (Tokens::of(reply), rotations + 1);
    };
    assert!(rotations >= 120, "{rotations}");
    expect_retry_later(&refused, 429, "refreshed too often");

    join_all((0..50).map(|_| world.refresh_with("vk_rt_wrong", &[]))).await;
    for _ in 0..80 {
        calm = rotated(&world, &calm).await;
    }
    world.clock.advance(3 * MINUTE);
    rotated(&world, &busy).await;
}
