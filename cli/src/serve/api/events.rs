//! Server-sent events. Nothing is queued for a client: the next batch is read from disk only once the client
//! has taken the last.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use bogie_harness::{PartialReply, ReplyWatcher};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use super::runs::RunAddress;
use crate::serve::components::markdown;
use crate::serve::error::{ApiError, Result};
use crate::serve::run_index::RunEntry;
use crate::serve::run_view::JournalStamp;
use crate::serve::state::{AppState, SharedState};

const POLL: Duration = Duration::from_millis(200);
const REPLY_POLL: Duration = Duration::from_millis(40);
const RECORDS_AT_ONCE: usize = 256;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ReplyQuery {
    /// A run's id, or `ID/AGENT`, whose replies are to be sent as they arrive.
    reply: Option<String>,
}

fn last_event_id(headers: &HeaderMap) -> Result<u64> {
    let parse = |value: &axum::http::HeaderValue| value.to_str().ok()?.trim().parse().ok();
    let id = headers.get("last-event-id").filter(|value| !value.is_empty()).map_or(Some(0), parse);
    id.ok_or_else(|| ApiError::bad_request("Last-Event-ID must be the `id` of an event of this stream"))
}

/// Streams the batches that repeated calls of `next` return, and waits for `pause` after an empty one. If a call
/// fails, the stream ends with an event `failure`.
fn follow(
    app: SharedState,
    pause: Duration,
    next: impl FnMut(&AppState) -> Result<Vec<Event>> + Send + 'static,
) -> Response {
    let batches = stream::unfold(Some((app, next)), move |state| async move {
        let (app, mut next) = state?;
        match app.blocking(move |app| next(app).map(|events| (events, next))).await {
            Ok((events, next)) => {
                if events.is_empty() {
                    tokio::time::sleep(pause).await;
                }
                Some((events, Some((app, next))))
            }
            Err(failure) => {
                Some((vec![Event::default().event("failure").data(json!(failure).to_string())], None))
            }
        }
    });
    // An initial comment flushes the response's headers, even if no event follows for a long time.
    let events = stream::iter([Event::default().comment("open")]).chain(batches.flat_map(stream::iter));
    Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default()).into_response()
}

/// Follow every run
///
/// An event for each run, and another whenever it changes: its `id`, its `status`, which may also be `unreadable`
/// or `removed`, and its `open_question_count`.
///
/// With `reply`, events named `reply` also come while that agent's model is answering. Each has all the `text` so far,
/// the same as `html`, and in `requested` the time of the journal's record of the request.
#[utoipa::path(get, path = "/api/events", operation_id = "follow_runs",
    params(ReplyQuery,
        ("Last-Event-ID" = Option<u64>, Header, description = "Send only the runs that changed after this event.")),
    responses((status = OK, body = String, content_type = "text/event-stream"), (status = "4XX", body = ApiError)))]
pub async fn of_all(
    State(app): State<SharedState>,
    Query(ReplyQuery { reply }): Query<ReplyQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    let mut seen = last_event_id(&headers)?;
    let mut replies =
        app.blocking(|app| reply.map(|address| ReplyEvents::new(app, &address)).transpose()).await?;
    let pause = if replies.is_some() { REPLY_POLL } else { POLL };
    Ok(follow(app, pause, move |app| {
        let words = replies.as_mut().and_then(ReplyEvents::next);
        let mut run_index = app.run_index();
        let changes = run_index.since(seen, POLL);
        seen = changes.last().map_or(seen, |(revision, ..)| *revision);
        let event = |(revision, id, entry): (u64, &str, &RunEntry)| {
            let (status, questions) = match entry {
                RunEntry::Read(run) => {
                    (run.summary.status.name(), run.open_questions.len() + run.parked_items())
                }
                RunEntry::Unreadable(_) => ("unreadable", 0),
                RunEntry::Removed => ("removed", 0),
            };
            let data = json!({"id": id, "status": status, "open_question_count": questions});
            Event::default().id(revision.to_string()).data(data.to_string())
        };
        Ok(changes.into_iter().map(event).chain(words).collect())
    }))
}

/// Makes an event whenever the reply that one agent is getting has grown.
struct ReplyEvents {
    watcher: ReplyWatcher,
    last_sent: Option<PartialReply>,
}

impl ReplyEvents {
    fn new(app: &AppState, address: &str) -> Result<Self> {
        let watcher = app.with_run(address, |view| Ok(view.history().watch_replies()?))?;
        Ok(Self { watcher, last_sent: None })
    }

    fn next(&mut self) -> Option<Event> {
        let is_new = |reply: &PartialReply| !reply.text.is_empty() && self.last_sent.as_ref() != Some(reply);
        let reply = self.watcher.read().filter(is_new)?;
        let html = markdown(&reply.text).into_string();
        let data = json!({"requested": reply.requested, "text": reply.text, "html": html});
        self.last_sent = Some(reply);
        Some(Event::default().event("reply").data(data.to_string()))
    }
}

/// Follow one run
///
/// An event for each record of its journal, as `bogie show ID --events` prints them. The stream stays open after
/// `ended`, because the run may be resumed.
#[utoipa::path(get, path = "/api/runs/{id}/events", operation_id = "follow_run",
    params(RunAddress,
        ("Last-Event-ID" = Option<u64>, Header, description = "Send only the records after this event.")),
    responses((status = OK, body = String, content_type = "text/event-stream"), (status = "4XX", body = ApiError)))]
pub async fn of_run(
    State(app): State<SharedState>,
    Path(RunAddress { id }): Path<RunAddress>,
    headers: HeaderMap,
) -> Result<Response> {
    let offset = last_event_id(&headers)?;
    let history = app.blocking(move |app| app.with_run(&id, |view| Ok(view.history().clone()))).await?;
    let unknown = |error| ApiError::bad_request(format!("Last-Event-ID: {error}"));
    let mut cursor = history.cursor(offset).map_err(unknown)?;
    let stamp = JournalStamp::of(&history);
    Ok(follow(app, POLL, move |_| {
        if !JournalStamp::of(&history).zip(stamp).is_some_and(|(now, before)| now.continues(before)) {
            return Err(ApiError::not_found(format!("the run `{}` was removed", history.id())));
        }
        let records = cursor.read(RECORDS_AT_ONCE)?.into_iter();
        Ok(records
            .map(|(end, record)| Event::default().id(end.to_string()).data(json!(record).to_string()))
            .collect())
    }))
}
