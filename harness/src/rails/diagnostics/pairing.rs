//! Tells which problems after an edit are the same as ones before it, however their lines have moved.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bogie_rail::clip;
use lsp_types::{Diagnostic, DiagnosticSeverity, NumberOrString};
use similar::{Algorithm, DiffTag};

const MESSAGE_BYTES: usize = 2000;
const DIFF_TIME: Duration = Duration::from_secs(1);

/// An error or a warning. Lines and columns count from 0.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Problem {
    pub is_warning: bool,
    pub path: PathBuf,
    pub line: usize,
    pub column: usize,
    pub message: String,
    /// A hash of the message. Numbers are left out, because messages cite lines.
    kind: u32,
    /// A hash of `kind` and of the line's text, which identifies the problem wherever its line moves.
    pub mark: u32,
}

/// Some files at one moment, and their problems.
#[derive(Default)]
pub(super) struct ProblemSet {
    pub texts: BTreeMap<PathBuf, Arc<str>>,
    pub problems: Vec<Problem>,
    /// The files for which the server gave no diagnostics, each with the cause.
    pub refused: BTreeMap<PathBuf, String>,
}

impl ProblemSet {
    pub fn add(&mut self, path: &Path, text: &Arc<str>, mut diagnostics: Vec<Diagnostic>) {
        let lines: Vec<_> = text.lines().collect();
        diagnostics.sort_by(|a, b| (a.range.start, &a.message).cmp(&(b.range.start, &b.message)));
        diagnostics.dedup_by(|a, b| (a.range.start, &a.message) == (b.range.start, &b.message));
        for Diagnostic { range, severity, code, message, .. } in diagnostics {
            let is_warning = match severity {
                None | Some(DiagnosticSeverity::ERROR) => false,
                Some(DiagnosticSeverity::WARNING) => true,
                Some(_) => continue,
            };
            let message = match code {
                Some(NumberOrString::String(code)) => format!("{message} [{code}]"),
                Some(NumberOrString::Number(code)) => format!("{message} [{code}]"),
                None => message,
            };
            // clangd adds this to a message when it happens to know a fix.
            let message = clip(&message, MESSAGE_BYTES).replace(" (fix available)", "");
            // A problem at the very end belongs to the last line.
            let line = (range.start.line as usize).min(lines.len().saturating_sub(1));
            let source = lines.get(line).copied().unwrap_or_default();
            let units: Vec<_> = source.encode_utf16().take(range.start.character as usize).collect();
            let kind = crc32fast::hash(without_positions(&message).as_bytes());
            let mark =
                crc32fast::hash(format!("{kind}{}", String::from_iter(source.split_whitespace())).as_bytes());
            let column = char::decode_utf16(units).count();
            self.problems.push(Problem { is_warning, path: path.into(), line, column, message, kind, mark });
        }
        self.texts.insert(path.into(), text.clone());
    }
}

/// `message` without the numbers that stand alone. Digits within names stay.
fn without_positions(message: &str) -> String {
    let words = message.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| !word.bytes().all(|byte| byte.is_ascii_digit())).collect::<Vec<_>>().join(" ")
}

/// For each problem in `after`, the index of the same one in `before`, if it was there.
pub(super) fn pair(before: &ProblemSet, after: &ProblemSet) -> Vec<Option<usize>> {
    let mut hunks = HashMap::new();
    for (path, new) in &after.texts {
        let old = before.texts.get(path).map_or(Vec::new(), |old| old.lines().collect());
        hunks.insert(path, line_diff(&old, &new.lines().collect::<Vec<_>>()));
    }
    // A problem's place is its hunk of the diff, and its offset there if the hunk is unchanged. All the lines
    // of a replacement therefore share one place.
    let place = |problem: &Problem, is_new: bool| {
        let hunks = hunks.get(&problem.path)?;
        let index = hunks.partition_point(|(_, old, new)| if is_new { new } else { old }.end <= problem.line);
        let (tag, old, new) = hunks.get(index)?;
        Some((index, (*tag == DiffTag::Equal).then(|| problem.line - if is_new { new } else { old }.start)))
    };
    let mut pairs = ProblemPairs {
        before: before.problems.iter().map(Some).collect(),
        after: after.problems.iter().map(|problem| (problem, None)).collect(),
    };
    // The surest matches go first: the problem stayed, moved in its file, moved to another file, or had its
    // line edited.
    pairs.match_by(|problem, is_new| (&problem.path, problem.mark, place(problem, is_new)));
    pairs.match_by(|problem, _| (&problem.path, problem.mark));
    pairs.match_by(|problem, _| problem.mark);
    pairs.match_by(|problem, is_new| (&problem.path, problem.kind, place(problem, is_new)));
    pairs.after.into_iter().map(|(_, partner)| partner).collect()
}

struct ProblemPairs<'a> {
    /// The earlier problems, with `None` in place of each that has been paired.
    before: Vec<Option<&'a Problem>>,
    after: Vec<(&'a Problem, Option<usize>)>,
}

impl<'a> ProblemPairs<'a> {
    /// Pairs the remaining problems that have equal keys. The second argument of `key` is true for a problem in
    /// `after`.
    fn match_by<K: Hash + Eq>(&mut self, key: impl Fn(&'a Problem, bool) -> K) {
        let mut free = HashMap::<K, VecDeque<usize>>::new();
        for (index, problem) in self.before.iter().enumerate() {
            if let Some(problem) = problem {
                free.entry(key(problem, false)).or_default().push_back(index);
            }
        }
        for (problem, partner) in self.after.iter_mut().filter(|(_, partner)| partner.is_none()) {
            *partner = free.get_mut(&key(problem, true)).and_then(VecDeque::pop_front);
            if let Some(index) = *partner {
                self.before[index] = None;
            }
        }
    }
}

/// Runs of lines in `old` and what became of them in `new`, in order.
pub(super) fn line_diff(old: &[&str], new: &[&str]) -> Vec<(DiffTag, Range<usize>, Range<usize>)> {
    let deadline = Some(Instant::now() + DIFF_TIME);
    let mut from = 0;
    let mut to = 0;
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline);
    let spans = steps.iter().map(|step| {
        let old = from..from + step.old_range().len();
        let new = to..to + step.new_range().len();
        from = old.end;
        to = new.end;
        (step.tag(), old, new)
    });
    spans.collect()
}
