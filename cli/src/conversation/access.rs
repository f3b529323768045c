//! Asks the user for access that the sandbox refused. A sandbox cannot change while it runs, so the run ends `waiting`
//! and is taken up again in a new one.

use bogie_harness::{Error, Grant, Run, Summary};
use bogie_rail::Status;
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{ApprovalDecision, Conversation, TaskUpdate, UpdateSink};

/// Access that waits for the user's consent, and the channel for the answer.
pub struct AccessPrompt {
    pub grant: Grant,
    reply: oneshot::Sender<ApprovalDecision>,
}

impl AccessPrompt {
    pub fn answer(self, decision: ApprovalDecision) {
        let _it_was_interrupted = self.reply.send(decision);
    }
}

impl Conversation {
    /// Works on `run` until it ends for another reason than a refused access, or until `stopped` does.
    pub(super) async fn finish_with_grants(
        mut self,
        mut run: Run,
        sink: &UpdateSink,
        stopped: oneshot::Receiver<()>,
    ) -> Result<Summary, Error> {
        let stopped = stopped.map(drop).shared();
        self.forget_what_went_with_the_message();
        loop {
            let summary = run.finish(stopped.clone()).await;
            let waiting = summary.ending.as_ref().filter(|ending| ending.status == Status::Waiting);
            let Some(grant) = waiting.and_then(|ending| Grant::awaited(ending.reason.as_deref()?)) else {
                return Ok(summary);
            };
            let (reply, decision) = oneshot::channel();
            sink(TaskUpdate::Access(AccessPrompt { grant: grant.clone(), reply }));
            // After an interruption the run is taken up only to be cancelled, which closes its open calls.
            let decision = tokio::select! {
                Ok(decision) = decision => decision,
                () = stopped.clone() => ApprovalDecision::Deny(String::new()),
            };
            let mut message = None;
            self.session_options.note = Some(match decision {
                ApprovalDecision::Deny(words) => {
                    message = Some(words).filter(|words| !words.is_empty());
                    format!("The user does not let you {grant}. Do not try to get around this.")
                }
                granted => {
                    if let Grant::Write(folder) = &grant
                        && !folder.exists()
                    {
                        std::fs::create_dir(folder)
                            .map_err(|error| Error::Failed(format!("{}: {error}", folder.display())))?;
                    }
                    if matches!(granted, ApprovalDecision::Always) {
                        grant.keep(&self.home, &summary.origin)?;
                    }
                    self.session_options.grants.push(grant.clone());
                    format!(
                        "The user now lets you {grant}, so try again. The sandbox is a new one: background jobs have \
                         ended, and $TMPDIR is empty."
                    )
                }
            });
            run = Run::resume(&self.home, &self.id, message.as_deref(), self.observed_launch(sink)).await?;
        }
    }
}
