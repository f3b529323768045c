//! The commands about one stored run: `show`, `diff`, `undo`, `fork`, `tell`, `stop` and `answer`.

use std::path::PathBuf;

use bogie_harness::{Delivery, Error, Fork, History, Home, JournalContents, UndoOutcome, UndoRequest};
use bogie_rail::{State, Status};
use clap::Args;

use super::argument_or_stdin;
use crate::options::OutputFormat;
use crate::render::events::EventPrinter;
use crate::render::summary;
use crate::render::terminal::{self, FAINT, one_line, sanitize};

const FILES_LISTED: usize = 200;

#[derive(Args)]
pub struct ShowArgs {
    /// The run, or ID/AGENT for an agent that it started
    id: String,
    #[command(flatten)]
    format: OutputFormat,
    /// Print it as a trajectory in ATIF, Harbor's format
    #[arg(long, conflicts_with_all = ["json", "events"])]
    atif: bool,
    /// Print one self-contained page to share
    #[arg(long, conflicts_with_all = ["json", "events", "atif"])]
    html: bool,
}

pub fn show(home: &Home, ShowArgs { id, format, atif, html }: ShowArgs) -> Result<(), Error> {
    let mut names = id.split('/');
    let run = History::open(home, names.next().unwrap_or_default())?;
    let run = names.try_fold(run, |run, name| run.agent(name))?;
    if atif {
        terminal::print_json(&bogie_bench::trajectory(run.folder()))
    } else if html {
        crate::serve::export(run)
    } else {
        print_journal(&run, format)
    }
}

fn print_journal(run: &History, format: OutputFormat) -> Result<(), Error> {
    let summary = run.summary()?;
    let JournalContents { records, damaged, .. } = run.contents()?;
    for line in damaged.iter().take(10) {
        terminal::warn(&format!("line {line} of the journal is damaged and was skipped"));
    }
    if format.json {
        return terminal::print_json(&summary);
    }
    if format.events {
        return records.iter().try_for_each(terminal::print_json);
    }
    let heading = sanitize(&format!(
        "run {}: {} on {} in {}",
        summary.id,
        summary::role_or_flow(&summary),
        summary.model,
        summary.workspace.display()
    ));
    let mut printer = EventPrinter::for_journal();
    let mut state = State::default();
    let mut lines = String::new();
    for record in &records {
        state.apply(&record.event);
        lines += &printer.render(&record.event, &state);
    }
    terminal::print(format_args!("{FAINT}{heading}{FAINT:#}\n{lines}{}", summary::render(&summary)))
}

#[derive(Args)]
pub struct DiffArgs {
    /// The run, as `bogie runs` names it
    id: String,
    /// In a backlog, the item's number or title
    #[arg(long)]
    item: Option<String>,
}

pub fn diff(home: &Home, DiffArgs { id, item }: DiffArgs) -> Result<(), Error> {
    let run = History::open(home, &id)?;
    let patch = match item {
        Some(name) => run.item_diff(&run.item(&name)?)?,
        None if run.glance()?.backlog.is_some() => {
            return Err(Error::Refused(format!(
                "each item has its own change: bogie diff {id} --item NUMBER"
            )));
        }
        None => run.diff()?,
    };
    for file in &patch.omitted {
        terminal::warn(&format!("{} changed too, but is too large to keep", file.display()));
    }
    for (what, changed) in [("files that git ignores", &patch.ignored), ("git's own state", &patch.git)] {
        if !changed.is_empty() {
            terminal::eprint(format_args!(
                "Not in the patch, changes to {what}: {}\n",
                one_line(&changed.join(", "), 4000)
            ));
        }
    }
    if patch.bytes.is_empty() && patch.omitted.is_empty() && patch.ignored.is_empty() && patch.git.is_empty()
    {
        terminal::eprint("The run changed no recorded file, or its changes have been undone.\n");
    }
    terminal::print_data(&patch.bytes)
}

