//! The limits on how deep and how wide agents delegate.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::config::DEFAULT_MAX_DELEGATED;
use crate::error::{Error, Result};

const MAX_DEPTH: usize = 2;

/// How far an agent is from the run's first, and how many agents have been delegated to on the way.
#[derive(Clone, Default)]
pub(crate) struct Nesting {
    /// True if another agent or a flow started the agent.
    pub is_child: bool,
    /// How many models have delegated on the way to the agent.
    depth: usize,
    /// How many agents have been started under the first of those models.
    count: Arc<AtomicU64>,
}

impl Nesting {
    pub fn may_delegate(&self) -> bool {
        self.depth < MAX_DEPTH
    }

    /// True if a model started the agent or one above it, and false if only the user's flows did.
    pub fn is_delegated(&self) -> bool {
        self.depth > 0
    }

    /// The nesting of a judge, which counts towards no limit and may not delegate.
    pub fn judge() -> Self {
        Self { is_child: true, depth: MAX_DEPTH, count: Arc::default() }
    }

    /// The nesting of a subagent or a flow that this agent's model starts.
    pub fn deeper(&self) -> Self {
        Self { is_child: true, depth: self.depth + 1, count: self.count.clone() }
    }

    /// Counts one more agent at this depth, and gives its nesting. Each step of a user's flow starts a new count.
    pub fn add_agent(&self, max_agents: Option<u64>) -> Result<Self> {
        let most = max_agents.unwrap_or(DEFAULT_MAX_DELEGATED);
        match self.depth {
            0 => Ok(Self { is_child: true, ..Self::default() }),
            _ if self.count.fetch_add(1, Ordering::SeqCst) < most => Ok(self.clone()),
            _ => Err(Error::failed(format!("no more than {most} agents may be delegated to (--max-agents)"))),
        }
    }
}
