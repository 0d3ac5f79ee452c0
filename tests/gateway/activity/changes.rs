//! Audit records read as sentences, and say from what to what.

use serde_json::{Value, json};

use crate::gateway::env::TestEnv;
use crate::harness::{Level, Role, send};

impl TestEnv {
    async fn last_sentence(&self) -> String {
        self.command("audit list --limit 1 --json").await.json()[0]["sentence"].as_str().unwrap().into()
    }
}

#[tokio::test]
async fn a_change_says_what_changed_from_what_to_what() {
    let env = TestEnv::new().await;
    let key = env
        .command("key create --user owner --resource studio --scope read --name laptop --rate 5 --json")
        .await
        .json();
    let limit = format!("key limit {} --rate none --budget 9", key["id"].as_str().unwrap());
    for (line, expected) in [
        (
            "resource set studio --rate 60 --default-access read --algorithm ES256",
            "changed the resource studio: default access from create to read, rate from none to 60",
        ),
        ("resource set studio --record-arguments on", "changed the resource studio: record arguments from off to on"),
        ("resource pause studio", "changed the resource studio: it is paused"),
        ("resource set studio --rate 60", "changed the resource studio, to what was already so"),
        (
            "user access owner studio read --toolset image",
            "changed the access of owner at studio: level from the resource's default to read, toolsets from all to image",
        ),
        (
            "user access owner studio --default",
            "changed the access of owner at studio: level from read to the resource's default, toolsets from image to all",
        ),
        (
            &limit,
            "changed the limits of the key \"laptop\" of owner at studio: budget from none to 9, rate from 5 to none",
        ),
        ("user disable owner", "disabled owner"),
        ("user enable owner", "enabled owner"),
        ("user role owner admin", "changed the role of owner from member to admin"),
        ("settings set call_retention 10d", "changed the setting call_retention from 90d to 10d"),
    ] {
        assert_eq!(env.command(line).await.code, 0, "{line}");
        assert_eq!(env.last_sentence().await, format!("The operator {expected}."));
    }
}

#[tokio::test]
async fn names_stay_beside_their_ids_when_their_subjects_have_gone() {
    let env = TestEnv::new().await;
    let key = env
        .command("key create --user owner --resource studio --scope read --name laptop --rate 5 --json")
        .await
        .json();
    env.app.delete_user("owner").await;
    env.app.delete_resource("studio").await;
    env.app.user("owner", Role::Member).await;
    let made = env.command("audit list --credential LAPTOP --event key.created --json").await.json();
    let terms = format!("with the scope read, the limits rate 5, until {}", key["expires_at"].as_str().unwrap());
    assert_eq!(made[0]["sentence"], format!("The operator made the key \"laptop\" of owner at studio, {terms}."));
    let fields = ["credential_id", "credential_name", "user_id", "username", "resource"].map(|field| &made[0][field]);
    assert_eq!(
        fields,
        [&key["id"], &"laptop".into(), &Value::from(env.owner.id.clone()), &"owner".into(), &"studio".into()]
    );
}

#[tokio::test]
async fn no_key_learns_an_upstreams_address_from_a_change() {
    let env = TestEnv::new().await;
    let moved = env.mock.url.replace("/mcp", "/other");
    env.command(&format!("resource set studio --upstream {moved}")).await;
    let all = env.command("audit list --event resource.changed").await.stdout;
    assert!(all.contains(&format!("upstream from {} to {moved}", env.mock.url)), "{all}");
    let admin = env.app.user("admin", Role::Admin).await;
    let key = env.app.key(&admin, &env.app.built_in_resource().await, Level::Read).await;
    let body = send(env.app.get("/v1/audit-events").bearer_auth(&key.secret)).await.expect(200).body;
    assert!(body.contains("resource.changed") && !body.contains(env.mock.url.trim_end_matches("/mcp")), "{body}");
}

#[tokio::test]
async fn a_member_does_not_learn_the_name_of_a_resource_from_being_kept_out() {
    let env = TestEnv::new().await;
    env.command("resource add payroll --uri https://one.example --default-access none").await;
    for line in ["user access owner payroll none", "user access owner studio read"] {
        assert_eq!(env.command(line).await.code, 0);
    }
    let key = env.app.key(&env.owner, &env.app.built_in_resource().await, Level::Read).await;
    let body =
        send(env.app.get("/v1/audit-events?event=access.changed").bearer_auth(&key.secret)).await.expect(200).body;
    assert!(body.contains("at studio") && !body.contains("payroll"), "{body}");
}

#[tokio::test]
async fn the_key_with_which_an_admin_acted_is_named_to_admins_alone() {
    let env = TestEnv::new().await;
    env.app.user("admin", Role::Admin).await;
    let key = async |user: &str| {
        let line = format!("key create --user {user} --resource valetkey --scope create --name {user}-bot --json");
        env.command(&line).await.json()["key"].as_str().unwrap().to_owned()
    };
    let (admins, owners) = (key("admin").await, key("owner").await);
    send(env.app.post("/v1/credentials/revoke").json(&json!({ "id": env.read.id })).bearer_auth(&admins))
        .await
        .expect(200);
    for (key, is_named) in [(admins, true), (owners, false)] {
        let body = send(env.app.get("/v1/audit-events?event=key.revoked").bearer_auth(key)).await.expect(200).body;
        assert_eq!((body.contains("using the key"), body.contains("admin-bot")), (true, is_named), "{body}");
    }
}
