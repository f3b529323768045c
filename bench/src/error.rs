//! Why a benchmark, or one attempt in it, could not go on.

use std::fmt::Display;
use std::path::Path;

/// A failure that the agent under test did not cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Bad input. Nothing was spent.
    #[error("{0}")]
    Refused(String),
    /// The machine failed.
    #[error("{0}")]
    Failed(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn refused(cause: impl Display) -> Self {
        Self::Refused(cause.to_string())
    }

    pub(crate) fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }

    /// Blames the user's file at `path`.
    pub(crate) fn in_file<C: Display>(path: &Path) -> impl Fn(C) -> Self {
        move |cause| Self::Refused(format!("{}: {cause}", path.display()))
    }

    /// Blames the machine, at `path`.
    pub(crate) fn at<C: Display>(path: &Path) -> impl Fn(C) -> Self {
        move |cause| Self::Failed(format!("{}: {cause}", path.display()))
    }
}
