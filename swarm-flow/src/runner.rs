//! Drives a flow: replays what earlier processes finished, in their order, and has the host do the rest.
//!
//! Whether a step is replayed or run is decided only when the flow has nothing else to do. So a replayed
//! outcome finds the flow in the same state as in the first run, however long each step took.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::SystemTime;

use bogie_rail::{Amount, AttemptId, Budget, Ending, Event, FlowEvent, Limit, OpenQuestion, Status, clip};
use futures_channel::oneshot;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::history::{EarlierStep, StepEnd, StepHistory};
use crate::{FailureKind, FlowHistory, Host, Library, Limits, Outcome, Step, StepResult, Wf, Work};

/// How many agents a run may start, unless [`Runner::max_agents`] says otherwise.
pub const MAX_AGENTS: u64 = 10_000;
const UNFINISHED: usize = usize::MAX;
const MAX_LOGS: usize = 10_000;
const LOG_BYTES: usize = 4096;

/// One run of a flow. Each field has a default that suits a first run with no limits.
#[non_exhaustive]
pub struct Runner {
    host: Arc<dyn Host>,
    /// What earlier processes did.
    pub history: FlowHistory,
    /// The run's budget, which already counts all that earlier processes spent.
    pub budget: Budget,
    /// That budget's limits, for [`Wf::remaining`].
    pub limits: Limits,
    /// The most agents, replayed ones included.
    pub max_agents: u64,
    /// Where child flows are found.
    pub library: Library,
    /// The seed of the flow's random numbers.
    pub seed: u64,
    /// When the first process began, in milliseconds since 1970.
    pub began: u64,
}

impl Runner {
    /// A runner for a first run with no limits.
    pub fn new(host: Arc<dyn Host>) -> Self {
        let budget = Budget::new(None, None, Amount::default());
        let history = FlowHistory::of(&[]);
        let limits = Limits::default();
        let library = Library::default();
        Self {
            host,
            history,
            budget,
            limits,
            max_agents: MAX_AGENTS,
            library,
            seed: fastrand::u64(..),
            began: now(),
        }
    }

    /// Runs `flow` until it returns, or until all that it waits for is halted.
    pub async fn run<T, F: Future<Output = Result<T>>>(
        self,
        flow: impl FnOnce(Wf) -> F,
    ) -> Result<T, Ending> {
        let Self { host, history, budget, limits, max_agents, library, seed, began } = self;
        let state = SchedulerState {
            history,
            queue: BTreeMap::new(),
            asked: 0,
            counts: HashMap::new(),
            unrecorded: Vec::new(),
            halts: Vec::new(),
            agents: 0,
            logs: 0,
        };
        let scheduler = Arc::new(Scheduler {
            host,
            budget,
            max_agents,
            library,
            seed,
            state: Mutex::new(state),
            live: AtomicUsize::new(0),
            busy_scripts: AtomicUsize::new(0),
        });
        let mut flow = pin!(flow(Wf::root(scheduler.clone(), limits, began)));
        let ended = std::future::poll_fn(|context| {
            let tracker =
                Arc::new(WakeTracker { woken: AtomicBool::new(false), inner: context.waker().clone() });
            if let Poll::Ready(result) = flow.as_mut().poll(&mut Context::from_waker(&tracker.clone().into()))
            {
                return Poll::Ready(Some(result));
            }
            let at_rest =
                !tracker.woken.load(Ordering::SeqCst) && scheduler.busy_scripts.load(Ordering::SeqCst) == 0;
            let stuck = at_rest && !scheduler.advance() && scheduler.live.load(Ordering::SeqCst) == 0;
            if stuck && !scheduler.state().halts.is_empty() { Poll::Ready(None) } else { Poll::Pending }
        });
        let result = ended.await;
        // A failure to record halts the flow, and so is among the halts below.
        scheduler.record_all(None).ok();
        let halts = std::mem::take(&mut scheduler.state().halts);
        let (questions, others): (Vec<_>, Vec<_>) =
            halts.into_iter().partition(|halt| halt.status == Status::Waiting);
        match (others.into_iter().next(), result) {
            (Some(halt), _) => Err(halt),
            (None, Some(result)) => result.map_err(Ending::from),
            (None, None) => Err(Ending::waiting(
                questions.into_iter().find_map(|question| question.reason).unwrap_or_default(),
            )),
        }
    }
}

