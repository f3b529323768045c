//! The picture of a script, which has no fixed shape.

use std::sync::Arc;
use std::time::Duration;

use bogie_harness::Flows;
use bogie_rail::{Event, FlowEvent};
use bogie_swarm_flow::{Outline, Rehearsal};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::desk::Desk;
use super::failure::Result;

const STEPS_DRAWN: usize = 60;
const TO_REHEARSE: Duration = Duration::from_secs(5);

/// One way through the script `name`: the steps that it takes when each of them succeeds.
pub fn rehearse(desk: &Desk, name: &str) -> Result<Vec<Outline>> {
    let path = Arc::new(Mutex::new(Path::default()));
    let watched = path.clone();
    let host = Rehearsal::default().overlapping().watched(move |event| watched.lock().apply(event));
    let (flows, task) = (Flows::new(&desk.home, &desk.place())?, ["a task".to_owned()]);
    // However it ends, the steps up to there are worth drawing.
    let _ending = Handle::current()
        .block_on(async { tokio::time::timeout(TO_REHEARSE, flows.rehearse(name, &task, host)).await });
    Ok(std::mem::take(&mut path.lock().nodes))
}

/// The steps of a rehearsal. Each is taken to follow from those that ended just before it began.
#[derive(Default)]
struct Path {
    nodes: Vec<Outline>,
    steps: Vec<String>,
    just_ended: Vec<usize>,
    is_starting: bool,
}

impl Path {
    fn apply(&mut self, event: &Event) {
        match event {
            Event::Flow(FlowEvent::Started { step, kind, label, phase })
                if self.nodes.len() < STEPS_DRAWN =>
            {
                let mut node = Outline::default();
                // A merge is labelled with a worktree's name, which a real run would not repeat.
                let label = if kind == "merge" { kind } else { label };
                (node.name, node.kind, node.needs) = (label.clone(), kind.clone(), self.just_ended.clone());
                node.remarks.extend((!phase.is_empty() && phase != label).then(|| phase.clone()));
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
