//! `bogie serve`: the dashboard and its HTTP API. It reads journals, and runs work in processes of their own.
//!
//! `run_view/` folds a journal into data, `components/` draws that data as HTML, and `pages/` and `export`
//! assemble the components into pages. `api/` serves the same data as JSON, and takes every request that
//! changes something.

mod api;
mod assets;
mod benchmarks;
mod catalogue;
mod components;
mod error;
mod export;
mod guard;
mod launcher;
mod pages;
mod rehearsal;
mod run_index;
mod run_view;
mod schemas;
mod state;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn_with_state, map_response};
use bogie_harness::{Error, Home};
use tokio::net::TcpListener;

use crate::render::terminal::{self, sanitize};
pub use export::export;
use guard::AccessToken;
use state::AppState;

/// Serves until Ctrl-C or `kill`. Runs that the server has started go on afterwards.
pub async fn serve(home: &Home, port: u16, workspace: PathBuf, benchmarks: &[PathBuf]) -> Result<(), Error> {
    let interrupt = crate::signals::shutdown_signal()?;
    let app = Arc::new(AppState::new(home.clone(), workspace, benchmarks)?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
        Error::Refused(format!("cannot listen on port {port}: {error}; choose another, or pass --port 0"))
    })?;
    let failed = |error: std::io::Error| Error::Failed(format!("the server failed: {error}"));
    let address = listener.local_addr().map_err(failed)?;
    let token = AccessToken::new()?;
    terminal::print(format_args!("http://{address}/?token={}\n", token.as_str()))?;
    terminal::eprint(format_args!(
        "The dashboard of {} is at that address. Whoever has it can run commands as you.\n\
         Ctrl-C stops the dashboard; runs go on.\n",
        sanitize(&app.workspace.to_string_lossy())
    ));
    // A request passes through the layers from the last to the first.
    let routes = api::routes()
        .merge(pages::routes())
        .fallback(error::no_route)
        .method_not_allowed_fallback(error::no_method)
        .layer(from_fn_with_state(token, guard::require_token))
        .merge(assets::routes())
        .layer(DefaultBodyLimit::max(guard::BODY_BYTES))
        .layer(axum::middleware::from_fn(guard::check_request))
        .layer(map_response(error::as_json))
        .layer(map_response(guard::add_security_headers))
        .with_state(app);
    tokio::select! {
        served = axum::serve(listener, routes) => served.map_err(failed),
        () = interrupt => Ok(()),
    }
}
