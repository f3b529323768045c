//! What Bogie takes from the set-up of Claude Code and Codex CLI, and a record of what it leaves.

pub(crate) mod agents;
mod claude_settings;
mod codex_rules;
pub(crate) mod matching;
pub(crate) mod rule;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Settings;
use super::folders::{claude_folder, codex_folder};
use crate::error::{Error, Result};
use rule::ImportedRule;

/// Where an administrator's settings for Claude Code are.
const MANAGED: &str = "/etc/claude-code";
/// The most files that are read from one folder of agents, commands or rules.
pub(crate) const MOST_FILES: usize = 1000;

/// What became of a file of the user's set-up, or of a part of one.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ImportNote {
    /// Whether it is used.
    pub status: ImportStatus,
    /// The file.
    pub path: PathBuf,
    /// What was taken, or what was left and why.
    pub detail: String,
}

/// Whether a part of the user's set-up is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ImportStatus {
    /// It is used.
    Taken,
    /// It is left out on purpose. Only `bogie doctor` says so.
    Left,
    /// It is left out although the user would expect it to work, so each run warns of it.
    Problem,
}

impl ImportNote {
    pub(crate) fn taken(path: &Path, detail: impl Display) -> Self {
        Self { status: ImportStatus::Taken, path: path.into(), detail: detail.to_string() }
    }

    pub(crate) fn left(path: &Path, detail: impl Display) -> Self {
        Self { status: ImportStatus::Left, ..Self::taken(path, detail) }
    }

    /// A problem in `path`. `cause` may be an error that names the file itself.
    pub(crate) fn problem(path: &Path, cause: impl Display) -> Self {
        let cause = cause.to_string();
        let detail = match cause.strip_prefix(&format!("{}:", path.display())) {
            Some(rest) if rest.starts_with(' ') => rest.trim().into(),
            Some(numbered) => format!("line {numbered}"),
            None => cause,
        };
        Self { status: ImportStatus::Problem, ..Self::taken(path, detail) }
    }

    /// The warning that a run gives for this note, if it gives one.
    pub fn warning(&self) -> Option<String> {
        let (path, detail) = (self.path.display(), &self.detail);
        (self.status == ImportStatus::Problem).then(|| match detail.strip_prefix("line ") {
            Some(numbered) => format!("{path}:{numbered}"),
            None => format!("{path}: {detail}"),
        })
    }
}

/// The deny and ask rules of other tools, and the files that they came from.
#[derive(Clone, Default)]
pub(crate) struct ImportedRules {
    pub rules: Vec<ImportedRule>,
    pub files: Vec<PathBuf>,
    pub notes: Vec<ImportNote>,
}

impl ImportedRules {
    /// Reads the user's rules and those in `folders`, which are `workspace` and folders above it. It fails on a rule
    /// that cannot be understood, since the run would otherwise go without that guard.
    pub fn load(workspace: &Path, folders: &[&Path], settings: &Settings) -> Result<Self> {
        let mut found = Self::default();
        let (claude, codex) = (claude_folder(), codex_folder());
        let mut settings_files = Vec::new();
        let mut rule_folders = Vec::new();
        if settings.import.has_personal() {
            let managed = Path::new(MANAGED);
            let mut files = vec![managed.join("managed-settings.json")];
            files.extend(files_below(&managed.join("managed-settings.d"), "json"));
            settings_files.extend(files.into_iter().map(|file| (file, workspace)));
            settings_files.push((claude.join("settings.json"), &claude));
            rule_folders.push(codex.join("rules"));
        }
        for folder in folders {
            let own = CLAUDE_SETTINGS.map(|name| (folder.join(name), *folder));
            settings_files.extend(own.into_iter().filter(|(file, _)| *file != claude.join("settings.json")));
            rule_folders
                .extend(Some(folder.join(".codex")).filter(|own| *own != codex).map(|own| own.join("rules")));
        }
        let with_advice = |error: Error| {
            Error::refused(format!(
                "{error}\nBogie does not run without a rule that you asked for. Correct the file, or leave out all \
                 such rules with --set import.rules=false"
            ))
        };
        for (file, root) in settings_files.into_iter().filter(|(file, _)| file.is_file()) {
            let read = |notes: &mut _| claude_settings::read(&file, root, workspace, settings, notes);
            found.add(&file, settings, read).map_err(with_advice)?;
        }
        for file in rule_folders.iter().flat_map(|folder| files_below(folder, "rules")) {
            found.add(&file, settings, |notes| codex_rules::read(&file, notes)).map_err(with_advice)?;
        }
        Ok(found)
    }

    fn add(
        &mut self,
        file: &Path,
        settings: &Settings,
        read: impl FnOnce(&mut Vec<ImportNote>) -> Result<Vec<ImportedRule>>,
    ) -> Result<()> {
        if settings.import.rules == Some(false) {
            self.notes.push(ImportNote::left(file, "its rules, because `import.rules` is false"));
            return Ok(());
        }
        let rules = read(&mut self.notes)?;
        self.files.extend((!rules.is_empty()).then(|| file.into()));
        self.rules.extend(rules);
        Ok(())
    }
}

/// A repository's files of settings for Claude Code.
pub(crate) const CLAUDE_SETTINGS: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];

/// The files in and below `folder` that have this extension in any letter case, in order. There are at most
/// [`MOST_FILES`] and one more, by which a caller can tell that some were left out.
pub(crate) fn files_below(folder: &Path, extension: &str) -> Vec<PathBuf> {
    if !folder.is_dir() {
        return Vec::new();
    }
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false)
        .hidden(true)
        .follow_links(true)
        .max_depth(Some(8))
        .sort_by_file_name(Ord::cmp);
    // A link may lead to a folder of any size.
    let paths = walk.build().take(20 * MOST_FILES).flatten().map(ignore::DirEntry::into_path);
    let is_wanted = |path: &PathBuf| {
        path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension)) && path.is_file()
    };
    paths.filter(is_wanted).take(MOST_FILES + 1).collect()
}

/// The Markdown files in and below `folder`. If there are too many, `notes` gets a problem.
pub(crate) fn markdown_below(folder: &Path, notes: &mut Vec<ImportNote>) -> Vec<PathBuf> {
    let mut files = files_below(folder, "md");
    if files.len() > MOST_FILES {
        files.truncate(MOST_FILES);
        notes.push(ImportNote::problem(folder, format!("only its first {MOST_FILES} files are read")));
    }
    files
}

/// The line of `text` on which `part` first stands, or else 1.
pub(crate) fn line_of(text: &str, part: &str) -> usize {
    text[..text.find(part).unwrap_or(0)].matches('\n').count() + 1
}

/// Joins `names` for a note, each in backquotes.
pub(crate) fn quoted(names: impl IntoIterator<Item: Display>) -> String {
    Vec::from_iter(names.into_iter().map(|name| format!("`{name}`"))).join(", ")
}
