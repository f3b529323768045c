//! Hooks that were written for Claude Code: its settings, its names for tools, and its ways of answering.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use bogie_rail::{
    Advice, Call, Decision, Ending, Message, Output, Rail, RailResult, Verdict, View, async_trait,
};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::program::{self, Runner};
use crate::config::read_text;
use crate::error::{Error, Result};

pub(crate) const NAME: &str = "claude-hooks";
const EVENTS: [&str; 6] =
    ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"];
const TOOLS: [(&str, &str); 9] = [
    ("bash", "Bash"),
    ("read", "Read"),
    ("write", "Write"),
    ("edit", "Edit"),
    ("apply_patch", "Edit"),
    ("grep", "Grep"),
    ("glob", "Glob"),
    ("task", "Task"),
    ("web_fetch", "WebFetch"),
];

#[derive(Clone)]
pub(crate) struct Hook {
    event: String,
    matcher: Regex,
    env: BTreeMap<String, String>,
    command: String,
    timeout: Duration,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    hooks: BTreeMap<String, Vec<Group>>,
    disable_all_hooks: bool,
    env: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Group {
    #[serde(default)]
    matcher: String,
    hooks: Vec<Handler>,
}

#[derive(Deserialize)]
struct Handler {
    command: Option<String>,
    /// In seconds.
    timeout: Option<f64>,
    #[serde(rename = "if")]
    condition: Option<Value>,
}

/// The hooks in a file of settings. Those that cannot be run as they were meant are added to `warnings`.
pub(crate) fn read(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<Hook>> {
    let (mut found, Settings { hooks, disable_all_hooks, env }) =
        (Vec::new(), serde_json::from_str(&read_text(path)?).map_err(Error::in_file(path))?);
    if hooks.is_empty() || disable_all_hooks {
        warnings.push(format!("{}: it has no `hooks`, or turns them off", path.display()));
        return Ok(found);
    }
    for (event, Group { matcher, hooks }) in
        hooks.iter().flat_map(|(event, groups)| groups.iter().map(move |group| (event, group)))
    {
        let pattern =
            if matches!(&**matcher, "" | "*") { String::new() } else { format!("^(?i:{matcher})$") };
        let matcher = Regex::new(&pattern).map_err(Error::in_file(path))?;
        if event.ends_with("ToolUse")
            && !pattern.contains("mcp")
            && TOOLS.iter().all(|(_, name)| !matcher.is_match(name))
        {
            warnings.push(format!(
                "{}: the matcher `{matcher}` matches none of the tools Bash, Read, Write, Edit and so on",
                path.display()
            ));
        }
        for Handler { command, timeout, condition } in hooks {
            let timeout = timeout
                .map(Duration::try_from_secs_f64)
                .transpose()
                .map_err(Error::in_file(path))?
                .unwrap_or(program::TIME);
            match command.clone().filter(|_| EVENTS.contains(&event.as_str()) && condition.is_none()) {
                Some(command) => found.push(Hook {
                    event: event.clone(),
                    matcher: matcher.clone(),
                    env: env.clone(),
                    command,
                    timeout,
                }),
                None => warnings.push(format!(
                    "{}: a `{event}` hook is left out; only commands with no `if` run, on {}",
                    path.display(),
                    EVENTS.join(", ")
                )),
            }
        }
    }
    warnings.dedup();
    Ok(found)
}

pub(super) struct Hooks {
    pub hooks: Vec<Hook>,
    pub runner: Runner,
    /// Why a guard wants the run to end. A guard can only deny, so that waits for the next turn.
    pub halt: OnceLock<String>,
}

/// What the hooks of one event said, all together.
#[derive(Default)]
struct Said {
    /// The strictest, with its reason. To block is to deny.
    ruling: Option<(Decision, String)>,
    arguments: Option<Map<String, Value>>,
    failure: Option<String>,
    halt: Option<String>,
    advice: Advice,
}

impl Hooks {
    /// `subject` is what matchers are held against, if the event has one.
    async fn fire(&self, event: &str, subject: Option<&str>, mut input: Value, said: &mut Said) {
        let runner = &self.runner;
        (input["hook_event_name"], input["session_id"], input["cwd"]) =
            (json!(event), json!(runner.run), json!(runner.site.workspace()));
        for hook in self.hooks.iter().filter(|hook| {
            hook.event == event && subject.is_none_or(|subject| hook.matcher.is_match(subject))
        }) {
            let mut runner = runner.clone();
            runner.variables.extend(hook.env.clone());
            let reply = match runner.run(&hook.command, false, hook.timeout, &input).await {
                Ok(ran) if ran.code == 2 => json!({"decision": "block", "reason": ran.errors}),
                Ok(ran) if ran.code == 0 => serde_json::from_str(&ran.output).unwrap_or_else(|_| {
                    json!({"hookSpecificOutput": {"additionalContext": EVENTS[..2].contains(&event).then_some(ran.output)}})
                }),
                failed => {
                    let cause = failed.map_or_else(|error| error.to_string(), |ran| ran.failure());
                    said.failure = Some(format!("the {event} hook `{:.80}` failed: {cause}", hook.command));
                    continue;
                }
            };
            said.take(&reply);
        }
    }

    /// A patch is an edit of each of its files.
    async fn fire_for(&self, event: &str, call: &Call, output: Option<&Output>) -> RailResult<Said> {
        let name =
            TOOLS.iter().find(|(ours, _)| *ours == call.name).map_or(&*call.name, |(_, theirs)| theirs);
        let paths =
            crate::rails::paths_of(call).into_iter().filter(|_| matches!(name, "Read" | "Write" | "Edit"));
        let (paths, mut said) = (Vec::from_iter(paths.map(Some)), Said::default());
        for path in if paths.is_empty() { vec![None] } else { paths } {
            let mut arguments = call.parsed()?;
            if let Some(path) = path {
                arguments.remove("path");
                arguments.insert("file_path".into(), json!(self.runner.site.workspace().join(path)));
            }
            let mut input = json!({"tool_name": name, "tool_input": arguments, "tool_use_id": call.id});
            output.inspect(|output| {
                input["tool_response"] =
                    json!({"stdout": output.text, "stderr": "", "success": !output.error})
            });
            self.fire(event, Some(name), input, &mut said).await;
        }
        Ok(said)
    }

    /// Events that are not about a tool are for the run's own agent.
    async fn fire_once(&self, event: &str, subject: Option<&str>, input: Value) -> Said {
        let mut said = Said::default();
        if !self.runner.is_child {
            self.fire(event, subject, input, &mut said).await;
        }
        said
    }
}

impl Said {
    fn take(&mut self, reply: &Value) {
        let own = &reply["hookSpecificOutput"];
        let text =
            |value: &Value| value.as_str().map(str::trim).filter(|text| !text.is_empty()).map(String::from);
        let reason = [&own["permissionDecisionReason"], &reply["reason"], &reply["stopReason"]]
            .into_iter()
            .find_map(text);
        let reason = reason.unwrap_or("a hook objects, and gives no reason".into());
        let decision = match own["permissionDecision"].as_str().or(reply["decision"].as_str()) {
            _ if reply["continue"] == false => Some(Decision::Deny),
            None | Some("allow" | "approve") => None,
            Some("ask") => Some(Decision::Ask),
            Some(_) => Some(Decision::Deny),
        };
        self.ruling = self.ruling.take().max(decision.map(|decision| (decision, reason.clone())));
        self.arguments = own["updatedInput"].as_object().cloned().or(self.arguments.take());
        let advice =
            text(&own["additionalContext"]).into_iter().fold(std::mem::take(&mut self.advice), Advice::note);
        self.advice = text(&reply["systemMessage"]).into_iter().fold(advice, Advice::warn);
        self.halt = self.halt.take().or((reply["continue"] == false).then_some(reason));
    }

    /// With `blocking` done to an objection.
    fn advice(self, blocking: fn(Advice, String) -> Advice) -> Advice {
        let advice = self.failure.into_iter().fold(self.advice, Advice::warn);
        let advice = self.halt.map(Ending::blocked).into_iter().fold(advice, Advice::end);
        self.ruling.map(|(_, reason)| reason).into_iter().fold(advice, blocking)
    }
}

#[async_trait]
impl Rail for Hooks {
    fn name(&self) -> &str {
        NAME
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        let source = if agent.state.turns() == 0 { "startup" } else { "resume" };
        let started = self
            .fire_once("SessionStart", Some(source), json!({"source": source}))
            .await
            .advice(Advice::warn);
        let last = agent
            .state
            .messages()
            .iter()
            .map(AsRef::as_ref)
            .rfind(|message| !matches!(message, Message::Note(_)));
        let Some(Message::User(prompt)) = last else {
            return Ok(started);
        };
        let said = self.fire_once("UserPromptSubmit", None, json!({"prompt": prompt})).await;
        Ok(started.then(said.advice(|advice, reason| advice.end(Ending::blocked(reason)))))
    }

    async fn before_model(&self, _agent: &View<'_>) -> RailResult {
        Ok(self.halt.get().map(Ending::blocked).into_iter().fold(Advice::none(), Advice::end))
    }

    async fn before_tool(&self, _agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        if let Some(halt) = self.halt.get() {
            return Ok(super::verdict(NAME, call, Some(Decision::Deny), Some(halt.clone()), None));
        }
        let Said { ruling, arguments, failure, halt, .. } = self.fire_for("PreToolUse", call, None).await?;
        halt.map(|halt| self.halt.set(halt));
        let (decision, reason) = failure.map(|failure| (Decision::Deny, failure)).or(ruling).unzip();
        Ok(super::verdict(NAME, call, decision, reason, arguments))
    }

    async fn after_tool(&self, _agent: &View<'_>, call: &Call, output: &Output) -> RailResult {
        Ok(if output.error {
            Advice::none()
        } else {
            self.fire_for("PostToolUse", call, Some(output)).await?.advice(Advice::note)
        })
    }

    async fn on_answer(&self, agent: &View<'_>, answer: &str) -> RailResult {
        // It is active from an objection until a person speaks again.
        let now = agent.state.user_messages();
        let input = json!({"stop_hook_active": agent.memo() == Some(now), "last_assistant_message": answer});
        let said = self.fire_once("Stop", None, input).await;
        Ok(if said.ruling.is_some() {
            said.advice(Advice::note).remember(now)
        } else {
            said.advice(Advice::note)
        })
    }

    async fn after_run(&self, _agent: &View<'_>, _ending: &Ending) -> RailResult {
        Ok(self.fire_once("SessionEnd", Some("other"), json!({"reason": "other"})).await.advice(Advice::warn))
    }
}
