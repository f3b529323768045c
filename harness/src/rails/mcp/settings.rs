//! The `mcpServers` JSON that other clients read too. Keys that are theirs alone are passed over.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use regex::{Captures, Regex};
use serde::Deserialize;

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
    servers: BTreeMap<String, Entry>,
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

pub(crate) fn parse(path: &Path, text: &str) -> Result<Servers> {
    let (mut servers, File { servers: written }) =
        (Servers::new(), serde_json::from_str(text).map_err(Error::in_file(path))?);
    if written.len() > MOST_SERVERS {
        return Err(Error::in_file(path)(format!("it has more than {MOST_SERVERS} servers")));
    }
    for (name, entry) in written {
        let words: Vec<_> = name
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
            .filter(|word| !word.is_empty())
            .collect();
        let short =
            format!("{:.NAME_BYTES$}", words.join("_").to_lowercase()).trim_end_matches('_').to_owned();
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
    /// With `${NAME}` and `${NAME:-default}` filled in, and the values that no message may hold.
    pub(super) fn expanded(mut self) -> Result<(Self, Vec<String>), String> {
        let variable =
            Regex::new(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}").map_err(|error| error.to_string())?;
        let (mut unset, mut secrets) = (None, Vec::new());
        let texts = [&mut self.command, &mut self.cwd, &mut self.url].into_iter().chain(&mut self.args);
        for text in texts.chain(self.env.values_mut()).chain(self.headers.values_mut()) {
            let filled = variable.replace_all(text, |found: &Captures<'_>| {
                let value =
                    std::env::var(&found[1]).ok().filter(|value| !value.is_empty() || found.get(2).is_none());
                secrets.extend(value.clone());
                value.or(found.get(2).map(|default| default.as_str().into())).unwrap_or_else(|| {
                    unset = Some(format!("the variable {} is not set", &found[1]));
                    String::new()
                })
            });
            *text = filled.into();
        }
        secrets.extend(
            self.headers.values().cloned().chain(self.url.split_once('?').map(|(_, query)| query.into())),
        );
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET && !secret.starts_with('/'));
        unset.map_or(Ok((self, secrets)), Err)
    }
}
