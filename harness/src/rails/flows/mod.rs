//! The `flow` tool: a model starts graphs that work beside it, and is told when they end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bogie_rail::{
    Advice, AgentSpawner, BackgroundFlow, Call, Effect, Ending, Output, Rail, RailFactory, RailInfo,
    RailResult, Status, Tool, ToolError, ToolSpec, Verdict, View, async_trait, clip, short_hash,
};
use futures_util::FutureExt;
use futures_util::future::{join_all, select_all};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const NAME: &str = "flows";
const TOOL: &str = "flow";
const DESCRIPTION: &str = include_str!("flow.md");

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The most flows that one agent may have running at once.
    #[schemars(range(min = 1, max = 64))]
    max_running: usize,
    /// The most bytes of a flow's result that the model is told.
    #[schemars(range(min = 64, max = 16_000))]
    result_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { max_running: 4, result_bytes: 12 * 1024 }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let info = RailInfo::new(NAME, "Lets the model run graphs of agents in the background.");
    info.usual().tool(TOOL, DESCRIPTION).factory(|options, context| {
        Ok(Flows {
            options,
            agents: context.agents.clone(),
            may_delegate: context.agent.may_delegate,
            turn: Arc::default(),
            open: Arc::default(),
        })
    })
}

/// The rail and its tool. Its memo has the graph of each open flow, so that a later process goes on with them.
#[derive(Clone)]
struct Flows {
    options: Options,
    agents: Arc<dyn AgentSpawner>,
    may_delegate: bool,
    /// The turn of the call that is about to run, which is part of a new flow's id.
    turn: Arc<AtomicU64>,
    /// The flows whose ending the model has not been told, by id.
    open: Arc<Mutex<BTreeMap<String, OpenFlow>>>,
}

struct OpenFlow {
    graph: String,
    flow: Arc<dyn BackgroundFlow>,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    action: Action,
    /// Or its text
    #[schemars(with = "Option<Map<String, Value>>")]
    graph: Option<Value>,
    id: Option<String>,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Action {
    Check,
    Start,
    Status,
    Stop,
}

impl Flows {
    fn open_flows(&self) -> Vec<(String, Arc<dyn BackgroundFlow>)> {
        self.open.lock().iter().map(|(id, open)| (id.clone(), open.flow.clone())).collect()
    }

    fn remember(&self, advice: Advice) -> Advice {
        let graphs: Map<_, _> =
            self.open.lock().iter().map(|(id, open)| (id.clone(), open.graph.clone().into())).collect();
        advice.remember(graphs)
    }

    async fn start(&self, id: &str, graph: String) -> RailResult<()> {
        if !self.open.lock().contains_key(id) {
            let flow = self.agents.start_flow(id, &graph).await?;
            self.open.lock().insert(id.into(), OpenFlow { graph, flow });
        }
        Ok(())
    }
}

#[async_trait]
impl Rail for Flows {
    fn name(&self) -> &str {
        NAME
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        if self.may_delegate { vec![Arc::new(self.clone())] } else { Vec::new() }
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        // A fork, or a session's next question, is another agent and has none of these flows.
        if !agent.memo_is_inherited() {
            for (id, graph) in agent.memo::<BTreeMap<String, String>>().unwrap_or_default() {
                self.start(&id, graph).await?;
            }
        }
        Ok(Advice::none())
    }

    async fn before_tool(&self, agent: &View<'_>, _call: &Call) -> RailResult<Verdict> {
        self.turn.store(agent.state.turns(), Ordering::SeqCst);
        Ok(Verdict::Pass)
    }

    async fn after_tool(&self, _agent: &View<'_>, call: &Call, _output: &Output) -> RailResult {
        Ok(if call.name == TOOL { self.remember(Advice::none()) } else { Advice::none() })
    }

    async fn before_model(&self, _agent: &View<'_>) -> RailResult {
        let mut advice = Advice::none();
        for (id, flow) in self.open_flows() {
            let Some(ending) = flow.ending().now_or_never() else { continue };
            if ending.is_suspension() {
                return Ok(advice.end(ending));
            }
            self.open.lock().remove(&id);
            let result = ending.result.or(ending.reason).unwrap_or_default();
            let result = clip(&result, self.options.result_bytes);
            advice = self
                .remember(advice.note(format!("The flow {id} ended {}:\n{result}", ending.status.name())));
        }
        Ok(advice)
    }

    async fn on_answer(&self, _agent: &View<'_>, _answer: &str) -> RailResult {
        let open = self.open_flows();
        if open.is_empty() {
            return Ok(Advice::none());
        }
        select_all(open.iter().map(|(_, flow)| flow.ending())).await;
        Ok(Advice::none().note("Your answer was held back until a flow had ended."))
    }

    async fn after_run(&self, _agent: &View<'_>, ending: &Ending) -> RailResult {
        let open = self.open_flows();
        for (_, flow) in &open {
            flow.stop();
        }
        join_all(open.iter().map(|(_, flow)| flow.ending())).await;
        // The flows stay in the memo. If the question is declined at once, `before_run` starts them again.
        if ending.status == Status::Waiting {
            self.open.lock().clear();
        }
        Ok(Advice::none())
    }
}

#[async_trait]
impl Tool for Flows {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Arguments>(TOOL, DESCRIPTION)
    }

    fn effect(&self) -> Effect {
        Effect::Execute
    }

    fn on_demand(&self) -> bool {
        true
    }

    fn resumes(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { action, graph, id } = self.spec().parse(arguments)?;
        if matches!(action, Action::Check | Action::Start) {
            let graph = graph.ok_or("`graph` is missing")?;
            let graph = graph.as_str().map_or_else(|| graph.to_string(), Into::into);
            if action == Action::Check {
                self.agents.check_flow(&graph).await?;
                return Ok(Output::text("The graph has no problem."));
            }
            let most = self.options.max_running;
            if self.open.lock().len() >= most {
                return Err(format!("{most} flows are running already; wait for one, or stop it").into());
            }
            let id = format!("flow-{}-{:.4}", self.turn.load(Ordering::SeqCst), short_hash(&graph));
            self.start(&id, graph).await?;
            return Ok(Output::text(format!("Started {id}. You will be told when it ends.")));
        }
        let open = self.open_flows();
        let Some((_, flow)) = open.iter().find(|(open_id, _)| Some(open_id) == id.as_ref()) else {
            let ids: Vec<_> = open.iter().map(|(id, _)| id).collect();
            return Err(format!("`id` must be that of a flow that is running: {ids:?}").into());
        };
        if action == Action::Stop {
            flow.stop();
            flow.ending().await;
        }
        Ok(Output::text(flow.status().await?))
    }
}
