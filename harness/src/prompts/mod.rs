//! The Markdown files that users write for a model: instructions, skills and slash commands.

pub(crate) mod commands;
pub(crate) mod instruction_section;
pub(crate) mod instructions;
mod markdown;
pub(crate) mod skills;
mod template;

use std::path::{Path, PathBuf};

use bogie_rail::Environment;

/// What lies directly in `folder` as the agent sees it, in order.
fn entries(environment: &dyn Environment, folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(environment.outside_path(folder)).into_iter().flatten().flatten();
    let mut entries = Vec::from_iter(entries.map(|entry| folder.join(entry.file_name())));
    entries.sort();
    entries
}

/// The one of `entries` that is called `name`, in any letter case.
fn named(entries: &[PathBuf], name: &str) -> Option<PathBuf> {
    entries.iter().find(|entry| entry.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))).cloned()
}
