//! Finds the parts of a Git repository that decide what Git executes.

use std::fs;
use std::path::{Path, PathBuf};

/// The repository that a workspace lies in.
pub(super) struct Repository {
    /// The `.git` entry: a folder, or a file that points to one.
    entry: PathBuf,
    /// The folder of this working tree.
    pub own: PathBuf,
    /// The folder with the objects, hooks and configuration.
    pub common: PathBuf,
}

impl Repository {
    pub(super) fn around(workspace: &Path) -> Option<Self> {
        let entry = workspace.ancestors().map(|folder| folder.join(".git")).find(|entry| entry.exists())?;
        let own = if entry.is_dir() { entry.canonicalize().ok()? } else { follow(&entry, "gitdir:")? };
        // Only the layout that Git makes is trusted. Otherwise a planted `commondir` could name any folder.
        let common = follow(&own.join("commondir"), "")
            .filter(|common| own.parent() == Some(&common.join("worktrees")))
            .unwrap_or_else(|| own.clone());
        Some(Self { entry, own, common })
    }

    /// The top of the working tree.
    pub(super) fn top(&self) -> &Path {
        self.entry.parent().unwrap_or(&self.entry)
    }

    /// Whether the repository points back to the working tree.
    ///
    /// An earlier command could have planted a `.git` file, so that file alone grants no access.
    pub(super) fn points_back(&self) -> bool {
        let linked = || follow(&self.own.join("gitdir"), "").is_some_and(|back| back == self.entry);
        let submodule =
            || follow(&self.own.join("config"), "worktree =").is_some_and(|back| back == self.top());
        self.common == self.entry || linked() || submodule()
    }

    /// The paths that must not change, whether or not they exist.
    pub(super) fn control_files(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        if self.entry.is_file() {
            paths.push(self.entry.clone());
        }
        collect(&self.common, &mut paths);
        paths
    }
}

/// Whether creating this file would make Git read its settings from somewhere else.
pub(super) fn redirects(path: &Path) -> bool {
    if path.ends_with("config.worktree") {
        // Git ignores the file unless the shared configuration, which is protected, turns it on.
        let configs =
            path.ancestors().skip(1).take(3).filter_map(|dir| fs::read_to_string(dir.join("config")).ok());
        return configs.map(|text| text.to_lowercase()).any(|text| text.contains("worktreeconfig"));
    }
    path.ends_with("commondir")
}

fn collect(repository: &Path, paths: &mut Vec<PathBuf>) {
    paths.extend(["hooks", "config", "config.worktree", "commondir"].map(|name| repository.join(name)));
    // A worktree with no `commondir` is being made or removed. It is skipped, so that the files that Git then
    // creates in it are not deleted as if a command had planted them.
    for worktree in folders(&repository.join("worktrees")).iter().filter(|it| it.join("commondir").exists()) {
        paths.extend(["commondir", "gitdir", "config.worktree"].map(|name| worktree.join(name)));
    }
    // A submodule's name may contain slashes, so its repository can lie at any depth.
    let mut pending = folders(&repository.join("modules"));
    while let Some(folder) = pending.pop() {
        if folder.join("HEAD").is_file() {
            collect(&folder, paths);
        } else {
            pending.extend(folders(&folder));
        }
    }
}

fn folders(parent: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}

/// Resolves the path that follows `prefix` on a line of `file`.
fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = file.is_file().then(|| fs::read_to_string(file))?.ok()?;
    let target = text.lines().find_map(|line| line.trim().strip_prefix(prefix))?;
    file.parent()?.join(target.trim()).canonicalize().ok()
}
