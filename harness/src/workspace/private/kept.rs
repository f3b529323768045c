//! A copy of a checkout's ignored files as they were before an agent worked there. It outlasts the process.
//!
//! Small files are copied and large ones get hard links. A link does not survive overwriting, so each is recorded with its
//! size and time, and dropped when those change.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::borrowed::{BorrowedFiles, LONE_BYTES, is_cheap_cache};
use super::copy::{copy_file, free_place, remove};
use crate::error::{Error, Result};
use crate::home::{make_private, replace_json};
use crate::workspace::files::TINY_BYTES;
use crate::workspace::snapshot::changed_at;
use crate::workspace::survey::Survey;
use crate::workspace::write::refuse_links;

/// The largest file in an ignored folder that is copied.
const COPIED_FILE_BYTES: u64 = 1 << 20;
const MOST_COPIED_BYTES: u64 = 1 << 30;
const MOST_FILES: u64 = 500_000;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Record {
    /// When the copy was finished, by the clock of files.
    made: Option<SystemTime>,
    /// The outermost files and folders in it.
    paths: Vec<PathBuf>,
    /// The size and the time of modification of each file that is a hard link.
    linked: BTreeMap<PathBuf, (u64, i64, i64)>,
    /// Files whose original versions the copy lacks, apart from what a build makes again.
    lost: BTreeSet<PathBuf>,
    /// What the agent had changed when the copy was last released.
    changed: BTreeSet<PathBuf>,
    /// When the copy was released. Only the originals of `changed` are left of it then.
    released: Option<SystemTime>,
    files: u64,
    bytes: u64,
}

/// The copy. Its paths are relative to the top of the checkout, and each method blocks the thread.
#[derive(Clone)]
pub(crate) struct KeptFiles {
    folder: PathBuf,
    record: Record,
}

/// The state of making a copy.
struct Copier<'a> {
    top: &'a Path,
    lower: PathBuf,
    record: Record,
    /// A file that has changed since this time is left out.
    untrusted_since: Option<SystemTime>,
    copied_bytes: u64,
    /// The largest file that is copied, for the outermost folder that is under way.
    copy_limit: u64,
    /// True if a build makes that folder again.
    is_build: bool,
}

impl KeptFiles {
    /// The copy in `folder` of the ignored files of the checkout `top`, which is made unless a process has left it there.
    /// `data` is Bogie's own folder. If there has never been a copy, what has changed since `untrusted_since` is left out.
    pub fn keep(folder: &Path, top: &Path, data: &Path, untrusted_since: Option<SystemTime>) -> Result<Self> {
        let stored = fs::read(folder.join("record.json")).ok();
        let earlier: Option<Record> = stored.and_then(|json| serde_json::from_slice(&json).ok());
        if let Some(record) = earlier.clone().filter(|record| record.released.is_none()) {
            return Ok(Self { folder: folder.into(), record });
        }
        let mut copier =
            Copier::new(top, folder.join("lower"), untrusted_since.filter(|_| earlier.is_none()));
        remove(&copier.lower);
        make_private(&copier.lower)?;
        let ignored = Survey::of(top, data)?.ignored;
        for path in ignored.into_iter().filter(|path| !data.starts_with(top.join(path))) {
            copier.take_outermost(path).map_err(Error::at(folder))?;
        }
        let mut kept = Self { folder: folder.into(), record: copier.record };
        if let Some(earlier) = earlier {
            kept.take_back(top, earlier).map_err(Error::at(folder))?;
        }
        let marker = tempfile::tempfile_in(folder).and_then(|marker| marker.metadata());
        kept.record.made = Some(changed_at(&marker.map_err(Error::at(folder))?));
        kept.save()?;
        remove(&folder.join("originals"));
        Ok(kept)
    }

    /// Takes the agent's earlier changes out of a new copy. A file that has changed again since is the user's.
    fn take_back(&mut self, top: &Path, earlier: Record) -> io::Result<()> {
        let lower = self.folder.join("lower");
        for path in earlier.changed {
            let live = top.join(&path).symlink_metadata();
            if live.is_ok_and(|live| !live.is_dir() && Some(written_at(&live)) > earlier.released) {
                continue;
            }
            if refuse_links(&lower, &path).is_ok() {
                remove(&lower.join(&path));
            }
            self.record.linked.remove(&path);
            let original = self.folder.join("originals").join(&path);
            if original.symlink_metadata().is_ok()
                && let Some(target) = free_place(&lower, &path)?
            {
                copy_file(&original, &target)?;
                if !self.record.paths.iter().any(|outermost| path.starts_with(outermost)) {
                    self.record.paths.push(path.clone());
                }
            }
            self.record.lost.extend(earlier.lost.get(&path).cloned());
            self.record.changed.insert(path);
        }
        Ok(())
    }

    /// Frees the copy of the checkout `top`, except for the originals of the files that the agent has `changed`.
    pub fn release(mut self, top: &Path, changed: Vec<PathBuf>) -> Result<()> {
        let (lower, originals) = (self.folder.join("lower"), self.folder.join("originals"));
        remove(&originals);
        self.record.changed = changed.into_iter().filter(|path| path.to_str().is_some()).collect();
        for path in self.record.changed.iter().filter(|path| !is_in_build_folder(top, path)) {
            if !lower.join(path).is_dir()
                && let Some(target) = free_place(&originals, path).map_err(Error::at(&originals))?
            {
                copy_file(&lower.join(path), &target).map_err(Error::at(&target))?;
            }
        }
        self.record.linked.clear();
        self.record.released = Some(SystemTime::now());
        self.save()?;
        remove(&lower);
        Ok(())
    }

