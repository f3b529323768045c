//! One task of a remote A2A agent, followed until it ends or needs a person.

mod task;
mod wire;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Ending, Status, clip};
use futures_util::{StreamExt, stream};
use reqwest::Url;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;

use super::{MAX_BYTES, OutsideStepLog, answered, too_long};
use crate::config::outside::OutsideAgent;
use task::Task;
use wire::{A2aClient, A2aError, Events};

const CANCEL_TIME: Duration = Duration::from_secs(5);
/// The pause between polls doubles from this up to `MAX_POLL_PAUSE`.
const MIN_POLL_PAUSE: Duration = Duration::from_millis(100);
const MAX_POLL_PAUSE: Duration = Duration::from_secs(3);
const QUESTION_BYTES: usize = 8000;

/// One prompt for an A2A agent.
pub(crate) struct A2aRequest<'a> {
    pub name: &'a str,
    pub agent: &'a OutsideAgent,
    pub log: &'a Arc<OutsideStepLog>,
    pub prompt: &'a str,
    /// A person's answer to the task's question.
    pub answer: Option<&'a str>,
    pub may_ask: bool,
    /// Where the cancellation of an abandoned task is awaited.
    pub cancellations: &'a TaskTracker,
}

/// Follows one task, and cancels the task when dropped unless `keep_task` is set.
struct TaskFollower<'a> {
    request: A2aRequest<'a>,
    client: A2aClient,
    task: Task,
    keep_task: bool,
}

impl A2aRequest<'_> {
    /// Follows the task to its ending, which is `waiting` if the agent asks a question. Dropping the future
    /// cancels the task.
    pub async fn run(self, url: &Url, ca_file: Option<&Path>) -> Result<Ending, Ending> {
        let client = A2aClient::discover(url, self.agent, ca_file).await.map_err(Ending::failed)?;
        let log = self.log;
        let mut task = Task::default();
        task.id = log.memo().task;
        let mut follower = TaskFollower { request: self, client, task, keep_task: false };
        let ending = match follower.follow().await {
            // The task is kept, so that a resumed run finds it again and does not pay for it twice.
            Err(Stop::A2aError(A2aError::Lost(cause))) => {
                follower.keep_task = true;
                let task =
                    follower.task.id.as_ref().map(|id| format!("; its task {id} may still be at work"));
                return Err(Ending::failed(cause + &task.unwrap_or_default()));
            }
            Err(Stop::A2aError(error)) => Ending::failed(error),
            Ok(ending) | Err(Stop::Ends(ending)) => ending,
        };
        if !matches!(ending.status, Status::Waiting | Status::Complete) {
            log.remember(|memo| memo.task = None)?;
        }
        Ok(ending)
    }
}

enum Stop {
    A2aError(A2aError),
    Ends(Ending),
}

impl From<A2aError> for Stop {
    fn from(error: A2aError) -> Self {
        Self::A2aError(error)
    }
}

impl From<Ending> for Stop {
    fn from(ending: Ending) -> Self {
        Self::Ends(ending)
    }
}

