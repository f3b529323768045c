//! The [`Rail`] trait: rails propose, the loop applies.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    Call, Checkpoint, Decision, Ending, Evaluation, Examination, ModelError, Output, Proof, Rewrite, Stack,
    State, Tool, Toolset,
};

/// Why a hook could not do its work.
pub type RailError = Box<dyn std::error::Error + Send + Sync>;
/// What a hook returns.
pub type RailResult<T = Advice> = Result<T, RailError>;

/// One capability. Every hook is optional.
///
/// ```text
/// before_run
///   before_model -> model -> after_model        (repairs, then on_model_error, if the call fails)
///     each call: before_tool -> tool -> after_tool
///     no calls:  on_answer
/// after_run
/// ```
///
/// `before_*` hooks run in stack order and the others in reverse. Each rail sees the effect of the advice
/// before its own. A hook that errs or panics fails the run, except that in `before_tool` it denies the
/// call, and in `after_tool` and `after_run` it is a warning, because the work is already done.
///
/// A process can die at any point, so a hook may run twice for one step or not at all. Whatever must
/// outlast the process goes in [`Advice::remember`], or is derived from the [`State`].
#[async_trait]
pub trait Rail: Send + Sync {
    /// The name in roles, `--with` and `--without`.
    fn name(&self) -> &str;

    /// Rails that must come before this one. A factory states them in its [`RailInfo`](crate::RailInfo) instead.
    fn needs(&self) -> &[&str] {
        &[]
    }

    /// The tools that it brings. The gate decides which of them the model gets.
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        Vec::new()
    }

    /// The tools that it finds only later.
    fn toolsets(&self) -> Vec<Arc<dyn Toolset>> {
        Vec::new()
    }

    /// Its section of the system prompt. It is read once for each prefix, so news belongs in a note.
    async fn prompt(&self) -> RailResult<Option<String>> {
        Ok(None)
    }

    /// True if the result of `call` holds instructions, which should stay in the context when old results are cut.
    fn pins(&self, _call: &Call) -> bool {
        false
    }

    /// Checks that the rail can work, before anything is recorded or spent. An error refuses the run.
    async fn preflight(&self) -> RailResult<()> {
        Ok(())
    }

    /// A process has taken up the run, for the first time or again.
    async fn before_run(&self, _agent: &View<'_>) -> RailResult {
        Ok(Advice::none())
    }

    /// Every call has its result and the model is about to be asked.
    async fn before_model(&self, _agent: &View<'_>) -> RailResult {
        Ok(Advice::none())
    }

    /// The reply is recorded and none of its calls has started. A note waits for the next turn, and causes none.
    async fn after_model(&self, _agent: &View<'_>) -> RailResult {
        Ok(Advice::none())
    }

    /// The provider refused a request, and not for its policy or for the account. Each advice is one way to repair the
    /// request, with the least loss first. They are tried in stack order, and only one that the provider then accepts
    /// is applied. If none is, the last is tried together with the repairs that rails offer for its result. Only the
    /// notes, warnings, memos and rewrites of an advice count.
    async fn repairs(&self, _agent: &View<'_>, _error: &ModelError) -> RailResult<Vec<Advice>> {
        Ok(Vec::new())
    }

    /// A model call failed, and neither retries nor repairs helped. If a rail rewrites the context, it is made again.
    async fn on_model_error(&self, _agent: &View<'_>, _error: &ModelError) -> RailResult {
        Ok(Advice::none())
    }

    /// Guards a call that has passed the gate.
    async fn before_tool(&self, _agent: &View<'_>, _call: &Call) -> RailResult<Verdict> {
        Ok(Verdict::Pass)
    }

    /// A tool has run. A note given here becomes part of its result.
    async fn after_tool(&self, _agent: &View<'_>, _call: &Call, _output: &Output) -> RailResult {
        Ok(Advice::none())
    }

    /// The model replied without a call, or with one that is an answer. A note sends it back to work,
    /// whatever other rails say.
    async fn on_answer(&self, _agent: &View<'_>, _answer: &str) -> RailResult {
        Ok(Advice::none())
    }

    /// The rail that holds an answer against the goal has run these `checks`, and asks what each result shows. It uses
    /// the first answer, which has one [`Examination`] for each check. `agent` is the view of the rail that asks.
    async fn examine(&self, _agent: &View<'_>, _checks: &[Proof]) -> RailResult<Option<Vec<Examination>>> {
        Ok(None)
    }

    /// The run is ending, for whatever reason. Nothing can change the ending any more.
    async fn after_run(&self, _agent: &View<'_>, _ending: &Ending) -> RailResult {
        Ok(Advice::none())
    }
}

