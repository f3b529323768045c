//! Records the workspace just before and just after each turn's calls. What changes between those two is
//! the agent's; what changes at any other time is the user's.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bogie_rail::{Advice, Author, Checkpoint, Ending, Rail, RailResult, View, async_trait};

use super::Site;
use crate::workspace::{self, Camera};

pub(super) struct Checkpoints {
    camera: Arc<Camera>,
    site: Arc<Site>,
    /// If the kernel lets the agent change nothing, there is nothing to record.
    writable: bool,
    /// Whether an agent above this one watches for other runs and for commits.
    is_child: bool,
}

impl Checkpoints {
    pub fn new(camera: Arc<Camera>, site: Arc<Site>, writable: bool, is_child: bool) -> Self {
        Self { camera, site, writable, is_child }
    }

    async fn record(&self, agent: &View<'_>, by: Author) -> RailResult {
        // The agent's flows work while it thinks.
        let beside = self.site.background.load(Ordering::SeqCst) > 0 && !agent.state.checkpoints().is_empty();
        let due = match by {
            Author::User => agent.state.open_calls().iter().any(|(call, _)| agent.stack.acts(call)),
            _ => beside || (agent.state.acted() && !agent.state.checkpoints().is_empty()),
        };
        if !due || !self.writable {
            return Ok(Advice::none());
        }
        let by = if beside { Author::Agent } else { by };
        let tree = self.camera.scan(by).await?;
        Ok(match agent.state.checkpoints().last() {
            Some(last) if last.tree == tree => Advice::none(),
            // A flow's commands may change files before any of its agents has had a turn.
            _ => Advice::none().checkpoint(Checkpoint::new(agent.state.turns().max(1), tree, by)),
        })
    }
}

#[async_trait]
impl Rail for Checkpoints {
    fn name(&self) -> &str {
        "checkpoints"
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        if !self.writable {
            return Ok(Advice::none());
        }
        self.camera.warm_up();
        let mut advice = self.record(agent, Author::User).await?;
        if self.is_child {
            return Ok(advice);
        }
        let (shared, head) = (self.camera.is_shared()?, workspace::head(self.site.workspace()).await);
        if shared {
            advice = advice.warn("another run is working in this folder, so each may take some of the other's changes for its own; --worktree keeps them apart");
        }
        // After a crash, the commit to compare with is still the one that the dead process began at.
        Ok(if agent.memo::<String>().is_some() { advice } else { advice.remember(head) })
    }

    async fn after_model(&self, agent: &View<'_>) -> RailResult {
        self.record(agent, Author::User).await
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        self.record(agent, Author::Agent).await
    }

    async fn on_answer(&self, agent: &View<'_>, _answer: &str) -> RailResult {
        self.record(agent, Author::Agent).await
    }

    async fn after_run(&self, agent: &View<'_>, _ending: &Ending) -> RailResult {
        let advice = self.record(agent, Author::Agent).await?;
        let commits = agent.stack.rails().iter().any(|rail| rail.name() == "commits");
        let Some(before) = agent.memo::<String>().filter(|_| !commits) else { return Ok(advice) };
        let advice = advice.remember(());
        Ok(match workspace::head(self.site.workspace()).await.filter(|now| *now != before) {
            Some(now) => advice.warn(format!("git's HEAD moved from {before} to {now}; `bogie undo` restores files, not commits or branches")),
            None => advice,
        })
    }
}
