//! The sandbox, through the real binary: what it forbids, and what it must leave working.
//!
//! Every target is a file, socket or process that the test made. Run as root, the tests repeat as an
//! ordinary user. They need `git`, `python3` with `venv`, `bash`, `curl`, `npm` and `cargo`.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod alongside;
mod destruction;
mod fallback;
mod git_controls;
mod home;
mod lifetime;
mod network;
mod planted;
mod ports;
mod private;
mod proofs;
mod real_tools;
mod restrictions;
mod runs;
mod setup;
mod site;
mod tools;
mod work;
