//! Runs another harness as the agent. Bogie cannot know how it resumes, so an interrupted attempt starts
//! again.

use std::time::Instant;

use bogie_rail::Status;

use super::{AgentEnding, prepare_testbed};
use crate::config::CommandAgent;
use crate::environment::{Actor, Environment, quoted};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::results::outcome::Spent;
use crate::{files, trajectory};

pub(super) async fn run(
    job: &Job<'_>,
    environment: &Environment<'_>,
    agent: &CommandAgent,
    spent: &mut Spent,
) -> Result<AgentEnding> {
    prepare_testbed(job, environment, Actor::CommandAgent).await?;
    let task = environment.private_path("task");
    let given = [
        ("BENCH_TASK_FILE", Some(&task)),
        ("BENCH_MODEL", agent.model.as_ref()),
        ("BENCH_BASE_URL", agent.base_url.as_ref()),
    ];
    let exports =
        given.into_iter().filter_map(|(name, value)| Some(format!("export {name}={}\n", quoted(value?))));
    let script = format!(
        "{}{}HOME=$(mktemp -d) && export HOME\nexec bash -c {} <\"$BENCH_TASK_FILE\"",
        environment.activation(),
        exports.collect::<String>(),
        quoted(&agent.command)
    );
    let began = Instant::now();
    let result = environment.run(Actor::CommandAgent, &script, job.config.timeout).await?;
    spent.unpriced = true;
    spent.seconds = began.elapsed().as_secs_f64();
    files::write(&job.folder.join("agent.log"), &result.output)?;
    let trajectory = trajectory::without_journal(
        &job.config.agent.name(),
        &job.instance.task(),
        &bogie_rail::clip(&result.output, 1 << 20),
    );
    files::write_json(&job.folder.join("trajectory.json"), &trajectory)?;
    Ok(match result.code {
        Some(0) => AgentEnding { status: Status::Complete, reason: None },
        None => AgentEnding {
            status: Status::Exhausted,
            reason: Some("the limit on time was reached (--timeout)".into()),
        },
        Some(125..=127) if super::patch::take(environment).await?.text.is_empty() => {
            let last_lines = result.last_lines();
            return Err(Error::failed(format!(
                "the agent's command did not start: {last_lines}; with a new --out, --show PATH lets it see more"
            )));
        }
        Some(code) => {
            let reason = format!("it exited with {code}: {}", result.last_lines());
            AgentEnding { status: Status::Failed, reason: Some(reason.trim_end_matches(": ").into()) }
        }
    })
}
