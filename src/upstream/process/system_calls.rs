//! Refuses, with seccomp, the few system calls that reach beyond the confinement and that Landlock does not cover.

use std::collections::BTreeMap;

use anyhow::Result;
use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::SeccompCmpOp::{Eq, Ne};
use seccompiler::{BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule};

/// On x86-64, each call has a second number with this bit.
const X32: i64 = 0x4000_0000;

/// `socketpair` stays, which runtimes use for their children's streams.
pub(super) fn refuse(unix_sockets: bool) -> Result<()> {
    // A limit on valetkey's CPU time would kill it without a signal of the process's own.
    let sets_anothers = vec![SeccompCondition::new(0, Dword, Ne, 0)?, SeccompCondition::new(2, Qword, Ne, 0)?];
    let mut refused = vec![(libc::SYS_prlimit64, vec![SeccompRule::new(sets_anothers)?])];
    if unix_sockets {
        let is_unix = SeccompCondition::new(0, Dword, Eq, libc::AF_UNIX.try_into()?)?;
        // io_uring makes sockets without that call.
        refused.extend([
            (libc::SYS_socket, vec![SeccompRule::new(vec![is_unix])?]),
            (libc::SYS_io_uring_setup, Vec::new()),
        ]);
    }
    let rules: BTreeMap<_, _> =
        refused.into_iter().flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]).collect();
    let refusal = SeccompAction::Errno(libc::EPERM.try_into()?);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
