//! Rails that are programs. Each gets an event as JSON, and prints what a built-in rail would return.

mod claude;
mod claude_calls;
mod program;

use std::sync::Arc;

use bogie_rail::transcript::latest_user_message;
use bogie_rail::{
    Advice, Call, Decision, Ending, Output, Rail, RailContext, RailFactory, RailInfo, RailResult, Verdict,
    View, async_trait, clip,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::command_rail::{CommandRailSettings, DEFAULT_TIMEOUT, RailEvent};
use crate::tool_names::{known_tool, names_tool};
pub(super) use claude::factory as hooks_factory;
use program::ProgramRunner;

/// The factory of the rail that the table `[rails.NAME]` defines.
pub(super) fn factory(name: &str, settings: &CommandRailSettings) -> Arc<dyn RailFactory> {
    Arc::new(CommandFactory { name: name.into(), settings: settings.clone() })
}

struct CommandFactory {
    name: String,
    settings: CommandRailSettings,
}

impl RailFactory for CommandFactory {
    fn info(&self) -> RailInfo {
        // Every agent has it, so that none can get round a guard by delegating.
        RailInfo::new(&self.name, "Runs a command of the user's.").always()
    }

    fn build(&self, context: &RailContext) -> RailResult<Arc<dyn Rail>> {
        let Self { name, settings } = self;
        let tools = settings.tools.iter().map(|tool| known_tool(tool, &context.agent.known_tools));
        let tools = tools.collect::<Result<_, _>>().map_err(|cause| format!("[rails.{name}]: {cause}"))?;
        let settings = CommandRailSettings { tools, ..settings.clone() };
        Ok(Arc::new(CommandRail { name: name.clone(), settings, runner: ProgramRunner::new(context) }))
    }
}

/// What a program prints at any event except `prompt` and `before_tool`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AdviceReply {
    note: Option<String>,
    warn: Option<String>,
    remember: Option<Value>,
    /// Ends the run `blocked`, for this reason.
    block: Option<String>,
}

/// What a program prints at `prompt`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PromptReply {
    prompt: Option<String>,
}

/// What a program prints at `before_tool`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GuardReply {
    decision: Option<Decision>,
    reason: Option<String>,
    /// The call's arguments from now on.
    arguments: Option<serde_json::Map<String, Value>>,
}

struct CommandRail {
    name: String,
    settings: CommandRailSettings,
    runner: ProgramRunner,
}

impl CommandRail {
    /// What the program prints for an event, or the default if the event is not one that it asked for.
    async fn ask<T: Default + serde::de::DeserializeOwned>(
        &self,
        hook: RailEvent,
        agent: Option<&View<'_>>,
        call: Option<&Call>,
        mut event: Value,
    ) -> RailResult<T> {
        let CommandRailSettings { command, on, tools, timeout, sandbox } = &self.settings;
        let is_wanted = match call {
            Some(call) => tools.is_empty() || tools.iter().any(|tool| names_tool(tool, &call.name)),
            None => !self.runner.agent.is_child || hook == RailEvent::Prompt,
        };
        if !is_wanted || !on.contains(&hook) {
            return Ok(T::default());
        }
        event["event"] = json!(hook);
        event["run"] = json!(self.runner.agent.run);
        event["workspace"] = json!(self.runner.workspace());
        if let Some(agent) = agent {
            event["role"] = json!(agent.stack.role().name);
            event["turn"] = json!(agent.state.turns());
            event["memo"] = json!(agent.memo::<Value>());
            if let Some(call) = call {
                event["tool"] = json!(call.name);
                event["arguments"] = json!(call.parsed()?);
                event["paths"] = json!(agent.stack.paths(call));
            }
        }
        let ran = self
            .runner
            .run(command, *sandbox != Some(false), timeout.unwrap_or(DEFAULT_TIMEOUT), &event)
            .await?;
        match ran.output.trim() {
            _ if ran.code != 0 => Err(ran.failure().into()),
            "" => Ok(T::default()),
            json => serde_json::from_str(json).map_err(|error| {
                format!(
                    "it must print one JSON object or nothing, and printed `{}`: {error}",
                    clip(json, 200)
                )
                .into()
            }),
        }
    }

    /// Turns the program's reply into advice. A failure is a warning, except at `on_answer`, where it fails the run.
    async fn advise(
        &self,
        hook: RailEvent,
        agent: &View<'_>,
        call: Option<&Call>,
        event: Value,
    ) -> RailResult {
        let AdviceReply { note, warn, remember, block } = match self.ask(hook, Some(agent), call, event).await
        {
            Err(error) if hook != RailEvent::OnAnswer => {
                return Ok(Advice::none().warn(format!("the {} rail failed: {error}", self.name)));
            }
            reply => reply?,
        };
        let mut advice = Advice::none();
        if let Some(memo) = remember {
            advice = advice.remember(memo);
        }
        if let Some(text) = note {
            advice = advice.note(text);
        }
        if let Some(text) = warn {
            advice = advice.warn(text);
        }
        if let Some(reason) = block {
            advice = advice.end(Ending::blocked(format!("the {} rail: {}", self.name, clip(&reason, 2000))));
        }
        Ok(advice)
    }
}

#[async_trait]
impl Rail for CommandRail {
    fn name(&self) -> &str {
        &self.name
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        Ok(self.ask::<PromptReply>(RailEvent::Prompt, None, None, json!({})).await?.prompt)
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        self.advise(RailEvent::BeforeRun, agent, None, json!({"task": latest_user_message(&agent.state)}))
            .await
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        self.advise(RailEvent::BeforeModel, agent, None, json!({})).await
    }

    async fn after_model(&self, agent: &View<'_>) -> RailResult {
        self.advise(RailEvent::AfterModel, agent, None, json!({})).await
    }

    async fn before_tool(&self, agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        let GuardReply { decision, reason, arguments } =
            self.ask(RailEvent::BeforeTool, Some(agent), Some(call), json!({})).await?;
        Ok(verdict(&self.name, call, decision, reason, arguments))
    }

    async fn after_tool(&self, agent: &View<'_>, call: &Call, output: &Output) -> RailResult {
        self.advise(
            RailEvent::AfterTool,
            agent,
            Some(call),
            json!({"output": output.text, "error": output.error}),
        )
        .await
    }

    async fn on_answer(&self, agent: &View<'_>, answer: &str) -> RailResult {
        self.advise(RailEvent::OnAnswer, agent, None, json!({"answer": answer})).await
    }

    async fn after_run(&self, agent: &View<'_>, ending: &Ending) -> RailResult {
        let event = json!({"status": ending.status, "reason": ending.reason, "result": ending.result});
        self.advise(RailEvent::AfterRun, agent, None, event).await
    }
}

/// A program's decision as a verdict. New arguments go back through every guard, this one included, so arguments
/// that equal the call's count as none.
fn verdict(
    rail: &str,
    call: &Call,
    decision: Option<Decision>,
    reason: Option<String>,
    arguments: Option<serde_json::Map<String, Value>>,
) -> Verdict {
    let reason = reason.map(|reason| format!(": {}", clip(reason.trim(), 2000))).unwrap_or_default();
    match (decision, arguments.filter(|new| call.parsed().ok().as_ref() != Some(new))) {
        (None | Some(Decision::Allow), Some(arguments)) => {
            Verdict::Replace(call.name.clone(), arguments.into())
        }
        (Some(decision), _) => Verdict::Rule(decision, format!("the {rail} rail{reason}")),
        (None, None) => Verdict::Pass,
    }
}
