//! What the agent has been told about one language's files, and so which problems are new to it. It is
//! the rail's memo.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::pairing::{Problem, ProblemSet, pair};

/// The most problems that one `ProblemMarks` holds. A problem beyond that is still not repeated, but its fix is not
/// reported.
const MAX_MARKS: usize = 60;
const MAX_FILES: usize = 15;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ProblemLog {
    /// The index of the last checkpoint that was checked.
    pub checked: usize,
    /// The agent's problems that it has been shown.
    #[serde(skip_serializing_if = "ProblemMarks::is_empty")]
    told: ProblemMarks,
    /// The agent's problems that did not fit in a note. They are shown when others are fixed.
    #[serde(skip_serializing_if = "ProblemMarks::is_empty")]
    held: ProblemMarks,
    /// Older problems that vanished as new ones came. A syntax error hides the rest of its file.
    #[serde(skip_serializing_if = "ProblemMarks::is_empty")]
    masked: ProblemMarks,
    /// True if the user has been warned about this language, which happens only once.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub warned: bool,
}

/// A set of problems, as the `mark` of each, by file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct ProblemMarks(BTreeMap<PathBuf, Vec<u32>>);

#[derive(Default)]
pub(super) struct ProblemChanges {
    pub problems: Vec<Problem>,
    /// How many of the problems that the agent was shown are gone, by file.
    pub fixed: BTreeMap<PathBuf, usize>,
}

impl ProblemLog {
    /// The files that have problems of the agent's.
    pub fn watched(&self) -> Vec<PathBuf> {
        self.told.0.keys().chain(self.held.0.keys()).cloned().collect()
    }

    /// The new and fixed problems in a check. Each new problem must then be [entered](Self::enter).
    pub fn compare(&mut self, before: &ProblemSet, after: &ProblemSet) -> ProblemChanges {
        let mut told = std::mem::take(&mut self.told);
        let mut held = std::mem::take(&mut self.held);
        for path in after.refused.keys() {
            self.told.0.extend(told.0.remove_entry(path));
            self.held.0.extend(held.0.remove_entry(path));
        }
        let mut problems = Vec::new();
        let mut waiting = Vec::new();
        let mut vanished: Vec<_> = before.problems.iter().map(Some).collect();
        let mut pairs: Vec<_> = after.problems.iter().zip(pair(before, after)).collect();
        // Problems that were there before claim their marks first, or a new copy of one would pass for the old.
        pairs.sort_by_key(|(_, partner)| partner.is_none());
        for (problem, partner) in pairs {
            let earlier = partner.and_then(|index| vanished[index].take()).unwrap_or(problem);
            if told.remove(earlier) {
                self.told.add(problem);
            } else if held.remove(earlier) {
                waiting.push(problem.clone());
            } else if partner.is_none() && !self.masked.remove(problem) {
                problems.push(problem.clone());
            }
        }
        let fixed: BTreeMap<_, _> = told.0.iter().map(|(path, marks)| (path.clone(), marks.len())).collect();
        if problems.iter().any(|problem| !problem.is_warning) {
            let older =
                vanished.into_iter().flatten().filter(|gone| !told.remove(gone) && !held.remove(gone));
            for problem in older {
                self.masked.add(problem);
            }
        } else if self.told.is_empty() && waiting.is_empty() {
            self.masked = ProblemMarks::default();
        }
        if fixed.is_empty() {
            for problem in &waiting {
                self.held.add(problem);
            }
        } else {
            problems.append(&mut waiting);
        }
        ProblemChanges { problems, fixed }
    }

    /// Records a new problem as shown to the agent, or as held back.
    pub fn enter(&mut self, problem: &Problem, shown: bool) {
        let marks = if shown { &mut self.told } else { &mut self.held };
        marks.add(problem);
    }
}

impl ProblemMarks {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn add(&mut self, problem: &Problem) {
        let has_room = self.0.len() < MAX_FILES || self.0.contains_key(&problem.path);
        if has_room && self.0.values().map(Vec::len).sum::<usize>() < MAX_MARKS {
            self.0.entry(problem.path.clone()).or_default().push(problem.mark);
        }
    }

    fn remove(&mut self, problem: &Problem) -> bool {
        let Some(marks) = self.0.get_mut(&problem.path) else { return false };
        let found = marks.iter().position(|mark| *mark == problem.mark).map(|index| marks.remove(index));
        if marks.is_empty() {
            self.0.remove(&problem.path);
        }
        found.is_some()
    }
}

#[cfg(test)]
mod tests;
