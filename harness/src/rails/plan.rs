//! A checklist that the model keeps. It lives in the calls themselves, so the journal has it.

use std::sync::Arc;

use bogie_rail::{
    Effect, NoOptions, Output, RailFactory, RailInfo, Tool, ToolError, ToolSpec, Toolbox, async_trait,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

const NAME: &str = "plan";
const DESCRIPTION: &str =
    "Keep a checklist for a task of many steps. Send the whole list each time, together with your next call.";

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Lets the model keep a checklist.")
        .usual()
        .tool(NAME, DESCRIPTION)
        .factory(|_: NoOptions, _| Ok(Toolbox::new(NAME, vec![Arc::new(Plan)])))
}

struct Plan;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    plan: Vec<Item>,
}

#[derive(Deserialize, JsonSchema)]
struct Item {
    step: String,
    status: Status,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Status {
    Pending,
    InProgress,
    Completed,
}

#[async_trait]
impl Tool for Plan {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Arguments>(NAME, DESCRIPTION)
    }

    fn pinned(&self) -> bool {
        true
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { plan } = self.spec().parse(arguments)?;
        let done = plan.iter().filter(|item| item.status == Status::Completed).count();
        let first = |status| plan.iter().find(|item| item.status == status);
        let next =
            first(Status::InProgress).or(first(Status::Pending)).map(|item| format!(" Now: {}", item.step));
        Ok(Output::text(format!("{done} of {} done.{}", plan.len(), next.unwrap_or_default())))
    }
}
