//! Records the workspace just before and just after each turn's calls. What changes between those two checkpoints
//! is the agent's work, and what changes at any other time is the user's.

use std::sync::Arc;

use bogie_rail::{
    Advice, AgentInfo, AgentSpawner, Author, Capability, Checkpoint, Ending, NoOptions, Rail, RailFactory,
    RailInfo, RailResult, View, Workspace, async_trait,
};

const NAME: &str = "checkpoints";

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let info = RailInfo::new(NAME, "Records each turn's changes, for `diff` and `undo`.");
    info.always().provides(Capability::Checkpoints).factory(|_: NoOptions, context| {
        let sandbox = context.environment.sandbox();
        Ok(Checkpoints {
            info: context.agent.clone(),
            workspace: context.workspace.clone(),
            agents: context.agents.clone(),
            can_write: sandbox.write || !sandbox.enforced || !sandbox.allow_write.is_empty(),
        })
    })
}

/// Its memo is git's `HEAD` as it was when the run began.
struct Checkpoints {
    info: Arc<AgentInfo>,
    workspace: Arc<dyn Workspace>,
    agents: Arc<dyn AgentSpawner>,
    /// False if the kernel lets the agent change nothing, so that there is nothing to record.
    can_write: bool,
}

impl Checkpoints {
    async fn record(&self, agent: &View<'_>, by: Author) -> RailResult {
        let state = &agent.state;
        let has_baseline = !state.checkpoints().is_empty();
        // The agent's flows change files while the agent thinks, and those changes are not the user's.
        let has_flows = has_baseline && self.agents.works_in_background();
        let is_due = match by {
            Author::User => state.open_calls().iter().any(|(call, _)| agent.stack.acts(call)),
            _ => has_flows || (has_baseline && state.acted()),
        };
        if !is_due || !self.can_write {
            return Ok(Advice::none());
        }
        let by = if has_flows { Author::Agent } else { by };
        let tree = self.workspace.snapshot(by).await?;
        Ok(match state.checkpoints().last() {
            Some(last) if last.tree == tree => Advice::none(),
            // A flow's commands may change files before any of its agents has had a turn.
            _ => Advice::none().checkpoint(Checkpoint::new(state.turns().max(1), tree, by)),
        })
    }
}

#[async_trait]
impl Rail for Checkpoints {
    fn name(&self) -> &str {
        NAME
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        if !self.can_write {
            return Ok(Advice::none());
        }
        self.workspace.warm_up();
        let mut advice = self.record(agent, Author::User).await?;
        // The run's first agent watches for other runs and for commits.
        if self.info.is_child {
            return Ok(advice);
        }
        if self.workspace.enter()? {
            advice = advice.warn(
                "another run is working in this folder, so each may take some of the other's changes for its own; \
                 --worktree keeps them apart",
            );
        }
        // After a crash, the commit to compare with is still the one that the dead process began at.
        if agent.memo::<String>().is_none() {
            advice = advice.remember(self.workspace.head().await);
        }
        Ok(advice)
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
        // On a branch of the run's own, `HEAD` is meant to move.
        let Some(before) = agent.memo::<String>().filter(|_| !self.info.own_branch) else {
            return Ok(advice);
        };
        let advice = advice.remember(());
        Ok(match self.workspace.head().await.filter(|now| *now != before) {
            Some(now) => advice.warn(format!(
                "git's HEAD moved from {before} to {now}; `bogie undo` restores files, not commits or branches"
            )),
            None => advice,
        })
    }
}
