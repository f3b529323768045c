//! The `task` tool: a subagent with a context of its own.

use std::collections::HashSet;
use std::sync::Arc;

use bogie_rail::{
    Advice, Call, Effect, Ending, Limit, Output, Rail, RailResult, Role, Status, Tool, ToolError, ToolSpec,
    View, async_trait, clip,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::progress::short_hash;
use crate::child::{Child, Kind, Parent};
use crate::journal;

const MOST_TURNS: u64 = 200;
const ANSWER_BYTES: usize = 16 * 1024;

#[derive(Clone)]
pub(super) struct Task {
    /// A stack that is only described has none.
    parent: Option<Arc<Parent>>,
    offered: bool,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    /// The children that this process has started, so that equal calls get one each.
    named: HashSet<String>,
    /// The limit of the run's that has stopped one.
    spent: Option<Ending>,
}

#[derive(Deserialize)]
struct Arguments {
    prompt: String,
    role: Option<String>,
}

impl Task {
    pub fn new(parent: Option<Arc<Parent>>, offered: bool) -> Self {
        Self { parent, offered, shared: Arc::default() }
    }

    fn role(&self, name: Option<&str>) -> Result<(&Parent, Role), ToolError> {
        let parent = self.parent.as_deref().ok_or("there is no model")?;
        Ok((parent, parent.setup.family.role(&parent.setup.home, name.unwrap_or("coder"))?))
    }

    /// The child of this turn for these inputs, or else an earlier one that was stopped before it could end.
    fn name(&self, parent: &Parent, inputs: &str) -> String {
        let (stem, turn) = (format!("task-{}-", short_hash(inputs)), parent.meter.journal.state().turns());
        let named = &mut self.shared.lock().named;
        let was_stopped = |name: &String| {
            let last =
                journal::read(&parent.folder_of(name)).ok().and_then(|mut contents| contents.records.pop());
            last.is_some_and(|last| match last.event {
                bogie_rail::Event::Ended(ending) => matches!(ending.limit, Some(Limit::Tokens | Limit::Cost)),
                _ => true,
            })
        };
        let earlier = std::fs::read_dir(parent.folder_of("")).into_iter().flatten().flatten();
        let mut earlier = earlier
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| name.starts_with(&stem));
        let own = (0..)
            .map(|number| format!("{stem}{turn}-{number}"))
            .find(|name| !named.contains(name))
            .unwrap_or_default();
        let name = if parent.folder_of(&own).exists() {
            own
        } else {
            earlier.find(|name| !named.contains(name) && was_stopped(name)).unwrap_or(own)
        };
        named.insert(name.clone());
        name
    }
}

#[async_trait]
impl Rail for Task {
    fn name(&self) -> &str {
        "task"
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        Vec::from_iter(self.offered.then(|| Arc::new(self.clone()) as Arc<dyn Tool>))
    }

    async fn after_tool(&self, _agent: &View<'_>, call: &Call, output: &Output) -> RailResult {
        // The parent's next prompt may be small enough to fit, but its answer would rest on work that was cut off.
        let spent = &self.shared.lock().spent;
        Ok(spent
            .clone()
            .filter(|_| call.name == "task" && output.error)
            .into_iter()
            .fold(Advice::none(), Advice::end))
    }
}

#[async_trait]
impl Tool for Task {
    fn spec(&self) -> ToolSpec {
        let description = "Give a part of the work to a subagent, which sees only your prompt and returns its answer. \
                           Read-only ones in one reply run at once.";
        let role = json!({"type": "string", "description": "coder (default), tester, or read-only: explorer, planner, reviewer"});
        ToolSpec::new("task", description, json!({"prompt": {"type": "string"}, "role": role}), &["prompt"])
    }

    fn effect(&self) -> Effect {
        Effect::Execute
    }

    fn effect_of(&self, arguments: &Value) -> Effect {
        let confined = |parent: &Parent| parent.setup.config.settings.sandbox.enabled != Some(false);
        match self.role(arguments["role"].as_str()) {
            Ok((parent, role)) if !role.gate.write && confined(parent) => Effect::Read,
            _ => Effect::Execute,
        }
    }

    fn resumes(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { prompt, role } = super::arguments::parse(&self.spec(), arguments)?;
        if prompt.trim().is_empty() {
            return Err("`prompt` is empty".into());
        }
        let (parent, role) = self.role(role.as_deref())?;
        let mut child =
            Child::new(self.name(parent, &format!("{} {prompt}", role.name)), Kind::Subagent, role, prompt);
        child.settings.max_turns = Some(MOST_TURNS);
        let (ending, _) = parent.run(child).await?;
        let reason = ending.reason.clone().unwrap_or_default();
        match (ending.status, ending.limit) {
            (Status::Complete, _) => Ok(Output::text(clip(&ending.result.unwrap_or_default(), ANSWER_BYTES))),
            (_, Some(Limit::Tokens | Limit::Cost)) => {
                self.shared.lock().spent = Some(ending);
                Err(format!("the subagent was stopped: {reason}. The same call takes it up again.").into())
            }
            (_, Some(Limit::Turns)) => {
                Err(format!("the subagent did not finish in {MOST_TURNS} turns").into())
            }
            (status, _) => Err(format!("the subagent ended {}: {reason}", status.name()).into()),
        }
    }
}
