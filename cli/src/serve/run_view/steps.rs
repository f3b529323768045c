//! The steps of a flow, and the agents that an agent started.

use std::collections::HashMap;

use bogie_harness::{RunStatus, Summary};
use bogie_rail::{Event, FlowEvent, Record};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::render::terminal::one_line;

#[derive(Clone, Default, Serialize, ToSchema)]
pub struct Step {
    /// The step's id. An agent's address is the run's address, a `/` and this id.
    pub id: String,
    /// `agent`, `flow`, `exec`, `merge`, `git` or `human`.
    pub kind: String,
    pub label: String,
    /// The phases around it, outermost first, with ` / ` between them.
    pub phase: String,
    /// `running`, `waiting`, `answered`, `suspended`, `complete`, or the status of its failure.
    pub status: String,
    /// Milliseconds since 1970.
    pub started: u64,
    pub ended: Option<u64>,
    pub turns: u64,
    pub tokens: u64,
    pub cost_usd: Option<f64>,
    /// The result that the step returned to the flow.
    #[schema(value_type = Option<Object>)]
    pub outcome: Value,
    /// True for a subagent or a judge, of which the parent's journal records only the spend.
    #[serde(skip)]
    is_delegate: bool,
}

#[derive(Default)]
pub struct Steps {
    steps: Vec<Step>,
    indices: HashMap<String, usize>,
}

impl Steps {
    /// Returns the steps in the order in which they began.
    pub fn all(&self) -> &[Step] {
        &self.steps
    }

    pub fn get(&self, id: &str) -> Option<&Step> {
        self.indices.get(id).map(|&index| &self.steps[index])
    }

    pub fn apply(&mut self, record: &Record) {
        let at = record.at;
        match &record.event {
            Event::Flow(FlowEvent::Started { step, kind, label, phase }) => {
                let step = self.step(step, at);
                step.kind = kind.clone();
                step.label = label.clone();
                step.phase = phase.clone();
                step.status = "running".into();
                step.ended = None;
            }
            Event::Flow(FlowEvent::Ended { step, outcome, .. }) => {
                let step = self.step(step, at);
                step.status = outcome["status"].as_str().unwrap_or("complete").into();
                step.ended = Some(at);
                step.outcome = outcome.clone();
            }
            Event::Flow(FlowEvent::Asked { step, .. }) => self.step(step, at).status = "waiting".into(),
            Event::Flow(FlowEvent::Suspended { step, .. }) => {
                let step = self.step(step, at);
                step.status = "suspended".into();
                step.ended = Some(at);
            }
            Event::Flow(FlowEvent::Answered { step, .. }) => {
                let step = self.step(step, at);
                step.status = "answered".into();
                step.ended = Some(at);
            }
            Event::Delegated { agent, spend, turns } => {
                let is_new = !self.indices.contains_key(agent);
                let step = self.step(agent, at);
                step.turns = *turns;
                step.tokens = spend.usage.total();
                step.cost_usd = spend.cost().map(f64::from);
                step.is_delegate |= is_new;
                if step.is_delegate {
                    step.kind = "agent".into();
                    step.status = "running".into();
                    step.ended = None;
                }
            }
            Event::Opened { .. } => self.suspend(at),
            _ => {}
        }
    }

    /// Returns the ids of the subagents and judges that may still be at work.
    pub fn delegates(&self) -> Vec<String> {
        let open = |step: &&Step| step.is_delegate && ["running", "suspended"].contains(&&*step.status);
        self.steps.iter().filter(open).map(|step| step.id.clone()).collect()
    }

    /// Sets the label and status of the subagent or judge `id` from its own journal, which was last written
    /// at `updated`.
    pub fn describe(&mut self, id: &str, own: &Summary, updated: u64) {
        let step = self.step(id, updated);
        step.label = format!("{}: {}", own.flow.as_ref().unwrap_or(&own.role), one_line(&own.task, 80));
        step.status = own.status.name().into();
        step.ended = (own.status != RunStatus::Running).then_some(updated);
    }

    /// Marks the running steps as suspended, because the process that ran them is gone.
    pub fn suspend(&mut self, at: u64) {
        for step in self.steps.iter_mut().filter(|step| step.status == "running") {
            step.status = "suspended".into();
            step.ended = Some(at);
        }
    }

    fn step(&mut self, id: &str, at: u64) -> &mut Step {
        let index = *self.indices.entry(id.into()).or_insert(self.steps.len());
        if index == self.steps.len() {
            self.steps.push(Step { id: id.into(), label: id.into(), started: at, ..Step::default() });
        }
        &mut self.steps[index]
    }
}
