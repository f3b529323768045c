//! The vocabulary of Bogie and its rules of composition. Nothing here opens a file or a connection.
//!
//! An agent is a loop over a journal of [`Event`]s, which fold into a [`State`]. Every capability is a
//! [`Rail`]: it reads a [`View`] of that state and proposes what should happen. A [`RailFactory`] builds a rail
//! for each agent from a [`RailContext`], which holds all that a rail may use. A [`Stack`] orders the rails, a
//! [`Gate`] decides what a [`Role`] may do, and a [`Budget`] is reserved before a [`Model`] is called.
//!
//! [`testing`] runs one rail in memory.

mod arguments;
mod budget;
mod context;
#[doc(hidden)]
pub mod duration;
mod ending;
mod evaluation;
mod event;
mod factory;
#[doc(hidden)]
pub mod file_part;
mod flow;
mod item;
mod journal;
mod message;
mod model;
mod on_demand;
mod options;
mod rail;
mod registry;
mod rewrite;
mod role;
mod spend;
mod stack;
mod state;
mod steps;
pub mod testing;
mod text;
mod tool;
pub mod transcript;

pub use async_trait::async_trait;

pub use budget::{Allowance, Budget, Reservation};
pub use context::{
    AgentInfo, AgentKind, AgentSpawner, BackgroundFlow, BackgroundJob, ChildAgent, ChildRecord, Command,
    CommandOutput, Consultation, Environment, ExtensionHost, FileVersion, Goal, ModelCaller, ModelLimits,
    Process, ProcessHandle, Progress, RailContext, SandboxInfo, SharedState, SnapshotChange, Snapshots, Team,
    TeamEntry, TeamLog, Trial, TrialOutcome, Trials, Unmasked, Workspace, WorkspaceChanges,
};
pub use ending::{Ending, Evidence, Limit, Status};
pub use evaluation::{Evaluation, Examination, Finding, Proof, Standing};
pub use event::{Author, Checkpoint, Decision, Event, Pause, Record, Snapshot, Unsettled};
pub use factory::{Capability, RailFactory, RailInfo, Stacking};
pub use flow::{FlowEvent, Inquiry};
pub use item::{AttemptId, Item, ItemChange, ItemStatus, OpenQuestion, RecordedItem};
pub use journal::{JOURNAL_FILE, JOURNAL_FORMAT, JournalError, JournalReader};
pub use message::{Answer, Block, Call, Extra, Image, Message, Output};
pub use model::{Model, ModelError, ModelErrorKind, Prefix, Purpose, Reply, Request, Stop};
pub use on_demand::{MORE_TOOLS, MORE_TOOLS_DESCRIPTION};
pub use options::{NoOptions, OptionError, OptionsType, Timeout};
pub use rail::{Advice, Proposal, Rail, RailError, RailResult, Verdict, View};
pub use registry::Registry;
pub use rewrite::Rewrite;
pub use role::{Gate, Role, covers};
pub use spend::{Amount, Price, Rates, Spend, Usage, Usd};
pub use stack::{PromptShare, Stack, StackError};
pub use state::{Question, QueuedNote, State, Step};
pub use steps::{FlowSteps, StepSummary};
pub use text::{check_placeholders, clip, fill, short_hash, suggest};
pub use tool::{Effect, FileChange, Tool, ToolError, ToolSpec, Toolbox, Toolset};