/// A waker that records that it was woken, which means that the flow has more to do.
struct WakeTracker {
    woken: AtomicBool,
    inner: Waker,
}

impl Wake for WakeTracker {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::SeqCst);
        self.inner.wake_by_ref();
    }
}

/// Decides whether each step is replayed or run, and records it. Every [`Wf`] of a run shares one.
pub(crate) struct Scheduler {
    pub host: Arc<dyn Host>,
    pub budget: Budget,
    max_agents: u64,
    pub library: Library,
    pub seed: u64,
    state: Mutex<SchedulerState>,
    /// How many steps the host is doing.
    live: AtomicUsize,
    /// How many scripts are loading, or computing their next request on their own threads.
    pub busy_scripts: AtomicUsize,
}

struct SchedulerState {
    history: FlowHistory,
    /// The steps that wait to be decided. First come those that have ended before, in the order in which they
    /// ended, and then the others, in the order in which they were asked for.
    queue: BTreeMap<(usize, usize), (String, oneshot::Sender<StepDecision>)>,
    asked: usize,
    /// How often each hash has been asked for, in each attempt and outside them.
    counts: HashMap<Option<AttemptId>, HashMap<String, u64>>,
    /// The replayed steps that the journal does not list yet.
    unrecorded: Vec<String>,
    halts: Vec<Ending>,
    agents: u64,
    logs: usize,
}

/// What the steps of one [`Wf`] have in common.
#[derive(Clone)]
pub(crate) struct StepScope {
    pub budget: Budget,
    pub phase: String,
    pub attempt: Option<AttemptId>,
    pub answer: Option<Arc<StepAnswer>>,
}

/// The answer with which a suspended step of an attempt goes on.
pub(crate) struct StepAnswer {
    pub question: OpenQuestion,
    pub value: Value,
}

/// Whether a step is replayed, resumed or run afresh.
enum StepDecision {
    Replay {
        id: String,
        end: Box<StepEnd>,
    },
    Resume(Box<EarlierStep>),
    Fresh {
        generation: u64,
        /// Why an earlier process's work cannot be used.
        why: Option<&'static str>,
    },
}

/// Adds one to a counter until it is dropped.
pub(crate) struct CountGuard<'a>(&'a AtomicUsize);

impl<'a> CountGuard<'a> {
    pub fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::SeqCst);
        Self(count)
    }
}

