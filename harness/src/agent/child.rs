//! Everything that decides what a child agent is.

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Author, Budget, Checkpoint, ChildAgent, Event, Inquiry, State, Team};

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
    /// True if no other step works there meanwhile.
    pub owns_workspace: bool,
    /// The trees before and after a change that is in that workspace already, and that counts as the child's own.
    pub earlier_change: Option<[String; 2]>,
    /// The earlier child whose context this one goes on from.
    pub continues: Option<String>,
    /// True if that context is summarised first.
    pub compacts: bool,
    /// True if a crash cut the step off. A child that had ended `blocked` by then stays so, and any other gets another turn.
    pub was_cut_off: bool,
    /// True if a policy's question may end the child `waiting`. Otherwise the call is declined.
    pub may_ask: bool,
    /// True if the child may finish as blocked although it has no goal.
    pub may_block: bool,
    /// The question that a person was asked about one of the child's calls, and the record of their answer.
    pub answer: Option<(Inquiry, Event)>,
    pub team: Option<Arc<dyn Team>>,
}

impl ChildSpec {
    /// The records that make the earlier change the child's, so that its checks are proved on the whole change.
    pub fn first_checkpoints(&self, before: &State) -> Vec<Event> {
        let trees = self.earlier_change.iter().flatten().filter(|_| before.checkpoints().is_empty());
        let checkpoint =
            |(tree, by): (&String, Author)| Checkpoint::new(before.turns().max(1), tree.clone(), by);
        trees.zip([Author::User, Author::Agent]).map(checkpoint).map(Event::Checkpoint).collect()
    }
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
            owns_workspace: false,
            earlier_change: None,
            continues: None,
            compacts: false,
            was_cut_off: false,
            may_ask: false,
            may_block: false,
            answer: None,
            team: None,
        }
    }
}
