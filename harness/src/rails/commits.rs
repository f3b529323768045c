//! Commits each turn's changes to the branch of a run that has a worktree of its own.

use std::sync::Arc;

use bogie_rail::{Advice, Block, Ending, Message, Rail, RailResult, View, async_trait};

use super::Site;
use super::progress::{own_tree, replies};
use crate::workspace::worktree;

pub(super) struct Commits(pub Arc<Site>);

impl Commits {
    async fn commit(&self, agent: &View<'_>) -> RailResult {
        let (state, site) = (&agent.state, self.0.clone());
        let last = replies(state.messages()).next().map(|index| &*state.messages()[index]);
        let tools = match last {
            Some(Message::Assistant(blocks)) => {
                Block::calls(blocks).take(8).map(|call| format!(" {:.40}", call.name)).collect()
            }
            _ => String::new(),
        };
        let message = format!("Turn {}:{tools}", state.turns());
        let committed = tokio::task::spawn_blocking(move || {
            worktree::commit(site.workspace(), message.trim_end_matches(':'))
        })
        .await?;
        let advice = Advice::none().remember(own_tree(state));
        Ok(committed.err().into_iter().fold(advice, |advice, error| advice.warn(error.to_string())))
    }
}

#[async_trait]
impl Rail for Commits {
    fn name(&self) -> &str {
        "commits"
    }

    fn needs(&self) -> &[&str] {
        &["checkpoints"]
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let changed = agent.memo::<String>().unwrap_or_default() != own_tree(&agent.state);
        if changed { self.commit(agent).await } else { Ok(Advice::none()) }
    }

    async fn after_run(&self, agent: &View<'_>, _ending: &Ending) -> RailResult {
        if agent.state.acted() { self.commit(agent).await } else { self.before_model(agent).await }
    }
}
