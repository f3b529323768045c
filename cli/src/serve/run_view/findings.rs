//! The diagnostics and policy decisions of a run and of every agent below it.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Call, EntryKind, PolicyDecision, RunView};

/// The agent and the turn that a diagnostic or a decision belongs to.
#[derive(Serialize, ToSchema)]
pub struct FindingOrigin {
    /// The address of the run or agent.
    pub run: String,
    /// The agent's display name, which is empty for the run itself.
    pub agent: String,
    pub turn: u64,
}

/// What language servers told an agent at one turn.
#[derive(Serialize, ToSchema)]
pub struct DiagnosticsNote {
    #[serde(flatten)]
    pub origin: FindingOrigin,
    pub text: String,
}

/// A policy's decision, with the call or the step that it was about.
#[derive(Serialize, ToSchema)]
pub struct DecisionReport {
    #[serde(flatten)]
    pub origin: FindingOrigin,
    #[serde(flatten)]
    pub decision: PolicyDecision,
    /// The agent's call, without its result.
    pub request: Option<Call>,
    /// The label of a flow's own command.
    pub step: Option<String>,
}

impl RunView {
    pub fn diagnostics(&mut self) -> Vec<DiagnosticsNote> {
        let diagnostics = bogie_harness::built_in_rail(bogie_rail::Capability::Diagnostics);
        let mut found = Vec::new();
        for (agent, view) in self.with_descendants() {
            found.extend(view.transcript.entries.iter().filter_map(|entry| match &entry.kind {
                EntryKind::Note { rail, text } if *rail == diagnostics => {
                    Some(DiagnosticsNote { origin: view.origin(&agent, entry.turn), text: text.clone() })
                }
                _ => None,
            }));
        }
        found
    }

    pub fn decisions(&mut self) -> Vec<DecisionReport> {
        let request = |call: &Call| Call {
            id: call.id.clone(),
            name: call.name.clone(),
            arguments: call.arguments.clone(),
            ..Call::default()
        };
        let mut found = Vec::new();
        for (agent, view @ Self { transcript, steps, .. }) in self.with_descendants() {
            found.extend(transcript.decisions.iter().map(|decision| DecisionReport {
                origin: view.origin(&agent, decision.entry.map_or(0, |index| transcript.entries[index].turn)),
                decision: decision.clone(),
                request: decision.entry.and_then(|index| transcript.call(index)).map(request),
                step: steps.get(&decision.call).map(|step| step.label.clone()),
            }));
        }
        found
    }

    fn origin(&self, agent: &str, turn: u64) -> FindingOrigin {
        FindingOrigin { run: self.address.clone(), agent: agent.into(), turn }
    }
}
