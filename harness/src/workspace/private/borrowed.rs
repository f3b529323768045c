//! The ignored files that private workspaces get from the user's checkout and from the set-up, such as `.venv`.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use super::copy::{copy_tree, free_place, remove};
use crate::error::{Error, Result};
use crate::repository::is_cache;
use crate::workspace::files::TINY_BYTES;

const PREFIX: &str = ".borrowed-";
/// A hard link shows what the user writes to the file later. So a file is copied if it is tiny, as the records of build
/// tools are, or if it is ignored by itself, as a database is, and not huge.
pub(super) const LONE_BYTES: u64 = 32 << 20;
/// An ordinary user cannot rename a folder that has files in an overlay's lower layer. So up to this many small
/// files in tracked folders are copied into each workspace instead.
const SMALL_FILES: usize = 200;
const SMALL_BYTES: u64 = 8 << 20;
/// The caches that take long to make. The others are left out.
const COSTLY_CACHES: [&str; 5] = ["node_modules", ".tox", ".nox", ".gradle", ".egg-info"];

/// Which ignored files a workspace gets.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Borrowing {
    Everything,
    /// A folder such as `.venv` works only at its own path, and a set-up must not depend on the user's.
    SmallFiles,
}

/// A frozen copy of ignored files, made once for all the workspaces of a process.
pub(super) struct BorrowedFiles {
    folder: PathBuf,
    /// Every file and folder, relative to the top of the checkout.
    pub paths: Vec<PathBuf>,
    /// Those that each workspace gets a copy of. The others are in the lower layer.
    copied: Vec<PathBuf>,
    _in_use: File,
}

impl BorrowedFiles {
    /// Stages each of `sources`, a checkout and a path in it, in a new folder in `parent`. Of two that overlap, the first
    /// wins.
    pub fn stage(parent: &Path, sources: Vec<(PathBuf, PathBuf)>, borrowing: Borrowing) -> Result<Self> {
        let has_lower = borrowing == Borrowing::Everything;
        remove_abandoned(parent);
        let stage = || {
            let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?.keep();
            let in_use = File::open(&folder)?;
            in_use.lock()?;
            let mut staged = Self { folder, paths: Vec::new(), copied: Vec::new(), _in_use: in_use };
            fs::create_dir(staged.lower())?;
            let mut room = (SMALL_FILES, SMALL_BYTES);
            let mut taken = std::collections::BTreeSet::new();
            for (checkout, path) in sources {
                let source = checkout.join(&path);
                let Ok(found) = source.symlink_metadata() else { continue };
                if is_cheap_cache(&path) || path.ancestors().any(|above| taken.contains(above)) {
                    continue;
                }
                let may_copy = if has_lower { path.iter().count() > 1 } else { found.is_file() };
                let left = may_copy.then(|| room_after(&source, room)).flatten();
                if left.is_none() && !has_lower {
                    continue;
                }
                let layer = if left.is_some() { staged.small() } else { staged.lower() };
                let Some(target) = free_place(&layer, &path)? else { continue };
                let most_copied = if found.is_dir() { TINY_BYTES } else { LONE_BYTES };
                copy_tree(&source, &target, &|file: &Metadata| file.len() > most_copied)?;
                room = left.unwrap_or(room);
                staged.copied.extend(left.map(|_| path.clone()));
                staged.paths.push(path.clone());
                taken.insert(path);
            }
            io::Result::Ok(staged)
        };
        stage().map_err(Error::at(parent))
    }

    /// The `paths` that lie in the `lower` of `folder` already.
    pub fn in_folder(folder: &Path, paths: Vec<PathBuf>) -> Result<Self> {
        let in_use = File::open(folder).map_err(Error::at(folder))?;
        Ok(Self { folder: folder.into(), paths, copied: Vec::new(), _in_use: in_use })
    }

    /// Where the staged version of `path` is, or would be.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let is_copied = self.copied.iter().any(|copied| path.starts_with(copied));
        if is_copied { self.small() } else { self.lower() }.join(path)
    }

    pub fn lower(&self) -> PathBuf {
        self.folder.join("lower")
    }

    fn small(&self) -> PathBuf {
        self.folder.join("small")
    }

    /// Gives the checkout at `top` its copies, except where it has a file already.
    pub fn copy_into(&self, top: &Path) -> Result<()> {
        for path in &self.copied {
            if let Some(target) = free_place(top, path).map_err(Error::at(top))? {
                copy_tree(&self.small().join(path), &target, &|_| false).map_err(Error::at(&target))?;
            }
        }
        Ok(())
    }

    pub fn discard(&self) {
        remove(&self.folder);
    }
}

/// Whether `path` is a cache that is quicker to make again than to stage.
pub(super) fn is_cheap_cache(path: &Path) -> bool {
    is_cache(path) && !COSTLY_CACHES.iter().any(|name| path.to_string_lossy().ends_with(name))
}

/// How many files and bytes are left of `room` after those at `path`, if they fit.
fn room_after(path: &Path, (files, bytes): (usize, u64)) -> Option<(usize, u64)> {
    let found = path.symlink_metadata().ok()?;
    let room = (files.checked_sub(1)?, bytes.checked_sub(found.len())?);
    match found.is_dir() {
        true => fs::read_dir(path).ok()?.try_fold(room, |room, entry| room_after(&entry.ok()?.path(), room)),
        false => Some(room),
    }
}

/// Removes what processes that were killed have staged.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            remove(&entry.path());
        }
    }
}
