//! A run's summary, with its open questions.

use bogie_harness::{RunStatus, Summary};
use bogie_rail::{Inquiry, ItemStatus, State};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::serve::schemas;

#[derive(Clone, Serialize, ToSchema)]
pub struct RunOverview {
    /// The fields of `bogie runs --json`.
    #[serde(flatten)]
    #[schema(value_type = schemas::Summary)]
    pub summary: Summary,
    /// What to give as the `id` of `/api/runs/{id}`.
    pub address: String,
    /// The questions that the run waits on, oldest first. Only the first can be answered.
    pub open_questions: Vec<Question>,
    /// Why a person should look at the run, if one should.
    pub attention: Option<String>,
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub struct Question {
    /// Identifies the question among those of its run.
    pub key: String,
    pub text: String,
    /// The allowed answers. If this is empty, the answer is free.
    pub options: Vec<String>,
    /// The JSON Schema that the answer must fit.
    #[schema(value_type = Option<Object>)]
    pub schema: Option<Value>,
    /// Whether the question is a gate, which is answered with `accept`, `reject` or `revise`.
    pub gate: bool,
    /// Whether a policy asks if a call may run, which is answered with `yes` or `no`.
    pub policy: bool,
    /// The step of a flow that asks.
    pub step: Option<String>,
    /// The id of the call that a policy asks about.
    pub call: Option<String>,
}

impl RunOverview {
    pub fn new(address: String, summary: Summary, state: &State) -> Self {
        let own = state.question().filter(|question| question.answer.is_none()).map(|question| {
            let mut inquiry = Inquiry::new(&question.text);
            inquiry.call = Some(question.call.clone());
            inquiry.options = vec!["yes".into(), "no".into()];
            Question::new(None, inquiry, state.turns())
        });
        let steps = state.inquiries().iter().map(|(step, inquiry)| {
            Question::new(Some(step.clone()), inquiry.clone(), state.delegated(step).usage.total())
        });
        let open_questions = Vec::from_iter(steps.chain(own));
        let attention =
            open_questions.first().map(|oldest| oldest.text.clone()).or_else(|| summary.needs_attention());
        Self { open_questions, attention, address, summary }
    }

    pub fn parked_items(&self) -> usize {
        self.summary.items.iter().filter(|each| each.item.status == ItemStatus::Parked).count()
    }

    pub fn is_running(&self) -> bool {
        self.summary.status == RunStatus::Running
    }

    /// True if the run needs an answer before it can go on.
    pub fn is_waiting(&self) -> bool {
        !self.open_questions.is_empty()
    }
}

impl Question {
    /// `progress` goes into the key to tell two calls of one agent apart, because some models reuse a call's
    /// id.
    pub fn new(step: Option<String>, inquiry: Inquiry, progress: u64) -> Self {
        let Inquiry { text, options, schema, gate, call, .. } = inquiry;
        let parts = step.iter().chain(&call).cloned().chain([progress.to_string()]);
        let key = parts.collect::<Vec<_>>().join("-");
        Self { key, text, options, schema, gate, policy: call.is_some(), step, call }
    }
}
