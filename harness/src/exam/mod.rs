//! Finds out what a check's pass proves, with no model.
//!
//! A change is split into the *exam*, which is whatever decides the check, and the *code*, which is the rest. The check
//! is then tried on the starting state with either part alone. A file that is wrongly taken for the exam costs a review,
//! and one that is wrongly taken for code lets a cheat through, so the rules lean towards the exam.

mod classify;
mod examiner;
mod inline;
mod names;
mod options;
mod output;
mod runner;
mod split;
mod tree;
mod untried;
mod weakened;

pub(crate) use examiner::{Attempt, Examiner};
pub(crate) use names::is_test;
pub(crate) use options::{Options, PathRules};
pub(crate) use output::{proof_of, run_check};
pub(crate) use split::Splitter;
pub(crate) use untried::{is_protected, without_trials};
pub use weakened::WeakenedTest;
