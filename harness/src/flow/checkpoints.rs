//! A flow's checkpoints. What changes while a step that may write is under way is the flow's; what changes at
//! any other time is the user's.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{Author, Capability, Checkpoint, Event, FlowEvent};
use bogie_swarm_flow::Step;
use tokio::sync::Mutex;

use super::FlowContext;
use crate::error::{Result, blocking};
use crate::home::Home;
use crate::journal::Journal;
use crate::workspace::{self, Snapshotter, Store, worktree};

/// Records the workspace before and after the steps that may write to it.
pub(super) struct StepCheckpoints {
    home: Home,
    workspace: PathBuf,
    journal: Arc<Journal>,
    /// `None` if no rail of the flow records checkpoints.
    snapshotter: Option<Arc<Snapshotter>>,
    /// True if each step's changes are committed.
    commits: bool,
    /// How many steps that may write are under way.
    writers: Mutex<usize>,
}

impl StepCheckpoints {
    pub fn new(context: &FlowContext) -> Self {
        let has = |capability| context.agent.capabilities.contains(&capability);
        Self {
            home: context.home.clone(),
            workspace: context.workspace().into(),
            journal: context.journal().clone(),
            snapshotter: has(Capability::Checkpoints)
                .then(|| context.runtime.snapshotter(context.workspace())),
            commits: has(Capability::Commits),
            writers: Mutex::new(0),
        }
    }

    /// Does `work`, with a checkpoint on each side if it `writes`.
    pub async fn around<T>(&self, writes: bool, step: &Step, work: impl Future<Output = T>) -> Result<T> {
        let Some(snapshotter) = self.snapshotter.as_ref().filter(|_| writes) else { return Ok(work.await) };
        let mut writers = self.writers.lock().await;
        if *writers == 0 {
            self.record(snapshotter.scan(Author::User).await?, Author::User, true)?;
        }
        self.journal.append(Event::Flow(FlowEvent::Writes { step: step.id.clone() }))?;
        *writers += 1;
        drop(writers);
        let done = work.await;
        let mut writers = self.writers.lock().await;
        *writers -= 1;
        if self.record(snapshotter.scan(Author::Agent).await?, Author::Agent, *writers > 0)? && self.commits {
            let (workspace, label) = (self.workspace.clone(), step.work.label());
            if let Err(error) = blocking(move || worktree::commit(&workspace, &label)).await {
                self.journal.append(Event::Warning { text: error.to_string() })?;
            }
        }
        Ok(done)
    }

    /// Records a checkpoint if one is due, and returns whether the tree is new.
    /// `acting` says whether more may change before the next record.
    fn record(&self, tree: String, by: Author, acting: bool) -> Result<bool> {
        let state = self.journal.state();
        let is_new = state.checkpoints().last().is_none_or(|last| last.tree != tree);
        let acted = state.acted();
        let turn = state.turns();
        drop(state);
        // Only a checkpoint says that nothing is under way any more.
        if is_new || (acted && !acting) {
            self.journal.append(Event::Checkpoint(Checkpoint::new(turn.max(1), tree, by)))?;
        }
        if acting && (is_new || !acted) {
            self.journal.append(Event::Flow(FlowEvent::Acting))?;
        }
        Ok(is_new)
    }

    /// Records what the steps that were dropped have changed.
    pub async fn record_dropped_steps(&self) -> Result<()> {
        match (&self.snapshotter, std::mem::take(&mut *self.writers.lock().await)) {
            (Some(snapshotter), 1..) => {
                self.record(snapshotter.scan(Author::Agent).await?, Author::Agent, false).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// The indices of the checkpoints whose changes are no longer in the workspace.
    pub async fn undone(&self) -> Result<BTreeSet<usize>> {
        let (state, home) = (self.journal.state(), self.home.clone());
        let Some(snapshotter) = self.snapshotter.as_ref().filter(|_| state.checkpoints().len() > 1) else {
            return Ok(BTreeSet::new());
        };
        let now = snapshotter.scan(Author::User).await?;
        blocking(move || workspace::undone(&Store::open(&home)?, state.checkpoints(), &now)).await
    }
}
