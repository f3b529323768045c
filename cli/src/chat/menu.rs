//! Completes a command, its argument or an `@file` as it is typed.

use std::collections::HashMap;
use std::path::Path;

use bogie_harness::{Flows, History, Home, Launch};
use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher};

use super::commands::COMMANDS;
use crate::conversation::Mode;
use crate::render::terminal::{ACCENT, FAINT, one_line};

const ROWS: usize = 8;
const MOST_FILES: usize = 50_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Command,
    File,
    Run,
    Flow,
    Role,
    Mode,
}

/// What is put in, and what is said of it.
#[derive(Clone)]
struct Entry(String, String);

impl AsRef<str> for Entry {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// Where entries come from.
pub struct Sources<'a> {
    pub home: &'a Home,
    pub workspace: &'a Path,
    pub roles: &'a [String],
}

#[derive(Default)]
pub struct Menu {
    known: HashMap<Kind, Vec<Entry>>,
    entries: Vec<Entry>,
    chosen: usize,
    /// The word that an entry would replace.
    word: String,
}

impl Menu {
    /// `line` is the text before the caret.
    pub fn update(&mut self, (line, is_first): (String, bool), sources: &Sources<'_>) {
        let (before, word) = line.split_at(line.rfind(' ').map_or(0, |space| space + 1));
        let kind = match before.trim_end() {
            _ if word.starts_with('@') => Kind::File,
            _ if !is_first => return self.close(),
            "" if word.starts_with('/') && before.is_empty() => Kind::Command,
            "/resume" => Kind::Run,
            "/flow" => Kind::Flow,
            "/role" => Kind::Role,
            "/mode" => Kind::Mode,
            _ => return self.close(),
        };
        let all = self.known.entry(kind).or_insert_with(|| entries(kind, sources)).iter();
        self.entries = match kind {
            Kind::File => {
                let pattern =
                    Pattern::new(&word[1..], CaseMatching::Smart, Normalization::Smart, AtomKind::Fuzzy);
                let found = pattern.match_list(all, &mut Matcher::new(Config::DEFAULT.match_paths()));
                found.into_iter().take(ROWS * 10).map(|(entry, _)| entry.clone()).collect()
            }
            _ => all.filter(|entry| entry.0.starts_with(&word.to_lowercase())).cloned().collect(),
        };
        (self.chosen, self.word) =
            (self.entries.iter().position(|entry| entry.0 == word).unwrap_or(0), word.into());
    }

    pub fn close(&mut self) {
        self.entries.clear();
    }

    pub fn is_open(&self) -> bool {
        !self.entries.is_empty()
    }

    /// Whether choosing would change nothing.
    pub fn is_typed_out(&self) -> bool {
        self.entries.get(self.chosen).is_none_or(|entry| entry.0 == self.word)
    }

    pub fn step(&mut self, down: bool) {
        self.chosen = (self.chosen + if down { 1 } else { self.entries.len() - 1 }) % self.entries.len();
    }

    /// How many characters to take back, and what to put in their place.
    pub fn choice(&self) -> Option<(usize, String)> {
        self.entries.get(self.chosen).map(|entry| (self.word.chars().count(), format!("{} ", entry.0)))
    }

    pub fn rows(&self, width: usize) -> Vec<String> {
        let shown =
            || self.entries.iter().enumerate().skip((self.chosen + 1).saturating_sub(ROWS)).take(ROWS);
        let column = shown().map(|(_, entry)| entry.0.chars().count()).max().unwrap_or(0).min(width - 2);
        let row = |(at, Entry(text, about)): (usize, &Entry)| {
            let (style, mark) =
                if at == self.chosen { (ACCENT, '›') } else { (anstyle::Style::new(), ' ') };
            let about = one_line(about, width.saturating_sub(column + 4).max(2));
            format!("{style}{mark} {:column$}{style:#}  {FAINT}{about}{FAINT:#}", one_line(text, width - 2))
        };
        shown().map(row).collect()
    }
}

fn entries(kind: Kind, Sources { home, workspace, roles }: &Sources<'_>) -> Vec<Entry> {
    let bare = |name: String| Entry(name, String::new());
    match kind {
        Kind::Command => {
            COMMANDS.iter().map(|(name, _, about)| Entry(format!("/{name}"), (*about).into())).collect()
        }
        Kind::Mode => Mode::ALL.iter().map(|mode| Entry(mode.name().into(), mode.meaning().into())).collect(),
        Kind::Role => roles.iter().cloned().map(bare).collect(),
        Kind::Flow => {
            let mut launch = Launch::default();
            launch.workspace = Some(workspace.into());
            Flows::new(home, &launch)
                .map(|flows| flows.names())
                .unwrap_or_default()
                .into_iter()
                .map(bare)
                .collect()
        }
        Kind::Run => {
            let mut runs: Vec<_> = History::list(home).into_iter().flatten().collect();
            runs.sort_by_key(|run| run.workspace != *workspace);
            runs.into_iter().map(|run| Entry(run.id, format!("{:<11} {}", run.status, run.task))).collect()
        }
        Kind::File => {
            let mut walk = ignore::WalkBuilder::new(workspace);
            walk.hidden(false).require_git(false).filter_entry(|entry| entry.file_name() != ".git");
            let entries = walk.sort_by_file_name(Ord::cmp).build().flatten().skip(1).take(MOST_FILES);
            entries
                .filter_map(|entry| {
                    Some(bare(format!("@{}", entry.path().strip_prefix(workspace).ok()?.to_str()?)))
                })
                .collect()
        }
    }
}
