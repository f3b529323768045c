//! Mounts that are made first and attached later.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, fstat};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

use super::sys;

pub(super) const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;
pub(super) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY.union(NO_DEVICES);

pub(super) struct Mount(OwnedFd);

impl Mount {
    /// A new file system. An option with an empty value is a flag.
    pub(super) fn new(kind: &str, options: &[(&str, &OsStr)]) -> io::Result<Self> {
        let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_set_string(&context, "source", kind)?;
        for (name, value) in options {
            if value.is_empty() {
                fsconfig_set_flag(&context, *name)?;
            } else {
                fsconfig_set_string(&context, *name, *value)?;
            }
        }
        fsconfig_create(&context)?;
        Ok(Self(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOSUID)?))
    }

    /// A copy of what is at a path now, with the mounts below it. A symbolic link is not followed.
    pub(super) fn copy(path: &Path) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE
            | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
        Ok(Self(open_tree(CWD, path, flags)?))
    }

    pub(super) fn restrict(self, attributes: MountAttrFlags) -> io::Result<Self> {
        sys::restrict_mount(&self, attributes, true)?;
        Ok(self)
    }

    /// Makes this mount read-only, and leaves those on top of it as they are.
    pub(super) fn seal(&self) -> io::Result<()> {
        sys::restrict_mount(self, READ_ONLY, false)
    }

    pub(super) fn attach(&self, path: &Path) -> io::Result<()> {
        Ok(move_mount(self, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }

    /// Attaches the mount, first creating the path if it falls in a file system of our own making.
    pub(super) fn attach_or_create(&self, path: &Path) -> io::Result<()> {
        match self.attach(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            outcome => return outcome,
        }
        if FileType::from_raw_mode(fstat(self)?.st_mode).is_dir() {
            fs::create_dir_all(path)?;
        } else {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            File::create_new(path)?;
        }
        self.attach(path)
    }
}

impl AsFd for Mount {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
