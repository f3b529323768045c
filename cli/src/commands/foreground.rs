//! Stays with a run until it ends: shows its progress, passes on signals and prints its result.

use std::io::IsTerminal;

use bogie_harness::{Error, Launch, Run, Summary};
use parking_lot::Mutex;

use crate::options::Format;
use crate::render::events::Narrator;
use crate::render::flow_progress::Tree;
use crate::render::summary;
use crate::render::terminal::{self, FAINT, plain};

/// `launch`, with its events shown in `format`.
pub fn observed(mut launch: Launch, format: Format) -> Launch {
    let display = Mutex::new((Narrator::default(), Tree::default()));
    launch.observe(move |record, state| {
        if format.events {
            let _nobody_is_reading = terminal::print_json(record);
            return;
        }
        let (narrator, tree) = &mut *display.lock();
        let lines = narrator.say(&record.event, state);
        tree.show(&record.event, state, &lines);
    });
    launch
}

pub async fn attend(
    starting: impl Future<Output = Result<Run, Error>>,
    format: Format,
) -> Result<Summary, Error> {
    let interrupt = crate::signals::interrupt()?;
    let run = starting.await?;
    let (role, Summary { id, model, workspace, .. }) = (summary::actor(&run.summary()), run.summary());
    let why = match run.model_chosen_by() {
        Some(variable) => format!(" (chosen because {variable} is set)"),
        None if model.starts_with("script/") => " (a scripted model)".into(),
        None => String::new(),
    };
    let heading = plain(&format!("run {id}: {role} on {model}{why} in {}", workspace.display()));
    terminal::tell(format_args!("{FAINT}{heading}{FAINT:#}\n"));
    let summary = run.finish(interrupt).await;
    // On one screen the answer has just been streamed, and would only be repeated.
    let seen = summary.flow.is_none() && std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
    let printed = match &summary.result {
        _ if format.json => terminal::print_json(&summary),
        Some(result) if !format.events && !seen => {
            terminal::print_data(format!("{}\n", result.trim_end()).as_bytes())
        }
        _ => Ok(()),
    };
    terminal::tell(summary::block(&summary));
    printed.map(|()| summary)
}

pub fn exit_code(summary: Summary) -> u8 {
    summary.ending.map_or(1, |ending| ending.status.exit_code())
}
