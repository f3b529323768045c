//! The file operations of the agent's tools.
//!
//! They run in the confined server, so the kernel restricts them as it restricts commands. The access plan is
//! checked too: that gives clearer errors, and covers what Landlock alone cannot protect.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use crate::Policy;
use crate::plan::{Access, AccessPlan, resolve};
use crate::wire::{HIDDEN, PROTECTED};

pub(super) struct Files<'a> {
    workspace: &'a Path,
    plan: &'a AccessPlan,
}

impl<'a> Files<'a> {
    pub(super) fn new(policy: &'a Policy, plan: &'a AccessPlan) -> Self {
        Self { workspace: &policy.workspace, plan }
    }

    pub(super) fn open(&self, path: &Path) -> io::Result<File> {
        let path = resolve(&self.workspace.join(path))?.real;
        if self.plan.access(&path) == Access::Hidden {
            return Err(denied(HIDDEN));
        }
        // The server's own entries in /proc lead to its sockets and its memory.
        if path.starts_with(format!("/proc/{}", std::process::id())) {
            return Err(denied(HIDDEN));
        }
        let file =
            OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
        let found = file.metadata()?;
        if found.is_file() || found.is_dir() { Ok(file) } else { Err(irregular()) }
    }

    pub(super) fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let path = resolve(&self.workspace.join(path))?.real;
        self.may_change(&path)?;
        let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
        // Opening the file first fails if it is read-only. A rename over it would succeed.
        let mut file = match OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                fs::create_dir_all(folder)?;
                return replace(&path, folder, None, content);
            }
            opened => opened?,
        };
        let old = file.metadata()?;
        if !old.is_file() {
            return Err(irregular());
        }
        if old.nlink() == 1 {
            use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
            match replace(&path, folder, Some(&old), content) {
                // The file is writable, but its folder or its owner is not ours.
                Err(error)
                    if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy) => {}
                outcome => return outcome,
            }
        }
        file.write_all(content)?;
        file.set_len(content.len() as u64)
    }

    pub(super) fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(self.entry(path)?)
    }

    pub(super) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let from = self.entry(from)?;
        let to = self.entry(to)?;
        let kind = from.symlink_metadata()?.file_type();
        // Moving a folder could move a protected or hidden path inside it.
        if !kind.is_file() && !kind.is_symlink() {
            return Err(irregular());
        }
        let folder = to.parent().ok_or(ErrorKind::IsADirectory)?;
        fs::create_dir_all(folder)?;
        match fs::rename(&from, &to) {
            // Each folder above a protected path is a mount of its own, so the file is copied instead.
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {}
            outcome => return outcome,
        }
        let copy = |new: &Path| match from.read_link() {
            Ok(target) => symlink(target, new),
            Err(_) => File::create_new(new).and_then(|_| fs::copy(&from, new)).map(drop),
        };
        tempfile::Builder::new().prefix(".bogie-").make_in(folder, copy)?.persist(&to)?;
        fs::remove_file(from).inspect_err(|_| drop(fs::remove_file(&to)))
    }

    /// The real path of a directory entry, or an error if it may not be changed. A final link is not
    /// followed.
    fn entry(&self, path: &Path) -> io::Result<PathBuf> {
        let path = self.workspace.join(path);
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
        let path = resolve(folder)?.real.join(name);
        self.may_change(&path).map(|()| path)
    }

    fn may_change(&self, path: &Path) -> io::Result<()> {
        match self.plan.access(path) {
            Access::Hidden => Err(denied(HIDDEN)),
            Access::Protected => Err(denied(PROTECTED)),
            Access::Read | Access::Write => Ok(()),
        }
    }
}

/// Replaces a file atomically, with the owner and mode of the `old` one.
fn replace(path: &Path, folder: &Path, old: Option<&Metadata>, content: &[u8]) -> io::Result<()> {
    // Opening the temporary file here keeps its name, which would mislead, out of error messages.
    let mode = if old.is_some() { 0o600 } else { 0o666 };
    let create = |path: &Path| OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
    let mut new = tempfile::Builder::new().prefix(".bogie-").make_in(folder, create)?;
    let file = new.as_file_mut();
    file.write_all(content)?;
    if let Some(old) = old {
        let made = file.metadata()?;
        if (made.uid(), made.gid()) != (old.uid(), old.gid()) {
            // An owner that the user namespace cannot name gives EINVAL.
            fchown(&*file, Some(old.uid()), Some(old.gid())).map_err(|_| ErrorKind::PermissionDenied)?;
        }
        file.set_permissions(Permissions::from_mode(old.mode()))?;
    }
    new.persist(path).map(drop).map_err(|failed| failed.error)
}

fn denied(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, format!("Permission denied: {reason}"))
}

fn irregular() -> io::Error {
    io::Error::other("not a regular file")
}
