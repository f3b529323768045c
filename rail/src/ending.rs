//! How a run ends. Only [`Ending::answered`] and [`Ending::proven`] make a success.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The kind of an ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Done; the evidence says on what.
    Complete,
    /// A provider, script or machine error.
    Failed,
    /// It needs something that only a person can give, or made no progress.
    Blocked,
    /// A limit was reached.
    Exhausted,
    /// A question is open and nobody is attached.
    Waiting,
    /// Interrupted or stopped.
    Cancelled,
}

impl Status {
    /// The name in JSON and on screen.
    pub fn name(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::Exhausted => "exhausted",
            Self::Waiting => "waiting",
            Self::Cancelled => "cancelled",
        }
    }

    /// The process's exit code. 2 is kept for a run that was refused before it started.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Complete => 0,
            Self::Failed => 1,
            Self::Blocked => 3,
            Self::Exhausted => 4,
            Self::Waiting => 5,
            Self::Cancelled => 130,
        }
    }
}

/// What a success rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Evidence {
    /// Only the model's word.
    #[default]
    None,
    /// A command passed.
    Check,
    /// A separate agent agreed.
    Judge,
}

/// A limit that can be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// Replies of the model.
    Turns,
    /// Input and output tokens.
    Tokens,
    /// Dollars.
    Cost,
    /// Time on the clock.
    Time,
    /// Answers that did not meet the goal.
    Attempts,
    /// Agents started.
    Agents,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Turns => "the limit on turns was reached (--max-turns)",
            Self::Tokens => "the limit on tokens leaves no room for another call (--max-tokens)",
            Self::Cost => "the limit on cost leaves no room for another call (--max-cost)",
            Self::Time => "the limit on time was reached (--timeout)",
            Self::Attempts => "the limit on attempts at the goal was reached (--max-attempts)",
            Self::Agents => "the limit on agents was reached (--max-agents)",
        })
    }
}

impl std::error::Error for Limit {}

/// Why a run stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Ending {
    /// Its kind.
    pub status: Status,
    /// The cause, for anything but a success.
    pub reason: Option<String>,
    /// What a success rests on.
    pub evidence: Evidence,
    /// The answer of a run that succeeded.
    pub result: Option<String>,
    /// The limit of a run that is exhausted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// True if a provider or its account failed. That says nothing of the work, which a later process can go on with.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub provider_failed: bool,
}

impl Ending {
    fn because(status: Status, reason: impl fmt::Display) -> Self {
        Self {
            status,
            reason: Some(reason.to_string()),
            evidence: Evidence::None,
            result: None,
            limit: None,
            provider_failed: false,
        }
    }

    /// The model answered and nothing was set to check it. The loop refuses this from a rail.
    pub fn answered(result: impl Into<String>) -> Self {
        Self::proven(result, Evidence::None)
    }

    /// The work is done, and `evidence` shows it.
    pub fn proven(result: impl Into<String>, evidence: Evidence) -> Self {
        Self {
            status: Status::Complete,
            reason: None,
            evidence,
            result: Some(result.into()),
            limit: None,
            provider_failed: false,
        }
    }

    /// Something broke.
    pub fn failed(reason: impl fmt::Display) -> Self {
        Self::because(Status::Failed, reason)
    }

    /// A model call failed for good.
    pub fn model_failed(error: &crate::ModelError) -> Self {
        Self { provider_failed: error.is_providers_failure(), ..Self::failed(error) }
    }

    /// True if the budget or a provider cut the work off. Whoever waits for such an agent should end in the same way,
    /// so that both go on when the run is resumed.
    pub fn is_suspension(&self) -> bool {
        self.provider_failed || matches!(self.limit, Some(Limit::Tokens | Limit::Cost))
    }

    /// Going on is pointless without a person.
    pub fn blocked(reason: impl fmt::Display) -> Self {
        Self::because(Status::Blocked, reason)
    }

    /// A limit was reached.
    pub fn exhausted(limit: Limit) -> Self {
        Self { limit: Some(limit), ..Self::because(Status::Exhausted, limit) }
    }

    /// A person must answer `question` first.
    pub fn waiting(question: impl fmt::Display) -> Self {
        Self::because(Status::Waiting, question)
    }

    /// A person stopped it.
    pub fn cancelled(reason: impl fmt::Display) -> Self {
        Self::because(Status::Cancelled, reason)
    }
}
