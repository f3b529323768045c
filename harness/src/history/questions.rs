//! A run that waits for a person: answering its question, or abandoning it.

use bogie_rail::{Ending, Event, FlowEvent, Output, State, Status};
use bogie_swarm_flow::{read_answer, read_approval};

use super::{History, REPORT};
use crate::error::{Error, Result};
use crate::journal::Journal;
use crate::providers;
use crate::secrets::Secrets;

const ABANDONED: &str = "it was abandoned while it waited for an answer";

/// True if the run has an open question, or ended at one and has not been resumed since.
pub(super) fn is_waiting(state: &State) -> bool {
    state.ending().is_some_and(|ending| ending.status == Status::Waiting)
        || state.question().is_some_and(|question| question.answer.is_none())
        || !state.inquiries().is_empty()
}

impl History {
    /// Records the answer to the oldest open question, and returns false if it declines a call. To a policy's
    /// question `words` is `yes`, or `no` and then anything that the model should be told.
    pub fn answer(&self, words: &str) -> Result<bool> {
        self.answer_if(words, |_| Ok(()))
    }

    /// Like [`answer`](Self::answer), but `check` may refuse first. No other process can change the run between the
    /// two, so the check can make sure that the open question is the one that the person read.
    #[doc(hidden)]
    pub fn answer_if<E: From<Error>>(
        &self,
        words: &str,
        check: impl FnOnce(&State) -> Result<(), E>,
    ) -> Result<bool, E> {
        let journal = self.lock_for_person()?;
        let state = journal.state();
        check(&state)?;
        let (event, allow) = match (state.inquiries().first().cloned(), state.question()) {
            (Some((step, inquiry)), _) => {
                let value = read_answer(&inquiry, words).map_err(Error::Refused)?;
                let allow = inquiry.call.is_none() || value["allow"] == true;
                (Event::Flow(FlowEvent::Answered { step, value }), allow)
            }
            (None, Some(_)) => {
                let allow = read_approval(words).map_err(Error::Refused)?;
                (Event::Answered { allow, text: words.trim().into() }, allow)
            }
            (None, None) => {
                return Err(Error::refused(format!("the run `{}` has no open question", self.id)).into());
            }
        };
        journal.append(event)?;
        Ok(allow)
    }

    /// Ends a waiting run as cancelled, with its questions unanswered, unless `check` refuses. The run can still be
    /// resumed: an agent is then told that its call was not run, and a flow asks again.
    #[doc(hidden)]
    pub fn abandon_if<E: From<Error>>(&self, check: impl FnOnce(&State) -> Result<(), E>) -> Result<(), E> {
        let journal = self.lock_for_person()?;
        let state = journal.state();
        check(&state)?;
        if !is_waiting(&state) {
            return Err(Error::refused(format!("the run `{}` does not wait for an answer", self.id)).into());
        }
        for (step, _) in state.inquiries() {
            journal
                .append(Event::Flow(FlowEvent::Suspended { step: step.clone(), reason: ABANDONED.into() }))?;
        }
        for (call, _) in state.open_calls() {
            let output =
                Output::error("this call was not run, because the run was stopped before it was approved.");
            journal.append(Event::CallEnded { call: call.id.clone(), output })?;
        }
        journal.append(Event::Ended(Ending::cancelled(ABANDONED)))?;
        let report = self.folder.join(REPORT);
        Ok(std::fs::write(&report, self.summary()?.report()).map_err(Error::at(&report))?)
    }

    /// Becomes the journal's writer, for records that may hold what a person typed.
    fn lock_for_person(&self) -> Result<Journal> {
        let (mut journal, _) = self.lock()?;
        providers::mask_presets();
        journal.attach(Secrets::default(), Box::new(|_, _| ()))?;
        Ok(journal)
    }
}
