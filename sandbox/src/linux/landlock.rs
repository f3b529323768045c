//! Landlock rules. They back up the mounts when there are namespaces, and are the only file rules otherwise.

use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, NetPort, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, make_bitflags, path_beneath_rules,
};

use super::{sys, tree};
use crate::plan::{Access, AccessPlan};

/// The newest interface that these rules were written for. Older kernels apply what they know.
const NEWEST: ABI = ABI::V9;

/// Rights that are granted on no path. Sockets that were bound inside the sandbox need no grant.
const NEVER: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ResolveUnix | MakeBlock | MakeChar});

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | Execute});

/// What the running kernel's Landlock can do.
#[derive(Clone, Copy)]
pub(super) struct LandlockAbi(libc::c_long);

impl LandlockAbi {
    pub(super) fn probe() -> Option<Self> {
        Some(Self(sys::landlock_version())).filter(|kernel| kernel.0 >= 1)
    }

    /// Whether a file can be moved or linked to another folder. Before Linux 5.19, Landlock always refuses that.
    pub(super) fn allows_moves(self) -> bool {
        self.0 >= 2
    }

    pub(super) fn guards_truncation(self) -> bool {
        self.0 >= 3
    }

    pub(super) fn guards_ports(self) -> bool {
        self.0 >= 4
    }

    pub(super) fn guards_signals(self) -> bool {
        self.0 >= 6
    }

    pub(super) fn guards_unix_sockets(self) -> bool {
        self.0 >= 9
    }
}

/// Stops what a read-only mount lets through: writes to FIFOs, connections to sockets, new mounts.
pub(super) fn limit_writes(writable: &[PathBuf]) -> io::Result<()> {
    let write = AccessFs::from_write(NEWEST) & !AccessFs::IoctlDev;
    let rules = || {
        let ruleset = Ruleset::default().handle_access(write | NEVER)?.scope(Scope::from_all(NEWEST))?;
        ruleset.create()?.add_rules(path_beneath_rules(writable, write & !NEVER))
    };
    enforce(rules())
}

/// Enforces as much of the plan as is possible without mounts. TCP reaches only the proxy's port, and
/// with `local_ports` every port that needs no privilege.
pub(super) fn limit_everything(plan: &AccessPlan, proxy: Option<u16>, local_ports: bool) -> io::Result<()> {
    // Binding port 0 asks the kernel for any free one.
    let ports = local_ports.then(|| [0].into_iter().chain(1024..=u16::MAX)).into_iter().flatten();
    let ports = ports.map(|port| NetPort::new(port, AccessNet::BindTcp | AccessNet::ConnectTcp));
    let proxy = proxy.map(|port| NetPort::new(port, AccessNet::ConnectTcp));
    let all = AccessFs::from_all(NEWEST);
    let mut readable = vec![PathBuf::from("/proc/self/exe")];
    let devices = tree::DEVICES.into_iter().chain(["/dev/ptmx", "/dev/pts", "/dev/shm"]);
    // /dev is hidden too, or root could read any hidden file from the disk's device.
    let hidden: Vec<_> = plan.paths(Access::Hidden).chain([Path::new("/dev")]).collect();
    for root in plan.paths(Access::Read).chain([Path::new("/")]) {
        allow_all_but_hidden(root, &hidden, &mut readable);
    }
    let rules = || {
        Ruleset::default()
            .handle_access(all)?
            .handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?
            .scope(Scope::from_all(NEWEST))?
            .create()?
            .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(&readable, READ))?
            .add_rules(path_beneath_rules(devices, all & !NEVER))?
            .add_rules(path_beneath_rules(plan.paths(Access::Write), all & !NEVER))?
            .add_rules(proxy.into_iter().chain(ports).map(Ok))
    };
    enforce(rules())
}

/// Adds to `allowed` the paths that cover `path` but nothing hidden in it. Landlock can only allow, so this
/// lists the siblings of each folder on the way down to a hidden path.
fn allow_all_but_hidden(path: &Path, hidden: &[&Path], allowed: &mut Vec<PathBuf>) {
    if !hidden.iter().any(|secret| secret.starts_with(path)) {
        allowed.push(path.to_owned());
    } else if !hidden.contains(&path) {
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            // A rule on a link would apply to its target, which may be hidden.
            if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
                allow_all_but_hidden(&entry.path(), hidden, allowed);
            }
        }
    }
}

fn enforce(rules: Result<RulesetCreated, RulesetError>) -> io::Result<()> {
    match rules.and_then(RulesetCreated::restrict_self).map_err(io::Error::other)?.ruleset {
        RulesetStatus::NotEnforced => Err(io::Error::other("the kernel did not enforce the rules")),
        _ => Ok(()),
    }
}
