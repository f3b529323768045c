//! A `[rails.NAME]` table that defines a rail as a program.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How long a command rail or a hook may take over one event, unless it says otherwise.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A rail that is a program.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CommandRailSettings {
    /// A bash script, which reads one event as JSON on its standard input.
    pub command: String,
    /// The events at which the command runs.
    pub on: Vec<RailEvent>,
    /// The tools whose calls the command runs for; all by default.
    #[serde(default)]
    #[serde(deserialize_with = "crate::text::one_or_many")]
    #[schemars(with = "crate::text::OneOrMany")]
    pub tools: Vec<String>,
    /// How long the command may take for one event; 60 seconds by default.
    #[serde(default, with = "bogie_rail::duration")]
    #[schemars(with = "Option<bogie_rail::Timeout>")]
    pub timeout: Option<Duration>,
    /// Whether the command runs in a sandbox; it does by default. With `false`, it has the user's rights.
    pub sandbox: Option<bool>,
}

/// When a command rail runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RailEvent {
    Prompt,
    BeforeRun,
    BeforeModel,
    AfterModel,
    BeforeTool,
    AfterTool,
    OnAnswer,
    AfterRun,
}
