//! Carries out an undo on the real files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bogie_rail::short_hash;
use git2::Oid;

use super::{UndoPlan, git};
use crate::error::Result;
use crate::workspace::files::name_some;
use crate::workspace::snapshot::Attributes;
use crate::workspace::store::{Change, Store, Version};
use crate::workspace::write::{draft, make_way, prune, refuse_links};

const TOO_LARGE: &str = "it is too large to keep a copy of";

/// What an undo did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UndoOutcome {
    /// The files that it changed.
    pub restored: Vec<PathBuf>,
    /// Those of them that no file tool named. An edit that the user made while a command ran went with them.
    pub unsure: Vec<PathBuf>,
    /// The parts of git's state that it put back, in words.
    pub git: Vec<String>,
    /// The commits that it took off their branches, each as its short id and subject.
    pub dropped_commits: Vec<String>,
    /// The files that it had to leave as they are, each with the cause.
    pub left: Vec<(PathBuf, String)>,
    /// The folder to which it moved what it removed but had no copy of, if it did.
    pub set_aside: Option<PathBuf>,
}

/// Where an undo works.
pub(crate) struct Destination<'a> {
    pub root: &'a Path,
    /// Where the files and folders go that are removed but too large for the store, so that a redo finds them.
    pub set_aside: &'a Path,
    /// When the run began.
    pub began: SystemTime,
}

struct Restorer<'a> {
    store: &'a Store,
    place: &'a Destination<'a>,
    restored: BTreeSet<PathBuf>,
    left: BTreeMap<PathBuf, String>,
    /// The unsaved files and folders that only change their place.
    moved: BTreeSet<Oid>,
    /// The folders that were made writable, with their modes before that.
    unlocked: BTreeMap<PathBuf, u32>,
}

impl UndoPlan {
    /// Makes the changes that would destroy nothing of the user's.
    pub fn carry_out(mut self, store: &Store, place: &Destination<'_>) -> Result<UndoOutcome> {
        self.leave_live_files(place.root);
        let mut unsure = self.unsure();
        let mut left = self.left;
        left.extend(self.git.left);
        let mut restorer = Restorer {
            store,
            place,
            restored: BTreeSet::new(),
            left,
            moved: BTreeSet::new(),
            unlocked: BTreeMap::new(),
        };
        let mut changes = [self.changes, self.git.changes].concat();
        changes.retain(|change| !restorer.is_left(&change.path));
        for path in changes.iter().map(|change| &change.path).chain(self.attributes.keys()) {
            restorer.unlock_way_to(path);
        }
        restorer.moved = moved_versions(&changes);
        for change in &changes {
            if let Some(cause) = restorer.obstacle(change, &self.displaced) {
                restorer.left.insert(change.path.clone(), cause.into());
            }
        }
        changes.retain(|change| !restorer.is_left(&change.path));
        self.attributes.retain(|path, _| !restorer.is_left(path));

        // What goes comes first, because a file may take the place of a folder.
        for change in &changes {
            restorer.take_away(change, !self.knows_folders);
        }
        for (path, [current, wanted]) in self.attributes.iter().rev() {
            let is_folder = |side: &Option<Attributes>| side.is_some_and(Attributes::is_folder);
            if is_folder(current) && !is_folder(wanted) && refuse_links(place.root, path).is_ok() {
                // A folder stays if something of the user's is in it.
                let removed = fs::remove_dir(place.root.join(path));
                restorer.note_folder(path, removed.is_ok());
            }
        }
        for change in changes.iter().filter(|change| change.to.is_some()) {
            restorer.put(change);
        }
        for (path, version) in &self.git.objects {
            restorer.unlock_way_to(path);
            let outcome = refuse_links(place.root, path)
                .and_then(|()| store.restore_object(&place.root.join(path), *version));
            restorer.note(path, outcome);
        }
        restorer.left.extend(git::restore_pruned(store, place.root, &changes));
        // A move whose other end could not be made goes back to where it began.
        for change in &changes {
            if let Some(from) = change.from.filter(|from| restorer.moved.contains(&from.id))
                && move_path(
                    &restorer.set_aside(&change.path, from),
                    &place.root.join(&change.path),
                    place.root,
                    &change.path,
                )
                .is_ok()
            {
                restorer.left.insert(change.path.clone(), "it could not be moved back".into());
            }
        }
        restorer.set_attributes(&self.attributes);

        let is_set_aside = |change: &Change| {
            let unsaved = change.from.filter(|from| from.is_unsaved());
            unsaved.is_some_and(|from| restorer.set_aside(&change.path, from).symlink_metadata().is_ok())
        };
        let set_aside = changes.iter().any(is_set_aside).then(|| place.set_aside.into());
        let Restorer { restored, mut left, .. } = restorer;
        for (index, mut files) in self.staged_since {
            files.retain(|file| restored.contains(file));
            let names = name_some(&files);
            if !files.is_empty() {
                let cause = format!(
                    "you have staged {names} with what was taken back; `git restore --staged` drops that"
                );
                left.entry(index).or_insert(cause);
            }
        }
        let restored = Vec::from_iter(
            restored.into_iter().filter(|path| !git::is_inside(path) && !left.contains_key(path)),
        );
        unsure.retain(|path| restored.binary_search(path).is_ok());
        let git = self.git.parts.into_iter().filter(|part| !self.git.left_parts.contains(part)).collect();
        Ok(UndoOutcome {
            restored,
            unsure,
            git,
            dropped_commits: self.git.dropped_commits,
            left: left.into_iter().collect(),
            set_aside,
        })
    }
}

