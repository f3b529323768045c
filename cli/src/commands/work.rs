//! `bogie work` and `bogie retry`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bogie_harness::{BacklogSource, Error, History, Home, ItemSummary, ReplyStatus, Run};
use bogie_rail::{ItemStatus, Usd};
use clap::{ArgGroup, Args};

use super::foreground::carry_out;
use crate::options::{RunOptions, parse_dollars};
use crate::render::terminal::{self, counted, one_line};

pub const AFTER_HELP: &str = "\
Examples:
  bogie work BACKLOG.md --check 'make test' --max-cost 20
  bogie work BACKLOG.md --into night --check 'make test' --max-cost 20 -j 8

The same command goes on where the last one stopped.
Exit codes: 0 every item is complete, 2 refused (nothing was spent), 4 a limit of the whole run, 130 cancelled, and otherwise 3.";

#[derive(Args)]
#[command(group(ArgGroup::new("source").required(true).args(["backlog", "issues", "plan"])))]
pub struct WorkArgs {
    /// A Markdown task list, or a folder of specifications
    backlog: Option<PathBuf>,
    /// Take the open issues on GitHub that have this label
    #[arg(long, value_name = "LABEL")]
    issues: Option<String>,
    /// Have a planner split this specification into a backlog, and audit the result against it
    #[arg(long, value_name = "SPEC")]
    plan: Option<PathBuf>,
    /// Stop once the plan's backlog is written, so that you can edit it
    #[arg(long, requires = "plan")]
    plan_only: bool,
    /// The most items at once [default: 4]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Do each item with this flow, in the place of one agent
    #[arg(long)]
    flow: Option<String>,
    /// Land the items on this branch through a merge queue, in the place of a branch for each
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
    /// Park an item that would cost more than this [default: a share of what the run has left]
    #[arg(long, value_name = "USD", value_parser = parse_dollars, allow_negative_numbers = true)]
    item_cost: Option<Usd>,
    /// Push the finished branches, and open draft pull requests with `gh`
    #[arg(long)]
    pr: bool,
    /// Run your own copy of the flow `work` in its place
    #[arg(long, value_name = "FLOW")]
    scheduler: Option<String>,
    /// A name for the run [default: one that follows from the folder, the backlog and --into]
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    options: RunOptions,
}

pub async fn work(home: &Home, args: WorkArgs) -> Result<u8, Error> {
    let WorkArgs {
        backlog,
        issues,
        plan,
        plan_only,
        jobs,
        flow,
        into,
        item_cost,
        pr,
        scheduler,
        id,
        options,
    } = args;
    let source = match (issues, plan) {
        (Some(label), _) => BacklogSource::Issues(label),
        (_, Some(spec)) => BacklogSource::Plan(spec),
        _ => BacklogSource::Path(backlog.unwrap_or_default()),
    };
    carry_out(options, async |mut launch| {
        // `--set` wins over the flag of the same name.
        let work = &mut launch.settings.work;
        work.jobs = work.jobs.or(jobs);
        work.flow = work.flow.take().or(flow);
        work.into = work.into.take().or(into);
        work.item_cost = work.item_cost.or(item_cost);
        work.pr = work.pr.or(pr.then_some(true));
        work.plan_only = work.plan_only.or(plan_only.then_some(true));
        work.scheduler = work.scheduler.take().or(scheduler);
        Run::work(home, id.as_deref(), &source, launch).await
    })
    .await
}

#[derive(Args)]
pub struct RetryArgs {
    /// The run, as `bogie runs` names it
    id: String,
    /// An item's number or title; repeat it for more [default: every parked item]
    #[arg(long)]
    item: Vec<String>,
}

pub fn retry(home: &Home, RetryArgs { id, item }: RetryArgs) -> Result<(), Error> {
    let run = History::open(home, &id)?;
    let items = if item.is_empty() {
        parked(&run)?
    } else {
        item.iter().map(|name| run.item(name)).collect::<Result<_, _>>()?
    };
    items.iter().try_for_each(|item| run.reply_to_item(item, None))?;
    say_what_follows(&run, &format!("{} will be tried again", counted(items.len(), "item")));
    Ok(())
}

/// Answers the item `name`, or else the only one that is parked.
pub fn answer(run: &History, name: Option<&str>, text: &str) -> Result<(), Error> {
    let items = name.map_or_else(|| parked(run), |name| Ok(vec![run.item(name)?]))?;
    let [item] = &items[..] else {
        let names = items
            .iter()
            .take(20)
            .map(|each| format!("\n  {} {}", each.number, one_line(&each.item.title, 100)));
        return Err(Error::Refused(format!(
            "say which item with --item NUMBER:{}",
            String::from_iter(names)
        )));
    };
    run.reply_to_item(item, Some(text))?;
    say_what_follows(run, &format!("Recorded for {}", one_line(&item.item.title, 100)));
    Ok(())
}

fn parked(run: &History) -> Result<Vec<ItemSummary>, Error> {
    let mut items = run.glance()?.items;
    items.retain(|each| each.item.status == ItemStatus::Parked);
    let none = || Error::Refused(format!("the run `{}` has no parked item", run.id()));
    Some(items).filter(|items| !items.is_empty()).ok_or_else(none)
}

fn say_what_follows(run: &History, done: &str) {
    let next = match run.wait_for_replies() {
        ReplyStatus::Taken => "The run has taken that up.".into(),
        ReplyStatus::Queued => "The run is busy, and has not taken that up yet.".into(),
        ReplyStatus::NeedsResume => format!("Go on with `bogie resume {}`.", run.id()),
    };
    terminal::eprint(format_args!("{done}. {next}\n"));
}
