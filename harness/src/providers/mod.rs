//! From `PROVIDER/NAME` and the settings to a model that can be called.

mod anthropic;
mod chat;
mod failure;
mod http;
mod models;
mod presets;
mod responses;
mod script;
mod shapes;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Model, Price, suggest};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderValue};

use crate::config::Settings;
use crate::error::{Error, Result};
use http::{Endpoint, Wire};
pub(crate) use http::{client_for, root};
pub(crate) use models::{Facts, Table};
pub(crate) use presets::variable;
use presets::{Api, PRESETS, Preset};

const SCRIPT: &str = "script";
const WINDOW_IF_UNKNOWN: u64 = 128_000;
const OUTPUT_IF_UNKNOWN: u64 = 16_384;
const STALL: Duration = Duration::from_secs(300);

/// A model that is ready to be called.
#[derive(Clone)]
pub(crate) struct Connection {
    pub model: Arc<dyn Model>,
    /// `PROVIDER/NAME`, in a form that means the same from any folder.
    pub name: String,
    /// The address, if it is not the provider's own.
    pub base_url: Option<String>,
    /// The variable that the key came from.
    pub key_variable: Option<&'static str>,
    pub facts: Facts,
    pub price: Option<Price>,
    pub max_output: Option<u64>,
}

/// The window of a model with these facts, in tokens.
pub(crate) fn window(facts: &Facts, settings: &Settings) -> u64 {
    settings.context_window.or(facts.context_window).unwrap_or(WINDOW_IF_UNKNOWN)
}

/// The tokens to keep free for a reply, whether or not a cap is sent.
pub(crate) fn reply_room(facts: &Facts, settings: &Settings) -> u64 {
    facts.max_output.unwrap_or(OUTPUT_IF_UNKNOWN).min(window(facts, settings) / 4).max(16)
}

/// Every variable that may hold a provider's key.
pub fn key_variables() -> Vec<String> {
    PRESETS.iter().flat_map(|preset| preset.key_variables).map(|&name| name.into()).collect()
}

/// The provider's part of a model's name.
pub(crate) fn provider_of(model: &str) -> String {
    model.split('/').next().unwrap_or_default().trim().to_lowercase()
}

pub(crate) fn is_script(model: &str) -> bool {
    provider_of(model) == SCRIPT
}

/// The model for the first key that is set, and that key's variable.
pub(crate) fn choose(settings: &Settings) -> Result<(String, &'static str)> {
    if settings.base_url.is_some() {
        // The address may be anyone's, so no key is sent there on a guess.
        return Err(Error::refused("--base-url needs --model too, such as --model compatible/NAME"));
    }
    let ready =
        |preset: &Preset| Some((format!("{}/{}", preset.name, preset.default_model?), preset.key()?.0));
    PRESETS.iter().find_map(ready).ok_or_else(|| {
        let keyed = PRESETS.iter().filter(|preset| preset.default_model.is_some());
        let variables = keyed.map(|preset| preset.key_variables[0]).collect::<Vec<_>>().join(", ");
        Error::refused(format!(
            "no model is named and no key is set. Set one of {variables}; or name a local model, as in \
             --model ollama/NAME or --model compatible/NAME --base-url URL. `bogie demo` needs neither."
        ))
    })
}

