//! Why a benchmark, or one attempt in it, could not go on.

use std::fmt::Display;
use std::path::Path;

type Source = Box<dyn std::error::Error + Send + Sync>;

/// A failure that the agent under test did not cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The user's input is wrong. Nothing was spent.
    #[error("{0}")]
    Refused(String),
    /// A file, flag or dataset that the user named cannot be used. Nothing was spent.
    #[error("{subject}: {source}")]
    BadInput {
        /// What cannot be used, such as a file's path.
        subject: String,
        /// Why it cannot be used.
        source: Source,
    },
    /// The machine failed, as the message describes.
    #[error("{0}")]
    Failed(String),
    /// The machine failed at a file or an operation.
    #[error("{subject}: {source}")]
    Operation {
        /// The file's path, or what could not be done.
        subject: String,
        /// Why it failed.
        source: Source,
    },
    /// The machine failed with an error that needs no context.
    #[error(transparent)]
    Other(Source),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// True if the user's input is to blame, and false if the machine is.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::BadInput { .. })
    }

    pub(crate) fn refused(message: impl Display) -> Self {
        Self::Refused(message.to_string())
    }

    pub(crate) fn bad_input(subject: impl Display, source: impl Into<Source>) -> Self {
        Self::BadInput { subject: subject.to_string(), source: source.into() }
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::Failed(message.into())
    }

    pub(crate) fn operation(subject: impl Display, source: impl Into<Source>) -> Self {
        Self::Operation { subject: subject.to_string(), source: source.into() }
    }

    pub(crate) fn other(source: impl Into<Source>) -> Self {
        Self::Other(source.into())
    }

    /// Blames the user's file at `path`.
    pub(crate) fn in_file<S: Into<Source>>(path: &Path) -> impl Fn(S) -> Self {
        move |source| Self::bad_input(path.display(), source)
    }

    /// Blames the machine for a failure at `path`.
    pub(crate) fn at<S: Into<Source>>(path: &Path) -> impl Fn(S) -> Self {
        move |source| Self::operation(path.display(), source)
    }
}
