//! The `finish` tool: a final answer that can also say "I am blocked".

use bogie_rail::{Answer, Effect, Message, Output, Tool, ToolError, ToolSpec, View, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub(super) const TOOL: &str = "finish";
pub(super) const DESCRIPTION: &str = "End your work. It must be the last call of its reply.";

const COMPLETE: &str = "The goal will now be tested.";
const BLOCKED: &str = "The user will be told what blocks you.";

pub(super) struct Finish;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    status: Status,
    /// Your final answer, or what you need
    summary: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Complete,
    Blocked,
}

#[async_trait]
impl Tool for Finish {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Arguments>(TOOL, DESCRIPTION)
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { status, summary } = self.spec().parse(arguments)?;
        if summary.trim().is_empty() {
            return Err("`summary` is empty; say what you did, or what you need".into());
        }
        let blocked = matches!(status, Status::Blocked);
        let mut output = Output::text(if blocked { BLOCKED } else { COMPLETE });
        output.answer = Some(Answer::new(summary, blocked));
        Ok(output)
    }
}

/// Whether the answer in hand is a `finish` with the status `blocked`.
pub(super) fn gave_up(agent: &View<'_>) -> bool {
    let last = agent.state.messages().last().map(|message| &**message);
    matches!(last, Some(Message::Result(_, output)) if output.answer.as_ref().is_some_and(|answer| answer.blocked))
}
