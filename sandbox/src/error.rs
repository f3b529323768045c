//! Why a sandbox could not start.

use std::fmt::Display;
use std::io;

/// Why a policy was rejected or a sandbox could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A value in the policy cannot be used.
    #[error("sandbox setting `{setting}`: cannot use `{value}`: {reason}")]
    Policy {
        /// The field of the policy.
        setting: &'static str,
        /// What it held.
        value: String,
        /// What is wrong with it.
        reason: String,
    },
    /// This system cannot confine commands.
    #[error("cannot confine commands: {0}; pass `--sandbox off` to run them unconfined")]
    Unsupported(String),
    /// A step of the setup failed.
    #[error("cannot start the sandbox: {0}")]
    Start(#[from] io::Error),
}

impl Error {
    pub(crate) fn policy(setting: &'static str, value: impl Display, reason: impl Display) -> Self {
        Self::Policy { setting, value: value.to_string(), reason: reason.to_string() }
    }
}

/// Names the step that failed, since an error number alone says little about a long setup.
pub(crate) trait During<T> {
    fn during(self, step: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("{step}: {error}"))
        })
    }
}
