//! Gets a run going again after a reply that was cut off or empty, or after its reasoning was refused.

use std::sync::Arc;

use bogie_rail::{
    Advice, AgentKind, Block, Message, ModelError, ModelErrorKind, Rail, RailFactory, RailInfo, RailResult,
    Rewrite, Stop, View, async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const NAME: &str = "recovery";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// How many replies in a row may be cut off or empty before the run fails.
    #[schemars(range(min = 1, max = 100))]
    tries: usize,
    /// What the model is told after a reply that was cut off.
    #[schemars(length(min = 1))]
    cut_off_prompt: String,
    /// What the model is told after an empty reply.
    #[schemars(length(min = 1))]
    empty_prompt: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tries: 3,
            cut_off_prompt:
                "Your reply was cut off. Go on in smaller steps; if you were giving your final answer, \
                             give it again, whole and shorter."
                    .into(),
            empty_prompt: "Your reply was empty. Go on, or give your final answer.".into(),
        }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Goes on after a reply that was cut off or empty.")
        .when(|agent| agent.kind != AgentKind::Flow)
        .factory(|options, _| Ok(Recovery(options)))
}

struct Recovery(Options);

#[async_trait]
impl Rail for Recovery {
    fn name(&self) -> &str {
        NAME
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
            _ if replies >= self.0.tries => Advice::none(),
            Stop::Cut => Advice::none().note(&self.0.cut_off_prompt),
            Stop::Done if answer.trim().is_empty() => Advice::none().note(&self.0.empty_prompt),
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
        if error.kind != ModelErrorKind::Reasoning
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
