//! Takes each call through the gate and the guards to its tool, and pairs it with a result.

use std::sync::Arc;

use bogie_rail::{Call, Decision, Effect, Event, Message, Output, Stop, Tool, Verdict, View, clip};
use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::consent::Doubt;
use super::hooks::{Hook, caught};
use super::{Agent, Flow};

const SIDE_BY_SIDE: usize = 8;
const MOST_REWRITES: usize = 8;
/// A backstop: the built-in tools keep well below it.
const RESULT_BYTES: usize = 128 * 1024;
const INTERRUPTED: &str = "interrupted, outcome unknown. It may have had all, some or none of its effect: \
                           look before you repeat it.";
const NOT_RUN: &str = "not run, because the run was interrupted first.";

pub(crate) enum Admission {
    Run(Arc<dyn Tool>, Box<Call>, Value),
    Refuse(String),
    Ask(Box<Doubt>),
}

/// A call with its tool and arguments, or why it is refused.
type Admitted = Result<(Arc<dyn Tool>, Box<Call>, Value), String>;

impl Agent {
    /// Runs the next open call, or the next few together if they only read.
    pub(super) async fn run_calls(&self) -> Flow {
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
                Admission::Ask(doubt) if index == 0 => match self.settle(&doubt).await? {
                    true => (true, Ok((doubt.tool, doubt.call.into(), doubt.arguments))),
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
            output.text = clip(&output.text, RESULT_BYTES).into();
            let counsel =
                if ran { self.consult(Hook::AfterTool(&call, &output)).await? } else { <_>::default() };
            counsel.notes.iter().for_each(|note| output.text.extend(["\n\n", Message::NOTE_MARK, note]));
            self.record(Event::CallEnded { call: call.id, output })?;
            counsel.ending.map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// The call as it was run, its output, and whether a tool made that output.
    async fn dispatch(&self, asked: &Call, admitted: Admitted) -> Flow<(Call, Output, bool)> {
        match admitted {
            Err(cause) => Ok((asked.clone(), Output::error(cause), false)),
            Ok((tool, call, arguments)) => {
                self.record(Event::CallStarted {
                    call: call.id.clone(),
                    name: call.name.clone(),
                    arguments: (call.arguments != asked.arguments).then(|| call.arguments.clone()),
                    acts: tool.effect_of(&arguments) != Effect::Read,
                })?;
                Ok((*call, caught(tool.run(arguments)).await.unwrap_or_else(Output::error), true))
            }
        }
    }

    /// Takes a call through the gate and the guards.
    pub async fn admit(&self, asked: &Call) -> Flow<Admission> {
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
                let (decision, rule) = match caught(rail.before_tool(&view, &call)).await {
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
            return Ok(self.weigh_consent(decision, Doubt { tool, call, arguments, rule }));
        }
        Ok(Admission::Refuse("not run: the rails kept rewriting this call.".into()))
    }

    /// After a crash, a call that may have acted is never repeated, nor are those that counted on it.
    /// Calls that had not started, only read, or can go on where they stopped, are simply run.
    pub(super) fn close_interrupted_calls(&self) -> Flow {
        let state = self.state();
        let resumes =
            |(call, _): &(Call, bool)| self.stack.resolve(call).is_ok_and(|(tool, _)| tool.resumes());
        if state.acting() && !state.open_calls().first().is_some_and(resumes) {
            self.close_open_calls()
        } else {
            Ok(())
        }
    }

    pub(super) fn close_open_calls(&self) -> Flow {
        self.state().open_calls().iter().try_for_each(|(call, started)| {
            let output = Output::error(if *started { INTERRUPTED } else { NOT_RUN });
            self.record(Event::CallEnded { call: call.id.clone(), output })
        })
    }
}
