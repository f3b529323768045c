//! A run's transcript: its messages, notes and calls in order, with each call beside its result.

use bogie_rail::{Block, Decision, Event, FlowEvent, Image, Proof, Question, Record, Rewrite};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::render::events::PauseFilter;

#[derive(Clone, Serialize, ToSchema)]
pub struct TranscriptEntry {
    /// The entry's position in the transcript, from 0.
    pub index: usize,
    /// Milliseconds since 1970.
    pub at: u64,
    /// The number of the model's replies so far.
    pub turn: u64,
    #[serde(flatten)]
    pub kind: EntryKind,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum EntryKind {
    /// A person's message or answer.
    User {
        text: String,
    },
    /// The model's words, in Markdown.
    Reply {
        text: String,
    },
    /// The model's reasoning, where the provider shows it.
    Thought {
        text: String,
    },
    Call(Call),
    /// What a rail told the model.
    Note {
        rail: String,
        text: String,
    },
    /// What the checks and the judge found.
    Evaluated {
        #[schema(value_type = Vec<Object>)]
        proofs: Vec<Proof>,
    },
    /// A flow's question.
    Asked {
        text: String,
    },
    /// What a flow told the user.
    Logged {
        text: String,
    },
    Warning {
        text: String,
    },
    /// A resume, a fork, a compaction or a replay.
    Milestone {
        text: String,
    },
    Ended {
        status: String,
        reason: Option<String>,
    },
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// The arguments as the model wrote them, or as a rail rewrote them. They need not be JSON.
    pub arguments: String,
    /// The call's result, or null until the call has ended.
    pub output: Option<String>,
    #[schema(value_type = Vec<Object>)]
    pub images: Vec<Image>,
    pub error: bool,
    pub started: Option<u64>,
    pub ended: Option<u64>,
}

/// What a guard decided about a call.
#[derive(Clone, Serialize, ToSchema)]
pub struct PolicyDecision {
    pub at: u64,
    /// The index of the call's entry in the transcript, or null for a command that a flow ran itself.
    pub entry: Option<usize>,
    /// The call's id, or the step's.
    pub call: String,
    pub rail: String,
    /// `allow`, `ask` or `deny`.
    #[schema(value_type = String)]
    pub decision: Decision,
    pub rule: String,
}

#[derive(Default)]
pub struct Transcript {
    pub entries: Vec<TranscriptEntry>,
    pub decisions: Vec<PolicyDecision>,
    pub turns: u64,
    /// The index of the last call of `plan`.
    pub plan: Option<usize>,
    /// The id and index of each call of the last reply that has no result.
    open: Vec<(String, usize)>,
    /// Whether a process has opened the run before, so that another opening is a resume.
    was_opened: bool,
    pauses: PauseFilter,
}

impl Transcript {
    pub fn apply(&mut self, Record { at, event, .. }: &Record) {
        let at = *at;
        self.pauses.forget_after(event);
        let kind = match event {
            Event::Replied { reply, .. } => return self.reply(at, &reply.blocks),
            Event::CallStarted { call, name, arguments, .. } => {
                let Some(call) = self.open_call(call) else { return };
                call.name = name.clone();
                call.started = Some(at);
                if let Some(rewritten) = arguments {
                    call.arguments.clone_from(rewritten);
                }
                return;
            }
            Event::CallEnded { call: id, output } => {
                let Some(call) = self.open_call(id) else { return };
                call.output = Some(output.text.clone());
                call.images = output.images.clone();
                call.error = output.error;
                call.ended = Some(at);
                if let Some(index) = self.open.iter().position(|(open, _)| open == id) {
                    self.open.remove(index);
                }
                return;
            }
            Event::Decided { call, rail, decision, rule } => {
                let entry = self.index_of(call);
                let call = call.clone();
                let rail = rail.clone();
                let rule = rule.clone();
                // Guards see a call again once the user has answered, so skip an `ask` that is already
                // listed.
                let is_known = |known: &PolicyDecision| {
                    known.entry == entry && known.call == call && known.rail == rail && known.rule == rule
                };
                if *decision != Decision::Ask || !self.decisions.iter().rev().take(64).any(is_known) {
                    self.decisions.push(PolicyDecision { at, entry, call, rail, decision: *decision, rule });
                }
                return;
            }
            Event::Answered { allow, text } => {
                let asked =
                    self.decisions.iter().rfind(|decision| decision.decision == Decision::Ask).cloned();
                let decision = if *allow { Decision::Allow } else { Decision::Deny };
                let is_users = *allow || text != Question::NOBODY_ATTACHED;
                if let Some(asked) = asked {
                    self.decisions.push(PolicyDecision {
                        at,
                        rail: if is_users { "you" } else { "bogie" }.into(),
                        decision,
                        rule: text.clone(),
                        ..asked
                    });
                }
                match is_users {
                    true => EntryKind::User { text: text.clone() },
                    false => EntryKind::Warning {
                        text: format!("The call needs approval and was declined, because {text}."),
                    },
                }
            }
            Event::User { text, .. } => EntryKind::User { text: text.clone() },
            Event::Note { rail, text } => {
                EntryKind::Note { rail: rail.clone(), text: text.trim_start_matches("Diagnostics. ").into() }
            }
            Event::Attached { name, .. } => EntryKind::User { text: format!("With the picture {name}") },
            Event::Evaluated(evaluation) => EntryKind::Evaluated { proofs: evaluation.proofs.clone() },
            Event::Warning { text } => EntryKind::Warning { text: text.clone() },
            Event::Paused(pause) if self.pauses.is_news(pause) => {
                EntryKind::Warning { text: format!("Paused {}", crate::render::summary::pause_line(pause)) }
            }
            Event::Unpaused => milestone("The pause is over"),
            Event::RequestFailed { reason, retry_in_ms: Some(wait), .. }
                if self.pauses.shows_retry(*wait) =>
            {
                EntryKind::Warning { text: format!("Retrying in {:.1} s: {reason}", *wait as f64 / 1000.0) }
            }
            Event::Opened { .. } if self.was_opened => milestone("Resumed"),
            Event::Opened { .. } => {
                self.was_opened = true;
                return;
            }
            Event::Forked { from, turn } => milestone(format!("Goes on from turn {turn} of {from}")),
            Event::Rewritten { rewrite: Rewrite::Summary { text, .. }, .. } => {
                self.push(at, milestone("Earlier turns became a summary"));
                EntryKind::Note { rail: "summary".into(), text: text.clone() }
            }
            Event::Flow(FlowEvent::Replayed { steps }) => milestone(format!(
                "Replayed {} at no cost",
                crate::render::terminal::counted(steps.len(), "step")
            )),
            Event::Flow(FlowEvent::Asked { inquiry, .. }) => EntryKind::Asked { text: inquiry.text.clone() },
            Event::Flow(FlowEvent::Answered { value, .. }) => EntryKind::User { text: answer_text(value) },
            Event::Flow(FlowEvent::Logged { text }) => EntryKind::Logged { text: text.clone() },
            Event::Ended(ending) => {
                EntryKind::Ended { status: ending.status.name().into(), reason: ending.reason.clone() }
            }
            _ => return,
        };
        self.push(at, kind);
    }

