//! A client of the Language Server Protocol. It knows nothing of turns or checkpoints.

mod connection;
mod documents;
mod heard;
mod pool;
mod reports;
mod server;

pub(super) use documents::{Document, Session};
pub(super) use pool::Supply;
pub(super) use server::Server;

/// Why a server gave no answer, in words for the user.
pub(super) type Outcome<T> = Result<T, String>;
