//! Rails that are programs. Each gets an event as JSON, and prints what a built-in rail would return.

pub(crate) mod claude;
mod program;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{
    Advice, Call, Decision, Ending, Output, Rail, RailResult, Verdict, View, async_trait, clip,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Site;
use super::policy::names_tool;
use crate::annex::Annex;
use crate::error::Error;
use crate::setup::Setup;
use program::Runner;

/// The `[rails]` table.
pub(crate) type Commands = BTreeMap<String, Written>;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Written {
    command: String,
    on: Vec<Hook>,
    /// Without any, every tool's calls.
    #[serde(default)]
    tools: Vec<String>,
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
    sandbox: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Hook {
    Prompt,
    BeforeRun,
    BeforeModel,
    AfterModel,
    BeforeTool,
    AfterTool,
    OnAnswer,
    AfterRun,
}

/// What a program prints at any event but the next two.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Counsel {
    note: Option<String>,
    warn: Option<String>,
    remember: Option<Value>,
    /// Ends the run `blocked`, for this reason.
    block: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Section {
    prompt: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Ruling {
    decision: Option<Decision>,
    reason: Option<String>,
    /// The call's arguments from now on.
    arguments: Option<serde_json::Map<String, Value>>,
}

/// Those that are configured. `tools` are the names that they may use.
pub(super) fn rails(
    setup: &Setup,
    site: &Arc<Site>,
    annex: Arc<Annex>,
    tools: &[String],
) -> Result<Vec<Arc<dyn Rail>>, Error> {
    let (config, text) = (&setup.config, |path: &std::path::Path| path.display().to_string());
    let variables = [
        ("BOGIE_CONFIG", text(&setup.home.config)),
        ("BOGIE_ROOT", text(config.root.as_deref().unwrap_or(site.workspace()))),
        (
            "CLAUDE_PROJECT_DIR",
            text(config.root.as_deref().unwrap_or(crate::config::top_of(site.workspace()))),
        ),
        // A cache beside a script would end the trust in it.
        ("PYTHONDONTWRITEBYTECODE", "1".into()),
    ]
    .map(|(name, value)| (name.to_owned(), value))
    .into();
    let runner = Runner {
        site: site.clone(),
        annex,
        variables,
        run: setup.family.run().into(),
        is_child: setup.descent.is_child,
    };
    let mut rails = Vec::<Arc<dyn Rail>>::new();
    for (name, written) in &config.settings.rails {
        let rail = Command::new(name, written, runner.clone(), tools);
        rails.push(Arc::new(rail.map_err(|cause| Error::refused(format!("[rails.{name}]: {cause}")))?));
    }
    let hooks = &config.extensions.hooks;
    rails.extend(
        (!hooks.is_empty())
            .then(|| Arc::new(claude::Hooks { hooks: hooks.clone(), runner, halt: <_>::default() }) as _),
    );
    Ok(rails)
}

struct Command {
    name: String,
    written: Written,
    runner: Runner,
}

impl Command {
    fn new(name: &str, written: &Written, runner: Runner, tools: &[String]) -> Result<Self, String> {
        if name.is_empty()
            || !name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-".contains(c))
        {
            return Err("its name must be small letters, digits, `_` and `-`".into());
        } else if written.command.trim().is_empty() || written.on.is_empty() {
            return Err("neither its `command` nor its `on` may be empty".into());
        }
        let tools =
            written.tools.iter().map(|tool| super::known_tool(tool, tools)).collect::<Result<_, _>>()?;
        Ok(Self { name: name.into(), written: Written { tools, ..written.clone() }, runner })
    }

    /// What the program says of an event, or the default if that is not for it.
    async fn ask<T: Default + serde::de::DeserializeOwned>(
        &self,
        hook: Hook,
        agent: Option<&View<'_>>,
        call: Option<&Call>,
        mut event: Value,
    ) -> RailResult<T> {
        let Written { command, on, tools, timeout, sandbox } = &self.written;
        let is_wanted = match call {
            Some(call) => tools.is_empty() || tools.iter().any(|tool| names_tool(tool, &call.name)),
            None => !self.runner.is_child || hook == Hook::Prompt,
        };
        if !is_wanted || !on.contains(&hook) {
            return Ok(T::default());
        }
        (event["event"], event["run"], event["workspace"]) =
            (json!(hook), json!(self.runner.run), json!(self.runner.site.workspace()));
        if let Some(agent) = agent {
            (event["role"], event["turn"], event["memo"]) =
                (json!(agent.stack.role().name), json!(agent.state.turns()), json!(agent.memo::<Value>()));
        }
        if let Some(call) = call {
            (event["tool"], event["arguments"], event["paths"]) =
                (json!(call.name), json!(call.parsed()?), json!(super::paths_of(call)));
        }
        let ran = self
            .runner
            .run(command, *sandbox != Some(false), timeout.unwrap_or(program::TIME), &event)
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

    /// A program that fails is a warning, unless it was to approve of something.
    async fn advise(&self, hook: Hook, agent: &View<'_>, call: Option<&Call>, event: Value) -> RailResult {
        let Counsel { note, warn, remember, block } = match self.ask(hook, Some(agent), call, event).await {
            Err(error) if hook != Hook::OnAnswer => {
                return Ok(Advice::none().warn(format!("the {} rail failed: {error}", self.name)));
            }
            counsel => counsel?,
        };
        let advice = remember.into_iter().fold(Advice::none(), Advice::remember);
        let advice = warn.into_iter().fold(note.into_iter().fold(advice, Advice::note), Advice::warn);
        Ok(block
            .map(|reason| Ending::blocked(format!("the {} rail: {}", self.name, clip(&reason, 2000))))
            .into_iter()
            .fold(advice, Advice::end))
    }
}

#[async_trait]
impl Rail for Command {
    fn name(&self) -> &str {
        &self.name
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        Ok(self.ask::<Section>(Hook::Prompt, None, None, json!({})).await?.prompt)
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        self.advise(Hook::BeforeRun, agent, None, json!({"task": super::latest_message(&agent.state)})).await
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        self.advise(Hook::BeforeModel, agent, None, json!({})).await
    }

    async fn after_model(&self, agent: &View<'_>) -> RailResult {
        self.advise(Hook::AfterModel, agent, None, json!({})).await
    }

    async fn before_tool(&self, agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        let Ruling { decision, reason, arguments } =
            self.ask(Hook::BeforeTool, Some(agent), Some(call), json!({})).await?;
        Ok(verdict(&self.name, call, decision, reason, arguments))
    }

    async fn after_tool(&self, agent: &View<'_>, call: &Call, output: &Output) -> RailResult {
        self.advise(Hook::AfterTool, agent, Some(call), json!({"output": output.text, "error": output.error}))
            .await
    }

    async fn on_answer(&self, agent: &View<'_>, answer: &str) -> RailResult {
        self.advise(Hook::OnAnswer, agent, None, json!({"answer": answer})).await
    }

    async fn after_run(&self, agent: &View<'_>, ending: &Ending) -> RailResult {
        let event = json!({"status": ending.status, "reason": ending.reason, "result": ending.result});
        self.advise(Hook::AfterRun, agent, None, event).await
    }
}

/// New arguments go back through every guard, this one included, which must then leave them as they are.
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
