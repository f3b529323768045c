//! Completes a command, its argument or an `@file` as it is typed.

use std::collections::HashMap;
use std::path::Path;

use bogie_harness::{Flows, History, Home, Launch};
use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher};

use super::editor::LinePrefix;
use crate::conversation::PermissionMode;
use crate::conversation::commands::SlashCommand;
use crate::render::terminal::{ACCENT, FAINT, one_line};

const ROWS: usize = 8;
const MAX_FILES: usize = 50_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum CompletionKind {
    Command,
    File,
    Run,
    Flow,
    Role,
    Mode,
}

/// One line of the menu.
#[derive(Clone)]
struct Completion {
    /// What choosing it inserts.
    text: String,
    about: String,
}

impl AsRef<str> for Completion {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

/// The data that completions are drawn from.
pub struct CompletionSources<'a> {
    pub home: &'a Home,
    pub workspace: &'a Path,
    pub roles: &'a [String],
    pub commands: &'a [SlashCommand<'a>],
}

#[derive(Default)]
pub struct CompletionMenu {
    cache: HashMap<CompletionKind, Vec<Completion>>,
    entries: Vec<Completion>,
    chosen: usize,
    /// The word that an entry would replace.
    word: String,
}

impl CompletionMenu {
    /// Lists the completions of the word that ends at the caret.
    pub fn update(
        &mut self,
        LinePrefix { text: line, is_first_line }: LinePrefix,
        sources: &CompletionSources<'_>,
    ) {
        let (before, word) = line.split_at(line.rfind(' ').map_or(0, |space| space + 1));
        let kind = match before.trim_end() {
            _ if word.starts_with('@') => CompletionKind::File,
            _ if !is_first_line => return self.close(),
            "" if word.starts_with('/') && before.is_empty() => CompletionKind::Command,
            "/resume" => CompletionKind::Run,
            "/flow" => CompletionKind::Flow,
            "/role" => CompletionKind::Role,
            "/mode" => CompletionKind::Mode,
            _ => return self.close(),
        };
        let all = self.cache.entry(kind).or_insert_with(|| entries(kind, sources)).iter();
        self.entries = match kind {
            CompletionKind::File => {
                let pattern =
                    Pattern::new(&word[1..], CaseMatching::Smart, Normalization::Smart, AtomKind::Fuzzy);
                let found = pattern.match_list(all, &mut Matcher::new(Config::DEFAULT.match_paths()));
                found.into_iter().take(ROWS * 10).map(|(entry, _)| entry.clone()).collect()
            }
            _ => all.filter(|entry| entry.text.starts_with(&word.to_lowercase())).cloned().collect(),
        };
        self.chosen = self.entries.iter().position(|entry| entry.text == word).unwrap_or(0);
        self.word = word.into();
    }

    pub fn close(&mut self) {
        self.entries.clear();
    }

    pub fn is_open(&self) -> bool {
        !self.entries.is_empty()
    }

    /// True if no completion is selected, or the selected one equals the typed word.
    pub fn is_selection_typed(&self) -> bool {
        self.entries.get(self.chosen).is_none_or(|entry| entry.text == self.word)
    }

    pub fn step(&mut self, down: bool) {
        self.chosen = (self.chosen + if down { 1 } else { self.entries.len() - 1 }) % self.entries.len();
    }

    /// Returns how many characters the selected completion replaces, and its text.
    pub fn choice(&self) -> Option<(usize, String)> {
        self.entries.get(self.chosen).map(|entry| (self.word.chars().count(), format!("{} ", entry.text)))
    }

    pub fn rows(&self, width: usize) -> Vec<String> {
        let shown =
            || self.entries.iter().enumerate().skip((self.chosen + 1).saturating_sub(ROWS)).take(ROWS);
        let column = shown().map(|(_, entry)| entry.text.chars().count()).max().unwrap_or(0).min(width - 2);
        let row = |(at, Completion { text, about }): (usize, &Completion)| {
            let (style, mark) =
                if at == self.chosen { (ACCENT, '›') } else { (anstyle::Style::new(), ' ') };
            let about = one_line(about, width.saturating_sub(column + 4).max(2));
            format!("{style}{mark} {:column$}{style:#}  {FAINT}{about}{FAINT:#}", one_line(text, width - 2))
        };
        shown().map(row).collect()
    }
}

fn entries(
    kind: CompletionKind,
    CompletionSources { home, workspace, roles, commands }: &CompletionSources<'_>,
) -> Vec<Completion> {
    let bare = |name: String| Completion { text: name, about: String::new() };
    match kind {
        CompletionKind::Command => commands
            .iter()
            .map(|command| Completion { text: format!("/{}", command.name), about: command.about.into() })
            .collect(),
        CompletionKind::Mode => PermissionMode::ALL
            .iter()
            .map(|mode| Completion { text: mode.name().into(), about: mode.description().into() })
            .collect(),
        CompletionKind::Role => roles.iter().cloned().map(bare).collect(),
        CompletionKind::Flow => {
            let mut launch = Launch::default();
            launch.workspace = Some(workspace.into());
            Flows::new(home, &launch)
                .map(|flows| flows.names())
                .unwrap_or_default()
                .into_iter()
                .map(bare)
                .collect()
        }
        CompletionKind::Run => {
            let mut runs: Vec<_> = History::list(home)
                .into_iter()
                .filter_map(|run| {
                    run.inspect_err(|error| tracing::warn!(%error, "leaving a run out of the list")).ok()
                })
                .collect();
            runs.sort_by_key(|run| run.origin != *workspace);
            runs.into_iter()
                .map(|run| Completion { text: run.id, about: format!("{:<11} {}", run.status, run.task) })
                .collect()
        }
        CompletionKind::File => {
            let mut walk = ignore::WalkBuilder::new(workspace);
            walk.hidden(false).require_git(false).filter_entry(|entry| entry.file_name() != ".git");
            let entries = walk.sort_by_file_name(Ord::cmp).build().flatten().skip(1).take(MAX_FILES);
            entries
                .filter_map(|entry| {
                    Some(bare(format!("@{}", entry.path().strip_prefix(workspace).ok()?.to_str()?)))
                })
                .collect()
        }
    }
}
