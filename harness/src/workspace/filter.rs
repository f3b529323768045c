//! Which files count as ignored: those that git ignores, and the caches of tools.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::error::LogFailure;
use crate::repository::{self, is_cache, lineage};

/// A larger ignore file is skipped: patterns take a hundred times their size in memory, and the agent can write
/// them.
const RULES_BYTES: u64 = 256 << 10;
/// A folder that holds one of these was made by a tool, whatever its name.
pub(super) const CACHE_MARKERS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];

/// The rules in the file `rules`, for the paths under `folder`.
pub(super) fn rules_in(folder: &Path, rules: &Path) -> Gitignore {
    let mut builder = GitignoreBuilder::new(folder);
    if rules.metadata().is_ok_and(|file| file.is_file() && file.len() <= RULES_BYTES) {
        // Like git, keep the valid lines and skip the others.
        if let Some(error) = builder.add(rules) {
            tracing::debug!(%error, "skipped some ignore rules");
        }
    }
    builder.build().or_log("to compile ignore rules").unwrap_or_else(Gitignore::empty)
}

/// The rules from outside the workspace, weakest first.
pub(super) fn outer_rules(root: &Path) -> Vec<Gitignore> {
    let folders = lineage(root);
    let top = folders.last().copied().unwrap_or(root);
    let mut rules = vec![GitignoreBuilder::new(top).build_global().0];
    rules.extend(repository::open(top).map(|git| rules_in(top, &git.commondir().join("info/exclude"))));
    rules.extend(folders.iter().skip(1).rev().map(|folder| rules_in(folder, &folder.join(".gitignore"))));
    // If the repository around the workspace ignores it, the workspace is treated as a plain folder.
    let ignored = folders.iter().any(|&folder| folder != top && is_ignored(&rules, folder, true));
    if ignored { Vec::new() } else { rules }
}

pub(super) fn is_ignored(rules: &[Gitignore], path: &Path, is_folder: bool) -> bool {
    let strongest =
        || rules.iter().rev().map(|rules| rules.matched(path, is_folder)).find(|found| !found.is_none());
    is_cache(path) || strongest().is_some_and(|found| found.is_ignore())
}
