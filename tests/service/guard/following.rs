//! The guard that follows the feed, and the feed itself.

mod counting;
mod leases;
mod narrowing;
mod protocol;
mod relay;

use std::time::Duration;

use valetkey::guard::{Call, Caller, Guard};

use self::relay::{CHECK, FEED, Relay};
use super::{Protected, Studio, outcome};
use crate::harness::{CATALOG, Location, Role, TestApp, eventually};

const MORE_ACTIONS: &str = r#"
[actions.find_media]
level = "read"
arguments = { path = { under = "/public" } }

[actions.issues]
level = "create"
cases = [{ when = { method = { one_of = ["get"] } }, level = "read" }]

[actions.call_tool]
level = "read"

[actions.get_quota]
level = "read"
rate = 1000

[actions.get_salary]
level = "read"
approval = true

[actions.get_film]
level = "read"
route = "GET /films/{id}"
"#;

/// A server whose guard follows the feed through a relay.
struct Following {
    studio: Studio,
    relay: Relay,
    guard: Guard,
    server: Protected,
}

async fn studio() -> Studio {
    let (app, catalog) = (TestApp::start().await, format!("{CATALOG}{MORE_ACTIONS}"));
    let resource = app.resource_at("studio", Location::Uri("https://studio.example/mcp"), Some(&catalog)).await;
    Studio { owner: app.user("owner", Role::Member).await, resource, app }
}

fn list_media() -> Call {
    Call::new("list_media")
}

impl Following {
    async fn start() -> Self {
        let studio = studio().await;
        let (relay, resource) = (Relay::to(&studio.app.url).await, &studio.resource);
        let guard = Guard::new(&relay.url, &resource.uri, &resource.id, &resource.secret).unwrap().follow().unwrap();
        Self { server: Protected::by(guard.clone()).await, studio, relay, guard }
    }

    /// Repeats something until the guard has allowed it by itself, and says how often that was.
    async fn until_kept(&self, ask: impl AsyncFn() -> String) -> i64 {
        let mut times = 0;
        eventually("the guard decides by itself", async || {
            let before = self.relay.requests(CHECK);
            assert_eq!(ask().await, "allowed");
            times += 1;
            self.relay.requests(CHECK) == before
        })
        .await;
        times
    }

    /// A caller for whom the guard has kept both the layer's answer and that for `list_media`.
    async fn kept_caller(&self, token: &str) -> Caller {
        self.until_kept(async || self.server.tool(token, "list_media").await.body).await;
        self.server.caller(token).await
    }

    /// Keeps the lease fresh meanwhile. An idle guard would ask the check API afterwards, whatever it had kept.
    async fn busy_during<T>(&self, caller: &Caller, work: impl Future<Output = T>) -> T {
        let busy = async {
            loop {
                drop(caller.check(&list_media()).await);
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! { done = work => done, never = busy => never }
    }

    /// From now until the guard has renewed its lease twice, or tried to.
    async fn expect_from_now_on(&self, caller: &Caller, expected: &str) {
        let renewals = self.relay.requests(FEED);
        eventually("two renewals", async || {
            assert_eq!(outcome(caller.check(&list_media()).await), expected);
            self.relay.requests(FEED) >= renewals + 2
        })
        .await;
    }
}
