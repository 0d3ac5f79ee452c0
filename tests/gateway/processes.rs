//! Upstreams that are commands.

mod commands;
mod confinement;
mod importing;
mod lifecycle;
mod questions;
mod revisions;

use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::gateway::env::{Client, in_time};
use crate::harness::{Reply, send};

/// The messages of an answer, as they come.
pub struct Said {
    response: reqwest::Response,
    text: String,
}

impl Client {
    /// A session of 2025-11-25.
    pub async fn initialized(&self, capabilities: Value) -> Self {
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities });
        let reply = self.ask("initialize", params).await.expect(200);
        assert_eq!(reply.result()["protocolVersion"], "2025-11-25");
        self.within(reply.header("mcp-session-id").unwrap())
    }

    /// The puppet's process id and token.
    pub async fn whoami(&self) -> String {
        text_of(&self.call("whoami").await.result())
    }

    pub fn calling(&self, tool: &str) -> RequestBuilder {
        self.request("tools/call", json!({ "name": tool }))
    }

    pub async fn tell(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        send(self.raw(message.to_string())).await.expect(202);
    }
}

impl Said {
    /// It is ready once the server has said something.
    pub fn to(request: RequestBuilder) -> JoinHandle<Self> {
        tokio::spawn(async { Self { response: request.send().await.unwrap(), text: String::new() } })
    }

    pub async fn next(&mut self) -> Value {
        in_time(self.read()).await
    }

    async fn read(&mut self) -> Value {
        loop {
            while let Some((event, rest)) = self.text.clone().split_once("\n\n") {
                self.text = rest.into();
                if let Some(data) = event.lines().find_map(|line| line.strip_prefix("data: ")) {
                    return serde_json::from_str(data).unwrap();
                }
            }
            match self.response.chunk().await.unwrap() {
                Some(chunk) => self.text += str::from_utf8(&chunk).unwrap(),
                None => return serde_json::from_str(&std::mem::take(&mut self.text)).unwrap_or_default(),
            }
        }
    }
}

pub fn begin(request: RequestBuilder) -> JoinHandle<Reply> {
    tokio::spawn(send(request))
}

#[track_caller]
pub fn text_of(result: &Value) -> String {
    assert!(result["isError"].is_null(), "{result}");
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{result}")).into()
}

pub fn names(listed: &Value) -> Vec<&str> {
    listed["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}
