//! Bogie through its real binary, with real git and a real sandbox. Only the model is scripted.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod acp;
mod bench;
mod chat;
mod checkpoints;
mod config;
mod context;
mod delegation;
mod diagnostics;
mod edits;
mod extensions;
mod flows;
mod formats;
mod fuzz;
mod goal;
mod judge;
mod limits;
mod llama;
mod manual;
mod outages;
mod output;
mod policy;
mod python;
mod reflections;
mod resume;
mod roles;
mod scenario;
mod serve;
mod server;
mod shell;
mod sizes;
mod soak;
mod stall;
mod tools;
mod tracing;
mod wires;
