//! The record of calls: what goes into it, and how it is read.

mod arguments;
mod changes;
mod outcomes;
mod pages;
mod reading;
mod volume;

use serde_json::{Value, json};

use crate::gateway::env::TestEnv;
use crate::harness::{Browser, Ran, Role, eventually, run};

/// Each as its action, its outcome and any cause.
fn brief(records: &[Value]) -> Vec<String> {
    let words = |record: &Value| ["action", "outcome", "cause"].map(|field| record[field].as_str().map(str::to_owned));
    records.iter().rev().map(|record| Vec::from_iter(words(record).into_iter().flatten()).join(" ")).collect()
}

impl TestEnv {
    /// Oldest first.
    async fn recorded(&self) -> Vec<String> {
        brief(&self.app.calls(json!({})).await)
    }

    async fn latest(&self) -> Value {
        self.app.calls(json!({})).await.swap_remove(0)
    }

    /// For an end that the gateway sees after the caller does.
    async fn expect_latest(&self, expected: &str) {
        eventually(expected, async || self.recorded().await.last().is_some_and(|last| last == expected)).await;
    }

    async fn command(&self, line: &str) -> Ran {
        self.app.flush_usage().await;
        run(self.app.database.command().args(line.split(' ')), "").await
    }

    async fn signed_in_admin(&self) -> Browser {
        self.app.user("admin", Role::Admin).await;
        self.app.signed_in("admin").await
    }
}
