//! The command line. Each module holds one command or one family of commands, with its arguments.

mod acp;
mod bench;
mod chat;
mod completions;
mod demo;
mod detach;
mod flow;
mod foreground;
mod history;
mod inspect;
mod man;
mod piped_input;
mod reflections;
mod run;
mod schema;
mod serve;
mod storage;
mod verify;
mod work;

use bogie_harness::{Error, Home};
use clap::{CommandFactory, Parser, Subcommand};

use crate::render::terminal;

const EXIT_CODES: &str = "Exit codes: 0 complete, 1 failed, 2 refused (nothing was spent), 3 blocked, 4 exhausted, \
                       5 waiting, 130 cancelled.";

const EXAMPLES: &str = "\
Examples:
  bogie                                     chat in this folder
  bogie demo                                watch a scripted run; needs no key
  bogie run 'fix the failing test' --check 'make test' --max-cost 2
  bogie flow run review-loop 'add a --verbose flag'
  bogie work BACKLOG.md --check 'make test' --max-cost 20
  bogie diff ID                             review a run; `bogie undo ID` takes it back
  bogie serve                               watch every run in a browser";

/// A coding agent for work that runs unattended.
#[derive(Parser)]
#[command(name = "bogie", version, after_help = format!("{EXAMPLES}\n\n{EXIT_CODES}"))]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Work with an agent in this terminal; `bogie` alone does the same
    Chat(chat::ChatArgs),
    /// Do a task in a repository
    #[command(after_help = format!("{}\n\n{EXIT_CODES}", run::EXAMPLES))]
    Run(run::RunArgs),
    /// Go on with a run, with its folder, model and limits unless others are given
    #[command(after_help = EXIT_CODES)]
    Resume(run::ResumeArgs),
    /// Work off a backlog: a fresh agent for each item, and a branch for each or a merge queue
    #[command(after_help = work::AFTER_HELP)]
    Work(Box<work::WorkArgs>),
    /// Find out what a check proves about anyone's change; needs no model
    #[command(after_help = verify::EXAMPLES)]
    Verify(verify::VerifyArgs),
    /// Run, check and write flows, in which several agents work together
    Flow {
        #[command(subcommand)]
        command: flow::FlowCommand,
    },
    /// Run SWE-bench style suites, and compare agents on them
    Bench {
        #[command(subcommand)]
        command: bench::BenchCommand,
    },
    /// Serve an editor over the Agent Client Protocol, on standard input and output
    Acp(acp::AcpArgs),
    /// Look at and edit the lessons that runs leave for later ones
    Reflections(reflections::ReflectionsArgs),
    /// Serve the dashboard and its HTTP API on this machine, and print their address
    Serve(serve::ServeArgs),
    /// List the runs, newest first
    Runs(storage::RunsArgs),
    /// Sum the spend by day, model and repository
    Usage(storage::UsageArgs),
    /// Remove runs, with their journals, checkpoints and private workspaces
    Rm(storage::RmArgs),
    /// Remove old runs
    Prune(storage::PruneArgs),
    /// Show what happened in a run, turn by turn
    Show(history::ShowArgs),
    /// Print the agent's changes as a patch
    Diff(history::DiffArgs),
    /// Take back the agent's changes, and keep yours
    Undo(history::UndoArgs),
    /// Make a new run from an earlier turn of another, and print its name
    Fork(history::ForkArgs),
    /// Send a message to a running agent
    Tell(history::TellArgs),
    /// Cancel a running agent, or abandon a run that waits for an answer
    Stop(history::StopArgs),
    /// Answer a waiting run's question, or a parked item; `resume` then goes on
    Answer(history::AnswerArgs),
    /// Have a backlog's parked items tried again; `resume` then goes on
    Retry(work::RetryArgs),
    /// Show what a role gets: rails, tools, sandbox and prompt tokens
    Rails(inspect::RailsArgs),
    /// Print the JSON Schema of the configuration, of events, of a graph or of an experiment
    Schema(schema::SchemaArgs),
    /// Run a command in a role's sandbox, and exit with its code
    Sandbox(inspect::SandboxArgs),
    /// Let this repository's `.bogie`, `.mcp.json` and hooks, as they are now, run programs, set endpoints and widen permissions
    Trust(inspect::TrustArgs),
    /// List what is taken from your set-up, and check the sandbox, the MCP servers, the key, the endpoint and a tool call
    Doctor(inspect::DoctorArgs),
    /// Watch a scripted model fix a bug in a scratch repository; needs no key
    Demo(demo::DemoArgs),
    /// Print a completion script for a shell
    #[command(
        after_help = "For bash, save it as ~/.local/share/bash-completion/completions/bogie; for zsh, as _bogie in a \
        folder on $fpath; for fish, as ~/.config/fish/completions/bogie.fish."
    )]
    Completions(completions::CompletionsArgs),
    /// Write the manual pages into a folder
    Man(man::ManArgs),
}

/// Runs `command`, and returns the process's exit code.
pub async fn execute(command: Command) -> Result<u8, Error> {
    let home = &Home::from_env()?;
    let success = |()| 0;
    match command {
        Command::Chat(args) => chat::execute(home, args).await.map(success),
        Command::Run(args) => run::start(home, args).await,
        Command::Resume(args) => run::resume(home, args).await,
        Command::Work(args) => work::work(home, *args).await,
        Command::Verify(args) => verify::execute(home, args).await,
        Command::Flow { command } => flow::execute(home, command).await,
        Command::Bench { command } => bench::execute(home, command).await,
        Command::Acp(args) => acp::execute(home, args).await.map(success),
        Command::Reflections(args) => reflections::execute(home, args).map(success),
        Command::Serve(args) => serve::execute(home, args).await.map(success),
        Command::Runs(args) => storage::runs(home, args).map(success),
        Command::Usage(args) => storage::usage(home, args).map(success),
        Command::Rm(args) => storage::rm(home, args).map(success),
        Command::Prune(args) => storage::prune(home, args).map(success),
        Command::Show(args) => history::show(home, args).map(success),
        Command::Diff(args) => history::diff(home, args).map(success),
        Command::Undo(args) => history::undo(home, args),
        Command::Fork(args) => history::fork(home, args),
        Command::Tell(args) => history::tell(home, args).map(success),
        Command::Stop(args) => history::stop(home, args).map(success),
        Command::Answer(args) => history::answer(home, args).map(success),
        Command::Retry(args) => work::retry(home, args).map(success),
        Command::Rails(args) => inspect::rails(home, args).await.map(success),
        Command::Schema(args) => schema::execute(args).map(success),
        Command::Sandbox(args) => inspect::sandbox(home, args).await,
        Command::Trust(args) => inspect::trust(home, args).map(success),
        Command::Doctor(args) => inspect::doctor(home, args).await,
        Command::Demo(args) => demo::execute(home, args).await,
        Command::Completions(args) => completions::execute(Cli::command(), args).map(success),
        Command::Man(args) => man::execute(Cli::command(), args).map(success),
    }
}

/// Returns `argument`, or all of standard input if it is `-`.
fn argument_or_stdin(argument: String) -> Result<String, Error> {
    if argument == "-" { terminal::read_stdin() } else { Ok(argument) }
}
