//! Tools that are described only when the model asks.
//!
//! Adding a tool to a request would change its prefix and void the cache. So the list of tools never
//! changes: one tool returns descriptions as ordinary results, and carries the calls too.

use async_trait::async_trait;
use serde_json::{Value, json};

use crate::{Call, Effect, Output, Tool, ToolError, ToolSpec};

const NAME: &str = "more_tools";
const MOST_DESCRIBED: usize = 5;

pub(crate) struct MoreTools(pub(crate) Vec<ToolSpec>);

/// The call that `call` carries, if it carries one.
pub(crate) fn unwrap(call: &Call) -> Option<Call> {
    let fields = (call.name == NAME).then(|| call.parsed().ok())??;
    let arguments = match fields.get("arguments")? {
        Value::Null => return None,
        Value::String(json) => json.clone(),
        other => other.to_string(),
    };
    Some(Call::new(&call.id, fields.get("name")?.as_str()?, arguments))
}

impl MoreTools {
    fn names(&self) -> String {
        self.0.iter().map(|spec| spec.name.as_str()).collect::<Vec<_>>().join(", ")
    }
}

#[async_trait]
impl Tool for MoreTools {
    fn spec(&self) -> ToolSpec {
        let description = format!(
            "Reaches these tools: {}. Give `name` (or a keyword) alone to read about one, then add \
             `arguments` to call it.",
            self.names()
        );
        let properties = json!({"name": {"type": "string"}, "arguments": {"type": "object"}});
        ToolSpec::new(NAME, &description, properties, &["name"])
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let wanted = arguments["name"].as_str().ok_or("`name` must be a tool's name or a keyword")?;
        let keyword = wanted.to_lowercase();
        let mentions = |spec: &&ToolSpec| {
            format!("{} {}", spec.name, spec.description).to_lowercase().contains(&keyword)
        };
        let found: Vec<_> = match self.0.iter().find(|spec| spec.name == wanted) {
            Some(spec) => vec![spec],
            None => self.0.iter().filter(mentions).take(MOST_DESCRIBED).collect(),
        };
        if found.is_empty() {
            return Err(format!("no tool matches `{wanted}`. There are: {}.", self.names()).into());
        }
        Ok(Output::text(serde_json::to_string(&found)?))
    }
}
