//! Why a flow cannot go on. An agent's failure is not an error: it is an [`Outcome`](crate::Outcome).

use bogie_rail::Ending;

/// An error that stops a flow.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The flow, or its input, is wrong. Each line of the message is one problem.
    #[error("{0}")]
    Invalid(String),
    /// The flow ends here, without a result.
    #[error("{}", .0.reason.as_deref().unwrap_or_default())]
    Ends(Ending),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn invalid(cause: impl std::fmt::Display) -> Self {
        Self::Invalid(cause.to_string())
    }

    /// Puts `location` before each line of the message, to say where the problem lies.
    pub(crate) fn within(self, location: &str) -> Self {
        match self {
            Self::Invalid(cause) => Self::Invalid(
                cause.lines().map(|line| format!("{location}: {line}")).collect::<Vec<_>>().join("\n"),
            ),
            other => other,
        }
    }
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(cause) => Self::failed(cause),
            Error::Ends(ending) => ending,
        }
    }
}

/// Deserializes `value`. The error for an unknown key suggests a known one.
pub(crate) fn parsed<T: serde::de::DeserializeOwned>(value: &serde_json::Value) -> Result<T> {
    T::deserialize(value).map_err(|error| {
        let message = error.to_string();
        Error::invalid(match message.strip_prefix("unknown field `").and_then(|rest| rest.split_once('`')) {
            Some((key, expected)) => {
                let hint = bogie_rail::suggest(key, expected.split('`').skip(1).step_by(2));
                format!("unknown key `{}`; {hint}", bogie_rail::clip(key, 100))
            }
            None => bogie_rail::clip(&message, 400).into(),
        })
    })
}
