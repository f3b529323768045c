//! Notices an agent that does the same things again each time that its context is cut.

use bogie_rail::transcript::{agent_tree, exchanges, replies, signature};
use bogie_rail::{State, short_hash};
use serde::{Deserialize, Serialize};

/// The longest circle that is noticed, in calls.
const REMEMBERED: usize = 128;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct LoopDetector {
    /// The turn of the last cut.
    turn: u64,
    /// A hash of the workspace and of the count of the user's messages at that cut.
    world: String,
    /// The signatures of recent calls.
    seen: Vec<u32>,
    /// The cuts in a row that have followed nothing new.
    idle: u32,
}

impl LoopDetector {
    /// Records a cut, and returns how many in a row have followed nothing new.
    pub fn cut(&mut self, state: &State) -> u32 {
        let since = state.turns().saturating_sub(self.turn) as usize;
        let Some(start) = replies(state.messages()).take(since).last() else { return 0 };
        let calls = exchanges(&state.messages()[start..]).map(|(call, output)| signature(call, output));
        let new: Vec<_> = calls.filter(|signature| !self.seen.contains(signature)).collect();
        let world = short_hash(format!("{} {}", agent_tree(state), state.user_messages()));
        self.idle = if new.is_empty() && world == self.world { self.idle + 1 } else { 0 };
        self.seen.extend(new);
        self.seen.drain(..self.seen.len().saturating_sub(REMEMBERED));
        self.turn = state.turns();
        self.world = world;
        self.idle
    }
}
