//! The `[policy]` table of one configuration file.

use std::path::PathBuf;

use bogie_rail::{Decision, suggest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Rules that allow, ask about or deny calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PolicySettings {
    /// The decision on a call that no rule matches; `allow` by default.
    pub default: Option<RuleDecision>,
    /// The rules. A rule matches a call when all of its `tool`, `path` and `command` do.
    pub rules: Vec<PolicyRule>,
    /// Files of Rego policies.
    #[serde(deserialize_with = "crate::text::one_or_many")]
    #[schemars(with = "crate::text::OneOrMany")]
    pub rego: Vec<PathBuf>,
}

/// A decision on the calls that match all of `tool`, `path` and `command` that are given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PolicyRule {
    /// What happens to a call that matches.
    pub decision: RuleDecision,
    /// The name of a tool.
    pub tool: Option<String>,
    /// A path pattern, as in `.gitignore`.
    pub path: Option<String>,
    /// A program and some of its arguments. Each word may be a glob.
    pub command: Option<String>,
    /// The reason that the model and the user are given.
    pub reason: Option<String>,
}

/// A [`Decision`] as users write it, in any letter case.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(!try_from, inline, description = "`allow`, `ask` or `deny`")]
pub(crate) struct RuleDecision(pub Decision);

impl TryFrom<String> for RuleDecision {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        match word.trim().to_lowercase().as_str() {
            "allow" => Ok(Self(Decision::Allow)),
            "ask" => Ok(Self(Decision::Ask)),
            "deny" => Ok(Self(Decision::Deny)),
            _ => Err(format!("unknown decision `{word}`; {}", suggest(&word, ["allow", "ask", "deny"]))),
        }
    }
}

/// A policy, and the file or flag that it came from.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SourcedPolicy {
    pub source: String,
    pub policy: PolicySettings,
}
