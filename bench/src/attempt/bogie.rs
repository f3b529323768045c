//! Runs Bogie as the agent, with a `BOGIE_HOME` of its own. An interrupted attempt resumes from its journal.

use std::time::{Duration, Instant};

use bogie_rail::{Ending, Limit};
use tokio::sync::Notify;

use super::{AgentEnding, lessons, prepare_testbed};
use crate::config::BogieAgent;
use crate::environment::{Actor, Environment, quoted};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::journal::Journal;
use crate::results::outcome::{Spent, abandon_start, run_folder};
use crate::{files, trajectory};

/// Bogie enforces the timeout itself. If it still runs this long after the timeout, it is taken to hang.
const GRACE: Duration = Duration::from_secs(120);

pub(super) async fn run(
    job: &Job<'_>,
    environment: &Environment<'_>,
    bogie: &BogieAgent,
) -> Result<AgentEnding> {
    let run = run_folder(&environment.private, &job.instance.id);
    let is_intact = environment.is_intact().await
        && environment.run_step(&[], "test -s \"$private/start.git/tree\"").await?.code == Some(0);
    let mut journal = Journal::read(&run, |_| {});
    if !(is_intact && journal.has_begun()) {
        if journal.has_begun() {
            abandon_start(&job.folder)?;
        }
        bogie_sandbox::Sandbox::discard(&environment.private);
        prepare_testbed(job, environment, Actor::Bogie).await?;
        journal = Journal::read(&run, |_| {});
    }

    let ending = match journal.agents_ending() {
        Ok(ending) => ending,
        Err(_) => run_to_ending(job, environment, bogie, &mut journal).await?,
    };
    files::write_json(&job.folder.join("trajectory.json"), &trajectory::trajectory(&run))?;
    if bogie.lessons.is_some() {
        lessons::export(job, environment).await?;
    }
    Ok(ending.into())
}

/// Starts or resumes Bogie, and keeps `job.charged` up to date from its journal until it exits.
async fn run_to_ending(
    job: &Job<'_>,
    environment: &Environment<'_>,
    bogie: &BogieAgent,
    journal: &mut Journal,
) -> Result<Ending> {
    let left = job.config.timeout.saturating_sub(journal.active).max(Duration::from_millis(1));
    let script = script(job, environment, bogie, journal.has_begun(), left)?;
    let hangs = Notify::new();
    let mut running = std::pin::pin!(environment.run_until(Actor::Bogie, &script, hangs.notified()));
    let mut worked = Duration::ZERO;
    let attempt_charged = Spent::of(&job.folder, &job.instance.id).charged;
    let journal_charged = journal.state.spend().charged();
    let result = loop {
        let began = Instant::now();
        let result = tokio::time::timeout(Duration::from_millis(500), &mut running).await;
        journal.catch_up(|_| {});
        worked += if journal.is_waiting() { Duration::ZERO } else { began.elapsed() };
        if worked > left.saturating_add(GRACE) {
            hangs.notify_one();
        }
        job.charged.set(attempt_charged + journal.state.spend().charged() - journal_charged);
        if let Ok(result) = result {
            break result?;
        }
    };
    let log = job.folder.join("agent.log");
    files::write(&log, std::fs::read_to_string(&log).unwrap_or_default() + &result.output)?;
    match journal.agents_ending() {
        Ok(ending) => Ok(ending),
        Err(_) if result.code.is_none() => Ok(Ending::exhausted(Limit::Time)),
        Err(Some(cause)) => Err(Error::Failed(cause)),
        Err(None) => Err(Error::Failed(format!("Bogie stopped: {}", result.last_lines()))),
    }
}

/// The words after a flow's task.
pub(super) fn flow_words(job: &Job<'_>, bogie: &BogieAgent) -> Vec<String> {
    let instance = bogie.takes_instance.then(|| format!("--instance={}", job.instance.public_fields()));
    bogie.arguments.iter().cloned().chain(instance).collect()
}

