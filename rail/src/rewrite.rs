//! The ways in which a rail may change the context. None can part a call from its result, lose a person's
//! words, or leave reasoning whose signature no longer holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Block, Message, Output};

/// A change to the context.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rewrite {
    /// Leave out all earlier reasoning and signatures.
    DropReasoning,
    /// From now on, send a user's message only at the start or after an assistant's, as strict chat templates demand.
    /// The messages themselves stay as they are.
    AlternateRoles,
    /// Put other text in the place of some results, and of their images. This costs nothing if the model has seen none of them.
    /// A person's picture can be named too, and becomes a note.
    Results {
        /// The new text for each call's id.
        texts: BTreeMap<String, String>,
    },
    /// Put other text in the place of some of what people said, as a last resort when that alone overflows the
    /// window. The text must say where the whole message is.
    UserMessages {
        /// Each message's place among the user's messages, from 0, and its new text.
        texts: Vec<(usize, String)>,
    },
    /// Put a note in the place of the earlier messages. What people said stays, ahead of it.
    Summary {
        /// The note.
        text: String,
        /// How many of the latest messages stay, and with them the calls of any results among them.
        keep: usize,
    },
}

impl Rewrite {
    /// Makes the change, and returns whether it reaches anything that the model has replied to.
    pub(crate) fn apply(&self, messages: &mut Vec<Arc<Message>>, calls_are_open: bool) -> bool {
        let last_reply = messages.iter().rposition(|message| matches!(**message, Message::Assistant(_)));
        match self {
            Self::DropReasoning | Self::AlternateRoles => {}
            Self::Results { texts } => {
                let mut seen = false;
                for (index, message) in messages.iter_mut().enumerate() {
                    if let Message::Result(id, output) = &**message
                        && let Some(text) = texts.get(id)
                    {
                        seen |= Some(index) < last_reply;
                        let output = Output { error: output.error, ..Output::text(text) };
                        *message = Arc::new(Message::Result(id.clone(), output));
                    } else if let Message::Image(id, _) = &**message
                        && let Some(text) = texts.get(id)
                    {
                        seen |= Some(index) < last_reply;
                        *message = Arc::new(Message::Note(text.clone()));
                    }
                }
                if !seen {
                    return false;
                }
            }
            Self::UserMessages { texts } => {
                let said = messages.iter_mut().filter(|message| matches!(***message, Message::User(_)));
                for (index, message) in said.enumerate() {
                    if let Some((_, text)) = texts.iter().find(|(place, _)| *place == index) {
                        *message = Arc::new(Message::User(text.clone()));
                    }
                }
            }
            Self::Summary { text, keep } => {
                let mut cut = messages
                    .len()
                    .saturating_sub(*keep)
                    .min(last_reply.filter(|_| calls_are_open).unwrap_or(usize::MAX));
                while cut > 0 && matches!(messages.get(cut).map(Arc::as_ref), Some(Message::Result(..))) {
                    cut -= 1;
                }
                let kept = messages.split_off(cut);
                messages.retain(|message| matches!(**message, Message::User(_)));
                messages.push(Arc::new(Message::Note(text.clone())));
                messages.extend(kept);
            }
        }
        // Reasoning is signed for one model and for all that came before it.
        for message in messages {
            if let Message::Assistant(blocks) = &**message {
                *message = Arc::new(Message::Assistant(blocks.iter().filter_map(Block::portable).collect()));
            }
        }
        true
    }
}
