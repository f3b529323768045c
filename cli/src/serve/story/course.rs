//! How context and spend have grown.

use std::collections::HashMap;

use bogie_rail::{Event, Record};
use serde::Serialize;
use utoipa::ToSchema;

/// How things stood after one reply.
#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub struct Point {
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
pub struct Course {
    pub points: Vec<Point>,
    /// The input tokens, all tokens and cost of each agent that this one started.
    agents: HashMap<String, (u64, u64, f64)>,
}

impl Course {
    pub fn apply(&mut self, record: &Record, turn: u64) {
        let mut point = Point { at: record.at, turn, ..self.points.last().copied().unwrap_or_default() };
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
                let now =
                    (spend.usage.input_tokens, spend.usage.total(), spend.cost().map_or(0.0, f64::from));
                let before = self.agents.insert(agent.clone(), now).unwrap_or_default();
                if now.1 <= before.1 {
                    return;
                }
                if turn == 0 {
                    point.context_tokens = now.0.saturating_sub(before.0);
                }
                point.tokens = point.tokens.saturating_add(now.1 - before.1);
                point.known_cost_usd += (now.2 - before.2).max(0.0);
            }
            // What came before was another run's spend.
            Event::Forked { .. } => return *self = Self::default(),
            _ => return,
        }
        self.points.push(point);
    }
}
