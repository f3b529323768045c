//! The operators of a flow: agents, commands, questions, budgets and phases.

use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{Amount, Ending, Inquiry, Limit, Usd};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};
use crate::runner::{Scheduler, StepScope};
use crate::schema::Schema;
use crate::{AgentOptions, ExecOptions, FlowOptions, GateDecision, Outcome, Session, Work};

/// How deep flows may call flows.
pub(crate) const MAX_FLOW_DEPTH: usize = 8;
/// The most that the inputs of one step may hold.
const INPUT_BYTES: usize = 8 << 20;

/// What a budget allows, or has left. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Input and output tokens.
    pub tokens: Option<u64>,
    /// Dollars.
    pub cost: Option<Usd>,
}

impl Limits {
    /// Limits from their parts.
    pub fn new(tokens: Option<u64>, cost: Option<Usd>) -> Self {
        Self { tokens, cost }
    }
}

/// One stage of a [pipeline](Wf::pipeline).
pub type PipelineStage<'a, T> = &'a (dyn Fn(T) -> BoxFuture<'a, Result<T>> + Sync);

/// The operators of a running flow, within one budget and one phase. Clones share both.
#[derive(Clone)]
pub struct Wf {
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) scope: StepScope,
    /// One counter for each budget and flow that encloses this scope, outermost first.
    counters: Vec<Arc<SpendCounter>>,
    /// The index of the innermost flow's counter.
    flow_counter: usize,
    /// Keeps the steps of one call of a child flow apart from those of another.
    pub(crate) path: String,
    depth: usize,
    /// The folder that the relative paths of child flows start from.
    pub(crate) folder: PathBuf,
}

/// The spend and the clock of one budget or flow, as of its last outcome. A replay reproduces both exactly.
struct SpendCounter {
    limits: Limits,
    reading: Mutex<Reading>,
}

struct Reading {
    spent: Amount,
    /// Milliseconds since 1970.
    clock: u64,
}

impl SpendCounter {
    fn new(limits: Limits, clock: u64) -> Arc<Self> {
        Arc::new(Self { limits, reading: Mutex::new(Reading { spent: Amount::default(), clock }) })
    }

    fn reading(&self) -> parking_lot::MutexGuard<'_, Reading> {
        self.reading.lock()
    }
}

impl Wf {
    pub(crate) fn root(scheduler: Arc<Scheduler>, limits: Limits, began: u64) -> Self {
        let scope =
            StepScope { budget: scheduler.budget.clone(), phase: String::new(), attempt: None, answer: None };
        let counters = vec![SpendCounter::new(limits, began)];
        Self {
            scheduler,
            scope,
            counters,
            flow_counter: 0,
            path: String::new(),
            depth: 0,
            folder: PathBuf::new(),
        }
    }

    /// Runs one agent. If `options` has a schema, the answer is JSON that fits it.
    pub async fn agent(&self, prompt: impl Into<String>, options: AgentOptions) -> Result<Outcome> {
        self.agent_session(options).ask(prompt, AgentOptions::default()).await
    }

    /// An agent that remembers what it was asked before.
    pub fn agent_session(&self, options: AgentOptions) -> Session {
        Session::new(self.clone(), options)
    }

