//! The lines on their way to the scrollback, and those that were folded away.

use std::collections::VecDeque;
use std::ops::Range;

use super::screen::wrapped;
use crate::render::terminal::{ACCENT, BAD, FAINT, STRONG, counted, plain};

const FOLDS_KEPT: usize = 50;
/// Of a long message, this many lines are repeated.
const SAID_LINES: usize = 12;

#[derive(Default)]
pub struct Page {
    pub width: usize,
    pub lines: Vec<String>,
    /// Each with its heading, the latest last.
    folds: VecDeque<(String, Vec<String>)>,
    is_in_aside: bool,
}

impl Page {
    pub fn new(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    /// Adds styled lines, whose text must have been made [plain].
    pub fn add(&mut self, lines: impl IntoIterator<Item = String>) {
        let before = self.lines.len();
        self.lines.extend(lines);
        self.is_in_aside &= self.lines.len() == before;
    }

    /// The same, after an empty line.
    pub fn block(&mut self, lines: impl IntoIterator<Item = String>) {
        self.add([String::new()].into_iter().chain(lines));
    }

    /// Styled remarks, which stay together when several follow each other.
    pub fn aside<'a>(&mut self, lines: impl Iterator<Item = &'a str>) {
        for line in lines {
            self.lines.extend((!std::mem::replace(&mut self.is_in_aside, true)).then(String::new));
            self.lines.extend(wrapped(line, self.width, "  ", "    "));
        }
    }

    pub fn notice(&mut self, text: &str) {
        self.block(wrapped(&plain(text), self.width, "  ", "  "));
    }

    pub fn error(&mut self, error: &dyn std::fmt::Display) {
        self.block(wrapped(&plain(&error.to_string()), self.width, &format!("{BAD}error:{BAD:#} "), "  "));
    }

    /// What the person said.
    pub fn said(&mut self, text: &str) {
        let rows = wrapped(&plain(text.trim()), self.width - 2, "", "").into_iter().enumerate();
        let row = |(at, row)| {
            format!("{ACCENT}{}{ACCENT:#} {STRONG}{row}{STRONG:#}", if at == 0 { '>' } else { ' ' })
        };
        let rows: Vec<_> = rows.map(row).collect();
        self.block([]);
        match rows.len() > SAID_LINES {
            true => self.fold("your message".into(), rows, 0..SAID_LINES),
            false => self.add(rows),
        }
    }

    /// Adds the `shown` of `lines`, each cut to a few rows, and keeps them all for [`unfold`](Self::unfold).
    pub fn fold(&mut self, heading: String, lines: Vec<String>, shown: Range<usize>) {
        // A note would take as much room as one line.
        let shown = if lines.len() - shown.len() == 1 { 0..lines.len() } else { shown };
        let (hidden, width, most) = (lines.len() - shown.len(), self.width, self.width * 3);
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
            self.folds.drain(..self.folds.len().saturating_sub(FOLDS_KEPT));
        }
    }

    /// Adds in full the latest lines that are still folded.
    pub fn unfold(&mut self) {
        match self.folds.pop_back() {
            Some((heading, lines)) => self.block(format!("▾ {heading}").lines().map(Into::into).chain(lines)),
            None => self.notice("Nothing is folded."),
        }
    }
}
