//! Finds a graph to draw for a script flow, which has no fixed shape, by running it against scripted agents.

use std::sync::Arc;
use std::time::Duration;

use bogie_harness::Flows;
use bogie_rail::{Event, FlowEvent};
use bogie_swarm_flow::{NodeOutline, Rehearsal};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::error::Result;
use super::state::AppState;

const MAX_STEPS: usize = 60;
const REHEARSAL_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the steps that the script `name` takes when each of them succeeds.
pub fn rehearse(app: &AppState, name: &str) -> Result<Vec<NodeOutline>> {
    let trace = Arc::new(Mutex::new(RehearsalTrace::default()));
    let watched = trace.clone();
    let host = Rehearsal::default().overlapping().with_watcher(move |event| watched.lock().apply(event));
    let flows = Flows::new(&app.home, &app.launch())?;
    let task = ["a task".to_owned()];
    // Only log a failure or a timeout: the steps up to that point are still worth drawing.
    let ending = Handle::current()
        .block_on(async { tokio::time::timeout(REHEARSAL_TIMEOUT, flows.rehearse(name, &task, host)).await });
    match ending {
        Ok(Ok(_)) => {}
        Ok(Err(error)) => tracing::debug!(%error, flow = name, "the rehearsal failed"),
        Err(_) => tracing::debug!(flow = name, "the rehearsal timed out"),
    }
    Ok(std::mem::take(&mut trace.lock().nodes))
}

/// The steps of a rehearsal as a graph. Each step is assumed to depend on those that ended just before it
/// began.
#[derive(Default)]
struct RehearsalTrace {
    nodes: Vec<NodeOutline>,
    steps: Vec<String>,
    just_ended: Vec<usize>,
    is_starting: bool,
}

impl RehearsalTrace {
    fn apply(&mut self, event: &Event) {
        match event {
            Event::Flow(FlowEvent::Started { step, kind, label, phase }) if self.nodes.len() < MAX_STEPS => {
                let mut node = NodeOutline::default();
                // A merge's own label is a worktree's name, which would differ in a real run, so show only
                // its kind.
                let label = if kind == "merge" { kind } else { label };
                node.name = label.clone();
                node.kind = kind.clone();
                node.needs = self.just_ended.clone();
                if !phase.is_empty() && phase != label {
                    node.remarks.push(phase.clone());
                }
                self.nodes.push(node);
                self.steps.push(step.clone());
                self.is_starting = true;
            }
            Event::Flow(FlowEvent::Ended { step, .. }) => {
                if std::mem::take(&mut self.is_starting) {
                    self.just_ended.clear();
                }
                self.just_ended.extend(self.steps.iter().position(|known| known == step));
            }
            _ => {}
        }
    }
}
