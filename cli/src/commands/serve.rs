//! `bogie serve`.

use std::path::PathBuf;

use bogie_harness::{Error, Home};
use clap::Args;

#[derive(Args)]
pub struct ServeArgs {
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

pub async fn execute(home: &Home, ServeArgs { port, workspace, bench }: ServeArgs) -> Result<(), Error> {
    crate::serve::serve(home, port, workspace.unwrap_or(".".into()), &bench).await
}
