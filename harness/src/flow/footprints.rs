//! A flow's checkpoints. What changes while a step that may write is under way is the flow's; what changes at
//! any other time is the user's.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{Author, Checkpoint, Event, FlowEvent};
use bogie_swarm_flow::Step;
use tokio::sync::Mutex;

use crate::agent::Agent;
use crate::child::Parent;
use crate::error::{Error, Result, blocking};
use crate::home::Home;
use crate::journal::Journal;
use crate::workspace::{self, Camera, Store, worktree};

pub(super) struct Footprints {
    home: Home,
    workspace: PathBuf,
    journal: Arc<Journal>,
    /// There is none without the `checkpoints` rail.
    camera: Option<Arc<Camera>>,
    commits: bool,
    /// How many steps that may write are under way.
    writers: Mutex<usize>,
}

impl Footprints {
    pub fn new(parent: &Parent, conductor: &Agent) -> Self {
        let (setup, has) =
            (&parent.setup, |name| conductor.stack.rails().iter().any(|rail| rail.name() == name));
        Self {
            home: setup.home.clone(),
            workspace: setup.workspace.clone(),
            journal: parent.meter.journal.clone(),
            camera: has("checkpoints").then(|| setup.family.camera(&setup.home, &setup.workspace)),
            commits: has("commits"),
            writers: Mutex::new(0),
        }
    }

    /// Does `work`, with a checkpoint on each side if it `writes`.
    pub async fn around<T>(&self, writes: bool, step: &Step, work: impl Future<Output = T>) -> Result<T> {
        let Some(camera) = self.camera.as_ref().filter(|_| writes) else { return Ok(work.await) };
        let mut writers = self.writers.lock().await;
        if *writers == 0 {
            self.record(camera.scan(Author::User).await?, Author::User, true)?;
        }
        self.journal.append(Event::Flow(FlowEvent::Writes { step: step.id.clone() }))?;
        *writers += 1;
        drop(writers);
        let done = work.await;
        let mut writers = self.writers.lock().await;
        *writers -= 1;
        if self.record(camera.scan(Author::Agent).await?, Author::Agent, *writers > 0)? && self.commits {
            let (workspace, label) = (self.workspace.clone(), step.work.label());
            let committed = tokio::task::spawn_blocking(move || worktree::commit(&workspace, &label))
                .await
                .map_err(Error::failed)?;
            committed
                .map(drop)
                .or_else(|error| self.journal.append(Event::Warning { text: error.to_string() }))?;
        }
        Ok(done)
    }

    /// Returns whether the tree is new. `acting` says whether more may change before the next record.
    fn record(&self, tree: String, by: Author, acting: bool) -> Result<bool> {
        let state = self.journal.state();
        let (is_new, acted, turn) =
            (state.checkpoints().last().is_none_or(|last| last.tree != tree), state.acted(), state.turns());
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
    pub async fn settle(&self) -> Result<()> {
        match (&self.camera, std::mem::take(&mut *self.writers.lock().await)) {
            (Some(camera), 1..) => {
                self.record(camera.scan(Author::Agent).await?, Author::Agent, false).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// The places among the checkpoints of those whose changes are gone.
    pub async fn undone(&self) -> Result<BTreeSet<usize>> {
        let (state, home) = (self.journal.state(), self.home.clone());
        let Some(camera) = self.camera.as_ref().filter(|_| state.checkpoints().len() > 1) else {
            return Ok(BTreeSet::new());
        };
        let now = camera.scan(Author::User).await?;
        blocking(move || workspace::undone(&Store::open(&home)?, state.checkpoints(), &now)).await
    }
}
