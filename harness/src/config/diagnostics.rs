//! The `[diagnostics]` table of a configuration file.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const WAIT: Duration = Duration::from_secs(10);

/// Which language servers there are, and how long they are waited for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DiagnosticsSettings {
    /// The longest that a turn waits for language servers; 10 seconds by default.
    #[serde(with = "bogie_rail::duration")]
    #[schemars(with = "Option<bogie_rail::Timeout>")]
    pub wait: Option<Duration>,
    /// Your own language servers, each under the name of its language.
    pub servers: BTreeMap<String, LanguageServerSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LanguageServerSettings {
    /// The program and its arguments. An empty list turns the language's server off.
    pub command: Vec<String>,
    /// The file extensions of the language. By default, those of the built-in language of the same name, or
    /// else the name itself.
    #[serde(default)]
    #[serde(deserialize_with = "crate::text::one_or_many")]
    #[schemars(with = "crate::text::OneOrMany")]
    pub extensions: Vec<String>,
}

impl DiagnosticsSettings {
    pub fn wait(&self) -> Duration {
        self.wait.unwrap_or(WAIT)
    }

    pub fn over(self, below: Self) -> Self {
        Self {
            wait: self.wait.or(below.wait),
            servers: below.servers.into_iter().chain(self.servers).collect(),
        }
    }
}
