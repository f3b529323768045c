//! Takes each call through the gate and the guards to its tool, and pairs it with a result.

use std::sync::Arc;

use bogie_rail::{Call, Decision, Effect, Ending, Event, Message, Output, Stop, Tool, Verdict, View, clip};
use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::Agent;
use super::approval::PendingApproval;
use super::hooks::{Hook, HookOutcome, catch_panic};

const SIDE_BY_SIDE: usize = 8;
const MOST_REWRITES: usize = 8;
/// The most of any tool's result. Larger limits in the options of rails have no effect.
const RESULT_BYTES: usize = 128 * 1024;
const INTERRUPTED: &str = "interrupted, outcome unknown. It may have had all, some or none of its effect: \
                           look before you repeat it.";
const NOT_RUN: &str = "not run, because the run was interrupted first.";

/// What the gate and the guards make of a call.
pub(crate) enum Admission {
    /// It may run: the tool, the call after any rewrite, and its parsed arguments.
    Run(Arc<dyn Tool>, Box<Call>, Value),
    /// It may not run, for this reason.
    Refuse(String),
    /// A person must decide.
    Ask(Box<PendingApproval>),
}

/// A call with its tool and arguments, or why it is refused.
type Admitted = Result<(Arc<dyn Tool>, Box<Call>, Value), String>;

impl Agent {
    /// Runs the next open call, or the next few together if they only read.
    pub(super) async fn run_calls(&self) -> Result<(), Ending> {
        let open = self.state().open_calls().to_vec();
        let mut batch = Vec::new();
        for (index, (call, _)) in open.iter().enumerate() {
            if index > 0 && self.stack.acts(call) {
                break;
            }
            let admission = match index + 1 == open.len() && self.state().stop() == Stop::Cut {
                true => Admission::Refuse(
                    "not run: your reply hit the output limit before this call was whole. Send less at once."
                        .into(),
                ),
                false => self.admit(call).await?,
            };
            let (alone, admitted) = match admission {
                Admission::Run(tool, call, arguments) => {
                    (tool.effect_of(&arguments) != Effect::Read, Ok((tool, call, arguments)))
                }
                Admission::Refuse(cause) => (false, Err(cause)),
                // The call that was shown is the one that runs: the guards might rewrite it otherwise next time.
                Admission::Ask(pending) if index == 0 => match self.request_approval(&pending).await? {
                    true => (true, Ok((pending.tool, pending.call.into(), pending.arguments))),
                    false => return Ok(()),
                },
                Admission::Ask(_) => break,
            };
            if index == 0 || !alone {
                batch.push(self.dispatch(call, admitted));
            }
            if alone {
                break;
            }
        }
        let mut results = stream::iter(batch).buffered(SIDE_BY_SIDE);
        while let Some(result) = results.next().await {
            let (call, mut output, ran) = result?;
            output.text = clip(&self.model.journal.redact(&output.text), RESULT_BYTES).into();
            let outcome = if ran {
                self.run_hook(Hook::AfterTool(&call, &output)).await?
            } else {
                HookOutcome::default()
            };
            for note in &outcome.notes {
                output.text.extend(["\n\n", Message::NOTE_MARK, note]);
            }
            self.record(Event::CallEnded { call: call.id, output })?;
            outcome.ending.map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// The call as it was run, its output, and whether a tool made that output.
    async fn dispatch(&self, asked: &Call, admitted: Admitted) -> Result<(Call, Output, bool), Ending> {
        match admitted {
            Err(cause) => Ok((asked.clone(), Output::error(cause), false)),
            Ok((tool, call, arguments)) => {
                self.record(Event::CallStarted {
                    call: call.id.clone(),
                    name: call.name.clone(),
                    arguments: (call.arguments != asked.arguments).then(|| call.arguments.clone()),
                    acts: tool.effect_of(&arguments) != Effect::Read,
                })?;
                Ok((*call, catch_panic(tool.run(arguments)).await.unwrap_or_else(Output::error), true))
            }
        }
    }

    /// Takes a call through the gate and the guards.
    pub async fn admit(&self, asked: &Call) -> Result<Admission, Ending> {
        let mut next = asked.clone();
        'judge: for _ in 0..MOST_REWRITES {
            let (tool, call) = match self.stack.prepare(&next).await.and_then(|()| self.stack.resolve(&next))
            {
                Ok(resolved) => resolved,
                Err(refusal) => return Ok(Admission::Refuse(refusal)),
            };
            let arguments = match call.parsed() {
                Ok(arguments) => Value::Object(arguments),
                Err(error) => {
                    let sent = clip(&call.arguments, 300);
                    let cause = format!("the arguments must be one JSON object: {error}. You sent: {sent}");
                    return Ok(Admission::Refuse(cause));
                }
            };
            let mut strictest = (Decision::Allow, String::new());
            for rail in self.stack.rails() {
                let view = View::new(self.state(), &self.stack, rail.name());
                let (decision, rule) = match view.checked(catch_panic(rail.before_tool(&view, &call)).await) {
                    Ok(Verdict::Pass) => continue,
                    Ok(Verdict::Rule(decision, rule)) => (decision, rule),
                    Ok(Verdict::Replace(name, arguments)) => {
                        next = Call::new(&call.id, name, arguments.to_string());
                        continue 'judge;
                    }
                    Ok(other) => (Decision::Deny, format!("the {} rail said {other:?}", rail.name())),
                    Err(error) => {
                        let text = format!("the {} rail failed: {error}", rail.name());
                        self.record(Event::Warning { text: format!("{text}; the call is denied") })?;
                        (Decision::Deny, text)
                    }
                };
                if decision > strictest.0 {
                    strictest = (decision, rule.clone());
                } else if (decision, strictest.0) == (Decision::Ask, Decision::Ask) {
                    // Consent to one rule is not consent to another.
                    strictest.1 += &format!("; {rule}");
                }
                self.record(Event::Decided {
                    call: call.id.clone(),
                    rail: rail.name().into(),
                    decision,
                    rule,
                })?;
            }
            let (decision, rule) = strictest;
            return Ok(self.apply_decision(decision, PendingApproval { tool, call, arguments, rule }));
        }
        Ok(Admission::Refuse("not run: the rails kept rewriting this call.".into()))
    }

    /// After a crash, a call that may have acted is never repeated, nor are those that counted on it.
    /// Calls that had not started, only read, or can go on where they stopped, are simply run.
    pub(super) fn close_interrupted_calls(&self) -> Result<(), Ending> {
        let state = self.state();
        let resumes =
            |(call, _): &(Call, bool)| self.stack.resolve(call).is_ok_and(|(tool, _)| tool.resumes());
        if state.acting() && !state.open_calls().first().is_some_and(resumes) {
            self.close_open_calls()
        } else {
            Ok(())
        }
    }

    pub(super) fn close_open_calls(&self) -> Result<(), Ending> {
        self.state().open_calls().iter().try_for_each(|(call, started)| {
            let output = Output::error(if *started { INTERRUPTED } else { NOT_RUN });
            self.record(Event::CallEnded { call: call.id.clone(), output })
        })
    }
}
