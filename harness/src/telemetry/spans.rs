//! Folds one journal into spans of the GenAI conventions. No span holds a prompt, a result or the words of an
//! error, nor a step's label, which is often the start of its prompt.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{Block, Event, FlowEvent, Record, State, Status, Stop, Usage, Usd};
use serde_json::{Map, Value, json};

use super::ActiveTrace;
use crate::journal;

const INTERNAL: u8 = 1;
const CLIENT: u8 = 3;
const ERROR: u8 = 2;

pub(super) struct Spans {
    trace: Arc<ActiveTrace>,
    folder: PathBuf,
    parent: Option<u64>,
    provider: String,
    model: String,
    /// `PROVIDER/NAME` of the model that replies unless a fallback has taken over.
    own_model: String,
    role: String,
    flow: Option<String>,
    agent: Option<Span>,
    chat: Option<Span>,
    /// The spans of calls and steps that have not ended, by their ids.
    open: HashMap<String, Span>,
}

struct Span {
    id: u64,
    parent: Option<u64>,
    name: String,
    kind: u8,
    began: u64,
    attributes: Map<String, Value>,
}

impl Span {
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.attributes.insert(key.into(), value.into());
    }

    /// Sets the token counts under the prefix `counts`, and the cost under the prefix `price`.
    fn set_usage(&mut self, usage: Option<Usage>, cost: Option<Usd>, [counts, price]: [&str; 2]) {
        self.set(&format!("{counts}.input_tokens"), usage.map(|usage| usage.input_tokens));
        self.set(&format!("{counts}.output_tokens"), usage.map(|usage| usage.output_tokens));
        self.set(&format!("{counts}.cache_read.input_tokens"), usage.map(|usage| usage.cached_tokens));
        self.set(
            &format!("{counts}.cache_creation.input_tokens"),
            usage.map(|usage| usage.cache_write_tokens),
        );
        self.set(&format!("{price}.cost_usd"), cost.map(f64::from));
    }
}

impl Spans {
    pub fn new(trace: Arc<ActiveTrace>, folder: PathBuf, parent: Option<u64>) -> Self {
        Self {
            trace,
            folder,
            parent,
            provider: String::new(),
            model: String::new(),
            own_model: String::new(),
            role: String::new(),
            flow: None,
            agent: None,
            chat: None,
            open: HashMap::new(),
        }
    }

    fn set_model(&mut self, fallback: Option<&str>) {
        let (provider, model) = fallback.unwrap_or(&self.own_model).split_once('/').unwrap_or_default();
        self.provider = if provider == "gemini" { "gcp.gemini" } else { provider }.into();
        self.model = model.into();
    }

    pub fn apply(&mut self, record: &Record, state: &State) {
        let at = record.at;
        if self.flow.is_none() {
            self.flow = state.flow().map(Into::into);
        }
        match &record.event {
            Event::Opened { settings, .. } => {
                self.own_model = settings["model"].as_str().unwrap_or_default().into();
                self.set_model(state.fallback());
                self.role = settings["role"].as_str().unwrap_or_default().into();
                self.agent_span_id(at);
            }
            // It is recorded between the request that the other model took and its reply.
            Event::ModelChanged { fallback } => {
                self.set_model(fallback.as_deref());
                if let Some(chat) = &mut self.chat {
                    chat.set("gen_ai.response.model", &*self.model);
                }
            }
            Event::Requested { purpose, .. } => {
                let mut chat = self.child_span("chat", &self.model.clone(), at);
                chat.kind = CLIENT;
                chat.set("gen_ai.provider.name", &*self.provider);
                chat.set("gen_ai.request.model", &*self.model);
                chat.set("bogie.purpose", purpose.name());
                let cut_off = self.chat.replace(chat);
                self.end(cut_off, at, Some("cancelled"));
            }
            Event::Replied { reply, cost_usd, .. } | Event::Consulted { reply, cost_usd, .. } => {
                let Some(mut chat) = self.chat.take() else { return };
                let reason = match reply.stop {
                    Stop::Cut => "length",
                    Stop::Refused => "content_filter",
                    _ if Block::calls(&reply.blocks).next().is_some() => "tool_call",
                    _ => "stop",
                };
                chat.set("gen_ai.response.finish_reasons", [reason]);
                chat.set_usage(reply.usage, *cost_usd, ["gen_ai.usage", "bogie"]);
                self.end(Some(chat), at, None);
            }
            Event::RequestFailed { status, .. } => {
                let chat = self.chat.take();
                let kind = status.map_or("_OTHER".into(), |status| status.to_string());
                self.end(chat, at, Some(&kind));
            }
            Event::CallStarted { call, name, .. } => self.begin_tool(call, name, at),
            Event::CallEnded { call, output } => {
                let span = self.open.remove(call);
                self.end(span, at, output.error.then_some("tool_error"));
            }
            // A step that is an agent gets its span from that agent's own journal.
            Event::Flow(FlowEvent::Started { step, kind, .. })
                if ["exec", "merge", "git"].contains(&&**kind) =>
            {
                self.begin_tool(step, kind, at);
            }
            Event::Flow(FlowEvent::Ended { step, outcome, .. }) => {
                let span = self.open.remove(step);
                self.end(span, at, outcome["status"].as_str());
            }
            Event::Flow(FlowEvent::Asked { step, .. } | FlowEvent::Suspended { step, .. }) => {
                self.open.remove(step);
            }
            Event::Ended(ending) => {
                let spend = state.spend();
                if let Some(agent) = &mut self.agent {
                    agent.set("bogie.status", ending.status.name());
                    // The totals avoid the standard attribute names, or a backend would add them to the calls'
                    // own counts.
                    agent.set_usage(
                        (spend.unreported == 0).then_some(spend.usage),
                        spend.cost(),
                        ["bogie.total"; 2],
                    );
                }
                let is_error = !matches!(ending.status, Status::Complete | Status::Waiting);
                self.end_all(at, is_error.then(|| ending.status.name()));
            }
            _ => {}
        }
    }

