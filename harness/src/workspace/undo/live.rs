//! Keeps an undo away from files that another program is still writing, such as a live database.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::UndoPlan;

/// The endings of the files that make up one SQLite database.
const DATABASE_PARTS: [&str; 4] = ["-wal", "-shm", "-journal", ""];

impl UndoPlan {
    /// Leaves the files in `root` that are open for writing, and each whole database of which any file is left or has
    /// changed since.
    pub(super) fn leave_live_files(&mut self, root: &Path) {
        let open = open_for_writing(root);
        let mut live = Vec::new();
        for path in self.paths() {
            let parts = database_parts(path);
            let is_touched =
                |part: &PathBuf| self.changed_since.contains(part) || self.left.contains_key(part);
            if let Some(writer) = parts.iter().find_map(|part| open.get(part)) {
                live.push((path.to_owned(), format!("process {writer} has it open for writing")));
            } else if let Some(part) = parts.iter().find(|part| *part != path && is_touched(part)) {
                live.push((
                    path.to_owned(),
                    format!("it belongs with {}, which has changed since", part.display()),
                ));
            }
        }
        self.left.extend(live);
    }
}

/// `path`, and the other files of the database if it is part of one.
fn database_parts(path: &Path) -> Vec<PathBuf> {
    let main =
        path.to_str().and_then(|path| DATABASE_PARTS.iter().find_map(|ending| path.strip_suffix(ending)));
    match main {
        Some(main) => DATABASE_PARTS.iter().map(|ending| format!("{main}{ending}").into()).collect(),
        None => vec![path.into()],
    }
}

/// The files in `root` that another process has open for writing, each with the id of that process.
fn open_for_writing(root: &Path) -> HashMap<PathBuf, u32> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let processes =
        entries("/proc".as_ref()).filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let mut open = HashMap::new();
    for process in processes.filter(|process| *process != std::process::id()) {
        for descriptor in entries(format!("/proc/{process}/fd").as_ref()) {
            // The mode of the link shows how the file was opened.
            if descriptor.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
                && let Ok(target) = descriptor.path().read_link()
                && let Ok(inner) = target.strip_prefix(root)
            {
                open.insert(inner.into(), process);
            }
        }
    }
    open
}
