//! Removes from the store what no remaining snapshot needs. `git gc` cannot, since only journals refer to the trees.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use git2::{ObjectType, OdbLookupFlags, Oid};

use super::objects::{loose_id, object_files};
use super::store::Store;
use crate::error::{Error, Result};

/// What the remaining snapshots need.
#[derive(Default)]
struct Needed {
    objects: HashSet<Oid>,
    /// The names of the files whose content no snapshot has. An undo restores git's own object files by these names.
    names: HashSet<OsString>,
}

/// A loose object, or a pack by its index.
struct ObjectFile {
    path: PathBuf,
    ids: Vec<Oid>,
}

impl ObjectFile {
    fn all_in(objects: &Path) -> Result<Vec<Self>> {
        let mut files = Vec::new();
        for path in object_files(objects) {
            if path.extension().is_some_and(|ending| ending == "idx") {
                let index = fs::read(&path).map_err(Error::at(&path))?;
                // A pack whose index cannot be understood stays.
                files.extend(ids_in_index(&index).map(|ids| Self { path, ids }));
            } else if let Some(id) = loose_id(&path).filter(|_| path.extension().is_none()) {
                files.push(Self { path, ids: vec![id] });
            }
        }
        Ok(files)
    }

    /// Its files, with a pack's index first so that nothing looks into a pack that is half gone.
    fn paths(&self) -> Vec<PathBuf> {
        match self.path.extension() {
            Some(_) => ["idx", "pack", "rev", "bitmap"].map(|ending| self.path.with_extension(ending)).into(),
            None => vec![self.path.clone()],
        }
    }

    fn remove(&self) -> Result<()> {
        for path in self.paths().iter().filter(|path| path.exists()) {
            fs::remove_file(path).map_err(Error::at(path))?;
        }
        // This fails, as it should, while the folder has other objects.
        self.path.parent().filter(|_| self.path.extension().is_none()).map(fs::remove_dir);
        Ok(())
    }
}

/// The ids in an index of version 2: a header, 256 running counts, and then the ids.
fn ids_in_index(index: &[u8]) -> Option<Vec<Oid>> {
    let (counts, rest) = index.strip_prefix(b"\xfftOc\0\0\0\x02")?.split_at_checked(256 * 4)?;
    let count = u32::from_be_bytes(*counts.last_chunk()?) as usize;
    rest.get(..count * 20)?.chunks(20).map(|id| Oid::from_bytes(id).ok()).collect()
}

impl Store {
    /// Keeps only what the trees and files with the ids `roots` need. Nobody else must have the store open.
    pub fn sweep(&self, roots: &HashSet<String>) -> Result<()> {
        let needed = self.needed_by(roots)?;
        let is_needed = |id: &Oid| needed.objects.contains(id);
        let own = ObjectFile::all_in(&self.git.path().join("objects"))?;
        let (kept, stale): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|file| file.ids.iter().all(is_needed));
        let mut covered: HashSet<Oid> = kept.into_iter().flat_map(|file| file.ids).collect();
        let ids = stale.iter().flat_map(|file| &file.ids).copied();
        let rescued = Vec::from_iter(ids.filter(|id| is_needed(id) && covered.insert(*id)));
        if !rescued.is_empty() {
            self.write_pack(rescued)?;
        }
        stale.iter().try_for_each(ObjectFile::remove)?;

        // A pack of the user's is kept whole or not at all, since an undo restores it as a file.
        let is_named = |file: &ObjectFile| {
            file.paths().iter().any(|path| path.file_name().is_some_and(|name| needed.names.contains(name)))
        };
        let mut imported = ObjectFile::all_in(&self.imported)?;
        imported.sort_by_cached_key(|file| (!is_named(file), std::cmp::Reverse(file.ids.len())));
        for file in imported {
            let newly_covered = file.ids.iter().filter(|id| is_needed(id) && covered.insert(**id)).count();
            if newly_covered == 0 && !is_named(&file) {
                file.remove()?;
            }
        }
        Ok(())
    }

    fn needed_by(&self, roots: &HashSet<String>) -> Result<Needed> {
        let (objects, mut needed) = (self.git.odb()?, Needed::default());
        let is_there = |id: &Oid| objects.exists_ext(*id, OdbLookupFlags::NO_REFRESH);
        let mut trees = Vec::new();
        for id in roots.iter().filter(|id| id.len() == 40).filter_map(|id| id.parse().ok()).filter(is_there) {
            match objects.read_header(id)?.1 {
                ObjectType::Tree => trees.push(id),
                ObjectType::Blob => _ = needed.objects.insert(id),
                _ => {}
            }
        }
        while let Some(tree) = trees.pop() {
            if !needed.objects.insert(tree) || !is_there(&tree) {
                continue;
            }
            for (name, version) in self.read_tree(Some(tree))? {
                if version.is_folder() {
                    trees.push(version.id);
                } else if version.is_unsaved() {
                    needed.names.insert(name);
                } else {
                    needed.objects.insert(version.id);
                }
            }
        }
        Ok(needed)
    }
}
