//! Covers a protected or hidden path again after something outside has replaced it.
//!
//! Git and most editors save by renaming a new file over the old one, and the kernel then drops
//! every mount on the old one.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use nix::sched::{CloneFlags, setns};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use super::tree;
use crate::plan::{Access, AccessPlan};

/// Tells a file from its replacement, even one that was given the same inode.
type Identity = (u64, Option<SystemTime>);

/// The supervisor's record of which file each mount was put on.
pub(crate) struct MountRepairer<'a>(Vec<CoveredPath<'a>>);

struct CoveredPath<'a> {
    path: &'a Path,
    access: Access,
    /// The file that was at `path` when it was last covered.
    known: Option<Identity>,
}

impl<'a> MountRepairer<'a> {
    /// Must be called before the mounts are made, so that no replacement is missed.
    pub(crate) fn new(plan: &'a AccessPlan) -> Self {
        let covered =
            |access| plan.paths(access).map(move |path| CoveredPath { path, access, known: identity(path) });
        Self(covered(Access::Protected).chain(covered(Access::Hidden)).collect())
    }

    /// Covers each path whose file was replaced. A repair that fails is tried again on the next call.
    pub(crate) fn run(&mut self, namespace: BorrowedFd<'_>) {
        for CoveredPath { path, access, known } in &mut self.0 {
            let now = identity(path);
            if now.is_some() && now != *known && run_in_namespace(namespace, || tree::cover(path, *access)) {
                *known = now;
            }
        }
    }
}

fn identity(path: &Path) -> Option<Identity> {
    path.symlink_metadata().ok().map(|found| (found.ino(), found.created().ok()))
}

/// Runs `action` in a mount namespace, and returns whether it succeeded. It runs in a child process, because
/// the supervisor could not leave the namespace again.
#[expect(unsafe_code, reason = "there is no safe fork")]
fn run_in_namespace(namespace: BorrowedFd<'_>, action: impl FnOnce() -> io::Result<()>) -> bool {
    // SAFETY: the supervisor has a single thread, so the child may do anything.
    match unsafe { fork() } {
        Ok(ForkResult::Child) => {
            let done = setns(namespace, CloneFlags::CLONE_NEWNS).is_ok() && action().is_ok();
            std::process::exit((!done).into())
        }
        Ok(ForkResult::Parent { child }) => matches!(waitpid(child, None), Ok(WaitStatus::Exited(_, 0))),
        Err(_) => false,
    }
}
