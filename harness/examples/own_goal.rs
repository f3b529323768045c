//! Replaces the `goal` rail with one that distrusts flaky tests: each check must pass several times in a row.
//!
//! `cargo run --example own_goal -- "a task" check="make test" rails.goal.passes=5`
use std::sync::Arc;

use bogie_harness::{Home, Launch, Run};
use bogie_rail::{
    Advice, Capability, Command, Ending, Evaluation, Evidence, Limit, Proof, Rail, RailContext, RailFactory,
    RailInfo, RailResult, View, async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Options {
    /// How often in a row each check must pass.
    #[schemars(range(min = 1, max = 100))]
    passes: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { passes: 3 }
    }
}

fn factory() -> Arc<dyn RailFactory> {
    let info = RailInfo::new("goal", "Runs each check several times.").provides(Capability::Goal);
    info.factory(|options, context| match context.agent.goal.text {
        Some(_) => Err("this rail has no judge, so it takes only checks".into()),
        None => Ok(RepeatedChecks { options, context: context.clone() }),
    })
}

struct RepeatedChecks {
    options: Options,
    context: RailContext,
}

#[async_trait]
impl Rail for RepeatedChecks {
    fn name(&self) -> &str {
        "goal"
    }

    async fn on_answer(&self, agent: &View<'_>, answer: &str) -> RailResult {
        let goal = &self.context.agent.goal;
        let mut evaluation = Evaluation::default();
        for check in goal.checks.iter().flat_map(|check| (0..self.options.passes).map(move |_| check)) {
            let output =
                self.context.environment.run(Command::bash(check).timeout(goal.check_timeout)).await?;
            let passed = output.code == Some(0);
            evaluation.proofs.push(Proof::new(Evidence::Check, check, passed, &output.text));
            if !passed {
                let advice =
                    Advice::none().evaluate(evaluation).note(format!("`{check}` failed:\n{}", output.text));
                let was_last = agent.state.failed_attempts() + 1 >= goal.max_attempts;
                return Ok(if was_last { advice.end(Ending::exhausted(Limit::Attempts)) } else { advice });
            }
        }
        // With no checks there is no evidence, and the run ends on the model's word.
        Ok(match evaluation.passed() {
            true => Advice::none().evaluate(evaluation).end(Ending::proven(answer, Evidence::Check)),
            false => Advice::none(),
        })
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
