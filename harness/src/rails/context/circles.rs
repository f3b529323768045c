//! Notices an agent that does the same things again each time that its context is cut.

use bogie_rail::State;
use serde::{Deserialize, Serialize};

use crate::rails::progress::{exchanges, own_tree, replies, short_hash, signature};

/// The longest circle that is noticed, in calls.
const REMEMBERED: usize = 128;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Circles {
    /// The turn of the last cut.
    turn: u64,
    /// Stands for the workspace and the user's messages then.
    world: String,
    seen: Vec<u32>,
    idle: u8,
}

impl Circles {
    /// Records a cut, and returns how many in a row have followed nothing new.
    pub fn cut(&mut self, state: &State) -> u8 {
        let since = state.turns().saturating_sub(self.turn) as usize;
        let Some(start) = replies(state.messages()).take(since).last() else { return 0 };
        let calls = exchanges(&state.messages()[start..]).map(|(call, output)| signature(call, output));
        let new: Vec<_> = calls.filter(|signature| !self.seen.contains(signature)).collect();
        let world = short_hash(format!("{} {}", own_tree(state), state.user_messages()));
        self.idle = if new.is_empty() && world == self.world { self.idle + 1 } else { 0 };
        self.seen.extend(new);
        self.seen.drain(..self.seen.len().saturating_sub(REMEMBERED));
        (self.turn, self.world) = (state.turns(), world);
        self.idle
    }
}
