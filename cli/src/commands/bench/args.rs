//! The command line of `bogie bench`.

use std::path::PathBuf;
use std::time::Duration;

use bogie_bench::{BenchLimits, EnvironmentKind};
use bogie_rail::Usd;
use clap::{Args, Subcommand};

use super::mine::MineArgs;
use super::report::ReportOptions;
use crate::options::{OutputFormat, RunOptions, parse_dollars, parse_duration};

const EXIT_CODES: &str = "Exit codes: 0 every attempt has its result, 1 the machine failed some, 2 refused (nothing was \
                       spent), 4 a limit on the whole was reached, 130 cancelled. The same command goes on.";

const EXAMPLES: &str = "\
Examples:
  bogie bench run suite.jsonl --out gold --agent gold
  bogie bench run suite.jsonl --out mine --max-cost 2 --total-cost 100 -j 4
  bogie bench run experiment.toml --out results";

const MINE_EXAMPLE: &str = "\
Example:
  bogie bench mine . --setup 'uv sync' --test-cmd '.venv/bin/pytest -rA' --log-parser pytest --out ../suite.jsonl";

#[derive(Subcommand)]
pub enum BenchCommand {
    /// Have an agent attempt each instance of a suite, and grade it. Each attempt is one run, with its own limits
    #[command(after_help = format!("{EXAMPLES}\n\n{EXIT_CODES}"), mut_args = for_attempts)]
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
    /// Make a suite of the commits in a repository's history whose fixes make their tests pass
    #[command(after_help = MINE_EXAMPLE)]
    Mine(Box<MineArgs>),
    /// Show the results of a run or an experiment
    Report {
        /// The --out folder
        #[arg(value_name = "DIR")]
        out: PathBuf,
        /// Show a row for each attempt, with its turns, time, tool errors and tokens
        #[arg(long, conflicts_with_all = ["html", "baseline"])]
        attempts: bool,
        #[command(flatten)]
        options: ReportOptions,
    },
    /// Show runs side by side, whether they differ by more than noise, and on which instances
    Compare {
        /// The --out folders
        #[arg(value_name = "DIR", num_args = 1.., required = true)]
        outs: Vec<PathBuf>,
        #[command(flatten)]
        options: ReportOptions,
    },
    /// Print a line of JSON for each agent, with its messages as its model saw them, and its reward
    Export {
        /// The --out folder
        #[arg(value_name = "DIR")]
        out: PathBuf,
    },
    #[command(hide = true)]
    Proxy { id: String, task_file: PathBuf },
    #[command(hide = true)]
    Confine { policy: String, script: String },
}

/// The arguments that `bench run` and `bench grade` share: the suite, its environment and the output folder.
#[derive(Args)]
pub struct SuiteOptions {
    /// A .json, .jsonl or .parquet file, a folder of Harbor's tasks, or OWNER/NAME on Hugging Face; for `run` also an experiment's .toml, or
    /// a manifest.json to repeat
    pub suite: String,
    /// Where the results go
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// local, docker or podman [default: local, and docker for Harbor's tasks]
    #[arg(long)]
    pub env: Option<EnvironmentKind>,
    /// The time for one instance's tests [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub test_timeout: Option<Duration>,
    /// Let the agent and the tests read a path, such as a toolchain that is not on PATH
    #[arg(long, value_name = "PATH")]
    pub show: Vec<PathBuf>,
    /// A Python that has the suite's official grader, or a clone of that grader's repository
    #[arg(long, value_name = "PATH")]
    pub grader: Option<PathBuf>,
    /// More flags for `harbor trial start`, such as '--env daytona'
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    pub harbor_flags: Option<String>,
    #[command(flatten)]
    pub instances: InstanceOptions,
    #[command(flatten)]
    pub batch: BatchOptions,
}

/// The flags that select instances of a suite.
#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Instances")]
pub struct InstanceOptions {
    /// A dataset's configuration [default: its own default]
    #[arg(long, value_name = "NAME")]
    pub subset: Option<String>,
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
    /// Grade the worktrees that a flow did not choose too, now or after the run
    #[arg(long)]
    oracle: bool,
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
    /// A variable with a key that the command gets. It then reaches its model without a proxy, and unmetered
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

impl BatchOptions {
    pub fn limits(&self) -> BenchLimits {
        let mut limits = BenchLimits::default();
        limits.jobs = self.jobs.into();
        limits.part = self.part.clone();
        limits.total_cost = self.total_cost;
        limits.total_tokens = self.total_tokens;
        limits.oracle = self.oracle;
        limits.total_time = self.total_time;
        limits
    }
}

/// Fits the help of a run's flag to a benchmark, which refuses some of them with the reason.
fn for_attempts(flag: clap::Arg) -> clap::Arg {
    match flag.get_long() {
        Some("worktree" | "base" | "branch" | "setup" | "allow-read" | "allow-write") => flag.hide(true),
        Some("timeout") => flag.help("The time for one attempt, such as 90s, 20m or 2h [default: 1h]"),
        _ => flag,
    }
}
