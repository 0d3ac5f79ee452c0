//! Keeps a process from becoming the operator, with Landlock.
//!
//! A server's README may name any path, so everything is open but for a few exceptions. Landlock knows only rules that
//! allow. So each folder on the way to an exception gets none, and all that it holds gets one. Nothing can be created
//! directly in such a folder.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::{Limits, entries, system_calls};

/// The first that can keep a process from signalling valetkey.
const NEEDED: ABI = ABI::V6;
/// Whoever writes here has something run later, outside the confinement. They matter if valetkey runs as root.
const SYSTEM: &str = "/bin /boot /etc /lib /lib32 /lib64 /proc /run /sbin /sys /usr /var/spool";
/// Of `/dev`, where a disk would show every file.
const DEVICES: &str = "null zero full random urandom tty ptmx pts shm dri";

#[derive(Default)]
struct Exceptions {
    hidden: BTreeSet<PathBuf>,
    read_only: BTreeSet<PathBuf>,
}

pub fn check() -> Result<(), String> {
    ruleset().map(drop).map_err(|_| "its kernel lacks Landlock, or version 6 of it".into())
}

/// Confines this thread and whatever it starts. The folders in `own` are open although they lie in a hidden one.
pub(super) fn apply(limits: &Limits, own: [&Path; 2]) -> Result<()> {
    let everything = AccessFs::from_all(NEEDED) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    let mut rules = ruleset()?;
    // A file server that is given `/` has to list it. The price is that all names can be listed.
    allow(&mut rules, Path::new("/"), AccessFs::ReadDir.into())?;
    Exceptions::of(limits).allow_around(&mut rules, Path::new("/"), everything)?;
    let devices = DEVICES.split(' ').map(|name| Path::new("/dev").join(name));
    for path in own.into_iter().map(Path::to_owned).chain(devices) {
        allow(&mut rules, &resolved(&path), everything)?;
    }
    // A browser maps its users there to make a sandbox of its own. Root could change the kernel's settings.
    if !rustix::process::geteuid().is_root() {
        allow(&mut rules, Path::new("/proc"), AccessFs::WriteFile.into())?;
    }
    // It also forbids new privileges, so that root does not get its capabilities back with the next program.
    rules.restrict_self()?;
    system_calls::refuse(!knows_socket_paths())?;
    // systemd's usual filter refuses the call, to a process that has none to drop.
    if rustix::thread::capabilities(None)?.permitted.is_empty() {
        return Ok(());
    }
    let none = CapabilitySet::empty();
    Ok(rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}

/// Any ruleset keeps a process from the memory and the environment of those outside it.
fn ruleset() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(NEEDED))?
        .scope(Scope::from_all(NEEDED))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::ResolveUnix)?
        .create()
        .map(|created| created.set_compatibility(CompatLevel::HardRequirement))
}

/// A socket such as systemd's or Docker's runs any command, and PostgreSQL's trusts the user. Older kernels cannot
/// tell those from the process's own.
fn knows_socket_paths() -> bool {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::ResolveUnix).is_ok()
}

impl Exceptions {
    fn of(Limits { hidden, program, operators_home }: &Limits) -> Self {
        // The operator's shell, ssh and systemd take commands from these.
        let is_dotted = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let at_home =
            operators_home.iter().flat_map(|home| entries(home)).filter(|it| is_dotted(it) || it.ends_with("bin"));
        let read_only: Vec<_> = SYSTEM.split(' ').map(PathBuf::from).chain([program.clone()]).chain(at_home).collect();
        // A link on the way must stay what it is, too.
        let links = hidden.iter().chain(&read_only).flat_map(|path| path.ancestors()).filter(|step| step.is_symlink());
        let links = links.filter_map(|link| Some(resolved(link.parent()?).join(link.file_name()?)));
        Self {
            hidden: hidden.iter().map(|path| resolved(path)).chain(["/dev".into()]).collect(),
            read_only: read_only.iter().map(|path| resolved(path)).chain(links).collect(),
        }
    }

    fn allow_around(&self, rules: &mut RulesetCreated, path: &Path, mut access: BitFlags<AccessFs>) -> Result<()> {
        if self.hides(path) {
            return Ok(());
        }
        if self.read_only.contains(path) {
            access &= AccessFs::from_read(NEEDED);
        }
        let exceptions =
            self.hidden.iter().chain(self.read_only.iter().filter(|_| access.contains(AccessFs::WriteFile)));
        let step_towards =
            |exception: &PathBuf| Some(path.join(exception.strip_prefix(path).ok()?.components().next()?));
        // They are named one by one, since a folder on the way may not be ours to list.
        let mut within: BTreeSet<PathBuf> = exceptions.filter_map(step_towards).collect();
        if within.is_empty() || path.is_symlink() {
            return allow(rules, path, access);
        }
        within.extend(entries(path));
        within.iter().try_for_each(|entry| self.allow_around(rules, entry, access))
    }

    /// A database has files beside it, such as its log, whose names begin with its own.
    fn hides(&self, path: &Path) -> bool {
        let begins_with = |hidden: &PathBuf| {
            hidden.parent() == path.parent()
                && path.as_os_str().as_encoded_bytes().starts_with(hidden.as_os_str().as_encoded_bytes())
        };
        self.hidden.contains(path) || self.hidden.iter().any(|hidden| begins_with(hidden) && !hidden.is_dir())
    }
}

/// A link gets no rule, which would hold for its target. Neither does what cannot be opened.
fn allow(rules: &mut RulesetCreated, path: &Path, access: BitFlags<AccessFs>) -> Result<()> {
    let Ok(opened) = rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) else {
        return Ok(());
    };
    let access = match FileType::from_raw_mode(rustix::fs::fstat(&opened)?.st_mode) {
        FileType::Symlink | FileType::BlockDevice => return Ok(()),
        FileType::Directory => access,
        _ => access & AccessFs::from_file(NEEDED),
    };
    rules.add_rule(PathBeneath::new(opened, access))?;
    Ok(())
}

/// The one spelling of a path, with no link and no `..`. A second would get rules that the exceptions do not match.
fn resolved(path: &Path) -> PathBuf {
    let with_rest = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    let mut resolved = PathBuf::new();
    for part in path.ancestors().find_map(with_rest).unwrap_or_default().components() {
        match part {
            Component::ParentDir => _ = resolved.pop(),
            _ => resolved.push(part),
        }
    }
    resolved
}
