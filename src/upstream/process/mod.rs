//! The stdio transport: a server that is a process, with one message on each line.
//!
//! valetkey runs itself twice on the way to the server. The first is a `supervisor`, which outlives valetkey for just
//! long enough to end the server. The second applies the `confinement` to itself and then becomes the server.

#[cfg(target_os = "linux")]
mod confinement;
mod environment;
mod lines;
mod output;
#[cfg(unix)]
pub mod supervisor;
#[cfg(target_os = "linux")]
mod system_calls;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};

pub use self::environment::Host;
use self::lines::{Style, messages_in};
pub use self::output::Output;
use super::masking::Secrets;
use super::{Failure, MAX_BRIDGED, secret_values};
use crate::mcp::bridge::channel::{Channel, Line, Received};
use crate::offload::compute;

/// The first argument of the supervisor, and the variable that holds its [`Plan`].
const SUPERVISE: &str = "--supervise";
const PLAN_VARIABLE: &str = "SUPERVISOR_PLAN";
const READ_BUFFER: usize = 64 * 1024;
/// For the last of standard error, which a process that has escaped its supervisor could hold open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// All that it takes to start one user's process.
pub struct Launch {
    /// valetkey's own binary.
    program: PathBuf,
    plan: Plan,
    secrets: Secrets,
}

/// It travels in one variable, because other users can read arguments, and because the server's own variables, such
/// as `LD_PRELOAD`, must not act on the steps that are not yet confined.
#[derive(Serialize, Deserialize)]
struct Plan {
    words: Vec<String>,
    directory: PathBuf,
    variables: BTreeMap<String, String>,
    home: PathBuf,
    /// The process gets a folder of its own in this one, for as long as it runs.
    temporary: PathBuf,
    limits: Option<Limits>,
}

#[derive(Serialize, Deserialize)]
struct Limits {
    hidden: Vec<PathBuf>,
    program: PathBuf,
    operators_home: Option<PathBuf>,
}

/// Why a command cannot be confined on this system, with the remedies.
pub fn check_confinement() -> Result<(), String> {
    #[cfg(target_os = "linux")]
    let (checked, remedy) = (
        confinement::check(),
        "Use Linux 6.12 or later with Landlock enabled, and let a container or unit make its system calls",
    );
    #[cfg(not(target_os = "linux"))]
    let (checked, remedy) = (Err("only Linux has Landlock".to_owned()), "Run valetkey on Linux");
    checked.map_err(|cause| {
        format!(
            "this system cannot confine a command ({cause}), which could then read the master key. {remedy}; or run \
             the server as another user and give its URL; or accept that risk with --unconfined"
        )
    })
}

/// Empty if the folder cannot be read.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// `slot` is kept until the process has ended.
pub(super) fn start(
    launch: &Launch,
    on_output: impl Fn(&Arc<Output>) + Send + Sync + 'static,
    slot: impl Send + 'static,
) -> Result<Channel<Failure>, Failure> {
    let not_started = |cause: String| Failure::NotStarted { cause };
    if launch.plan.limits.is_some() && has_password_in_arguments() {
        let cause = "it could read the database's password among valetkey's arguments; use VALETKEY_DATABASE_URL";
        return Err(not_started(cause.into()));
    }
    let plan = serde_json::to_string(&launch.plan).map_err(|error| not_started(error.to_string()))?;
    let mut command = tokio::process::Command::new(&launch.program);
    command.arg(SUPERVISE).env_clear().env(PLAN_VARIABLE, plan);
    // Whoever kills valetkey by its name must leave this one, which ends the server's children.
    #[cfg(unix)]
    command.arg0("mcp-supervisor");
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|error| not_started(error.to_string()))?;
    let (Some(stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
        return Err(not_started("it has no standard streams".into()));
    };
    let (output, (ending, ended)) = (Output::new(launch.secrets.clone(), Box::new(on_output)), oneshot::channel());
    let from_server = receive(stdout, Arc::clone(&output), ended);
    tokio::spawn(async move {
        let status = wait(child, &output).await;
        drop((slot, ending.send(status)));
    });
    let (channel, lines) = Channel::new(from_server);
    tokio::spawn(send(stdin, lines));
    Ok(channel)
}