    /// The id of the agent's own span. This starts one if none is open, as when the agent goes on after an
    /// ending.
    fn agent_span_id(&mut self, at: u64) -> u64 {
        let begin = || {
            let id = fastrand::u64(1..);
            self.trace.agents().insert(self.folder.clone(), id);
            Span {
                id,
                parent: self.parent,
                name: String::new(),
                kind: INTERNAL,
                began: at,
                attributes: Map::new(),
            }
        };
        self.agent.get_or_insert_with(begin).id
    }

    fn child_span(&mut self, operation: &str, subject: &str, at: u64) -> Span {
        let id = fastrand::u64(1..);
        let parent = Some(self.agent_span_id(at));
        let name = format!("{operation} {subject}");
        let mut span = Span { id, parent, name, kind: INTERNAL, began: at, attributes: Map::new() };
        span.set("gen_ai.operation.name", operation);
        span
    }

    fn begin_tool(&mut self, id: &str, name: &str, at: u64) {
        let mut span = self.child_span("execute_tool", name, at);
        span.set("gen_ai.tool.name", name);
        span.set("gen_ai.tool.call.id", id);
        self.open.insert(id.into(), span);
    }

    fn end_all(&mut self, at: u64, error: Option<&str>) {
        for span in std::mem::take(&mut self.open).into_values().chain(self.chat.take()) {
            self.end(Some(span), at, Some("cancelled"));
        }
        let Some(mut agent) = self.agent.take() else { return };
        self.trace.agents().remove(&self.folder);
        let is_outside = matches!(&*self.provider, "acp" | "a2a");
        let (operation, key, name) = match &self.flow {
            Some(flow) => ("invoke_workflow", "gen_ai.workflow.name", flow),
            None => ("invoke_agent", "gen_ai.agent.name", if is_outside { &self.model } else { &self.role }),
        };
        agent.name = format!("{operation} {name}");
        agent.kind = if is_outside { CLIENT } else { INTERNAL };
        agent.set("gen_ai.operation.name", operation);
        agent.set(key, &**name);
        if self.flow.is_none() {
            agent.set("gen_ai.agent.id", self.folder.file_name().and_then(|name| name.to_str()));
            agent.set("gen_ai.provider.name", &*self.provider);
            agent.set("gen_ai.request.model", (!is_outside).then_some(&*self.model));
        }
        self.end(Some(agent), at, error);
    }

    fn end(&self, span: Option<Span>, at: u64, error: Option<&str>) {
        let Some(mut span) = span else { return };
        span.set("gen_ai.conversation.id", &*self.trace.run);
        span.set("error.type", error);
        let known = span.attributes.into_iter().filter(|(_, value)| !value.is_null());
        let mut json = json!({
            "traceId": format!("{:032x}", self.trace.id),
            "spanId": format!("{:016x}", span.id),
            "name": span.name,
            "kind": span.kind,
            "startTimeUnixNano": format!("{}000000", span.began),
            "endTimeUnixNano": format!("{}000000", at.max(span.began)),
            "attributes": known.map(|(key, value)| attribute(&key, value)).collect::<Vec<_>>(),
        });
        if let Some(parent) = span.parent {
            json["parentSpanId"] = format!("{parent:016x}").into();
        }
        if error.is_some() {
            json["status"] = json!({"code": ERROR});
        }
        self.trace.exporter.send(json);
    }
}

/// Ends the open spans, because an agent that its parent stops records no ending.
impl Drop for Spans {
    fn drop(&mut self) {
        self.end_all(journal::now(), Some("cancelled"));
    }
}

pub(super) fn attribute(key: &str, value: Value) -> Value {
    fn typed(value: Value) -> Value {
        match value {
            Value::Array(items) => {
                json!({"arrayValue": {"values": items.into_iter().map(typed).collect::<Vec<_>>()}})
            }
            Value::Number(real) if real.is_f64() => json!({"doubleValue": real}),
            Value::Number(whole) => json!({"intValue": whole.as_i64().unwrap_or(i64::MAX).to_string()}),
            text => json!({"stringValue": text}),
        }
    }
    json!({"key": key, "value": typed(value)})
}
