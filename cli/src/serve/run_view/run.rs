//! A run's summary, with its open questions.

use bogie_harness::{RunStatus, Summary};
use bogie_rail::{Inquiry, ItemStatus, State, Status, short_hash};
use serde::Serialize;
use serde_json::{Value, json};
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
    /// Identifies the question among those of its run. It changes whenever what is asked does.
    pub key: String,
    pub text: String,
    /// The allowed answers. If this is empty, the answer is free.
    pub options: Vec<String>,
    /// The JSON Schema that the answer must fit.
    #[schema(value_type = Option<Object>)]
    pub schema: Option<Value>,
    /// Whether the question is a gate, which is answered with `accept`, `reject` or `revise`.
    pub gate: bool,
    /// Whether `revise` ends the flow, because the gate has no round left or nothing to revise.
    pub last_round: bool,
    /// Whether a policy asks if a call may run, which is answered with `yes` or `no`.
    pub policy: bool,
    /// The step of a flow that asks.
    pub step: Option<String>,
    /// The id of the call that a policy asks about.
    pub call: Option<String>,
}

impl RunOverview {
    pub fn new(address: String, summary: Summary, state: &State) -> Self {
        let open_questions = Question::open_in(state);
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

    /// True if the run's last question has been answered, and no process has gone on with it.
    pub fn is_answered(&self) -> bool {
        self.summary.status == RunStatus::Ended(Status::Waiting)
            && !self.is_waiting()
            && self.summary.backlog.is_none()
    }
}

impl Question {
    /// The questions that have no answer in `state`, oldest first.
    pub fn open_in(state: &State) -> Vec<Self> {
        let own = state.question().filter(|question| question.answer.is_none()).map(|question| {
            let mut inquiry = Inquiry::new(&question.text);
            inquiry.call = Some(question.call.clone());
            inquiry.options = vec!["yes".into(), "no".into()];
            Self::new(None, inquiry, state.turns())
        });
        let steps = state.inquiries().iter().map(|(step, inquiry)| {
            Self::new(Some(step.clone()), inquiry.clone(), state.delegated(step).usage.total())
        });
        steps.chain(own).collect()
    }

    /// `progress` goes into the key to tell two calls of one agent apart, because some models reuse a call's
    /// id. A hash of the question goes in too, because a rail may rewrite a call under the same id, and a run may be
    /// removed and another started under its name.
    pub fn new(step: Option<String>, inquiry: Inquiry, progress: u64) -> Self {
        let hash = short_hash(json!(inquiry).to_string());
        let Inquiry { text, options, schema, gate, last_round, call, .. } = inquiry;
        let parts = step.iter().chain(&call).cloned().chain([progress.to_string(), hash]);
        let key = parts.collect::<Vec<_>>().join("-");
        Self { key, text, options, schema, gate, last_round, policy: call.is_some(), step, call }
    }
}
