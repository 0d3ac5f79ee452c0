//! The client credentials grant.

use super::support::{Params, Tokens, World, expect_retry_later, text};
use crate::harness::{ClientAuth, DAY, Level, NewClient, Reply, Role, send};

async fn token(world: &World, (id, secret): &(String, String), more: &Params<'_>) -> Reply {
    let form = [&[("grant_type", "client_credentials")], more].concat();
    send(world.post("/token").basic_auth(id, Some(secret)).form(&form)).await
}

#[tokio::test]
async fn a_machine_acts_as_its_own_service_account_and_gets_no_refresh_token() {
    let world = World::start().await;
    // Its name may be a person's too.
    for name in ["Nightly export", "member"] {
        let machine = world.machine(name, ClientAuth::Secret, Level::Create).await;
        let tokens = Tokens::of(token(&world, &machine, &[]).await);
        assert_eq!((tokens.scope.as_str(), tokens.refresh.as_str()), ("read create", ""));
        assert_eq!(
            (text(&tokens.claims["client_id"]), text(&tokens.claims["aud"])),
            (machine.0, world.studio.uri.clone())
        );
        let account = world.find_user(&text(&tokens.claims["sub"])).await;
        assert_eq!(account.role, Role::Service);
        assert_eq!(world.outcome(&world.studio, &tokens.access, "draw_image").await, "allowed");
        assert_eq!(world.outcome(&world.studio, &tokens.access, "buy_credits").await, "blocked_action");
    }
}

#[tokio::test]
async fn a_machine_gets_no_more_than_an_admin_gave_it() {
    let world = World::start().await;
    let archive = world.resource("archive").await;
    let reader = world.machine("reader", ClientAuth::Secret, Level::Read).await;
    let writer = world.machine("writer", ClientAuth::Secret, Level::Create).await;
    assert_eq!(Tokens::of(token(&world, &reader, &[("scope", "read create")]).await).scope, "read");
    assert_eq!(Tokens::of(token(&world, &writer, &[("scope", "read")]).await).scope, "read");
    token(&world, &writer, &[("resource", &archive.uri)]).await.expect_error(400, "invalid_target", "not for");
    Tokens::of(token(&world, &writer, &[("resource", "https://studio.example/")]).await);
}

#[tokio::test]
async fn a_public_client_is_never_a_machine() {
    let world = World::start().await;
    let new = NewClient {
        name: "desk",
        auth: ClientAuth::Public,
        redirect_uris: &[],
        resource: Some("studio"),
        level: Level::Read,
    };
    let by_admin = world.add_client(new).await;
    for id in [&by_admin.id, &world.client] {
        let refused = world.token(&[("grant_type", "client_credentials"), ("client_id", id)]).await;
        refused.expect_error(400, "unauthorized_client", "not a machine client");
    }
}

#[tokio::test]
async fn issuing_a_token_to_a_machine_needs_no_write() {
    let world = World::start().await;
    let machine = world.machine("nightly", ClientAuth::Secret, Level::Read).await;
    let _lock = world.database.hold_write_lock().await;
    for _ in 0..20 {
        assert_eq!(world.outcome_of(&Tokens::of(token(&world, &machine, &[]).await).access).await, "allowed");
    }
}

#[tokio::test]
async fn a_machines_grant_does_not_idle_out_but_can_be_paused_revoked_and_deleted() {
    let world = World::start().await;
    let (revoked, deleted) = tokio::join!(
        world.machine("revoked", ClientAuth::Secret, Level::Read),
        world.machine("deleted", ClientAuth::Secret, Level::Read)
    );
    world.clock.advance(400 * DAY);
    world.pause_studio(true).await;
    expect_retry_later(&token(&world, &revoked, &[]).await, 503, "paused");
    world.pause_studio(false).await;

    let tokens = Tokens::of(token(&world, &revoked, &[]).await);
    world.revoke(&text(&tokens.claims["credential_id"])).await;
    assert_eq!(world.outcome_of(&tokens.access).await, "revoked");
    token(&world, &revoked, &[]).await.expect_error(400, "invalid_grant", "the grant was revoked");

    let tokens = Tokens::of(token(&world, &deleted, &[]).await);
    world.delete_client("deleted").await;
    assert_eq!(world.outcome_of(&tokens.access).await, "invalid_credential");
    token(&world, &deleted, &[]).await.expect_error(401, "invalid_client", "not known");
}
