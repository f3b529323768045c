//! A role is data: a prompt, a choice of rails, and a gate.

use std::collections::BTreeSet;

use crate::Effect;

/// What an agent may do. It decides what is advertised, what is dispatched and what the kernel allows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gate {
    /// The only tools allowed; without a list, all that the role's rails bring.
    pub tools: Option<BTreeSet<String>>,
    /// Whether the workspace may be changed.
    pub write: bool,
    /// Whether the hosts that the user opened may be reached.
    pub network: bool,
}

impl Default for Gate {
    fn default() -> Self {
        Self { tools: None, write: true, network: true }
    }
}

impl Gate {
    /// Whether a tool passes.
    pub fn admits(&self, name: &str, effect: Effect) -> bool {
        (self.write || effect != Effect::Write)
            && self.tools.as_ref().is_none_or(|tools| tools.contains(name))
    }

    /// Only what both gates allow.
    pub fn intersect(&self, other: &Self) -> Self {
        let tools = match (&self.tools, &other.tools) {
            (Some(ours), Some(theirs)) => Some(ours & theirs),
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
    /// The rails that it asks for.
    pub rails: Vec<String>,
    /// Tools that are described only when the model asks.
    pub on_demand: BTreeSet<String>,
    /// The model that it prefers.
    pub model: Option<String>,
    /// What it may do.
    pub gate: Gate,
}
