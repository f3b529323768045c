//! The commands about all stored runs: `runs`, `usage`, `rm` and `prune`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use bogie_harness::{Error, History, Home, Removal, RunStatus, Summary, UsageRow, UsageSum};
use bogie_rail::Record;
use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use serde_json::json;

use crate::options::parse_duration;
use crate::render::summary;
use crate::render::terminal::{self, counted, folder, one_line, sanitize, table};

#[derive(Args)]
pub struct RunsArgs {
    /// Only the runs that were started in this folder or below it
    #[arg(short = 'C', long = "folder", value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Only the runs with this status, or with `attention` those that need you; repeat it for more
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(RunStatus::NAMES.into_iter().chain([RunStatus::ATTENTION])))]
    status: Vec<String>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub fn runs(home: &Home, RunsArgs { folder: wanted, status, json }: RunsArgs) -> Result<(), Error> {
    // The folder may have been deleted since.
    let wanted =
        wanted.map(|path| path.canonicalize().or_else(|_| std::path::absolute(&path)).unwrap_or(path));
    let mut runs = Vec::new();
    for run in History::list(home) {
        match run {
            Ok(run) => runs.push(run),
            Err(error) => terminal::warn(&error.to_string()),
        }
    }
    let (is_empty, shows_reasons) = (runs.is_empty(), status.iter().any(|name| name == RunStatus::ATTENTION));
    let reason = |run: &Summary| run.needs_attention().filter(|_| shows_reasons);
    runs.retain(|run| {
        let has_status =
            status.is_empty() || status.iter().any(|name| run.status == &**name) || reason(run).is_some();
        has_status && wanted.as_ref().is_none_or(|wanted| run.origin.starts_with(wanted))
    });
    if json {
        return terminal::print_json(&runs);
    } else if runs.is_empty() {
        let none = "There are no runs yet. Start one with `bogie run TASK`, or try `bogie demo`.\n";
        terminal::eprint(if is_empty { none } else { "No run matches.\n" });
        return Ok(());
    }
    let row = |run: &Summary| {
        let paused = run.paused.as_ref().map(|pause| format!("\n  paused {}", summary::pause_line(pause)));
        let reason = reason(run).map(|reason| format!("\n  {}", one_line(&reason, 160)));
        vec![
            sanitize(&run.id),
            run.status.name().into(),
            humantime::format_rfc3339_seconds(Record::time(run.started)).to_string(),
            run.turns.to_string(),
            run.usage.cost_usd.map_or("?".into(), |cost| cost.to_string()),
            folder(&run.origin),
            one_line(&run.task, 60) + &paused.or(reason).unwrap_or_default(),
        ]
    };
    terminal::print(table(
        &["ID", "STATUS", "STARTED", ">TURNS", ">COST", "FOLDER", "TASK"],
        runs.iter().map(row).collect(),
    ))
}

#[derive(Args)]
pub struct UsageArgs {
    /// What each row sums over
    #[arg(long, value_delimiter = ',', default_value = "day,model,repository")]
    by: Vec<Grouping>,
    /// Only the days from this long ago, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Grouping {
    Day,
    Model,
    Repository,
}

impl Grouping {
    fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Model => "model",
            Self::Repository => "repository",
        }
    }

    fn value(self, row: &UsageRow) -> String {
        match self {
            Self::Day => row.day.clone(),
            Self::Model => row.model.clone(),
            Self::Repository => row.repository.display().to_string(),
        }
    }
}

