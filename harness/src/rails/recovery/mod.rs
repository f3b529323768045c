//! Gets a run going again after a reply that cannot be used, or a request that the provider refused.

mod repairs;
mod text_calls;

use std::sync::Arc;

use bogie_rail::{
    Advice, AgentKind, Ending, Message, ModelError, Rail, RailFactory, RailInfo, RailResult, Stop, View,
    async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const NAME: &str = "recovery";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// How many replies in a row may be cut off, be empty or hold a call as text before the run fails.
    #[schemars(range(min = 1, max = 100))]
    tries: usize,
    /// What the model is told after a reply that was cut off.
    #[schemars(length(min = 1))]
    cut_off_prompt: String,
    /// What the model is told after an empty reply.
    #[schemars(length(min = 1))]
    empty_prompt: String,
    /// What the model is told after a reply with a tool call in its text.
    #[schemars(length(min = 1))]
    text_call_prompt: String,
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
            text_call_prompt:
                "Your reply had a tool call as text, so nothing was run. Make a real tool call, or give \
                               your final answer without one."
                    .into(),
        }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Goes on after a reply that cannot be used, and repairs a request that was refused.")
        .when(|agent| agent.kind != AgentKind::Flow)
        .factory(|options, context| Ok(Recovery { options, is_text_only: context.agent.model.is_text_only }))
}

struct Recovery {
    options: Options,
    is_text_only: bool,
}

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
        let is_reply =
            matches!(agent.state.messages().last().map(|last| &**last), Some(Message::Assistant(_)));
        let has_text_call =
            is_reply && text_calls::holds_call(answer, &Vec::from_iter(agent.stack.tool_names()));
        let is_last_try = replies >= self.options.tries;
        Ok(match agent.state.stop() {
            Stop::Done if has_text_call && is_last_try => {
                Advice::none().note(&self.options.text_call_prompt).end(Ending::failed(text_calls::CURE))
            }
            _ if is_last_try => Advice::none(),
            Stop::Cut => Advice::none().note(&self.options.cut_off_prompt),
            Stop::Done if answer.trim().is_empty() => Advice::none().note(&self.options.empty_prompt),
            Stop::Done if has_text_call => {
                Advice::none().warn(text_calls::CURE).note(&self.options.text_call_prompt)
            }
            _ => Advice::none(),
        })
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let is_blind = self.is_text_only && agent.state.fallback().is_none();
        Ok(is_blind.then(|| repairs::for_text_only_model(&agent.state)).flatten().unwrap_or_default())
    }

    async fn repairs(&self, agent: &View<'_>, error: &ModelError) -> RailResult<Vec<Advice>> {
        Ok(repairs::offered(&agent.state, error))
    }
}
