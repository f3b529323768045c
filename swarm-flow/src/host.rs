//! All that a flow needs of the world.

use bogie_rail::{Amount, Budget, Ending, Event, Inquiry, async_trait};
use serde_json::Value;

use crate::{Outcome, Work};

/// Does the steps of a flow and keeps its records.
#[async_trait]
pub trait Host: Send + Sync {
    /// Does one step, or goes on with it. The future is dropped if the flow ends first.
    async fn perform(&self, step: &Step) -> Performed;

    /// Stores `event` so that it outlasts the process. An error ends the flow.
    fn record(&self, event: Event) -> Result<(), String>;

    /// Whether what an earlier process did in this step is still there to build on.
    fn stands(&self, _step: &str) -> bool {
        true
    }

    /// What this step has spent so far, in any process.
    fn spent(&self, _step: &str) -> Amount {
        Amount::default()
    }
}

/// One step, for a [`Host`] to do.
#[derive(Debug)]
#[non_exhaustive]
pub struct Step {
    /// The same in every process, for as long as the step's earlier work is good. It is safe in a file's name.
    pub id: String,
    /// What to do.
    pub work: Work,
    /// What its model calls must be reserved from.
    pub budget: Budget,
    /// Whether an earlier process was cut off in it.
    pub resumed: bool,
    /// Its last question and a person's answer, if there is one.
    pub answer: Option<(Inquiry, Value)>,
}

/// How far a step got.
#[derive(Debug)]
#[non_exhaustive]
pub enum Performed {
    /// It is done, well or badly.
    Done(Outcome),
    /// It needs a person. The flow does what it can without this step, and then ends `waiting`.
    Asks(Inquiry),
    /// A limit of the whole run is reached. The flow likewise ends so, and a later process goes on with the step.
    Halts(Ending),
    /// The flow asked for something that cannot be, such as an unknown role.
    Invalid(String),
}
