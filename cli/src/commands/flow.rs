//! `bogie flow`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bogie_harness::{Error, Flows, Home, Launch, Run, read_text};
use bogie_rail::{State, Status};
use bogie_swarm_flow::Rehearsal;
use clap::{Args, Subcommand};
use parking_lot::Mutex;
use serde_json::json;

use super::EXIT_CODES;
use super::foreground::carry_out;
use crate::options::RunOptions;
use crate::render::events::EventPrinter;
use crate::render::terminal::{self, BAD, GOOD, STRONG, one_line, sanitize};

const EXAMPLES: &str = "\
Examples:
  bogie flow run review-loop 'add a --verbose flag' --max-cost 5
  bogie flow run best-of-n --check 'make test' -- 'fix the parser' --n 5";

#[derive(Subcommand)]
pub enum FlowCommand {
    /// Run a flow
    #[command(after_help = format!("{EXAMPLES}\n\n{EXIT_CODES}"))]
    Run {
        #[command(flatten)]
        input: FlowInput,
        /// A name for the run
        #[arg(long)]
        id: Option<String>,
        #[command(flatten)]
        options: Box<RunOptions>,
    },
    /// List every problem of a flow that shows without running it
    Check {
        /// A name, or a .ts, .js, .yaml or .json file
        flow: String,
        /// Print a graph as a Mermaid chart
        #[arg(long)]
        mermaid: bool,
        #[command(flatten)]
        workspace: WorkspaceFlag,
    },
    /// Run a flow against scripted agents, commands and people; it costs nothing and changes nothing
    #[command(after_help = EXIT_CODES)]
    Test {
        #[command(flatten)]
        input: FlowInput,
        /// The check that the flow is given
        #[arg(long, value_name = "COMMAND")]
        check: Vec<String>,
        /// The goal that the flow is given
        #[arg(long, value_name = "TEXT")]
        goal: Option<String>,
        /// A JSON list of cues, such as {"match": "Review", "answer": "Fine.", "times": 1}
        #[arg(long, value_name = "FILE")]
        answers: Option<PathBuf>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        workspace: WorkspaceFlag,
    },
    /// List the built-in flows, yours and the repository's
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        workspace: WorkspaceFlag,
    },
    /// Write a new script into .bogie/flows, with type declarations for editors
    New {
        /// The name of the new flow
        name: String,
        /// Start from a copy of this built-in flow
        #[arg(long, value_name = "FLOW")]
        from: Option<String>,
        #[command(flatten)]
        workspace: WorkspaceFlag,
    },
}

#[derive(Args)]
pub struct FlowInput {
    /// A name, or a .ts, .js, .yaml or .json file
    pub flow: String,
    /// The flow's input: a task and, after `--`, any `--NAME VALUE`; or one JSON object
    pub args: Vec<String>,
}

#[derive(Args)]
pub struct WorkspaceFlag {
    /// The workspace [default: the current folder]
    #[arg(short = 'C', value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl WorkspaceFlag {
    pub fn into_launch(self) -> Launch {
        let mut launch = Launch::default();
        launch.workspace = self.workspace;
        launch
    }
}

