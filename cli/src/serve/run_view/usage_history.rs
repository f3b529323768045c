//! The growth of a run's context and spend, reply by reply.

use std::collections::HashMap;

use bogie_rail::{Event, Record};
use serde::Serialize;
use utoipa::ToSchema;

/// The context size and the total spend after one reply.
#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub struct UsagePoint {
    /// Milliseconds since 1970.
    pub at: u64,
    /// The agent's own replies so far.
    pub turn: u64,
    /// The size of the agent's last prompt, or in a flow that of the agent which replied.
    pub context_tokens: u64,
    /// All tokens so far, in and out, with those of the agents that it started.
    pub tokens: u64,
    /// The cost so far of the calls that have a price.
    pub known_cost_usd: f64,
}

#[derive(Default)]
pub struct UsageHistory {
    pub points: Vec<UsagePoint>,
    /// The latest totals of each agent that this one started.
    agents: HashMap<String, AgentTotals>,
}

#[derive(Clone, Copy, Default)]
struct AgentTotals {
    input_tokens: u64,
    tokens: u64,
    cost_usd: f64,
}

impl UsageHistory {
    pub fn apply(&mut self, record: &Record, turn: u64) {
        let mut point = UsagePoint { at: record.at, turn, ..self.points.last().copied().unwrap_or_default() };
        match &record.event {
            Event::Replied { reply, cost_usd, .. } | Event::Consulted { reply, cost_usd, .. } => {
                let usage = reply.usage.unwrap_or_default();
                if matches!(record.event, Event::Replied { .. }) && reply.usage.is_some() {
                    point.context_tokens = usage.input_tokens;
                }
                point.tokens = point.tokens.saturating_add(usage.total());
                point.known_cost_usd += cost_usd.map_or(0.0, f64::from);
            }
            Event::Delegated { agent, spend, .. } => {
                let now = AgentTotals {
                    input_tokens: spend.usage.input_tokens,
                    tokens: spend.usage.total(),
                    cost_usd: spend.cost().map_or(0.0, f64::from),
                };
                let before = self.agents.insert(agent.clone(), now).unwrap_or_default();
                if now.tokens <= before.tokens {
                    return;
                }
                if turn == 0 {
                    point.context_tokens = now.input_tokens.saturating_sub(before.input_tokens);
                }
                point.tokens = point.tokens.saturating_add(now.tokens - before.tokens);
                point.known_cost_usd += (now.cost_usd - before.cost_usd).max(0.0);
            }
            // The spend before a fork belongs to the original run.
            Event::Forked { .. } => {
                *self = Self::default();
                return;
            }
            _ => return,
        }
        self.points.push(point);
    }
}
