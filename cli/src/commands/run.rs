//! `bogie run` and `bogie resume`.

use std::path::PathBuf;

use bogie_harness::{Error, History, Home, Run, expand_command, read_text};
use clap::Args;

use super::foreground::carry_out;
use super::{argument_or_stdin, piped_input};
use crate::options::RunOptions;

pub const EXAMPLES: &str = "\
Examples:
  bogie run 'fix the failing test' --check 'make test' --protect tests --protect Makefile
  bogie run 'update the docs' --goal 'every flag is documented' --max-cost 2 --worktree
  bogie run --task-file issue.md --role planner --model ollama/NAME --json";

#[derive(Args)]
pub struct RunArgs {
    /// What to do, or one of your slash commands, or `-` to read it from standard input; piped text is added to it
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
    /// What to tell the agent first, in any form that a task may have
    message: Option<String>,
    #[command(flatten)]
    options: RunOptions,
}

pub async fn start(home: &Home, RunArgs { task, task_file, id, options }: RunArgs) -> Result<u8, Error> {
    let (task, piped) = match task_file {
        // The process that takes the run over reads it.
        _ if options.detach => (String::new(), None),
        Some(file) => (read_text(&file)?, piped_input::read()?),
        None => (argument_or_stdin(task.unwrap_or_default())?, piped_input::read()?),
    };
    carry_out(options, async |launch| {
        let task = expand_command(home, None, &launch, task.trim()).await?;
        Run::start(home, id.as_deref(), &piped_input::join(task, piped), launch).await
    })
    .await
}

pub async fn resume(home: &Home, ResumeArgs { id, message, options }: ResumeArgs) -> Result<u8, Error> {
    let message = message.filter(|_| !options.detach).map(argument_or_stdin).transpose()?;
    let piped = if message.is_some() { piped_input::read()? } else { None };
    carry_out(options, async |launch| {
        let run = History::open(home, &id)?;
        let message = expand_command(home, Some(&run), &launch, message.unwrap_or_default().trim()).await?;
        Run::resume(home, &id, Some(&piped_input::join(message, piped)), launch).await
    })
    .await
}
