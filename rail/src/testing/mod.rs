//! Runs one rail in memory, with no sandbox, journal file or model.
//!
//! A [`RailTest`] plays the loop's part: the test says what the user and the model do, calls a hook, and asserts on
//! what the rail proposed. [`Fakes`] stand in for the rest of the [`RailContext`].
//!
//! ```
//! use bogie_rail::testing::{Fakes, RailTest};
//! use bogie_rail::{Advice, NoOptions, Rail, RailInfo, RailResult, View, async_trait};
//!
//! struct Greeter;
//!
//! #[async_trait]
//! impl Rail for Greeter {
//!     fn name(&self) -> &str {
//!         "greeter"
//!     }
//!
//!     async fn before_model(&self, agent: &View<'_>) -> RailResult {
//!         Ok(Advice::none().note(format!("This is turn {}.", agent.state.turns() + 1)))
//!     }
//! }
//!
//! # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
//! let factory = RailInfo::new("greeter", "Counts turns.").factory(|_: NoOptions, _| Ok(Greeter));
//! let mut test = RailTest::new(&*factory, serde_json::json!({}), &Fakes::default())?;
//! test.user("fix the bug");
//! assert_eq!(test.before_model().await?.notes, ["This is turn 1."]);
//! # Ok::<(), bogie_rail::RailError>(()) })?;
//! # Ok::<(), bogie_rail::RailError>(())
//! ```

mod fakes;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

pub use fakes::{FakeWorld, Fakes};

use crate::{
    Advice, Block, Call, Ending, Event, ModelError, Output, Proposal, Rail, RailContext, RailFactory,
    RailResult, Reply, Stack, State, Stop, Verdict, View,
};

/// One rail, and the state of the agent that it is stacked on.
pub struct RailTest {
    rail: Arc<dyn Rail>,
    stack: Stack,
    state: State,
}

/// What a hook proposed. Its memos, rewrites, checkpoints and evaluations are in [`RailTest::state`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct HookOutcome {
    /// What the model is told.
    pub notes: Vec<String>,
    /// What the user is told.
    pub warnings: Vec<String>,
    /// How the rail would end the run.
    pub ending: Option<Ending>,
}

impl RailTest {
    /// Builds the rail with `options`, a JSON object that stands for its `[rails.NAME]` table.
    pub fn new(factory: &dyn RailFactory, options: Value, fakes: &Fakes) -> RailResult<Self> {
        let context = RailContext { options: serde_json::from_value(options)?, ..fakes.context() };
        let rail = factory.build(&context)?;
        let stack = Stack::new(context.agent.role.clone(), vec![rail.clone()], &BTreeMap::new())?;
        Ok(Self { rail, stack, state: State::default() })
    }

    /// The rail, for hooks that need no view, such as `prompt`.
    pub fn rail(&self) -> &dyn Rail {
        &*self.rail
    }

    /// The agent's state now.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Applies any event, as if the journal had recorded it.
    pub fn record(&mut self, event: Event) {
        self.state.apply(&event);
    }

    /// The user sends a message.
    pub fn user(&mut self, text: &str) {
        self.record(Event::User { text: text.into(), queued: None });
    }

    /// The model gives a reply.
    pub fn reply(&mut self, blocks: Vec<Block>, stop: Stop) {
        self.record(Event::Replied {
            reply: Reply::new(blocks, stop, None),
            cost_usd: None,
            unconfirmed: None,
        });
    }

    /// The model calls a tool of some other rail, which gives `output`. Runs `after_tool`.
    pub async fn exchange(
        &mut self,
        tool: &str,
        arguments: Value,
        output: Output,
    ) -> RailResult<HookOutcome> {
        let call = self.open_call(tool, &arguments);
        self.close_call(call, output).await
    }

    /// The model calls one of this rail's own tools. Runs the tool and then `after_tool`.
    pub async fn call(&mut self, tool: &str, arguments: Value) -> RailResult<Output> {
        let call = self.open_call(tool, &arguments);
        let (tool, _) = self.stack.resolve(&call)?;
        let output = tool.run(arguments).await.unwrap_or_else(Output::error);
        self.close_call(call, output.clone()).await?;
        Ok(output)
    }

    /// The model gives a final answer. Runs `on_answer`.
    pub async fn answer(&mut self, text: &str) -> RailResult<HookOutcome> {
        self.reply(vec![Block::text(text)], Stop::Done);
        self.hook(async |rail, view| rail.on_answer(view, text).await).await
    }

    /// Runs `before_run`.
    pub async fn before_run(&mut self) -> RailResult<HookOutcome> {
        self.hook(async |rail, view| rail.before_run(view).await).await
    }

    /// Runs `before_model`.
    pub async fn before_model(&mut self) -> RailResult<HookOutcome> {
        self.hook(async |rail, view| rail.before_model(view).await).await
    }

    /// Runs `after_model`.
    pub async fn after_model(&mut self) -> RailResult<HookOutcome> {
        self.hook(async |rail, view| rail.after_model(view).await).await
    }

    /// Runs `on_model_error`.
    pub async fn model_error(&mut self, error: &ModelError) -> RailResult<HookOutcome> {
        self.hook(async |rail, view| rail.on_model_error(view, error).await).await
    }

    /// Runs `after_run`.
    pub async fn after_run(&mut self, ending: &Ending) -> RailResult<HookOutcome> {
        self.hook(async |rail, view| rail.after_run(view, ending).await).await
    }

    /// Runs `before_tool` on a call, which is not recorded.
    pub async fn before_tool(&self, tool: &str, arguments: Value) -> RailResult<Verdict> {
        let view = self.view();
        view.checked(self.rail.before_tool(&view, &Call::new("call", tool, arguments.to_string())).await)
    }

    fn view(&self) -> View<'_> {
        View::new(Arc::new(self.state.clone()), &self.stack, self.rail.name())
    }

    fn open_call(&mut self, tool: &str, arguments: &Value) -> Call {
        let call = Call::new(format!("call_{}", self.state.turns() + 1), tool, arguments.to_string());
        self.reply(vec![Block::Call(call.clone())], Stop::Done);
        call
    }

    async fn close_call(&mut self, call: Call, output: Output) -> RailResult<HookOutcome> {
        let outcome = self.hook(async |rail, view| rail.after_tool(view, &call, &output).await).await;
        self.record(Event::CallEnded { call: call.id, output });
        outcome
    }

    async fn hook(
        &mut self,
        hook: impl AsyncFnOnce(&dyn Rail, &View<'_>) -> RailResult,
    ) -> RailResult<HookOutcome> {
        let view = self.view();
        let advice = view.checked(hook(&*self.rail, &view).await)?;
        Ok(self.apply(advice))
    }

    fn apply(&mut self, advice: Advice) -> HookOutcome {
        let mut outcome = HookOutcome::default();
        for proposal in advice {
            let rail = self.rail.name().to_owned();
            match proposal {
                Proposal::Note(text) => {
                    outcome.notes.push(text.clone());
                    self.record(Event::Note { rail, text });
                }
                Proposal::Warn(text) => outcome.warnings.push(text),
                Proposal::End(ending) => outcome.ending = Some(ending),
                Proposal::Remember(memo) => self.record(Event::Remembered { rail, memo }),
                Proposal::Rewrite(rewrite) => self.record(Event::Rewritten { rail, rewrite }),
                Proposal::Checkpoint(checkpoint) => self.record(Event::Checkpoint(checkpoint)),
                Proposal::Evaluate(evaluation) => self.record(Event::Evaluated(evaluation)),
            }
        }
        outcome
    }
}
