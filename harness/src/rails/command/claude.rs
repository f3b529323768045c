//! Runs hooks that were written for Claude Code, with its names for tools and its ways of answering.

use std::sync::{Arc, OnceLock};

use bogie_rail::{
    Advice, Call, Decision, Ending, Message, NoOptions, Output, Rail, RailFactory, RailInfo, RailResult,
    Verdict, View, async_trait,
};
use regex::Regex;
use serde_json::{Map, Value, json};

use super::claude_calls::ClaudeCall;
use super::program::ProgramRunner;
use crate::config::hooks::{self, ClaudeHook, HOOKS_RAIL as NAME};
use crate::config::import::matching::{CallFacts, places_in};
use crate::shell_syntax::Script;

const CONFINED: &str =
    ". It ran in the sandbox; the user can give it their own rights with --claude-hooks FILE";
/// The events at which a hook's plain output is context for the model.
const CONTEXT_EVENTS: [&str; 2] = ["SessionStart", "UserPromptSubmit"];

pub(crate) fn factory() -> Arc<dyn RailFactory> {
    let info = RailInfo::new(NAME, "Runs the hooks for Claude Code that you have named or trusted.");
    let has_hooks = |agent: &bogie_rail::AgentInfo| {
        let hooks = &agent.settings["hooks"];
        hooks["runnable"].get(0).is_some() || hooks["refusal"].is_string()
    };
    info.when(has_hooks).factory(|_: NoOptions, context| {
        let hooks::ClaudeHooks { runnable, refusal } = context.agent.setting("hooks")?;
        if let Some(refusal) = refusal {
            return Err(refusal.into());
        }
        let mut hooks = Vec::new();
        for hook in runnable {
            hooks.push((Regex::new(&hook.matcher)?, hook));
        }
        Ok(ClaudeHooks { hooks, runner: ProgramRunner::new(context), halt: OnceLock::new() })
    })
}

/// Its memo is the count of the user's messages when a `Stop` hook last objected.
struct ClaudeHooks {
    /// Each hook, after its compiled matcher.
    hooks: Vec<(Regex, ClaudeHook)>,
    runner: ProgramRunner,
    /// Why a `PreToolUse` hook wants the run to end. A guard can only deny, so the run ends before the next turn.
    halt: OnceLock<String>,
}

/// What the hooks of one event answered, all together.
#[derive(Default)]
struct HookReplies {
    /// The strictest decision, with its reason. A hook's `block` is a denial.
    ruling: Option<(Decision, String)>,
    arguments: Option<Map<String, Value>>,
    failure: Option<String>,
    halt: Option<String>,
    advice: Advice,
}

impl ClaudeHooks {
    fn at(&self, event: &str) -> impl Iterator<Item = &(Regex, ClaudeHook)> {
        self.hooks.iter().filter(move |(_, hook)| hook.event == event)
    }

    async fn fire(&self, hook: &ClaudeHook, mut input: Value, replies: &mut HookReplies) {
        let event = &*hook.event;
        let mut runner = self.runner.clone();
        runner.variables.extend(hook.env.clone());
        input["hook_event_name"] = json!(event);
        input["session_id"] = json!(runner.agent.run);
        input["cwd"] = json!(runner.workspace());
        let reply = match runner.run(&hook.command, hook.is_confined, hook.timeout, &input).await {
            _ if hook.is_async => return,
            Ok(ran) if ran.code == 2 => json!({"decision": "block", "reason": ran.errors}),
            Ok(ran) if ran.code == 0 => serde_json::from_str(&ran.output).unwrap_or_else(|_| {
                json!({"hookSpecificOutput": {"additionalContext": CONTEXT_EVENTS.contains(&event).then_some(ran.output)}})
            }),
            failed => {
                let cause = failed.map_or_else(|error| error.to_string(), |ran| ran.failure());
                let advice = if hook.is_confined { CONFINED } else { "" };
                replies.failure = Some(format!("the {event} hook `{:.80}` failed: {cause}{advice}", hook.command));
                return;
            }
        };
        replies.take(&reply);
    }

