//! A remote task, as its events describe it.

use serde_json::Value;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Task {
    pub id: Option<String>,
    pub context: Option<String>,
    pub status: Value,
    /// The id and the text of each artifact.
    artifacts: Vec<(Value, String)>,
    last_message: String,
}

impl Task {
    pub fn apply(&mut self, event: &Value) {
        let Some((kind, body)) = event.as_object().and_then(|event| event.iter().next()) else { return };
        let named = |key: &str| body[key].as_str().filter(|id| !id.is_empty()).map(String::from);
        self.id = self.id.take().or(named(if kind == "task" { "id" } else { "taskId" }));
        self.context = self.context.take().or(named("contextId"));
        match kind.as_str() {
            "task" => {
                self.status = body["status"].clone();
                self.artifacts.clear();
                for artifact in body["artifacts"].as_array().into_iter().flatten() {
                    self.add(artifact, false);
                }
            }
            "statusUpdate" => self.status = body["status"].clone(),
            "artifactUpdate" => self.add(&body["artifact"], body["append"] == true),
            // An agent may answer at once, with no task.
            "message" if self.status.is_null() => {
                self.status = serde_json::json!({"state": "completed", "message": body});
            }
            _ => {}
        }
        let words = if kind == "message" { text_of(body) } else { self.status_message() };
        if !words.is_empty() {
            self.last_message = words;
        }
    }

    fn add(&mut self, artifact: &Value, appends: bool) {
        let id = &artifact["artifactId"];
        let text = text_of(artifact);
        match self.artifacts.iter_mut().rfind(|(known, _)| known == id) {
            Some((_, known)) if appends => *known += &text,
            Some((_, known)) => *known = text,
            None => self.artifacts.push((id.clone(), text)),
        }
    }

    /// The task's state in one spelling for both versions of A2A, such as `input-required`.
    pub fn state(&self) -> String {
        let state = self.status["state"].as_str().unwrap_or_default();
        state.trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-")
    }

    /// The text of the message that came with the task's status.
    pub fn status_message(&self) -> String {
        text_of(&self.status["message"])
    }

    /// The bytes of the task's artifacts, plus a fixed amount for each so that empty ones count too.
    pub fn size(&self) -> usize {
        self.artifacts.iter().map(|(_, text)| text.len() + 1024).sum()
    }

    pub fn answer(&self) -> String {
        let texts: Vec<_> = self.artifacts.iter().map(|(_, text)| text.as_str()).collect();
        if texts.is_empty() { self.last_message.clone() } else { texts.join("\n\n") }
    }
}

/// The parts of a message or an artifact as text. Data is given as JSON. A file is only named, and never
/// fetched.
fn text_of(holder: &Value) -> String {
    let text = |part: &Value| match (part["text"].as_str(), &part["data"]) {
        (Some(text), _) => text.into(),
        (None, Value::Null) => {
            let names = [&part["url"], &part["filename"], &part["file"]["uri"], &part["file"]["name"]];
            format!("[file: {}]", names.into_iter().find_map(Value::as_str).unwrap_or("unnamed"))
        }
        (None, data) => data.to_string(),
    };
    holder["parts"].as_array().into_iter().flatten().map(text).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_task_that_ends_in_silence_gives_its_last_message() {
        let mut task = super::Task::default();
        task.apply(&json!({"task": {"id": "t", "status": {"state": "working"}}}));
        task.apply(&json!({"message": {"parts": [{"text": "It is 4."}]}}));
        task.apply(&json!({"statusUpdate": {"status": {"state": "completed"}}}));
        assert_eq!((&*task.state(), &*task.answer()), ("completed", "It is 4."));
    }
}