impl TaskFollower<'_> {
    async fn follow(&mut self) -> Result<Ending, Stop> {
        let A2aRequest { log, prompt, answer, may_ask, .. } = self.request;
        let mut events = stream::empty().boxed();
        if self.task.id.is_none() {
            log.begin()?;
            events = self.send_message(&log.with_history(prompt)).await?;
        }
        self.await_stop(events, None).await?;
        let question =
            |task: &Task| clip(log.redact(&task.status_message()).trim(), QUESTION_BYTES).into_owned();
        if let Some(answer) = answer
            && self.task.state() == "input-required"
            && log.memo().asking == Some(question(&self.task))
        {
            log.remember(|memo| memo.asking = None)?;
            let events = self.send_message(answer).await?;
            self.await_stop(events, Some(self.task.status.clone())).await?;
        }
        let state = self.task.state();
        let message = question(&self.task);
        let because =
            |what: &str| if message.is_empty() { what.into() } else { format!("{what}: {message}") };
        self.keep_task = state != "auth-required" && (state != "input-required" || may_ask);
        Ok(match state.as_str() {
            "completed" => answered(&self.task.answer()),
            "input-required" if may_ask => {
                log.remember(|memo| memo.asking = Some(message.clone()))?;
                Ending::waiting(if message.is_empty() { "It needs more input." } else { &message })
            }
            "input-required" => Ending::blocked(because("it has a question, and nobody can be asked")),
            "auth-required" => Ending::blocked(because("it needs credentials")),
            "rejected" => Ending::blocked(because("it declined")),
            "canceled" => Ending::cancelled(because("its task was cancelled")),
            _ => Ending::failed(because("its task failed")),
        })
    }

    async fn send_message(&self, text: &str) -> Result<Events, Stop> {
        let agent = self.request.agent;
        let context = self.request.log.memo().context;
        let sending =
            timeout(agent.stall, self.client.send_message(text, self.task.id.as_deref(), context.as_deref()));
        Ok(sending.await.map_err(|_| Ending::failed(agent.stalled()))??)
    }

    /// Follows `events`, and polls when there are no more, until the task ends or needs input. A status equal
    /// to `stale` does not count.
    async fn await_stop(&mut self, events: Events, stale: Option<Value>) -> Result<(), Stop> {
        let A2aRequest { name, agent, log, .. } = &self.request;
        let mut events = Some(events);
        let mut pause = Duration::ZERO;
        let mut outage = None;
        let mut has_warned = false;
        let mut last_change = Instant::now();
        loop {
            let next = async {
                if let Some(stream) = &mut events {
                    match stream.next().await {
                        Some(Err(A2aError::Lost(_))) if self.task.id.is_some() => events = None,
                        Some(event) => return event,
                        None => events = None,
                    }
                }
                let id = self.task.id.as_deref();
                let id = id.ok_or(A2aError::Refused("it sent neither a task nor a message".into()))?;
                tokio::time::sleep(pause).await;
                pause = (pause * 2).clamp(MIN_POLL_PAUSE, MAX_POLL_PAUSE);
                self.client.get(id).await
            };
            let left = agent.stall.saturating_sub(last_change.elapsed());
            let event = match (timeout(left, next).await, outage.take()) {
                (Ok(Err(A2aError::Lost(cause))), _) if self.task.id.is_some() => {
                    if !has_warned {
                        has_warned = true;
                        log.warn(
                            log.redact(&format!("{name}: {cause}; trying again until its `stall_timeout`")),
                        );
                    }
                    outage = Some(cause);
                    continue;
                }
                (Ok(event), _) => event?,
                (Err(_), Some(cause)) => return Err(A2aError::Lost(cause).into()),
                (Err(_), None) => return Err(Ending::failed(agent.stalled()).into()),
            };
            let old_id = self.task.id.clone();
            let old_context = self.task.context.clone();
            let old_status = self.task.status.clone();
            let old_size = self.task.size();
            self.task.apply(&event);
            let Task { id, context, status, .. } = &self.task;
            if *id != old_id || *context != old_context {
                log.remember(|memo| {
                    memo.task.clone_from(id);
                    memo.context.clone_from(context);
                })?;
            }
            if events.is_some() || *status != old_status || self.task.size() != old_size {
                last_change = Instant::now();
            }

            match self.task.state().as_str() {
                _ if self.task.size() > MAX_BYTES => {
                    return Err(Ending::failed(too_long("its answer")).into());
                }
                _ if stale.as_ref() == Some(status) => {}
                "completed" | "failed" | "canceled" | "rejected" | "input-required" | "auth-required" => {
                    return Ok(());
                }
                _ if *status != old_status => log.show_progress(&self.task.status_message()),
                _ => {}
            }
        }
    }
}

impl Drop for TaskFollower<'_> {
    fn drop(&mut self) {
        let Some(id) = self.task.id.take().filter(|_| !self.keep_task) else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let client = self.client.clone();
        let log = self.request.log.clone();
        let name = self.request.name.to_owned();
        let cancel = async move {
            let cause = match timeout(CANCEL_TIME, client.cancel(&id)).await {
                Ok(Ok(())) => return,
                Ok(Err(error)) => error.to_string(),
                Err(_) => "it did not answer".into(),
            };
            log.warn(format!("the task {} of {name} could not be cancelled: {cause}", clip(&id, 100)));
        };
        self.request.cancellations.spawn_on(cancel, &runtime);
    }
}
