//! Ways to read an agent's context and checkpoints, for rails that watch for progress.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::{Author, Block, Call, Message, Output, State};

/// Each call in `messages` with its result, in order.
pub fn exchanges(messages: &[Arc<Message>]) -> impl Iterator<Item = (&Call, &Output)> {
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
pub fn replies(messages: &[Arc<Message>]) -> impl Iterator<Item = usize> {
    (0..messages.len()).rev().filter(|&index| matches!(*messages[index], Message::Assistant(_)))
}

/// A hash of a call and its result. It ignores how the arguments are spaced or ordered, how long something took,
/// and the name of the file that holds the rest of a long result.
pub fn signature(call: &Call, output: &Output) -> u32 {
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
    for line in output.text.lines().filter(|line| !line.starts_with("[… ")) {
        if line.contains('.') {
            line.split_inclusive(' ')
                .filter(|word| !is_duration(&word.trim_end()))
                .for_each(|word| hash.update(word));
        } else {
            hash.update(line);
        }
    }
    for image in &output.images {
        hash.update(&image.base64);
    }
    hash.finalize().iter().take(4).fold(0, |sum, &byte| sum << 8 | u32::from(byte))
}

/// The tree of the last checkpoint in which others than the user changed files that git would track. It is empty if
/// there is none.
pub fn agent_tree(state: &State) -> &str {
    let checkpoints = state.checkpoints();
    let is_own = |&index: &usize| {
        checkpoints[index].by != Author::User
            && (index == 0 || checkpoints[index - 1].tree != checkpoints[index].tree)
    };
    (0..checkpoints.len()).rfind(is_own).map_or("", |index| &checkpoints[index].tree)
}

/// True if a strict chat template would refuse `messages`, because what a person or a rail says, or an image, follows
/// anything but a reply of the model.
pub fn breaks_alternation(messages: &[Arc<Message>]) -> bool {
    let is_sent = |message: &&Arc<Message>| !message.is_empty_reply();
    let sent = Vec::from_iter(messages.iter().filter(is_sent));
    sent.array_windows().any(|[before, message]| match &***message {
        Message::User(_) | Message::Note(_) | Message::Image(..) => {
            !matches!(***before, Message::Assistant(_))
        }
        Message::Result(_, output) => !output.images.is_empty(),
        Message::Assistant(_) => false,
    })
}

/// The latest message from a person.
pub fn latest_user_message(state: &State) -> Option<&str> {
    state.messages().iter().rev().find_map(|message| match &**message {
        Message::User(text) => Some(text.as_str()),
        _ => None,
    })
}
