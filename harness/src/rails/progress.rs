//! What the rails that watch for progress compare: calls with their results, and states of the workspace.

use std::sync::Arc;

use bogie_rail::{Author, Block, Call, Message, Output, State};
use sha2::{Digest, Sha256};

/// Each call in `messages` with its result, in order.
pub(super) fn exchanges(messages: &[Arc<Message>]) -> impl Iterator<Item = (&Call, &Output)> {
    let mut reply: &[Block] = &[];
    messages.iter().filter_map(move |message| match &**message {
        Message::Assistant(blocks) => {
            reply = blocks;
            None
        }
        Message::Result(id, output) => Some((Block::calls(reply).find(|call| call.id == *id)?, output)),
        _ => None,
    })
}

/// Where each of the model's replies is in `messages`, latest first.
pub(super) fn replies(messages: &[Arc<Message>]) -> impl Iterator<Item = usize> {
    (0..messages.len()).rev().filter(|&index| matches!(*messages[index], Message::Assistant(_)))
}

/// Equal for exchanges that differ only in how the arguments are spaced or ordered, in how long something
/// took, or in the name of the file that holds the rest of a long result.
pub(super) fn signature(call: &Call, output: &Output) -> u32 {
    let mut hash = Sha256::new_with_prefix(&call.name);
    match call.parsed() {
        Ok(mut arguments) => {
            arguments.sort_keys();
            hash.update(serde_json::Value::Object(arguments).to_string());
        }
        Err(_) => hash.update(&call.arguments),
    }
    let is_duration = |word: &&str| {
        let number = word
            .trim_matches(|c: char| c.is_ascii_punctuation())
            .strip_suffix('s')
            .map(|rest| rest.trim_end_matches('m'));
        number.is_some_and(|number| number.contains('.') && number.parse::<f64>().is_ok())
    };
    let lines = output.text.lines().filter(|line| !line.starts_with("[… "));
    lines
        .flat_map(|line| line.split_inclusive(' '))
        .filter(|word| !is_duration(&word.trim_end()))
        .for_each(|word| hash.update(word));
    output.images.iter().for_each(|image| hash.update(&image.base64));
    hash.finalize().iter().take(4).fold(0, |sum, &byte| sum << 8 | u32::from(byte))
}

/// The workspace as the agent last left it, if it has changed anything.
pub(super) fn own_tree(state: &State) -> &str {
    let own = state.checkpoints().iter().rfind(|checkpoint| checkpoint.by != Author::User);
    own.map_or("", |checkpoint| &checkpoint.tree)
}

/// A name for `content` that is the same in every process.
pub(crate) fn short_hash(content: impl AsRef<[u8]>) -> String {
    Sha256::digest(content).iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}
