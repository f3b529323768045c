//! Replaces the `context` rail with one that summarises every few turns.
//!
//! `cargo run --example own_context -- "a task" rails.context.every=10`
use std::sync::Arc;

use bogie_harness::{Home, Launch, Run};
use bogie_rail::transcript::replies;
use bogie_rail::{
    Advice, Block, Consultation, ModelCaller, Purpose, Rail, RailFactory, RailInfo, RailResult, Rewrite,
    View, async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Options {
    /// How many turns the context may hold.
    #[schemars(range(min = 1))]
    every: usize,
    /// What the model is asked then.
    prompt: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            every: 20,
            prompt: "Sum up what you have learnt and done, and what remains. Call no tool.".into(),
        }
    }
}

fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new("context", "Summarises every few turns.")
        .always()
        .factory(|options, context| Ok(Summariser { options, model: context.model.clone() }))
}

struct Summariser {
    options: Options,
    model: Arc<dyn ModelCaller>,
}

#[async_trait]
impl Rail for Summariser {
    fn name(&self) -> &str {
        "context"
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        if replies(agent.state.messages()).count() < self.options.every {
            return Ok(Advice::none());
        }
        let question = Consultation::new(&self.options.prompt).after(&agent.state);
        let reply = self.model.ask(question.purpose(Purpose::Summary)).await?;
        // The rewrite keeps the user's messages, and one more message: the note.
        let summary = Rewrite::Summary { text: Block::words(&reply.blocks), keep: 1 };
        Ok(Advice::none().note("Your earlier turns were summarised. Go on.").rewrite(summary))
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    bogie_harness::init();
    let mut words = std::env::args().skip(1);
    let task = words.next().ok_or("give a task, and then any KEY=VALUE settings")?;
    let mut launch = Launch::default();
    launch.settings.set(&Vec::from_iter(words))?;
    launch.factories.push(factory());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let run = Run::start(&Home::from_env()?, None, &task, launch).await?;
        let summary = run.finish(std::future::pending()).await;
        println!("{} {} after {} turns", summary.id, summary.status, summary.turns);
        Ok(())
    })
}
