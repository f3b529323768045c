//! Which parts of the set-up for other agents are used.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The `[import]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ImportSettings {
    /// Whether your personal instructions, skills, commands, agents, rules and grants are used. They are by default.
    pub personal: Option<bool>,
    /// Whether the deny and ask rules of Claude Code and Codex CLI are applied. They are by default.
    pub rules: Option<bool>,
    /// Whether Claude Code's agents become roles. They do by default.
    pub agents: Option<bool>,
}

impl ImportSettings {
    /// Settings under which nothing personal is read, and no rule or agent of another tool.
    pub fn none() -> Self {
        Self { personal: Some(false), rules: Some(false), agents: Some(false) }
    }

    pub(crate) fn has_personal(&self) -> bool {
        self.personal != Some(false)
    }

    pub(super) fn over(self, below: Self) -> Self {
        Self {
            personal: self.personal.or(below.personal),
            rules: self.rules.or(below.rules),
            agents: self.agents.or(below.agents),
        }
    }
}
