//! Flows of agents that keep to a budget and survive a crash.
//!
//! The operators are the methods of [`Wf`]. A [`Flow`] is a script or a graph that compiles to them. Agents,
//! commands and people are reached only through a [`Host`].
//!
//! ```
//! use std::sync::Arc;
//!
//! use bogie_swarm_flow::{AgentOptions, Rehearsal, Runner, Wf};
//!
//! # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
//! let runner = Runner::new(Arc::new(Rehearsal::default()));
//! let reviews = runner.run(async |wf| {
//!     let review = |file| wf.agent(format!("Review {file}."), AgentOptions::role("reviewer"));
//!     Ok(Wf::compact(Wf::parallel(["a.rs", "b.rs"].map(review), 8).await?))
//! });
//! assert_eq!(reviews.await.unwrap().len(), 2);
//! # });
//! ```

mod answer;
mod arguments;
mod backlog;
mod error;
mod flow;
mod git;
mod graph;
mod history;
mod host;
mod ledger;
mod library;
mod rehearsal;
mod runner;
mod schema;
mod script;
mod session;
mod wf;
mod work;

pub use answer::{GateDecision, read_answer, read_approval};
pub use arguments::typed_values;
pub use backlog::{Backlog, BacklogItem, BacklogOptions, ItemReply, NewItem};
pub use error::Error;
pub use flow::{Flow, FlowOutput, Meta, as_one_command};
pub use git::GitWork;
// The `doc(hidden)` items serve the `bogie` command alone, and may change.
#[doc(hidden)]
pub use graph::NodeOutline;
pub use graph::graph_schema;
pub use history::FlowHistory;
pub use host::{Host, Step, StepResult};
pub use ledger::AttemptAnswer;
pub use library::Library;
pub use rehearsal::Rehearsal;
pub use runner::MAX_AGENTS;
pub use runner::Runner;
pub use session::Session;
pub use wf::{Limits, PipelineStage, Wf};
pub use work::{
    AgentOptions, ExecOptions, FailureKind, FlowOptions, Membership, Outcome, StepWorkspace, Work,
};

/// Type declarations for the module `bogie`, which scripts import.
pub const DECLARATIONS: &str = include_str!("../flows/bogie.d.ts");
/// A short script named `starter`, to begin a new one from.
#[doc(hidden)]
pub const STARTER: &str = include_str!("../flows/starter.ts");
