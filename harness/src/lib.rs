//! The Bogie agent: one loop, its providers and rails, its journal and its checkpoints.
//!
//! [`Run`] starts or resumes an agent, and [`History`] works with one that is stored. Nothing here prints:
//! a front end [observes](Launch::observe) events and renders them.
//!
//! ```no_run
//! use bogie_harness::{Home, Launch, Run};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     bogie_harness::init();
//!     tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//!         let run = Run::start(&Home::from_env()?, None, "fix the failing test", Launch::default()).await?;
//!         println!("{}", run.finish(std::future::pending()).await.status);
//!         Ok(())
//!     })
//! }
//! ```

// The modules, from the highest layer to the lowest. None imports from a layer above its own.
mod history;
mod inspect;
mod notify;
mod proxy;
mod run;

mod runtime;

mod rails;

mod flow;

mod agent;
mod backlog;
mod clients;
mod config;
mod exam;
mod prompts;
mod telemetry;

mod environment;
mod journal;
mod providers;
mod workspace;

mod error;
mod file_stamps;
mod front_matter;
mod home;
mod image;
mod open_files;
mod plain_commands;
mod repository;
mod secrets;
mod shell_syntax;
mod text;
mod tokens;
mod tool_names;
mod unconfined;
mod variables;

pub use config::ImportSettings;
pub use config::{
    BacklogSource, ContextStrategy, Effort, ReflectionSettings, SandboxSettings, Settings, WorkSettings,
};
pub use error::Error;
pub use history::{Fork, History, ItemSummary, Patch, ReplyStatus, RunStatus, Spent, StepCounts, Summary};
pub use home::Home;
pub use journal::JournalContents;
pub use journal::inbox::Delivery;
pub use run::Run;
pub use runtime::Launch;
pub use workspace::{UndoOutcome, UndoRequest};
// What is hidden serves the `bogie` command alone, and may change.
#[doc(hidden)]
pub use {
    agent::{Approval, ApprovalRequest, Approver},
    config::grants::Grant,
    config::import::{ImportNote, ImportStatus},
    config::trust,
    exam::WeakenedTest,
    history::{Cursor, QueuedMessage, Removal, Tail, UsageRow, UsageSum},
    image::Attachment,
    inspect::{
        ConfigBundle, Description, Draft, EffectiveConfig, Finding, Flows, RailCost, SandboxOutput, Subject,
        Verification, add_options_to_schema, built_in_rail, confine, default_options, describe, doctor,
        expand_command, lessons, run_as_user, verify,
    },
    journal::partial_reply::{PartialReply, ReplyWatcher},
    prompts::commands::CustomCommand,
    providers::{chat_messages, key_variables, without_keys, without_secrets},
    proxy::{Proxy, ProxyAddress},
    runtime::{SessionOptions, SessionResources},
    text::{decode_text, parse_toml, read_text},
};

/// Must be the first call in `main`, before any thread starts. The sandbox and some tools run as
/// copies of the current program, and in those it never returns.
pub fn init() {
    bogie_sandbox::init();
    clients::search::serve();
    rails::serve();
}
