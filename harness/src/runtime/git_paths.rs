//! The files and folders that Git's configuration names for a workspace.

use std::env;
use std::path::{Component, Path, PathBuf};

use git2::Config;

use crate::repository::{self, top_of};

/// Git's own limit on includes within includes. It also limits submodules within submodules here.
const MAX_DEPTH: usize = 10;

/// Keys of the user's configuration that name something for Git to read.
const PATH_KEYS: [&str; 5] =
    ["core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir"];

/// The hooks that Git runs on a developer's machine.
const HOOKS: [&str; 18] = [
    "applypatch-msg",
    "pre-applypatch",
    "post-applypatch",
    "pre-commit",
    "pre-merge-commit",
    "prepare-commit-msg",
    "commit-msg",
    "post-commit",
    "pre-rebase",
    "post-checkout",
    "post-merge",
    "pre-push",
    "reference-transaction",
    "pre-auto-gc",
    "post-rewrite",
    "sendemail-validate",
    "fsmonitor-watchman",
    "post-index-change",
];

/// Absolute paths, which need not exist. An include counts whatever its condition, since a checkout can change that.
#[derive(Debug, Default)]
pub(crate) struct GitPaths {
    /// The folders that `core.hooksPath` names, for the repository and its submodules.
    pub hook_folders: Vec<PathBuf>,
    /// The user's configuration files and all that any configuration includes. If the hooks lie at the top of the
    /// working tree, which cannot be read-only, each of them is listed here too.
    pub control_files: Vec<PathBuf>,
    /// What the user's own configuration needs to be readable. A repository's has no say: an agent may have written it.
    pub user_files: Vec<PathBuf>,
}

impl GitPaths {
    pub fn of(workspace: &Path) -> Self {
        let mut paths = Self::default();
        let mut hooks = Vec::new();
        for file in user_configs() {
            paths.read(&file, true, 0, &mut hooks);
        }
        paths.add_repository(workspace, &hooks, 0);
        for list in [&mut paths.hook_folders, &mut paths.control_files, &mut paths.user_files] {
            list.sort();
            list.dedup();
        }
        paths
    }

    fn add_repository(&mut self, folder: &Path, user_hooks: &[PathBuf], depth: usize) {
        let Ok(repository) = repository::open(top_of(folder)) else { return };
        let top = repository.workdir().unwrap_or(repository.path());
        let mut hooks = user_hooks.to_vec();
        for file in [repository.commondir().join("config"), repository.path().join("config.worktree")] {
            self.read(&file, false, 0, &mut hooks);
        }
        for hooks in hooks.iter().map(|path| top.join(path).components().collect::<PathBuf>()) {
            match folder.starts_with(&hooks) {
                true => self.control_files.extend(HOOKS.map(|name| hooks.join(name))),
                false => self.hook_folders.push(hooks),
            }
        }
        for (key, path) in entries(&top.join(".gitmodules")) {
            let is_below = path.components().all(|part| matches!(part, Component::Normal(_)));
            let submodule = top.join(path);
            let is_real = || submodule.canonicalize().is_ok_and(|real| real == submodule);
            if key.ends_with(".path")
                && is_below
                && depth < MAX_DEPTH
                && submodule.join(".git").exists()
                && is_real()
            {
                self.add_repository(&submodule, user_hooks, depth + 1);
            }
        }
    }

    /// Reads one configuration file and those that it includes. Adds each `core.hooksPath` to `hooks`.
    fn read(&mut self, file: &Path, is_users: bool, depth: usize, hooks: &mut Vec<PathBuf>) {
        if is_users || depth > 0 {
            self.control_files.push(file.into());
        }
        if is_users {
            self.user_files.push(file.into());
        }
        for (key, path) in entries(file) {
            let is_include =
                key == "include.path" || (key.starts_with("includeif.") && key.ends_with(".path"));
            if is_include && depth < MAX_DEPTH {
                self.read(&file.with_file_name("").join(&path), is_users, depth + 1, hooks);
            } else if is_users && path.is_absolute() && PATH_KEYS.contains(&key.as_str()) {
                self.user_files.push(path.clone());
            }
            if key == "core.hookspath" {
                hooks.push(path);
            }
        }
    }
}

fn user_configs() -> Vec<PathBuf> {
    let named = |variable| env::var_os(variable).map(PathBuf::from);
    let home = env::home_dir().unwrap_or_default();
    let config = named("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    let mut files = vec![named("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into())];
    match named("GIT_CONFIG_GLOBAL") {
        Some(file) => files.push(file),
        None => files.extend([config.join("git/config"), home.join(".gitconfig")]),
    }
    files.retain(|file| file.is_absolute());
    files
}

/// The keys that `file` itself sets, each with its value read as a path.
fn entries(file: &Path) -> Vec<(String, PathBuf)> {
    let mut found = Vec::new();
    let Some(Ok(config)) = file.is_file().then(|| Config::open(file)) else { return found };
    let Ok(mut entries) = config.entries(None) else { return found };
    while let Some(Ok(entry)) = entries.next() {
        if entry.include_depth() > 0 || !entry.has_value() || entry.value_bytes().is_empty() {
            continue;
        }
        let value = PathBuf::from(&*String::from_utf8_lossy(entry.value_bytes()));
        let path = match (value.strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => value,
        };
        found.push((String::from_utf8_lossy(entry.name_bytes()).into_owned(), path));
    }
    found
}
