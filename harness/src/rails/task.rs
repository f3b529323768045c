//! The `task` tool: a subagent with a context of its own.

use std::collections::HashSet;
use std::sync::Arc;

use bogie_rail::{
    Advice, AgentSpawner, Call, ChildAgent, ChildRecord, Effect, Ending, Limit, Output, Rail, RailFactory,
    RailInfo, RailResult, Role, Status, Tool, ToolError, ToolSpec, Verdict, View, async_trait, clip,
    short_hash,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const NAME: &str = "task";
const DESCRIPTION: &str = "Give a part of the work to a subagent, which sees only your prompt and returns its answer. \
                           Read-only ones in one reply run at once.";
/// How much of a role's description the model is shown. The rest is most often examples.
const ROLE_CHARACTERS: usize = 240;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The most turns that one subagent may take.
    #[schemars(range(min = 1))]
    turns: u64,
    /// The most bytes of a subagent's answer that its parent gets.
    #[schemars(range(min = 64, max = 131_072))]
    answer_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { turns: 200, answer_bytes: 16 * 1024 }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Lets the model delegate to subagents.").usual().tool(NAME, DESCRIPTION).factory(
        |options, context| {
            let has_tool = context.agent.role.gate.admits(NAME, Effect::Execute);
            Ok(Task {
                options,
                agents: context.agents.clone(),
                may_delegate: context.agent.may_delegate,
                is_confined: context.environment.sandbox().enforced,
                imported_roles: if has_tool { context.agent.setting("imported_agents")? } else { Vec::new() },
                shared: Arc::default(),
            })
        },
    )
}

/// The rail and its tool.
#[derive(Clone)]
struct Task {
    options: Options,
    agents: Arc<dyn AgentSpawner>,
    may_delegate: bool,
    is_confined: bool,
    /// The name and description of each of Claude Code's agents.
    imported_roles: Vec<(String, String)>,
    shared: Arc<Mutex<SharedWithTool>>,
}

/// What the rail's hooks and its tool tell each other.
#[derive(Default)]
struct SharedWithTool {
    /// The turn of the calls that are about to run, which is part of a new subagent's name.
    turn: u64,
    /// The subagents that this process has started, so that equal calls get one each.
    started: HashSet<String>,
    /// The ending of a subagent that the run's budget or a provider stopped.
    suspension: Option<Ending>,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    prompt: String,
    /// coder (default), tester, or read-only: explorer, planner, reviewer
    role: Option<String>,
}

impl Task {
    fn role(&self, name: Option<&str>) -> RailResult<Role> {
        self.agents.role(name.unwrap_or("coder"))
    }

    /// Names the subagent for these inputs. It is this turn's own if that has begun, or else an earlier one that was
    /// stopped before it could end, or else a new one.
    async fn child_name(&self, inputs: &str) -> RailResult<String> {
        let stem = format!("task-{}-", short_hash(inputs));
        let earlier = self.agents.children(&stem).await?;
        let SharedWithTool { turn, started, .. } = &mut *self.shared.lock();
        let mut numbered = (0..).map(|number| format!("{stem}{turn}-{number}"));
        let own = numbered.find(|name| !started.contains(name)).unwrap_or_default();
        let was_stopped = |child: &&ChildRecord| {
            !started.contains(&child.name) && child.ending.as_ref().is_none_or(Ending::is_suspension)
        };
        let taken_up =
            earlier.iter().find(|child| child.name == own).or_else(|| earlier.iter().find(was_stopped));
        let name = taken_up.map_or(own, |child| child.name.clone());
        started.insert(name.clone());
        Ok(name)
    }
}

#[async_trait]
impl Rail for Task {
    fn name(&self) -> &str {
        NAME
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        if self.may_delegate { vec![Arc::new(self.clone())] } else { Vec::new() }
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        let line =
            |(name, description): &(String, String)| format!("\n- {name}: {description:.ROLE_CHARACTERS$}");
        let lines = String::from_iter(self.imported_roles.iter().map(line));
        Ok((self.may_delegate && !lines.is_empty()).then(|| format!("More roles for `{NAME}`:{lines}")))
    }

    async fn before_tool(&self, agent: &View<'_>, _call: &Call) -> RailResult<Verdict> {
        self.shared.lock().turn = agent.state.turns();
        Ok(Verdict::Pass)
    }

    async fn after_tool(&self, _agent: &View<'_>, call: &Call, output: &Output) -> RailResult {
        // The parent's next prompt may be small enough to fit, but its answer would rest on work that was cut off.
        Ok(match self.shared.lock().suspension.clone() {
            Some(ending) if call.name == NAME && output.error => Advice::none().end(ending),
            _ => Advice::none(),
        })
    }
}

#[async_trait]
impl Tool for Task {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Arguments>(NAME, DESCRIPTION)
    }

    fn effect(&self) -> Effect {
        Effect::Execute
    }

    fn effect_of(&self, arguments: &Value) -> Effect {
        match self.role(arguments["role"].as_str()) {
            Ok(role) if !role.gate.write && self.is_confined => Effect::Read,
            _ => Effect::Execute,
        }
    }

    fn resumes(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { prompt, role } = self.spec().parse(arguments)?;
        if prompt.trim().is_empty() {
            return Err("`prompt` is empty".into());
        }
        let role = self.role(role.as_deref())?;
        let name = self.child_name(&format!("{} {prompt}", role.name)).await?;
        let mut child = ChildAgent::subagent(name, role, prompt);
        child.max_turns = Some(self.options.turns);
        let ending = self.agents.run(child).await?;
        let reason = ending.reason.clone().unwrap_or_default();
        match ending.status {
            Status::Complete => {
                Ok(Output::text(clip(&ending.result.unwrap_or_default(), self.options.answer_bytes)))
            }
            _ if ending.is_suspension() => {
                self.shared.lock().suspension = Some(ending);
                Err(format!("the subagent was stopped: {reason}. The same call takes it up again.").into())
            }
            _ if ending.limit == Some(Limit::Turns) => {
                Err(format!("the subagent did not finish in {} turns", self.options.turns).into())
            }
            status => Err(format!("the subagent ended {}: {reason}", status.name()).into()),
        }
    }
}