    /// The entries that hold the words `typed`, in any case. Quotes around the words are taken as part of them, or if
    /// that finds nothing, as marking a phrase.
    pub fn search(&self, typed: &str) -> Vec<&TranscriptEntry> {
        let holding = |words: &str| Vec::from_iter(self.entries.iter().filter(|entry| entry.mentions(words)));
        let words = typed.trim().to_lowercase();
        match holding(&words) {
            found if found.is_empty() => holding(&search_phrase(&words)),
            found => found,
        }
    }

    /// Returns the call with this id, if it has no result yet.
    pub fn pending(&self, id: &str) -> Option<&Call> {
        self.call(self.index_of(id)?)
    }

    pub fn call(&self, index: usize) -> Option<&Call> {
        match &self.entries.get(index)?.kind {
            EntryKind::Call(call) => Some(call),
            _ => None,
        }
    }

    fn reply(&mut self, at: u64, blocks: &[Block]) {
        self.turns += 1;
        self.open.clear();
        for block in blocks {
            let kind = match block {
                Block::Text { text, .. } if !text.trim().is_empty() => {
                    EntryKind::Reply { text: text.clone() }
                }
                Block::Reasoning { data } => match reasoning_text(data).join("\n\n") {
                    text if text.trim().is_empty() => continue,
                    text => EntryKind::Thought { text },
                },
                Block::Call(bogie_rail::Call { id, name, arguments, .. }) => {
                    self.open.push((id.clone(), self.entries.len()));
                    if name == "plan" {
                        self.plan = Some(self.entries.len());
                    }
                    EntryKind::Call(Call {
                        id: id.clone(),
                        name: name.clone(),
                        arguments: arguments.clone(),
                        ..Call::default()
                    })
                }
                _ => continue,
            };
            self.push(at, kind);
        }
    }

