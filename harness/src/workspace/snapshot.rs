//! How a snapshot lies in the store.
//!
//! Its `tree` has the files that git tracks or would offer to track. Its `extra` is a tree of these entries:
//!
//! - `ignored`: every other file under the workspace, those of `.git` included.
//! - `modes`: the [`Attributes`] of each folder, as `FOLDER/.`, and of each file that lacks the usual ones.
//! - `usual`: the attributes of a usual folder, from which those of a usual file follow.
//! - `git` and `git-path`: the files and the path of a git folder that lies outside the workspace.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::ops::RangeInclusive;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bogie_rail::Snapshot;
use git2::Oid;

use super::store::{Change, EXECUTABLE, Store, UNSAVED, Version};
use crate::error::Result;

/// The name under which the tree of modes holds the attributes of the folder itself.
pub(super) const FOLDER_ITSELF: &str = ".";

/// The type, permissions and owner of a file or folder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Attributes {
    pub mode: u32,
    pub user: u32,
    pub group: u32,
}

impl Attributes {
    pub fn of(metadata: &Metadata) -> Self {
        Self { mode: metadata.mode(), user: metadata.uid(), group: metadata.gid() }
    }

    pub fn is_folder(self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    /// The attributes of a usual file of this version, given those of a usual folder.
    pub fn for_file(self, version: Version) -> Self {
        let mask = if version.mode == EXECUTABLE { 0o777 } else { 0o666 };
        Self { mode: libc::S_IFREG | (self.mode & mask), ..self }
    }

    /// A tree's entry whose id spells out these attributes.
    pub fn to_entry(self) -> Result<Version> {
        let bytes = [self.mode, self.user, self.group, 0, 0].map(u32::to_be_bytes);
        Ok(Version { mode: UNSAVED, id: Oid::from_bytes(bytes.as_flattened())? })
    }

    fn from_entry(entry: Version) -> Self {
        let (numbers, _) = entry.id.as_bytes().as_chunks();
        let [mode, user, group] = [0, 1, 2].map(|index| u32::from_be_bytes(numbers[index]));
        Self { mode, user, group }
    }
}

/// The trees of one snapshot.
#[derive(Clone, Debug)]
pub(super) struct Trees {
    pub files: Oid,
    /// A snapshot of a private workspace has none, and nor has one from a release that kept only `files`.
    pub extra: Option<Extra>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Extra {
    pub ignored: Option<Oid>,
    pub modes: Option<Oid>,
    pub usual: Attributes,
    /// The path and the files of a git folder outside the workspace.
    pub git: Option<(PathBuf, Option<Oid>)>,
}

impl Store {
    pub(super) fn write_extra(&self, extra: &Extra) -> Result<Oid> {
        let (git_path, git) = extra.git.clone().unzip();
        let folders = [("ignored", extra.ignored), ("modes", extra.modes), ("git", git.flatten())];
        let mut entries = vec![("usual".into(), extra.usual.to_entry()?)];
        entries.extend(
            folders.into_iter().filter_map(|(name, tree)| Some((name.into(), Version::folder(tree?)))),
        );
        if let Some(path) = git_path {
            entries.push(("git-path".into(), self.save_file(path.as_os_str().as_bytes())?));
        }
        self.write_tree(&entries)
    }

    pub(super) fn trees(&self, snapshot: &Snapshot) -> Result<Trees> {
        let files = snapshot.tree.parse()?;
        let top = snapshot.extra.as_deref().map(str::parse).transpose()?;
        let entry = |name: &str| self.entry(top, name.as_ref());
        let Some(usual) = entry("usual")? else { return Ok(Trees { files, extra: None }) };
        let tree = |name| Ok::<_, crate::error::Error>(entry(name)?.map(|found| found.id));
        let git = match entry("git-path")? {
            Some(path) => Some((OsString::from_vec(self.content(Some(path))?).into(), tree("git")?)),
            None => None,
        };
        let extra = Extra {
            ignored: tree("ignored")?,
            modes: tree("modes")?,
            usual: Attributes::from_entry(usual),
            git,
        };
        Ok(Trees { files, extra: Some(extra) })
    }

    /// The git folder outside the workspace that `snapshot` covers.
    pub fn outside_git_folder(&self, snapshot: &Snapshot) -> Result<Option<PathBuf>> {
        Ok(self.trees(snapshot)?.extra.and_then(|extra| extra.git).map(|(path, _)| path))
    }

    /// The file or folder at `path` that is not among the snapshot's `files`. A path in an outside git folder is
    /// absolute.
    pub(super) fn extra_entry(&self, trees: &Trees, path: &Path) -> Result<Option<Version>> {
        match &trees.extra {
            Some(Extra { git: Some((folder, tree)), .. }) if let Ok(inner) = path.strip_prefix(folder) => {
                self.entry(*tree, inner)
            }
            Some(extra) if path.is_relative() => self.entry(extra.ignored, path),
            _ => Ok(None),
        }
    }

