//! Runs an agent or a flow in the foreground: shows its progress, cancels it on a signal and prints its
//! result.

use std::io::IsTerminal;

use bogie_harness::{Error, Launch, Run, Summary};
use bogie_rail::Status;
use parking_lot::Mutex;

use crate::options::OutputFormat;
use crate::render::events::EventPrinter;
use crate::render::flow_progress::FlowProgressBar;
use crate::render::summary;
use crate::render::terminal::{self, FAINT, sanitize};

/// Adds an observer to `launch` that prints each event in `format`.
pub fn with_progress(mut launch: Launch, format: OutputFormat) -> Launch {
    let display = Mutex::new((EventPrinter::default(), FlowProgressBar::default()));
    launch.observe(move |record, state| {
        if format.events {
            if let Err(error) = terminal::print_json(record) {
                tracing::warn!(%error, "cannot print an event");
            }
            return;
        }
        let (printer, progress_bar) = &mut *display.lock();
        let lines = printer.render(&record.event, state);
        progress_bar.show(&record.event, state, &lines);
    });
    launch
}

/// Prints a heading for the run that `starting` opens, waits for its end, and prints its result and summary.
pub async fn run_in_foreground(
    starting: impl Future<Output = Result<Run, Error>>,
    format: OutputFormat,
) -> Result<Summary, Error> {
    let mut interrupt = Box::pin(crate::signals::shutdown_signal()?);
    // A set-up can take long. A start that is dropped leaves nothing behind.
    let started = tokio::select! {
        biased;
        run = starting => Some(run?),
        () = &mut interrupt => None,
    };
    let Some(run) = started else {
        terminal::eprint("The run was interrupted before it started.\n");
        std::process::exit(Status::Cancelled.exit_code().into())
    };
    let summary = run.summary();
    let role = summary::role_or_flow(&summary);
    let private = if summary.origin == summary.workspace { "" } else { "a private copy of " };
    let Summary { id, model, origin, .. } = summary;
    let why = match run.model_chosen_by() {
        Some(variable) => format!(" (chosen because {variable} is set)"),
        None if model.starts_with("script/") => " (a scripted model)".into(),
        None => String::new(),
    };
    let heading = sanitize(&format!("run {id}: {role} on {model}{why} in {private}{}", origin.display()));
    terminal::eprint(format_args!("{FAINT}{heading}{FAINT:#}\n"));
    let summary = run.finish(interrupt).await;
    // When both streams are a terminal, the agent's answer has just been streamed there, so do not repeat it.
    let already_shown =
        summary.flow.is_none() && std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
    let printed = match &summary.result {
        _ if format.json => terminal::print_json(&summary),
        Some(result) if !format.events && !already_shown => {
            terminal::print_data(format!("{}\n", result.trim_end()).as_bytes())
        }
        _ => Ok(()),
    };
    terminal::eprint(summary::render(&summary));
    printed.map(|()| summary)
}

pub fn exit_code(summary: Summary) -> u8 {
    summary.ending.map_or(1, |ending| ending.status.exit_code())
}
