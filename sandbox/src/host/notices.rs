//! What the sandbox has to tell the model and the user.

use parking_lot::Mutex;

/// The most notices that wait at once. A command that retries or scans must not flood the conversation.
const LIMIT: usize = 20;

#[derive(Debug, Default)]
pub(super) struct Notices(Mutex<Vec<String>>);

impl Notices {
    pub(super) fn push(&self, notice: String) {
        let mut waiting = self.0.lock();
        if waiting.len() < LIMIT && !waiting.contains(&notice) {
            waiting.push(notice);
        }
    }

    pub(super) fn drain(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}
