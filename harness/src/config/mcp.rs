//! The `mcpServers` JSON that other clients read too. Keys that only other clients know are ignored.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::text::parse_json;
use crate::tool_names::mcp_server_name;
use crate::variables::{Expanded, is_secret_name};

const MOST_SERVERS: usize = 64;

/// A shorter value is no secret, and occurs in ordinary text.
const SHORTEST_SECRET: usize = 8;

/// The servers, by the name that their tools begin with.
pub(crate) type McpServers = BTreeMap<String, McpServer>;

#[derive(Deserialize)]
struct McpFile {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: BTreeMap<String, Value>,
}

/// How to start or reach one MCP server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct McpServer {
    #[serde(rename = "type")]
    pub kind: String,
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: String,
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub disabled: bool,
    pub sandbox: bool,
    #[serde(with = "bogie_rail::duration")]
    pub startup_timeout: Option<Duration>,
    #[serde(with = "bogie_rail::duration")]
    pub tool_timeout: Option<Duration>,
}

/// Values that a server was given, and that neither a record nor the model may get back from it.
#[derive(Clone, Default)]
pub(crate) struct McpSecrets(Arc<[String]>);

impl McpSecrets {
    pub fn redact(&self, text: String) -> String {
        self.0.iter().fold(text, |text, token| text.replace(token, "[redacted]"))
    }
}

pub(crate) fn parse(path: &Path, text: &str) -> Result<McpServers> {
    let written = parse_json::<Option<McpFile>>(path, text)?.map(|file| file.servers).unwrap_or_default();
    let mut servers = McpServers::new();
    if written.len() > MOST_SERVERS {
        return Err(Error::in_file(path)(format!("it has more than {MOST_SERVERS} servers")));
    }
    for (name, mut entry) in written {
        let variables =
            entry.get_mut("env").and_then(Value::as_object_mut).into_iter().flat_map(|env| env.values_mut());
        variables
            .filter(|value| value.is_number() || value.is_boolean())
            .for_each(|value| *value = value.to_string().into());
        let is_off = entry["enabled"] == false;
        let wrong = |error| Error::in_file(path)(format!("the server `{name}`: {error}"));
        let mut entry: McpServer = serde_path_to_error::deserialize(entry).map_err(wrong)?;
        entry.disabled |= is_off;
        let short = mcp_server_name(&name);
        let fault = match (entry.command.is_empty(), entry.url.is_empty()) {
            _ if short.is_empty() => "needs a letter from a to z or a digit in its name",
            _ if servers.contains_key(&short) => "has a name too like another's",
            (true, true) if !entry.disabled => "needs a `command` or a `url`",
            (false, false) => "has both a `command` and a `url`",
            _ => "",
        };
        if !fault.is_empty() {
            return Err(Error::in_file(path)(format!("the server `{name}` {fault}")));
        }
        servers.insert(short, entry);
    }
    Ok(servers)
}

impl McpServer {
    /// Makes the server start in `folder`, unless it is confined or names a folder itself.
    pub fn start_outside(&mut self, folder: &Path) {
        if self.cwd.is_empty() && !self.sandbox {
            self.cwd = folder.display().to_string();
        }
    }

    /// The server with `${NAME}`, `${NAME:-default}` and a leading `~/` filled in, and the secrets among its values.
    pub fn expanded(mut self) -> Result<(Self, McpSecrets), String> {
        let mut secrets = Vec::<String>::new();
        let texts = [&mut self.command, &mut self.cwd, &mut self.url].into_iter().chain(&mut self.args);
        for text in texts.chain(self.env.values_mut()).chain(self.headers.values_mut()) {
            let expanded = Expanded::of(text);
            secrets.extend(expanded.secrets().map(Into::into));
            let whole = expanded.whole()?;
            *text = match (whole.strip_prefix("~/"), std::env::home_dir()) {
                (Some(rest), Some(home)) => home.join(rest).display().to_string(),
                _ => whole.into(),
            };
        }
        let named = self.env.iter().chain(&self.headers).filter(|(name, _)| is_secret_name(name));
        let words = named.filter_map(|(_, value)| value.split_whitespace().last());
        secrets.extend(words.chain(self.url.split_once('?').map(|(_, query)| query)).map(Into::into));
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET && !secret.starts_with('/'));
        Ok((self, McpSecrets(secrets.into())))
    }
}
