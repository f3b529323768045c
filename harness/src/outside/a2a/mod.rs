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

use super::{Entry, Errand, MOST_BYTES, answered, too_long};
use task::Task;
use wire::{Events, Remote, Trouble};

const CANCEL_TIME: Duration = Duration::from_secs(5);
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(3)];
const QUESTION_BYTES: usize = 8000;

pub(crate) struct Request<'a> {
    pub name: &'a str,
    pub entry: &'a Entry,
    pub errand: &'a Arc<Errand>,
    pub prompt: &'a str,
    /// What a person said to the task's question.
    pub answer: Option<&'a str>,
    pub may_ask: bool,
    /// Where the cancellation of an abandoned task is awaited.
    pub farewells: &'a TaskTracker,
}

/// Cancels its task when it is dropped, unless that was let go.
struct Follower<'a> {
    request: Request<'a>,
    remote: Remote,
    task: Task,
    let_go: bool,
}

impl Request<'_> {
    /// A question ends it `waiting`. Dropping the future cancels the task.
    pub async fn run(self, url: &Url, ca_file: Option<&Path>) -> Result<Ending, Ending> {
        let remote = Remote::discover(url, self.entry, ca_file).await.map_err(Ending::failed)?;
        let (errand, mut task) = (self.errand, Task::default());
        task.id = errand.memo().task;
        let mut follower = Follower { request: self, remote, task, let_go: false };
        let ending = match follower.follow().await {
            // A resume finds the task again, and so does not pay for it twice.
            Err(Stop::Trouble(Trouble::Lost(cause))) => {
                follower.let_go = true;
                let task =
                    follower.task.id.as_ref().map(|id| format!("; its task {id} may still be at work"));
                return Err(Ending::failed(cause + &task.unwrap_or_default()));
            }
            Err(Stop::Trouble(trouble)) => Ending::failed(trouble),
            Ok(ending) | Err(Stop::Ends(ending)) => ending,
        };
        if !matches!(ending.status, Status::Waiting | Status::Complete) {
            errand.remember(|memo| memo.task = None)?;
        }
        Ok(ending)
    }
}

enum Stop {
    Trouble(Trouble),
    Ends(Ending),
}

impl From<Trouble> for Stop {
    fn from(trouble: Trouble) -> Self {
        Self::Trouble(trouble)
    }
}

impl From<Ending> for Stop {
    fn from(ending: Ending) -> Self {
        Self::Ends(ending)
    }
}

impl Follower<'_> {
    async fn follow(&mut self) -> Result<Ending, Stop> {
        let Request { errand, prompt, answer, may_ask, .. } = self.request;
        let mut events = stream::empty().boxed();
        if self.task.id.is_none() {
            errand.begin()?;
            events = self.say(&errand.retold(prompt)).await?;
        }
        self.await_rest(events, None).await?;
        let question = |task: &Task| clip(errand.clean(&task.remark()).trim(), QUESTION_BYTES).into_owned();
        if let Some(answer) = answer
            && self.task.state() == "input-required"
            && errand.memo().asking == Some(question(&self.task))
        {
            errand.remember(|memo| memo.asking = None)?;
            let events = self.say(answer).await?;
            self.await_rest(events, Some(self.task.status.clone())).await?;
        }
        let (state, remark) = (self.task.state(), question(&self.task));
        let because = |what: &str| if remark.is_empty() { what.into() } else { format!("{what}: {remark}") };
        self.let_go = state != "auth-required" && (state != "input-required" || may_ask);
        Ok(match state.as_str() {
            "completed" => answered(&self.task.answer()),
            "input-required" if may_ask => {
                errand.remember(|memo| memo.asking = Some(remark.clone()))?;
                Ending::waiting(if remark.is_empty() { "It needs more input." } else { &remark })
            }
            "input-required" => Ending::blocked(because("it has a question, and nobody can be asked")),
            "auth-required" => Ending::blocked(because("it needs credentials")),
            "rejected" => Ending::blocked(because("it declined")),
            "canceled" => Ending::cancelled(because("its task was cancelled")),
            _ => Ending::failed(because("its task failed")),
        })
    }

    async fn say(&self, text: &str) -> Result<Events, Stop> {
        let (entry, context) = (self.request.entry, self.request.errand.memo().context);
        let said = timeout(entry.stall, self.remote.say(text, self.task.id.as_deref(), context.as_deref()));
        Ok(said.await.map_err(|_| Ending::failed(entry.stalled()))??)
    }

    /// Follows `events`, and polls when there are no more, until the task rests in another status than `stale`.
    async fn await_rest(&mut self, events: Events, stale: Option<Value>) -> Result<(), Stop> {
        let (Request { name, entry, errand, .. }, mut has_warned) = (&self.request, false);
        let (mut events, mut pause, mut outage, mut news) =
            (Some(events), Duration::ZERO, None, Instant::now());
        loop {
            let next = async {
                if let Some(stream) = &mut events {
                    match stream.next().await {
                        Some(Err(Trouble::Lost(_))) if self.task.id.is_some() => events = None,
                        Some(event) => return event,
                        None => events = None,
                    }
                }
                let id = self.task.id.as_deref();
                let id = id.ok_or(Trouble::Refused("it sent neither a task nor a message".into()))?;
                tokio::time::sleep(pause).await;
                pause = (pause * 2).clamp(PAUSES[0], PAUSES[1]);
                self.remote.get(id).await
            };
            let left = entry.stall.saturating_sub(news.elapsed());
            let event = match (timeout(left, next).await, outage.take()) {
                (Ok(Err(Trouble::Lost(cause))), _) if self.task.id.is_some() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        errand.warn(
                            errand.clean(&format!("{name}: {cause}; trying again until its `stall_timeout`")),
                        );
                    }
                    outage = Some(cause);
                    continue;
                }
                (Ok(event), _) => event?,
                (Err(_), Some(cause)) => return Err(Trouble::Lost(cause).into()),
                (Err(_), None) => return Err(Ending::failed(entry.stalled()).into()),
            };
            let before =
                (self.task.id.clone(), self.task.context.clone(), self.task.status.clone(), self.task.size());
            self.task.apply(&event);
            let Task { id, context, status, .. } = &self.task;
            if (id, context) != (&before.0, &before.1) {
                errand.remember(|memo| (memo.task, memo.context) = (id.clone(), context.clone()))?;
            }
            if events.is_some() || (status, self.task.size()) != (&before.2, before.3) {
                news = Instant::now();
            }

            match self.task.state().as_str() {
                _ if self.task.size() > MOST_BYTES => {
                    return Err(Ending::failed(too_long("its answer")).into());
                }
                _ if stale.as_ref() == Some(status) => {}
                "completed" | "failed" | "canceled" | "rejected" | "input-required" | "auth-required" => {
                    return Ok(());
                }
                _ if *status != before.2 => errand.doing(&self.task.remark()),
                _ => {}
            }
        }
    }
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        let Some(id) = self.task.id.take().filter(|_| !self.let_go) else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (remote, errand, name) =
            (self.remote.clone(), self.request.errand.clone(), self.request.name.to_owned());
        let cancel = async move {
            let cause = match timeout(CANCEL_TIME, remote.cancel(&id)).await {
                Ok(Ok(())) => return,
                Ok(Err(trouble)) => trouble.to_string(),
                Err(_) => "it did not answer".into(),
            };
            errand.warn(format!("the task {} of {name} could not be cancelled: {cause}", clip(&id, 100)));
        };
        self.request.farewells.spawn_on(cancel, &runtime);
    }
}
