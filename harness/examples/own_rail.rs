//! Runs a task with one more rail, which brings a tool.
use std::sync::Arc;

use bogie_harness::{Home, Launch, Run};
use bogie_rail::{Effect, Output, Rail, Tool, ToolError, ToolSpec, async_trait};
use serde_json::{Value, json};

struct Words;

impl Rail for Words {
    fn name(&self) -> &str {
        "words"
    }
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(Words)]
    }
}

#[async_trait]
impl Tool for Words {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("count_words", "Count a text's words.", json!({"text": {"type": "string"}}), &["text"])
    }
    fn effect(&self) -> Effect {
        Effect::Read
    }
    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let text = arguments["text"].as_str().ok_or("`text` must be a string")?;
        Ok(Output::text(text.split_whitespace().count().to_string()))
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    bogie_harness::init();
    let (task, mut launch) = (std::env::args().nth(1).ok_or("name a task")?, Launch::default());
    launch.rails.push(Arc::new(Words));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let run = Run::start(&Home::from_env()?, None, &task, launch).await?;
        let summary = run.finish(std::future::pending()).await;
        println!(
            "{} {}: {}",
            summary.id,
            summary.status,
            summary.result.or(summary.reason).unwrap_or_default()
        );
        Ok(())
    })
}
