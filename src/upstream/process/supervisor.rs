//! The two steps between valetkey and a server's process. Each is a run of valetkey's binary with one thread.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, kill_process_group, wait};

use super::{PLAN_VARIABLE, Plan, SUPERVISE};

const BECOME: &str = "--become-upstream";
/// After its input is closed, and again after `SIGTERM`.
const GRACE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(50);
/// What a shell exits with when it cannot run a command.
const NOT_RUN: u8 = 127;

/// Returns `None` at once unless this program was started as one of the steps.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let (step, plan) = (arguments.next()?, std::env::var(PLAN_VARIABLE).ok()?);
    let plan = || serde_json::from_str::<Plan>(&plan).context("the plan cannot be read");
    let outcome = match (step.to_str()?, arguments.next()) {
        (SUPERVISE, None) => plan().and_then(|plan| supervise(&plan)),
        (BECOME, Some(temporary)) => plan().and_then(|plan| become_server(&plan, temporary.as_ref())),
        _ => return None,
    };
    Some(ExitCode::from(outcome.unwrap_or_else(|error| {
        drop(writeln!(std::io::stderr(), "error: {error:#}"));
        NOT_RUN
    })))
}

/// The kernel closes our standard input when valetkey ends, however it ends. Returns the server's status.
fn supervise(plan: &Plan) -> Result<u8> {
    // Away from the operator's terminal, whose input a server could otherwise write.
    rustix::process::setsid().context("cannot begin a session")?;
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
        .context("cannot adopt the server's children")?;
    for folder in [&plan.home, &plan.temporary] {
        let created = std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700)
            .recursive(true)
            .create(folder);
        created.with_context(|| format!("cannot create {}", folder.display()))?;
    }
    let temporary =
        tempfile::Builder::new().prefix("").tempdir_in(&plan.temporary).context("cannot create a temporary folder")?;
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let child = Command::new(program).arg(BECOME).arg(temporary.path()).process_group(0).spawn();
    let server = Pid::from_child(&child.context("cannot start")?);

    let mut status = None;
    while status.is_none() && !input_is_closed() {
        status = reap(server);
    }
    for signal in [Signal::TERM, Signal::KILL] {
        let deadline = Instant::now() + GRACE;
        while status.is_none() && Instant::now() < deadline {
            std::thread::sleep(PAUSE);
            status = reap(server);
        }
        let _ = kill_process_group(server, signal);
    }
    kill_descendants();
    let signalled = || Some(128 + status?.terminating_signal()?);
    Ok(status.and_then(WaitStatus::exit_status).or_else(signalled).and_then(|code| code.try_into().ok()).unwrap_or(1))
}

/// Waits for that a moment. It reads nothing, since the server shares the pipe.
fn input_is_closed() -> bool {
    let stdin = std::io::stdin();
    let mut watched = [PollFd::new(&stdin, PollFlags::HUP)];
    poll(&mut watched, Timespec::try_from(4 * PAUSE).ok().as_ref()).is_ok_and(|ready| ready > 0)
}

/// Collects every child that has ended, and returns the server's status if it is among them.
fn reap(server: Pid) -> Option<WaitStatus> {
    let ended = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten());
    ended.filter(|(pid, _)| *pid == server).last().map(|(_, status)| status)
}

/// Those that left the server's process group too. Each becomes our child when its parent has gone.
fn kill_descendants() {
    let us = rustix::process::getpid().as_raw_nonzero().to_string();
    let as_child = |entry: std::fs::DirEntry| {
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The process chooses its name, which stands in brackets before its state and its parent.
        let is_ours = String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)? == us;
        Pid::from_raw(entry.file_name().to_str()?.parse().ok().filter(|pid| *pid > 0)?).filter(|_| is_ours)
    };
    let deadline = Instant::now() + 5 * GRACE;
    while let Ok(ended) = wait(WaitOptions::NOHANG)
        && Instant::now() < deadline
    {
        if ended.is_none() {
            for child in std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(as_child) {
                let _ = kill_process(child, Signal::KILL);
            }
            std::thread::sleep(PAUSE / 10);
        }
    }
}

/// Returns only if that fails.
fn become_server(plan: &Plan, temporary: &Path) -> Result<u8> {
    let (program, arguments) = plan.words.split_first().context("the command is empty")?;
    // On another node, or for another account, the operator's folder may not be there.
    if std::env::set_current_dir(&plan.directory).is_err() {
        if plan.directory.is_absolute() {
            drop(writeln!(
                std::io::stderr(),
                "{} cannot be entered, so it starts in its home",
                plan.directory.display()
            ));
        }
        std::env::set_current_dir(&plan.home).context("cannot enter the home folder")?;
    }
    if let Some(_limits) = &plan.limits {
        super::check_confinement().map_err(anyhow::Error::msg)?;
        #[cfg(target_os = "linux")]
        super::confinement::apply(_limits, [&plan.home, temporary]).context("cannot confine the command")?;
    }
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).context("cannot follow the supervisor")?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().env("HOME", &plan.home).env("TMPDIR", temporary).envs(&plan.variables);
    Err(command.exec()).with_context(|| format!("cannot run {program}"))
}
