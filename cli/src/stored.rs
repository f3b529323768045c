//! The commands about runs that exist.

use bogie_harness::{Contents, Error, Fork, History, Home, Rewound};
use bogie_rail::{Record, State, Status};

use crate::args::Format;
use crate::closing;
use crate::narrator::Narrator;
use crate::terminal::{self, FAINT, STRONG, one_line, plain};

pub fn runs(home: &Home, json: bool) -> Result<(), Error> {
    let readable = History::list(home)
        .into_iter()
        .filter_map(|run| run.inspect_err(|error| terminal::warn(&error.to_string())).ok());
    let runs: Vec<_> = readable.collect();
    if json {
        return terminal::print_json(&runs);
    }
    let Some(width) = runs.iter().map(|run| run.id.len()).max() else {
        terminal::tell("There are no runs yet. Start one with `bogie run TASK`, or try `bogie demo`.\n");
        return Ok(());
    };
    let row = |[id, status, started, turns, cost, task]: [&str; 6]| {
        format!("{id:<width$}  {status:<11}  {started:<20}  {turns:>5}  {cost:>8}  {task}\n")
    };
    let rows = runs.iter().map(|run| {
        let started = humantime::format_rfc3339_seconds(Record::time(run.started));
        let cost = run.usage.cost_usd.map_or("?".into(), |cost| cost.to_string());
        row([
            &plain(&run.id),
            run.status,
            &started.to_string(),
            &run.turns.to_string(),
            &cost,
            &one_line(&run.task, 60),
        ])
    });
    let heading = row(["ID", "STATUS", "STARTED", "TURNS", "COST", "TASK"]);
    terminal::print(format_args!("{STRONG}{heading}{STRONG:#}{}", rows.collect::<String>()))
}

pub fn show(run: &History, format: Format) -> Result<(), Error> {
    let summary = run.summary()?;
    let Contents { records, damaged, .. } = run.contents()?;
    damaged
        .iter()
        .take(10)
        .for_each(|line| terminal::warn(&format!("line {line} of the journal is damaged and was skipped")));
    if format.json {
        return terminal::print_json(&summary);
    }
    if format.events {
        return records.iter().try_for_each(terminal::print_json);
    }
    let heading = plain(&format!(
        "run {}: {} on {} in {}",
        summary.id,
        closing::actor(&summary),
        summary.model,
        summary.workspace.display()
    ));
    let (mut narrator, mut state) = (Narrator::for_journal(), State::default());
    let story = records.iter().map(|record| {
        state.apply(&record.event);
        narrator.say(&record.event, &state)
    });
    terminal::print(format_args!(
        "{FAINT}{heading}{FAINT:#}\n{}{}",
        story.collect::<String>(),
        closing::block(&summary)
    ))
}

pub fn diff(run: &History) -> Result<(), Error> {
    let patch = run.diff()?;
    for file in &patch.omitted {
        terminal::warn(&format!("{} changed too, but is too large to keep", file.display()));
    }
    if patch.bytes.is_empty() && patch.omitted.is_empty() {
        terminal::tell("The run changed no recorded file, or its changes have been undone.\n");
    }
    terminal::print_data(&patch.bytes)
}

pub fn undo(run: &History, turn: u64) -> Result<u8, Error> {
    let rewound = run.undo(turn)?;
    if rewound.restored.is_empty() && rewound.left.is_empty() {
        terminal::tell("There is nothing to undo.\n");
    }
    report(run, &rewound, turn)
}

pub fn fork(run: &History, turn: u64, id: Option<&str>, rewind: bool) -> Result<u8, Error> {
    let Fork { id, rewound, .. } = run.fork(turn, id, rewind)?;
    let code = report(run, &rewound, turn)?;
    terminal::print(format_args!("{id}\n"))?;
    terminal::tell(format_args!("Go on with `bogie resume {id} [MESSAGE]`.\n"));
    Ok(code)
}

/// Files that had to be left need a person, so they make the exit code that of `blocked`.
fn report(run: &History, rewound: &Rewound, turn: u64) -> Result<u8, Error> {
    let (id, summary) = (run.id(), run.summary()?);
    for file in &rewound.restored {
        let there = summary.workspace.join(file).symlink_metadata().is_ok_and(|file| !file.is_dir());
        let verb = if there { "restored" } else { "removed" };
        terminal::tell(format_args!("{verb} {}\n", one_line(&file.to_string_lossy(), 400)));
    }
    for (file, cause) in &rewound.left {
        terminal::warn(&format!(
            "{} was left as it is: {cause}. `bogie diff {id}` shows the agent's part.",
            file.display()
        ));
    }
    if !rewound.restored.is_empty() && turn < summary.turns {
        let last = summary.turns;
        terminal::tell(format_args!("`bogie undo {id} --to {last}` gives all of the run's changes again.\n"));
    }
    Ok(if rewound.left.is_empty() { 0 } else { Status::Blocked.exit_code() })
}

pub fn answer(run: &History, words: &str) -> Result<(), Error> {
    let allowed = run.answer(words)?;
    let (id, summary) = (run.id(), run.summary()?);
    let verdict = match (summary.flow, allowed) {
        (Some(_), _) => "Recorded",
        (None, true) => "Allowed",
        (None, false) => "Declined",
    };
    terminal::tell(match summary.questions.first() {
        Some(next) => format!(
            "{verdict}. The next question:\n{}\n{}\n",
            plain(&next.text),
            closing::how_to_answer(id, next)
        ),
        None => format!("{verdict}. Go on with `bogie resume {id}`.\n"),
    });
    Ok(())
}
