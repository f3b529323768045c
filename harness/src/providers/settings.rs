//! The `[providers.NAME]` table, and the presets, which are tables of the same kind.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bogie_rail::{Extra, suggest};
use reqwest::header::HeaderName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SCRIPT;
use crate::error::{Error, Result};
use crate::text::{OneOrMany, one_or_many};
use crate::variables::{Expanded, is_variable_name};

/// The user's tables, by the provider's name.
pub(crate) type ProviderTable = BTreeMap<String, ProviderSettings>;

/// The fields of a request that the conversation and the budget decide.
const RESERVED_FIELDS: [&str; 11] = [
    "model",
    "stream",
    "messages",
    "input",
    "system",
    "instructions",
    "tools",
    "n",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
];

/// The presets, in the order of their file.
static PRESETS: LazyLock<Vec<(String, ProviderSettings)>> = LazyLock::new(|| {
    let text = include_str!("presets.toml");
    let mut presets = Vec::from_iter(toml::from_str::<ProviderTable>(text).unwrap_or_default());
    presets.sort_by_cached_key(|(name, _)| text.find(&format!("[{name}]")));
    presets
});

/// How one provider is reached. A table with the name of a preset changes only the keys that it has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProviderSettings {
    /// The API that the provider speaks.
    pub wire: Option<WireKind>,
    /// The provider whose deviations from that API this provider shares; `plain` by default.
    pub dialect: Option<Dialect>,
    /// The address of the provider's API.
    pub base_url: Option<String>,
    /// An environment variable that replaces `base_url` when it is set.
    pub base_url_env: Option<String>,
    /// The environment variable that holds the API key. Of several, the first that is set counts.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub key_env: Vec<String>,
    /// A shell command that prints the API key. It is run again when the provider refuses the key.
    pub key_command: Option<String>,
    /// The only header that carries the API key. By default, the API's usual headers do.
    pub key_header: Option<String>,
    /// Whether the provider can be used when no variable of `key_env` is set.
    pub key_optional: Option<bool>,
    /// More headers. A value may hold `${NAME}` or `${NAME:-default}`, and an empty one removes the header.
    pub headers: BTreeMap<String, String>,
    /// An environment variable with more headers, as lines of `Name: value`.
    pub headers_env: Option<String>,
    /// Query parameters for each request. A value may hold `${NAME}`.
    pub query: BTreeMap<String, String>,
    /// More fields for the body of each request. They are merged into Bogie's own.
    pub body: Extra,
    /// The model to use if none is named and this provider's key is set.
    pub default_model: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WireKind {
    Messages,
    Responses,
    Chat,
}

/// The servers whose requests or replies need special handling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Dialect {
    #[default]
    Plain,
    Anthropic,
    OpenRouter,
    Gemini,
    DeepSeek,
    Ollama,
}

impl ProviderSettings {
    /// These settings on top of `below`.
    fn over(self, mut below: Self) -> Self {
        // A key or an address that the user gives must not lose to a variable that happens to be set.
        let has_own_key = !self.key_env.is_empty() || self.key_command.is_some();
        let is_moved = self.base_url.is_some();
        for (name, value) in self.headers {
            below.headers.retain(|known, _| !known.eq_ignore_ascii_case(&name));
            below.headers.insert(name, value);
        }
        below.query.extend(self.query);
        super::shapes::merge(&mut below.body, self.body);
        Self {
            wire: self.wire.or(below.wire),
            dialect: self.dialect.or(below.dialect),
            base_url: self.base_url.or(below.base_url),
            base_url_env: self.base_url_env.or(below.base_url_env.filter(|_| !is_moved)),
            key_env: if has_own_key { self.key_env } else { below.key_env },
            key_command: if has_own_key { self.key_command } else { below.key_command },
            key_header: self.key_header.or(below.key_header),
            key_optional: self
                .key_optional
                .or(below.key_optional.or(is_moved.then_some(true)).filter(|_| !has_own_key)),
            headers_env: self.headers_env.or(below.headers_env),
            default_model: self.default_model.or(below.default_model),
            ..below
        }
    }

