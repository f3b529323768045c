//! Why a flow cannot go on. An agent's failure is not an error: it is an [`Outcome`](crate::Outcome).

use std::fmt::Display;
use std::sync::Arc;

use bogie_rail::Ending;

/// An error that stops a flow.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The flow, or its input, is wrong.
    #[error("{message}")]
    Invalid {
        /// Each line is one problem.
        message: String,
        /// The error behind the message, if there is one.
        #[source]
        source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    },
    /// The flow ends here, without a result.
    #[error("{}", .0.reason.as_deref().unwrap_or_default())]
    Ends(Ending),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::Invalid { message: message.to_string(), source: None }
    }

    /// An error whose message is that of `source`.
    pub(crate) fn from_source(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::with_source(source.to_string(), source)
    }

    /// An error whose message is `context`, and then that of `source`.
    pub(crate) fn in_context(
        context: impl Display,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self::with_source(format!("{context}: {source}"), source)
    }

    fn with_source(message: String, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Invalid { message, source: Some(Arc::new(source)) }
    }

    /// Puts `location` before each line of the message, to say where the problem lies.
    pub(crate) fn within(self, location: &str) -> Self {
        match self {
            Self::Invalid { message, source } => {
                let lines: Vec<_> = message.lines().map(|line| format!("{location}: {line}")).collect();
                Self::Invalid { message: lines.join("\n"), source }
            }
            other => other,
        }
    }
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid { message, .. } => Self::failed(message),
            Error::Ends(ending) => ending,
        }
    }
}

/// Deserializes `value`. The error for an unknown key suggests a known one.
pub(crate) fn parsed<T: serde::de::DeserializeOwned>(value: &serde_json::Value) -> Result<T> {
    T::deserialize(value).map_err(|error| {
        let message = error.to_string();
        let message = match message.strip_prefix("unknown field `").and_then(|rest| rest.split_once('`')) {
            Some((key, expected)) => {
                let hint = bogie_rail::suggest(key, expected.split('`').skip(1).step_by(2));
                format!("unknown key `{}`; {hint}", bogie_rail::clip(key, 100))
            }
            None => bogie_rail::clip(&message, 400).into(),
        };
        Error::with_source(message, error)
    })
}
