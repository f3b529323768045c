//! The contents of one of Git's control files or hook folders, and how to restore them.
//!
//! The supervisor does this unconfined while commands may run. So every change goes through a descriptor of its
//! folder, opened without following a link.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

/// The most bytes of one file that a snapshot holds.
const MAX_BYTES: u64 = 32 << 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Entry {
    Folder {
        mode: u32,
    },
    File {
        mode: u32,
        bytes: Vec<u8>,
    },
    Link(OsString),
    /// Too large, unreadable or special. A change to it is noticed, but cannot be undone.
    Other {
        inode: u64,
        changed: (i64, i64),
    },
}

/// Everything at and below one path, by its full path. It is empty if the path is missing.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(OsString, Entry)>", into = "Vec<(OsString, Entry)>")]
pub(super) struct Snapshot(pub BTreeMap<PathBuf, Entry>);

impl Snapshot {
    pub(super) fn take(root: &Path) -> Self {
        let entries = WalkDir::new(root).follow_root_links(false).into_iter().flatten();
        // Git never runs the samples that it puts in every repository.
        let entries =
            entries.filter(|entry| entry.depth() == 0 || entry.path().extension() != Some("sample".as_ref()));
        Self(
            entries.filter_map(|entry| Some((entry.path().to_owned(), Entry::read(entry.path())?))).collect(),
        )
    }
}

// JSON has no keys that are not UTF-8, but a command may give a file any name.
impl From<Vec<(OsString, Entry)>> for Snapshot {
    fn from(entries: Vec<(OsString, Entry)>) -> Self {
        Self(entries.into_iter().map(|(path, entry)| (path.into(), entry)).collect())
    }
}

impl From<Snapshot> for Vec<(OsString, Entry)> {
    fn from(snapshot: Snapshot) -> Self {
        snapshot.0.into_iter().map(|(path, entry)| (path.into(), entry)).collect()
    }
}

impl Entry {
    pub(super) fn read(path: &Path) -> Option<Self> {
        let found = path.symlink_metadata().ok()?;
        let mode = found.mode() & 0o7777;
        if found.is_dir() {
            return Some(Self::Folder { mode });
        } else if found.is_symlink() {
            return Some(Self::Link(path.read_link().ok()?.into()));
        }
        let mut bytes = Vec::new();
        let open =
            || OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
        let is_read = found.is_file()
            && found.len() <= MAX_BYTES
            && open().and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)).is_ok();
        Some(match is_read {
            true => Self::File { mode, bytes },
            false => Self::Other { inode: found.ino(), changed: (found.ctime(), found.ctime_nsec()) },
        })
    }
}

/// An open folder.
pub(super) struct Folder(OwnedFd);

impl Folder {
    /// Opens a folder that is not a link, and gives its owner back any rights that a command took away.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let folder = Self::locate(path)?;
        let mode = folder.path().metadata()?.mode();
        if mode & 0o700 != 0o700 {
            folder.set_mode(mode | 0o700)?;
        }
        Ok(folder)
    }

    #[cfg(target_os = "linux")]
    fn locate(path: &Path) -> io::Result<Self> {
        let flags = libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW;
        Ok(Self(OpenOptions::new().read(true).custom_flags(flags).open(path)?.into()))
    }

    #[cfg(not(target_os = "linux"))]
    fn locate(_: &Path) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// A path to this very folder, wherever it has been moved since it was opened.
    pub(super) fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        fs::set_permissions(self.path(), Permissions::from_mode(mode))
    }

    /// Makes the entry called `name` what `wanted` says, or removes it.
    pub(super) fn restore(&self, name: &Path, wanted: Option<&Entry>) -> io::Result<()> {
        let path = self.path().join(name);
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        match wanted {
            Some(Entry::Folder { .. }) if is_folder => {}
            _ if is_folder => {
                Self::open(&path)?;
                fs::remove_dir_all(&path)?;
            }
            // A file is replaced in one step, so that Git never finds it missing.
            Some(Entry::File { .. }) => {}
            _ => drop(fs::remove_file(&path)),
        }
        match wanted {
            Some(Entry::Folder { mode }) => {
                let _ = fs::create_dir(&path);
                Self::locate(&path)?.set_mode(*mode)
            }
            Some(Entry::File { mode, bytes }) => {
                let mut file = tempfile::Builder::new().prefix(".bogie-").tempfile_in(self.path())?;
                file.write_all(bytes)?;
                file.as_file().set_permissions(Permissions::from_mode(*mode))?;
                file.persist(path).map(drop).map_err(|failed| failed.error)
            }
            Some(Entry::Link(target)) => symlink(target, path),
            Some(Entry::Other { .. }) | None => Ok(()),
        }
    }
}
