//! Asks each rail in turn and applies what it proposes.

use std::panic::AssertUnwindSafe;

use bogie_rail::{
    Advice, Call, Ending, Event, Evidence, Limit, ModelError, Output, Proposal, Rail, RailResult, Status,
    View,
};
use futures_util::FutureExt;

use super::Agent;

#[derive(Clone, Copy)]
pub(super) enum Hook<'a> {
    BeforeRun,
    BeforeModel,
    AfterModel,
    ModelError(&'a ModelError),
    AfterTool(&'a Call, &'a Output),
    Answer(&'a str),
    AfterRun(&'a Ending),
}

/// What is left for the loop to act on once every rail has spoken.
#[derive(Default)]
pub(super) struct HookOutcome {
    pub notes: Vec<String>,
    pub rewrote: bool,
    pub ending: Option<Ending>,
}

impl Agent {
    /// Runs a hook, and ends the run if a rail says so.
    pub(super) async fn run_hook_or_end(&self, hook: Hook<'_>) -> Result<(), Ending> {
        self.run_hook(hook).await?.ending.map_or(Ok(()), Err)
    }

    /// Runs one hook of every rail, and applies what each proposes.
    pub(super) async fn run_hook(&self, hook: Hook<'_>) -> Result<HookOutcome, Ending> {
        let mut rails: Vec<_> = self.stack.rails().iter().collect();
        if !matches!(hook, Hook::BeforeRun | Hook::BeforeModel) {
            rails.reverse();
        }
        let work_is_done = matches!(hook, Hook::AfterTool(..) | Hook::AfterRun(_));
        let mut outcome = HookOutcome::default();
        for rail in rails {
            let advice = catch_panic(self.ask(rail.as_ref(), hook)).await.unwrap_or_else(|error| {
                let text = format!("the {} rail failed: {error}", rail.name());
                if work_is_done {
                    Advice::none().warn(text)
                } else if let Some(&limit) = error.downcast_ref::<Limit>() {
                    Advice::none().end(Ending::exhausted(limit))
                } else {
                    let mut ending = Ending::failed(text);
                    ending.provider_failed =
                        error.downcast_ref().is_some_and(ModelError::is_providers_failure);
                    Advice::none().end(ending)
                }
            });
            for proposal in advice {
                self.apply(rail.name(), proposal, hook, &mut outcome)?;
            }
            if !work_is_done
                && outcome.ending.as_ref().is_some_and(|ending| ending.status != Status::Complete)
            {
                break;
            }
        }
        outcome.ending.take_if(|ending| ending.status == Status::Complete && !outcome.notes.is_empty());
        Ok(outcome)
    }

    async fn ask(&self, rail: &dyn Rail, hook: Hook<'_>) -> RailResult {
        let view = &View::new(self.state(), &self.stack, rail.name());
        let advice = match hook {
            Hook::BeforeRun => rail.before_run(view).await,
            Hook::BeforeModel => rail.before_model(view).await,
            Hook::AfterModel => rail.after_model(view).await,
            Hook::ModelError(error) => rail.on_model_error(view, error).await,
            Hook::AfterTool(call, output) => rail.after_tool(view, call, output).await,
            Hook::Answer(answer) => rail.on_answer(view, answer).await,
            Hook::AfterRun(ending) => rail.after_run(view, ending).await,
        };
        view.checked(advice)
    }

    fn apply(
        &self,
        rail: &str,
        proposal: Proposal,
        hook: Hook<'_>,
        outcome: &mut HookOutcome,
    ) -> Result<(), Ending> {
        let rail = rail.to_owned();
        match proposal {
            Proposal::Note(text) => {
                outcome.notes.push(text.clone());
                match hook {
                    Hook::AfterTool(..) => Ok(()),
                    // If the note entered the context now, it would hide an answer and cause another turn, without end.
                    Hook::AfterModel => self.record(Event::NoteQueued { rail, text }),
                    _ => self.record(Event::Note { rail, text }),
                }
            }
            Proposal::Warn(text) => self.record(Event::Warning { text }),
            Proposal::Remember(memo) => self.record(Event::Remembered { rail, memo }),
            Proposal::Checkpoint(checkpoint) => self.record(Event::Checkpoint(checkpoint)),
            Proposal::Evaluate(evaluation) => self.record(Event::Evaluated(evaluation)),
            Proposal::Rewrite(rewrite) => {
                outcome.rewrote = true;
                self.record(Event::Rewritten { rail, rewrite })
            }
            Proposal::End(mut ending) => {
                if ending.status == Status::Complete && ending.evidence == Evidence::None {
                    ending = Ending::failed(format!("the {rail} rail claimed success without evidence"));
                } else if ending.status == Status::Complete && !matches!(hook, Hook::Answer(_)) {
                    ending =
                        Ending::failed(format!("the {rail} rail claimed success before the model answered"));
                }
                if outcome.ending.as_ref().is_none_or(|earlier| earlier.status == Status::Complete) {
                    outcome.ending = Some(ending);
                }
                Ok(())
            }
            other => {
                Err(Ending::failed(format!("the {rail} rail proposed {other:?}, which the loop cannot do")))
            }
        }
    }
}

/// Turns a panic into an error, so that one rail or tool cannot take the run's record down with it.
pub(super) async fn catch_panic<T>(work: impl Future<Output = RailResult<T>>) -> RailResult<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err("it panicked".into()))
}
