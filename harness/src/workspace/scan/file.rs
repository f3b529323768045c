//! Stores one file, and reads past the permissions that its owner has taken from themselves.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use git2::ObjectType;

use super::{Scanner, Walk};
use crate::error::{LogFailure, Result};
use crate::workspace::files::open_no_follow;
use crate::workspace::snapshot::changed_at;
use crate::workspace::store::{EXECUTABLE, FILE, LINK, Version};

/// The content of a larger file is not stored.
pub(super) const FILE_BYTES: u64 = 32 << 20;

/// A file's inode, size, mode and time of last change. A file with the same stamp is taken to be unchanged.
pub(super) type Stamp = (u64, u64, u32, SystemTime);

pub(super) fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.ino(), metadata.len(), metadata.mode(), changed_at(metadata))
}

/// The version of a file whose content is not stored. It stays the same when the file is moved.
pub(super) fn unsaved(metadata: &Metadata) -> Result<Version> {
    Version::unsaved(format!("{} {} {}", metadata.len(), metadata.mtime(), metadata.mtime_nsec()).as_bytes())
}

impl Scanner {
    pub(super) fn save(&self, path: &Path, metadata: &Metadata, walk: &mut Walk) -> Result<Version> {
        let mode = match metadata.mode() & 0o100 {
            _ if metadata.is_symlink() => LINK,
            _ if !metadata.is_file() || metadata.len() > FILE_BYTES => return unsaved(metadata),
            0 => FILE,
            _ => EXECUTABLE,
        };
        let objects = self.store.git.odb()?;
        if let Some(id) = self.tracked.blob(path, metadata, self.coverage.index).filter(|_| mode != LINK) {
            match objects.read_header(id) {
                Ok(header) if header == (metadata.len() as usize, ObjectType::Blob) => {
                    return Ok(Version { mode, id });
                }
                Err(error) if error.code() != git2::ErrorCode::NotFound => self.store.forget_import(id),
                _ => {}
            }
        }
        let bytes = match mode {
            LINK => fs::read_link(path).map(|target| target.into_os_string().into_encoded_bytes()),
            _ => read(path, metadata),
        };
        let Some(bytes) = bytes.or_log("to read a file for a snapshot") else { return unsaved(metadata) };
        walk.stored_bytes += bytes.len() as u64;
        Ok(Version { mode, id: objects.write(ObjectType::Blob, &bytes)? })
    }
}

fn read(path: &Path, metadata: &Metadata) -> io::Result<Vec<u8>> {
    let _readable = TemporaryAccess::grant(path, metadata);
    // A background process may have put something else there since the folder was listed.
    let file = open_no_follow(path)?;
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    file.take(FILE_BYTES).read_to_end(&mut bytes).map(|_| bytes)
}

/// Lets the owner read a file or folder until it is dropped. Otherwise `chmod 000` would hide a change.
pub(super) struct TemporaryAccess<'a> {
    path: &'a Path,
    mode: u32,
}

impl<'a> TemporaryAccess<'a> {
    pub fn grant(path: &'a Path, metadata: &Metadata) -> Option<Self> {
        let (mode, needed) = (metadata.mode(), if metadata.is_dir() { 0o500 } else { 0o400 });
        if mode & needed == needed || nix::unistd::geteuid().is_root() {
            return None;
        }
        fs::set_permissions(path, Permissions::from_mode(mode | needed)).ok().map(|()| Self { path, mode })
    }
}

impl Drop for TemporaryAccess<'_> {
    fn drop(&mut self) {
        fs::set_permissions(self.path, Permissions::from_mode(self.mode)).or_log("to put a file's mode back");
    }
}

impl Walk {
    /// Whether the file's stamp is old enough to be cached. File clocks tick coarsely, so a file that changed
    /// just now could change again under the same stamp.
    pub(super) fn has_settled(&self, metadata: &Metadata) -> bool {
        let tick = Duration::from_millis(if metadata.ctime_nsec() == 0 { 2000 } else { 20 });
        changed_at(metadata) + tick < self.started
    }
}
