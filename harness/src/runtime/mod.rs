//! Wiring: from a [`Launch`] to a configuration, a sandbox, a stack of rails and an open agent.

mod agent_config;
mod background;
mod backlog;
mod child_flow;
mod confinement;
mod consultations;
mod denied_files;
mod flows;
mod git_paths;
mod header;
mod launch;
mod mirror;
mod nesting;
mod open;
mod parent;
mod protected_files;
mod rail_services;
mod session;
mod shared;
mod stack;
mod stored_child;
mod trials;
mod user_programs;
mod workspace;

pub(crate) use agent_config::AgentConfig;
pub(crate) use git_paths::GitPaths;
pub(crate) use header::RunHeader;
pub use launch::Launch;
pub(crate) use open::{AgentParts, OpenAgent, open_agent};
pub(crate) use session::SessionScope;
pub use session::{SessionOptions, SessionResources};
pub(crate) use trials::LocalTrials;