#[derive(Args)]
pub struct UndoArgs {
    /// The run, as `bogie runs` names it
    id: String,
    /// Keep the changes up to this turn; after an undo, this brings them back
    #[arg(long, value_name = "TURN", default_value_t = 0)]
    to: u64,
    /// Leave this file or folder as the run left it; after an undo, this brings it back
    #[arg(long, value_name = "PATH")]
    keep: Vec<PathBuf>,
}

pub fn undo(home: &Home, UndoArgs { id, to: turn, mut keep }: UndoArgs) -> Result<u8, Error> {
    let run = History::open(home, &id)?;
    // Within the workspace a path starts at the current folder, as the shell completes it.
    if let Some(here) = std::env::current_dir().ok().filter(|_| !keep.is_empty())
        && run.summary().is_ok_and(|summary| here.starts_with(summary.origin))
    {
        keep = keep.iter().map(|path| here.join(path)).collect();
    }
    let rewound = run.undo_with(UndoRequest { turn, keep })?;
    if rewound.restored.is_empty() && rewound.left.is_empty() && rewound.git.is_empty() {
        terminal::eprint("There is nothing to undo.\n");
    }
    report_rewind(&run, &rewound, turn)
}

#[derive(Args)]
pub struct ForkArgs {
    /// The run to start from
    #[arg(value_name = "ID")]
    source: String,
    /// The last turn to keep
    #[arg(long, value_name = "TURN")]
    at: u64,
    /// A name for the new run
    #[arg(long)]
    id: Option<String>,
    /// Leave the files as they are, instead of taking them back to that turn
    #[arg(long)]
    keep_files: bool,
}

pub fn fork(home: &Home, ForkArgs { source, at: turn, id, keep_files }: ForkArgs) -> Result<u8, Error> {
    let run = History::open(home, &source)?;
    let Fork { id, rewound, .. } = run.fork(turn, id.as_deref(), !keep_files)?;
    let code = report_rewind(&run, &rewound, turn)?;
    terminal::print(format_args!("{id}\n"))?;
    terminal::eprint(format_args!("Go on with `bogie resume {id} [MESSAGE]`.\n"));
    Ok(code)
}

/// Lists the files that an undo or a fork restored, and returns the exit code. That is the code of `blocked`
/// if a file could not be restored, because the user then has to deal with it.
fn report_rewind(run: &History, rewound: &UndoOutcome, turn: u64) -> Result<u8, Error> {
    let id = run.id();
    let summary = run.summary()?;
    let list = |files: &mut dyn Iterator<Item = &PathBuf>| {
        let files = Vec::from_iter(files);
        let mut lines = Vec::new();
        for group in files.chunk_by(|one, next| one.iter().next() == next.iter().next()) {
            // A folder such as `.venv` must not crowd out the other files.
            if let Some(folder) = group[0].iter().next().filter(|_| group.len() > FILES_LISTED / 4) {
                lines.push(format!("took back changes to {} files in {}/", group.len(), folder.display()));
                continue;
            }
            for file in group {
                let verb = if summary.workspace.join(file).symlink_metadata().is_ok() {
                    "restored"
                } else {
                    "removed"
                };
                lines.push(format!("{verb} {}", file.display()));
            }
        }
        for line in lines.iter().take(FILES_LISTED) {
            terminal::eprint(format_args!("{}\n", one_line(line, 400)));
        }
        if let more @ 1.. = lines.len().saturating_sub(FILES_LISTED) {
            terminal::eprint(format_args!("and {more} more\n"));
        }
    };
    list(&mut rewound.restored.iter().filter(|file| rewound.unsure.binary_search(file).is_err()));
    if !rewound.git.is_empty() {
        terminal::eprint(format_args!("restored in git: {}\n", one_line(&rewound.git.join(", "), 2000)));
    }
    if !rewound.dropped_commits.is_empty() {
        let commits: String =
            rewound.dropped_commits.iter().map(|commit| format!("  {}\n", one_line(commit, 100))).collect();
        terminal::eprint(format_args!(
            "These commits were made while a command ran. If one is yours, `bogie undo {id} --keep .git` brings them back:\n{commits}"
        ));
    }
    if !rewound.unsure.is_empty() {
        terminal::eprint(format_args!(
            "These changed while a command ran. If you edited one then, `bogie undo {id} --keep PATH` brings it back:\n"
        ));
        list(&mut rewound.unsure.iter());
    }
    if let Some(branch) = summary.branch.as_ref().filter(|_| !rewound.restored.is_empty()) {
        terminal::eprint(format_args!(
            "The branch {} still has the changes, until the run next ends.\n",
            sanitize(branch)
        ));
    }
    if let Some(folder) = &rewound.set_aside {
        let folder = sanitize(&folder.to_string_lossy());
        terminal::eprint(format_args!("What was removed but had no copy is now in {folder}.\n"));
    }
    for line in summary::left_by_undo(rewound) {
        terminal::warn(&line);
    }
    if !rewound.left.is_empty() {
        terminal::eprint(format_args!("`bogie diff {id}` shows what remains of the agent's changes.\n"));
    }
    if (!rewound.restored.is_empty() || !rewound.git.is_empty()) && turn < summary.turns {
        let last = summary.turns;
        terminal::eprint(format_args!(
            "`bogie undo {id} --to {last}` gives all of the run's changes again.\n"
        ));
    }
    Ok(if rewound.left.is_empty() { 0 } else { Status::Blocked.exit_code() })
}

