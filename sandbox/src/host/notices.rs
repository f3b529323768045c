//! What the sandbox has to tell the model and the user.

use std::sync::{Mutex, PoisonError};

/// A command that retries or scans must not flood the conversation.
const LIMIT: usize = 20;

#[derive(Debug, Default)]
pub(super) struct Notices(Mutex<Vec<String>>);

impl Notices {
    pub(super) fn push(&self, notice: String) {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if waiting.len() < LIMIT && !waiting.contains(&notice) {
            waiting.push(notice);
        }
    }

    pub(super) fn drain(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
