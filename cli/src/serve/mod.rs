//! `bogie serve`: the dashboard and its HTTP API. It reads journals, and runs work in processes of their own.
//!
//! `story/` is what a journal says, `view/` draws that as HTML, `pages/` and `export` put the drawings together,
//! and `api/` gives the same facts as JSON and takes every command.

mod api;
mod assets;
mod benchmarks;
mod board;
mod catalogue;
mod desk;
mod export;
mod failure;
mod guard;
mod launcher;
mod pages;
mod rehearsal;
mod shapes;
mod story;
mod view;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn_with_state, map_response};
use bogie_harness::{Error, Home};
use tokio::net::TcpListener;

use crate::render::terminal::{self, plain};
use desk::Desk;
pub use export::export;
use guard::Guard;

/// Serves until Ctrl-C or `kill`. The runs that it has started go on.
pub async fn serve(home: &Home, port: u16, workspace: PathBuf, benchmarks: &[PathBuf]) -> Result<(), Error> {
    let interrupt = crate::signals::interrupt()?;
    let desk = Arc::new(Desk::new(home.clone(), workspace, benchmarks)?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
        Error::Refused(format!("cannot listen on port {port}: {error}; choose another, or pass --port 0"))
    })?;
    let failed = |error: std::io::Error| Error::Failed(format!("the server failed: {error}"));
    let address = listener.local_addr().map_err(failed)?;
    let guard = Guard::new()?;
    terminal::print(format_args!("http://{address}/?token={}\n", guard.token()))?;
    terminal::tell(format_args!(
        "The dashboard of {} is at that address. Whoever has it can run commands as you.\n\
         Ctrl-C stops the dashboard; runs go on.\n",
        plain(&desk.workspace.to_string_lossy())
    ));
    // A request passes the layers from the last to the first.
    let routes = api::routes()
        .merge(pages::routes())
        .fallback(failure::no_route)
        .method_not_allowed_fallback(failure::no_method)
        .layer(from_fn_with_state(guard, guard::require_token))
        .merge(assets::routes())
        .layer(DefaultBodyLimit::max(guard::BODY_BYTES))
        .layer(axum::middleware::from_fn(guard::admit))
        .layer(map_response(failure::as_json))
        .layer(map_response(guard::harden))
        .with_state(desk);
    tokio::select! {
        served = axum::serve(listener, routes) => served.map_err(failed),
        () = interrupt => Ok(()),
    }
}