    /// The file at `path`, whether git ignores it or not.
    pub(super) fn version(&self, trees: &Trees, path: &Path) -> Result<Option<Version>> {
        match self.file(path.is_relative().then_some(trees.files), path)? {
            None => Ok(self.extra_entry(trees, path)?.filter(|found| !found.is_folder())),
            found => Ok(found),
        }
    }

    /// The attributes of the regular file or the folder at `path`.
    pub(super) fn attributes(&self, trees: &Trees, path: &Path) -> Result<Option<Attributes>> {
        let Some(extra) = trees.extra.as_ref().filter(|_| path.is_relative()) else { return Ok(None) };
        Ok(match self.entry(extra.modes, path)? {
            Some(folder) if folder.is_folder() => {
                self.entry(Some(folder.id), FOLDER_ITSELF.as_ref())?.map(Attributes::from_entry)
            }
            Some(entry) => Some(Attributes::from_entry(entry)),
            None => self
                .version(trees, path)?
                .filter(|file| file.is_regular())
                .map(|file| extra.usual.for_file(file)),
        })
    }

    /// Every file that differs between two snapshots, whether git ignores it or not.
    pub(super) fn all_changes(&self, before: &Trees, after: &Trees) -> Result<Vec<Change>> {
        let root = Path::new("");
        let mut changes = self.compare(root, [Some(before.files), Some(after.files)])?;
        let (Some(before), Some(after)) = (&before.extra, &after.extra) else { return Ok(changes) };
        changes.extend(self.compare(root, [before.ignored, after.ignored])?);
        if let (Some((folder, before)), Some((same, after))) = (&before.git, &after.git)
            && folder == same
        {
            changes.extend(self.compare(folder, [*before, *after])?);
        }
        // A file that has only become ignored has left one tree and entered the other.
        let mut by_path = BTreeMap::<PathBuf, Change>::new();
        for change in changes {
            let whole = by_path.entry(change.path.clone()).or_insert(change.clone());
            whole.from = whole.from.or(change.from);
            whole.to = whole.to.or(change.to);
        }
        Ok(by_path.into_values().filter(|change| change.from != change.to).collect())
    }

    /// The paths whose entries differ in the two snapshots' trees of modes. The workspace itself is the empty path.
    pub(super) fn changed_modes(&self, before: &Trees, after: &Trees) -> Result<Vec<PathBuf>> {
        let (Some(before), Some(after)) = (&before.extra, &after.extra) else { return Ok(Vec::new()) };
        let changes = self.compare(Path::new(""), [before.modes, after.modes])?;
        Ok(changes
            .iter()
            .map(|change| change.path.iter().filter(|name| *name != FOLDER_ITSELF).collect())
            .collect())
    }

    /// The snapshot `before` with only those of the changes in `now` that were made in `period`, going by each
    /// file's time stamps. A removed file has no stamp, so its folder's is used. That may have advanced since,
    /// so a removal counts unless the stamp is earlier than `period`. At worst, an undo then brings a file
    /// back.
    pub fn changed_during(
        &self,
        root: &Path,
        before: &Snapshot,
        now: &Snapshot,
        period: RangeInclusive<SystemTime>,
    ) -> Result<Snapshot> {
        let filtered = |root: &Path, before: Option<Oid>, now: Option<Oid>| {
            let in_period = |change: &&Change| {
                let Some(found) =
                    root.join(&change.path).ancestors().find_map(|path| path.symlink_metadata().ok())
                else {
                    return false;
                };
                let time = changed_at(&found);
                match change.to {
                    None => time >= *period.start(),
                    Some(_)
                        if change.path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').next()
                            == Some(b".") =>
                    {
                        period.contains(&time) || found.created().is_ok_and(|born| period.contains(&born))
                    }
                    // The stamp of a folder that was too large to store says nothing of the files in it.
                    Some(_) => found.is_dir() || period.contains(&time),
                }
            };
            self.changed(before, self.compare(Path::new(""), [before, now])?.iter().filter(in_period))
        };
        let (before, now) = (self.trees(before)?, self.trees(now)?);
        let mut snapshot = Snapshot::from(filtered(root, Some(before.files), Some(now.files))?.to_string());
        if let (Some(mut extra), Some(now)) = (before.extra, now.extra) {
            extra.ignored = Some(filtered(root, extra.ignored, now.ignored)?);
            extra.modes = Some(filtered(root, extra.modes, now.modes)?);
            if let (Some((folder, tree)), Some((_, now))) = (&mut extra.git, now.git) {
                *tree = Some(filtered(folder, *tree, now)?);
            }
            snapshot.extra = Some(self.write_extra(&extra)?.to_string());
        }
        Ok(snapshot)
    }
}

/// The file's `ctime`. Unlike the time of modification, it cannot be set back.
pub(super) fn changed_at(metadata: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}
