//! Gets a run going again after a reply that was cut off or empty, or after its reasoning was refused.

use bogie_rail::{
    Advice, Block, Failure, Message, ModelError, Rail, RailResult, Rewrite, Stop, View, async_trait,
};

/// How many replies in a row may come without a call before the loop is left to end the run.
const PATIENCE: usize = 3;

pub(super) struct Recovery;

#[async_trait]
impl Rail for Recovery {
    fn name(&self) -> &str {
        "recovery"
    }

    async fn on_answer(&self, agent: &View<'_>, answer: &str) -> RailResult {
        let recent = agent
            .state
            .messages()
            .iter()
            .rev()
            .take_while(|m| matches!(***m, Message::Assistant(_) | Message::Note(_)));
        let replies = recent.filter(|message| matches!(***message, Message::Assistant(_))).count();
        Ok(match agent.state.stop() {
            _ if replies >= PATIENCE => Advice::none(),
            Stop::Cut => Advice::none().note("Your reply was cut off. Go on in smaller steps; if you were giving your final answer, give it again, whole and shorter."),
            Stop::Done if answer.trim().is_empty() => Advice::none().note("Your reply was empty. Go on, or give your final answer."),
            _ => Advice::none(),
        })
    }

    async fn on_model_error(&self, agent: &View<'_>, error: &ModelError) -> RailResult {
        let opaque = |block: &Block| match block {
            Block::Text { extra, .. } => !extra.is_empty(),
            Block::Call(call) => !call.extra.is_empty(),
            _ => true,
        };
        let mut messages = agent.state.messages().iter();
        if error.kind != Failure::Reasoning
            || !messages.any(|m| matches!(&**m, Message::Assistant(blocks) if blocks.iter().any(opaque)))
        {
            return Ok(Advice::none());
        }
        // The note also closes the round of tool calls, inside which thinking may not be left out.
        Ok(Advice::none()
            .warn("the provider refused earlier reasoning, so the run goes on without it")
            .note("Your earlier reasoning had to be dropped. Go on with the task.")
            .rewrite(Rewrite::DropReasoning))
    }
}
