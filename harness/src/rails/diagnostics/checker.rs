//! One language's checks from turn to turn. A check that outlasts its turn's wait goes on in the background.

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Checkpoint, RailResult, Snapshots};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::Options;
use super::check::{Check, Findings};
use super::dependants::WordIndex;
use super::edits;
use super::problem_log::ProblemLog;
use crate::clients::lsp::{LanguageServers, LspResult};

/// Starts a check whenever one language's files change, and collects its result.
pub(super) struct LanguageChecker {
    pub servers: Arc<LanguageServers>,
    index: Arc<Mutex<WordIndex>>,
    /// The index of the last checkpoint that was looked at.
    seen: usize,
    /// The index of the last checkpoint that needs no check.
    settled: usize,
    running: Option<RunningCheck>,
    /// How many waits in a row have run out.
    missed: u32,
}

struct RunningCheck {
    task: AbortOnDropHandle<LspResult<Findings>>,
    /// How many edited files the check leaves out.
    skipped: usize,
    awaited: bool,
}

pub(super) enum CheckProgress {
    Nothing,
    /// The check has just missed its turn. Later turns that it misses give `Nothing`.
    Late,
    /// What was found, and how many edited files were left out.
    Done(Findings, usize),
    Failed(String),
}

impl LanguageChecker {
    pub fn new(servers: Arc<LanguageServers>) -> Self {
        Self { servers, index: Arc::default(), seen: 0, settled: 0, running: None, missed: 0 }
    }

    pub fn is_behind(&self, checkpoints: &[Checkpoint]) -> bool {
        self.seen + 1 < checkpoints.len()
    }

    /// Starts a check if files have changed. It replaces one that is under way, whose texts are now old. This
    /// blocks the thread.
    pub fn catch_up(
        &mut self,
        snapshots: &Arc<dyn Snapshots>,
        checkpoints: &[Checkpoint],
        log: &ProblemLog,
        options: Options,
    ) -> RailResult<()> {
        let language = &self.servers.language;
        let last = checkpoints.len() - 1;
        self.settled = self.settled.max(log.checked).min(last);
        let unseen = &checkpoints[self.seen.max(self.settled)..];
        self.seen = last;
        if !edits::any_changed(&**snapshots, language, unseen)? {
            return Ok(());
        }
        // A server that has caught up gets the whole wait again, though its result came too late to be used.
        if self.running.take().is_some_and(|running| running.task.is_finished()) {
            self.missed = 0;
        }
        let span = &checkpoints[self.settled..];
        let (edits, skipped) = match language.launchers().is_empty() {
            true => (Vec::new(), 0),
            false => edits::of_agent(&**snapshots, language, span, options.edited_files)?,
        };
        if edits.is_empty() {
            self.settled = last;
            return Ok(());
        }
        let check = Check {
            snapshots: snapshots.clone(),
            max_dependants: options.dependants,
            servers: self.servers.clone(),
            index: self.index.clone(),
            edits,
            watched: log.watched(),
            trees: [self.settled, last].map(|index| checkpoints[index].tree.clone()),
        };
        self.running = Some(RunningCheck {
            task: AbortOnDropHandle::new(tokio::spawn(check.run())),
            skipped,
            awaited: false,
        });
        Ok(())
    }

    /// Waits up to `wait` for a new check. A check from an earlier turn is collected only if it has finished.
    pub async fn progress(&mut self, wait: Duration) -> CheckProgress {
        let Some(running) = &mut self.running else { return CheckProgress::Nothing };
        if std::mem::replace(&mut running.awaited, true) && !running.task.is_finished() {
            return CheckProgress::Nothing;
        }
        // A server that is always late must not cost the whole wait on every turn.
        let wait = wait / 2_u32.saturating_pow(self.missed);
        let Ok(done) = tokio::time::timeout(wait, &mut running.task).await else {
            self.missed += 1;
            return if self.missed == 1 { CheckProgress::Late } else { CheckProgress::Nothing };
        };
        let skipped = running.skipped;
        self.running = None;
        self.missed = 0;
        let progress = match done.unwrap_or_else(|error| Err(error.to_string())) {
            // A file has changed since the check. That change is in the next checkpoint, which starts another
            // check.
            Ok(findings) if !self.still_holds(&findings).await => return CheckProgress::Nothing,
            Ok(findings) => CheckProgress::Done(findings, skipped),
            Err(cause) => CheckProgress::Failed(cause),
        };
        self.settled = self.seen;
        progress
    }

    /// The index of the last checkpoint that needs no check.
    pub fn settled(&self) -> usize {
        self.settled
    }

    /// Whether each file with a problem still has the text that was checked.
    async fn still_holds(&self, Findings { after, .. }: &Findings) -> bool {
        for (path, text) in &after.texts {
            let has_problems = after.problems.iter().any(|problem| problem.path == *path);
            if has_problems && edits::read(&*self.servers.environment, path).await.as_ref() != Some(text) {
                return false;
            }
        }
        true
    }
}
