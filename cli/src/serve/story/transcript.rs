//! What was said and done, in order, with each call beside its result.

use bogie_rail::{Block, Decision, Event, FlowEvent, Image, Proof, Record, Rewrite};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

#[derive(Clone, Serialize, ToSchema)]
pub struct Entry {
    /// Its place in the transcript, from 0.
    pub index: usize,
    /// Milliseconds since 1970.
    pub at: u64,
    /// The replies so far.
    pub turn: u64,
    #[serde(flatten)]
    pub said: Said,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Said {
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
    /// As the model wrote them, or as a rail rewrote them. They need not be JSON.
    pub arguments: String,
    /// Null until it has ended.
    pub output: Option<String>,
    #[schema(value_type = Vec<Object>)]
    pub images: Vec<Image>,
    pub error: bool,
    pub started: Option<u64>,
    pub ended: Option<u64>,
}

/// What a guard decided about a call.
#[derive(Clone, Serialize, ToSchema)]
pub struct Ruling {
    pub at: u64,
    /// The index of the call's entry. A flow's own command has none.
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
    pub entries: Vec<Entry>,
    pub rulings: Vec<Ruling>,
    pub turns: u64,
    /// The index of the last call of `plan`.
    pub plan: Option<usize>,
    /// The id and index of each call of the last reply that has no result.
    open: Vec<(String, usize)>,
    is_open: bool,
}

impl Transcript {
    pub fn apply(&mut self, Record { at, event, .. }: &Record) {
        let at = *at;
        let said = match event {
            Event::Replied { reply, .. } => return self.reply(at, &reply.blocks),
            Event::CallStarted { call, name, arguments, .. } => {
                let Some(call) = self.open_call(call) else { return };
                (call.name, call.started) = (name.clone(), Some(at));
                return arguments.iter().for_each(|rewritten| call.arguments.clone_from(rewritten));
            }
            Event::CallEnded { call: id, output } => {
                let Some(call) = self.open_call(id) else { return };
                (call.output, call.images) = (Some(output.text.clone()), output.images.clone());
                (call.error, call.ended) = (output.error, Some(at));
                let place = self.open.iter().position(|(open, _)| open == id);
                return place.into_iter().for_each(|place| drop(self.open.remove(place)));
            }
            Event::Decided { call, rail, decision, rule } => {
                let (entry, call, rail, rule) =
                    (self.index_of(call), call.clone(), rail.clone(), rule.clone());
                // A call is judged again once its question has been answered.
                let is_known = |known: &Ruling| {
                    (known.entry, &known.call, &known.rail, &known.rule) == (entry, &call, &rail, &rule)
                };
                if *decision != Decision::Ask || !self.rulings.iter().rev().take(64).any(is_known) {
                    self.rulings.push(Ruling { at, entry, call, rail, decision: *decision, rule });
                }
                return;
            }
            Event::Answered { allow, text } => {
                let asked = self.rulings.iter().rfind(|ruling| ruling.decision == Decision::Ask).cloned();
                let decision = if *allow { Decision::Allow } else { Decision::Deny };
                self.rulings.extend(asked.map(|asked| Ruling {
                    at,
                    rail: "you".into(),
                    decision,
                    rule: text.clone(),
                    ..asked
                }));
                Said::User { text: text.clone() }
            }
            Event::User { text, .. } => Said::User { text: text.clone() },
            Event::Note { rail, text } => {
                Said::Note { rail: rail.clone(), text: text.trim_start_matches("Diagnostics. ").into() }
            }
            Event::Evaluated(evaluation) => Said::Evaluated { proofs: evaluation.proofs.clone() },
            Event::Warning { text } => Said::Warning { text: text.clone() },
            Event::RequestFailed { reason, retry_in_ms: Some(wait), .. } => {
                Said::Warning { text: format!("Retrying in {:.1} s: {reason}", *wait as f64 / 1000.0) }
            }
            Event::Opened { .. } if std::mem::replace(&mut self.is_open, true) => milestone("Resumed"),
            Event::Forked { from, turn } => milestone(format!("Goes on from turn {turn} of {from}")),
            Event::Rewritten { rewrite: Rewrite::Summary { text, .. }, .. } => {
                self.push(at, milestone("Earlier turns became a summary"));
                Said::Note { rail: "summary".into(), text: text.clone() }
            }
            Event::Flow(FlowEvent::Replayed { steps }) => milestone(format!(
                "Replayed {} at no cost",
                crate::render::terminal::counted(steps.len(), "step")
            )),
            Event::Flow(FlowEvent::Asked { inquiry, .. }) => Said::Asked { text: inquiry.text.clone() },
            Event::Flow(FlowEvent::Answered { value, .. }) => Said::User { text: answer(value) },
            Event::Flow(FlowEvent::Logged { text }) => Said::Logged { text: text.clone() },
            Event::Ended(ending) => {
                Said::Ended { status: ending.status.name().into(), reason: ending.reason.clone() }
            }
            _ => return,
        };
        self.push(at, said);
    }

