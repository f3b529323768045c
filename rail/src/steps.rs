//! How the steps of a flow have ended, folded from its journal.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Ending, FlowEvent, clip};

/// The steps whose outcomes the latest process has given to the flow, and the work that was not merged.
#[derive(Clone, Debug, Default)]
pub struct FlowSteps {
    known: HashMap<String, StepSummary>,
    given: Vec<String>,
    branches: Vec<String>,
    folders: Vec<PathBuf>,
}

/// One step that has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepSummary {
    /// The step's id.
    pub id: String,
    /// `agent`, `flow`, `exec`, `merge`, `git` or `human`.
    pub kind: String,
    /// Its name for people.
    pub label: String,
    /// How it failed, if it did.
    pub status: Option<String>,
    /// Why it failed.
    pub reason: String,
}

impl FlowSteps {
    pub(crate) fn apply(&mut self, event: &FlowEvent) {
        match event {
            FlowEvent::Started { step, kind, label, .. } => {
                let summary = StepSummary {
                    id: step.clone(),
                    kind: kind.clone(),
                    label: label.clone(),
                    ..StepSummary::default()
                };
                self.known.insert(step.clone(), summary);
            }
            FlowEvent::Ended { step, outcome, .. } => {
                self.given.push(step.clone());
                if outcome["ok"] != true {
                    let text = |field: &str| outcome[field].as_str();
                    self.fail(step, text("status").unwrap_or("failed"), text("reason").unwrap_or_default());
                }
            }
            FlowEvent::Replayed { steps } => self.given.extend_from_slice(steps),
            // The step that asks again takes its place.
            FlowEvent::Rejected { step, is_last: false, .. } => self.given.retain(|given| given != step),
            FlowEvent::Rejected { step, reason, .. } => self.fail(step, "failed", reason),
            FlowEvent::Unmerged { branch, folder } => {
                self.branches.extend(branch.clone().filter(|branch| !self.branches.contains(branch)));
                self.folders.extend(folder.clone());
            }
            _ => {}
        }
    }

    fn fail(&mut self, step: &str, status: &str, reason: &str) {
        if let Some(summary) = self.known.get_mut(step) {
            summary.status = Some(status.into());
            summary.reason = reason.into();
        }
    }

    /// A process has taken up the flow, which runs from the top.
    pub(crate) fn begin_again(&mut self) {
        self.given.clear();
        self.folders.clear();
    }

    /// The steps, in the order in which they ended.
    pub fn ended(&self) -> impl Iterator<Item = &StepSummary> {
        self.given.iter().filter_map(|step| self.known.get(step))
    }

    /// The ending of a flow in which agents ran and none succeeded, whatever it returned.
    pub fn failure(&self) -> Option<Ending> {
        let agents = Vec::from_iter(self.ended().filter(|step| step.kind == "agent"));
        let first = agents.first().filter(|_| agents.iter().all(|agent| agent.status.is_some()))?;
        let count = if agents.len() == 1 {
            "its only agent failed".into()
        } else {
            format!("all {} of its agents failed", agents.len())
        };
        let reason = format!(
            "the flow returned, but {count}. `{}`: {}",
            clip(&first.label, 100),
            clip(&first.reason, 500)
        );
        let is_broken = agents.iter().any(|agent| agent.status.as_deref() == Some("failed"));
        Some(if is_broken { Ending::failed(reason) } else { Ending::blocked(reason) })
    }

    /// The branches with work that was not merged.
    pub fn branches(&self) -> &[String] {
        &self.branches
    }

    /// The folders with work that was not merged and that no branch has.
    pub fn folders(&self) -> &[PathBuf] {
        &self.folders
    }
}
