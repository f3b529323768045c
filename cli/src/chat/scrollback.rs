//! The chat's permanent output: the lines to print at the next frame, and long output that was folded.

use std::collections::VecDeque;
use std::ops::Range;

use super::screen::wrapped;
use crate::render::terminal::{ACCENT, BAD, FAINT, STRONG, counted, sanitize};

const MAX_FOLDS: usize = 50;
/// How many lines of a user's long message are shown before the rest is folded.
const MAX_MESSAGE_LINES: usize = 12;

#[derive(Default)]
pub struct Scrollback {
    pub width: usize,
    pub lines: Vec<String>,
    /// The heading and all lines of each folded block, the latest last.
    folds: VecDeque<(String, Vec<String>)>,
    is_in_status_lines: bool,
}

impl Scrollback {
    pub fn new(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    /// Adds styled lines. Untrusted text in them must have gone through [`sanitize`].
    pub fn add(&mut self, lines: impl IntoIterator<Item = String>) {
        let before = self.lines.len();
        self.lines.extend(lines);
        if self.lines.len() > before {
            self.is_in_status_lines = false;
        }
    }

    /// Adds an empty line, and then `lines`.
    pub fn block(&mut self, lines: impl IntoIterator<Item = String>) {
        self.add([String::new()].into_iter().chain(lines));
    }

    /// Adds styled status lines. Consecutive ones form one block, with no empty line between them.
    pub fn status_lines<'a>(&mut self, lines: impl Iterator<Item = &'a str>) {
        for line in lines {
            if !self.is_in_status_lines {
                self.lines.push(String::new());
                self.is_in_status_lines = true;
            }
            self.lines.extend(wrapped(line, self.width, "  ", "    "));
        }
    }

    pub fn notice(&mut self, text: &str) {
        self.block(wrapped(&sanitize(text), self.width, "  ", "  "));
    }

    pub fn error(&mut self, error: &dyn std::fmt::Display) {
        self.block(wrapped(&sanitize(&error.to_string()), self.width, &format!("{BAD}error:{BAD:#} "), "  "));
    }

    /// Adds a message of the user's.
    pub fn user_message(&mut self, text: &str) {
        let rows = wrapped(&sanitize(text.trim()), self.width - 2, "", "").into_iter().enumerate();
        let row = |(at, row)| {
            format!("{ACCENT}{}{ACCENT:#} {STRONG}{row}{STRONG:#}", if at == 0 { '>' } else { ' ' })
        };
        let rows: Vec<_> = rows.map(row).collect();
        self.block([]);
        match rows.len() > MAX_MESSAGE_LINES {
            true => self.fold("your message".into(), rows, 0..MAX_MESSAGE_LINES),
            false => self.add(rows),
        }
    }

    /// Adds the range `shown` of `lines`, each cut to a few rows, and keeps all of `lines` for
    /// [`unfold`](Self::unfold).
    pub fn fold(&mut self, heading: String, lines: Vec<String>, shown: Range<usize>) {
        // Never hide a single line: the note that replaces it would take as much room.
        let shown = if lines.len() - shown.len() == 1 { 0..lines.len() } else { shown };
        let hidden = lines.len() - shown.len();
        let width = self.width;
        let most = self.width * 3;
        let is_cut = lines[shown.clone()].iter().any(|line| textwrap::core::display_width(line) > most);
        let cut = |line: &String| match textwrap::core::display_width(line) > most {
            true => wrapped(line, most - 2, "", "").swap_remove(0) + " …",
            false => line.clone(),
        };
        let what = if shown.is_empty() { "line" } else { "more line" };
        let note =
            || (hidden > 0).then(|| format!("    {FAINT}… {} (Ctrl-O){FAINT:#}", counted(hidden, what)));
        let (before, after) = if shown.start > 0 { (note(), None) } else { (None, note()) };
        self.add(
            before
                .into_iter()
                .chain(lines[shown].iter().flat_map(|line| wrapped(&cut(line), width, "", "    ")))
                .chain(after),
        );
        if hidden > 0 || is_cut {
            self.folds.push_back((heading, lines));
            self.folds.drain(..self.folds.len().saturating_sub(MAX_FOLDS));
        }
    }

    /// Prints the latest folded block in full, and forgets it.
    pub fn unfold(&mut self) {
        match self.folds.pop_back() {
            Some((heading, lines)) => self.block(format!("▾ {heading}").lines().map(Into::into).chain(lines)),
            None => self.notice("Nothing is folded."),
        }
    }
}