    /// The call with this id, if it has no result yet.
    pub fn pending(&self, id: &str) -> Option<&Call> {
        self.call(self.index_of(id)?)
    }

    pub fn call(&self, index: usize) -> Option<&Call> {
        match &self.entries.get(index)?.said {
            Said::Call(call) => Some(call),
            _ => None,
        }
    }

    fn reply(&mut self, at: u64, blocks: &[Block]) {
        self.turns += 1;
        self.open.clear();
        for block in blocks {
            let said = match block {
                Block::Text { text, .. } if !text.trim().is_empty() => Said::Reply { text: text.clone() },
                Block::Reasoning { data } => match thoughts(data).join("\n\n") {
                    text if text.trim().is_empty() => continue,
                    text => Said::Thought { text },
                },
                Block::Call(bogie_rail::Call { id, name, arguments, .. }) => {
                    self.open.push((id.clone(), self.entries.len()));
                    self.plan = (name == "plan").then_some(self.entries.len()).or(self.plan);
                    let (id, name, arguments) = (id.clone(), name.clone(), arguments.clone());
                    Said::Call(Call { id, name, arguments, ..Call::default() })
                }
                _ => continue,
            };
            self.push(at, said);
        }
    }

    fn push(&mut self, at: u64, said: Said) {
        self.entries.push(Entry { index: self.entries.len(), at, turn: self.turns, said });
    }

    fn index_of(&self, id: &str) -> Option<usize> {
        self.open.iter().find(|(open, _)| open == id).map(|(_, index)| *index)
    }

    fn open_call(&mut self, id: &str) -> Option<&mut Call> {
        let index = self.index_of(id)?;
        match &mut self.entries[index].said {
            Said::Call(call) => Some(call),
            _ => None,
        }
    }
}

impl Entry {
    /// Whether it holds `words`, which are in lower case.
    pub fn mentions(&self, words: &str) -> bool {
        let holds = |text: &String| words.is_empty() || text.to_lowercase().contains(words);
        match &self.said {
            Said::Call(call) => [&call.name, &call.arguments].into_iter().chain(&call.output).any(holds),
            Said::Evaluated { proofs } => {
                proofs.iter().any(|proof| holds(&proof.subject) || holds(&proof.detail))
            }
            Said::Ended { status, reason } => reason.iter().chain([status]).any(holds),
            Said::User { text }
            | Said::Reply { text }
            | Said::Thought { text }
            | Said::Note { text, .. }
            | Said::Asked { text }
            | Said::Logged { text }
            | Said::Warning { text }
            | Said::Milestone { text } => holds(text),
        }
    }
}

fn milestone(text: impl Into<String>) -> Said {
    Said::Milestone { text: text.into() }
}

/// The readable parts of a provider's block of reasoning, without its signature or cipher text.
fn thoughts(data: &Value) -> Vec<&str> {
    const READABLE: [&str; 5] = ["thinking", "reasoning", "reasoning_content", "text", "summary"];
    match data {
        Value::Array(parts) => parts.iter().flat_map(thoughts).collect(),
        Value::Object(fields) => {
            Vec::from_iter(fields.iter().flat_map(|(name, value)| match value.as_str() {
                Some(text) => Vec::from_iter(READABLE.contains(&&**name).then_some(text)),
                None => thoughts(value),
            }))
        }
        _ => Vec::new(),
    }
}

/// A flow's answer in the words that would give it.
fn answer(value: &Value) -> String {
    let text = |name: &str| value[name].as_str();
    match (text("decision"), text("comments"), value.as_str().or(text("text"))) {
        (Some(decision), Some(""), _) => decision.into(),
        (Some(decision), Some(comments), _) => format!("{decision}: {comments}"),
        (.., words) => words.map_or_else(|| value.to_string(), Into::into),
    }
}