impl Restorer<'_> {
    /// Whether `path` is left as it is, by itself or with a folder around it.
    fn is_left(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.left.contains_key(above))
    }

    fn note(&mut self, path: &Path, outcome: io::Result<()>) {
        match outcome {
            Ok(()) => _ = self.restored.insert(path.into()),
            Err(error) => _ = self.left.insert(path.into(), error.to_string()),
        }
    }

    /// Lists a folder that `is_changed`, unless a file in it is listed.
    fn note_folder(&mut self, path: &Path, is_changed: bool) {
        let next = self.restored.range(path.to_owned()..).next();
        if is_changed && !next.is_some_and(|inner| inner.starts_with(path)) {
            self.restored.insert(path.into());
        }
    }

    /// Where the unsaved `version` of `path` is while it is out of its place. One that only moves stays in the workspace,
    /// since Bogie's data may be on another file system.
    fn set_aside(&self, path: &Path, version: Version) -> PathBuf {
        match self.moved.contains(&version.id) {
            true => self.place.root.join(format!(".bogie-moving-{}", version.id)),
            false => self.place.set_aside.join(format!(
                "{}-{}",
                version.id,
                short_hash(path.as_os_str().as_encoded_bytes())
            )),
        }
    }

    /// Why `change` must not be made.
    fn obstacle(&self, change: &Change, displaced: &BTreeSet<Oid>) -> Option<&'static str> {
        let is_at_hand = |to: Version| {
            self.moved.contains(&to.id) || self.set_aside(&change.path, to).symlink_metadata().is_ok()
        };
        if change.to.is_some_and(|to| to.is_unsaved() && !is_at_hand(to)) {
            return Some(match self.place.root.join(&change.path).symlink_metadata() {
                Ok(_) => "it is too large to keep a copy of, and has changed; `--keep` accepts that",
                Err(_) => "it is gone, and was too large to keep a copy of, or no ordinary file",
            });
        }
        let is_unknown =
            change.from.is_some_and(|from| !displaced.contains(&from.id)) && !git::is_inside(&change.path);
        (is_unknown && is_older(&self.place.root.join(&change.path), self.place.began))
            .then_some("it is older than the run, which moved it from a place that is not recorded")
    }

    /// Lets the owner change each folder on the way to `path`, until the attributes are set.
    fn unlock_way_to(&mut self, path: &Path) {
        for folder in
            Vec::from_iter(path.ancestors().skip(1).filter(|_| path.is_relative())).into_iter().rev()
        {
            let real = self.place.root.join(folder);
            let Some(found) = real.symlink_metadata().ok().filter(fs::Metadata::is_dir) else { return };
            if found.mode() & 0o700 != 0o700 && set_mode(&real, found.mode() | 0o700).is_ok() {
                self.unlocked.insert(folder.into(), found.mode());
            }
        }
    }

    /// Removes the file that `change` removes, or that the store could not bring back once it is replaced.
    fn take_away(&mut self, Change { path, from, to }: &Change, prunes: bool) {
        let root = self.place.root;
        let outcome = match from {
            Some(from) if from.is_unsaved() && !git::is_object(path) => {
                move_path(&root.join(path), &self.set_aside(path, *from), root, path)
            }
            Some(_) if to.is_none_or(Version::is_unsaved) => {
                refuse_links(root, path).and_then(|()| fs::remove_file(root.join(path)))
            }
            _ => return,
        };
        if prunes && outcome.is_ok() {
            prune(root, path);
        }
        self.note(path, outcome);
    }

    fn put(&mut self, Change { path, from, to }: &Change) {
        let (root, Some(version)) = (self.place.root, *to) else { return };
        let outcome = match self.left.contains_key(path) {
            true => return,
            false if version.is_unsaved() => make_way(root, path)
                .and_then(|()| move_path(&self.set_aside(path, version), &root.join(path), root, path)),
            false => self.store.content(*to).map_err(io::Error::other).and_then(|content| {
                make_way(root, path)?;
                let target = root.join(path);
                Ok(draft(target.parent().unwrap_or(root), &target, *from, version, &content)?
                    .persist(&target)?)
            }),
        };
        self.note(path, outcome);
    }

    /// Makes the missing folders, and gives each path its owner and mode, the innermost first.
    fn set_attributes(&mut self, attributes: &BTreeMap<PathBuf, [Option<Attributes>; 2]>) {
        let root = self.place.root;
        let mut wanted = BTreeMap::new();
        for (path, mode) in std::mem::take(&mut self.unlocked) {
            let found = root.join(&path).symlink_metadata();
            wanted.extend(found.map(|found| (path, (Attributes { mode, ..Attributes::of(&found) }, false))));
        }
        for (path, [current, attributes]) in attributes {
            let Some(attributes) = attributes.filter(|_| !self.is_left(path)) else { continue };
            if attributes.is_folder() && !current.is_some_and(Attributes::is_folder) {
                match refuse_links(root, path).and_then(|()| fs::create_dir_all(root.join(path))) {
                    Ok(()) => self.note_folder(path, true),
                    failure => self.note(path, failure),
                }
            }
            wanted.insert(path.clone(), (attributes, *current != Some(attributes)));
        }
        for (path, (attributes, differs)) in wanted.into_iter().rev() {
            let real = root.join(&path);
            let found = refuse_links(root, &path)
                .and_then(|()| real.symlink_metadata())
                .map(|found| Attributes::of(&found));
            let Some(found) = found.ok().filter(|found| (found.mode ^ attributes.mode) & libc::S_IFMT == 0)
            else {
                continue;
            };
            let mut outcome = Ok(());
            if (found.user, found.group) != (attributes.user, attributes.group) {
                outcome = lchown(&real, Some(attributes.user), Some(attributes.group));
            }
            if found != attributes {
                outcome = set_mode(&real, attributes.mode).and(outcome);
            }
            if differs && (found != attributes || outcome.is_err()) {
                self.note(if path == Path::new("") { Path::new(".") } else { &path }, outcome);
            }
        }
    }
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// The unsaved versions that `changes` take from exactly one place and put in exactly one other.
fn moved_versions(changes: &[Change]) -> BTreeSet<Oid> {
    let mut places = BTreeMap::<Oid, [usize; 2]>::new();
    // A file is not moved away from a path whose own earlier version is lost.
    for change in changes.iter().filter(|change| {
        !(change.from.is_some_and(Version::is_unsaved) && change.to.is_some_and(Version::is_unsaved))
    }) {
        for (side, version) in [change.from, change.to].into_iter().enumerate() {
            if let Some(version) = version.filter(|version| version.is_unsaved()) {
                places.entry(version.id).or_default()[side] += 1;
            }
        }
    }
    places.into_iter().filter(|(_, counts)| *counts == [1, 1]).map(|(id, _)| id).collect()
}

/// Moves a file or folder to where nothing is. One of the two ends is `path` in `root`.
fn move_path(from: &Path, to: &Path, root: &Path, path: &Path) -> io::Result<()> {
    refuse_links(root, path)?;
    from.symlink_metadata()?;
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    if to.symlink_metadata().is_ok() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => Err(io::Error::other(TOO_LARGE)),
        outcome => outcome,
    }
}

/// Whether `path` is the only name of a file that was neither made nor written since `time`.
fn is_older(path: &Path, time: SystemTime) -> bool {
    path.symlink_metadata().is_ok_and(|file| {
        (file.nlink() == 1 || file.is_dir())
            && [file.created(), file.modified()].into_iter().flatten().all(|then| then < time)
    })
}
