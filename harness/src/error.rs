//! Why something could not be started or looked up. A run that has started ends with an `Ending` instead.

use std::fmt::Display;
use std::path::{Path, PathBuf};

type Source = Box<dyn std::error::Error + Send + Sync>;

/// A request that was not carried out. Nothing was spent.
///
/// Each message is whole: it includes the text of its source.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument or a setting is wrong.
    #[error("{0}")]
    Refused(String),
    /// A file or folder that the user named or wrote is wrong.
    #[error("{}: {source}", path.display())]
    BadFile {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        source: Source,
    },
    /// A rail could not be built, or found that it cannot work.
    #[error("{source}")]
    Rail {
        /// The rail's name.
        rail: String,
        /// The rail's own error.
        source: Source,
    },
    /// The sandbox's rules are wrong, or this machine cannot enforce them.
    #[error("{0}")]
    Sandbox(#[source] bogie_sandbox::Error),
    /// One of Bogie's own files could not be read or written.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        source: Source,
    },
    /// The store of checkpoints failed.
    #[error("the checkpoint store failed: {message}")]
    Checkpoints {
        /// The words of the source, without its codes.
        message: String,
        /// The error of the git library.
        source: Source,
    },
    /// The machine failed in some other way.
    #[error("{0}")]
    Failed(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// True if the request was at fault, and false if the machine was. The command exits 2 or 1 accordingly.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::BadFile { .. } | Self::Rail { .. } | Self::Sandbox(_))
    }

    pub(crate) fn refused(cause: impl Display) -> Self {
        Self::Refused(cause.to_string())
    }

    pub(crate) fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }

    /// Makes a [`BadFile`](Self::BadFile) about `path`.
    pub(crate) fn in_file<S: Into<Source>>(path: &Path) -> impl Fn(S) -> Self {
        move |source| Self::BadFile { path: path.into(), source: source.into() }
    }

    /// Makes an [`Io`](Self::Io) about `path`.
    pub(crate) fn at<S: Into<Source>>(path: &Path) -> impl Fn(S) -> Self {
        move |source| Self::Io { path: path.into(), source: source.into() }
    }
}

/// Does `work` on another thread, so that the agents of this process can go on meanwhile.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::failed)?
}

#[doc(hidden)]
impl From<git2::Error> for Error {
    fn from(error: git2::Error) -> Self {
        Self::Checkpoints { message: error.message().into(), source: error.into() }
    }
}

/// Logs the failure of work that nothing depends on, such as tidying up, so that it does not vanish.
pub(crate) trait LogFailure<T> {
    /// The value, or `None` after the error is logged. `doing` says what the work was.
    fn or_log(self, doing: &str) -> Option<T>;
}

impl<T, E: Display> LogFailure<T> for Result<T, E> {
    fn or_log(self, doing: &str) -> Option<T> {
        self.inspect_err(|error| tracing::debug!(%error, "failed {doing}")).ok()
    }
}
