//! The binary's server, as a process of its own.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout};

use super::{Database, assert_no_panic_in, eventually};

/// Killed when dropped.
pub struct Process {
    pub url: String,
    child: Child,
    stdout: BufReader<ChildStdout>,
    log: tempfile::NamedTempFile,
}

impl Process {
    pub async fn serve(database: &Database, args: &[&str]) -> Self {
        Self::start(database.command(), args).await
    }

    pub async fn start(command: tokio::process::Command, args: &[&str]) -> Self {
        let mut process = Self::spawn(command, args);
        let mut line = String::new();
        process.stdout.read_line(&mut line).await.unwrap();
        let address = line.trim().strip_prefix("Listening on ");
        process.url = format!("http://{}", address.unwrap_or_else(|| panic!("no start: {}", process.logged())));
        process
    }

    /// With `--log-calls`, which moves the address to the log.
    pub async fn logging_calls(database: &Database, args: &[&str]) -> Self {
        let mut process = Self::spawn(database.command(), &[args, &["--log-calls"]].concat());
        eventually("the server starts", async || process.logged().contains("Issuer")).await;
        let log = process.logged();
        process.url = format!("http://{}", log.lines().find_map(|line| line.strip_prefix("Listening on ")).unwrap());
        process
    }

    fn spawn(mut command: tokio::process::Command, args: &[&str]) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        command.args(["serve", "--listen", "127.0.0.1:0", "--log", "trace"]).args(args);
        let mut child = command.stdout(Stdio::piped()).stderr(log.reopen().unwrap()).spawn().unwrap();
        Self { url: String::new(), stdout: BufReader::new(child.stdout.take().unwrap()), child, log }
    }

    fn logged(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Reads standard output up to the first line that has `text` in it.
    pub async fn line_with(&mut self, text: &str) -> String {
        let mut line = String::new();
        while !line.contains(text) {
            line.clear();
            assert_ne!(self.stdout.read_line(&mut line).await.unwrap(), 0, "the server ended");
        }
        line.trim().into()
    }

    /// The most bytes that it has had in memory at once. Only Linux tells.
    pub fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id().unwrap())).unwrap();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        1024 * kibibytes.unwrap().parse::<u64>().unwrap()
    }

    /// Kills the process without warning, and returns its log and the output that has not been read.
    pub async fn kill(mut self) -> String {
        self.child.kill().await.unwrap();
        let mut output = self.logged();
        self.stdout.read_to_string(&mut output).await.unwrap();
        output
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        assert_no_panic_in(&String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()));
    }
}
