//! A flow that a model has started. It has a journal of its own, and works while the agent that started it goes on.

use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{AgentKind, BackgroundFlow, Ending, Event, FlowEvent, RailResult, async_trait};
use bogie_swarm_flow::Flow;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::AgentConfig;
use super::child_flow::ChildFlow;
use super::parent::ParentAgent;
use crate::error::{Error, Result, blocking};
use crate::flow::FlowInvocation;
use crate::journal;

const GRAPH_BYTES: usize = 64 * 1024;
const STEPS_LISTED: usize = 40;

/// Tracks whether an agent's background flows are running, or were until lately.
#[derive(Default)]
pub(super) struct BackgroundActivity(Mutex<Activity>);

#[derive(Default)]
struct Activity {
    running: usize,
    /// The agent's turn count when one of its flows last ended.
    last_end: Option<u64>,
}

impl BackgroundActivity {
    /// Whether a flow may have changed files since the checkpoint of the turn before `turn`.
    pub fn may_have_written(&self, turn: u64) -> bool {
        let activity = self.0.lock();
        activity.running > 0 || activity.last_end.is_some_and(|end| turn <= end + 1)
    }
}

fn flow_config(parent: &ParentAgent) -> AgentConfig {
    let mut config = parent.child_config(AgentKind::Flow);
    config.nesting = config.nesting.deeper();
    config
}

/// Parses and checks a graph that the model of `parent` wrote.
pub(super) async fn read_graph(parent: &ParentAgent, graph: &str) -> RailResult<Flow> {
    if graph.len() > GRAPH_BYTES {
        return Err(format!("a graph may be at most {} KiB", GRAPH_BYTES >> 10).into());
    }
    let mut flow = Flow::parse(&parent.config.workspace.join("graph.yaml"), graph).await?;
    flow.source = "graph".into();
    flow_config(parent).check_flow(&flow).await?;
    if flow.has_gate() {
        return Err("nobody can answer a gate in your graph; leave it out".into());
    }
    Ok(flow)
}

/// Starts the flow `name`, or goes on with it.
pub(super) fn start(parent: Arc<ParentAgent>, name: String, flow: Flow) -> impl BackgroundFlow {
    let stop = CancellationToken::new();
    let folder = journal::child_folder(&parent.folder, &name);
    parent.background.0.lock().running += 1;
    let stopped = stop.clone();
    let task = tokio::spawn(async move {
        let ending = run(&parent, &name, flow, stopped).await;
        let turn = parent.client.journal.state().turns();
        let mut activity = parent.background.0.lock();
        activity.running -= 1;
        activity.last_end = Some(turn);
        ending
    });
    let ending = task.map(|ended| ended.map_err(Error::failed).flatten().unwrap_or_else(Ending::failed));
    RunningFlow { ending: ending.boxed().shared(), stop, folder }
}

async fn run(parent: &ParentAgent, name: &str, flow: Flow, stop: CancellationToken) -> Result<Ending> {
    let args = flow.accept(serde_json::json!({})).map_err(Error::refused)?;
    let invocation = FlowInvocation { flow, args, seed: 0 };
    let (config, access) = (flow_config(parent), parent.client.access.clone());
    let stop = stop.cancelled().map(|()| Ending::cancelled("it was stopped"));
    let flow = ChildFlow { name, config, access, invocation, turns_left: None };
    Ok(flow.run(parent, |_| Vec::new(), stop).await?.0)
}

struct RunningFlow {
    ending: Shared<BoxFuture<'static, Ending>>,
    stop: CancellationToken,
    folder: PathBuf,
}

struct StepLine {
    step: String,
    label: String,
    state: String,
}

#[async_trait]
impl BackgroundFlow for RunningFlow {
    async fn ending(&self) -> Ending {
        self.ending.clone().await
    }

    fn stop(&self) {
        self.stop.cancel();
    }

    async fn status(&self) -> RailResult<String> {
        let folder = self.folder.clone();
        let mut lines = Vec::<StepLine>::new();
        for record in blocking(move || journal::read_if_any(&folder)).await? {
            match record.event {
                Event::Flow(FlowEvent::Started { step, label, .. })
                    if lines.iter().all(|line| line.step != step) =>
                {
                    lines.push(StepLine { step, label, state: "not finished".into() });
                }
                Event::Flow(FlowEvent::Ended { step, outcome, .. }) => {
                    if let Some(line) = lines.iter_mut().find(|line| line.step == step) {
                        line.state = outcome["reason"]
                            .as_str()
                            .map_or("done".into(), |reason| format!("failed: {reason:.200}"));
                    }
                }
                _ => {}
            }
        }
        let latest = &lines[lines.len().saturating_sub(STEPS_LISTED)..];
        let latest: String = latest.iter().map(|line| format!("\n{}: {}", line.label, line.state)).collect();
        let state = self.ending.clone().now_or_never().map_or("running", |ending| ending.status.name());
        Ok(format!("The flow is {state}.{latest}"))
    }
}

impl Drop for RunningFlow {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
