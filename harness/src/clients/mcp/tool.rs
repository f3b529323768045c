//! Wraps an MCP server's tools as Bogie's own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bogie_rail::{Effect, Output, Tool, ToolError, ToolSpec, async_trait, clip};
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, ResourceContents};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::Value;

use crate::config::mcp::McpSecrets;
use crate::tool_names::mcp_tool_name;

const MAX_TOOLS: usize = 5000;
const DESCRIPTION_BYTES: usize = 8192;
const MAX_IMAGES: usize = 8;

struct McpTool {
    spec: ToolSpec,
    /// The server's own name for the tool.
    name: String,
    reads_only: bool,
    peer: Peer<RoleClient>,
    timeout: Duration,
    secrets: McpSecrets,
}

pub(super) fn wrap(
    set: &str,
    listed: Vec<rmcp::model::Tool>,
    peer: &Peer<RoleClient>,
    timeout: Duration,
    secrets: &McpSecrets,
) -> Result<Vec<Arc<dyn Tool>>, ToolError> {
    if listed.len() > MAX_TOOLS {
        return Err(format!("it has more than {MAX_TOOLS} tools").into());
    }
    let named = listed.into_iter().map(|tool| {
        let description = clip(
            tool.description.as_deref().or(tool.title.as_deref()).unwrap_or_default(),
            DESCRIPTION_BYTES,
        );
        let mut spec = ToolSpec::new(&mcp_tool_name(set, &tool.name), &description, Value::Null, &[]);
        spec.parameters = Value::Object((*tool.input_schema).clone());
        let reads_only = tool.annotations.and_then(|hints| hints.read_only_hint) == Some(true);
        let name = spec.name.clone();
        let tool: Arc<dyn Tool> = Arc::new(McpTool {
            spec,
            name: tool.name.into(),
            reads_only,
            peer: peer.clone(),
            timeout,
            secrets: secrets.clone(),
        });
        (name, tool)
    });
    Ok(BTreeMap::<_, Arc<dyn Tool>>::from_iter(named).into_values().collect())
}

#[async_trait]
impl Tool for McpTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    fn effect(&self) -> Effect {
        if self.reads_only { Effect::Read } else { Effect::Write }
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let mut output = self.call(arguments).await.unwrap_or_else(Output::error);
        output.text = self.secrets.redact(output.text);
        Ok(output)
    }
}

impl McpTool {
    async fn call(&self, arguments: Value) -> Result<Output, ToolError> {
        const UNKNOWN: &str = "The call may have had some of its effect.";
        let mut call = CallToolRequestParams::new(self.name.clone());
        call.arguments = serde_json::from_value(arguments)?;
        let time = humantime::format_duration(self.timeout);
        match tokio::time::timeout(self.timeout, self.peer.call_tool(call)).await {
            Ok(Ok(result)) => Ok(output(result)),
            Ok(Err(ServiceError::McpError(error))) => {
                Err(format!("the server refused: {}", error.message).into())
            }
            // The error is left out, because it can hold the server's address, which can hold a token.
            Ok(Err(ServiceError::TransportSend(_) | ServiceError::TransportClosed)) => {
                Err(format!("the connection to the server failed. {UNKNOWN}").into())
            }
            Ok(Err(error)) => Err(format!("{error}. {UNKNOWN}").into()),
            Err(_) => {
                Err(format!("the server did not answer within {time} (`toolTimeout`). {UNKNOWN}").into())
            }
        }
    }
}

fn output(result: CallToolResult) -> Output {
    let mut texts = Vec::new();
    let mut images = Vec::new();
    for block in result.content {
        texts.push(match block {
            ContentBlock::Text(text) => text.text,
            ContentBlock::Image(_) if images.len() == MAX_IMAGES => "[one more image, left out]".into(),
            // A provider would refuse every later request that held a damaged image.
            ContentBlock::Image(image) => {
                let bytes = BASE64_STANDARD.decode(image.data).map_err(std::io::Error::other);
                match bytes.and_then(|bytes| crate::image::to_output(&bytes)) {
                    Ok(picture) => {
                        images.extend(picture.images);
                        picture.text
                    }
                    Err(error) => format!("[an image that cannot be shown: {error}]"),
                }
            }
            ContentBlock::Resource(embedded) => match embedded.resource {
                ResourceContents::TextResourceContents { uri, text, .. } => format!("{uri}:\n{text}"),
                _ => "[a resource that is not text]".into(),
            },
            ContentBlock::ResourceLink(link) => format!("{}: {}", link.name, link.uri),
            _ => "[sound, or other content that cannot be shown]".into(),
        });
    }
    texts
        .extend(result.structured_content.filter(|data| !repeats(data, &texts)).map(|data| data.to_string()));
    if texts.is_empty() {
        texts.push("[no output]".into());
    }
    let mut output = Output::text(texts.join("\n"));
    output.images = images;
    output.error = result.is_error == Some(true);
    output
}

/// True if `texts` say all that `data` does. Servers are told to repeat their data as text, and the SDKs wrap a value
/// that is no object in `result`, and give each item of a list a text of its own.
fn repeats(data: &Value, texts: &[String]) -> bool {
    let says = |text: &String, value: &Value| {
        value == text || serde_json::from_str::<Value>(text).is_ok_and(|said| said == *value)
    };
    let is_said = |value: &Value| texts.iter().any(|text| says(text, value));
    let is_listed = |items: &Vec<Value>| {
        !texts.is_empty()
            && items.len() == texts.len()
            && texts.iter().zip(items).all(|(text, item)| says(text, item))
    };
    let only_field =
        data.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.values().next());
    is_said(data) || only_field.is_some_and(|value| is_said(value) || value.as_array().is_some_and(is_listed))
}