    fn push(&mut self, at: u64, kind: EntryKind) {
        self.entries.push(TranscriptEntry { index: self.entries.len(), at, turn: self.turns, kind });
    }

    fn index_of(&self, id: &str) -> Option<usize> {
        self.open.iter().find(|(open, _)| open == id).map(|(_, index)| *index)
    }

    fn open_call(&mut self, id: &str) -> Option<&mut Call> {
        let index = self.index_of(id)?;
        match &mut self.entries[index].kind {
            EntryKind::Call(call) => Some(call),
            _ => None,
        }
    }
}

impl TranscriptEntry {
    /// True if the entry's text contains `words`, which must be in lower case.
    fn mentions(&self, words: &str) -> bool {
        let holds = |text: &String| words.is_empty() || text.to_lowercase().contains(words);
        match &self.kind {
            EntryKind::Call(call) => {
                // The page shows the arguments without JSON's escapes, so that is how they are searched too.
                let arguments = || serde_json::from_str(&call.arguments).unwrap_or_default();
                [&call.name, &call.arguments].into_iter().chain(&call.output).any(holds)
                    || strings_in(&arguments()).into_iter().any(holds)
            }
            EntryKind::Evaluated { proofs } => proofs
                .iter()
                .any(|proof| [&proof.subject, &proof.reason, &proof.detail].into_iter().any(holds)),
            EntryKind::Ended { status, reason } => reason.iter().chain([status]).any(holds),
            EntryKind::User { text }
            | EntryKind::Reply { text }
            | EntryKind::Thought { text }
            | EntryKind::Note { text, .. }
            | EntryKind::Asked { text }
            | EntryKind::Logged { text }
            | EntryKind::Warning { text }
            | EntryKind::Milestone { text } => holds(text),
        }
    }
}

/// What a person searches for when they type `typed`: its words in lower case, without any quotes around them.
pub fn search_phrase(typed: &str) -> String {
    typed.trim().trim_matches(['"', '“', '”']).to_lowercase()
}

fn strings_in(value: &Value) -> Vec<&String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings_in).collect(),
        Value::Object(fields) => fields.values().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}

fn milestone(text: impl Into<String>) -> EntryKind {
    EntryKind::Milestone { text: text.into() }
}

/// The readable parts of a provider's block of reasoning, without its signature or cipher text.
fn reasoning_text(data: &Value) -> Vec<&str> {
    const READABLE: [&str; 5] = ["thinking", "reasoning", "reasoning_content", "text", "summary"];
    match data {
        Value::Array(parts) => parts.iter().flat_map(reasoning_text).collect(),
        Value::Object(fields) => {
            Vec::from_iter(fields.iter().flat_map(|(name, value)| match value.as_str() {
                Some(text) => Vec::from_iter(READABLE.contains(&&**name).then_some(text)),
                None => reasoning_text(value),
            }))
        }
        _ => Vec::new(),
    }
}

/// Formats the answer to a flow's question as the user would type it.
fn answer_text(value: &Value) -> String {
    let text = |name: &str| value[name].as_str();
    match (text("decision"), text("comments"), value.as_str().or(text("text"))) {
        (Some(decision), Some(""), _) => decision.into(),
        (Some(decision), Some(comments), _) => format!("{decision}: {comments}"),
        (.., words) => words.map_or_else(|| value.to_string(), Into::into),
    }
}
