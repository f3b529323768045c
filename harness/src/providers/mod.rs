//! Turns `PROVIDER/NAME` and the settings into a model that can be called.

mod anthropic;
mod chat;
mod encoded;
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

use crate::error::{Error, Result};
use crate::secrets::{Secrets, WorkspaceSecrets};
use http::{Endpoint, Wire};
pub(crate) use http::{client_for, root};
pub(crate) use models::{ModelInfo, ModelTable};
pub(crate) use presets::variable;
use presets::{Api, PRESETS, Preset};

const SCRIPT: &str = "script";
const WINDOW_IF_UNKNOWN: u64 = 128_000;
const OUTPUT_IF_UNKNOWN: u64 = 16_384;
const STALL_TIMEOUT: Duration = Duration::from_secs(300);

/// The settings that decide how a model is reached.
#[derive(Clone, Copy)]
pub(crate) struct ConnectOptions<'a> {
    pub base_url: Option<&'a str>,
    pub context_window: Option<u64>,
    pub effort: Option<&'static str>,
    pub stall_timeout: Option<Duration>,
    pub ca_file: Option<&'a Path>,
    /// The user's own prices and windows.
    pub models: &'a ModelTable,
    /// True if the run has a limit on tokens or cost, which needs a cap on each reply.
    pub has_budget: bool,
}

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
    pub info: ModelInfo,
    pub price: Option<Price>,
    pub max_output: Option<u64>,
}

/// The window of a model with this `info`, in tokens.
pub(crate) fn window(info: &ModelInfo, options: &ConnectOptions<'_>) -> u64 {
    options.context_window.or(info.context_window).unwrap_or(WINDOW_IF_UNKNOWN)
}

/// The tokens to keep free for a reply, whether or not a cap is sent.
pub(crate) fn reply_room(info: &ModelInfo, options: &ConnectOptions<'_>) -> u64 {
    info.max_output.unwrap_or(OUTPUT_IF_UNKNOWN).min(window(info, options) / 4).max(16)
}

/// Every variable that may hold a provider's key.
pub fn key_variables() -> Vec<String> {
    PRESETS.iter().flat_map(|preset| preset.key_variables).map(|&name| name.into()).collect()
}

/// The providers' keys that are set.
pub(crate) fn keys() -> Secrets {
    Secrets::held_by(&key_variables())
}

/// `text` without the providers' keys that are set, whatever they look like.
pub fn without_keys(text: &str) -> String {
    keys().redact_text(text)
}

/// `text` without the providers' keys, and without the secrets of the workspaces that this process works in.
pub fn without_secrets(text: &str) -> String {
    let workspaces = WorkspaceSecrets::in_use().into_iter();
    workspaces
        .fold(without_keys(text), |text, workspace| Secrets::default().with(workspace).redact_text(&text))
}

/// The provider's part of a model's name.
pub(crate) fn provider_of(model: &str) -> String {
    model.split('/').next().unwrap_or_default().trim().to_lowercase()
}

pub(crate) fn is_script(model: &str) -> bool {
    provider_of(model) == SCRIPT
}

/// The model for the first key that is set, and that key's variable.
pub(crate) fn choose(options: &ConnectOptions<'_>) -> Result<(String, &'static str)> {
    if options.base_url.is_some() {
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

pub(crate) fn connect(model: &str, options: &ConnectOptions<'_>) -> Result<Connection> {
    let name = model.split_once('/').map(|(_, name)| name.trim()).filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| {
        Error::refused(format!(
            "the model `{model}` must be written PROVIDER/NAME, as in anthropic/claude-sonnet-5-5"
        ))
    })?;
    let provider = provider_of(model);
    if provider == SCRIPT {
        return connect_script(name.as_ref(), options);
    }
    let preset = PRESETS.iter().find(|preset| preset.name == provider).ok_or_else(|| {
        let hint = suggest(&provider, PRESETS.iter().map(|preset| preset.name).chain([SCRIPT]));
        Error::refused(format!("unknown provider `{provider}`; {hint}"))
    })?;
    let full_name = format!("{provider}/{name}");
    let info = ModelInfo::of(&full_name, options.models)?;
    let base_url = options.base_url.map(String::from).or_else(|| variable(preset.url_variable?));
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
        wire(preset.api, name, &info, options),
        options.stall_timeout.unwrap_or(STALL_TIMEOUT),
        options.ca_file,
    )?;
    endpoint.key_hint = match &key {
        Some((variable, _)) => format!(" (the key is from {variable})"),
        None => format!(" (no key was sent; set {})", preset.key_variables[0]),
    };
    let is_capped = preset.api == Api::Messages || needs_cap(&info, options);
    Ok(Connection {
        model: Arc::new(endpoint),
        name: full_name,
        base_url,
        key_variable: key.map(|(variable, _)| variable),
        price: info.price(),
        // Some servers refuse a prompt and a cap that do not fit the window together.
        max_output: is_capped.then(|| reply_room(&info, options)),
        info,
    })
}

/// The connection to a model that the embedding program supplies under `name`.
pub(crate) fn connect_supplied(
    name: &str,
    model: Arc<dyn Model>,
    options: &ConnectOptions<'_>,
) -> Result<Connection> {
    let info = ModelInfo::of(name, options.models)?;
    Ok(Connection {
        model,
        name: name.into(),
        base_url: None,
        key_variable: None,
        price: info.price(),
        max_output: needs_cap(&info, options).then(|| reply_room(&info, options)),
        info,
    })
}

/// Whether requests set a limit on the reply's length. If nothing is known of the model, the server's own limit
/// applies, unless a budget needs one.
fn needs_cap(info: &ModelInfo, options: &ConnectOptions<'_>) -> bool {
    options.has_budget || options.context_window.or(info.context_window).or(info.max_output).is_some()
}

fn connect_script(path: &Path, options: &ConnectOptions<'_>) -> Result<Connection> {
    let script = script::Script::load(path)?;
    let path = std::path::absolute(path).map_err(Error::in_file(path))?;
    let info = ModelInfo::of(SCRIPT, options.models)?;
    Ok(Connection {
        model: Arc::new(script),
        name: format!("{SCRIPT}/{}", path.display()),
        base_url: None,
        key_variable: None,
        price: Some(info.price().unwrap_or_default()),
        max_output: None,
        info,
    })
}

fn wire(api: Api, name: &str, info: &ModelInfo, options: &ConnectOptions<'_>) -> Box<dyn Wire> {
    let model = name.to_owned();
    let effort = options.effort.map(String::from);
    match api {
        Api::Messages => {
            Box::new(anthropic::Messages { model, effort, adaptive: info.reasoning == Some(true) })
        }
        Api::Responses => {
            let reasons = info.reasoning.unwrap_or(effort.is_some() || is_openai_reasoner(name));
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
