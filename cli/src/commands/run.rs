//! `bogie run` and `bogie resume`.

use std::path::PathBuf;

use bogie_harness::{Error, Home, Run, read_text};
use clap::Args;

use super::argument_or_stdin;
use super::foreground::carry_out;
use crate::options::RunOptions;

pub const EXAMPLES: &str = "\
Examples:
  bogie run 'fix the failing test' --check 'make test' --protect tests --protect Makefile
  bogie run 'update the docs' --goal 'every flag is documented' --max-cost 2 --worktree
  bogie run --task-file issue.md --role planner --model ollama/NAME --json";

#[derive(Args)]
pub struct RunArgs {
    /// What to do, or `-` to read it from standard input
    #[arg(required_unless_present = "task_file")]
    task: Option<String>,
    /// Read the task from a file
    #[arg(long, value_name = "FILE", conflicts_with = "task")]
    task_file: Option<PathBuf>,
    /// A name for the run
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    options: RunOptions,
}

#[derive(Args)]
pub struct ResumeArgs {
    /// The run, as `bogie runs` names it
    id: String,
    /// What to tell the agent first, or `-` to read it from standard input
    message: Option<String>,
    #[command(flatten)]
    options: RunOptions,
}

pub async fn start(home: &Home, RunArgs { task, task_file, id, options }: RunArgs) -> Result<u8, Error> {
    let task = match task_file {
        // The process that takes the run over reads it.
        _ if options.detach => String::new(),
        Some(file) => read_text(&file)?,
        None => argument_or_stdin(task.unwrap_or_default())?,
    };
    carry_out(options, async |launch| Run::start(home, id.as_deref(), task.trim(), launch).await).await
}

pub async fn resume(home: &Home, ResumeArgs { id, message, options }: ResumeArgs) -> Result<u8, Error> {
    let message = message.filter(|_| !options.detach).map(argument_or_stdin).transpose()?;
    carry_out(options, async |launch| Run::resume(home, &id, message.as_deref().map(str::trim), launch).await)
        .await
}
