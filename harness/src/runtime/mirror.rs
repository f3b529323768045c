//! Passes a child's spend, progress, pauses and warnings up to its parent's journal.

use std::sync::Arc;

use bogie_rail::{AgentKind, Block, Event, FlowEvent};
use parking_lot::Mutex;

use super::AgentConfig;
use super::parent::ParentAgent;
use crate::error::LogFailure;
use crate::journal::{self, Journal, Observer};

/// Pauses that end within this time of each other are shown as one.
const SIMILAR_WAIT_MS: u64 = 300_000;

/// Shows an agent as paused for as long as any of its children holds this.
pub(super) struct MirroredPause(Arc<Journal>);

impl Drop for MirroredPause {
    fn drop(&mut self) {
        if self.0.state().pause().is_some() {
            self.0.append(Event::Unpaused).or_log("to record the end of a pause");
        }
    }
}

impl ParentAgent {
    /// The observer of the child `name`. It copies the child's spend to this agent's journal before each request is
    /// sent, so that a crash loses none of it.
    pub fn mirror(&self, name: &str, child: &AgentConfig, inherited_turns: u64) -> Observer {
        let journal = self.client.journal.clone();
        let shared = self.config.shared.clone();
        let agent = name.to_owned();
        let is_models_flow = child.kind == AgentKind::Flow && child.nesting.is_delegated();
        let is_step = matches!(child.kind, AgentKind::Step | AgentKind::Flow) && !is_models_flow;
        let label = if is_models_flow { agent.clone() } else { child.config.role.name.clone() };
        let shared_pause = self.pause.clone();
        let held_pause = Mutex::new(None);
        let mirror: Observer = Box::new(move |record, state| {
            if state.pause().is_none() {
                *held_pause.lock() = None;
            }
            for text in progress_lines(&record.event, state.pause().is_some()) {
                journal.show(match is_step {
                    true => Event::Flow(FlowEvent::Doing { step: agent.clone(), text }),
                    false => Event::Progress { text: format!("{label}: {text}") },
                });
            }
            let event = match &record.event {
                Event::Warning { text } if shared.mark_warned(text) => {
                    Event::Warning { text: format!("{label}: {text}") }
                }
                Event::Paused(pause) => {
                    let mut shared_pause = shared_pause.lock();
                    let held =
                        shared_pause.upgrade().unwrap_or_else(|| Arc::new(MirroredPause(journal.clone())));
                    *shared_pause = Arc::downgrade(&held);
                    *held_pause.lock() = Some(held);
                    // Of many children that wait, one at a time speaks for all, unless another must wait much longer.
                    let is_covered = |until: u64| until > record.at && pause.until < until + SIMILAR_WAIT_MS;
                    if journal.state().pause().is_some_and(|shown| is_covered(shown.until)) {
                        return;
                    }
                    Event::Paused(pause.clone())
                }
                Event::Ended(_) if journal.state().delegated(&agent) == state.spend() => return,
                Event::Requested { .. }
                | Event::Replied { .. }
                | Event::Consulted { .. }
                | Event::RequestFailed { .. }
                | Event::Delegated { .. }
                | Event::Ended(_) => Event::Delegated {
                    agent: agent.clone(),
                    spend: state.spend(),
                    turns: state.turns() - inherited_turns,
                },
                _ => return,
            };
            // A disk that fails here fails the parent's next record too, which ends the run.
            journal.append(event).or_log("to copy a child's record to its parent");
        });
        self.traced(name, mirror)
    }

    /// `observer`, which also makes spans of the records of the child `name` if the run is traced.
    pub fn traced(&self, name: &str, observer: Observer) -> Observer {
        self.config.shared.trace.follow(
            &journal::child_folder(&self.folder, name),
            Some(&self.folder),
            observer,
        )
    }
}

/// What the user is shown of a child's event.
fn progress_lines(event: &Event, is_paused: bool) -> Vec<String> {
    match event {
        Event::Replied { reply, .. } => {
            Block::calls(&reply.blocks).map(|call| format!("{} {:.200}", call.name, call.subject())).collect()
        }
        Event::RequestFailed { reason, retry_in_ms: Some(_), .. } if !is_paused => {
            vec![format!("retrying: {reason}")]
        }
        Event::Progress { text } | Event::Flow(FlowEvent::Started { label: text, .. }) => vec![text.clone()],
        _ => Vec::new(),
    }
}
