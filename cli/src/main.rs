//! The `bogie` command. It sends inputs to the harness and renders its events; no agent logic is here.

mod acp;
mod args;
mod attend;
mod bench;
mod chat;
mod closing;
mod conversation;
mod demo;
mod flows;
mod inspect;
mod narrator;
mod reflections;
mod serve;
mod stored;
mod terminal;
mod tree;

use std::ffi::OsString;
use std::process::ExitCode;

use bogie_harness::{Delivery, Error, History, Home, Run, read_text};
use clap::{CommandFactory, Parser};

use args::{Cli, Command};
use attend::{attend, exit_code, observed};
use terminal::BAD;

fn main() -> ExitCode {
    bogie_harness::init();
    let command = Cli::parse_from(arguments()).command;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(|error| Error::Failed(error.to_string())).and_then(|runtime| {
        let outcome = runtime.block_on(perform(command));
        // A read or a scan that was cancelled is not waited for.
        runtime.shutdown_background();
        outcome
    });
    ExitCode::from(outcome.unwrap_or_else(|error| {
        terminal::tell(format_args!("{BAD}error:{BAD:#} {}\n", terminal::plain(&error.to_string())));
        if matches!(error, Error::Refused(_)) { 2 } else { 1 }
    }))
}

/// In a terminal, no command means `chat`.
fn arguments() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let is_option =
        |word: &str| word.starts_with('-') && !["-h", "--help", "-V", "--version"].contains(&word);
    if words.get(1).is_none_or(|first| first.to_str().is_some_and(is_option)) && chat::has_terminal() {
        words.insert(words.len().min(1), "chat".into());
    }
    words
}

async fn perform(command: Command) -> Result<u8, Error> {
    let home = &Home::from_env()?;
    let open = |id: String| History::open(home, &id);
    match command {
        Command::Run { task, task_file, id, options } => {
            let task = task_file.map_or_else(|| typed(task.unwrap_or_default()), |file| read_text(&file))?;
            let format = options.format;
            let run = Run::start(home, id.as_deref(), task.trim(), observed(options.launch(), format));
            return attend(run, format).await.map(exit_code);
        }
        Command::Resume { id, message, options } => {
            let (message, format) = (message.map(typed).transpose()?, options.format);
            let run =
                Run::resume(home, &id, message.as_deref().map(str::trim), observed(options.launch(), format));
            return attend(run, format).await.map(exit_code);
        }
        Command::Flow { command } => return flows::perform(home, command).await,
        Command::Bench { command } => return bench::perform(home, command).await,
        Command::Demo { sandbox, format } => return demo::demo(home, sandbox, format).await,
        Command::Undo { id, to } => return stored::undo(&open(id)?, to),
        Command::Fork { source, at, id, keep_files } => {
            return stored::fork(&open(source)?, at, id.as_deref(), !keep_files);
        }
        Command::Sandbox { place, command } => return inspect::sandbox(home, place.launch(), &command).await,
        Command::Doctor { json, model, place, rails } => {
            return inspect::doctor(home, model.onto(rails.onto(place.launch())), json).await;
        }
        Command::Chat(options) => chat::perform(home, options).await,
        Command::Acp(options) => acp::perform(home, options).await,
        Command::Reflections(options) => reflections::perform(home, options),
        Command::Serve(options) => serve::serve(home, options).await,
        Command::Runs { json } => stored::runs(home, json),
        Command::Show { id, format, atif, html } => {
            let mut names = id.split('/');
            let run = open(names.next().unwrap_or_default().into())?;
            let run = names.try_fold(run, |run, name| run.agent(name))?;
            if atif {
                terminal::print_json(&bogie_bench::trajectory(run.folder()))
            } else if html {
                serve::export(run)
            } else {
                stored::show(&run, format)
            }
        }
        Command::Diff { id } => stored::diff(&open(id)?),
        Command::Stop { id } => open(id)?.stop(),
        Command::Answer { id, text } => stored::answer(&open(id)?, &text.join(" ")),
        Command::Tell { id, message, after } => {
            open(id)?.tell(&typed(message)?, if after { Delivery::AfterAnswer } else { Delivery::NextTurn })
        }
        Command::Rails { model, json, place, rails } => {
            let mut launch = rails.onto(place.launch());
            launch.settings.model = model;
            inspect::rails(home, launch, json).await
        }
        Command::Trust { workspace, revoke } => inspect::trust(home, workspace.as_deref(), revoke),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "bogie", &mut script);
            terminal::print_data(&script)
        }
    }
    .map(|()| 0)
}

/// An argument, or standard input if it is `-`.
fn typed(argument: String) -> Result<String, Error> {
    if argument == "-" { terminal::piped() } else { Ok(argument) }
}
