//! A checklist that the model keeps. It lives in the calls themselves, so the journal has it.

use bogie_rail::{Effect, Output, Tool, ToolError, ToolSpec, async_trait};
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) struct Plan;

#[derive(Deserialize)]
struct Arguments {
    plan: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    step: String,
    status: Status,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Status {
    Pending,
    InProgress,
    Completed,
}

#[async_trait]
impl Tool for Plan {
    fn spec(&self) -> ToolSpec {
        let status = json!({"type": "string", "enum": ["pending", "in_progress", "completed"]});
        let item = json!({"type": "object", "properties": {"step": {"type": "string"}, "status": status}, "required": ["step", "status"]});
        let description = "Keep a checklist for a task of many steps. Send the whole list each time, together with your next call.";
        ToolSpec::new("plan", description, json!({"plan": {"type": "array", "items": item}}), &["plan"])
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { plan } = super::arguments::parse(&self.spec(), arguments)?;
        let done = plan.iter().filter(|item| item.status == Status::Completed).count();
        let first = |status| plan.iter().find(|item| item.status == status);
        let next =
            first(Status::InProgress).or(first(Status::Pending)).map(|item| format!(" Now: {}", item.step));
        Ok(Output::text(format!("{done} of {} done.{}", plan.len(), next.unwrap_or_default())))
    }
}
