//! Moves text out of the context into files that the agent can read. Nothing leaves the context any other way.

use std::collections::BTreeMap;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::transcript::exchanges;
use bogie_rail::{Block, Environment, Message, Output, Rewrite, short_hash};

use super::old_turns::OldTurns;

/// The room that a notice about a cut takes.
const NOTICE_BYTES: usize = 512;

/// Saves parts of the context in the agent's folder of artifacts.
pub(super) struct ArtifactStore(pub Arc<dyn Environment>);

pub(super) fn is_worth_masking(output: &Output, min_bytes: usize) -> bool {
    output.text.len() > min_bytes || !output.images.is_empty()
}

impl ArtifactStore {
    pub fn folder(&self) -> &Path {
        &self.0.sandbox().artifacts
    }

    /// Cuts the results of one `turn` to `each` bytes, or less if they would be over twice that together.
    pub async fn offload(&self, turn: &[Arc<Message>], each: usize) -> io::Result<Option<Rewrite>> {
        let mut results: Vec<_> = exchanges(turn).filter(|(_, output)| output.images.is_empty()).collect();
        results.sort_by_key(|(_, output)| output.text.len());
        let (mut texts, mut left) = (BTreeMap::new(), 2 * each);
        for (index, (call, Output { text, .. })) in results.iter().enumerate() {
            let share = (left / (results.len() - index)).min(each).max(2 * NOTICE_BYTES);
            left = left.saturating_sub(text.len().min(share));
            if text.len() <= share {
                continue;
            }
            let path = self.0.save_artifact(&format!("{}.txt", short_hash(text)), text).await?;
            let half = (share - NOTICE_BYTES) / 2;
            let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
            let line = |offset: usize| text[..offset].matches('\n').count() + 1;
            let gap = format!(
                "[… {} bytes cut; they are lines {} to {} of {} …]",
                tail - head,
                line(head),
                line(tail),
                path.display()
            );
            texts.insert(call.id.clone(), format!("{}\n{gap}\n{}", &text[..head], &text[tail..]));
        }
        Ok((!texts.is_empty()).then_some(Rewrite::Results { texts }))
    }

    /// Moves the user's longest messages to files, until all of them take no more than `most` bytes.
    pub async fn offload_user_messages(
        &self,
        messages: &[Arc<Message>],
        most: usize,
    ) -> io::Result<Option<Rewrite>> {
        let said = messages.iter().filter_map(|message| match &**message {
            Message::User(text) => Some(text),
            _ => None,
        });
        let mut said: Vec<_> = said.enumerate().collect();
        said.sort_by_key(|(_, text)| std::cmp::Reverse(text.len()));
        let mut total: usize = said.iter().map(|(_, text)| text.len()).sum();
        let mut texts = Vec::new();
        for (place, text) in said {
            if total <= most || text.len() <= 4 * NOTICE_BYTES {
                break;
            }
            let path = self.0.save_artifact(&format!("{}.txt", short_hash(text)), text).await?;
            let excerpt = bogie_rail::clip(text, 2 * NOTICE_BYTES);
            texts.push((
                place,
                format!("{excerpt}\n[This message was too long. Read all of it in {}.]", path.display()),
            ));
            total -= text.len();
        }
        Ok((!texts.is_empty()).then_some(Rewrite::UserMessages { texts }))
    }

    /// Puts pointers in the place of the results in `old`.
    pub async fn mask(&self, old: &OldTurns<'_>, batch: u64, min_bytes: usize) -> io::Result<Rewrite> {
        let name = format!("results-{batch}.txt");
        let mut file = String::new();
        let mut lines = 0;
        let mut texts = BTreeMap::new();
        let unpinned = exchanges(old.messages).filter(|(call, _)| !old.pinned.contains_key(call.id.as_str()));
        for (call, output) in unpinned.filter(|(_, output)| is_worth_masking(output, min_bytes)) {
            let entry =
                format!("== {} {}\n{}\n", call.name, bogie_rail::clip(&call.arguments, 300), output.text);
            let first = lines + 1;
            lines += entry.matches('\n').count();
            file += &entry;
            let pointer = match output.images.is_empty() {
                true => format!("[{name}:{first}-{lines}]"),
                false => "[The image was dropped; read it again if you need it.]".into(),
            };
            texts.insert(call.id.clone(), pointer);
        }
        self.0.save_artifact(&name, &file).await?;
        Ok(Rewrite::Results { texts })
    }

    /// Saves the turns that a summary replaces.
    pub async fn archive(&self, old: &[Arc<Message>], batch: u64) -> io::Result<PathBuf> {
        let mut file = String::new();
        for message in old {
            match &**message {
                Message::Note(text) => file += &format!("== note\n{text}\n"),
                Message::Result(_, output) => file += &format!("== result\n{}\n", output.text),
                Message::Assistant(blocks) => {
                    file += &format!("== you\n{}\n", Block::words(blocks));
                    file.extend(
                        Block::calls(blocks).map(|call| format!("{} {}\n", call.name, call.arguments)),
                    );
                }
                _ => {}
            }
        }
        self.0.save_artifact(&format!("turns-{batch}.txt"), &file).await
    }
}
