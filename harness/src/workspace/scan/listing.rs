//! Measures an ignored folder and notices any change in it, without reading its files.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::{Size, Walk};
use crate::workspace::files::TINY_BYTES;

/// Deeper folders are not entered.
pub(super) const MAX_DEPTH: usize = 200;

/// What the last scan saw in and below one folder.
#[derive(Default)]
pub(super) struct Listing {
    /// A hash of the names and stamps. It stays the same when the folder is moved.
    pub hash: Option<[u8; 32]>,
    pub size: Size,
    inode: u64,
    folders: HashMap<OsString, Listing>,
}

impl Listing {
    /// Brings the listing of the folder at `path` up to date.
    pub fn update(&mut self, path: &Path, inode: u64, mut is_full_scan: bool, walk: &mut Walk) {
        is_full_scan |= std::mem::replace(&mut self.inode, inode) != inode;
        if self.hash.is_some() && !is_full_scan && !walk.may_have_changed(path) {
            return;
        }
        let mut hash = Sha256::new();
        let mut folders = std::mem::take(&mut self.folders);
        self.size = Size::default();
        for (name, entry) in list(path, walk).unwrap_or_default() {
            let Ok(metadata) = entry.metadata() else { continue };
            hash.update(name.as_encoded_bytes());
            hash.update(u64::from(metadata.mode()).to_be_bytes());
            if metadata.is_dir() && path.components().count() < MAX_DEPTH {
                let mut inner = folders.remove(&name).unwrap_or_default();
                inner.update(&entry.path(), metadata.ino(), is_full_scan, walk);
                hash.update(inner.hash.unwrap_or_default());
                self.size = self.size + inner.size + Size { files: 1, bytes: 0 };
                self.folders.insert(name, inner);
            } else {
                // Each hard link that comes or goes moves a file's `ctime`. Package managers make many, and so does Bogie
                // of all but tiny files.
                let time = match (metadata.nlink(), metadata.len()) {
                    (1, ..=TINY_BYTES) => [metadata.ctime(), metadata.ctime_nsec()],
                    _ => [metadata.mtime(), metadata.mtime_nsec()],
                };
                hash.update([time[0], time[1], metadata.len() as i64].map(i64::to_be_bytes).as_flattened());
                self.size = self.size + Size { files: 1, bytes: metadata.len() };
            }
        }
        self.hash = Some(hash.finalize().into());
    }
}

/// Watches the folder at `path`, and gives its entries by name.
pub(super) fn list(path: &Path, walk: &mut Walk) -> io::Result<Vec<(OsString, DirEntry)>> {
    if let Some(watch) = &mut walk.watch {
        watch.add(path);
    }
    let entries = fs::read_dir(path)?.map(|entry| entry.map(|entry| (entry.file_name(), entry)));
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    Ok(entries)
}
