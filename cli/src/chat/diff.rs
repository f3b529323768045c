//! Changes to files, in colour.

use std::time::Duration;

use anstyle::{AnsiColor, Style};
use bogie_rail::FileChange;
use similar::{ChangeTag, TextDiff};

use crate::render::terminal::{FAINT, STRONG, one_line, plain};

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

/// A heading, and the changed lines with their numbers.
pub fn of_file(change: &FileChange) -> (String, Vec<String>) {
    let (name, FileChange { before, after, .. }) = (name(change), change);
    let [before, after] =
        [before, after].map(|side| String::from_utf8_lossy(side.as_deref().unwrap_or_default()));
    if before == after {
        return (name, Vec::new());
    }
    let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_lines(&*before, &*after);
    let (mut lines, mut added, mut removed) = (Vec::new(), 0, 0);
    for hunk in diff.grouped_ops(2) {
        lines.extend((!lines.is_empty()).then(|| format!("{FAINT}     ⋮{FAINT:#}")));
        for change in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let (style, sign) = match change.tag() {
                ChangeTag::Insert => (ADDED, '+'),
                ChangeTag::Delete => (REMOVED, '-'),
                ChangeTag::Equal => (Style::new(), ' '),
            };
            (added, removed) = (added + usize::from(sign == '+'), removed + usize::from(sign == '-'));
            let (number, text) =
                (change.new_index().or(change.old_index()).unwrap_or(0) + 1, plain(change.value()));
            lines.push(format!(
                "{FAINT}{number:>6}{FAINT:#} {style}{sign}{}{style:#}",
                text.trim_end_matches('\n')
            ));
        }
    }
    (format!("{name} {ADDED}+{added}{ADDED:#} {REMOVED}-{removed}{REMOVED:#}"), lines)
}

/// A patch in git's format.
pub fn of_patch(patch: &[u8]) -> Vec<String> {
    let (text, mut in_hunk) = (plain(&String::from_utf8_lossy(patch)), false);
    let styled = |line: &str| {
        in_hunk = line.starts_with("@@") || (in_hunk && !line.starts_with("diff "));
        let style = match line.chars().next() {
            _ if line.starts_with("diff ") => STRONG,
            Some('+') if in_hunk => ADDED,
            Some('-') if in_hunk => REMOVED,
            Some(' ') => Style::new(),
            _ => FAINT,
        };
        format!("  {style}{line}{style:#}")
    };
    text.lines().map(styled).collect()
}
