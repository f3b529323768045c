//! The commands that read the configuration and start no run.

mod apparmor;
mod bundle;
mod confine;
mod describe;
mod doctor;
mod drafts;
mod effective_config;
mod flows;
mod lessons;
mod options;
mod setup_report;
mod typed_commands;
mod verify;

pub use bundle::ConfigBundle;
pub use confine::{SandboxOutput, confine};
pub use describe::{Description, RailCost, describe};
pub use doctor::{Finding, doctor};
pub use drafts::Draft;
pub use effective_config::EffectiveConfig;
pub use flows::Flows;
pub use lessons::lessons;
pub use options::{add_options_to_schema, built_in_rail, default_options};
pub use typed_commands::{expand_command, run_as_user};
pub use verify::{Subject, Verification, verify};
