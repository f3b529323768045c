//! Runs Bogie, in a home of its own. An attempt that was interrupted goes on from its journal.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bogie_rail::{Ending, Limit, Status};

use super::{Ended, begin, lessons};
use crate::error::{Error, Result};
use crate::journal::Journal;
use crate::outcome::Spent;
use crate::place::{Actor, Place, quoted};
use crate::recipe::Bogie;
use crate::run::Job;
use crate::{files, trajectory};

/// Bogie keeps to its time itself. After this much more, it is taken to hang.
const GRACE: Duration = Duration::from_secs(120);

fn run_in(private: &Path, job: &Job<'_>) -> PathBuf {
    private.join("home/runs").join(&job.instance.id)
}

/// The private folders of earlier starts whose testbeds were lost.
fn lost(job: &Job<'_>) -> impl Iterator<Item = PathBuf> {
    (1..).map(|number| job.folder.join(format!("agent-lost-{number}")))
}

/// What an attempt's journals say that it has spent.
pub(crate) fn spent(job: &Job<'_>) -> Spent {
    let starts = lost(job).take_while(|folder| folder.exists()).chain([job.folder.join("agent")]);
    starts.map(|private| Journal::read(&run_in(&private, job), |_| {})).fold(
        Spent::default(),
        |all, journal| Spent {
            turns: all.turns + journal.state.turns(),
            seconds: all.seconds + journal.active.as_secs_f64(),
            ..all.and(journal.state.spend())
        },
    )
}

pub(super) async fn work(job: &Job<'_>, place: &Place<'_>, bogie: &Bogie) -> Result<Ended> {
    let run = run_in(&place.private, job);
    let is_intact = place.is_intact().await
        && place.step(&[], "test -s \"$private/start.git/tree\"").await?.code == Some(0);
    let mut journal = Journal::read(&run, |_| {});
    if !(is_intact && journal.has_begun()) {
        if let Some(aside) = lost(job).find(|folder| !folder.exists()).filter(|_| journal.has_begun()) {
            std::fs::rename(&place.private, &aside).map_err(Error::at(&aside))?;
        }
        bogie_sandbox::Sandbox::discard(&place.private);
        begin(job, place, Actor::Bogie).await?;
        journal = Journal::read(&run, |_| {});
    }

    let mut ending = verdict(&journal).ok();
    if ending.is_none() {
        let left = job.recipe.timeout.saturating_sub(journal.active).max(Duration::from_millis(1));
        let script = script(job, place, bogie, journal.has_begun(), left)?;
        let mut running = std::pin::pin!(place.run(Actor::Bogie, &script, left.saturating_add(GRACE)));
        let (before, was) = (spent(job).charged, journal.state.spend().charged());
        let ran = loop {
            let ran = tokio::time::timeout(Duration::from_millis(500), &mut running).await;
            journal.catch_up(|_| {});
            job.charged.set(before + journal.state.spend().charged() - was);
            if let Ok(ran) = ran {
                break ran?;
            }
        };
        let log = job.folder.join("agent.log");
        files::write(&log, std::fs::read_to_string(&log).unwrap_or_default() + &ran.output)?;
        ending = Some(match verdict(&journal) {
            Err(_) if ran.code.is_none() => Ending::exhausted(Limit::Time),
            verdict => verdict.map_err(|cause| {
                Error::Failed(cause.unwrap_or_else(|| format!("Bogie stopped: {}", ran.last_words())))
            })?,
        });
    }
    files::write_json(&job.folder.join("trajectory.json"), &trajectory::trajectory(&run))?;
    if bogie.lessons.is_some() {
        lessons::keep(job, place).await?;
    }
    Ok(ending.map_or_else(Default::default, |ending| (ending.status.name().into(), ending.reason)))
}

/// The agent's own ending, or else what kept it from one if that is known.
fn verdict(journal: &Journal) -> Result<Ending, Option<String>> {
    let ending = journal.state.ending().ok_or(None)?;
    match ending.status {
        Status::Failed | Status::Cancelled => Err(ending.reason.clone()),
        // A flow gives up when a step fails, whoever is to blame.
        Status::Blocked => journal.outage().map_or(Ok(ending.clone()), |cause| Err(Some(cause))),
        _ => Ok(ending.clone()),
    }
}

/// Fills Bogie's home, and gives the script that starts or resumes it.
fn script(job: &Job<'_>, place: &Place<'_>, bogie: &Bogie, resumes: bool, time: Duration) -> Result<String> {
    for (path, text) in &bogie.files {
        let text = if path == "config.toml" { &confined(text, place)? } else { text };
        files::write(&place.private.join("home").join(path), text)?;
    }
    let (id, timeout, task) =
        (&*job.instance.id, humantime::format_duration(time).to_string(), job.instance.task());
    let (task_file, program) = (place.inside("task"), place.bogie());
    let flow = bogie.flow.as_ref().map(|flow| match bogie.files.contains_key(flow) {
        true => place.inside(&format!("home/{flow}")),
        false => flow.clone(),
    });
    let words = match &flow {
        _ if resumes => vec!["resume", id, "--timeout", &timeout],
        None => vec!["run", "--id", id, "--timeout", &timeout, "--task-file", &task_file],
        Some(flow) => {
            let fixed = ["flow", "run", flow, "--id", id, "--timeout", &timeout, "--"].into_iter();
            fixed.chain([&*task]).chain(bogie.arguments.iter().map(String::as_str)).collect()
        }
    };
    let command = [&*program].into_iter().chain(words).map(quoted).collect::<Vec<_>>().join(" ");
    let recall = match &bogie.lessons {
        Some(given) if !resumes => lessons::import(job, place, given)?,
        _ => String::new(),
    };
    // Quoting can double a task, past what one argument may hold.
    let lines = format!(
        "export BOGIE_HOME={}\n{recall}{}exec {command}\n",
        quoted(&place.inside("home")),
        place.activation()
    );
    files::write(&place.private.join("agent.sh"), lines)?;
    Ok(format!("exec bash {}", quoted(&place.inside("agent.sh"))))
}

/// `config`, with this place's limits on what the agent's tools can read.
fn confined(config: &str, place: &Place<'_>) -> Result<String> {
    let mut config: toml::Table = config.parse().map_err(Error::failed)?;
    let policy = place.policy(Actor::Bogie);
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