pub fn usage(home: &Home, UsageArgs { by, since, json }: UsageArgs) -> Result<(), Error> {
    let (rows, errors) = History::usage(home);
    errors.iter().for_each(|error| terminal::warn(&error.to_string()));
    let first_day =
        since.map(|since| format!("{:.10}", humantime::format_rfc3339_seconds(ago(since)).to_string()));
    let (mut groups, mut total) = (BTreeMap::<Vec<String>, UsageSum>::new(), UsageSum::default());
    for row in rows.iter().filter(|row| first_day.as_ref().is_none_or(|first| row.day >= *first)) {
        groups.entry(by.iter().map(|grouping| grouping.value(row)).collect()).or_default().add(&row.sum);
        total.add(&row.sum);
    }
    if json {
        let object = |(values, sum): (&Vec<String>, &UsageSum)| {
            let names = by.iter().map(|grouping| grouping.name().to_owned());
            let mut fields = serde_json::Map::from_iter(names.zip(values.iter().map(|value| json!(value))));
            fields.extend(json!(sum).as_object().cloned().unwrap_or_default());
            fields
        };
        return terminal::print_json(&Vec::from_iter(groups.iter().map(object)));
    } else if groups.is_empty() {
        terminal::eprint("Nothing has been spent.\n");
        return Ok(());
    }
    let row = |(values, sum): (Vec<String>, UsageSum)| {
        let cost = sum
            .cost_usd
            .map_or("?".into(), |cost| format!("{cost}{}", if sum.unpriced_tokens > 0 { "+?" } else { "" }));
        let counts = [sum.input_tokens, sum.cached_tokens, sum.output_tokens].map(|count| count.to_string());
        Vec::from_iter(values.iter().map(|value| folder(value.as_ref())).chain(counts).chain([cost]))
    };
    let label = Vec::from_iter((0..by.len()).map(|column| if column == 0 { "total" } else { "" }.to_owned()));
    let names = Vec::from_iter(by.iter().map(|grouping| grouping.name().to_uppercase()));
    let heading =
        Vec::from_iter(names.iter().map(String::as_str).chain([">INPUT", ">CACHED", ">OUTPUT", ">COST"]));
    terminal::print(table(&heading, groups.into_iter().chain([(label, total)]).map(row).collect()))
}

fn ago(time: Duration) -> SystemTime {
    SystemTime::now().checked_sub(time).unwrap_or(SystemTime::UNIX_EPOCH).max(SystemTime::UNIX_EPOCH)
}

#[derive(Args)]
pub struct RmArgs {
    /// The runs, as `bogie runs` names them
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Also remove work that is on no branch
    #[arg(long)]
    force: bool,
}

pub fn rm(home: &Home, RmArgs { mut ids, force }: RmArgs) -> Result<(), Error> {
    ids.sort();
    ids.dedup();
    let runs = ids.iter().map(|id| History::open(home, id)).collect::<Result<Vec<_>, _>>()?;
    let mut removal = Removal::new(home);
    runs.iter().try_for_each(|run| removal.check(run, force))?;
    runs.iter().try_for_each(|run| removal.remove(run, force))?;
    finish(removal, runs.len())
}

#[derive(Args)]
pub struct PruneArgs {
    /// Remove the runs in which nothing has happened for this long, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    older_than: Duration,
    /// Also remove work that is on no branch
    #[arg(long)]
    force: bool,
    /// Only print the runs that would be removed
    #[arg(long)]
    dry_run: bool,
}

pub fn prune(home: &Home, PruneArgs { older_than, force, dry_run }: PruneArgs) -> Result<(), Error> {
    let is_old = |run: &History| run.last_active().is_ok_and(|last| last <= ago(older_than));
    let mut runs = Vec::from_iter(History::all(home).into_iter().filter(is_old));
    runs.sort_by(|one, other| one.id().cmp(other.id()));
    let (mut removal, mut count) = (Removal::new(home), 0);
    for run in runs {
        match if dry_run { removal.check(&run, force) } else { removal.remove(&run, force) } {
            Err(error) if error.is_refusal() => {
                terminal::eprint(format_args!("Kept: {}\n", sanitize(&error.to_string())))
            }
            outcome => {
                outcome?;
                count += 1;
                terminal::print_data(format!("{}\n", run.id()).as_bytes())?;
            }
        }
    }
    if dry_run {
        terminal::eprint(format_args!("{} would be removed.\n", counted(count, "run")));
        return Ok(());
    }
    finish(removal, count)
}

fn finish(removal: Removal, count: usize) -> Result<(), Error> {
    let later = match removal.finish()? {
        true => "",
        false => {
            " Another run is at work, so the checkpoints stay until the next `bogie rm` or `bogie prune`."
        }
    };
    terminal::eprint(format_args!("Removed {}. No branch was touched.{later}\n", counted(count, "run")));
    Ok(())
}
