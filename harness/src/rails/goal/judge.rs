//! A separate, read-only agent that decides whether a goal in words is met.

use std::sync::Arc;

use bogie_rail::{
    Advice, Answer, Block, Effect, Ending, Limit, Message, Output, Rail, RailResult, State, Tool, ToolError,
    ToolSpec, View, async_trait, clip,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::child::{Child, Kind, Parent};
use crate::config::parse_role;
use crate::rails::arguments;
use crate::rails::progress::{own_tree, replies, short_hash};
use crate::workspace;

const MOST_TURNS: u64 = 30;
/// Answers that are no verdict, before the judge is given up on.
const TRIES: u64 = 3;
const PART_BYTES: usize = 8 * 1024;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Verdict {
    pub verdict: Outcome,
    pub reason: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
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

/// The verdict on `answer`, or what ends the run if there can be none.
pub(super) async fn ask(
    parent: &Parent,
    state: &State,
    goal: &str,
    answer: &str,
) -> RailResult<Result<Verdict, Advice>> {
    let mut role = parse_role("judge", "judge".as_ref(), include_str!("judge.md"))?;
    // Nothing would keep an unconfined shell from writing.
    role.rails.retain(|rail| rail != "shell" || parent.setup.config.settings.sandbox.enabled != Some(false));
    let said = state.messages().iter().filter_map(|message| match &**message {
        Message::User(text) => Some(text.as_str()),
        _ => None,
    });
    let parts = [
        ("What the user asked the agent, as background", said.collect::<Vec<_>>().join("\n\n")),
        (
            "Files that the agent changed",
            workspace::changed_files(&parent.setup.home, state.checkpoints())?.join("\n"),
        ),
        ("The agent's answer, which is only a claim", answer.into()),
    ];
    let quoted = |(title, text): &(&str, String)| {
        format!(
            "\n\n{title}:{}",
            clip(text, PART_BYTES).split('\n').map(|line| format!("\n> {line}")).collect::<String>()
        )
    };
    let background: String = parts.iter().filter(|(_, text)| !text.is_empty()).map(quoted).collect();
    // A verdict outlasts a crash, but not the run's ending: after that, anyone may have changed the files.
    let name = format!(
        "judge-{}-{}",
        state.turns(),
        short_hash(format!("{} {} {goal}", state.completions(), own_tree(state)))
    );
    let mut child = Child::new(name, Kind::Judge, role, format!("The goal:\n{goal}{background}"));
    child.settings.max_turns = Some(MOST_TURNS);
    child.rails.push(Arc::new(Ruling));
    let (ending, _) = parent.run(child).await?;
    if let Some(verdict) = ending.result.as_deref().and_then(Verdict::parse) {
        return Ok(Ok(verdict));
    }
    let failed = |cause: &str| Ending::failed(format!("the judge gave no verdict; {cause}"));
    Ok(Err(match ending.limit {
        Some(Limit::Tokens | Limit::Cost) => Advice::none().end(ending),
        // This judge cannot go on, so a resumed run must give another answer for another judge.
        Some(_) => Advice::none()
            .note("Your answer could not be judged. Say where the evidence is.")
            .end(failed(&format!("it used its {MOST_TURNS} turns"))),
        None => Advice::none().end(failed(&ending.reason.unwrap_or_default())),
    }))
}

/// The judge's own rail, and its tool.
struct Ruling;

#[async_trait]
impl Rail for Ruling {
    fn name(&self) -> &str {
        "verdict"
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(Self)]
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let last_but_one = agent.state.turns() + 2 == MOST_TURNS;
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
        // Beside other calls it was given unseen, or contradicts another.
        if Verdict::parse(answer).is_some() && calls <= Some(1) {
            return Ok(Advice::none());
        }
        let tries = agent.memo::<u64>().unwrap_or(0) + 1;
        let again =
            "That is no verdict. Call `verdict` and no other tool, or answer with only its JSON arguments.";
        let advice = Advice::none().remember(tries % TRIES).note(again);
        Ok(if tries < TRIES {
            advice
        } else {
            advice.end(Ending::failed(format!("it answered: {}", clip(answer, 300))))
        })
    }
}

#[async_trait]
impl Tool for Ruling {
    fn spec(&self) -> ToolSpec {
        let properties = json!({"reason": {"type": "string"}, "verdict": {"type": "string", "enum": ["pass", "fail", "blocked"]}});
        ToolSpec::new(
            "verdict",
            "Give your verdict, once you have seen the results of your other calls.",
            properties,
            &["reason", "verdict"],
        )
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let answer = serde_json::to_string(&arguments::parse::<Verdict>(&self.spec(), arguments)?)?;
        Verdict::parse(&answer).ok_or("`reason` is empty")?;
        let mut output = Output::text("Recorded.");
        output.answer = Some(Answer::new(answer, false));
        Ok(output)
    }
}
