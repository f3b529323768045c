//! Records the workspace just before and just after the agent's calls and checks. What changes between those two
//! checkpoints is the agent's work, as is all that changes while it has background jobs. The rest is the user's.

use std::path::Path;
use std::sync::Arc;

use bogie_rail::{
    Advice, AgentInfo, AgentSpawner, Author, Call, Capability, Checkpoint, Ending, Environment, NoOptions,
    Output, Rail, RailFactory, RailInfo, RailResult, Unsettled, View, Workspace, async_trait,
};
use parking_lot::Mutex;

const NAME: &str = "checkpoints";

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let info = RailInfo::new(NAME, "Records each turn's changes, for `diff` and `undo`.");
    info.always().provides(Capability::Checkpoints).factory(|_: NoOptions, context| {
        let sandbox = context.environment.sandbox();
        Ok(Checkpoints {
            info: context.agent.clone(),
            workspace: context.workspace.clone(),
            environment: context.environment.clone(),
            agents: context.agents.clone(),
            can_write: sandbox.write || !sandbox.enforced || !sandbox.allow_write.is_empty(),
            step: Mutex::default(),
        })
    })
}

struct Checkpoints {
    info: Arc<AgentInfo>,
    workspace: Arc<dyn Workspace>,
    environment: Arc<dyn Environment>,
    agents: Arc<dyn AgentSpawner>,
    /// False if the kernel lets the agent change nothing, so that there is nothing to record.
    can_write: bool,
    step: Mutex<Step>,
}

/// What has happened since the last snapshot of the agent's changes.
#[derive(Default)]
struct Step {
    /// True if a check may have run. It runs code that the agent wrote.
    may_have_checked: bool,
    /// The files that file tools have changed.
    edited: Vec<String>,
}

impl Checkpoints {
    /// Whether anything of the agent's goes on between its calls.
    fn works_in_background(&self, agent: &View<'_>) -> bool {
        agent
            .state
            .checkpoints()
            .last()
            .is_some_and(|last| last.has_jobs() || self.agents.works_in_background())
    }

    async fn record(&self, agent: &View<'_>, by: Author) -> RailResult {
        if !self.can_write {
            return Ok(Advice::none());
        }
        let last = agent.state.checkpoints().last();
        // Asked first, since a job that ends during the snapshot may have written after it.
        let may_have_jobs = by == Author::Agent || last.is_some_and(Checkpoint::has_jobs);
        let has_jobs = may_have_jobs && self.environment.has_jobs().await;
        // A flow's commands may change files before any of its agents has had a turn.
        let mut checkpoint =
            Checkpoint::new(agent.state.turns().max(1), self.workspace.snapshot(by).await?, by);
        checkpoint.unsettled = has_jobs.then_some(Unsettled::Jobs);
        if by == Author::Agent {
            checkpoint.edited = std::mem::take(&mut *self.step.lock()).edited;
        }
        Ok(if checkpoint.is_news_after(last) {
            Advice::none().checkpoint(checkpoint)
        } else {
            Advice::none()
        })
    }

    /// Records the workspace before calls that can change it, or before a check that may follow.
    async fn record_before_work(&self, agent: &View<'_>) -> RailResult {
        let will_act = agent.state.open_calls().iter().any(|(call, _)| agent.stack.acts(call));
        let may_check = !self.info.goal.checks.is_empty() && !agent.state.checkpoints().is_empty();
        if !will_act && !may_check {
            return Ok(Advice::none());
        }
        let by = if self.works_in_background(agent) { Author::Agent } else { Author::User };
        let advice = self.record(agent, by).await?;
        self.step.lock().may_have_checked = may_check;
        Ok(advice)
    }

    async fn record_work(&self, agent: &View<'_>) -> RailResult {
        let has_worked =
            agent.state.acted() || self.step.lock().may_have_checked || self.works_in_background(agent);
        match has_worked && !agent.state.checkpoints().is_empty() {
            true => self.record(agent, Author::Agent).await,
            false => Ok(Advice::none()),
        }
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
        // A chat's jobs run on between messages, but that is when the user works.
        let advice = match agent.state.checkpoints().last().is_some_and(Checkpoint::has_jobs) {
            true => self.record(agent, Author::User).await?,
            false if agent.state.open_calls().is_empty() => Advice::none(),
            false => self.record_before_work(agent).await?,
        };
        if self.info.is_child || !self.workspace.enter()? {
            return Ok(advice);
        }
        Ok(advice.warn(
            "another run is working in this folder, so each may take some of the other's changes for its own; \
             --worktree keeps them apart",
        ))
    }

    async fn after_model(&self, agent: &View<'_>) -> RailResult {
        self.record_before_work(agent).await
    }

    async fn after_tool(&self, agent: &View<'_>, call: &Call, output: &Output) -> RailResult {
        if !output.error && agent.stack.acts(call) {
            let workspace = self.environment.workspace();
            let relative = |path: &String| {
                let inner = Path::new(path).strip_prefix(workspace).or(Path::new(path).strip_prefix("."));
                inner.map_or(path.clone(), |inner| inner.to_string_lossy().into())
            };
            self.step.lock().edited.extend(agent.stack.paths(call).iter().map(relative));
        }
        Ok(Advice::none())
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        // Any sooner, the first scan would compete with the making of the first request.
        if self.can_write {
            self.workspace.warm_up();
        }
        self.record_work(agent).await
    }

    async fn on_answer(&self, agent: &View<'_>, _answer: &str) -> RailResult {
        if !agent.state.acted() && !self.works_in_background(agent) {
            // A flow, and a run that is resumed at its answer, come here without `after_model`.
            let is_recorded = self.step.lock().may_have_checked;
            return if is_recorded { Ok(Advice::none()) } else { self.record_before_work(agent).await };
        }
        let advice = self.record_work(agent).await?;
        self.step.lock().may_have_checked = !self.info.goal.checks.is_empty();
        Ok(advice)
    }

    async fn after_run(&self, agent: &View<'_>, _ending: &Ending) -> RailResult {
        match (self.record_work(agent).await, agent.state.checkpoints().last()) {
            // Whoever next opens the run takes the snapshot, so that the agent's changes do not pass for the user's.
            (Err(error), Some(last)) => {
                let mut repeated =
                    Checkpoint::new(agent.state.turns().max(1), last.snapshot(), Author::Agent);
                repeated.unsettled = Some(Unsettled::Failed);
                Ok(Advice::none()
                    .checkpoint(repeated)
                    .warn(format!("the last changes are not recorded yet: {error}")))
            }
            (outcome, _) => outcome,
        }
    }
}
