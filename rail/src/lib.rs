//! The vocabulary of Bogie and its rules of composition. Nothing here does I/O.
//!
//! An agent is a loop over a journal of [`Event`]s, which fold into a [`State`]. Every capability is a
//! [`Rail`]: it reads a [`View`] of that state and proposes what should happen. A [`Stack`] orders the
//! rails, a [`Gate`] decides what a [`Role`] may do, and a [`Budget`] is reserved before a [`Model`] is
//! called.

mod budget;
mod ending;
mod evaluation;
mod event;
mod flow;
mod message;
mod model;
mod on_demand;
mod rail;
mod rewrite;
mod role;
mod spend;
mod stack;
mod state;
mod text;
mod tool;

pub use async_trait::async_trait;

pub use budget::{Budget, Reservation};
pub use ending::{Ending, Evidence, Limit, Status};
pub use evaluation::{Evaluation, Proof};
pub use event::{Author, Checkpoint, Decision, Event, Record};
pub use flow::{FlowEvent, Inquiry};
pub use message::{Answer, Block, Call, Extra, Image, Message, Output};
pub use model::{Failure, Model, ModelError, Prefix, Purpose, Reply, Request, Stop};
pub use rail::{Advice, Proposal, Rail, RailError, RailResult, Verdict, View};
pub use rewrite::Rewrite;
pub use role::{Gate, Role, covers};
pub use spend::{Amount, Price, Rates, Spend, Usage, Usd};
pub use stack::{Share, Stack, StackError};
pub use state::{Question, QueuedNote, State, Step};
pub use text::{clip, suggest};
pub use tool::{Effect, FileChange, Tool, ToolError, ToolSpec, Toolset};
