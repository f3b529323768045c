//! Arranges a context for a strict chat template, which takes a user's message only after an assistant's.

use std::sync::Arc;

use bogie_rail::{Block, Message};

use super::shapes::user_text;

/// What the assistant is made to say between a tool's result and a user's message.
pub(super) const BRIDGE: &str = "I have the results.";
/// What it is made to say before and after a user's picture.
const IMAGE_BRIDGE: &str = "Go on.";

/// `messages` with neighbouring words of the user and the rails joined, and a reply between those and any result.
pub(super) fn alternated(messages: &[Arc<Message>]) -> Vec<Arc<Message>> {
    let bridge = |words: &str| Arc::new(Message::Assistant(vec![Block::text(words)]));
    let mut arranged: Vec<Arc<Message>> = Vec::new();
    for message in messages.iter().filter(|message| !message.is_empty_reply()) {
        let last = arranged.last().cloned();
        match (last.as_deref(), user_text(message)) {
            (Some(Message::Image(..)), Some(_)) => arranged.extend([bridge(IMAGE_BRIDGE), message.clone()]),
            (Some(Message::Assistant(_)) | None, _) => arranged.push(message.clone()),
            _ if matches!(**message, Message::Image(..)) => {
                arranged.extend([bridge(IMAGE_BRIDGE), message.clone()])
            }
            (Some(Message::Result(..)), Some(_)) => {
                arranged.extend([bridge(BRIDGE), message.clone()]);
            }
            (Some(last), Some(text)) if let Some(earlier) = user_text(last) => {
                arranged.pop();
                arranged.push(Arc::new(Message::User(format!("{earlier}\n\n{text}"))));
            }
            _ => arranged.push(message.clone()),
        }
    }
    arranged
}

#[cfg(test)]
mod tests {
    use bogie_rail::Output;
    use bogie_rail::transcript::breaks_alternation;

    use super::*;

    #[test]
    fn any_context_comes_to_alternate_and_keeps_every_word() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let message = |place: usize| match rng.u8(..6) {
                4 => Message::Image(format!("<{place}>"), bogie_rail::Image::new("image/png", "")),
                0 => Message::User(format!("<{place}>")),
                1 => Message::Note(format!("<{place}>")),
                2 => Message::Result("call".into(), Output::text(format!("<{place}>"))),
                3 => Message::Assistant(vec![Block::text(format!("<{place}>"))]),
                _ => Message::Assistant(Vec::new()),
            };
            let messages = Vec::from_iter((0..12).map(message).map(Arc::new));
            let arranged = alternated(&messages);
            assert!(!breaks_alternation(&arranged), "seed {seed}");
            let marks = |messages: &[Arc<Message>]| format!("{messages:?}").matches('<').count();
            assert_eq!(marks(&arranged), marks(&messages), "seed {seed}");
        }
    }
}
