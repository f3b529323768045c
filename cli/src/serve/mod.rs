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
use clap::Args;
use tokio::net::TcpListener;

use crate::terminal::{self, plain};
use desk::Desk;
pub use export::export;
use guard::Guard;

#[derive(Args)]
pub struct Options {
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = 7433)]
    port: u16,
    /// Where new runs work, and whose flows and lessons are shown [default: the current folder]
    #[arg(short = 'C', value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Show the report of a benchmark's --out folder; repeat it for more
    #[arg(long, value_name = "DIR")]
    bench: Vec<PathBuf>,
}

/// Serves until Ctrl-C or `kill`. The runs that it has started go on.
pub async fn serve(home: &Home, Options { port, workspace, bench }: Options) -> Result<(), Error> {
    let interrupt = crate::attend::interrupt()?;
    let desk = Arc::new(Desk::new(home.clone(), workspace.unwrap_or(".".into()), &bench)?);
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
