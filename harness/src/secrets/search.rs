//! Finds the env files of a workspace, at a cost that does not grow with the repository.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use super::env_file::is_env_file;
use crate::repository::{is_cache, lineage};

const DEPTH: usize = 3;
const MOST_FOLDERS: usize = 100;
const MOST_ENTRIES: usize = 2_000;
/// Folders of dependencies and build products.
const SKIPPED: &[&str] = &[".git", ".venv", "venv", "target", "vendor", "dist", "build", ".next"];
/// These are looked for by name, so that they are found in a folder that is too large to list.
const USUAL_NAMES: &[&str] = &[".env", ".env.local", ".envrc"];

/// The paths at which `workspace` has an env file, or may get one. The nearest come first.
pub(super) fn env_files(workspace: &Path) -> Vec<PathBuf> {
    let lineage = lineage(workspace);
    let usual = lineage.iter().flat_map(|folder| USUAL_NAMES.iter().map(|name| folder.join(name)));
    let mut files: Vec<_> = usual.collect();
    let mut seen: HashSet<_> =
        files.iter().cloned().chain(lineage.iter().map(|&folder| folder.into())).collect();
    let mut folders: VecDeque<_> = lineage.iter().map(|&folder| (folder.to_owned(), 0)).collect();
    let mut entries_left = MOST_ENTRIES;
    for _ in 0..MOST_FOLDERS {
        let Some((folder, depth)) = folders.pop_front() else { break };
        // One huge folder must not use up the search.
        for entry in folder.read_dir().into_iter().flatten().flatten().take(entries_left.div_ceil(2)) {
            entries_left -= 1;
            let name = PathBuf::from(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let is_skipped = is_cache(&name) || SKIPPED.iter().any(|skipped| name == Path::new(skipped));
                if depth < DEPTH && !is_skipped && seen.insert(entry.path()) {
                    folders.push_back((entry.path(), depth + 1));
                }
            } else if is_env_file(&name) && seen.insert(entry.path()) {
                files.push(entry.path());
            }
        }
    }
    files
}

/// The paths of env files that a command with these `arguments` may name, if it runs in `folder`.
pub(crate) fn env_files_named(folder: &Path, arguments: &[String]) -> Vec<PathBuf> {
    let is_separator = |c: char| c.is_whitespace() || "\"'`;|&<>()=,".contains(c);
    let words = arguments.iter().flat_map(|argument| argument.split(is_separator));
    let paths = words.filter(|word| word.contains(".env")).map(Path::new).filter(|path| is_env_file(path));
    paths.map(|path| folder.join(path)).collect()
}
