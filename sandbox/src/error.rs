//! Why a sandbox could not start.

use std::fmt::Display;
use std::io;

type Reason = Box<dyn std::error::Error + Send + Sync>;

/// Why a policy was rejected or a sandbox could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A value in the policy cannot be used.
    #[error("sandbox setting `{setting}`: cannot use `{value}`: {reason}")]
    Policy {
        /// The field of the policy.
        setting: &'static str,
        /// The field's value.
        value: String,
        /// What is wrong with the value.
        #[source]
        reason: Reason,
    },
    /// This system cannot confine commands.
    #[error("cannot confine commands: {0}; pass `--sandbox off` to run them unconfined")]
    Unsupported(String),
    /// A step of the setup failed.
    #[error("cannot start the sandbox: {0}")]
    Start(#[from] io::Error),
}

impl Error {
    pub(crate) fn policy(setting: &'static str, value: impl Display, reason: impl Into<Reason>) -> Self {
        Self::Policy { setting, value: value.to_string(), reason: reason.into() }
    }
}

/// An I/O error, with the step of the setup in which it happened.
#[derive(Debug, thiserror::Error)]
#[error("{step}: {source}")]
struct StepError {
    step: String,
    source: io::Error,
}

/// Adds the name of the step that failed to an error, since an error number alone says little about a long
/// setup.
pub(crate) trait ErrorContext<T> {
    fn during(self, step: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> ErrorContext<T> for Result<T, E> {
    fn during(self, step: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let source = error.into();
            io::Error::new(source.kind(), StepError { step: step.to_string(), source })
        })
    }
}
