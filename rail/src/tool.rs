//! Something that a model can call.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Output, Rail};

/// A failure that the model is told about. It should name the cause and the way out.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

/// A tool, brought by a [`Rail`].
#[async_trait]
pub trait Tool: Send + Sync {
    /// What the model is told.
    fn spec(&self) -> ToolSpec;

    /// What a call can do.
    fn effect(&self) -> Effect;

    /// What one call can do, if that is less than any call can.
    fn effect_of(&self, _arguments: &Value) -> Effect {
        self.effect()
    }

    /// Whether a call that a crash cut off is made again, because it goes on where it stopped.
    fn resumes(&self) -> bool {
        false
    }

    /// Whether the model gets only the name until it asks for more.
    fn on_demand(&self) -> bool {
        false
    }

    /// True if the latest successful call is repeated to the model when its context is summarised, as a plan is.
    fn pinned(&self) -> bool {
        false
    }

    /// The files that one call names, for policies and hooks.
    fn paths(&self, arguments: &Value) -> Vec<String> {
        named_paths(arguments)
    }

    /// What one call would do to files, for a person who is asked about it. It must change nothing.
    async fn preview(&self, _arguments: Value) -> Result<Vec<FileChange>, ToolError> {
        Ok(Vec::new())
    }

    /// Runs one call. The future is dropped when the run is cancelled, and must then stop its work.
    async fn run(&self, arguments: Value) -> Result<Output, ToolError>;
}

/// The values of the arguments `path` and `file_path`.
pub(crate) fn named_paths(arguments: &Value) -> Vec<String> {
    ["path", "file_path"].into_iter().filter_map(|name| arguments[name].as_str()).map(Into::into).collect()
}

/// A rail that only brings tools.
pub struct Toolbox {
    name: String,
    tools: Vec<Arc<dyn Tool>>,
}

impl Toolbox {
    /// The rail `name`, with these tools.
    pub fn new(name: &str, tools: Vec<Arc<dyn Tool>>) -> Self {
        Self { name: name.into(), tools }
    }
}

impl Rail for Toolbox {
    fn name(&self) -> &str {
        &self.name
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        self.tools.clone()
    }
}

/// Tools that are known only once a run is under way, and may change. They are always described on demand.
#[async_trait]
pub trait Toolset: Send + Sync {
    /// `KIND__NAME`, such as `mcp__docs`. Each tool's name is this, `__` and its own.
    fn name(&self) -> &str;

    /// Waits until its tools are known, and gives what the model should know of them all.
    async fn ready(&self) -> Result<String, ToolError>;

    /// The tools that are known now.
    fn tools(&self) -> Vec<Arc<dyn Tool>>;
}

/// A file's bytes before and after a change. `None` is no file.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FileChange {
    /// Absolute, or relative to the workspace.
    pub path: String,
    /// What it held.
    pub before: Option<Vec<u8>>,
    /// What it holds.
    pub after: Option<Vec<u8>>,
}

impl FileChange {
    /// The change of `path` from `before` to `after`.
    pub fn new(path: impl Into<String>, before: Option<Vec<u8>>, after: Option<Vec<u8>>) -> Self {
        Self { path: path.into(), before, after }
    }
}

/// What a tool's calls can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// Nothing changes, so calls may run side by side.
    Read,
    /// Files change. A role that may not write does not get the tool.
    Write,
    /// Whatever the sandbox allows.
    Execute,
}

/// A tool as the model sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolSpec {
    /// Up to 64 letters, digits, `_` and `-`, which every wire accepts.
    pub name: String,
    /// When and how to use it.
    pub description: String,
    /// A JSON Schema for the arguments.
    pub parameters: Value,
}

impl ToolSpec {
    /// A tool whose arguments are an object with these `properties`, of which some are `required`.
    pub fn new(name: &str, description: &str, properties: Value, required: &[&str]) -> Self {
        Self {
            name: name.into(),
            description: description.trim().into(),
            parameters: serde_json::json!({"type": "object", "properties": properties, "required": required}),
        }
    }

    /// The bytes that the description takes in a request.
    pub fn size(&self) -> usize {
        serde_json::to_string(self).map_or(0, |json| json.len())
    }

    pub(crate) fn has_legal_name(&self) -> bool {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
        (1..=64).contains(&self.name.len()) && self.name.bytes().all(legal)
    }
}
