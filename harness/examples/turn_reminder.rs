//! Adds a rail with an option. It tells the model how many turns it has used.
//!
//! `cargo run --example turn_reminder -- "a task" rails.reminder.every=5`
use std::sync::Arc;

use bogie_harness::{Home, Launch, Run};
use bogie_rail::{Advice, Rail, RailFactory, RailInfo, RailResult, View, async_trait};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The turns between two reminders.
    #[schemars(range(min = 1))]
    every: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { every: 10 }
    }
}

fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new("reminder", "Tells the model how many turns it has used.")
        .factory(|options, _context| Ok(Reminder(options)))
}

/// Its memo is the turn of the last reminder.
struct Reminder(Options);

#[async_trait]
impl Rail for Reminder {
    fn name(&self) -> &str {
        "reminder"
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let turns = agent.state.turns();
        if turns < agent.memo::<u64>().unwrap_or(0) + self.0.every {
            return Ok(Advice::none());
        }
        Ok(Advice::none().note(format!("You have used {turns} turns.")).remember(turns))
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
    use bogie_rail::testing::{Fakes, RailTest};
    use bogie_rail::{Output, RailResult};
    use serde_json::json;

    #[tokio::test]
    async fn a_reminder_comes_every_few_turns() -> RailResult<()> {
        let mut test = RailTest::new(&*super::factory(), json!({"every": 2}), &Fakes::default())?;
        let mut notes = Vec::new();
        for _ in 0..5 {
            test.exchange("bash", json!({"command": "ls"}), Output::text("a")).await?;
            notes.extend(test.before_model().await?.notes);
        }
        assert_eq!(notes, ["You have used 2 turns.", "You have used 4 turns."]);
        Ok(())
    }
}
