//! The command line of `bogie bench`.

use std::path::PathBuf;
use std::time::Duration;

use bogie_bench::{BenchLimits, EnvironmentKind};
use bogie_rail::Usd;
use clap::{Args, Subcommand};

use crate::options::{OutputFormat, RunOptions, parse_dollars, parse_duration};

const EXIT_CODES: &str = "Exit codes: 0 every attempt has its result, 1 the machine failed some, 2 refused (nothing was \
                       spent), 4 a limit on the whole was reached, 130 cancelled. The same command goes on.";

const EXAMPLES: &str = "\
Examples:
  bogie bench run suite.jsonl --out gold --agent gold
  bogie bench run suite.jsonl --out mine --max-cost 2 --total-cost 100 -j 4
  bogie bench run experiment.toml --out results";

#[derive(Subcommand)]
pub enum BenchCommand {
    /// Have an agent attempt each instance of a suite, and grade it. Each attempt is one run, with its own limits
    #[command(after_help = format!("{EXAMPLES}\n\n{EXIT_CODES}"))]
    Run {
        #[command(flatten)]
        suite_options: Box<SuiteOptions>,
        #[command(flatten)]
        attempt_options: AttemptOptions,
        #[command(flatten)]
        options: Box<RunOptions>,
    },
    /// Grade predictions that were made elsewhere
    #[command(after_help = EXIT_CODES)]
    Grade {
        #[command(flatten)]
        suite_options: Box<SuiteOptions>,
        /// SWE-bench predictions, as JSON or JSON Lines
        #[arg(short, long, value_name = "FILE")]
        predictions: PathBuf,
        #[command(flatten)]
        format: OutputFormat,
    },
    /// Show the results of a run or an experiment
    Report {
        #[arg(value_name = "DIR")]
        out: PathBuf,
        #[command(flatten)]
        format: ReportFormat,
    },
    /// Show runs side by side, and whether they differ by more than noise
    Compare {
        #[arg(value_name = "DIR", num_args = 2.., required = true)]
        outs: Vec<PathBuf>,
        #[command(flatten)]
        format: ReportFormat,
    },
    #[command(hide = true)]
    Confine { policy: String, script: String },
}

/// The arguments that `bench run` and `bench grade` share: the suite, its environment and the output folder.
#[derive(Args)]
pub struct SuiteOptions {
    /// A .json, .jsonl or .parquet file, or OWNER/NAME on Hugging Face; for `run` also an experiment's .toml, or
    /// a manifest.json to repeat
    pub suite: String,
    /// Where the results go
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// local (the default), docker or podman
    #[arg(long)]
    pub env: Option<EnvironmentKind>,
    /// The time for one instance's tests [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub test_timeout: Option<Duration>,
    /// Let the agent and the tests read a path, such as a toolchain that is not on PATH
    #[arg(long, value_name = "PATH")]
    pub show: Vec<PathBuf>,
    #[command(flatten)]
    pub instances: InstanceOptions,
    #[command(flatten)]
    pub batch: BatchOptions,
}

/// The flags that select instances of a suite.
#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Instances")]
pub struct InstanceOptions {
    /// A dataset's split [default: test]
    #[arg(long)]
    pub split: Option<String>,
    /// A dataset's branch or commit [default: main]
    #[arg(long)]
    pub revision: Option<String>,
    /// Only these instances
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Only instances whose id holds a match
    #[arg(long, value_name = "REGEX")]
    pub filter: Option<String>,
    /// Draw this many at random
    #[arg(long, value_name = "N")]
    pub sample: Option<usize>,
    /// What the sample is drawn by [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

/// The flags that apply to all attempts together.
#[derive(Args)]
#[command(next_help_heading = "All attempts together")]
pub struct BatchOptions {
    /// Attempts at one time
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// Dollars for all attempts; needs --max-cost
    #[arg(long, value_name = "USD", value_parser = parse_dollars)]
    total_cost: Option<Usd>,
    /// Tokens for all attempts; needs --max-tokens
    #[arg(long, value_name = "N")]
    total_tokens: Option<u64>,
    /// Time from now
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    total_time: Option<Duration>,
    /// Attempt only these of the instances now, and leave the rest to another process
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    part: Vec<String>,
    /// Check everything, write the manifest and list the instances that are left
    #[arg(long)]
    pub dry_run: bool,
    /// The build of Bogie to run in containers [default: this one]
    #[arg(long, value_name = "FILE")]
    pub portable: Option<PathBuf>,
}

/// The flags that say which agent makes the attempts, and how often.
#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Attempts")]
pub struct AttemptOptions {
    /// bogie (the default), gold, none, or a shell command that reads the task on standard input
    #[arg(long)]
    pub agent: Option<String>,
    /// A variable with a key that the command gets
    #[arg(long, value_name = "NAME")]
    pub agent_key: Vec<String>,
    /// Have Bogie run this flow instead of one agent
    #[arg(long, value_name = "FILE|NAME")]
    pub flow: Option<String>,
    /// Attempts at each instance [default: 1]
    #[arg(long, value_name = "N")]
    pub repeats: Option<u32>,
    /// Only make predictions
    #[arg(long)]
    pub no_grade: bool,
    /// The flow's other inputs, as in `-- --n 5`
    #[arg(last = true, requires = "flow")]
    pub args: Vec<String>,
}

#[derive(Args, Default)]
#[group(multiple = false)]
pub struct ReportFormat {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Print a row of CSV for each run
    #[arg(long)]
    pub csv: bool,
    /// Print a page with a plot of cost against rate
    #[arg(long)]
    pub html: bool,
}

impl BatchOptions {
    pub fn limits(&self) -> BenchLimits {
        let mut limits = BenchLimits::default();
        limits.jobs = self.jobs.into();
        limits.part = self.part.clone();
        limits.total_cost = self.total_cost;
        limits.total_tokens = self.total_tokens;
        limits.total_time = self.total_time;
        limits
    }
}
