//! The providers that `--model` can name.

use super::chat::Dialect;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Api {
    Messages,
    Responses,
    Chat(Dialect),
}

pub(super) struct Preset {
    pub name: &'static str,
    pub api: Api,
    pub url: Option<&'static str>,
    /// The variable in which the provider's own SDK looks for another address.
    pub url_variable: Option<&'static str>,
    pub key_variables: &'static [&'static str],
    /// The model that is chosen when only this provider's key is set. Providers without one need no key.
    pub default_model: Option<&'static str>,
}

/// The providers, in the order in which their keys are tried when no model is named.
pub(super) const PRESETS: &[Preset] = &[
    Preset {
        name: "anthropic",
        api: Api::Messages,
        url: Some("https://api.anthropic.com"),
        url_variable: Some("ANTHROPIC_BASE_URL"),
        key_variables: &["ANTHROPIC_API_KEY"],
        default_model: Some("claude-sonnet-5-5"),
    },
    Preset {
        name: "openai",
        api: Api::Responses,
        url: Some("https://api.openai.com/v1"),
        url_variable: Some("OPENAI_BASE_URL"),
        key_variables: &["OPENAI_API_KEY"],
        default_model: Some("gpt-6.2-sol"),
    },
    Preset {
        name: "gemini",
        api: Api::Chat(Dialect::Gemini),
        url: Some("https://generativelanguage.googleapis.com/v1beta/openai"),
        url_variable: None,
        key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        default_model: Some("gemini-3.8-flash"),
    },
    Preset {
        name: "deepseek",
        api: Api::Chat(Dialect::DeepSeek),
        url: Some("https://api.deepseek.com"),
        url_variable: None,
        key_variables: &["DEEPSEEK_API_KEY"],
        default_model: Some("deepseek-v4-pro"),
    },
    Preset {
        name: "openrouter",
        api: Api::Chat(Dialect::OpenRouter),
        url: Some("https://openrouter.ai/api/v1"),
        url_variable: None,
        key_variables: &["OPENROUTER_API_KEY"],
        default_model: Some("openai/gpt-6.2-sol"),
    },
    Preset {
        name: "ollama",
        api: Api::Chat(Dialect::Plain),
        url: Some("http://localhost:11434/v1"),
        url_variable: None,
        key_variables: &["OLLAMA_API_KEY"],
        default_model: None,
    },
    Preset {
        name: "compatible",
        api: Api::Chat(Dialect::Plain),
        url: None,
        url_variable: None,
        key_variables: &["BOGIE_API_KEY"],
        default_model: None,
    },
];

impl Preset {
    /// The first key that is set, and the variable that holds it.
    pub fn key(&self) -> Option<(&'static str, String)> {
        self.key_variables.iter().find_map(|&name| Some((name, variable(name)?)))
    }
}

/// The value of an environment variable, unless it is blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