    /// Runs the hooks of an event about a call.
    async fn fire_for(
        &self,
        event: &str,
        agent: &View<'_>,
        call: &Call,
        output: Option<&Output>,
    ) -> RailResult<HookReplies> {
        let mut replies = HookReplies::default();
        if self.at(event).next().is_none() {
            return Ok(replies);
        }
        let workspace = self.runner.workspace();
        let arguments = &Value::Object(call.parsed()?);
        let script = &arguments["command"]
            .as_str()
            .filter(|_| call.name == "bash")
            .map(Script::parse)
            .unwrap_or_default();
        let places = &|path: &str| places_in(workspace, path);
        let facts =
            CallFacts { tool: &call.name, arguments, script, paths: &agent.stack.paths(call), places };
        for ClaudeCall { names, input } in ClaudeCall::of(agent, call, workspace).await? {
            for (matcher, hook) in self.at(event) {
                let name = names.iter().find(|name| matcher.is_match(name));
                let Some(name) =
                    name.filter(|_| hook.condition.as_ref().is_none_or(|rule| rule.matches(&facts)))
                else {
                    continue;
                };
                let mut input = json!({"tool_name": name, "tool_input": input, "tool_use_id": call.id});
                if let Some(output) = output {
                    input["tool_response"] =
                        json!({"stdout": output.text, "stderr": "", "success": !output.error});
                }
                self.fire(hook, input, &mut replies).await;
            }
        }
        Ok(replies)
    }

    /// Runs the hooks of an event that is not about a call. Only the run's first agent has such events.
    async fn fire_once(&self, event: &str, subject: Option<&str>, input: Value) -> HookReplies {
        let mut replies = HookReplies::default();
        for (matcher, hook) in self.at(event) {
            if !self.runner.agent.is_child && subject.is_none_or(|subject| matcher.is_match(subject)) {
                self.fire(hook, input.clone(), &mut replies).await;
            }
        }
        replies
    }
}

impl HookReplies {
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

    /// The replies as advice. `blocking` says what a hook's objection leads to.
    fn advice(self, blocking: fn(Advice, String) -> Advice) -> Advice {
        let advice = self.failure.into_iter().fold(self.advice, Advice::warn);
        let advice = self.halt.map(Ending::blocked).into_iter().fold(advice, Advice::end);
        self.ruling.map(|(_, reason)| reason).into_iter().fold(advice, blocking)
    }
}

#[async_trait]
impl Rail for ClaudeHooks {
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
            .rfind(|message| !matches!(message, Message::Note(_) | Message::Image(..)));
        let Some(Message::User(prompt)) = last else {
            return Ok(started);
        };
        let replies = self.fire_once("UserPromptSubmit", None, json!({"prompt": prompt})).await;
        Ok(started.then(replies.advice(|advice, reason| advice.end(Ending::blocked(reason)))))
    }

    async fn before_model(&self, _agent: &View<'_>) -> RailResult {
        Ok(self.halt.get().map(Ending::blocked).into_iter().fold(Advice::none(), Advice::end))
    }

    async fn before_tool(&self, agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        if let Some(halt) = self.halt.get() {
            return Ok(super::verdict(NAME, call, Some(Decision::Deny), Some(halt.clone()), None));
        }
        let HookReplies { ruling, arguments, failure, halt, .. } =
            self.fire_for("PreToolUse", agent, call, None).await?;
        if let Some(halt) = halt {
            self.halt.get_or_init(|| halt);
        }
        let failure = match &arguments {
            Some(_) if call.name == "apply_patch" => {
                Some("a hook changes this edit, and a patch cannot be changed".into())
            }
            _ => failure,
        };
        let arguments = arguments.map(|arguments| ClaudeCall::back(call, arguments));
        let (decision, reason) = failure.map(|failure| (Decision::Deny, failure)).or(ruling).unzip();
        Ok(super::verdict(NAME, call, decision, reason, arguments))
    }

    async fn after_tool(&self, agent: &View<'_>, call: &Call, output: &Output) -> RailResult {
        Ok(if output.error {
            Advice::none()
        } else {
            self.fire_for("PostToolUse", agent, call, Some(output)).await?.advice(Advice::note)
        })
    }

    async fn on_answer(&self, agent: &View<'_>, answer: &str) -> RailResult {
        // `stop_hook_active` is true from a hook's objection until the user's next message.
        let now = agent.state.user_messages();
        let input = json!({"stop_hook_active": agent.memo() == Some(now), "last_assistant_message": answer});
        let replies = self.fire_once("Stop", None, input).await;
        Ok(if replies.ruling.is_some() {
            replies.advice(Advice::note).remember(now)
        } else {
            replies.advice(Advice::note)
        })
    }

    async fn after_run(&self, _agent: &View<'_>, _ending: &Ending) -> RailResult {
        Ok(self.fire_once("SessionEnd", Some("other"), json!({"reason": "other"})).await.advice(Advice::warn))
    }
}
