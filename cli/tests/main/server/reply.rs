//! What the scripted model can say, and the ways in which it can fail.

use serde_json::{Value, json};

use super::{Request, Wire, chat, messages, responses};

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub thought: Option<String>,
    pub text: String,
    /// Names and arguments, which need not be JSON.
    pub calls: Vec<(String, String)>,
    pub hit_cap: bool,
    pub refused: bool,
    /// Input tokens, how many of them were cached, and output tokens.
    pub usage: Option<[u64; 3]>,
    pub fault: Option<Fault>,
    /// How long the server thinks, while it serves others.
    pub delay: std::time::Duration,
    /// The stream stops before each of these texts, until the file beside it exists.
    pub holds: Vec<(String, std::path::PathBuf)>,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// A status, header lines and a body.
    Http(u16, String, String),
    /// The stream ends cleanly just before the reply does.
    Cut,
    /// It stops at the same place, and stays open.
    Stall,
    /// This line comes at that place.
    Line(String),
    /// These events, whatever the wire.
    Events(Vec<Value>),
    /// The whole stream, damaged by this seed.
    Garbled(u64),
}

pub fn answer(text: &str) -> Reply {
    Reply { text: text.into(), ..Reply::default() }
}

pub fn raw_call(name: &str, arguments: &str) -> Reply {
    Reply { calls: vec![(name.into(), arguments.into())], ..Reply::default() }
}

pub fn call(name: &str, arguments: Value) -> Reply {
    raw_call(name, &arguments.to_string())
}

pub fn bash(command: &str) -> Reply {
    call("bash", json!({"command": command}))
}

pub fn read(path: &str) -> Reply {
    call("read", json!({"path": path}))
}

pub fn write(path: &str, content: &str) -> Reply {
    call("write", json!({"path": path, "content": content}))
}

pub fn edit(path: &str, old: &str, new: &str) -> Reply {
    call("edit", json!({"path": path, "old_string": old, "new_string": new}))
}

pub fn finish(status: &str, summary: &str) -> Reply {
    call("finish", json!({"status": status, "summary": summary}))
}

pub fn patch(body: &str) -> Reply {
    call("apply_patch", json!({"input": format!("*** Begin Patch\n{body}\n*** End Patch\n")}))
}

/// An error that may be retried at once.
pub fn http(status: u16, message: &str) -> Reply {
    http_with(status, "retry-after: 0", message)
}

pub fn http_with(status: u16, header: &str, message: &str) -> Reply {
    let body = json!({"error": {"message": message}}).to_string();
    Reply::default().failing(Fault::Http(status, format!("{header}\r\n"), body))
}

impl Reply {
    pub fn and(mut self, other: Self) -> Self {
        self.text += &other.text;
        self.calls.extend(other.calls);
        self
    }

    pub fn thinking(self, thought: &str) -> Self {
        Self { thought: Some(thought.into()), ..self }
    }

    pub fn failing(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }

    pub fn costing(self, input: u64, cached: u64, output: u64) -> Self {
        Self { usage: Some([input, cached, output]), ..self }
    }

    pub(super) fn stream(&self, request: &Request) -> String {
        let usage = self.usage.unwrap_or([request.tokens(), 0, 10]);
        let (mut events, closing) = match request.wire {
            Wire::Chat => chat::events(self, request, usage),
            Wire::Responses => responses::events(self, request, usage),
            Wire::Messages => messages::events(self, request, usage),
        };
        let last_line = match &self.fault {
            None => {
                events.extend(closing);
                (request.wire == Wire::Chat).then_some("[DONE]")
            }
            Some(Fault::Line(line)) => Some(line.as_str()),
            Some(Fault::Events(own)) => {
                events.clone_from(own);
                Some("[DONE]")
            }
            Some(_) => None,
        };
        let lines = events.iter().map(Value::to_string).chain(last_line.map(Into::into));
        lines.fold(": keep-alive\n\n".into(), |stream: String, line| format!("{stream}data: {line}\n\n"))
    }
}

/// `text` as a server would stream it.
pub(super) fn pieces(text: &str) -> Vec<String> {
    let characters: Vec<_> = text.chars().collect();
    characters.chunks(characters.len() / 3 + 1).map(String::from_iter).collect()
}
