//! The steps of a flow, and the agents that an agent started.

use std::collections::HashMap;

use bogie_harness::Summary;
use bogie_rail::{Event, FlowEvent, Record};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::render::terminal::one_line;

#[derive(Clone, Default, Serialize, ToSchema)]
pub struct Step {
    /// If it is an agent, its address is the run's, a `/` and this.
    pub id: String,
    /// `agent`, `exec`, `merge` or `human`.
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
    /// What the flow was given.
    #[schema(value_type = Option<Object>)]
    pub outcome: Value,
    /// Whether it is a subagent or a judge, of which this journal has nothing but the spend.
    #[serde(skip)]
    is_delegate: bool,
}

#[derive(Default)]
pub struct Steps {
    steps: Vec<Step>,
    places: HashMap<String, usize>,
}

impl Steps {
    /// In the order in which they began.
    pub fn all(&self) -> &[Step] {
        &self.steps
    }

    pub fn get(&self, id: &str) -> Option<&Step> {
        self.places.get(id).map(|&place| &self.steps[place])
    }

    pub fn apply(&mut self, record: &Record) {
        let at = record.at;
        match &record.event {
            Event::Flow(FlowEvent::Started { step, kind, label, phase }) => {
                let step = self.step(step, at);
                (step.kind, step.label, step.phase) = (kind.clone(), label.clone(), phase.clone());
                (step.status, step.ended) = ("running".into(), None);
            }
            Event::Flow(FlowEvent::Ended { step, outcome, .. }) => {
                let step = self.step(step, at);
                step.status = outcome["status"].as_str().unwrap_or("complete").into();
                (step.ended, step.outcome) = (Some(at), outcome.clone());
            }
            Event::Flow(FlowEvent::Asked { step, .. }) => self.step(step, at).status = "waiting".into(),
            Event::Flow(FlowEvent::Answered { step, .. }) => {
                let step = self.step(step, at);
                (step.status, step.ended) = ("answered".into(), Some(at));
            }
            Event::Delegated { agent, spend, turns } => {
                let is_new = !self.places.contains_key(agent);
                let step = self.step(agent, at);
                (step.turns, step.tokens, step.cost_usd) =
                    (*turns, spend.usage.total(), spend.cost().map(f64::from));
                step.is_delegate |= is_new;
                if step.is_delegate {
                    (step.kind, step.status, step.ended) = ("agent".into(), "running".into(), None);
                }
            }
            Event::Opened { .. } => self.suspend(at),
            _ => {}
        }
    }

    /// The subagents and judges that may still be at work.
    pub fn delegates(&self) -> Vec<String> {
        let open = |step: &&Step| step.is_delegate && ["running", "suspended"].contains(&&*step.status);
        self.steps.iter().filter(open).map(|step| step.id.clone()).collect()
    }

    /// Takes what the own journal of the delegate `id`, last written at `updated`, says of it.
    pub fn describe(&mut self, id: &str, own: &Summary, updated: u64) {
        let step = self.step(id, updated);
        step.label = format!("{}: {}", own.flow.as_ref().unwrap_or(&own.role), one_line(&own.task, 80));
        (step.status, step.ended) = (own.status.into(), (own.status != "running").then_some(updated));
    }

    /// No process has the run, so no step is under way.
    pub fn suspend(&mut self, at: u64) {
        for step in self.steps.iter_mut().filter(|step| step.status == "running") {
            (step.status, step.ended) = ("suspended".into(), Some(at));
        }
    }

    fn step(&mut self, id: &str, at: u64) -> &mut Step {
        let place = *self.places.entry(id.into()).or_insert(self.steps.len());
        if place == self.steps.len() {
            self.steps.push(Step { id: id.into(), label: id.into(), started: at, ..Step::default() });
        }
        &mut self.steps[place]
    }
}
