//! A separate, read-only agent that decides whether a goal in words is met.

use std::sync::Arc;

use bogie_rail::transcript::{agent_tree, replies};
use bogie_rail::{
    Advice, Answer, Block, ChildAgent, Effect, Ending, Message, Output, Rail, RailContext, RailResult, Role,
    State, Tool, ToolError, ToolSpec, View, async_trait, clip, short_hash,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Options;

pub(super) const TOOL: &str = "verdict";
pub(super) const DESCRIPTION: &str = "Give your verdict, once you have seen the results of your other calls.";

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Verdict {
    pub reason: String,
    pub verdict: Outcome,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Pass,
    Fail,
    Blocked,
}

impl Verdict {
    /// Only a whole answer counts: prose may quote a verdict that the agent planted in a file.
    fn parse(answer: &str) -> Option<Self> {
        let object = Some(answer.trim()).filter(|answer| answer.starts_with('{'))?;
        serde_json::from_str(object).ok().filter(|verdict: &Self| !verdict.reason.trim().is_empty())
    }
}

fn judge_role(context: &RailContext, options: &Options) -> Role {
    let mut role = Role::default();
    role.name = "judge".into();
    role.description = "Decides whether a goal holds. Cannot write to the workspace.".into();
    role.prompt.clone_from(&options.judge_prompt);
    role.model = Some(options.judge_model.clone()).filter(|model| !model.is_empty());
    role.gate.write = false;
    role.rails = vec!["read".into(), "search".into()];
    // Nothing would keep an unconfined shell from writing.
    if context.environment.sandbox().enforced {
        role.rails.push("shell".into());
    }
    role
}

/// The verdict on `answer`, or the advice that ends the run if the judge gives none. `more` is further background, as titles and texts.
pub(super) async fn ask(
    context: &RailContext,
    options: &Options,
    state: &State,
    goal: &str,
    answer: &str,
    more: &[(&str, String)],
) -> RailResult<Result<Verdict, Advice>> {
    let said = state.messages().iter().filter_map(|message| match &**message {
        Message::User(text) => Some(text.as_str()),
        _ => None,
    });
    let parts = [
        (
            "What the user asked the agent, as background",
            state.flow_task().into_iter().chain(said).collect::<Vec<_>>().join("\n\n"),
        ),
        (
            "Files that the agent changed",
            context.workspace.changed_files(state.checkpoints()).await?.join("\n"),
        ),
        ("The agent's answer, which is only a claim", answer.into()),
    ];
    let quoted = |(title, text): &(&str, String)| {
        format!(
            "\n\n{title}:{}",
            clip(text, options.judge_background_bytes)
                .split('\n')
                .map(|line| format!("\n> {line}"))
                .collect::<String>()
        )
    };
    let background: String =
        parts.iter().chain(more).filter(|(_, text)| !text.is_empty()).map(quoted).collect();
    let doubts = String::from_iter(more.iter().filter_map(|(_, text)| text.lines().nth(1)));
    // A verdict outlasts a crash, but not the run's ending: after that, anyone may have changed the files.
    let name = format!(
        "judge-{}-{}",
        state.turns(),
        short_hash(format!("{} {} {goal}{doubts}", state.completions(), agent_tree(state)))
    );
    let mut child =
        ChildAgent::judge(name, judge_role(context, options), format!("The goal:\n{goal}{background}"));
    child.max_turns = Some(options.judge_turns);
    child.rails.push(Arc::new(VerdictRail { turns: options.judge_turns, tries: options.judge_tries }));
    let ending = context.agents.run(child).await?;
    if let Some(verdict) = ending.result.as_deref().and_then(Verdict::parse) {
        return Ok(Ok(verdict));
    }
    let failed = |cause: &str| Ending::failed(format!("the judge gave no verdict; {cause}"));
    Ok(Err(match ending.limit {
        _ if ending.is_suspension() => Advice::none().end(ending),
        // This judge cannot go on, so a resumed run must give another answer for another judge.
        Some(_) => Advice::none()
            .note("Your answer could not be judged. Say where the evidence is.")
            .end(failed(&format!("it used its {} turns", options.judge_turns))),
        None => Advice::none().end(failed(&ending.reason.unwrap_or_default())),
    }))
}

/// The judge's own rail and its tool. Its memo counts the answers that were no verdict.
#[derive(Clone)]
struct VerdictRail {
    turns: u64,
    tries: u64,
}

#[async_trait]
impl Rail for VerdictRail {
    fn name(&self) -> &str {
        TOOL
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(self.clone())]
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let last_but_one = agent.state.turns() + 2 == self.turns;
        Ok(if last_but_one {
            Advice::none().note("Your turns are nearly used. Give your verdict now.")
        } else {
            Advice::none()
        })
    }

    async fn on_answer(&self, agent: &View<'_>, answer: &str) -> RailResult {
        let messages = agent.state.messages();
        let calls = replies(messages).next().map(|last| match &*messages[last] {
            Message::Assistant(blocks) => Block::calls(blocks).count(),
            _ => 0,
        });
        // A verdict beside other calls was given before their results were seen, or may contradict another verdict.
        if Verdict::parse(answer).is_some() && calls <= Some(1) {
            return Ok(Advice::none());
        }
        let tries = agent.memo::<u64>().unwrap_or(0) + 1;
        let again =
            "That is no verdict. Call `verdict` and no other tool, or answer with only its JSON arguments.";
        let advice = Advice::none().remember(tries % self.tries).note(again);
        Ok(if tries < self.tries {
            advice
        } else {
            advice.end(Ending::failed(format!("it answered: {}", clip(answer, 300))))
        })
    }
}

#[async_trait]
impl Tool for VerdictRail {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Verdict>(TOOL, DESCRIPTION)
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let answer = serde_json::to_string(&self.spec().parse::<Verdict>(arguments)?)?;
        Verdict::parse(&answer).ok_or("`reason` is empty")?;
        let mut output = Output::text("Recorded.");
        output.answer = Some(Answer::new(answer, false));
        Ok(output)
    }
}