/// The flags that limit a fresh start to the budget that the attempt's abandoned starts have left.
fn remaining_limits(job: &Job<'_>, bogie: &BogieAgent) -> Vec<String> {
    let spent = job.charged.get();
    let tokens =
        bogie.max_tokens.map(|most| format!("--max-tokens={}", most.saturating_sub(spent.tokens).max(1)));
    let cost = bogie
        .max_cost
        .map(|most| format!("--max-cost={}", (f64::from(most) - f64::from(spent.cost)).max(0.0)));
    tokens.into_iter().chain(cost).filter(|_| spent.tokens > 0).collect()
}

/// Fills Bogie's home, and gives the script that starts or resumes it.
fn script(
    job: &Job<'_>,
    environment: &Environment<'_>,
    bogie: &BogieAgent,
    resumes: bool,
    time: Duration,
) -> Result<String> {
    let mut home = bogie.files.clone();
    if let Some(config) = home.get_mut("config.toml") {
        *config = confine_config(config, environment)?;
    }
    files::write_home(&environment.private.join("home"), &home)?;
    let id = &*job.instance.run_id();
    let timeout = humantime::format_duration(time).to_string();
    let task = job.instance.task();
    let task_file = environment.private_path("task");
    let program = environment.bogie_executable();
    let flow = bogie.flow.as_ref().map(|flow| match bogie.files.contains_key(flow) {
        true => environment.private_path(&format!("home/{flow}")),
        false => flow.clone(),
    });
    let remaining_limits = remaining_limits(job, bogie);
    // As a flag, the manifest's model wins over that of the agent's role.
    let model = match bogie.model.strip_prefix("script/") {
        Some(script) => format!("--model=script/{}", environment.private_path(&format!("home/{script}"))),
        None => format!("--model={}", bogie.model),
    };
    let limits = remaining_limits.iter().chain([&model]).map(String::as_str);
    let flow_words = flow_words(job, bogie);
    let time = ["--timeout", &timeout, "--set", "timeout_counts_waits=false"];
    let words: Vec<&str> = match &flow {
        _ if resumes => ["resume", id].into_iter().chain(time).collect(),
        None => {
            ["run", "--id", id, "--task-file", &task_file].into_iter().chain(time).chain(limits).collect()
        }
        Some(flow) => {
            let fixed = ["flow", "run", flow, "--id", id].into_iter().chain(time).chain(limits);
            fixed.chain(["--", &task]).chain(flow_words.iter().map(String::as_str)).collect()
        }
    };
    let command = [&*program].into_iter().chain(words).map(quoted).collect::<Vec<_>>().join(" ");
    let import_lessons = match &bogie.lessons {
        Some(given) if !resumes => lessons::import(job, environment, given)?,
        _ => String::new(),
    };
    // The command goes in a file, because quoting can double a task's length past what one argument may hold.
    let lines = format!(
        "export BOGIE_HOME={}\nexport BOGIE_CONFIG=$BOGIE_HOME\n{import_lessons}{}exec {command}\n",
        quoted(&environment.private_path("home")),
        environment.activation()
    );
    files::write(&environment.private.join("agent.sh"), lines)?;
    Ok(format!("exec bash {}", quoted(&environment.private_path("agent.sh"))))
}

/// Bogie's `config.toml`, with the environment's limits on what the agent's tools can read added to it, and
/// with the user's personal files for other agents left out.
fn confine_config(config: &str, environment: &Environment<'_>) -> Result<String> {
    let mut config: toml::Table = config.parse().map_err(Error::other)?;
    config.insert("import".into(), toml::toml! { personal = false }.into());
    let policy = environment.policy(Actor::Bogie);
    let sandbox = config.entry("sandbox").or_insert(toml::Table::new().into()).as_table_mut();
    let sandbox = sandbox.ok_or_else(|| Error::failed("`sandbox` in config.toml must be a table"))?;
    if let Some(hide) = sandbox.entry("hide").or_insert(toml::Value::Array(Vec::new())).as_array_mut() {
        hide.extend(policy.hide.into_iter().map(Into::into));
    }
    if policy.system_only {
        // A flow's step in a worktree still needs what the set-up made in the testbed.
        let readable =
            policy.visible.iter().chain([&policy.workspace]).map(|path| path.display().to_string());
        sandbox.insert("readable".into(), readable.collect::<Vec<_>>().into());
    }
    Ok(config.to_string())
}