/// What a rail may read.
#[non_exhaustive]
pub struct View<'a> {
    /// The agent's state when the hook was called.
    pub state: Arc<State>,
    /// The agent's rails and tools.
    pub stack: &'a Stack,
    rail: &'a str,
    memo_error: OnceLock<String>,
}

impl<'a> View<'a> {
    /// The view for the rail named `rail`.
    pub fn new(state: Arc<State>, stack: &'a Stack, rail: &'a str) -> Self {
        Self { state, stack, rail, memo_error: OnceLock::new() }
    }

    /// What this rail last asked to [remember](Advice::remember), in this process or an earlier one.
    ///
    /// If the memo is not a `T`, this returns `None` and the hook fails, whatever it returns. So a rail never starts
    /// afresh unnoticed.
    pub fn memo<T: DeserializeOwned>(&self) -> Option<T> {
        let memo = self.state.memo(self.rail).filter(|memo| !memo.is_null())?;
        match T::deserialize(memo) {
            Ok(memo) => Some(memo),
            Err(error) => {
                self.memo_error.get_or_init(|| error.to_string());
                None
            }
        }
    }

    /// True if the memo was written by the agent that this one was forked from, and not since.
    pub fn memo_is_inherited(&self) -> bool {
        self.state.memo_is_inherited(self.rail)
    }

    /// The `result` of a hook that had this view, or an error if the hook could not read its memo.
    #[doc(hidden)]
    pub fn checked<T>(&self, result: RailResult<T>) -> RailResult<T> {
        match self.memo_error.get() {
            Some(error) => {
                Err(format!("its memo in the journal cannot be read: {}", crate::clip(error, 300)).into())
            }
            None => result,
        }
    }
}

/// What a hook wants done, in order.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Advice(Vec<Proposal>);

/// One part of [`Advice`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Proposal {
    /// See [`Advice::note`].
    Note(String),
    /// See [`Advice::warn`].
    Warn(String),
    /// See [`Advice::remember`].
    Remember(Value),
    /// See [`Advice::rewrite`].
    Rewrite(Rewrite),
    /// See [`Advice::checkpoint`].
    Checkpoint(Checkpoint),
    /// See [`Advice::evaluate`].
    Evaluate(Evaluation),
    /// See [`Advice::end`].
    End(Ending),
}

impl Advice {
    /// The most that a note or a warning holds; the middle of a longer one is cut.
    pub const TEXT_BYTES: usize = 16 * 1024;

    /// Nothing to do.
    pub fn none() -> Self {
        Self::default()
    }

    fn and(mut self, proposal: Proposal) -> Self {
        self.0.push(proposal);
        self
    }

    /// This advice, followed by `more`.
    pub fn then(self, more: Self) -> Self {
        more.into_iter().fold(self, Self::and)
    }

    /// Tells the model something. The note stays in the context.
    pub fn note(self, text: impl AsRef<str>) -> Self {
        self.and(Proposal::Note(crate::clip(text.as_ref(), Self::TEXT_BYTES).into()))
    }

    /// Tells the user something.
    pub fn warn(self, text: impl AsRef<str>) -> Self {
        self.and(Proposal::Warn(crate::clip(text.as_ref(), Self::TEXT_BYTES).into()))
    }

    /// Stores the rail's state in the journal, for [`View::memo`].
    pub fn remember(self, memo: impl Into<Value>) -> Self {
        self.and(Proposal::Remember(memo.into()))
    }

    /// Changes the context, at the price of the provider's cache.
    pub fn rewrite(self, rewrite: Rewrite) -> Self {
        self.and(Proposal::Rewrite(rewrite))
    }

    /// Records the state of the workspace's files.
    pub fn checkpoint(self, checkpoint: Checkpoint) -> Self {
        self.and(Proposal::Checkpoint(checkpoint))
    }

    /// Records how an answer fared against the goal.
    pub fn evaluate(self, evaluation: Evaluation) -> Self {
        self.and(Proposal::Evaluate(evaluation))
    }

    /// Ends the run. A success needs evidence, comes only from `on_answer`, and holds only if no rail objects.
    pub fn end(self, ending: Ending) -> Self {
        self.and(Proposal::End(ending))
    }
}

impl IntoIterator for Advice {
    type Item = Proposal;
    type IntoIter = std::vec::IntoIter<Proposal>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// What a guard says of a call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Verdict {
    /// No opinion.
    Pass,
    /// A ruling and the rule behind it, both journaled. Among guards, the strictest wins.
    Rule(Decision, String),
    /// Run this tool with these arguments instead. The gate and every guard then judge that call.
    Replace(String, Value),
}
