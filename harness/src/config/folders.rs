//! Where the user's skills and lessons are. Both the sandbox's rules and rails need to know.

use std::path::{Path, PathBuf};

use super::Settings;
use crate::error::{Error, Result};

/// Where skills are, below a repository's folder or the user's home.
pub(crate) const SKILL_FOLDERS: [&str; 2] = [".agents/skills", ".claude/skills"];

/// The user's own folders of skills. Of two skills with one name, that in the earlier folder wins.
pub(crate) fn user_skill_folders(config_folder: &Path) -> Vec<PathBuf> {
    let shared =
        std::env::home_dir().into_iter().flat_map(|home| SKILL_FOLDERS.map(|folder| home.join(folder)));
    [config_folder.join("skills")].into_iter().chain(shared).filter(|folder| folder.is_dir()).collect()
}

/// The file that lessons are kept in, given the `store` that the user named, if any.
pub(crate) fn lessons_file(store: Option<&Path>, data_folder: &Path) -> PathBuf {
    store.map_or_else(|| data_folder.join("reflections.db"), Into::into)
}

/// Refuses a store of lessons that cannot be made, or that an agent in `workspace` could write to.
pub(crate) fn check_lessons_file(settings: &Settings, workspace: &Path) -> Result<()> {
    let Some(file) = &settings.reflections.store else { return Ok(()) };
    let folder = file.parent().and_then(|folder| folder.canonicalize().ok()).filter(|_| !file.is_dir());
    let folder =
        folder.ok_or("a store of lessons is a file in a folder that exists").map_err(Error::in_file(file))?;
    let writable = settings.sandbox.allow_write.iter().filter_map(|path| path.canonicalize().ok());
    match writable.chain([workspace.into()]).find(|place| folder.starts_with(place)) {
        Some(place) => Err(Error::in_file(file)(format!(
            "a store of lessons must be where agents cannot write, and they can in {}; move it, or name another \
             repository with -C",
            place.display()
        ))),
        None => Ok(()),
    }
}