impl Drop for CountGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Scheduler {
    fn state(&self) -> MutexGuard<'_, SchedulerState> {
        self.state.lock()
    }

    /// A step's key: the `hash` of its inputs, and how often that hash has come before.
    pub fn key(&self, hash: String, attempt: Option<&AttemptId>) -> String {
        let mut state = self.state();
        let counts = state.counts.entry(attempt.cloned()).or_default();
        let count = counts.entry(hash.clone()).and_modify(|count| *count += 1).or_default();
        let key = format!("{hash}-{count}");
        attempt.map_or(key.clone(), |attempt| attempt.step_key(&key))
    }

    /// Has the steps of `attempt` counted and replayed from its first.
    pub fn begin_attempt(&self, attempt: &AttemptId) {
        let mut state = self.state();
        state.counts.remove(&Some(attempt.clone()));
        state.history.rewind(attempt);
    }

    pub fn with_history<T>(&self, read: impl FnOnce(&FlowHistory) -> T) -> T {
        read(&self.state().history)
    }

    /// Keeps a run whose other steps have halted from ending, until the guard is dropped.
    pub fn count_as_live(&self) -> CountGuard<'_> {
        CountGuard::new(&self.live)
    }

    /// Replays the earliest step that can be replayed, or else lets every waiting step begin. Returns false
    /// if no step waits.
    fn advance(&self) -> bool {
        let SchedulerState { history, queue, unrecorded, .. } = &mut *self.state();
        let usable = |history: &StepHistory, step: &EarlierStep| {
            history.is_due(step) && !history.must_run_again(step) && self.host.is_intact(&step.id)
        };
        while let Some((position, step)) = queue.range(..(UNFINISHED, 0)).find_map(|(position, (key, _))| {
            let history = history.around(key);
            Some((*position, history.step(key).filter(|step| usable(history, step))?.clone()))
        }) {
            let (Some((key, waiter)), Some(end)) = (queue.remove(&position), step.end) else { continue };
            let history = history.around(&key);
            history.mark_replayed(&step.id);
            if history.reopen(&key) {
                queue.insert((UNFINISHED, position.1), (key, waiter));
            } else if waiter.send(StepDecision::Replay { id: step.id.clone(), end: end.into() }).is_ok() {
                unrecorded.push(step.id);
                return true;
            }
        }
        let any = !queue.is_empty();
        let mut waiting: Vec<_> = std::mem::take(queue).into_iter().collect();
        waiting.sort_by_key(|((_, asked), _)| *asked);
        for (_, (key, waiter)) in waiting {
            let history = history.around(&key);
            let _waiting = waiter.send(match history.step(&key) {
                Some(step) if usable(history, step) => StepDecision::Resume(step.clone().into()),
                Some(step) if history.must_run_again(step) => StepDecision::Fresh {
                    generation: step.generation + 1,
                    why: Some("runs again, because no agent of the flow succeeded"),
                },
                Some(step) if history.is_due(step) => StepDecision::Fresh {
                    generation: step.generation + 1,
                    why: Some("runs again, because its changes were undone"),
                },
                Some(step) => StepDecision::Fresh {
                    generation: step.generation + 1,
                    why: Some("runs again, because a step before it did"),
                },
                None => StepDecision::Fresh {
                    generation: 0,
                    why: history.has_diverged().then_some("runs, because it is new or has changed"),
                },
            });
        }
        any
    }

    pub fn record(&self, event: Event) -> Result<()> {
        self.record_all(Some(event))
    }

    /// Records the replays that the journal does not list yet, and then `event`.
    fn record_all(&self, event: Option<Event>) -> Result<()> {
        let steps = std::mem::take(&mut self.state().unrecorded);
        let replayed = (!steps.is_empty()).then_some(Event::Flow(FlowEvent::Replayed { steps }));
        let stored = replayed.into_iter().chain(event).try_for_each(|event| {
            self.state().history.follow(&event);
            self.host.record(event)
        });
        if let Err(cause) = stored {
            let ending = Ending::failed(cause);
            // The failure also halts the flow, so that a script cannot catch it and go on unrecorded.
            self.state().halts.push(ending.clone());
            return Err(Error::Ends(ending));
        }
        Ok(())
    }

    pub fn log(&self, text: &str) -> Result<()> {
        let text = clip(text, LOG_BYTES).into_owned();
        let mut state = self.state();
        state.logs += 1;
        let logs = state.logs;
        let known = state.history.was_logged(&text);
        drop(state);
        match logs {
            _ if known || logs > MAX_LOGS + 1 => Ok(()),
            ..=MAX_LOGS => self.record(Event::Flow(FlowEvent::Logged { text })),
            _ => self.record(Event::Warning {
                text: format!("the flow has logged {MAX_LOGS} lines; the rest are dropped"),
            }),
        }
    }

    /// Records why the flow must end, and never returns, so that nothing is built on a step that a later
    /// process will resume.
    async fn halt<T>(&self, ending: Ending) -> T {
        self.state().halts.push(ending);
        std::future::pending().await
    }

    /// Counts an agent or a child flow, and halts if that passes `max_agents`.
    pub async fn count_agent(&self) {
        let agents = {
            let mut state = self.state();
            state.agents += 1;
            state.agents
        };
        if agents > self.max_agents {
            self.halt(Ending::exhausted(Limit::Agents)).await
        }
    }

    /// Replays or runs the step with this key, and returns its id and how it ended.
    pub async fn step(&self, key: String, work: Work, scope: &StepScope) -> Result<(String, StepEnd)> {
        let budget = &scope.budget;
        let (sender, decision) = oneshot::channel();
        {
            let SchedulerState { history, queue, asked, .. } = &mut *self.state();
            *asked += 1;
            let end = history.around(&key).step(&key).and_then(|step| step.end.as_ref());
            let ended = end.map_or(UNFINISHED, |end| end.order);
            queue.insert((ended, *asked), (key.clone(), sender));
        }
        let (id, resumed, answer) = match decision.await.map_err(Error::from_source)? {
            StepDecision::Replay { id, end } => {
                budget.recall(end.spent, &self.budget);
                return Ok((id, *end));
            }
            StepDecision::Resume(earlier) if earlier.is_retry => {
                self.record(Event::Warning {
                    text: format!("`{}` is tried again, because the flow ended on its failure", work.label()),
                })?;
                (earlier.id, false, None)
            }
            StepDecision::Resume(earlier) => {
                let given = scope.answer.as_ref().filter(|answer| answer.question.step == earlier.id);
                let given = given.map(|answer| (answer.question.inquiry.clone(), answer.value.clone()));
                (earlier.id.clone(), true, given.or(earlier.answer()))
            }
            StepDecision::Fresh { generation, why } => {
                if let Some(why) = why {
                    self.record(Event::Warning { text: format!("`{}` {why}", work.label()) })?;
                }
                (format!("{key}-{generation}"), false, None)
            }
        };
        budget.recall(self.host.spent(&id), &self.budget);
        let kind = work.kind().into();
        let label = work.label();
        let (phase, is_in_attempt) = (scope.phase.clone(), scope.attempt.is_some());
        self.record(Event::Flow(FlowEvent::Started { step: id.clone(), kind, label, phase }))?;
        let step = Step { id, work, budget: budget.clone(), resumed, is_in_attempt, answer };
        let performed = {
            let _live = self.count_as_live();
            self.host.perform(&step).await
        };
        let end_with =
            |outcome| StepEnd { order: 0, outcome, spent: self.host.spent(&step.id), clock: now() };
        if let Some(outcome) = suspension(&step, &performed) {
            let reason = outcome.reason.clone().unwrap_or_default();
            self.record(Event::Flow(FlowEvent::Suspended { step: step.id.clone(), reason }))?;
            return Ok((step.id.clone(), end_with(outcome)));
        }
        let outcome = match performed {
            StepResult::Done(outcome) => outcome,
            StepResult::Invalid(cause) => return Err(Error::invalid(cause)),
            StepResult::Halts(ending) => self.halt(ending).await,
            StepResult::Asks(inquiry) => {
                let ending = Ending::waiting(&inquiry.text);
                self.record(Event::Flow(FlowEvent::Asked { step: step.id.clone(), inquiry }))?;
                self.halt(ending).await
            }
        };
        let end = end_with(outcome);
        let outcome = serde_json::to_value(&end.outcome).map_err(Error::from_source)?;
        self.record(Event::Flow(FlowEvent::Ended {
            step: step.id.clone(),
            outcome,
            spent: end.spent,
            clock: end.clock,
        }))?;
        Ok((step.id, end))
    }
}

/// The outcome of a step that can go on when its attempt is made again, if this is one.
fn suspension(step: &Step, performed: &StepResult) -> Option<Outcome> {
    let is_at_budget = |outcome: &Outcome| {
        outcome.more.get("limit").is_some_and(|limit| limit == "tokens" || limit == "cost")
    };
    match performed {
        _ if !step.is_in_attempt || matches!(step.work, Work::Human(_)) => None,
        StepResult::Asks(inquiry) => {
            let question = OpenQuestion { step: step.id.clone(), inquiry: inquiry.clone() };
            Some(Outcome::failure(FailureKind::Waiting, &inquiry.text).with("question", json!(question)))
        }
        StepResult::Done(outcome) if is_at_budget(outcome) => Some(outcome.clone()),
        _ => None,
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}
