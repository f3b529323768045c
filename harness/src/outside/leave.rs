//! Puts an outside agent, and what it asks to do, before the role's gate and guards as calls of Bogie's tools.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use bogie_rail::{Call, Decision, Effect, Event, Output, Rail, Tool, ToolError, ToolSpec, async_trait};
use serde_json::{Value, json};

use crate::agent::{Admission, Agent};

/// The name of the rail, and of the tool as which rules know an outside agent.
pub(super) const NAME: &str = "outside";
const MOST_PATHS: usize = 100;
/// All that is read of an ACP tool call.
pub(super) const FIELDS: [&str; 7] =
    ["toolCallId", "kind", "title", "status", "rawInput", "locations", "content"];

/// Brings a tool that is only ever judged. No model is offered it.
pub(crate) struct Outside;

impl Rail for Outside {
    fn name(&self) -> &str {
        NAME
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(Self)]
    }
}

#[async_trait]
impl Tool for Outside {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(NAME, "What an outside agent does.", json!({}), &[])
    }

    fn effect(&self) -> Effect {
        Effect::Execute
    }

    async fn run(&self, _arguments: Value) -> Result<Output, ToolError> {
        Err("only a flow can start an outside agent".into())
    }
}

pub(crate) enum Leave {
    Given,
    Denied(String),
    /// A person must answer this, and none is there.
    Open(String),
}

/// The call that stands for giving `prompt` to the agent `name`.
pub(crate) fn start(step: &str, name: &str, prompt: &str) -> Call {
    Call::new(step, NAME, json!({"agent": name, "prompt": prompt}).to_string())
}

/// `said` is the question that a person answered in an earlier process, and whether they allowed it.
pub(crate) async fn seek(judge: &Agent, call: &Call, said: Option<(&str, bool)>) -> Leave {
    match judge.admit(call).await {
        Ok(Admission::Run(_, ran, _)) if *ran == *call => Leave::Given,
        Ok(Admission::Run(..)) => {
            Leave::Denied("a rail rewrote it, which an outside agent cannot follow".into())
        }
        Ok(Admission::Refuse(cause)) => Leave::Denied(cause),
        Ok(Admission::Ask(doubt)) if doubt.call != *call => {
            Leave::Denied("a rail rewrote it, which an outside agent cannot follow".into())
        }
        Ok(Admission::Ask(doubt)) => {
            let said = match said.filter(|(asked, allow)| !allow || judge.was_asked(asked, &doubt)) {
                Some((_, allow)) => Some(allow),
                None => judge.put_to_person(&doubt).await.map(|(allow, _)| allow),
            };
            let Some(allow) = said else { return Leave::Open(doubt.question()) };
            let decision = if allow { Decision::Allow } else { Decision::Deny };
            let (call, rail, rule) = (call.id.clone(), NAME.into(), "the user's answer".into());
            match judge.meter.journal.append(Event::Decided { call, rail, decision, rule }) {
                Ok(()) if allow => Leave::Given,
                Ok(()) => Leave::Denied("the user declined it".into()),
                Err(error) => Leave::Denied(error.to_string()),
            }
        }
        Err(ending) => Leave::Denied(ending.reason.unwrap_or_default()),
    }
}

/// The calls that an ACP tool call amounts to. Each must be allowed.
pub(super) fn calls_of(name: &str, workspace: &Path, asked: &Value) -> Result<Vec<Call>, String> {
    let (id, input) = (asked["toolCallId"].as_str().unwrap_or_default(), &asked["rawInput"]);
    let call = |tool: &str, arguments: Value| Call::new(id, tool, arguments.to_string());
    let listed = |key: &str| asked[key].as_array().into_iter().flatten().map(|item| &item["path"]);
    let named = listed("locations").chain(listed("content")).chain([&input["path"], &input["file_path"]]);
    // A path in the input is often a relative form of the location, and one question is enough.
    let paths: BTreeSet<_> = named.filter_map(Value::as_str).map(|path| workspace.join(path)).collect();
    if paths.len() > MOST_PATHS {
        return Err(format!("a call on more than {MOST_PATHS} paths"));
    }
    let each = |tool| paths.iter().map(|path| call(tool, json!({"path": path}))).collect();
    let command = match &input["command"] {
        Value::Array(words) => shlex::try_join(words.iter().filter_map(Value::as_str)).ok(),
        other => other.as_str().map(Into::into),
    };
    Ok(match (asked["kind"].as_str().unwrap_or("other"), command, !paths.is_empty()) {
        ("execute", Some(command), _) => vec![call("bash", json!({"command": command}))],
        // A command that cannot be read matches every rule that restricts one.
        ("execute", None, _) => vec![call("bash", json!({"command": "$unknown", "title": asked["title"]}))],
        ("edit" | "delete" | "move", _, true) => each("write"),
        ("edit" | "delete" | "move", _, false) => return Err("a change that names no file".into()),
        ("read" | "search", _, true) => each("read"),
        (kind, ..) => {
            vec![call(NAME, json!({"agent": name, "kind": kind, "title": asked["title"], "input": input}))]
        }
    })
}
