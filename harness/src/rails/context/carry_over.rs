//! What outlives the turns that a summary replaces, and the digest that stands in when there is no summary.

use std::path::Path;
use std::sync::Arc;

use bogie_rail::transcript::exchanges;
use bogie_rail::{Block, Message, Stack, State, clip};
use serde::{Deserialize, Serialize};

const FILES_NAMED: usize = 30;
const PLAN_BYTES: usize = 8 * 1024;
const FAILURE_BYTES: usize = 600;

/// What the model wrote, and whether it ran into the cap.
pub(super) struct Summary {
    pub text: String,
    pub is_cut: bool,
}

/// What is carried from one summary to the next.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct CarryOver {
    /// The arguments of the last call of a pinned tool, such as `plan`.
    plan: String,
    /// The files that tools have read or changed, latest last.
    files: Vec<String>,
    /// The last summary that the model wrote.
    summary: String,
    /// The results that hold instructions, such as a skill's, latest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    instructions: Vec<String>,
}

impl CarryOver {
    /// Takes in the `pinned` results of the turns that are to be replaced, and keeps the latest that fit in `bytes`.
    pub fn keep_instructions<'a>(&mut self, pinned: impl Iterator<Item = &'a str>, bytes: usize) {
        for text in pinned {
            self.instructions.retain(|known| known != text);
            self.instructions.push(text.into());
        }
        while self.instructions.iter().map(String::len).sum::<usize>() > bytes {
            self.instructions.remove(0);
        }
    }

    /// Takes in `old`, and gives the note that replaces it. A digest may take up to `digest_bytes`.
    pub fn replace(
        &mut self,
        stack: &Stack,
        state: &State,
        old: &[Arc<Message>],
        summary: Option<Summary>,
        digest_bytes: usize,
        archive: &Path,
    ) -> String {
        // The turns that stay are included, so that an older plan never stands beside a newer one.
        for (call, _) in exchanges(state.messages()).filter(|(_, output)| !output.error) {
            if stack.resolve(call).is_ok_and(|(tool, _)| tool.pinned()) {
                self.plan = clip(&call.arguments, PLAN_BYTES).into();
            }
            for path in stack.paths(call).into_iter().filter(|path| path.len() <= 200) {
                self.files.retain(|known| *known != path);
                self.files.push(path);
            }
        }
        self.files.drain(..self.files.len().saturating_sub(FILES_NAMED));
        let (notes, steps) = match summary {
            Some(summary) => {
                self.summary = summary.text;
                // What comes next is last in a summary, and so is lost first.
                ("Your notes", if summary.is_cut { digest(old, digest_bytes) } else { String::new() })
            }
            None => ("Your notes from earlier", digest(old, digest_bytes)),
        };
        let proofs = state.evaluation().into_iter().flat_map(|evaluation| &evaluation.proofs);
        let failure = proofs
            .filter(|proof| !proof.passed)
            .map(|proof| format!("{}\n{}", clip(&proof.subject, 200), clip(&proof.detail, FAILURE_BYTES)))
            .next();
        let parts = [
            ("Instructions that you read, which still hold", self.instructions.join("\n\n")),
            (notes, self.summary.clone()),
            ("Your last steps before the cut", steps),
            ("Your plan", self.plan.clone()),
            ("Files that you read or changed", self.files.join(", ")),
            ("What failed when the goal was last tested", failure.unwrap_or_default()),
        ];
        let parts = parts
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(title, text)| format!("\n\n{title}:\n{text}"));
        format!(
            "Your earlier turns were cut to make room; they are in {}.{}",
            archive.display(),
            parts.collect::<String>()
        )
    }
}

/// A line for each of the latest things that the model said and did, in at most `most` bytes.
fn digest(old: &[Arc<Message>], most: usize) -> String {
    let short = |text: &str, bytes| clip(text.trim(), bytes).replace('\n', " ");
    let lines = old.iter().rev().flat_map(|message| match &**message {
        Message::Assistant(blocks) => {
            let calls =
                Block::calls(blocks).map(|call| format!("- {} {}", call.name, short(&call.arguments, 160)));
            let words = Some(Block::words(blocks)).filter(|words| !words.trim().is_empty());
            let lines: Vec<_> = words
                .map(|words| format!("- You said: {}", short(&words, 400)))
                .into_iter()
                .chain(calls)
                .collect();
            lines.into_iter().rev().collect()
        }
        Message::Result(_, output) => vec![format!("  -> {}", short(&output.text, 120))],
        _ => Vec::new(),
    });
    let mut bytes = 0;
    let mut lines: Vec<_> = lines
        .take_while(|line| {
            bytes += line.len() + 1;
            bytes <= most
        })
        .collect();
    lines.reverse();
    lines.join("\n")
}
