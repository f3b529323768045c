//! Where the user's skills, lessons and set-up for other agents are. Both the sandbox's rules and rails need to know.

use std::path::{Path, PathBuf};

use super::Settings;
use crate::error::{Error, Result};

/// Where skills are, below a repository's folder.
pub(crate) const SKILL_FOLDERS: [&str; 3] = [".agents/skills", ".claude/skills", ".codex/skills"];

/// The folder of the user's own files for Claude Code.
pub(crate) fn claude_folder() -> PathBuf {
    in_home(".claude", "CLAUDE_CONFIG_DIR")
}

/// The folder of the user's own files for Codex CLI.
pub(crate) fn codex_folder() -> PathBuf {
    in_home(".codex", "CODEX_HOME")
}

/// The folder `name` in the user's home, unless `variable` moves it.
fn in_home(name: &str, variable: &str) -> PathBuf {
    let moved = std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    // Without a home, the path must not become one in the current folder.
    moved.unwrap_or_else(|| std::env::home_dir().unwrap_or("/nonexistent".into()).join(name))
}

/// The user's own folders of skills. Of two skills with one name, that in the earlier folder wins.
pub(crate) fn user_skill_folders(config_folder: &Path) -> Vec<PathBuf> {
    let shared = std::env::home_dir().map(|home| home.join(".agents"));
    let parents = [config_folder.into()].into_iter().chain(shared).chain([claude_folder(), codex_folder()]);
    parents.map(|parent: PathBuf| parent.join("skills")).filter(|folder| folder.is_dir()).collect()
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
