//! The `[notify]` table: who is told of a question, a long wait and the ending.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The `[notify]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NotifySettings {
    /// A line for the shell, which gets JSON on its standard input.
    pub command: Option<String>,
    /// An address to which the same JSON is posted.
    pub url: Option<String>,
    /// How long a wait for a provider must be to be told; 5 minutes by default.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub long_wait: Option<Duration>,
}

impl NotifySettings {
    pub(super) fn over(self, below: Self) -> Self {
        Self {
            command: self.command.or(below.command),
            url: self.url.or(below.url),
            long_wait: self.long_wait.or(below.long_wait),
        }
    }

    /// The address to post to. An error does not repeat it, since a webhook's address is its secret.
    pub fn parsed_url(&self) -> Result<Option<reqwest::Url>> {
        let parse = |url: &str| {
            let url =
                reqwest::Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            url.ok_or_else(|| Error::refused("[notify]: `url` must start with http:// or https://"))
        };
        self.url.as_deref().filter(|url| !url.is_empty()).map(parse).transpose()
    }
}
