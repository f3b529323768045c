//! Passes a child's spend, progress and warnings up to its parent's journal.

use bogie_rail::{AgentKind, Block, Event, FlowEvent};

use super::AgentConfig;
use super::parent::ParentAgent;
use crate::error::LogFailure;
use crate::journal::{self, Observer};

impl ParentAgent {
    /// The observer of the child `name`. It copies the child's spend to this agent's journal before each request is
    /// sent, so that a crash loses none of it.
    pub fn mirror(&self, name: &str, child: &AgentConfig, inherited_turns: u64) -> Observer {
        let journal = self.client.journal.clone();
        let shared = self.config.shared.clone();
        let agent = name.to_owned();
        let is_step = child.kind == AgentKind::Step;
        let label =
            if child.kind == AgentKind::Flow { agent.clone() } else { child.config.role.name.clone() };
        let mirror: Observer = Box::new(move |record, state| {
            for text in progress_lines(&record.event) {
                journal.show(match is_step {
                    true => Event::Flow(FlowEvent::Doing { step: agent.clone(), text }),
                    false => Event::Progress { text: format!("{label}: {text}") },
                });
            }
            let event = match &record.event {
                Event::Warning { text } if shared.mark_warned(text) => {
                    Event::Warning { text: format!("{label}: {text}") }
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
fn progress_lines(event: &Event) -> Vec<String> {
    match event {
        Event::Replied { reply, .. } => {
            Block::calls(&reply.blocks).map(|call| format!("{} {:.200}", call.name, call.subject())).collect()
        }
        Event::RequestFailed { reason, retry_in_ms: Some(_), .. } => vec![format!("retrying: {reason}")],
        Event::Progress { text } | Event::Flow(FlowEvent::Started { label: text, .. }) => vec![text.clone()],
        _ => Vec::new(),
    }
}
