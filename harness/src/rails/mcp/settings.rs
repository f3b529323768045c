//! The `mcpServers` JSON that other clients read too. Keys that are theirs alone are passed over.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};

const MOST_SERVERS: usize = 64;
const NAME_BYTES: usize = 24;
/// A shorter value is no secret, and occurs in ordinary text.
const SHORTEST_SECRET: usize = 8;

/// By the names that their tools begin with.
pub(crate) type Servers = BTreeMap<String, Entry>;

#[derive(Deserialize)]
struct File {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Entry {
    #[serde(rename = "type")]
    pub(super) kind: String,
    pub(super) command: String,
    pub(super) args: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) cwd: String,
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    pub(super) url: String,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) disabled: bool,
    pub(super) sandbox: bool,
    #[serde(with = "humantime_serde")]
    pub(super) startup_timeout: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub(super) tool_timeout: Option<Duration>,
}

/// A server's part of its tools' names.
pub(super) fn short_name(name: &str) -> String {
    let words: Vec<_> = name
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
        .filter(|word| !word.is_empty())
        .collect();
    format!("{:.NAME_BYTES$}", words.join("_").to_lowercase()).trim_end_matches('_').into()
}

/// Values that a server was given, and that neither a record nor the model may get back from it.
#[derive(Clone, Default)]
pub(super) struct Tokens(Arc<[String]>);

impl Tokens {
    pub fn redact(&self, text: String) -> String {
        self.0.iter().fold(text, |text, token| text.replace(token, "[redacted]"))
    }
}

pub(crate) fn parse(path: &Path, text: &str) -> Result<Servers> {
    let (mut servers, File { servers: written }) =
        (Servers::new(), serde_json::from_str(text).map_err(Error::in_file(path))?);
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
        let mut entry: Entry = serde_path_to_error::deserialize(entry).map_err(wrong)?;
        entry.disabled |= is_off;
        let short = short_name(&name);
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

impl Entry {
    /// Has it start in `folder`, unless it is confined or names a folder itself.
    pub fn start_outside(&mut self, folder: &Path) {
        if self.cwd.is_empty() && !self.sandbox {
            self.cwd = folder.display().to_string();
        }
    }

    /// With `${NAME}` and `${NAME:-default}` filled in.
    pub(super) fn expanded(mut self) -> Result<(Self, Tokens), String> {
        let is_secret =
            Regex::new("(?i)key|tok|secret|pass|auth|cookie|cred").map_err(|error| error.to_string())?;
        let variable =
            Regex::new(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}").map_err(|error| error.to_string())?;
        let (mut unset, mut secrets) = (None, Vec::new());
        let texts = [&mut self.command, &mut self.cwd, &mut self.url].into_iter().chain(&mut self.args);
        for text in texts.chain(self.env.values_mut()).chain(self.headers.values_mut()) {
            let filled = variable.replace_all(text, |found: &Captures<'_>| {
                let value =
                    std::env::var(&found[1]).ok().filter(|value| !value.is_empty() || found.get(2).is_none());
                secrets.extend(value.clone().filter(|_| is_secret.is_match(&found[1])));
                value.or(found.get(2).map(|default| default.as_str().into())).unwrap_or_else(|| {
                    unset = Some(format!("the variable {} is not set", &found[1]));
                    String::new()
                })
            });
            *text = filled.into();
        }
        let named = self.env.iter().chain(&self.headers).filter(|(name, _)| is_secret.is_match(name));
        let words = named.filter_map(|(_, value)| value.split_whitespace().last());
        secrets.extend(words.chain(self.url.split_once('?').map(|(_, query)| query)).map(Into::into));
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET && !secret.starts_with('/'));
        unset.map_or(Ok((self, Tokens(secrets.into()))), Err)
    }
}
