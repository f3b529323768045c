//! What the agent has been told about one language's files, and so which problems are new to it. It is
//! the rail's memo.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::pairing::{Problem, ProblemSet, pair};

/// The most marks of one kind. A problem that is forgotten is still not repeated, but its fix goes unsaid.
const MOST_MARKS: usize = 60;
const MOST_FILES: usize = 15;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ProblemLog {
    /// The index of the last checkpoint that was checked.
    pub checked: usize,
    /// The agent's problems that it has been shown.
    #[serde(skip_serializing_if = "Marks::is_empty")]
    told: Marks,
    /// Those that did not fit in a note. They follow when others are fixed.
    #[serde(skip_serializing_if = "Marks::is_empty")]
    held: Marks,
    /// Older problems that vanished as new ones came. A syntax error hides the rest of its file.
    #[serde(skip_serializing_if = "Marks::is_empty")]
    masked: Marks,
    /// The user has had the one warning about this language.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub warned: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Marks(BTreeMap<PathBuf, Vec<u32>>);

#[derive(Default)]
pub(super) struct ProblemChanges {
    pub problems: Vec<Problem>,
    /// How many of those that were shown are gone, by file.
    pub fixed: BTreeMap<PathBuf, usize>,
}

impl ProblemLog {
    pub fn watched(&self) -> Vec<PathBuf> {
        self.told.0.keys().chain(self.held.0.keys()).cloned().collect()
    }

    /// The new and fixed problems in a check. Each new problem must then be [entered](Self::enter).
    pub fn compare(&mut self, before: &ProblemSet, after: &ProblemSet) -> ProblemChanges {
        let (mut told, mut held) = (std::mem::take(&mut self.told), std::mem::take(&mut self.held));
        for path in after.refused.keys() {
            self.told.0.extend(told.0.remove_entry(path));
            self.held.0.extend(held.0.remove_entry(path));
        }
        let (mut problems, mut waiting) = (Vec::new(), Vec::new());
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
            older.for_each(|problem| self.masked.add(problem));
        } else if self.told.is_empty() && waiting.is_empty() {
            self.masked = Marks::default();
        }
        match fixed.is_empty() {
            true => waiting.iter().for_each(|problem| self.held.add(problem)),
            false => problems.append(&mut waiting),
        }
        ProblemChanges { problems, fixed }
    }

    pub fn enter(&mut self, problem: &Problem, shown: bool) {
        if shown { &mut self.told } else { &mut self.held }.add(problem);
    }
}

impl Marks {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn add(&mut self, problem: &Problem) {
        let has_room = self.0.len() < MOST_FILES || self.0.contains_key(&problem.path);
        if has_room && self.0.values().map(Vec::len).sum::<usize>() < MOST_MARKS {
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
