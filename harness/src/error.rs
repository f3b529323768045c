//! Why something could not be started or looked up. A run that has started ends with an `Ending` instead.

use std::fmt::Display;
use std::path::Path;

/// A request that was not carried out. Nothing was spent.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Bad arguments, configuration or input.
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

/// Does `work` off the thread that the agents share.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::failed)?
}

#[doc(hidden)]
impl From<git2::Error> for Error {
    fn from(error: git2::Error) -> Self {
        Self::Failed(format!("the checkpoint store failed: {}", error.message()))
    }
}
