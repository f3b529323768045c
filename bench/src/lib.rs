//! SWE-bench style suites for any coding agent.
//!
//! A [`Suite`] and a [`Recipe`] make a [`Bench`], which runs each attempt's agent as a child process, grades its
//! patch on a fresh copy, and stores the result. A [`Report`] is derived from what is stored.
//!
//! The program must call [`bogie_sandbox::init`] first in `main`.

mod attempt;
mod error;
mod files;
mod grade;
mod job;
mod journal;
mod machine;
mod manifest;
mod official;
mod out;
mod outcome;
mod pace;
mod place;
mod progress;
mod recipe;
mod report;
mod run;
mod suite;
mod trajectory;

pub use error::Error;
pub use manifest::Manifest;
// The `doc(hidden)` items serve the `bogie` command alone, and may change.
pub use machine::Machine;
pub use pace::Pace;
pub use progress::{Finished, Progress, Stop};
pub use recipe::{Agent, Bogie, Env, Peer, Recipe};
pub use report::Report;
pub use run::Bench;
pub use suite::{Selection, Suite};
pub use trajectory::trajectory;
#[doc(hidden)]
pub use {place::confine, report::Attempt};
