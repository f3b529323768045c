//! The [`Host`] of a real run: what it knows of a flow's steps, across processes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bogie_rail::{Amount, Author, Ending, Event, FlowEvent, Limit, Record, async_trait};
use bogie_swarm_flow::{FailureKind, Host, Outcome, Step, StepResult};
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use tokio::sync::{Semaphore, watch};
use tokio_util::task::TaskTracker;

use super::footprints::Footprints;
use super::worktrees::Worktrees;
use crate::agent::Agent;
use crate::child::Parent;
use crate::error::{Error, Result};
use crate::rails::Site;
use crate::rails::team::{Board, Post};

/// Each step has a sandbox, so a flow that sets no limit of its own still gets one.
const AT_ONCE: usize = 256;
const PHASES_NAMED: usize = 3;

pub(super) struct Stage {
    pub parent: Parent,
    pub conductor: Arc<Agent>,
    /// Where commands run, unless they have a worktree.
    pub site: Arc<Site>,
    pub footprints: Footprints,
    pub worktrees: Worktrees,
    /// What is left of `max_turns`, if that is set.
    pub turns: Option<Arc<AtomicU64>>,
    /// The requests that cancel the remote tasks of steps that were dropped.
    pub farewells: TaskTracker,
    room: Semaphore,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    steps: HashMap<String, Known>,
    /// How many checkpoints earlier processes took, and how many they had taken at the last undo.
    checkpoints: (usize, usize),
    /// The steps whose changes to the workspace are gone.
    fallen: HashSet<String>,
    replayed: HashSet<String>,
    /// The step of the last `Pending` record, until its `Started`.
    pending: Option<String>,
    /// The unfinished steps whose command may have run.
    launched: HashSet<String>,
    /// Each post's team, member and step.
    posts: Vec<(String, String, String, Post)>,
    boards: HashMap<String, watch::Sender<Board>>,
}

struct Known {
    phase: String,
    writes: bool,
    /// The checkpoints that were taken while it was under way.
    from: usize,
    to: Option<usize>,
}

impl Ledger {
    fn apply(&mut self, event: &Event) {
        let (count, undo) = &mut self.checkpoints;
        match event {
            Event::Opened { .. } => self.replayed.clear(),
            Event::Checkpoint(checkpoint) => {
                *count += 1;
                *undo = if checkpoint.by == Author::Undo { *count } else { *undo };
            }
            Event::Flow(FlowEvent::Pending { step }) => self.pending = Some(step.clone()),
            Event::Flow(FlowEvent::Launched { step }) => _ = self.launched.insert(step.clone()),
            Event::Flow(FlowEvent::Asked { step, .. }) => _ = self.launched.remove(step),
            Event::Flow(FlowEvent::Started { step, kind, phase, .. }) => {
                if self.pending.take().as_ref() != Some(step) && kind == "exec" {
                    self.launched.insert(step.clone());
                }
                self.steps
                    .entry(step.clone())
                    .or_insert(Known { phase: phase.clone(), writes: false, from: *count, to: None })
                    .to = None;
            }
            Event::Flow(FlowEvent::Ended { step, .. }) => {
                self.launched.remove(step);
                self.steps.get_mut(step).into_iter().for_each(|known| known.to = Some(*count))
            }
            Event::Flow(FlowEvent::Writes { step }) => {
                self.steps.get_mut(step).into_iter().for_each(|known| known.writes = true)
            }
            Event::Flow(FlowEvent::Replayed { steps }) => {
                self.replayed.extend(steps.iter().cloned());
                for (team, member, step, post) in &self.posts {
                    let board = self.boards.get(team).filter(|_| steps.contains(step));
                    board.inspect(|board| board.send_modify(|board| board.apply(member, post.clone())));
                }
            }
            Event::Flow(FlowEvent::Posted { team, member, step, post }) => {
                self.posts.extend(
                    Post::deserialize(post).map(|post| (team.clone(), member.clone(), step.clone(), post)),
                );
            }
            _ => {}
        }
    }
}

