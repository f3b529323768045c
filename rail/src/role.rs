//! A role is data: a prompt, a choice of rails, and a gate.

use std::collections::BTreeSet;

use crate::Effect;

/// What an agent may do. It decides what is advertised, what is dispatched and what the kernel allows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gate {
    /// The only tools, and sets of tools, allowed; without a list, all that the role's rails bring.
    pub tools: Option<BTreeSet<String>>,
    /// Whether the workspace may be changed.
    pub write: bool,
    /// Whether the hosts that the user opened may be reached.
    pub network: bool,
}

/// Whether `entry` names the tool `name`, or the [set](crate::Toolset) that it is in, in any letter case.
pub fn covers(entry: &str, name: &str) -> bool {
    let is_set = entry.matches("__").count() == 1;
    name.split_at_checked(entry.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(entry) && (rest.is_empty() || (is_set && rest.starts_with("__")))
    })
}

impl Default for Gate {
    fn default() -> Self {
        Self { tools: None, write: true, network: true }
    }
}

impl Gate {
    /// Whether a tool passes.
    pub fn admits(&self, name: &str, effect: Effect) -> bool {
        (self.write || effect != Effect::Write) && self.names(name)
    }

    fn names(&self, name: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.iter().any(|entry| covers(entry, name)))
    }

    /// Whether any tool of this set could pass.
    pub fn reaches(&self, set: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.iter().any(|entry| covers(set, entry)))
    }

    /// Only what both gates allow.
    pub fn intersect(&self, other: &Self) -> Self {
        let tools = match (&self.tools, &other.tools) {
            (Some(ours), Some(theirs)) => Some(
                ours.union(theirs).filter(|entry| self.names(entry) && other.names(entry)).cloned().collect(),
            ),
            (ours, theirs) => ours.clone().or_else(|| theirs.clone()),
        };
        Self { tools, write: self.write && other.write, network: self.network && other.network }
    }
}

/// A kind of agent.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Role {
    /// Such as `coder`.
    pub name: String,
    /// One line for people.
    pub description: String,
    /// The start of the system prompt.
    pub prompt: String,
    /// What takes the place of `prompt` when a person is there to answer, as in a chat.
    pub chat_prompt: Option<String>,
    /// The rails that it asks for.
    pub rails: Vec<String>,
    /// Tools that are described only when the model asks.
    pub on_demand: BTreeSet<String>,
    /// The model that it prefers.
    pub model: Option<String>,
    /// What it may do.
    pub gate: Gate,
}
