//! What runs have spent, by day, model and repository. A run that is removed leaves its rows behind.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::path::PathBuf;

use bogie_rail::{Event, Record, Usage, Usd};
use serde::{Deserialize, Serialize};

use super::History;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::repository::top_of;

const REMOVED_RUNS: &str = "usage-v1.jsonl";

/// What was spent on one day, on one model and in one repository.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UsageRow {
    /// The date in UTC, such as `2027-01-01`.
    pub day: String,
    /// `PROVIDER/NAME`.
    pub model: String,
    /// The top of the user's checkout.
    pub repository: PathBuf,
    /// The tokens and the cost.
    #[serde(flatten)]
    pub sum: UsageSum,
}

/// The sum of some model calls, as their providers reported them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UsageSum {
    /// Tokens in prompts, cached ones included.
    pub input_tokens: u64,
    /// The input tokens that were read from a cache.
    pub cached_tokens: u64,
    /// Tokens in replies.
    pub output_tokens: u64,
    /// The cost of the calls whose price is known, if there is any such call.
    pub cost_usd: Option<Usd>,
    /// The tokens of the other calls.
    pub unpriced_tokens: u64,
}

impl UsageSum {
    fn of_call(usage: Usage, cost_usd: Option<Usd>) -> Self {
        let Usage { input_tokens, cached_tokens, output_tokens, .. } = usage;
        let unpriced_tokens = if cost_usd.is_none() { usage.total() } else { 0 };
        Self { input_tokens, cached_tokens, output_tokens, cost_usd, unpriced_tokens }
    }

    /// Adds `other` to this.
    pub fn add(&mut self, other: &Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.unpriced_tokens = self.unpriced_tokens.saturating_add(other.unpriced_tokens);
        self.cost_usd = self.cost_usd.into_iter().chain(other.cost_usd).reduce(|sum, cost| sum + cost);
    }
}

/// One line of the file of removed runs.
#[derive(Serialize, Deserialize)]
struct RemovedRun {
    id: String,
    started: u64,
    rows: Vec<UsageRow>,
}

type ByDayAndModel = BTreeMap<(String, String), UsageSum>;

impl History {
    /// The rows of every run, removed ones included, and an error for each run that cannot be read.
    pub fn usage(home: &Home) -> (Vec<UsageRow>, Vec<Error>) {
        let (mut rows, mut errors, mut counted) = (Vec::new(), Vec::new(), HashSet::new());
        let stored =
            Self::all(home).into_iter().map(|run| run.own_usage().map_err(Error::in_file(&run.folder)));
        let removed = std::fs::read_to_string(home.data.join(REMOVED_RUNS)).unwrap_or_default();
        // A removal that was cut off may have left both the run and its line.
        for run in
            stored.chain(removed.lines().rev().filter_map(|line| serde_json::from_str(line).ok()).map(Ok))
        {
            match run {
                Ok(RemovedRun { id, started, rows: own }) if counted.insert((id.clone(), started)) => {
                    rows.extend(own)
                }
                Ok(_) => {}
                Err(error) => errors.push(error),
            }
        }
        (rows, errors)
    }

    fn own_usage(&self) -> Result<RemovedRun> {
        let summary = self.glance()?;
        // Each call of any agent of the run also adds a record to the run's own journal.
        let rows = self.folded("usage.json", || {
            let mut sums = ByDayAndModel::new();
            self.add_calls(&mut sums)?;
            let repository = top_of(&summary.origin).to_owned();
            let row = |((day, model), sum)| UsageRow { day, model, repository: repository.clone(), sum };
            Ok(Vec::from_iter(sums.into_iter().map(row)))
        })?;
        Ok(RemovedRun { id: summary.id, started: summary.started, rows })
    }

    /// Adds the calls of this agent and of all below it.
    fn add_calls(&self, sums: &mut ByDayAndModel) -> Result<()> {
        let (mut own_model, mut fallback) = (String::new(), None);
        let mut calls = Vec::new();
        for Record { at, event, .. } in self.contents()?.records {
            match event {
                Event::Opened { settings, .. } => {
                    own_model = settings["model"].as_str().unwrap_or_default().into()
                }
                Event::ModelChanged { fallback: other } => fallback = other,
                Event::Prefix(_) => fallback = None,
                // The run that a fork came from paid for what was copied.
                Event::Forked { .. } => calls.clear(),
                Event::Replied { reply, cost_usd, .. } | Event::Consulted { reply, cost_usd, .. } => {
                    let day =
                        format!("{:.10}", humantime::format_rfc3339_seconds(Record::time(at)).to_string());
                    let model = fallback.clone().unwrap_or(own_model.clone());
                    calls.push(((day, model), UsageSum::of_call(reply.usage.unwrap_or_default(), cost_usd)));
                }
                _ => {}
            }
        }
        for (key, call) in calls {
            sums.entry(key).or_default().add(&call);
        }
        self.agents().iter().try_for_each(|agent| agent.add_calls(sums))
    }

    /// Keeps the run's rows for when it is gone.
    pub(super) fn keep_usage(&self) -> Result<()> {
        let (run, file) = (self.own_usage()?, self.home.data.join(REMOVED_RUNS));
        if run.rows.is_empty() {
            return Ok(());
        }
        // The first line break ends a line that a crash may have torn.
        let line = format!("\n{}", serde_json::to_string(&run).map_err(Error::failed)?);
        let opened = std::fs::File::options().append(true).create(true).open(&file);
        opened.and_then(|mut opened| opened.write_all(line.as_bytes())).map_err(Error::at(&file))
    }
}
