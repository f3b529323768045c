//! Runs an agent or a flow in the foreground: shows its progress, cancels it on a signal and prints its
//! result.

use std::io::IsTerminal;

use bogie_harness::{Error, Launch, Run, Summary};
use bogie_rail::Status;
use parking_lot::Mutex;

use super::detach;
use crate::options::{OutputFormat, RunOptions};
use crate::render::events::EventPrinter;
use crate::render::flow_progress::FlowProgressBar;
use crate::render::summary;
use crate::render::terminal::{self, FAINT, sanitize};

/// Has `start` open a run as `options` say, sees the run to its end or detaches it, and returns the exit code.
pub async fn carry_out(
    options: RunOptions,
    start: impl AsyncFnOnce(Launch) -> Result<Run, Error>,
) -> Result<u8, Error> {
    if options.detach {
        return detach::start().await;
    }
    let (format, is_detached) = (options.format, options.detached);
    let mut launch = with_progress(options.into_launch()?, format);
    launch.session.is_detached = is_detached;
    if !is_detached {
        return run_in_foreground(start(launch), format).await.map(exit_code);
    }
    detach::leave_session()?;
    let (run, interrupt) = begin(start(launch)).await?;
    detach::announce(&run.summary(), format.json)?;
    Ok(exit_code(run.finish(interrupt).await))
}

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

/// Prints a heading for the run that `starting` opens, and gives the run with the signal that cancels it.
async fn begin(
    starting: impl Future<Output = Result<Run, Error>>,
) -> Result<(Run, impl Future<Output = ()>), Error> {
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
    Ok((run, interrupt))
}

/// Waits for the end of the run that `starting` opens, and prints its result and summary.
pub async fn run_in_foreground(
    starting: impl Future<Output = Result<Run, Error>>,
    format: OutputFormat,
) -> Result<Summary, Error> {
    let (run, interrupt) = begin(starting).await?;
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
    match summary.ending.map_or(Status::Failed, |ending| ending.status) {
        // Whatever stopped a backlog short, it needs a person.
        Status::Failed | Status::Waiting if summary.backlog.is_some() => Status::Blocked.exit_code(),
        status => status.exit_code(),
    }
}