    /// What is wrong with the table, whatever the environment holds.
    fn fault(&self, is_preset: bool) -> Option<String> {
        let mut variables = self.key_env.iter().chain(&self.base_url_env).chain(&self.headers_env);
        let mut headers = self.headers.keys().chain(&self.key_header);
        let literal_url = self.base_url.as_ref().filter(|url| !url.contains("${"));
        if !is_preset && self.wire.is_none() {
            Some("it needs a `wire`: \"messages\", \"responses\" or \"chat\"".into())
        } else if !is_preset && self.base_url.is_none() && self.base_url_env.is_none() {
            Some("it needs a `base_url`".into())
        } else if let Some(Err(cause)) = literal_url.map(|url| super::parse_base_url(url)) {
            Some(cause.to_string())
        } else if variables.any(|name| !is_variable_name(name)) {
            // The value is not repeated, because it may be the key itself.
            Some(
                "`key_env`, `base_url_env` and `headers_env` take the name of a variable, with no `$`, and not its value"
                    .into(),
            )
        } else if self.key_command.as_ref().is_some_and(|command| command.trim().is_empty()) {
            Some("`key_command` is empty".into())
        } else if headers.any(|name| HeaderName::try_from(name).is_err()) {
            Some("a header's name may hold only letters, digits and `-`".into())
        } else {
            let field = RESERVED_FIELDS.iter().find(|&&field| self.body.contains_key(field))?;
            Some(format!("`body` cannot set `{field}`, which the run decides"))
        }
    }

    /// The values that may hold `${NAME}`, filled in. Each comes with the name of its header or parameter.
    pub(super) fn expansions(&self) -> impl Iterator<Item = (&str, Expanded)> {
        let values = self.headers.iter().chain(&self.query).map(|(name, value)| (name.as_str(), value));
        values
            .chain(self.base_url.iter().map(|url| ("base_url", url)))
            .map(|(name, value)| (name, Expanded::of(value)))
    }
}

/// The tables of `upper` on top of those of `lower`.
pub(crate) fn merge_tables(mut lower: ProviderTable, upper: ProviderTable) -> ProviderTable {
    for (name, settings) in upper {
        let same = lower.keys().find(|known| known.eq_ignore_ascii_case(&name)).cloned();
        let merged = match same.and_then(|known| lower.remove(&known)) {
            Some(below) => settings.over(below),
            None => settings,
        };
        lower.insert(name.to_lowercase(), merged);
    }
    lower
}

/// Refuses a table that is wrong, whether or not the run uses it.
pub(crate) fn check_tables(tables: &ProviderTable) -> Result<()> {
    for (name, settings) in tables {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let fault = if name.is_empty() || !name.bytes().all(is_legal) || name.eq_ignore_ascii_case(SCRIPT) {
            Some(format!(
                "a provider's name may hold only letters, digits, `-`, `_` and `.`, and cannot be `{SCRIPT}`"
            ))
        } else {
            settings.fault(presets().any(|(preset, _)| preset.eq_ignore_ascii_case(name)))
        };
        if let Some(fault) = fault {
            return Err(Error::refused(format!("[providers.{name}]: {fault}")));
        }
    }
    Ok(())
}

pub(super) fn presets() -> impl Iterator<Item = (&'static str, &'static ProviderSettings)> {
    PRESETS.iter().map(|(name, settings)| (name.as_str(), settings))
}

/// Every provider's name: the presets' in order, and then the user's own.
pub(super) fn names(tables: &ProviderTable) -> impl Iterator<Item = &str> {
    let own = tables.keys().map(String::as_str).filter(|name| presets().all(|(preset, _)| preset != *name));
    PRESETS.iter().map(|(name, _)| name.as_str()).chain(own)
}

/// The provider `name`, with the user's table over its preset.
pub(super) fn provider(name: &str, tables: &ProviderTable) -> Result<ProviderSettings> {
    let preset = presets().find(|(preset, _)| *preset == name).map(|(_, settings)| settings.clone());
    let own =
        tables.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, settings)| settings.clone());
    match (own, preset) {
        (Some(own), Some(preset)) => Ok(own.over(preset)),
        (own, preset) => own.or(preset).ok_or_else(|| {
            let hint = suggest(name, names(tables).chain([SCRIPT]));
            Error::refused(format!("unknown provider `{name}`; {hint}"))
        }),
    }
}