pub async fn execute(home: &Home, command: FlowCommand) -> Result<u8, Error> {
    match command {
        FlowCommand::Run { input: FlowInput { flow, mut args }, id, options } => {
            if let Some(piped) = if options.detach { None } else { super::piped_input::read()? } {
                // The task is the first word, unless the input is given in another form.
                let task = args.first_mut().filter(|first| !first.starts_with(['-', '{'])).ok_or_else(|| {
                    Error::Refused("text is piped in, but there is no task to add it to; give one, or add </dev/null".into())
                })?;
                *task = super::piped_input::join(std::mem::take(task), Some(piped));
            }
            return carry_out(*options, async |launch| {
                Run::start_flow(home, id.as_deref(), &flow, &args, launch).await
            })
            .await;
        }
        FlowCommand::Test { input, check, goal, answers, json, workspace } => {
            let mut launch = workspace.into_launch();
            launch.settings.check = check;
            launch.settings.goal = goal;
            return test(Flows::new(home, &launch)?, input, answers.as_deref(), json).await;
        }
        FlowCommand::Check { flow, mermaid, workspace } => {
            let flow = Flows::new(home, &workspace.into_launch())?.open(&flow).await?;
            match (flow.mermaid(), mermaid) {
                (Some(chart), true) => terminal::print_data(chart.as_bytes()),
                (None, true) => {
                    Err(Error::Refused("only a graph has a fixed shape to draw; this is a script".into()))
                }
                (chart, false) => {
                    let more =
                        if chart.is_some() { "" } else { " in loading it; `bogie flow test` also runs it" };
                    terminal::print(format_args!(
                        "{}: no problem was found{more}\n",
                        sanitize(&flow.meta.name)
                    ))
                }
            }
        }
        FlowCommand::List { json, workspace } => {
            list(&Flows::new(home, &workspace.into_launch())?, json).await
        }
        FlowCommand::New { name, from, workspace } => {
            let path = Flows::new(home, &workspace.into_launch())?.create(&name, from.as_deref())?;
            terminal::eprint(format_args!(
                "Try it at no cost with `bogie flow test {} \"a task\"`.\n",
                name.trim_end_matches(".ts")
            ));
            terminal::print_data(format!("{}\n", path.display()).as_bytes())
        }
    }
    .map(|()| 0)
}

async fn list(flows: &Flows, as_json: bool) -> Result<(), Error> {
    let mut found = Vec::new();
    for name in flows.names() {
        match flows.open(&name).await {
            Ok(flow) => found.push((name, flow)),
            Err(error) => terminal::warn(&error.to_string()),
        }
    }
    if as_json {
        let entries = found.iter().map(|(name, flow)| {
            json!({"name": name, "description": flow.meta.description, "group": flow.meta.group, "input": flow.meta.input, "source": flow.source})
        });
        return terminal::print_json(&Vec::from_iter(entries));
    }
    let width = found.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(40);
    let mut groups = BTreeMap::<_, String>::new();
    for (name, flow) in &found {
        let line = format!("  {:<width$}  {}\n", one_line(name, 100), one_line(&flow.meta.description, 110));
        *groups.entry(one_line(flow.meta.group.as_deref().unwrap_or("Other"), 80)).or_default() += &line;
    }
    terminal::print(
        groups.iter().map(|(group, lines)| format!("{STRONG}{group}{STRONG:#}\n{lines}")).collect::<String>(),
    )
}

async fn test(flows: Flows, input: FlowInput, answers: Option<&Path>, as_json: bool) -> Result<u8, Error> {
    let read = |file: &Path| {
        let invalid = |cause: String| Error::Refused(format!("{}: {cause}", file.display()));
        let cues = serde_json::from_str(&read_text(file)?).map_err(|error| invalid(error.to_string()))?;
        Rehearsal::new(&cues).map_err(|error| invalid(error.to_string()))
    };
    let printer = Mutex::new(EventPrinter::default());
    let host = answers.map(read).transpose()?.unwrap_or_default().with_watcher(move |event| {
        terminal::eprint(printer.lock().render(event, &State::default()));
    });
    let (status, reason, returned) = match flows.rehearse(&input.flow, &input.args, host).await? {
        Ok(returned) => (Status::Complete, None, returned),
        Err(ending) => (ending.status, ending.reason, <_>::default()),
    };
    if as_json {
        terminal::print_json(
            &json!({"status": status, "reason": reason, "result": returned.value, "scripted": true}),
        )?;
    } else if reason.is_none() {
        terminal::print_data(format!("{}\n", returned.text.trim_end()).as_bytes())?;
    }
    let (style, why) =
        reason.map_or((GOOD, String::new()), |reason| (BAD, format!(": {}", sanitize(&reason))));
    terminal::eprint(format_args!(
        "\n{style}{}{style:#}{why}\n  Every step was scripted: nothing was run or spent.\n",
        status.name()
    ));
    Ok(status.exit_code())
}