/// No confinement hides a process's arguments.
fn has_password_in_arguments() -> bool {
    let arguments: Vec<_> =
        std::env::args_os().map(|it| it.to_string_lossy().into_owned()).take_while(|it| it != "--").collect();
    let line = arguments.join(" ");
    let url =
        line.split("--database-url").nth(1).and_then(|rest| rest.trim_start_matches(['=', ' ']).split(' ').next());
    url.is_some_and(|url| !secret_values::within(url).is_empty())
}

/// Closing standard input is what ends the process, so that must happen even if it has stopped reading.
async fn send(stdin: ChildStdin, mut lines: mpsc::Receiver<Line>) -> std::io::Result<()> {
    let mut stdin = BufWriter::new(stdin);
    while let Some(line) = lines.recv().await {
        let is_last = lines.is_empty();
        let mut write = std::pin::pin!(async {
            stdin.write_all(line.json.as_bytes()).await?;
            stdin.write_all(b"\n").await?;
            if is_last { stdin.flush().await } else { Ok(()) }
        });
        loop {
            match tokio::time::timeout(DRAIN_TIMEOUT, &mut write).await {
                Ok(written) => break written?,
                Err(_) if lines.is_closed() => return Ok(()),
                Err(_) => {}
            }
        }
    }
    Ok(())
}

fn receive(
    stdout: ChildStdout,
    output: Arc<Output>,
    ended: oneshot::Receiver<Option<ExitStatus>>,
) -> stream::BoxStream<'static, Received<Failure>> {
    let state = (BufReader::with_capacity(READ_BUFFER, stdout), output, ended, Style::Unknown);
    let batches = stream::unfold(Some(state), async |state| {
        let (mut stdout, output, ended, style): (BufReader<ChildStdout>, Arc<Output>, _, _) = state?;
        let cause = match read_line(&mut stdout, MAX_BRIDGED).await {
            Some((line, true)) => {
                let for_noise = Arc::clone(&output);
                let messages =
                    compute(line.len(), move || messages_in(&line, style, &for_noise)).await.unwrap_or_default();
                let style = style.after(&messages);
                return Some((
                    messages.into_iter().map(Received::Message).collect(),
                    Some((stdout, output, ended, style)),
                ));
            }
            Some((_, false)) => format!("it wrote a line of more than {} MiB", MAX_BRIDGED >> 20),
            None => output.last_words(ended.await.ok().flatten()),
        };
        Some((vec![Received::Ended(Failure::Stopped { cause })], None))
    });
    batches.flat_map(stream::iter).boxed()
}

async fn wait(mut child: Child, output: &Arc<Output>) -> Option<ExitStatus> {
    let stderr = child.stderr.take();
    let mut draining = std::pin::pin!(async {
        let (mut stderr, mut is_at_start) = (BufReader::new(stderr?), true);
        while let Some((line, is_whole)) = read_line(&mut stderr, output::MAX_LINE).await {
            // The rest of a long line could begin in the middle of a secret.
            if std::mem::replace(&mut is_at_start, is_whole) {
                output.push(&line);
            }
        }
        Some(())
    });
    tokio::select! {
        _ = &mut draining => child.wait().await.ok(),
        status = child.wait() => {
            drop(tokio::time::timeout(DRAIN_TIMEOUT, draining).await);
            status.ok()
        }
    }
}

/// The next line and whether it is whole, or `None` at the end.
async fn read_line(reader: &mut (impl AsyncBufRead + Unpin), limit: usize) -> Option<(Vec<u8>, bool)> {
    let mut line = Vec::new();
    reader.take(limit as u64 + 1).read_until(b'\n', &mut line).await.ok().filter(|read| *read > 0)?;
    let is_whole = line.len() <= limit || line.ends_with(b"\n");
    Some((line, is_whole))
}
