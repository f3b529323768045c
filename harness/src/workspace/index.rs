//! What git's index says of the files in a workspace: which are tracked, and which it has hashed already.

use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use git2::{IndexEntry, Oid, Repository, TreeWalkMode, TreeWalkResult};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::snapshot::changed_at;
use crate::error::LogFailure;
use crate::repository::{self, top_of};

pub(super) const GITLINK: u32 = 0o160_000;
/// The attributes under which a file's bytes can differ from its blob's and yet be as many.
const CONVERSIONS: [&str; 3] = ["filter", "ident", "working-tree-encoding"];

/// The files that a repository tracks.
#[derive(Default)]
pub(super) struct TrackedFiles {
    top: PathBuf,
    /// Sorted by path.
    files: Vec<TrackedFile>,
    /// The seconds of the index's own time stamp. A file of that age may have changed since without a new stamp.
    written: i64,
    /// For each file of attributes, the files that git converts on their way in or out.
    converted: Vec<Gitignore>,
}

struct TrackedFile {
    path: Box<[u8]>,
    is_submodule: bool,
    hashed: Option<HashedFile>,
}

/// A file's stamps when git hashed it.
struct HashedFile {
    id: Oid,
    size: u32,
    inode: u32,
    modified: (i32, u32),
    changed: (i32, u32),
}

/// When a file counts as the one that git hashed.
#[derive(Clone, Copy)]
pub(crate) struct IndexTrust {
    /// The agent can write the index, so it is believed only of files that last changed before this.
    pub before: SystemTime,
    /// True if the files are copies of those that git hashed, and so share only their sizes and times of modification.
    pub of_copies: bool,
}

impl TrackedFiles {
    /// The tracked files of the repository around `folder`. There are none if it has no repository.
    pub fn around(folder: &Path) -> Self {
        let top = top_of(folder);
        let Ok(git) = repository::open(top) else { return Self::default() };
        let stamp = git.path().join("index").metadata().ok().filter(Metadata::is_file);
        let Some(stamp) = stamp else { return Self::default() };
        let mut files = match git.index().or_log("to read git's index") {
            Some(index) => index.iter().map(TrackedFile::from).collect(),
            // libgit2 reads neither a sparse index nor a split one.
            None => committed_files(&git).or_log("to list the committed files").unwrap_or_default(),
        };
        files.sort_by(|one, other| one.path.cmp(&other.path));
        let mut tracked = Self { top: top.into(), files, written: stamp.mtime(), converted: Vec::new() };
        tracked.converted =
            tracked.attribute_files(&git).filter_map(|(folder, file)| converted(&folder, &file)).collect();
        tracked
    }

    /// Each file of attributes, after the folder that it is about.
    fn attribute_files(&self, git: &Repository) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let configured = git.config().and_then(|config| config.get_path("core.attributesFile")).ok();
        let usual =
            etcetera::base_strategy::Xdg::new().ok().map(|xdg| etcetera::BaseStrategy::config_dir(&xdg));
        let own =
            [git.commondir().join("info/attributes"), ".gitattributes".into(), "/etc/gitattributes".into()];
        let for_all = own.into_iter().chain(configured.or(usual.map(|config| config.join("git/attributes"))));
        let inner = self.files.iter().filter_map(|file| file.path.strip_suffix(b"/.gitattributes"));
        let inner = inner.map(|folder| self.top.join(std::ffi::OsStr::from_bytes(folder)));
        for_all
            .map(|file| (self.top.clone(), self.top.join(file)))
            .chain(inner.map(|folder| (folder.clone(), folder.join(".gitattributes"))))
    }

    pub fn len(&self) -> usize {
        self.files.len()
    }

    fn relative<'a>(&self, path: &'a Path) -> Option<&'a [u8]> {
        let rest = path.as_os_str().as_bytes().strip_prefix(self.top.as_os_str().as_bytes())?;
        Some(rest.strip_prefix(b"/").unwrap_or(rest))
    }

    fn first_from(&self, path: &[u8]) -> Option<&TrackedFile> {
        self.files.get(self.files.partition_point(|file| *file.path < *path))
    }

    fn find(&self, path: &Path) -> Option<&TrackedFile> {
        let path = self.relative(path)?;
        self.first_from(path).filter(|file| *file.path == *path)
    }

    /// Whether `path` is a tracked file, or a folder with one in it.
    pub fn holds(&self, path: &Path) -> bool {
        let is_above_one = |path: &[u8]| {
            let prefix = [path, b"/"].concat();
            self.first_from(&prefix).is_some_and(|file| file.path.starts_with(&prefix))
        };
        self.find(path).is_some() || self.relative(path).is_some_and(is_above_one)
    }

    pub fn is_submodule(&self, path: &Path) -> bool {
        self.find(path).is_some_and(|file| file.is_submodule)
    }

    /// The blob that git made of the regular file at `path`, if the file has not changed since. Unless the blob
    /// has the file's size, git has converted its line ends.
    pub fn blob(&self, path: &Path, metadata: &Metadata, trust: IndexTrust) -> Option<Oid> {
        let hashed = self.find(path)?.hashed.as_ref()?;
        let is_same_file = trust.of_copies
            || (hashed.inode == metadata.ino() as u32
                && hashed.changed == (metadata.ctime() as i32, metadata.ctime_nsec() as u32));
        let is_unchanged = u64::from(hashed.size) == metadata.len()
            && hashed.modified == (metadata.mtime() as i32, metadata.mtime_nsec() as u32)
            && metadata.mtime() < self.written
            && changed_at(metadata) < trust.before;
        let is_converted = || {
            self.converted
                .iter()
                .any(|rules| path.starts_with(rules.path()) && rules.matched(path, false).is_ignore())
        };
        (is_same_file && is_unchanged && !is_converted()).then_some(hashed.id)
    }
}

impl From<IndexEntry> for TrackedFile {
    fn from(entry: IndexEntry) -> Self {
        let hashed = HashedFile {
            id: entry.id,
            size: entry.file_size,
            inode: entry.ino,
            modified: (entry.mtime.seconds(), entry.mtime.nanoseconds()),
            changed: (entry.ctime.seconds(), entry.ctime.nanoseconds()),
        };
        Self { path: entry.path.into(), is_submodule: entry.mode == GITLINK, hashed: Some(hashed) }
    }
}

fn committed_files(git: &Repository) -> Result<Vec<TrackedFile>, git2::Error> {
    let mut files = Vec::new();
    git.head()?.peel_to_tree()?.walk(TreeWalkMode::PreOrder, |folder, entry| {
        if entry.kind() != Some(git2::ObjectType::Tree) {
            let path = [folder.as_bytes(), entry.name_bytes()].concat().into();
            files.push(TrackedFile { path, is_submodule: entry.filemode() as u32 == GITLINK, hashed: None });
        }
        TreeWalkResult::Ok
    })?;
    Ok(files)
}

/// The files under `folder` to which the attributes in `file` may give a conversion. It errs towards too many.
fn converted(folder: &Path, file: &Path) -> Option<Gitignore> {
    let bytes = file.is_file().then(|| std::fs::read(file))?.ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let mut rules = GitignoreBuilder::new(folder);
    for line in text.lines().filter(|line| CONVERSIONS.iter().any(|name| line.contains(name))) {
        let pattern = line.split_whitespace().next()?;
        let is_plain = !pattern.starts_with("[attr]") && !pattern.starts_with(['"', '\u{feff}']);
        if !is_plain || rules.add_line(None, pattern).is_err() {
            rules.add_line(None, "*").ok()?;
        }
    }
    rules.build().ok().filter(|rules| !rules.is_empty())
}
