//! A run in ATIF, Harbor's format for trajectories.

use std::path::Path;

use bogie_rail::{Block, Event, Message, Record, Reply, Usd};
use serde_json::{Value, json};

use crate::journal::Journal;

const SCHEMA: &str = "ATIF-v1.8";

/// The trajectory of the Bogie run in `folder`, with those of the agents that it started nested in it.
pub fn trajectory(folder: &Path) -> Value {
    let mut builder = TrajectoryBuilder::default();
    let journal = Journal::read(folder, |record| builder.add(record));
    let spend = journal.state.spend();
    let agents = journal.agents().into_iter().map(|agent| trajectory(&agent));
    let agents: Vec<_> = agents.filter(|agent| agent["steps"][0].is_object()).collect();
    let name = folder.file_name().map(|name| name.to_string_lossy());
    json!({
        "schema_version": SCHEMA,
        "session_id": name,
        "trajectory_id": name,
        "agent": {"name": "bogie", "version": env!("CARGO_PKG_VERSION"), "model_name": builder.model, "tool_definitions": builder.tools},
        "final_metrics": {
            "total_prompt_tokens": spend.usage.input_tokens,
            "total_completion_tokens": spend.usage.output_tokens,
            "total_cached_tokens": spend.usage.cached_tokens,
            "total_cost_usd": spend.cost(),
            "total_steps": builder.steps.len(),
        },
        "extra": {"ending": journal.state.ending(), "flow": journal.state.flow()},
        "steps": builder.steps,
        "subagent_trajectories": (!agents.is_empty()).then_some(agents),
    })
}

/// The trajectory of an agent that keeps no journal: what it was asked, and what it printed.
pub(crate) fn without_journal(agent: &str, task: &str, output: &str) -> Value {
    json!({
        "schema_version": SCHEMA,
        "agent": {"name": agent, "version": "unknown"},
        "steps": [{"step_id": 1, "source": "user", "message": task}, {"step_id": 2, "source": "agent", "message": output}],
    })
}

/// Folds a journal's records into the steps of a trajectory.
#[derive(Default)]
struct TrajectoryBuilder {
    steps: Vec<Value>,
    /// The index in `steps` of the last reply.
    last_reply: usize,
    model: Value,
    tools: Vec<Value>,
}

impl TrajectoryBuilder {
    fn add(&mut self, record: &Record) {
        let mut step = match &record.event {
            Event::Opened { settings, .. } => {
                self.model = settings["model"].clone();
                return;
            }
            Event::Prefix(prefix) => {
                self.tools =
                    prefix.tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect();
                json!({"source": "system", "message": prefix.system})
            }
            Event::User { text, .. } => json!({"source": "user", "message": text}),
            Event::Note { rail, text } => {
                json!({"source": "system", "message": format!("{}{text}", Message::NOTE_MARK), "extra": {"rail": rail}})
            }
            Event::Rewritten { rail, .. } => {
                json!({"source": "system", "message": "The context was shortened.", "extra": {"rail": rail}})
            }
            Event::Replied { reply, cost_usd, .. } => {
                self.last_reply = self.steps.len();
                self.reply(reply, *cost_usd)
            }
            Event::Consulted { reply, cost_usd, .. } => {
                let mut step = self.reply(reply, *cost_usd);
                step["extra"] = json!({"aside": true});
                step
            }
            Event::CallEnded { call, output } => {
                let results = self
                    .steps
                    .get_mut(self.last_reply)
                    .and_then(|step| step.pointer_mut("/observation/results")?.as_array_mut());
                if let Some(results) = results {
                    results.push(json!({"source_call_id": call, "content": output.text}));
                }
                return;
            }
            _ => return,
        };
        step["step_id"] = (self.steps.len() + 1).into();
        step["timestamp"] = humantime::format_rfc3339_millis(Record::time(record.at)).to_string().into();
        self.steps.push(step);
    }

    fn reply(&self, reply: &Reply, cost: Option<Usd>) -> Value {
        let calls = Block::calls(&reply.blocks).map(|call| {
            let arguments = call.parsed().map_or_else(|_| json!({"unparsed": call.arguments}), Value::Object);
            json!({"tool_call_id": call.id, "function_name": call.name, "arguments": arguments})
        });
        let calls = Some(calls.collect::<Vec<_>>()).filter(|calls| !calls.is_empty());
        json!({
            "source": "agent",
            "model_name": self.model,
            "message": Block::words(&reply.blocks),
            "observation": calls.as_ref().map(|_| json!({"results": []})),
            "tool_calls": calls,
            "metrics": reply.usage.map(|usage| json!({
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "cached_tokens": usage.cached_tokens,
                "cost_usd": cost,
            })),
        })
    }
}
