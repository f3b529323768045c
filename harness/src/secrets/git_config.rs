//! Reads git's settings, which commands must be able to read although they may hold a token.

use std::path::Path;

use super::env_file::Assignment;
use crate::repository;

/// The settings that git uses in `workspace`, each under the last part of its name.
pub(super) fn assignments(workspace: &Path) -> Vec<Assignment> {
    let git = repository::open(repository::top_of(workspace));
    let Ok(config) = git.and_then(|git| git.config()).or_else(|_| git2::Config::open_default()) else {
        return Vec::new();
    };
    let mut assignments = Vec::new();
    let read = |entry: &git2::ConfigEntry<'_>| {
        let name = String::from_utf8_lossy(entry.name_bytes());
        // A signing key is only named there, and the name is public.
        if let Some(name) = name.rsplit('.').next().filter(|name| *name != "signingkey" && entry.has_value())
        {
            let value = String::from_utf8_lossy(entry.value_bytes()).into();
            assignments.push(Assignment { name: name.into(), value });
        }
    };
    _ = config.entries(None).and_then(|entries| entries.for_each(read));
    assignments
}
