//! Entering the namespaces. Any failure here means that the system does not allow them.

use std::{fs, io};

use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};
use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, mount_change};

use super::mounts::Mount;
use super::sys;
use crate::Policy;
use crate::error::ErrorContext;

/// The kernel does not reuse process ids below this.
const RESERVED_PIDS: u64 = 300;

/// Makes the caller's next child process 1 of a new namespace.
pub(super) fn prepare() -> io::Result<()> {
    // In a user namespace root would lose its rights over other users' files.
    if geteuid().is_root() && unshare(CloneFlags::CLONE_NEWPID).is_ok() {
        return Ok(());
    }
    become_owner(CloneFlags::CLONE_NEWPID)
}

/// Whether this is the machine's own root, whose namespace maps every id. Only that user may set `trusted` attributes.
pub(super) fn is_machines_root() -> io::Result<bool> {
    Ok(fs::read_to_string("/proc/self/uid_map")?.contains(&u32::MAX.to_string()))
}

/// Creates the `other` namespaces within a new user namespace, in which the caller keeps its ids.
pub(super) fn become_owner(other: CloneFlags) -> io::Result<()> {
    let user = geteuid();
    let group = getegid();
    unshare(CloneFlags::CLONE_NEWUSER | other).during("creating a user namespace")?;
    fs::write("/proc/self/setgroups", "deny").during("fixing the groups")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1")).during("mapping the user")?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1")).during("mapping the group")
}

/// Gives process 1 its own mounts, network and IPC. Returns a `/proc` that is yet to be attached.
pub(super) fn enter(policy: &Policy) -> io::Result<Mount> {
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC)
        .during("creating namespaces")?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .during("making mounts private")?;
    sys::raise_loopback().during("starting the loopback device")?;
    let proc = Mount::new("proc", &[]).during("mounting /proc")?;
    if has_private_pid_max() {
        // The watchdog enforces the limit. This only caps a fork bomb between two of its rounds.
        let ceiling = policy.max_processes.saturating_mul(2).saturating_add(RESERVED_PIDS);
        if let Ok(file) = openat(&proc, "sys/kernel/pid_max", OFlags::WRONLY, Mode::empty()) {
            let _ = rustix::io::write(file, ceiling.to_string().as_bytes());
        }
    }
    proc.restrict(MountAttrFlags::MOUNT_ATTR_RDONLY).during("making /proc read-only")
}

/// Whether `pid_max` is per namespace. Before Linux 6.14 it is the whole machine's, and root would really
/// change it.
fn has_private_pid_max() -> bool {
    nix::sys::utsname::uname().is_ok_and(|system| {
        let release = system.release().to_string_lossy();
        let mut numbers =
            release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
        (numbers.next(), numbers.next()) >= (Some(6u32), Some(14))
    })
}
