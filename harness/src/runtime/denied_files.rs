//! The files that imported deny rules have the kernel hide or protect, so that no program gets past such a rule.
//!
//! Two kinds of file are left to the `policy` rail alone. People deny `node_modules` and lock files only to save the
//! model's tokens, and builds need those. And git would take a tracked file that is hidden for deleted, while
//! `git show` could still read it.

use std::path::{Path, PathBuf};

use bogie_rail::Decision;
use lazy_regex::regex_is_match;

use crate::config::import::rule::{ImportedRule, PathPattern, Target};
use crate::repository::{self, is_cache, top_of};

/// Each path takes a mount in each sandbox.
pub(super) const MOST_PATHS: usize = 1000;

/// Absolute paths that exist when the run starts.
#[derive(Default)]
pub(crate) struct DeniedFiles {
    pub hidden: Vec<PathBuf>,
    pub protected: Vec<PathBuf>,
    /// The files that a rule denies reading, and that are not hidden because git tracks them.
    pub tracked: Vec<PathBuf>,
}

impl DeniedFiles {
    pub(super) fn find(rules: &[ImportedRule], workspace: &Path) -> Self {
        let (mut unreadable, mut unwritable) = (Vec::new(), Vec::new());
        for rule in rules.iter().filter(|rule| rule.decision == Decision::Deny) {
            match &rule.target {
                Target::Read(patterns) => unreadable.extend(patterns),
                Target::Edit(patterns) => unwritable.extend(patterns),
                _ => {}
            }
        }
        let mut found = Self::default();
        if unreadable.is_empty() && unwritable.is_empty() {
            return found;
        }
        let top = top_of(workspace);
        found.hidden.extend(unreadable.iter().filter_map(|pattern| outside_path(pattern, top)));
        let index = repository::open(top).and_then(|git| git.index()).ok();
        let is_tracked = |path: &Path, is_folder: bool| {
            let (Some(index), Ok(inner)) = (&index, path.strip_prefix(top)) else { return false };
            if is_folder {
                index.find_prefix(inner.join("")).is_ok()
            } else {
                index.get_path(inner, 0).is_some()
            }
        };
        let covers = |patterns: &[&PathPattern], path: &Path| {
            !workspace.starts_with(path) && patterns.iter().any(|pattern| pattern.covers(path))
        };
        let mut walk = walkdir::WalkDir::new(top).min_depth(1).sort_by_file_name().into_iter();
        while let Some(entry) =
            walk.next().filter(|_| found.hidden.len() + found.protected.len() < MOST_PATHS)
        {
            let Ok(entry) = entry else { continue };
            let (path, is_folder) = (entry.path(), entry.file_type().is_dir());
            let name = entry.file_name().to_string_lossy();
            let is_settled = if is_made_by_tools(path, &name, is_folder) {
                true
            } else if covers(&unreadable, path) && !is_tracked(path, is_folder) {
                found.hidden.push(path.into());
                true
            } else {
                found.tracked.extend((!is_folder && covers(&unreadable, path)).then(|| path.into()));
                let is_new = found.protected.last().is_none_or(|last| !path.starts_with(last));
                if is_new && path.starts_with(workspace) && covers(&unwritable, path) {
                    found.protected.push(path.into());
                }
                false
            };
            if is_settled && is_folder {
                walk.skip_current_dir();
            }
        }
        found
    }
}

/// Whether package managers, builds or git read and write this path in their ordinary work.
fn is_made_by_tools(path: &Path, name: &str, is_folder: bool) -> bool {
    let is_output = regex_is_match!(
        r"^(\.git|\.?venv|vendor|target|dist|build|out|coverage|\.next|\.nuxt|\.turbo|\.cache)$",
        name
    );
    let is_lock = regex_is_match!(r"\.lockb?$|-lock\.(json|yaml)$|^go\.sum$|^\.git$", name);
    is_cache(path) || if is_folder { is_output } else { is_lock }
}

/// The one path outside the repository that `pattern` names, unless programs need it. The home folder is hidden already,
/// apart from its toolchains.
fn outside_path(pattern: &PathPattern, top: &Path) -> Option<PathBuf> {
    let literal = pattern.line.strip_prefix('/').filter(|line| !line.contains(['*', '?', '[', '{', '\\']))?;
    let path = pattern.root.join(literal).canonicalize().ok()?;
    let is_system = regex_is_match!(
        r"^/((bin|dev|lib\w*|nix|proc|sbin|sys|usr)(/|$)|(etc|opt|run|tmp|var|home)$|etc/(passwd|group|hosts|ssl)$)",
        path.to_str()?
    );
    let is_home = std::env::home_dir().is_some_and(|home| path.starts_with(home));
    (!is_system && !is_home && !path.starts_with(top) && !top.starts_with(&path)).then_some(path)
}
