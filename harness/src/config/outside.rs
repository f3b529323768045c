//! The `[outside.NAME]` tables of the configuration. A flow can only name one of these.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bogie_rail::{Amount, Budget, Limit, Usd, clip, suggest};
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Config;
use crate::error::{Error, Result};
use crate::variables::variable;

/// An agent may be silent for as long as one of its commands takes.
const STALL: Duration = Duration::from_secs(15 * 60);

pub(crate) type OutsideAgents = BTreeMap<String, OutsideAgent>;

/// An ACP or A2A agent that a flow may name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "OutsideTable", into = "OutsideTable")]
pub(crate) struct OutsideAgent {
    pub protocol: Protocol,
    /// The variable that holds its key.
    pub key: Option<String>,
    pub max_tokens: Option<u64>,
    pub max_cost: Option<Usd>,
    pub stall: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Protocol {
    Acp { command: Vec<String>, hosts: Vec<String>, env: BTreeMap<String, String> },
    A2a(Url),
}

/// An `[outside.NAME]` table as it is written.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct OutsideTable {
    /// The program and arguments of an ACP agent.
    command: Vec<String>,
    /// The hosts that an ACP agent may reach.
    #[serde(deserialize_with = "crate::text::one_or_many")]
    #[schemars(with = "crate::text::OneOrMany")]
    hosts: Vec<String>,
    /// More environment variables for an ACP agent.
    env: BTreeMap<String, String>,
    /// The address of an A2A agent.
    url: Option<String>,
    /// The environment variable that holds the agent's API key.
    key_env: Option<String>,
    /// The tokens that are reserved for each step, and charged if the agent reports none.
    max_tokens: Option<u64>,
    /// The US dollars that are reserved for each step, and charged if the agent reports no cost.
    max_cost: Option<Usd>,
    /// How long the agent may send nothing before its step fails; 15 minutes by default.
    #[serde(with = "bogie_rail::duration")]
    #[schemars(with = "Option<bogie_rail::Timeout>")]
    stall_timeout: Option<Duration>,
}

impl From<OutsideAgent> for OutsideTable {
    fn from(OutsideAgent { protocol, key, max_tokens, max_cost, stall }: OutsideAgent) -> Self {
        let common =
            Self { key_env: key, max_tokens, max_cost, stall_timeout: Some(stall), ..Self::default() };
        match protocol {
            Protocol::Acp { command, hosts, env } => Self { command, hosts, env, ..common },
            Protocol::A2a(url) => Self { url: Some(url.into()), ..common },
        }
    }
}

impl TryFrom<OutsideTable> for OutsideAgent {
    type Error = &'static str;

    fn try_from(table: OutsideTable) -> Result<Self, Self::Error> {
        let OutsideTable { command, hosts, env, url, key_env: key, max_tokens, max_cost, stall_timeout } =
            table;
        let is_variable = |name: &String| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        // Nearly every key has a small letter, and one that was pasted here would be repeated in errors.
        if !key.iter().all(|name| is_variable(name) && *name == name.to_uppercase()) {
            return Err(
                "`key_env` is the name, in capitals, of the variable that holds the key, not the key itself",
            );
        } else if !env.keys().all(is_variable) {
            return Err("a name in `env` is letters, digits and `_`");
        } else if max_tokens == Some(0) || stall_timeout == Some(Duration::ZERO) {
            return Err("`max_tokens` and `stall_timeout` must be more than 0");
        }
        let mut policy = bogie_sandbox::Policy::new("/".into(), PathBuf::new());
        policy.allow_hosts = hosts.clone();
        policy.check().map_err(
            |_| "each of `hosts` is a name, such as api.example.com or localhost:8080, and no URL",
        )?;
        let protocol = match url {
            None if command.first().is_some_and(|program| !program.trim().is_empty()) => {
                Protocol::Acp { command, hosts, env }
            }
            Some(_) if !hosts.is_empty() || !env.is_empty() => {
                return Err("`hosts` and `env` are for an agent with a `command`");
            }
            Some(url) if command.is_empty() => Protocol::A2a(address(&url)?),
            _ => return Err("an outside agent has either a `command` (ACP) or a `url` (A2A)"),
        };
        Ok(Self { protocol, key, max_tokens, max_cost, stall: stall_timeout.unwrap_or(STALL) })
    }
}

fn address(text: &str) -> Result<Url, &'static str> {
    match Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
        Some(url) if url.username().is_empty() && url.password().is_none() => Ok(url),
        Some(_) => Err("`url` holds a password; put it in a variable and name that in `key_env`"),
        None => Err("`url` must be a whole address that starts with http:// or https://"),
    }
}

impl Config {
    /// The outside agent `name`.
    pub fn outside_agent(&self, name: &str) -> Result<&OutsideAgent> {
        let known = &self.settings.outside;
        known.get(name).ok_or_else(|| {
            let hint = match known.is_empty() {
                true => "describe it in an [outside.NAME] table of config.toml".into(),
                false => suggest(name, known.keys().map(String::as_str)),
            };
            self.with_warnings(Error::refused(format!("unknown outside agent `{}`; {hint}", clip(name, 100))))
        })
    }
}

impl OutsideAgent {
    /// Makes the program's path absolute. A relative one would start in the workspace, which agents can write to.
    pub fn anchor(&mut self, anchor: impl Fn(&Path) -> PathBuf) {
        if let Protocol::Acp { command, .. } = &mut self.protocol
            && let Some(program) = command.first_mut().filter(|program| program.contains('/'))
        {
            *program = anchor(program.as_ref()).to_string_lossy().into_owned();
        }
    }

    /// The value of its key, if it is meant to have one.
    pub fn secret(&self) -> Result<Option<String>, String> {
        let read = |name: &String| variable(name).ok_or(format!("its key is missing; set {name}"));
        self.key.as_ref().map(read).transpose()
    }

    /// What one step of it is taken to spend at most. Each limit of `budget` needs a figure.
    pub fn bound(&self, name: &str, budget: &Budget) -> Result<Amount> {
        let (key, limit) = match (self.max_tokens, self.max_cost) {
            (None, _) if budget.has_limit(Limit::Tokens) => ("max_tokens", "tokens"),
            (_, None) if budget.has_limit(Limit::Cost) => ("max_cost", "cost"),
            _ => {
                return Ok(Amount {
                    tokens: self.max_tokens.unwrap_or(0),
                    cost: self.max_cost.unwrap_or_default(),
                });
            }
        };
        Err(Error::refused(format!(
            "the outside agent `{name}` cannot be held to a limit on {limit}; declare the most that one step \
             of it takes as `{key}` in [outside.{name}]"
        )))
    }

    /// The reason for a step whose agent was silent for too long.
    pub fn stalled(&self) -> String {
        format!("it was silent for {} (`stall_timeout`)", humantime::format_duration(self.stall))
    }
}
