//! How large the context is: by the provider's count where there is one, and by our own for what is new.

use std::collections::HashMap;
use std::sync::Arc;

use bogie_rail::{Block, Message, State};
use parking_lot::Mutex;

/// The tokeniser's time and stack grow with the longest run of one character.
const PIECE_BYTES: usize = 2 * 1024;
const IMAGE_TOKENS: u64 = 1_600;
const FRAMING_TOKENS: u64 = 12;

/// The tokens of `text` in the `o200k_base` encoding.
pub(crate) fn count_tokens(mut text: &str) -> u64 {
    let mut tokens = 0;
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        tokens += tiktoken_rs::o200k_base_singleton().encode_ordinary(piece).len() as u64;
        text = rest;
    }
    tokens
}

/// A guess from the length alone. It will do for what only costs money.
pub(super) fn rough(message: &Message) -> u64 {
    weigh(message, |text| text.len() as u64 / 4)
}

/// Other tokenisers make up to a quarter more than ours, and less of long repeats.
fn careful(text: &str) -> u64 {
    (count_tokens(text) * 5 / 4).max(text.len() as u64 / 4)
}

fn weigh(message: &Message, tokens: impl Fn(&str) -> u64) -> u64 {
    let block = |block: &Block| match block {
        Block::Text { text, .. } => tokens(text),
        Block::Call(call) => FRAMING_TOKENS * 2 + tokens(&call.arguments),
        // Mostly signed or encrypted bytes, of which a tokeniser would make too much.
        Block::Reasoning { data } => data.to_string().len() as u64 / 4,
        _ => 0,
    };
    FRAMING_TOKENS
        + match message {
            Message::User(text) | Message::Note(text) => tokens(text),
            Message::Assistant(blocks) => blocks.iter().map(block).sum(),
            Message::Result(_, output) => {
                FRAMING_TOKENS + tokens(&output.text) + IMAGE_TOKENS * output.images.len() as u64
            }
            _ => 0,
        }
}

/// Counts each message once. Holding a message keeps its address from being used again.
#[derive(Default)]
pub(super) struct Counter(Mutex<HashMap<usize, (Arc<Message>, u64)>>);

impl Counter {
    /// Whether the next prompt would be over `room`. Loading the tokeniser takes 0.35 s and 45 MiB, so it is
    /// used only if a token for each new byte would not fit.
    pub fn exceeds(&self, state: &State, room: u64) -> bool {
        let (known, new) = split(state);
        let bound = known.or(state.prefix().map(|prefix| prefix.token_bound())).unwrap_or(0);
        bound.saturating_add(new.iter().map(|message| message.token_bound()).sum()) > room
            && self.size(state) > room
    }

    /// The tokens of the next prompt.
    pub fn size(&self, state: &State) -> u64 {
        let (known, new) = split(state);
        let prefix = || {
            state.prefix().map_or(0, |prefix| {
                careful(&prefix.system) + prefix.tools.iter().map(|tool| tool.size() as u64 / 3).sum::<u64>()
            })
        };
        known.unwrap_or_else(prefix).saturating_add(self.of(new))
    }

    pub fn of(&self, messages: &[Arc<Message>]) -> u64 {
        let mut counts = self.0.lock();
        counts.retain(|_, (message, _)| Arc::strong_count(message) > 1);
        let count = |message: &Arc<Message>| {
            counts
                .entry(Arc::as_ptr(message).addr())
                .or_insert_with(|| (message.clone(), weigh(message, careful)))
                .1
        };
        messages.iter().map(count).sum()
    }
}

/// The provider's count and the messages since. Some servers report 0, or only what they had not cached.
fn split(state: &State) -> (Option<u64>, &[Arc<Message>]) {
    let messages = state.messages();
    let least = |covered: usize| {
        let results = messages[..covered].iter().filter(|message| matches!(***message, Message::Result(..)));
        results.map(|message| rough(message)).sum::<u64>() / 4
    };
    match state.measured().filter(|&(tokens, covered)| tokens > least(covered)) {
        Some((tokens, covered)) => (Some(tokens), &messages[covered..]),
        None => (None, messages),
    }
}

#[cfg(test)]
mod tests {
    use super::count_tokens;

    #[test]
    fn text_of_any_shape_is_counted() {
        assert_eq!(count_tokens("hello world"), 2);
        assert!((5_000..20_000).contains(&count_tokens(&" ".repeat(1_000_000))));
        assert!((1_000..=9_000).contains(&count_tokens(&"語".repeat(3_000))));
    }
}
