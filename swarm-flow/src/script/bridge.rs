//! Turns a script's requests, which are JSON, into calls of the operators.

use std::sync::Arc;

use bogie_rail::Inquiry;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::{Value, json};

use super::engine::script_error;
use super::modules::Modules;
use crate::error::{Error, Result, parsed};
use crate::{FailureKind, NewItem, Outcome, Session, StepWorkspace, Wf};

/// The most budgets, phases, sessions and open steps of one script. The engine's memory limit does not count
/// them.
const MAX_HANDLES: usize = 200_000;

/// Work that the script waits for, with the ticket number by which the script knows it.
pub(super) type Task = BoxFuture<'static, (Value, Result<Value>)>;

/// The handles that a script holds, and what it has asked for since the engine was last sent a message.
#[derive(Default)]
pub(super) struct BridgeState {
    pub tasks: Vec<Task>,
    /// The result of the script's function that was called, once it has ended.
    pub result: Option<Result<Value>>,
    /// The budgets and phases that the script holds, by their numbers.
    scopes: Vec<Wf>,
    /// The sessions that the script holds, by their numbers. A fork's is `None` until it exists.
    sessions: Vec<Option<Arc<Session>>>,
    /// How many tasks have not ended.
    pub open: usize,
}

#[derive(Clone)]
pub(super) struct Bridge {
    state: Arc<Mutex<BridgeState>>,
    modules: Modules,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HumanOptions {
    #[serde(default)]
    options: Vec<String>,
    schema: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GateOptions {
    #[serde(default)]
    last_round: bool,
}

impl Bridge {
    pub fn new(modules: Modules, root: Option<Wf>) -> Self {
        Self {
            state: Arc::new(Mutex::new(BridgeState {
                scopes: Vec::from_iter(root),
                ..BridgeState::default()
            })),
            modules,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, BridgeState> {
        self.state.lock()
    }

    pub fn answer(&self, request: Value) -> Result<Value> {
        let mut state = self.state();
        let [first, second] = [0, 1].map(|index| &request["args"][index]);
        let operator = request["op"].as_str().unwrap_or_default();
        let ended = match operator {
            "return" => Some(Ok(first.clone())),
            "stop" => Some(Err(Wf::stop(first.as_str().unwrap_or("the flow stopped")))),
            "throw" => Some(Err(script_error(
                &self.modules,
                first.as_str().unwrap_or_default(),
                second.as_str().unwrap_or_default(),
            ))),
            _ => None,
        };
        if ended.is_some() {
            state.result = state.result.take().or(ended);
            return Ok(Value::Null);
        }
        let scope = request["at"].as_u64().and_then(|index| state.scopes.get(index as usize));
        let Some(wf) = scope.cloned().filter(|_| state.result.is_none()) else { return Ok(Value::Null) };
        if state.scopes.len() + state.sessions.len() + state.open > MAX_HANDLES {
            return Err(Error::invalid(format!(
                "a script may hold at most {MAX_HANDLES} budgets, phases, sessions and open steps"
            )));
        }
        let mut hold = |wf| {
            state.scopes.push(wf);
            Ok(json!(state.scopes.len() - 1))
        };
        match operator {
            "budget" => hold(wf.budget(parsed(first)?)),
            "phase" => hold(wf.phase(&text(first, "a phase's name")?)),
            "attempt" => {
                let (number, answer) = (parsed(second)?, parsed(&request["args"][2])?);
                hold(wf.attempt(&text(first, "an attempt's name")?, number, answer)?)
            }
            "afresh" => hold(wf.afresh()),
            "items" => Ok(json!(wf.items())),
            "recordItem" => wf.record_item(parsed(first)?).map(|()| Value::Null),
            "remember" => wf.remember(first.clone()).map(|()| Value::Null),
            "recall" => Ok(wf.recall()),
            "keep" => {
                let refusal =
                    |_| Error::invalid("`keep` takes a list of outcomes of steps that had a worktree");
                wf.keep(parsed(first).map_err(refusal)?);
                Ok(Value::Null)
            }
            "spent" => Ok(json!(wf.spent())),
            "remaining" => Ok(json!(wf.remaining())),
            "log" => wf.log(first.as_str().unwrap_or_default()).map(|()| Value::Null),
            "session" => {
                state.sessions.push(
                    first
                        .is_object()
                        .then(|| parsed(first))
                        .transpose()?
                        .map(|options| wf.agent_session(options).into()),
                );
                Ok(json!(state.sessions.len() - 1))
            }
            _ => {
                let ticket = request["ticket"].clone();
                let task = self.task(wf, operator, &request)?;
                state.tasks.push(task.map(|result| (ticket, result)).boxed());
                state.open += 1;
                Ok(Value::Null)
            }
        }
    }

    fn task(&self, wf: Wf, operator: &str, request: &Value) -> Result<BoxFuture<'static, Result<Value>>> {
        let [first, second, third] = [0, 1, 2].map(|index| request["args"][index].clone());
        let bridge = self.clone();
        let session = move |number: &Value| {
            let found =
                bridge.state().sessions.get(number.as_u64().unwrap_or(u64::MAX) as usize).cloned().flatten();
            found.ok_or_else(|| Error::invalid("there is no such session"))
        };
        Ok(match operator {
            "agent" => {
                let prompt = text(&first, "a prompt")?;
                let options = parsed(&second)?;
                async move { Ok(json!(wf.agent(prompt, options).await?)) }.boxed()
            }
            "ask" => {
                let prompt = text(&first, "a prompt")?;
                let options = parsed(&second)?;
                async move { Ok(json!(session(&third)?.ask_at(&wf, prompt, options).await?)) }.boxed()
            }
            "compact" => async move { Ok(json!(session(&first)?.compact().await)) }.boxed(),
            "fork" => {
                let bridge = self.clone();
                async move {
                    let fork = session(&first)?.fork().await;
                    let mut state = bridge.state();
                    if let Some(slot) = state.sessions.get_mut(second.as_u64().unwrap_or(u64::MAX) as usize) {
                        *slot = Some(fork.into());
                    }
                    Ok(Value::Null)
                }
                .boxed()
            }
            "exec" => {
                let words = Vec::<String>::deserialize(&first).map(|words| {
                    shlex::try_join(words.iter().map(String::as_str)).map_err(Error::from_source)
                });
                let command = words.unwrap_or_else(|_| text(&first, "a command"))?;
                let options = parsed(&second)?;
                async move { Ok(json!(wf.exec(command, options).await?)) }.boxed()
            }
            "merge" => {
                let Ok(StepWorkspace::Worktree(name)) = parsed(&first) else {
                    return Err(Error::invalid("`merge` takes the outcome of a step that had a worktree"));
                };
                async move { Ok(json!(wf.merge(&name).await?)) }.boxed()
            }
            "human" => {
                let mut inquiry = Inquiry::new(text(&first, "a question")?);
                let HumanOptions { options, schema } = parsed(&second)?;
                inquiry.options = options;
                inquiry.schema = schema;
                async move { wf.human(inquiry).await }.boxed()
            }
            "gate" => {
                let question = text(&first, "a question")?;
                let GateOptions { last_round } = parsed(&second)?;
                async move { Ok(json!(wf.gate_in_round(question, last_round).await?)) }.boxed()
            }
            "flow" => {
                let name = text(&first, "a flow's name")?;
                match parsed(&third)? {
                    Some(options) => {
                        async move { Ok(json!(wf.flow_step(&name, &second, options).await?)) }.boxed()
                    }
                    None => async move { Ok(json!(wf.flow(&name, second).await?)) }.boxed(),
                }
            }
            "git" => {
                let work = parsed(&first)?;
                async move { Ok(json!(wf.git(work).await?)) }.boxed()
            }
            "backlog" => async move { Ok(json!(wf.backlog(first.as_str()).await?)) }.boxed(),
            "addItems" => {
                let items: Vec<NewItem> = parsed(&first)?;
                let outcome = |added: Result<(), String>| match added {
                    Ok(()) => Outcome::success(Value::Null),
                    Err(cause) => Outcome::failure(FailureKind::Failed, cause),
                };
                async move { Ok(json!(outcome(wf.add_items(&items).await))) }.boxed()
            }
            other => return Err(Error::invalid(format!("there is no operator `{other}`"))),
        })
    }
}

fn text(value: &Value, what: &str) -> Result<String> {
    value.as_str().map(Into::into).ok_or_else(|| Error::invalid(format!("{what} must be a string")))
}
