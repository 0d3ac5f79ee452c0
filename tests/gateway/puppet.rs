//! A real process that says what a test tells it to: a shell that joins its standard streams to a socket of the test's.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::gateway::env::{STATELESS, TestEnv, in_time};
use crate::gateway::mock::Mock;
use crate::harness::{Command, Level, Location, ResourceEdit, TestApp, eventually};

#[derive(Clone, Copy, PartialEq)]
pub enum Speaks {
    Oldest,
    Stateless,
    /// Like `Oldest`, but it exits if its first message is not `initialize`.
    Strictly,
}

pub struct Puppet {
    port: u16,
    runs: Arc<Mutex<Vec<Run>>>,
    heard: tokio::sync::Mutex<mpsc::UnboundedReceiver<Heard>>,
}

/// One process.
#[derive(Clone)]
pub struct Run {
    pub pid: String,
    pub home: String,
    /// Its variable `TOKEN`.
    pub token: String,
    pub opening: Arc<Mutex<Value>>,
    /// `None` makes it exit.
    lines: mpsc::UnboundedSender<Option<Vec<u8>>>,
}

pub struct Heard {
    pub message: Value,
    pub run: Run,
}

impl Puppet {
    /// It answers the handshake, `tools/list` and the tool `whoami` by itself.
    pub async fn new(speaks: Speaks) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, runs, (hear, heard)) =
            (listener.local_addr().unwrap().port(), Arc::default(), mpsc::unbounded_channel());
        let all = Arc::clone(&runs);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(play(socket, speaks, Arc::clone(&all), hear.clone()));
            }
        });
        Self { port, runs, heard: heard.into() }
    }

    /// `prelude` runs first. It is unconfined, so that the tests pass on any kernel.
    pub fn command(&self, prelude: &str) -> Command {
        let port = self.port;
        let script = format!(
            "{prelude}\nexec 3<>/dev/tcp/127.0.0.1/{port}; echo \"$$ $HOME $TOKEN\" >&3; cat <&0 >&3 & cat <&3"
        );
        Command { words: vec!["bash".into(), "-c".into(), script], is_unconfined: true, ..Command::default() }
    }

    pub async fn behind_gateway(speaks: Speaks) -> (TestEnv, Self) {
        let puppet = Self::new(speaks).await;
        (TestEnv::running(&puppet.command(""), ResourceEdit::default()).await, puppet)
    }

    pub fn runs(&self) -> Vec<Run> {
        self.runs.lock().unwrap().clone()
    }

    pub async fn next(&self) -> Heard {
        in_time(self.heard.lock().await.recv()).await.unwrap()
    }

    pub async fn expect(&self, method: &str) -> Heard {
        let heard = self.next().await;
        assert_eq!(heard.message["method"], method, "{}", heard.message);
        heard
    }
}

impl TestEnv {
    pub async fn running(command: &Command, edit: ResourceEdit<'_>) -> Self {
        let app = TestApp::start().await;
        let edit = ResourceEdit { default_access: Some(Some(Level::Create)), ..edit };
        let resource = app.add_resource("studio", Location::Command(command), edit).await;
        Self::around(app, Mock::down(), resource).await
    }
}

impl Run {
    pub fn write(&self, bytes: impl Into<Vec<u8>>) {
        drop(self.lines.send(Some(bytes.into())));
    }

    pub fn say(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write(format!("{message}\n"));
    }

    pub fn exit(&self) {
        self.lines.send(None).unwrap();
    }

    pub async fn is_gone(&self) {
        is_gone(&self.pid).await;
    }
}

impl Heard {
    pub fn answer(&self, result: Value) {
        self.run.say(json!({ "id": self.message["id"], "result": result }));
    }

    pub fn answer_text(&self, text: &str) {
        self.answer(json!({ "content": [{ "type": "text", "text": text }] }));
    }
}

pub async fn is_gone(pid: &str) {
    let status = format!("/proc/{pid}/status");
    let runs = || std::fs::read_to_string(&status).is_ok_and(|status| !status.contains("(zombie)"));
    eventually("the process ends", async || !runs()).await;
}

pub fn tools() -> Value {
    let tool = |name: &str, reads: bool| json!({ "name": name, "annotations": { "readOnlyHint": reads, "destructiveHint": false } });
    json!([tool("whoami", true), tool("look", true), tool("draw", false), tool("delete_account", false)])
}

async fn play(socket: TcpStream, speaks: Speaks, runs: Arc<Mutex<Vec<Run>>>, hear: mpsc::UnboundedSender<Heard>) {
    let (reader, mut writer) = socket.into_split();
    let (mut reader, (lines, mut to_write)) = (BufReader::new(reader).lines(), mpsc::unbounded_channel());
    let greeting = reader.next_line().await.unwrap().unwrap();
    let [pid, home, token] =
        <[&str; 3]>::try_from(greeting.splitn(3, ' ').collect::<Vec<_>>()).unwrap().map(String::from);
    let run = Run { pid, home, token, opening: Arc::default(), lines };
    runs.lock().unwrap().push(run.clone());
    tokio::spawn(async move {
        while let Some(Some(bytes)) = to_write.recv().await {
            drop(writer.write_all(&bytes).await);
        }
    });
    let capabilities = json!({ "tools": { "listChanged": true }, "resources": { "subscribe": true }, "logging": {} });
    while let Ok(Some(line)) = reader.next_line().await {
        let heard = Heard { message: serde_json::from_str(&line).unwrap(), run: run.clone() };
        let Heard { message, .. } = &heard;
        match (message["method"].as_str().unwrap_or_default(), speaks) {
            ("server/discover", Speaks::Strictly) => return run.exit(),
            ("server/discover", Speaks::Stateless) => {
                heard.answer(json!({ "supportedVersions": [STATELESS], "capabilities": capabilities }))
            }
            ("initialize", Speaks::Oldest | Speaks::Strictly) => {
                *run.opening.lock().unwrap() = message["params"].clone();
                let info = json!({ "name": "puppet", "version": "1" });
                heard.answer(
                    json!({ "protocolVersion": "2024-11-05", "capabilities": capabilities, "serverInfo": info }),
                );
            }
            ("server/discover" | "initialize", _) => {
                run.say(json!({ "id": message["id"], "error": { "code": -32601, "message": "no" } }))
            }
            ("notifications/initialized", _) => {}
            ("tools/list", _) => heard.answer(json!({ "tools": tools() })),
            ("tools/call", _) if message["params"]["name"] == "whoami" => {
                heard.answer_text(&format!("{} {}", run.pid, run.token))
            }
            _ => drop(hear.send(heard)),
        }
    }
}
