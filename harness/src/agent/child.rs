//! Everything that decides what a child agent is.

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Budget, ChildAgent, Event, Inquiry, Team};

use crate::workspace::PrivateWorkspace;

/// A [`ChildAgent`], with the settings that only a flow's step can have.
pub(crate) struct ChildSpec {
    pub agent: ChildAgent,
    pub checks: Vec<String>,
    pub goal: Option<String>,
    pub timeout: Option<Duration>,
    /// A budget within the parent's. Without one, the child spends from the parent's own.
    pub budget: Option<Budget>,
    /// A workspace other than the parent's.
    pub workspace: Option<Arc<PrivateWorkspace>>,
    /// The earlier child whose context this one goes on from.
    pub continues: Option<String>,
    /// True if that context is summarised first.
    pub compacts: bool,
    /// True if a crash cut the step off. A child that had ended `blocked` by then stays so, and any other gets another turn.
    pub was_cut_off: bool,
    /// True if a policy's question may end the child `waiting`. Otherwise the call is declined.
    pub may_ask: bool,
    /// The question that a person was asked about one of the child's calls, and the record of their answer.
    pub answer: Option<(Inquiry, Event)>,
    pub team: Option<Arc<dyn Team>>,
}

impl From<ChildAgent> for ChildSpec {
    fn from(agent: ChildAgent) -> Self {
        Self {
            agent,
            checks: Vec::new(),
            goal: None,
            timeout: None,
            budget: None,
            workspace: None,
            continues: None,
            compacts: false,
            was_cut_off: false,
            may_ask: false,
            answer: None,
            team: None,
        }
    }
}