    /// Drops the linked files that have been overwritten in the checkout `top`.
    pub fn drop_overwritten(&mut self, top: &Path) -> Result<()> {
        let lower = self.folder.join("lower");
        let is_overwritten = |path: &PathBuf, recorded: &mut _| {
            !lower.join(path).symlink_metadata().is_ok_and(|now| link_stamp(&now) == *recorded)
        };
        let overwritten = Vec::from_iter(self.record.linked.extract_if(.., is_overwritten));
        for (path, _) in &overwritten {
            remove(&lower.join(path));
            self.record.changed.insert(path.clone());
            self.record.lost.extend((!is_in_build_folder(top, path)).then(|| path.clone()));
        }
        if overwritten.is_empty() { Ok(()) } else { self.save() }
    }

    pub(super) fn files(&self) -> Result<BorrowedFiles> {
        BorrowedFiles::in_folder(&self.folder, self.record.paths.clone())
    }

    pub(super) fn made(&self) -> SystemTime {
        self.record.made.unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// The files that are known to have changed, whatever their times say.
    pub(super) fn changed(&self) -> &BTreeSet<PathBuf> {
        &self.record.changed
    }

    pub(super) fn lost(&self) -> &BTreeSet<PathBuf> {
        &self.record.lost
    }

    /// Whether a workspace that can mount no overlay gets copies of the folders.
    pub(super) fn is_small(&self) -> bool {
        self.record.bytes <= MOST_COPIED_BYTES
    }

    fn save(&self) -> Result<()> {
        replace_json(&self.folder.join("record.json"), &self.record)
    }
}

impl<'a> Copier<'a> {
    fn new(top: &'a Path, lower: PathBuf, untrusted_since: Option<SystemTime>) -> Self {
        Self {
            top,
            lower,
            record: Record::default(),
            untrusted_since,
            copied_bytes: 0,
            copy_limit: 0,
            is_build: false,
        }
    }

    fn take_outermost(&mut self, path: PathBuf) -> io::Result<()> {
        if is_cheap_cache(&path) || path.to_str().is_none() || free_place(&self.lower, &path)?.is_none() {
            return Ok(());
        }
        self.is_build = is_build_folder(&self.top.join(&path));
        self.copy_limit = match self.top.join(&path).is_dir() {
            true if self.is_build => TINY_BYTES,
            true => COPIED_FILE_BYTES,
            false => LONE_BYTES,
        };
        self.take(&path)?;
        self.record.paths.push(path);
        Ok(())
    }

    /// Takes a file or a folder. What cannot be read is left out, since a check could not read it either.
    fn take(&mut self, path: &Path) -> io::Result<()> {
        let (from, to) = (self.top.join(path), self.lower.join(path));
        let mut take = || {
            let found = from.symlink_metadata()?;
            if !found.is_dir() {
                return self.take_file(path, &found);
            }
            let entries = fs::read_dir(&from)?;
            fs::create_dir(&to)?;
            for entry in entries {
                if self.record.files >= MOST_FILES {
                    self.lose(path);
                    break;
                }
                self.take(&path.join(entry?.file_name()))?;
            }
            File::open(&to)?.set_modified(found.modified()?)
        };
        match take() {
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn take_file(&mut self, path: &Path, found: &Metadata) -> io::Result<()> {
        let (from, to) = (self.top.join(path), self.lower.join(path));
        if self.untrusted_since.is_some_and(|since| written_at(found) >= since) {
            self.record.changed.extend(path.to_str().map(PathBuf::from));
            self.lose(path);
            return Ok(());
        }
        self.record.files += 1;
        self.record.bytes += found.len();
        let has_room = self.copied_bytes + found.len() <= MOST_COPIED_BYTES;
        let prefers_link = found.is_file() && (found.len() > self.copy_limit || !has_room);
        if prefers_link && path.to_str().is_some() && fs::hard_link(&from, &to).is_ok() {
            self.record.linked.insert(path.into(), link_stamp(found));
        } else if prefers_link && (self.is_build || !has_room) {
            self.lose(path);
        } else {
            self.copied_bytes += found.len();
            copy_file(&from, &to)?;
        }
        Ok(())
    }

    fn lose(&mut self, path: &Path) {
        if !self.is_build && !path.ancestors().any(is_cheap_cache) {
            self.record.lost.extend(path.to_str().map(PathBuf::from));
        }
    }
}

fn link_stamp(file: &Metadata) -> (u64, i64, i64) {
    (file.len(), file.mtime(), file.mtime_nsec())
}

/// When a file was last written. Each new hard link moves its `ctime`, and package managers make many.
fn written_at(file: &Metadata) -> SystemTime {
    file.modified().ok().filter(|_| file.nlink() > 1).unwrap_or(changed_at(file))
}

/// Whether a tool has marked `folder` as one that it can make again, as Cargo does `target`. uv marks environments too.
fn is_build_folder(folder: &Path) -> bool {
    folder.join("CACHEDIR.TAG").exists() && !folder.join("pyvenv.cfg").exists()
}

fn is_in_build_folder(top: &Path, path: &Path) -> bool {
    path.ancestors().any(|above| is_cheap_cache(above) || is_build_folder(&top.join(above)))
}
