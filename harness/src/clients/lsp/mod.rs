//! A client of the Language Server Protocol. It knows nothing of turns or checkpoints.

mod connection;
mod documents;
pub(crate) mod languages;
pub(crate) mod launcher;
mod pool;
mod reports;
mod server;
mod server_state;

pub(crate) use documents::{Document, Session};
pub(crate) use pool::LanguageServers;
pub(crate) use server::Server;

/// A server's answer, or the reason why it gave none, worded for the user.
pub(crate) type LspResult<T> = Result<T, String>;