    /// Runs `tasks`, at most `limit` at once, and gives their results in order. The first error stops the rest.
    pub async fn parallel<T>(
        tasks: impl IntoIterator<Item = impl Future<Output = Result<T>>>,
        limit: usize,
    ) -> Result<Vec<T>> {
        let numbered: Vec<_> = tasks
            .into_iter()
            .enumerate()
            .map(|(index, task)| async move { Ok((index, task.await?)) })
            .collect();
        let mut results: Vec<_> =
            stream::iter(numbered).buffer_unordered(limit.max(1)).try_collect::<Vec<_>>().await?;
        results.sort_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// Takes each item through `stages`. No item waits for another.
    ///
    /// ```
    /// use bogie_swarm_flow::{PipelineStage, Wf};
    ///
    /// let double: PipelineStage<u32> = &|number| Box::pin(async move { Ok(number * 2) });
    /// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
    /// assert_eq!(Wf::pipeline([1, 2], &[double, double]).await.unwrap(), [4, 8]);
    /// # });
    /// ```
    pub async fn pipeline<T>(
        items: impl IntoIterator<Item = T>,
        stages: &[PipelineStage<'_, T>],
    ) -> Result<Vec<T>> {
        let through = |item| stream::iter(stages).map(Ok).try_fold(item, |item, stage| stage(item));
        Self::parallel(items.into_iter().map(through), usize::MAX).await
    }

    /// The values of the outcomes that succeeded.
    pub fn compact(outcomes: impl IntoIterator<Item = Outcome>) -> Vec<Value> {
        outcomes.into_iter().filter(|outcome| outcome.ok).map(|outcome| outcome.value).collect()
    }

    /// These operators, within a further budget. An agent that reaches it fails as `exhausted`, and the flow
    /// goes on.
    pub fn budget(&self, limits: Limits) -> Self {
        let mut inner = self.clone();
        inner.scope.budget = self.scope.budget.child(limits.tokens, limits.cost);
        inner.counters.push(SpendCounter::new(limits, self.now()));
        inner
    }

    /// What the finished steps of the innermost budget or flow have spent.
    pub fn spent(&self) -> Amount {
        self.counters.last().map(|counter| counter.reading().spent).unwrap_or_default()
    }

    /// The least that any enclosing budget has left, counting only finished steps. In an
    /// [attempt](Self::attempt) it counts every call so far, and so may differ in a replay.
    pub fn remaining(&self) -> Limits {
        if self.scope.attempt.is_some() {
            let allowances = self.scope.budget.allowances();
            let least = |limit| {
                allowances.iter().filter(|each| each.limit == limit).map(|each| each.left).reduce(f64::min)
            };
            let cost = least(Limit::Cost).and_then(|dollars| dollars.try_into().ok());
            return Limits { tokens: least(Limit::Tokens).map(|tokens| tokens as u64), cost };
        }
        let left = |counter: &Arc<SpendCounter>| {
            let Limits { tokens, cost } = counter.limits;
            let left = Amount { tokens: tokens.unwrap_or(0), cost: cost.unwrap_or_default() }
                - counter.reading().spent;
            Limits { tokens: tokens.map(|_| left.tokens), cost: cost.map(|_| left.cost) }
        };
        let all = || self.counters.iter().map(left);
        Limits {
            tokens: all().filter_map(|left| left.tokens).min(),
            cost: all().filter_map(|left| left.cost).min(),
        }
    }

    /// When the flow's last step ended, in milliseconds since 1970.
    pub fn now(&self) -> u64 {
        self.counters[self.flow_counter].reading().clock
    }

    /// Asks a person. Until there is an answer, the flow does what else it can and then ends `waiting`.
    pub async fn human(&self, inquiry: Inquiry) -> Result<Value> {
        inquiry.schema.as_ref().map(Schema::new).transpose()?;
        Ok(self.step(Work::Human(inquiry)).await?.1.value)
    }

    /// Asks a person to accept, reject or send back some work.
    pub async fn gate(&self, question: impl Into<String>) -> Result<GateDecision> {
        self.gate_in_round(question.into(), false).await
    }

    /// Like [`gate`](Self::gate), for a flow that ends if the work is sent back. The person is told so first.
    pub async fn last_gate(&self, question: impl Into<String>) -> Result<GateDecision> {
        self.gate_in_round(question.into(), true).await
    }

    pub(crate) async fn gate_in_round(&self, question: String, last_round: bool) -> Result<GateDecision> {
        let mut inquiry = Inquiry::new(question);
        inquiry.gate = true;
        inquiry.last_round = last_round;
        crate::error::parsed(&self.human(inquiry).await?)
    }

    /// A command in the sandbox.
    pub async fn exec(&self, command: impl Into<String>, options: ExecOptions) -> Result<Outcome> {
        Ok(self.step(Work::Exec { command: command.into(), options }).await?.1)
    }

    /// Brings a worktree's changes into the workspace: all of them, or none and the status `conflict`.
    pub async fn merge(&self, worktree: &str) -> Result<Outcome> {
        Ok(self.step(Work::Merge(worktree.into())).await?.1)
    }

    /// Names the worktrees to merge if a limit ends the run, in the place of those that this flow named before.
    pub fn keep(&self, worktrees: Vec<String>) {
        self.scheduler.host.keep(&self.path, worktrees);
    }

    /// Runs another flow, by its name or its path. If that flow stops, only this step fails.
    pub fn flow<'a>(&'a self, name: &'a str, args: Value) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            if self.depth >= MAX_FLOW_DEPTH {
                return Err(Error::invalid(format!("flows may call flows only {MAX_FLOW_DEPTH} deep")));
            }
            let path = self.key(&(name, &args))?;
            self.scheduler.count_agent().await;
            let mut inner = Self {
                path,
                depth: self.depth + 1,
                flow_counter: self.counters.len(),
                ..self.budget(Limits::default())
            };
            let flow = {
                let _busy = crate::runner::CountGuard::new(&self.scheduler.busy_scripts);
                self.scheduler.library.open(name, &self.folder).await?
            };
            inner = inner.phase(&flow.meta.name);
            match flow.run(&inner, flow.accept(args)?).await {
                Ok(returned) => Ok(Outcome::success(returned.value)),
                Err(Error::Ends(ending)) => Ok(ending.into()),
                Err(other) => Err(other),
            }
        })
    }

    /// Runs another flow as one step, which can have a worktree and checks as an agent can.
    pub async fn flow_step(&self, name: &str, args: &Value, options: FlowOptions) -> Result<Outcome> {
        let prepare = async {
            let _busy = crate::runner::CountGuard::new(&self.scheduler.busy_scripts);
            let flow = self.scheduler.library.open(name, &self.folder).await?;
            let args = flow.prepare_input(args, &options.check, options.goal.as_deref()).await?;
            Ok::<_, Error>((flow.source, args))
        };
        let (source, args) = prepare.await?;
        self.scheduler.count_agent().await;
        Ok(self.step(Work::Flow { source, args, options }).await?.1)
    }

    /// These operators, within a further phase. Phases group steps for display.
    pub fn phase(&self, name: &str) -> Self {
        let name = bogie_rail::clip(name.trim(), 80);
        let (mut inner, outer) = (self.clone(), &self.scope.phase);
        inner.scope.phase = if outer.is_empty() { name.into() } else { format!("{outer} / {name}") };
        inner
    }

    /// Shows the user a line. A resumed flow does not repeat it.
    pub fn log(&self, text: &str) -> Result<()> {
        self.scheduler.log(text)
    }

    /// The error with which a flow stops on purpose. It ends `blocked`.
    pub fn stop(reason: &str) -> Error {
        Error::Ends(Ending::blocked(reason))
    }

    pub(crate) fn is_root(&self) -> bool {
        self.depth == 0
    }

    fn key(&self, inputs: &impl Serialize) -> Result<String> {
        let mut inputs = serde_json::to_value(inputs).map_err(Error::from_source)?;
        prune(&mut inputs, 3);
        inputs.sort_all_objects();
        let text = inputs.to_string();
        if text.len() > INPUT_BYTES {
            return Err(Error::invalid(format!(
                "a step's inputs may hold at most {} MiB",
                INPUT_BYTES >> 20
            )));
        }
        let hash = Sha256::new_with_prefix(&self.path).chain_update(text).finalize();
        let hash = hash.iter().take(6).map(|byte| format!("{byte:02x}")).collect();
        Ok(self.scheduler.key(hash, self.scope.attempt.as_ref()))
    }

    /// Runs or replays one step, and returns its id and its outcome.
    pub(crate) async fn step(&self, work: Work) -> Result<(String, Outcome)> {
        if work.text().trim().is_empty() {
            return Err(Error::invalid(format!("the text of this {} step is empty", work.kind())));
        }
        let key = match &work {
            // A change to a gate's number of rounds must not discard the answers that it already has.
            Work::Human(inquiry) if inquiry.last_round => {
                let mut keyed = inquiry.clone();
                keyed.last_round = false;
                self.key(&Work::Human(keyed))?
            }
            work => self.key(work)?,
        };
        if matches!(work, Work::Agent { .. }) {
            self.scheduler.count_agent().await;
        }
        let (id, end) = self.scheduler.step(key, work, &self.scope).await?;
        for counter in &self.counters {
            let mut reading = counter.reading();
            reading.spent = reading.spent + end.spent;
            reading.clock = reading.clock.max(end.clock);
        }
        Ok((id, end.outcome))
    }
}

/// Leaves out the options that are not set, so that a release which adds one keeps the keys of stored steps.
fn prune(value: &mut Value, levels: usize) {
    if let (Value::Object(fields), 1..) = (value, levels) {
        fields.retain(|_, field| {
            !matches!(field, Value::Null | Value::Bool(false))
                && *field != ""
                && *field != Value::Array(Vec::new())
        });
        for field in fields.values_mut() {
            prune(field, levels - 1);
        }
    }
}
