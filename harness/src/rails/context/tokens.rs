//! How large the context is: by the provider's count where there is one, and by our own for what is new.

use std::collections::HashMap;
use std::sync::Arc;

use bogie_rail::{Block, Message, RailResult, State};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::tokens::count_tokens;

const IMAGE_TOKENS: u64 = 1_600;
const FRAMING_TOKENS: u64 = 12;

/// Guesses a message's tokens from its length. That is good enough to decide whether masking pays.
pub(super) fn rough(message: &Message) -> u64 {
    message_tokens(message, |text| text.len() as u64 / 4)
}

/// The same guess for a whole prompt.
pub(super) fn rough_size(state: &State) -> u64 {
    let prefix = state.prefix().map_or(0, |prefix| prefix.token_bound() / 4);
    prefix + state.messages().iter().map(|message| rough(message)).sum::<u64>()
}

/// Counts tokens with a margin: other tokenisers make up to a quarter more than ours, and far more of long repeats.
fn careful(text: &str) -> u64 {
    (count_tokens(text) * 5 / 4).max(text.len() as u64 / 4)
}

fn message_tokens(message: &Message, tokens: impl Fn(&str) -> u64) -> u64 {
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
            Message::Image(..) => IMAGE_TOKENS,
            Message::Result(_, output) => {
                FRAMING_TOKENS + tokens(&output.text) + IMAGE_TOKENS * output.images.len() as u64
            }
            _ => 0,
        }
}

/// Counts each message once, and off the runtime's thread.
#[derive(Default)]
pub(super) struct TokenCounter(Arc<Mutex<Counts>>);

/// Each message and its tokens, by its address. Holding the message keeps the address from being used again.
type Counts = HashMap<usize, (Arc<Message>, u64)>;

impl TokenCounter {
    /// Whether the next prompt would be over `room`. The tokeniser is slow to load, so it is used only if a token for
    /// each new byte would not fit.
    pub async fn exceeds(&self, state: &State, room: u64) -> RailResult<bool> {
        let (known, new) = split(state);
        let bound = known.or(state.prefix().map(|prefix| prefix.token_bound())).unwrap_or(0);
        let bound = bound.saturating_add(new.iter().map(|message| message.token_bound()).sum());
        Ok(bound > room && self.size(state).await? > room)
    }

    /// The tokens of the next prompt.
    pub async fn size(&self, state: &State) -> RailResult<u64> {
        let (known, new) = split(state);
        let start = match (known, state.prefix().cloned()) {
            (Some(tokens), _) => tokens,
            (None, Some(prefix)) => {
                let tools: u64 = prefix.tools.iter().map(|tool| tool.size() as u64 / 3).sum();
                tools + spawn_blocking(move || careful(&prefix.system)).await?
            }
            (None, None) => 0,
        };
        Ok(start.saturating_add(self.of(new).await?))
    }

    /// The tokens of `messages`.
    pub async fn of(&self, messages: &[Arc<Message>]) -> RailResult<u64> {
        let (counts, messages) = (self.0.clone(), messages.to_vec());
        let total = spawn_blocking(move || {
            let mut counts = counts.lock();
            counts.retain(|_, (message, _)| Arc::strong_count(message) > 1);
            let count = |message: &Arc<Message>| {
                let entry = counts.entry(Arc::as_ptr(message).addr());
                entry.or_insert_with(|| (message.clone(), message_tokens(message, careful))).1
            };
            messages.iter().map(count).sum()
        });
        Ok(total.await?)
    }
}

/// The provider's last count, and the messages since. A count that is far too low is ignored, because some servers
/// report 0, or only what they had not cached.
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
