//! Which part of the context is old, and whether it pays to mask it yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use bogie_rail::Message;
use bogie_rail::transcript::{exchanges, replies};

use super::artifacts::is_worth_masking;
use super::tokens::{rough, rough_size};
use super::{CompactionTarget, Options};

/// The messages before the turns that stay. Sizes are rough.
pub(super) struct OldTurns<'a> {
    pub messages: &'a [Arc<Message>],
    /// The results among them that hold instructions and so stay, by their calls' ids.
    pub pinned: BTreeMap<&'a str, &'a str>,
    /// The tokens of the results that pointers could replace.
    pub maskable: u64,
    /// The tokens that only a summary could remove.
    pub rest: u64,
    /// The tokens of the whole prompt.
    pub total: u64,
    /// What has been paid to carry the maskable results since they grew old, in cache reads.
    carried: u64,
}

impl<'a> OldTurns<'a> {
    /// All but the last `turns` turns, or as many more as fit in `tokens`.
    pub fn of(target: &CompactionTarget<'a>, turns: usize, tokens: u64, options: &Options) -> Self {
        let state = target.state;
        let all = state.messages();
        let (mut cut, mut kept) = (all.len(), 0);
        for (index, start) in replies(all).enumerate() {
            kept += all[start..cut].iter().map(|message| rough(message)).sum::<u64>();
            if index >= turns && kept > tokens {
                break;
            }
            cut = start;
        }
        let total = rough_size(state);
        let pinned = pinned_results(target, &all[..cut]);
        let mut old = Self { messages: &all[..cut], pinned, maskable: 0, rest: 0, total, carried: 0 };
        let mut age = 0;
        for message in old.messages.iter().rev() {
            match &**message {
                Message::User(_) => {}
                Message::Result(id, _) if old.pinned.contains_key(id.as_str()) => {}
                Message::Result(_, output) if is_worth_masking(output, options.mask_min_bytes) => {
                    old.maskable += rough(message);
                    old.carried += rough(message) * age;
                }
                other => {
                    old.rest += rough(other);
                    age += u64::from(matches!(other, Message::Assistant(_)));
                }
            }
        }
        old
    }

    /// The same turns, less the user's last message and all that follows it.
    pub fn before_last_user_message(self) -> Self {
        let last = self.messages.iter().rposition(|message| matches!(**message, Message::User(_)));
        Self { messages: &self.messages[..last.unwrap_or(self.messages.len())], ..self }
    }

    /// Whether carrying the old results has cost as much as writing what stays to the cache again would.
    /// At a steady pace, batches of that size cost the least.
    pub fn masking_pays(&self, options: &Options, cost_ratio: u64) -> bool {
        self.maskable >= options.mask_min_tokens.max(1)
            && self.carried >= cost_ratio * (self.total - self.maskable)
    }
}

/// The latest different results in `old` that a rail pins, as far as they fit in a quarter of the room.
fn pinned_results<'a>(target: &CompactionTarget<'_>, old: &'a [Arc<Message>]) -> BTreeMap<&'a str, &'a str> {
    let candidates =
        Vec::from_iter(exchanges(old).filter(|(call, output)| !output.error && target.stack.pins(call)));
    let mut pinned = BTreeMap::new();
    let mut bytes_left = target.room as usize;
    for (call, output) in candidates.into_iter().rev() {
        if output.text.len() <= bytes_left && pinned.values().all(|text| *text != output.text) {
            bytes_left -= output.text.len();
            pinned.insert(call.id.as_str(), output.text.as_str());
        }
    }
    pinned
}