impl Stage {
    pub fn new(parent: Parent, conductor: Arc<Agent>, site: Arc<Site>, records: &[Record]) -> Self {
        let mut ledger = Ledger::default();
        records.iter().for_each(|record| ledger.apply(&record.event));
        let turns = parent
            .setup
            .config
            .settings
            .max_turns
            .map(|most| most.saturating_sub(parent.meter.journal.state().turns()));
        Self {
            footprints: Footprints::new(&parent, &conductor),
            worktrees: Worktrees::new(&parent, records),
            turns: turns.map(|left| Arc::new(left.into())),
            farewells: TaskTracker::new(),
            room: Semaphore::new(AT_ONCE),
            ledger: Mutex::new(ledger),
            parent,
            conductor,
            site,
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    pub fn was_launched(&self, step: &str) -> bool {
        self.ledger().launched.contains(step)
    }

    /// Finds the steps whose changes have been undone since an earlier process made them.
    pub async fn look_back(&self) -> Result<()> {
        let undone = self.footprints.undone().await?;
        let Ledger { steps, checkpoints: (count, undo), fallen, .. } = &mut *self.ledger();
        let has_fallen = |known: &Known| {
            known.writes && undone.range(known.from..known.to.unwrap_or(*count)).next().is_some()
        };
        // An unfinished agent that has changed a file back is in the middle of its work, unless a person did that.
        fallen.extend(
            steps
                .iter()
                .filter(|(_, known)| has_fallen(known) && (known.to.is_some() || known.from < *undo))
                .map(|(id, _)| id.clone()),
        );
        Ok(())
    }

    /// A team's board, with what was posted by the steps that this process builds on.
    pub fn board(&self, name: &str) -> watch::Sender<Board> {
        let Ledger { steps, fallen, replayed, posts, boards, .. } = &mut *self.ledger();
        let counts = |step: &String| {
            replayed.contains(step)
                || (steps.get(step).is_some_and(|known| known.to.is_none()) && !fallen.contains(step))
        };
        let board = boards.entry(name.into()).or_insert_with(|| {
            let mut board = Board::default();
            let ours = posts.iter().filter(|(team, _, step, _)| team == name && counts(step));
            ours.for_each(|(_, member, _, post)| board.apply(member, post.clone()));
            watch::Sender::new(board)
        });
        board.clone()
    }

    /// Adds where the budget went to an ending that is for want of it.
    pub fn explain(&self, mut ending: Ending) -> Ending {
        let (state, mut phases) = (self.parent.meter.journal.state(), BTreeMap::<String, Amount>::new());
        for (id, known) in self.ledger().steps.iter().filter(|_| ending.limit.is_some()) {
            let sum = phases
                .entry(if known.phase.is_empty() { "(no phase)".into() } else { known.phase.clone() })
                .or_default();
            *sum = *sum + state.delegated(id).charged();
        }
        let by_cost = ending.limit == Some(Limit::Cost);
        let mut phases: Vec<_> = phases.into_iter().filter(|(_, sum)| sum.tokens > 0).collect();
        phases.sort_by_key(|(_, sum)| std::cmp::Reverse((by_cost.then_some(sum.cost), sum.tokens)));
        let named = |(phase, sum): &(String, Amount)| {
            if by_cost { format!("{phase} {}", sum.cost) } else { format!("{phase} {} tokens", sum.tokens) }
        };
        let heaviest: Vec<_> = phases.iter().take(PHASES_NAMED).map(named).collect();
        if let Some(reason) = ending.reason.as_mut().filter(|_| !heaviest.is_empty()) {
            *reason += &format!("; the heaviest phases: {}", heaviest.join(", "));
        }
        ending
    }
}

#[async_trait]
impl Host for Stage {
    async fn perform(&self, step: &Step) -> StepResult {
        let _room = self.room.acquire().await;
        let _slot = self.parent.setup.slot().await;
        match self.work(step).await {
            Ok(performed) => performed,
            Err(Error::Refused(cause)) => StepResult::Invalid(cause),
            Err(Error::Failed(cause)) => StepResult::Done(Outcome::failure(FailureKind::Failed, cause)),
        }
    }

    fn record(&self, event: Event) -> Result<(), String> {
        if let Event::Flow(FlowEvent::Started { step, kind, .. }) = &event
            && kind == "exec"
        {
            self.record(Event::Flow(FlowEvent::Pending { step: step.clone() }))?;
        }
        self.ledger().apply(&event);
        self.parent.meter.journal.append(event).map_err(|error| error.to_string())
    }

    fn is_intact(&self, step: &str) -> bool {
        !self.ledger().fallen.contains(step)
    }

    fn spent(&self, step: &str) -> Amount {
        self.parent.meter.journal.state().delegated(step).charged()
    }
}
