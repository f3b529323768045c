//! The `[notify]` table: who is told of a question, a long wait and the ending.

use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::home::replace_private;

/// The file in a run's folder with the `url` that its flags gave. It is a secret, so no record has it.
const URL_FILE: &str = "notify-url";

/// The `[notify]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NotifySettings {
    /// A shell command that gets each notification as JSON on its standard input.
    pub command: Option<String>,
    /// A URL to which each notification is posted as JSON.
    pub url: Option<String>,
    /// How long a run waits for a provider before it sends a notification; 5 minutes by default.
    #[serde(with = "bogie_rail::duration")]
    #[schemars(with = "Option<bogie_rail::Timeout>")]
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

    /// Moves `url` out of a run's flags, and into a file in the run's `folder` that only the user can read.
    pub fn store_url(&mut self, folder: &Path) -> Result<()> {
        let path = folder.join(URL_FILE);
        let stored = match self.url.take() {
            Some(url) => replace_private(folder, URL_FILE, &url),
            None if path.exists() => std::fs::remove_file(&path),
            None => Ok(()),
        };
        stored.map_err(Error::at(&path))
    }

    /// Takes back what [`store_url`](Self::store_url) has stored.
    pub fn load_url(&mut self, folder: &Path) {
        self.url = std::fs::read_to_string(folder.join(URL_FILE)).ok();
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
