//! Adds a guard with an option, and a tool. The guard denies calls that would change the files that the option names.
//!
//! `cargo run --example locked_files -- "a task" 'rails.locked.names=["Cargo.lock"]'`
use std::path::Path;
use std::sync::Arc;

use bogie_harness::{Home, Launch, Run};
use bogie_rail::{
    Call, Decision, Effect, Output, Rail, RailFactory, RailInfo, RailResult, Tool, ToolError, ToolSpec,
    Verdict, View, async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const NAME: &str = "locked";
const TOOL: &str = "is_locked";
const DESCRIPTION: &str = "Say whether a file may not be changed.";

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The names of the files, in any folder, that the editing tools may not change.
    names: Vec<String>,
}

fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Denies edits to some files.")
        .always()
        .tool(TOOL, DESCRIPTION)
        .factory(|options, _context| Ok(Locked(options)))
}

#[derive(Clone)]
struct Locked(Options);

impl Locked {
    fn covers(&self, path: &str) -> bool {
        self.0.names.iter().any(|name| Path::new(path).ends_with(name))
    }
}

#[async_trait]
impl Rail for Locked {
    fn name(&self) -> &str {
        NAME
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(self.clone())]
    }

    // A shell command names no paths. To hold against those too, use `--protect`.
    async fn before_tool(&self, agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        let locked = agent.stack.paths(call).into_iter().find(|path| self.covers(path));
        Ok(match locked {
            Some(path) if agent.stack.acts(call) => {
                Verdict::Rule(Decision::Deny, format!("{path} is locked"))
            }
            _ => Verdict::Pass,
        })
    }
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    path: String,
}

#[async_trait]
impl Tool for Locked {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Arguments>(TOOL, DESCRIPTION)
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { path } = self.spec().parse(arguments)?;
        Ok(Output::text(if self.covers(&path) { "yes" } else { "no" }))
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

#[cfg(test)]
mod tests {
    use bogie_rail::RailResult;
    use bogie_rail::testing::{Fakes, RailTest};
    use serde_json::json;

    #[tokio::test]
    async fn the_tool_knows_a_locked_file_in_any_folder() -> RailResult<()> {
        let mut test =
            RailTest::new(&*super::factory(), json!({"names": ["Cargo.lock"]}), &Fakes::default())?;
        assert_eq!(test.call("is_locked", json!({"path": "a/Cargo.lock"})).await?.text, "yes");
        assert_eq!(test.call("is_locked", json!({"path": "Cargo.toml"})).await?.text, "no");
        Ok(())
    }
}
