//! `bogie bench`.

mod args;
mod experiment;
mod progress;

use std::path::{Path, PathBuf};

use bogie_bench::{Agent, Bench, Machine, Manifest, Recipe, Report, Stop, Suite};
use bogie_harness::{Error, Home, Settings};
use bogie_rail::{Limit, Status};

use crate::options::Format;
use crate::render::terminal::{self, DOUBTFUL, counted, plain};
pub use args::BenchCommand;
use args::{Actor, Choice, Form, Setting};
use experiment::Experiment;

pub async fn execute(home: &Home, command: BenchCommand) -> Result<u8, Error> {
    let cache = home.data().join("bench");
    match command {
        BenchCommand::Run { setting, actor, options } => {
            let (format, flags) = (options.format, options.launch());
            let (suite, arms) = if Path::new(&setting.suite).ends_with(Manifest::FILE) {
                let is_bare = (&actor, &setting.choice, &flags.settings)
                    == (&Actor::default(), &Choice::default(), &Settings::default());
                if !is_bare
                    || setting.env.is_some()
                    || setting.test_timeout.is_some()
                    || !setting.show.is_empty()
                {
                    return Err(Error::Refused(
                        "a manifest is repeated as it is; only the options of the whole run can be added"
                            .into(),
                    ));
                }
                let manifest = Manifest::read(setting.suite.as_ref()).map_err(told)?;
                let suite = Suite::load(&manifest.suite, &cache).await.map_err(told)?;
                manifest.check_suite(&suite).map_err(told)?;
                (suite, vec![(String::new(), manifest.recipe)])
            } else {
                let experiment = Experiment::new(&setting.suite, &actor)?;
                let suite = Suite::load(&experiment.selection(&setting)?, &cache).await.map_err(told)?;
                (suite, experiment.arms(home, &setting, &actor, &flags).await?)
            };
            run(&setting, suite, arms, cache, format).await
        }
        BenchCommand::Grade { setting, predictions, format } => {
            let experiment = Experiment::new(&setting.suite, &Actor::default())?;
            let suite = Suite::load(&experiment.selection(&setting)?, &cache).await.map_err(told)?;
            let (agent, others) = Agent::predictions(&predictions, &suite).map_err(told)?;
            if let Some(first) = others.first() {
                let count = counted(others.len(), "prediction");
                terminal::warn(&format!(
                    "{count} left out, for no chosen instance; the first is for `{first}`"
                ));
            }
            let recipe = experiment.recipe(&setting, agent);
            run(&setting, suite, vec![(String::new(), recipe)], cache, format).await
        }
        BenchCommand::Report { out, form } => report(&[out], form).map(|()| 0),
        BenchCommand::Compare { outs, form } => report(&outs, form).map(|()| 0),
        BenchCommand::Confine { policy, script } => {
            // This code tells the benchmark that the agent never started.
            let code = bogie_bench::confine(&policy, &script)
                .await
                .inspect_err(|error| terminal::warn(&error.to_string()));
            Ok(code.map_or(125, |code| code as u8))
        }
    }
}

async fn run(
    setting: &Setting,
    suite: Suite,
    arms: Vec<(String, Recipe)>,
    cache: PathBuf,
    format: Format,
) -> Result<u8, Error> {
    let executable = std::env::current_exe()
        .map_err(|error| Error::Failed(format!("cannot find Bogie's own file: {error}")))?;
    let mut machine = Machine::new(cache, executable);
    machine.secrets = bogie_harness::key_variables().into_iter().chain(["HF_TOKEN".into()]).collect();
    suite.warnings().for_each(terminal::warn);
    machine.portable = setting.whole.portable.clone().unwrap_or(machine.portable);
    let shows_repeats = arms.iter().any(|(_, recipe)| recipe.repeats > 1);
    let bench = Bench::open(&setting.out, suite, arms, machine, setting.whole.pace()).await.map_err(told)?;
    if setting.whole.dry_run {
        let pending = bench.pending().map_err(told)?;
        return match format.json {
            true => terminal::print_json(&serde_json::json!({"pending": pending})),
            false => terminal::print(pending.iter().map(|id| format!("{id}\n")).collect::<String>()),
        }
        .map(|()| 0);
    }
    let stop = bench
        .run(progress::watcher(format.events, shows_repeats), crate::signals::interrupt()?)
        .await
        .map_err(told)?;
    if !format.events {
        report(std::slice::from_ref(&setting.out), Form { json: format.json, ..Form::default() })?;
    }
    let (status, why) = match stop {
        Stop::Complete => return Ok(0),
        Stop::Faults(count) => (Status::Failed, format!("the machine failed {}", counted(count, "attempt"))),
        Stop::Exhausted(Limit::Time) => (Status::Exhausted, "--total-time is up".into()),
        Stop::Exhausted(limit) => {
            let flag = if limit == Limit::Cost { "--total-cost" } else { "--total-tokens" };
            (Status::Exhausted, format!("the rest needs a higher {flag}"))
        }
        _ => (Status::Cancelled, "interrupted".into()),
    };
    terminal::tell(format_args!(
        "\n{DOUBTFUL}{}{DOUBTFUL:#}: {why}. The same command goes on from here.\n",
        status.name()
    ));
    Ok(status.exit_code())
}

fn report(outs: &[PathBuf], form: Form) -> Result<(), Error> {
    let report = Report::publish(outs).map_err(told)?;
    match form {
        Form { json: true, .. } => terminal::print_json(&report),
        Form { csv: true, .. } => terminal::print_data(report.csv().map_err(told)?.as_bytes()),
        Form { html: true, .. } => terminal::print_data(report.html().as_bytes()),
        _ => terminal::print(plain(&report.to_string())),
    }
}

fn told(error: bogie_bench::Error) -> Error {
    match error {
        bogie_bench::Error::Refused(cause) => Error::Refused(cause),
        other => Error::Failed(other.to_string()),
    }
}
