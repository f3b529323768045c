//! Commits each turn's changes to the branch of a run that has a worktree of its own.

use std::sync::Arc;

use bogie_rail::transcript::{agent_tree, replies};
use bogie_rail::{
    Advice, Block, Capability, Ending, Message, NoOptions, Rail, RailFactory, RailInfo, RailResult, View,
    Workspace, async_trait,
};

const NAME: &str = "commits";

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let mut info = RailInfo::new(NAME, "Commits each turn's changes under --worktree.")
        .when(|agent| agent.own_branch)
        .needs("checkpoints")
        .provides(Capability::Commits);
    info.refuse_with =
        Some("the `commits` rail comes with --worktree, so that it never commits to your branch");
    info.factory(|_: NoOptions, context| Ok(Commits(context.workspace.clone())))
}

/// Its memo is the tree of the last checkpoint that it committed.
struct Commits(Arc<dyn Workspace>);

impl Commits {
    async fn commit(&self, agent: &View<'_>) -> RailResult {
        let state = &agent.state;
        let last = replies(state.messages()).next().map(|index| &*state.messages()[index]);
        let tools = match last {
            Some(Message::Assistant(blocks)) => {
                Block::calls(blocks).take(8).map(|call| format!(" {:.40}", call.name)).collect()
            }
            _ => String::new(),
        };
        let message = format!("Turn {}:{tools}", state.turns());
        let advice = Advice::none().remember(agent_tree(state));
        Ok(match self.0.commit(message.trim_end_matches(':')).await {
            Ok(()) => advice,
            Err(error) => advice.warn(error.to_string()),
        })
    }
}

#[async_trait]
impl Rail for Commits {
    fn name(&self) -> &str {
        NAME
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let changed = agent.memo::<String>().unwrap_or_default() != agent_tree(&agent.state);
        if changed { self.commit(agent).await } else { Ok(Advice::none()) }
    }

    async fn after_run(&self, agent: &View<'_>, _ending: &Ending) -> RailResult {
        if agent.state.acted() { self.commit(agent).await } else { self.before_model(agent).await }
    }
}
