//! Mounts an overlay in namespaces of its own, and joins those.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::geteuid;
use rustix::mount::{MountPropagationFlags, mount_change};

use super::mounts::{Mount, NO_DEVICES};
use super::namespaces;
use crate::error::ErrorContext;
use crate::{OverlayHandle, OverlayLayers};

/// Moves this process to new namespaces and mounts the overlay there. Returns the overlay's root, the mount namespace
/// and, unless root needed none, the user namespace.
pub(crate) fn mount(layers: &OverlayLayers) -> io::Result<Vec<OwnedFd>> {
    let needs_user_namespace = !geteuid().is_root() || unshare(CloneFlags::CLONE_NEWNS).is_err();
    if needs_user_namespace {
        namespaces::become_owner(CloneFlags::CLONE_NEWNS)?;
    }
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .during("making mounts private")?;
    // The kernel would take a colon or a comma in a path for a separator.
    let folders = [File::open(&layers.lower)?, File::open(&layers.upper)?, File::open(&layers.work)?];
    let [lower, upper, work] =
        folders.each_ref().map(|folder| format!("/proc/self/fd/{}", folder.as_raw_fd()));
    let mut options = vec![("lowerdir", &*lower), ("upperdir", &upper), ("workdir", &work), ("index", "off")];
    // Unmounting would otherwise flush the whole disk.
    options.push(("volatile", ""));
    match namespaces::is_machines_root()? {
        // The upper layer must hold whole files and folders, since it is also read on its own.
        true => options.extend([("redirect_dir", "off"), ("metacopy", "off")]),
        false => options.push(("userxattr", "")),
    }
    let options = Vec::from_iter(options.into_iter().map(|(name, value)| (name, OsStr::new(value))));
    Mount::new("overlay", &options)?
        .restrict(NO_DEVICES)?
        .attach(&layers.at)
        .during("mounting the overlay")?;
    let user = needs_user_namespace.then_some("/proc/self/ns/user".as_ref());
    let paths = [&*layers.at, "/proc/self/ns/mnt".as_ref()].into_iter().chain(user);
    paths.map(|path| File::open(path).map(Into::into)).collect()
}

/// Moves this process to the namespaces of a mounted overlay.
pub(crate) fn join(overlay: &OverlayHandle) -> io::Result<()> {
    let mounts = File::open(&overlay.mount_namespace).during("finding the private workspace")?;
    if let Some(user) = &overlay.user_namespace {
        setns(File::open(user)?, CloneFlags::CLONE_NEWUSER).during("joining a user namespace")?;
    }
    setns(mounts, CloneFlags::CLONE_NEWNS).during("entering the private workspace")
}
