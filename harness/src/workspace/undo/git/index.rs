//! Takes back what the agent staged and unstaged, entry by entry.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use git2::{Index, IndexEntry, Oid};

use super::{GitFolder, GitPlan};
use crate::error::{Error, Result};
use crate::workspace::store::{Change, Store, Version};
use crate::workspace::undo::CONFLICT;

pub(super) const INDEX: &str = "index";
const PART: &str = "the index";
const STAGE_BITS: u16 = 0x3000;

/// The entries of an index, by path and stage.
type Staged = BTreeMap<(Vec<u8>, u16), IndexEntry>;

/// What an entry says, without the time stamps that git refreshes.
fn meaning(entry: Option<&IndexEntry>) -> Option<(Oid, u32, u16)> {
    entry.map(|entry| (entry.id, entry.mode, entry.flags_extended & 0xe000))
}

fn say_the_same(one: &Staged, other: &Staged) -> bool {
    one.len() == other.len() && one.iter().all(|(key, entry)| meaning(Some(entry)) == meaning(other.get(key)))
}

/// The entries of an index file. A missing file has none, and one that cannot be read gives `None`.
pub(super) fn staged(store: &Store, version: Option<Version>) -> Result<Option<Staged>> {
    let Some(version) = version else { return Ok(Some(Staged::new())) };
    if !version.is_regular() {
        return Ok(None);
    }
    let file = tempfile::NamedTempFile::new_in(store.git.path()).map_err(Error::failed)?;
    std::fs::write(&file, store.content(Some(version))?).map_err(Error::at(file.path()))?;
    let keyed = |entry: IndexEntry| ((entry.path.clone(), entry.flags & STAGE_BITS), entry);
    Ok(Index::open(file.path()).ok().map(|index| index.iter().map(keyed).collect()))
}

/// For each index that the user's changes `since` touch, those of the `files` that they have staged and not committed.
pub(in crate::workspace::undo) fn staged_among(
    store: &Store,
    since: &[Change],
    files: &[Change],
) -> Result<BTreeMap<PathBuf, Vec<PathBuf>>> {
    let mut found = BTreeMap::new();
    let is_index =
        |path: &Path| path == Path::new(".git/index") || (path.is_absolute() && path.ends_with(INDEX));
    for index in
        since.iter().filter(|change| !files.is_empty() && is_index(&change.path) && change.from.is_some())
    {
        let log = index.path.with_file_name("logs/HEAD");
        let (Some(before), Some(now), false) = (
            staged(store, index.from)?,
            staged(store, index.to)?,
            since.iter().any(|change| change.path == log),
        ) else {
            continue;
        };
        let keys =
            before.keys().chain(now.keys()).filter(|key| meaning(before.get(key)) != meaning(now.get(key)));
        let mut paths = BTreeSet::new();
        for path in keys.map(|(path, _)| Path::new(OsStr::from_bytes(path))) {
            // The index of a repository around the workspace has longer paths.
            let starts = if index.path.is_absolute() { path.iter().count() } else { 1 };
            paths.extend((0..starts).map(|start| PathBuf::from_iter(path.iter().skip(start))));
        }
        let files = files.iter().map(|change| &change.path).filter(|path| paths.contains(*path));
        found.insert(index.path.clone(), files.cloned().collect());
    }
    Ok(found)
}

impl GitFolder<'_> {
    /// Brings back the index of a checkout in which only the user works, if the steps have removed or ruined it.
    pub(super) fn plan_index_if_broken(&self, plan: &mut GitPlan) -> Result<()> {
        let current = self.file(self.now, INDEX)?;
        let is_whole = self.store.content(current.filter(|file| file.is_regular()))?.starts_with(b"DIRC");
        if is_whole || current.is_some_and(Version::is_unsaved) {
            Ok(())
        } else {
            self.plan_index(plan, false)
        }
    }

    /// Once the user has moved `HEAD`, the index belongs to their commit and is only named.
    pub(super) fn plan_index(&self, plan: &mut GitPlan, has_user_moved_head: bool) -> Result<()> {
        let changes = self.changes.iter().filter(|(_, change)| self.name(&change.path) == INDEX);
        let changes = Vec::from_iter(changes.map(|(_, change)| (*change).clone()));
        let Some(original) = changes.first().map(|first| first.from) else { return Ok(()) };
        let current = self.file(self.now, INDEX)?;
        let to = match self.revert_entries(current, &changes)? {
            Some(wanted) if staged(self.store, current)?.is_some_and(|now| say_the_same(&now, &wanted)) => {
                // An index also names trees, which may have gone with the objects.
                if !plan.objects.is_empty()
                    && !has_user_moved_head
                    && staged(self.store, original)?.is_some_and(|then| say_the_same(&then, &wanted))
                {
                    plan.changes.push(Change { path: self.path.join(INDEX), from: current, to: original });
                }
                return Ok(());
            }
            Some(wanted)
                if staged(self.store, original)?.is_some_and(|then| say_the_same(&then, &wanted)) =>
            {
                original
            }
            Some(wanted) => Some(self.save_index(&wanted)?),
            None => match self.store.revert_all(&changes, |_| Ok(current))? {
                reverted if reverted.changes.is_empty() => return Ok(()),
                reverted if reverted.conflicts.is_empty() => reverted.changes[0].to,
                _ => {
                    self.leave(plan, INDEX, PART, CONFLICT);
                    return Ok(());
                }
            },
        };
        if has_user_moved_head {
            self.leave(plan, INDEX, PART, "you have committed or changed branch since the agent changed it");
            return Ok(());
        }
        plan.parts.insert(self.describe(PART));
        plan.changes.push(Change { path: self.path.join(INDEX), from: current, to });
        Ok(())
    }

    /// The entries of `current` without `changes`. An entry that the user has staged since stays. It gives `None` if
    /// libgit2 cannot read one of the indexes.
    fn revert_entries(&self, current: Option<Version>, changes: &[Change]) -> Result<Option<Staged>> {
        let Some(mut wanted) = staged(self.store, current)? else { return Ok(None) };
        for change in changes.iter().rev() {
            let (Some(mut before), Some(after)) =
                (staged(self.store, change.from)?, staged(self.store, change.to)?)
            else {
                return Ok(None);
            };
            for key in BTreeSet::from_iter(before.keys().chain(after.keys()).cloned()) {
                let left_by_step = meaning(after.get(&key));
                if meaning(before.get(&key)) != left_by_step && meaning(wanted.get(&key)) == left_by_step {
                    wanted.remove(&key);
                    wanted.extend(before.remove_entry(&key));
                }
            }
        }
        Ok(Some(wanted))
    }

    fn save_index(&self, entries: &Staged) -> Result<Version> {
        let folder = tempfile::tempdir_in(self.store.git.path()).map_err(Error::failed)?;
        let path = folder.path().join(INDEX);
        let mut index = Index::open(&path)?;
        for entry in entries.values() {
            index.add(entry)?;
        }
        index.write()?;
        self.store.save_file(&std::fs::read(&path).map_err(Error::at(&path))?)
    }
}
