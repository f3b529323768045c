//! The `[rails.context]` table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(super) struct Options {
    /// What the model is asked when its earlier turns are to be summarised. `{words}` is the most that it may write.
    #[schemars(length(min = 1))]
    pub summary_prompt: String,
    /// The model that writes summaries, as PROVIDER/NAME. If it is empty, the agent's own does. Another model needs a
    /// window as large as the agent's, and cannot use the provider's cache.
    pub summary_model: String,
    /// The most tokens in a summary. A small window lowers it.
    #[schemars(range(min = 16, max = 1_000_000))]
    pub summary_tokens: u64,
    /// When masking pays, a summary is made in its place if the old turns would still hold more tokens than this. A
    /// large window raises it to a sixth of the room.
    pub summary_min_tokens: u64,
    /// The latest turns whose results are never masked while there is room.
    #[schemars(range(min = 1))]
    pub recent_turns: usize,
    /// A larger result is cut in the middle as it arrives, and saved to a file. A small window lowers it.
    #[schemars(range(min = 1024, max = 131_072))]
    pub result_bytes: usize,
    /// Old results are masked only once they have this many tokens together. Fewer save too little to be worth what
    /// the model loses.
    pub mask_min_tokens: u64,
    /// What writing a token to the provider's cache costs, in reads of it. Old results are masked once carrying them
    /// has cost as much as writing the rest of the prompt again would. Unless this is set, it follows from the model's
    /// price, or is 12 if that is not known.
    #[schemars(range(max = 10_000))]
    pub mask_cost_ratio: Option<u64>,
    /// A result of at most this many bytes is never masked, since its pointer would be hardly shorter.
    #[schemars(range(min = 64))]
    pub mask_min_bytes: usize,
    /// A full context is masked if that brings it down to this percentage of its room, and is otherwise summarised.
    /// With a strategy that makes no summaries, half as much again is enough.
    #[schemars(range(max = 60))]
    pub mask_target_percent: u64,
    /// The model is warned when its context has been cut this often in a row with nothing new done in between.
    #[schemars(range(min = 1))]
    pub warn_idle_cuts: u32,
    /// The run ends `blocked` at this many such cuts.
    #[schemars(range(min = 1))]
    pub stop_idle_cuts: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            summary_prompt: include_str!("summary.md").trim().into(),
            summary_model: String::new(),
            summary_tokens: 8_000,
            summary_min_tokens: 24_000,
            recent_turns: 8,
            result_bytes: 64 * 1024,
            mask_min_tokens: 16_000,
            mask_cost_ratio: None,
            mask_min_bytes: 200,
            mask_target_percent: 40,
            warn_idle_cuts: 2,
            stop_idle_cuts: 4,
        }
    }
}
