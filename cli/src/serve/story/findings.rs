//! What language servers and policies said, gathered from a run and every agent below it.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Call, Ruling, Said, Story};

/// Where something was said.
#[derive(Serialize, ToSchema)]
pub struct Origin {
    /// The address of the run or agent.
    pub run: String,
    /// The agent's name for people, which is empty for the run itself.
    pub agent: String,
    pub turn: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Diagnostics {
    #[serde(flatten)]
    pub origin: Origin,
    pub text: String,
}

#[derive(Serialize, ToSchema)]
pub struct Ruled {
    #[serde(flatten)]
    pub origin: Origin,
    #[serde(flatten)]
    pub ruling: Ruling,
    /// The agent's call, without its result.
    pub request: Option<Call>,
    /// The label of a flow's own command.
    pub step: Option<String>,
}

impl Story {
    pub fn diagnostics(&mut self) -> Vec<Diagnostics> {
        let mut found = Vec::new();
        for (agent, story) in self.family() {
            found.extend(story.transcript.entries.iter().filter_map(|entry| match &entry.said {
                Said::Note { rail, text } if rail == "diagnostics" => {
                    Some(Diagnostics { origin: story.origin(&agent, entry.turn), text: text.clone() })
                }
                _ => None,
            }));
        }
        found
    }

    pub fn rulings(&mut self) -> Vec<Ruled> {
        let request = |call: &Call| {
            let (id, name, arguments) = (call.id.clone(), call.name.clone(), call.arguments.clone());
            Call { id, name, arguments, ..Call::default() }
        };
        let mut found = Vec::new();
        for (agent, story @ Self { transcript, steps, .. }) in self.family() {
            found.extend(transcript.rulings.iter().map(|ruling| Ruled {
                origin: story.origin(&agent, ruling.entry.map_or(0, |index| transcript.entries[index].turn)),
                ruling: ruling.clone(),
                request: ruling.entry.and_then(|index| transcript.call(index)).map(request),
                step: steps.get(&ruling.call).map(|step| step.label.clone()),
            }));
        }
        found
    }

    fn origin(&self, agent: &str, turn: u64) -> Origin {
        Origin { run: self.address.clone(), agent: agent.into(), turn }
    }
}
