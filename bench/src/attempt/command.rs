//! Runs another harness as the agent. Bogie cannot know how it resumes, so an interrupted attempt starts
//! again.

use std::time::Instant;

use bogie_rail::Status;

use super::{Ended, begin};
use crate::environment::{Actor, Place, quoted};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::recipe::Peer;
use crate::results::outcome::Spent;
use crate::{files, trajectory};

pub(super) async fn work(job: &Job<'_>, place: &Place<'_>, peer: &Peer, spent: &mut Spent) -> Result<Ended> {
    begin(job, place, Actor::Peer).await?;
    let task = place.inside("task");
    let given = [
        ("BENCH_TASK_FILE", Some(&task)),
        ("BENCH_MODEL", peer.model.as_ref()),
        ("BENCH_BASE_URL", peer.base_url.as_ref()),
    ];
    let exports =
        given.into_iter().filter_map(|(name, value)| Some(format!("export {name}={}\n", quoted(value?))));
    let script = format!(
        "{}{}HOME=$(mktemp -d) && export HOME\nexec bash -c {} <\"$BENCH_TASK_FILE\"",
        place.activation(),
        exports.collect::<String>(),
        quoted(&peer.command)
    );
    let began = Instant::now();
    let ran = place.run(Actor::Peer, &script, job.recipe.timeout).await?;
    spent.unpriced = true;
    spent.seconds = began.elapsed().as_secs_f64();
    files::write(&job.folder.join("agent.log"), &ran.output)?;
    let story = trajectory::exchange(
        &job.recipe.agent.name(),
        &job.instance.task(),
        &bogie_rail::clip(&ran.output, 1 << 20),
    );
    files::write_json(&job.folder.join("trajectory.json"), &story)?;
    Ok(match ran.code {
        Some(0) => Ended { status: Status::Complete, reason: None },
        None => Ended {
            status: Status::Exhausted,
            reason: Some("the limit on time was reached (--timeout)".into()),
        },
        Some(125..=127) if super::patch::take(place).await?.text.is_empty() => {
            let said = ran.last_words();
            return Err(Error::failed(format!(
                "the agent's command did not start: {said}; with a new --out, --show PATH lets it see more"
            )));
        }
        Some(code) => {
            let reason = format!("it exited with {code}: {}", ran.last_words());
            Ended { status: Status::Failed, reason: Some(reason.trim_end_matches(": ").into()) }
        }
    })
}
