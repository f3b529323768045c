//! The `flow` tool: a model starts graphs that work beside it, and hears when they end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bogie_rail::{
    Advice, Effect, Ending, Limit, Output, Rail, RailResult, Status, Tool, ToolError, ToolSpec, View,
    async_trait, clip,
};
use bogie_swarm_flow::Flow;
use futures_util::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Site;
use super::progress::short_hash;
use crate::child::Parent;
use crate::flow::{self, Background};
use crate::setup::Setup;

const AT_ONCE: usize = 4;
const GRAPH_BYTES: usize = 64 * 1024;
const RESULT_BYTES: usize = 12 * 1024;

#[derive(Clone)]
pub(super) struct Flows {
    site: Arc<Site>,
    /// A stack that is only described has none.
    parent: Option<Arc<Parent>>,
    offered: bool,
    /// The flows whose ending the model has not heard, each with its graph.
    open: Arc<Mutex<BTreeMap<String, (String, Background)>>>,
}

#[derive(Deserialize)]
struct Arguments {
    action: Action,
    graph: Option<Value>,
    id: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Action {
    Check,
    Start,
    Status,
    Stop,
}

impl Flows {
    pub fn new(site: Arc<Site>, parent: Option<Arc<Parent>>, offered: bool) -> Self {
        Self { site, parent, offered, open: Arc::default() }
    }

    fn open(&self) -> MutexGuard<'_, BTreeMap<String, (String, Background)>> {
        self.open.lock()
    }

    fn running(&self) -> Vec<Background> {
        self.open().values().map(|(_, flow)| flow.clone()).collect()
    }

    /// Has the graphs of the open flows kept, so that a later process goes on with them.
    fn remember(&self, advice: Advice) -> Advice {
        self.site.background.store(self.open().len(), Ordering::SeqCst);
        advice.remember(
            self.open()
                .iter()
                .map(|(id, (graph, _))| (id.clone(), graph.clone().into()))
                .collect::<serde_json::Map<_, _>>(),
        )
    }

    async fn checked(&self, graph: &str) -> Result<(&Arc<Parent>, Flow), ToolError> {
        let parent = self.parent.as_ref().ok_or("there is no model")?;
        if graph.len() > GRAPH_BYTES {
            return Err(format!("a graph may be at most {} KiB", GRAPH_BYTES >> 10).into());
        }
        let mut flow = Flow::parse(&self.site.workspace().join("graph.yaml"), graph).await?;
        flow.source = "graph".into();
        flow::check(&Setup { descent: parent.setup.descent.deeper(), ..parent.setup.clone() }, &flow).await?;
        if flow.has_gate() {
            Err("nobody can answer a gate in your graph; leave it out".into())
        } else {
            Ok((parent, flow))
        }
    }

    async fn start(&self, id: String, graph: String) -> Result<(), ToolError> {
        let (parent, flow) = self.checked(&graph).await?;
        if self.open().len() >= AT_ONCE {
            return Err(format!("{AT_ONCE} flows are running already; wait for one, or stop it").into());
        }
        self.open().entry(id.clone()).or_insert_with(|| (graph, Background::start(parent.clone(), id, flow)));
        self.site.background.store(self.open().len(), Ordering::SeqCst);
        Ok(())
    }
}

#[async_trait]
impl Rail for Flows {
    fn name(&self) -> &str {
        "flows"
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        Vec::from_iter(self.offered.then(|| Arc::new(self.clone()) as Arc<dyn Tool>))
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        // A session's next question is another agent, whose folder has none of these flows.
        let is_ours = |id: &str| self.parent.as_ref().is_some_and(|parent| parent.folder_of(id).exists());
        for (id, graph) in agent.memo::<BTreeMap<String, String>>().unwrap_or_default() {
            if is_ours(&id) {
                self.start(id, graph).await?;
            }
        }
        Ok(Advice::none())
    }

    async fn after_tool(&self, _agent: &View<'_>, call: &bogie_rail::Call, _output: &Output) -> RailResult {
        Ok(if call.name == "flow" { self.remember(Advice::none()) } else { Advice::none() })
    }

    async fn before_model(&self, _agent: &View<'_>) -> RailResult {
        // What the checkpoint before this hook has not seen, the next one will.
        self.site.background.store(self.open().len(), Ordering::SeqCst);
        let ended: Vec<_> = self
            .open()
            .iter()
            .filter_map(|(id, (_, flow))| Some((id.clone(), flow.ending().now_or_never()?)))
            .collect();
        let mut advice = Advice::none();
        for (id, ending) in ended {
            if matches!(ending.limit, Some(Limit::Tokens | Limit::Cost)) {
                return Ok(advice.end(ending));
            }
            self.open().remove(&id);
            let said = ending.result.or(ending.reason).unwrap_or_default();
            advice = self.remember(advice.note(format!(
                "The flow {id} ended {}:\n{}",
                ending.status.name(),
                clip(&said, RESULT_BYTES)
            )));
            self.site.background.fetch_add(1, Ordering::SeqCst);
        }
        Ok(advice)
    }

    async fn on_answer(&self, _agent: &View<'_>, _answer: &str) -> RailResult {
        let running = self.running();
        if running.is_empty() {
            return Ok(Advice::none());
        }
        futures_util::future::select_all(running.iter().map(Background::ending)).await;
        Ok(Advice::none().note("Your answer was held back until a flow had ended."))
    }

    async fn after_run(&self, _agent: &View<'_>, ending: &Ending) -> RailResult {
        let running = self.running();
        running.iter().for_each(Background::stop);
        futures_util::future::join_all(running.iter().map(Background::ending)).await;
        // They stay in the memo, and a question that is declined at once starts them again.
        if ending.status == Status::Waiting {
            self.open().clear();
        }
        Ok(Advice::none())
    }
}

#[async_trait]
impl Tool for Flows {
    fn spec(&self) -> ToolSpec {
        let properties = json!({
            "action": {"type": "string", "enum": ["check", "start", "status", "stop"]},
            "graph": {"type": "object", "description": "Or its text"},
            "id": {"type": "string"},
        });
        ToolSpec::new("flow", include_str!("flows.md"), properties, &["action"])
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
        let Arguments { action, graph, id } = super::arguments::parse(&self.spec(), arguments)?;
        if matches!(action, Action::Check | Action::Start) {
            let graph = graph.ok_or("`graph` is missing")?;
            let graph = graph.as_str().map_or_else(|| graph.to_string(), Into::into);
            if action == Action::Check {
                return self.checked(&graph).await.map(|_| Output::text("The graph has no problem."));
            }
            let turn = self.parent.as_ref().map_or(0, |parent| parent.meter.journal.state().turns());
            let id = format!("flow-{turn}-{:.4}", short_hash(&graph));
            return self
                .start(id.clone(), graph)
                .await
                .map(|()| Output::text(format!("Started {id}. You will be told when it ends.")));
        }
        let found = id.as_ref().and_then(|id| Some(self.open().get(id)?.1.clone()));
        let flow = found.ok_or_else(|| {
            format!(
                "`id` must be that of a flow that is running: {:?}",
                self.open().keys().collect::<Vec<_>>()
            )
        })?;
        if action == Action::Stop {
            flow.stop();
            flow.ending().await;
        }
        Ok(Output::text(flow.status()?))
    }
}
