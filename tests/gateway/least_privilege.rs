//! Rules on arguments, pinned definitions, review and standing approvals, through every entry point.

mod arguments;
mod blocklist;
mod editor;
mod narrowing;
mod pins;
mod review;
mod standing;

use serde_json::{Map, Value, json};
use valetkey::guard::{Call, Guard};

use crate::gateway::env::{Client, TestEnv};
use crate::gateway::mock::Mock;
use crate::harness::{Browser, Ran, Role, TestApp, TestKey, outcome, run};
use crate::service::guard::{self, Protected};

/// `parameters` are separated by spaces.
fn tool(name: &str, description: &str, parameters: &str) -> Value {
    let properties: Map<_, _> =
        parameters.split_whitespace().map(|it| (it.into(), json!({ "type": "string" }))).collect();
    json!({ "name": name, "description": description, "inputSchema": { "type": "object", "properties": properties } })
}

/// With these tools imported.
async fn serving(tools: &[Value], catalog: Option<&str>) -> TestEnv {
    let mock = Mock::start();
    mock.offer(json!(tools));
    let env = TestEnv::of(TestApp::start().await, mock, catalog).await;
    env.run("catalog import studio").await.json();
    env
}

fn names(tools: &[Value]) -> Vec<&str> {
    tools.iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

impl TestEnv {
    /// With `--json`.
    async fn run(&self, line: &str) -> Ran {
        run(self.app.database.command().arg("--json").args(line.split(' ')), "").await
    }

    async fn text_of(&self, line: &str) -> String {
        run(self.app.database.command().args(line.split(' ')), "").await.stdout
    }

    async fn admin(&self) -> Browser {
        self.app.user("admin", Role::Admin).await;
        self.app.signed_in("admin").await
    }

    async fn key_made_with(&self, flags: &str) -> TestKey {
        let made = self.run(&format!("key create --user owner --resource studio {flags}")).await.json();
        TestKey { id: made["id"].as_str().unwrap().into(), secret: made["key"].as_str().unwrap().into() }
    }

    /// What a client is shown when the upstream lists `tools`.
    async fn listed(&self, client: &Client, tools: &[Value]) -> Vec<Value> {
        self.mock.answer_result(json!({ "tools": tools }));
        client.ask("tools/list", json!({})).await.result()["tools"].as_array().unwrap().clone()
    }

    /// `allowed` or the reason, on which the gateway, the check API, the guard and `explain` must agree.
    async fn decision(&self, key: &TestKey, tool: &str, arguments: Value) -> String {
        let before = self.mock.count();
        let result =
            self.client(&key.secret).ask("tools/call", json!({ "name": tool, "arguments": arguments })).await.result();
        let by_gateway = result["_meta"]["valetkey/refusal"]["reason"].as_str().unwrap_or("allowed");
        assert_eq!(self.mock.count() - before, usize::from(by_gateway == "allowed"), "{tool} {arguments}");

        let question = json!({ "token": key.secret, "action": tool, "arguments": arguments });
        let by_check = outcome(&self.app.check(&self.resource, question).await);
        let guard = Guard::new(&self.app.issuer, &self.resource.uri, &self.resource.id, &self.resource.secret).unwrap();
        let caller = Protected::by(guard).await.caller(&key.secret).await;
        let by_guard = guard::outcome(caller.check(&Call::new(tool).arguments(arguments.to_string())).await);
        let explained = outcome(&self.app.explain(&key.id, tool, &arguments).await);
        assert_eq!([&by_check, &by_guard, &explained], [by_gateway; 3], "{tool} {arguments}");
        by_check
    }

    /// Each line is an outcome, a tool and its arguments.
    async fn assert_decisions(&self, key: &TestKey, lines: &str) {
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let [expected, tool, arguments] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            assert_eq!(self.decision(key, tool, arguments.parse().unwrap()).await, expected, "{line}");
        }
    }
}