pub(crate) fn connect(model: &str, settings: &Settings) -> Result<Connection> {
    let name = model.split_once('/').map(|(_, name)| name.trim()).filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| {
        Error::refused(format!(
            "the model `{model}` must be written PROVIDER/NAME, as in anthropic/claude-sonnet-5-5"
        ))
    })?;
    let provider = provider_of(model);
    if provider == SCRIPT {
        return connect_script(name.as_ref(), settings);
    }
    let preset = PRESETS.iter().find(|preset| preset.name == provider).ok_or_else(|| {
        let hint = suggest(&provider, PRESETS.iter().map(|preset| preset.name).chain([SCRIPT]));
        Error::refused(format!("unknown provider `{provider}`; {hint}"))
    })?;
    let full_name = format!("{provider}/{name}");
    let facts = Facts::of(&full_name, &settings.models)?;
    let base_url = settings.base_url.clone().or_else(|| variable(preset.url_variable?));
    let key = preset.key();
    if key.is_none() && base_url.is_none() && preset.default_model.is_some() {
        return Err(Error::refused(format!("{full_name} needs a key; set {}", preset.key_variables[0])));
    }
    let base = base_url.as_deref().or(preset.url);
    let base = base.ok_or_else(|| {
        Error::refused(format!("{full_name} needs --base-url, such as http://localhost:8080/v1"))
    })?;
    let mut endpoint = Endpoint::new(
        address(base, preset.api)?,
        headers(preset.api, key.as_ref())?,
        wire(preset.api, name, &facts, settings),
        settings.stall_timeout.unwrap_or(STALL),
        settings.ca_file.as_deref(),
    )?;
    endpoint.about_key = match &key {
        Some((variable, _)) => format!(" (the key is from {variable})"),
        None => format!(" (no key was sent; set {})", preset.key_variables[0]),
    };
    // A server that we know nothing of knows its own cap best, unless a budget needs one.
    let capped = settings.context_window.or(facts.context_window).or(facts.max_output).is_some()
        || preset.api == Api::Messages
        || settings.max_tokens.is_some()
        || settings.max_cost.is_some();
    Ok(Connection {
        model: Arc::new(endpoint),
        name: full_name,
        base_url,
        key_variable: key.map(|(variable, _)| variable),
        price: facts.price(),
        // Some servers refuse a prompt and a cap that do not fit the window together.
        max_output: capped.then(|| reply_room(&facts, settings)),
        facts,
    })
}

fn connect_script(path: &Path, settings: &Settings) -> Result<Connection> {
    let script = script::Script::load(path)?;
    let path = std::path::absolute(path).map_err(Error::in_file(path))?;
    let facts = Facts::of(SCRIPT, &settings.models)?;
    Ok(Connection {
        model: Arc::new(script),
        name: format!("{SCRIPT}/{}", path.display()),
        base_url: None,
        key_variable: None,
        price: Some(facts.price().unwrap_or_default()),
        max_output: None,
        facts,
    })
}

fn wire(api: Api, name: &str, facts: &Facts, settings: &Settings) -> Box<dyn Wire> {
    let (model, effort) = (name.to_owned(), settings.effort.map(|effort| effort.name().to_owned()));
    match api {
        Api::Messages => {
            Box::new(anthropic::Messages { model, effort, adaptive: facts.reasoning == Some(true) })
        }
        Api::Responses => {
            let reasons = facts.reasoning.unwrap_or(effort.is_some() || is_openai_reasoner(name));
            Box::new(responses::Responses { model, effort, reasons })
        }
        Api::Chat(dialect) => Box::new(chat::Chat { model, effort, dialect }),
    }
}

fn is_openai_reasoner(name: &str) -> bool {
    let generation = |prefix| name.strip_prefix(prefix)?.chars().next()?.to_digit(10);
    generation("gpt-").is_some_and(|number| number >= 5) || generation("o").is_some()
}

/// The endpoint under `base`, which may already end in part or all of its path.
fn address(base: &str, api: Api) -> Result<Url> {
    let parsed = Url::parse(base.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = parsed.ok_or_else(|| {
        Error::refused("the base URL must be a whole address that starts with http:// or https://")
    })?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Error::refused(
            "the base URL holds a password, which would be stored; use the key's variable",
        ));
    }
    let (version, leaf) = match api {
        Api::Messages => ("/v1", "/messages"),
        Api::Responses => ("", "/responses"),
        Api::Chat(_) => ("", "/chat/completions"),
    };
    let path = url.path().trim_end_matches('/');
    let path = path.strip_suffix(leaf).unwrap_or(path);
    let path = format!("{}{version}{leaf}", path.strip_suffix(version).unwrap_or(path));
    url.set_path(&path);
    Ok(url)
}

fn headers(api: Api, key: Option<&(&str, String)>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    if api == Api::Messages {
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
    }
    if let Some((variable, key)) = key {
        let (name, value) = if api == Api::Messages {
            ("x-api-key", key.clone())
        } else {
            ("authorization", format!("Bearer {key}"))
        };
        let value = HeaderValue::try_from(value);
        let mut value =
            value.map_err(|_| Error::refused(format!("{variable} holds a character that no key has")))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}