#[derive(Args)]
pub struct TellArgs {
    /// The run, as `bogie runs` names it
    id: String,
    /// What to say, or `-` for standard input
    message: String,
    /// Wait until it has finished its task, instead of steering its next turn
    #[arg(long)]
    after: bool,
}

pub fn tell(home: &Home, TellArgs { id, message, after }: TellArgs) -> Result<(), Error> {
    let delivery = if after { Delivery::AfterAnswer } else { Delivery::NextTurn };
    History::open(home, &id)?.tell(&argument_or_stdin(message)?, delivery)
}

#[derive(Args)]
pub struct StopArgs {
    /// The run, as `bogie runs` names it
    id: String,
    /// Have a flow merge its finished work first, as it does at a limit
    #[arg(long)]
    merge_finished: bool,
}

pub fn stop(home: &Home, StopArgs { id, merge_finished }: StopArgs) -> Result<(), Error> {
    let run = History::open(home, &id)?;
    if merge_finished { run.stop_and_merge_finished() } else { run.stop() }
}

#[derive(Args)]
pub struct AnswerArgs {
    /// The run, as `bogie runs` names it
    id: String,
    /// In a backlog, the number or title of a parked item [default: the only one]
    #[arg(long)]
    item: Option<String>,
    /// What a flow or an item asks for; or, to a policy, `yes`, or `no` and then anything that the agent should know
    #[arg(required = true, allow_hyphen_values = true)]
    text: Vec<String>,
}

pub fn answer(home: &Home, AnswerArgs { id, item, text }: AnswerArgs) -> Result<(), Error> {
    let run = History::open(home, &id)?;
    let before = run.glance()?;
    if item.is_some() || (before.backlog.is_some() && before.questions.is_empty()) {
        if text.iter().any(|word| word == "--item" || word.starts_with("--item=")) {
            return Err(Error::Refused("give --item before the answer".into()));
        }
        return super::work::answer(&run, item.as_deref(), &text.join(" "));
    }
    let allowed = run.answer(&text.join(" "))?;
    let id = run.id();
    let summary = run.summary()?;
    let verdict = match (summary.flow, allowed) {
        (Some(_), _) => "Recorded",
        (None, true) => "Allowed",
        (None, false) => "Declined",
    };
    terminal::eprint(match summary.questions.first() {
        Some(next) => format!(
            "{verdict}. The next question:\n{}\n{}\n",
            sanitize(&next.text),
            summary::how_to_answer(id, next)
        ),
        None => format!("{verdict}. Go on with `bogie resume {id}`.\n"),
    });
    Ok(())
}
