//! Changes to files, in colour.

use std::time::Duration;

use anstyle::{AnsiColor, Style};
use bogie_rail::FileChange;
use similar::{ChangeTag, TextDiff};

use crate::render::terminal::{FAINT, STRONG, one_line, sanitize};

const ADDED: Style = AnsiColor::Green.on_default();
const REMOVED: Style = AnsiColor::Red.on_default();

pub fn name(FileChange { path, before, after, .. }: &FileChange) -> String {
    let verb = match (before, after) {
        (None, _) => "new ",
        (_, None) => "deleted ",
        _ => "",
    };
    format!("{verb}{STRONG}{}{STRONG:#}", one_line(path, 4096))
}

/// Returns a heading for the file, and its changed lines with their numbers.
pub fn of_file(change: &FileChange) -> (String, Vec<String>) {
    let name = name(change);
    let FileChange { before, after, .. } = change;
    let [before, after] =
        [before, after].map(|side| String::from_utf8_lossy(side.as_deref().unwrap_or_default()));
    if before == after {
        return (name, Vec::new());
    }
    let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_lines(&*before, &*after);
    let mut lines = Vec::new();
    let mut added = 0;
    let mut removed = 0;
    for hunk in diff.grouped_ops(2) {
        if !lines.is_empty() {
            lines.push(format!("{FAINT}     ⋮{FAINT:#}"));
        }
        for change in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let (style, sign) = match change.tag() {
                ChangeTag::Insert => (ADDED, '+'),
                ChangeTag::Delete => (REMOVED, '-'),
                ChangeTag::Equal => (Style::new(), ' '),
            };
            added += usize::from(sign == '+');
            removed += usize::from(sign == '-');
            let number = change.new_index().or(change.old_index()).unwrap_or(0) + 1;
            let text = sanitize(change.value());
            lines.push(format!(
                "{FAINT}{number:>6}{FAINT:#} {style}{sign}{}{style:#}",
                text.trim_end_matches('\n')
            ));
        }
    }
    (format!("{name} {ADDED}+{added}{ADDED:#} {REMOVED}-{removed}{REMOVED:#}"), lines)
}

/// Colours a patch that is in git's format.
pub fn of_patch(patch: &[u8]) -> Vec<String> {
    let text = sanitize(&String::from_utf8_lossy(patch));
    let mut in_hunk = false;
    let mut lines = Vec::new();
    for line in text.lines() {
        in_hunk = line.starts_with("@@") || (in_hunk && !line.starts_with("diff "));
        let style = match line.chars().next() {
            _ if line.starts_with("diff ") => STRONG,
            Some('+') if in_hunk => ADDED,
            Some('-') if in_hunk => REMOVED,
            Some(' ') => Style::new(),
            _ => FAINT,
        };
        lines.push(format!("  {style}{line}{style:#}"));
    }
    lines
}
