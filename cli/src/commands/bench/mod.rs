//! `bogie bench`.

mod args;
mod experiment;
mod progress;

use std::path::{Path, PathBuf};

use bogie_bench::{Agent, Bench, Machine, Manifest, Report, RunConfig, StopReason, Suite};
use bogie_harness::{Error, Home, Settings};
use bogie_rail::{Limit, Status};

use crate::options::OutputFormat;
use crate::render::terminal::{self, WARNING, counted, sanitize};
pub use args::BenchCommand;
use args::{AttemptOptions, InstanceOptions, ReportFormat, SuiteOptions};
pub use experiment::Experiment;

/// The exit code of `bench confine` that tells the benchmark that the agent never started.
const AGENT_NEVER_STARTED: u8 = 125;

pub async fn execute(home: &Home, command: BenchCommand) -> Result<u8, Error> {
    let cache = home.data().join("bench");
    match command {
        BenchCommand::Run { suite_options, attempt_options, options } => {
            let format = options.format;
            let flags = options.into_launch()?;
            let (suite, arms) = if Path::new(&suite_options.suite).ends_with(Manifest::FILE) {
                let has_no_overrides = attempt_options == AttemptOptions::default()
                    && suite_options.instances == InstanceOptions::default()
                    && flags.settings == Settings::default();
                if !has_no_overrides
                    || suite_options.env.is_some()
                    || suite_options.test_timeout.is_some()
                    || !suite_options.show.is_empty()
                {
                    return Err(Error::Refused(
                        "a manifest is repeated as it is; only the options of the whole run can be added"
                            .into(),
                    ));
                }
                let manifest = Manifest::read(suite_options.suite.as_ref()).map_err(harness_error)?;
                let suite = Suite::load(&manifest.suite, &cache).await.map_err(harness_error)?;
                manifest.check_suite(&suite).map_err(harness_error)?;
                (suite, vec![(String::new(), manifest.config)])
            } else {
                let experiment = Experiment::new(&suite_options.suite, &attempt_options)?;
                let suite = Suite::load(&experiment.selection(&suite_options)?, &cache)
                    .await
                    .map_err(harness_error)?;
                (suite, experiment.arms(home, &suite_options, &attempt_options, &flags).await?)
            };
            run(&suite_options, suite, arms, cache, format).await
        }
        BenchCommand::Grade { suite_options, predictions, format } => {
            let experiment = Experiment::new(&suite_options.suite, &AttemptOptions::default())?;
            let suite =
                Suite::load(&experiment.selection(&suite_options)?, &cache).await.map_err(harness_error)?;
            let (agent, others) = Agent::predictions(&predictions, &suite).map_err(harness_error)?;
            if let Some(first) = others.first() {
                let count = counted(others.len(), "prediction");
                terminal::warn(&format!(
                    "{count} left out, for no chosen instance; the first is for `{first}`"
                ));
            }
            let config = experiment.config(&suite_options, agent);
            run(&suite_options, suite, vec![(String::new(), config)], cache, format).await
        }
        BenchCommand::Report { out, format } => report(&[out], format).map(|()| 0),
        BenchCommand::Compare { outs, format } => report(&outs, format).map(|()| 0),
        BenchCommand::Confine { policy, script } => match bogie_bench::confine(&policy, &script).await {
            Ok(code) => Ok(code as u8),
            Err(error) => {
                terminal::warn(&error.to_string());
                Ok(AGENT_NEVER_STARTED)
            }
        },
    }
}

async fn run(
    suite_options: &SuiteOptions,
    suite: Suite,
    arms: Vec<(String, RunConfig)>,
    cache: PathBuf,
    format: OutputFormat,
) -> Result<u8, Error> {
    let executable = std::env::current_exe()
        .map_err(|error| Error::Failed(format!("cannot find Bogie's own file: {error}")))?;
    let mut machine = Machine::new(cache, executable);
    machine.secrets = bogie_harness::key_variables().into_iter().chain(["HF_TOKEN".into()]).collect();
    for warning in suite.warnings() {
        terminal::warn(warning);
    }
    machine.portable = suite_options.batch.portable.clone().unwrap_or(machine.portable);
    let shows_repeats = arms.iter().any(|(_, config)| config.repeats > 1);
    let bench = Bench::open(&suite_options.out, suite, arms, machine, suite_options.batch.limits())
        .await
        .map_err(harness_error)?;
    if suite_options.batch.dry_run {
        let pending = bench.pending().map_err(harness_error)?;
        return match format.json {
            true => terminal::print_json(&serde_json::json!({"pending": pending})),
            false => terminal::print(pending.iter().map(|id| format!("{id}\n")).collect::<String>()),
        }
        .map(|()| 0);
    }
    let stop = bench
        .run(progress::reporter(format.events, shows_repeats), crate::signals::shutdown_signal()?)
        .await
        .map_err(harness_error)?;
    if !format.events {
        report(
            std::slice::from_ref(&suite_options.out),
            ReportFormat { json: format.json, ..ReportFormat::default() },
        )?;
    }
    let (status, why) = match stop {
        StopReason::Complete => return Ok(0),
        StopReason::Faults(count) => {
            (Status::Failed, format!("the machine failed {}", counted(count, "attempt")))
        }
        StopReason::Exhausted(Limit::Time) => (Status::Exhausted, "--total-time is up".into()),
        StopReason::Exhausted(limit) => {
            let flag = if limit == Limit::Cost { "--total-cost" } else { "--total-tokens" };
            (Status::Exhausted, format!("the rest needs a higher {flag}"))
        }
        _ => (Status::Cancelled, "interrupted".into()),
    };
    terminal::eprint(format_args!(
        "\n{WARNING}{}{WARNING:#}: {why}. The same command goes on from here.\n",
        status.name()
    ));
    Ok(status.exit_code())
}

fn report(outs: &[PathBuf], format: ReportFormat) -> Result<(), Error> {
    let report = Report::publish(outs).map_err(harness_error)?;
    match format {
        ReportFormat { json: true, .. } => terminal::print_json(&report),
        ReportFormat { csv: true, .. } => {
            terminal::print_data(report.csv().map_err(harness_error)?.as_bytes())
        }
        ReportFormat { html: true, .. } => terminal::print_data(report.html().as_bytes()),
        _ => terminal::print(sanitize(&report.to_string())),
    }
}

fn harness_error(error: bogie_bench::Error) -> Error {
    match error {
        error if error.is_bad_input() => Error::Refused(error.to_string()),
        other => Error::Failed(other.to_string()),
    }
}
