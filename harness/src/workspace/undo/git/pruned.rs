//! Brings back the objects that restored references and indexes lead to. Once the agent has dropped a branch, the
//! user's next `git gc` may prune its commits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use git2::{ObjectType, Odb, Oid};

use super::index::{INDEX, staged};
use super::{COMMAND_FOLDERS, is_inside};
use crate::error::{Error, Result};
use crate::workspace::index::GITLINK;
use crate::workspace::store::{Change, Store, Version};
use crate::workspace::write::refuse_links;

/// The files in a git folder that name objects, besides the index and the state of a command that is under way.
const NAMING: [&str; 3] = ["refs", "packed-refs", "logs"];

/// Gives each repository in `root` what it lacks of the objects that the files of `changes` name. Returns the paths at
/// which that failed, each with the cause.
pub(in crate::workspace::undo) fn restore_pruned(
    store: &Store,
    root: &Path,
    changes: &[Change],
) -> Vec<(PathBuf, String)> {
    let mut by_folder = BTreeMap::<&Path, Vec<(&Path, Version)>>::new();
    for change in changes.iter().filter(|change| is_inside(&change.path)) {
        let has_objects = |above: &&Path| {
            root.join(above).join("objects").is_dir() && root.join(above).join("config").is_file()
        };
        let folder = change.path.ancestors().skip(1).take_while(|above| is_inside(above)).find(has_objects);
        if let (Some(folder), Some(version)) = (folder, change.to.filter(|to| to.is_regular())) {
            by_folder.entry(folder).or_default().push((&change.path, version));
        }
    }
    let failure = |(folder, files): (&Path, Vec<_>)| {
        let error = restore_in(store, root, folder, &files).err()?;
        Some((folder.join("objects"), format!("objects that git has pruned could not be put back: {error}")))
    };
    by_folder.into_iter().filter_map(failure).collect()
}

fn restore_in(store: &Store, root: &Path, folder: &Path, files: &[(&Path, Version)]) -> Result<()> {
    let packs = folder.join("objects/pack");
    refuse_links(root, &packs.join("new")).map_err(Error::at(&packs))?;
    // libgit2 would wait for ever on a pipe.
    let alternates = root.join(folder).join("objects/info/alternates");
    if alternates.exists() && !alternates.is_file() {
        return Err(Error::in_file(&alternates)("it is not a regular file"));
    }
    let present = Odb::new()?;
    present.add_disk_alternate(&root.join(folder).join("objects").to_string_lossy())?;
    let mut pack = store.git.packbuilder()?;
    let mut seen = BTreeSet::new();
    let mut pending = Vec::new();
    for (path, version) in files {
        pending.extend(named_objects(store, path.strip_prefix(folder).unwrap_or(path), *version)?);
    }
    // Git prunes nothing that a remaining object leads to, so the walk ends at each of those.
    while let Some(id) = pending.pop() {
        if !seen.insert(id) || present.exists(id) {
            continue;
        }
        let object = match store.git.find_object(id, None) {
            // The store has each object that a snapshot saw, so this one was missing then too, as in a shallow clone.
            Err(error) if error.code() == git2::ErrorCode::NotFound => continue,
            found => found?,
        };
        pack.insert_object(id, None)?;
        pending.extend(children(&object));
    }
    if pack.object_count() > 0 {
        std::fs::create_dir_all(root.join(&packs)).map_err(Error::at(&packs))?;
        pack.write(&root.join(packs), 0o444)?;
    }
    Ok(())
}

/// The objects that the file `name` of a git folder names.
fn named_objects(store: &Store, name: &Path, version: Version) -> Result<Vec<Oid>> {
    if name.ends_with(INDEX) && !name.starts_with("refs") {
        let entries = staged(store, Some(version))?.unwrap_or_default().into_values();
        return Ok(entries.filter(|entry| entry.mode != GITLINK).map(|entry| entry.id).collect());
    }
    let is_naming =
        name.iter().any(|part| NAMING.iter().chain(&COMMAND_FOLDERS).any(|naming| part == *naming))
            || name.file_name().is_some_and(|file| file.to_string_lossy().starts_with(char::is_uppercase));
    let content = store.content(Some(version).filter(|_| is_naming))?;
    let words = content.fields_with(|c| !c.is_ascii_alphanumeric()).filter(|word| word.len() == 40);
    Ok(words.filter_map(|word| word.to_str().ok()?.parse().ok()).filter(|id: &Oid| !id.is_zero()).collect())
}

fn children(object: &git2::Object<'_>) -> Vec<Oid> {
    if let Some(commit) = object.as_commit() {
        commit.parent_ids().chain([commit.tree_id()]).collect()
    } else if let Some(tree) = object.as_tree() {
        tree.iter().filter(|entry| entry.kind() != Some(ObjectType::Commit)).map(|entry| entry.id()).collect()
    } else {
        Vec::from_iter(object.as_tag().map(git2::Tag::target_id))
    }
}
