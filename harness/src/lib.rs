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

mod agent;
mod annex;
mod attended;
mod child;
mod config;
mod confine;
mod describe;
mod doctor;
mod error;
mod family;
mod flow;
mod history;
mod home;
mod inbox;
mod journal;
mod kit;
mod launch;
mod lessons;
mod open_files;
mod outside;
mod providers;
mod rails;
mod run;
mod secrets;
mod setup;
mod trace;
mod workspace;

pub use config::{Effort, ReflectionSettings, SandboxSettings, Settings};
pub use error::Error;
pub use history::{Fork, History, Patch, Spent, Summary};
pub use home::Home;
pub use inbox::Delivery;
pub use journal::Contents;
pub use launch::Launch;
pub use rails::ContextStrategy;
pub use run::Run;
pub use workspace::Rewound;
// What is hidden serves the `bogie` command alone, and may change.
#[doc(hidden)]
pub use {
    attended::{Attendance, Outlook, Person, Petition, Workshop},
    config::{decode_text, parse_toml, read_text, trust},
    confine::{Aside, confine},
    describe::{Description, RailCost, describe},
    doctor::{Finding, doctor},
    flow::{Draft, Flows},
    history::{Cursor, Tail},
    kit::Kit,
    lessons::lessons,
    providers::key_variables,
    secrets::without_keys,
};

/// Must be the first call in `main`, before any thread starts. The sandbox and some tools run as
/// copies of the current program, and in those it never returns.
pub fn init() {
    bogie_sandbox::init();
    rails::search::serve();
    rails::web::serve();
}
