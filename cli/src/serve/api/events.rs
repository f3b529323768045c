//! Server-sent events. Nothing is queued for a viewer: more is read from disk only once it has taken the last.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::runs::Address;
use crate::serve::board::Standing;
use crate::serve::desk::{Desk, Shared};
use crate::serve::failure::{Failure, Result};
use crate::serve::story::Mark;

const POLL: Duration = Duration::from_millis(200);
const RECORDS_AT_ONCE: usize = 256;

fn last_event_id(headers: &HeaderMap) -> Result<u64> {
    let parse = |value: &axum::http::HeaderValue| value.to_str().ok()?.trim().parse().ok();
    let id = headers.get("last-event-id").filter(|value| !value.is_empty()).map_or(Some(0), parse);
    id.ok_or_else(|| Failure::bad("Last-Event-ID must be the `id` of an event of this stream"))
}

/// Sends what `next` gives, again and again, and ends with an event `failure` if it fails.
fn follow(desk: Shared, next: impl FnMut(&Desk) -> Result<Vec<Event>> + Send + 'static) -> Response {
    let batches = stream::unfold(Some((desk, next)), async |state| {
        let (desk, mut next) = state?;
        match desk.work(move |desk| next(desk).map(|events| (events, next))).await {
            Ok((events, next)) => {
                if events.is_empty() {
                    tokio::time::sleep(POLL).await;
                }
                Some((events, Some((desk, next))))
            }
            Err(failure) => {
                Some((vec![Event::default().event("failure").data(json!(failure).to_string())], None))
            }
        }
    });
    // The comment sends the headers on their way, however quiet the stream is.
    let events = stream::iter([Event::default().comment("open")]).chain(batches.flat_map(stream::iter));
    Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default()).into_response()
}

/// Follow every run
///
/// An event for each run, and another whenever it changes: its `id`, its `status`, which may also be `unreadable`
/// or `removed`, and how many `questions` are open.
#[utoipa::path(get, path = "/api/events", operation_id = "follow_runs",
    params(("Last-Event-ID" = Option<u64>, Header, description = "Send only the runs that changed after this event.")),
    responses((status = OK, body = String, content_type = "text/event-stream"), (status = "4XX", body = Failure)))]
pub async fn of_all(State(desk): State<Shared>, headers: HeaderMap) -> Result<Response> {
    let mut seen = last_event_id(&headers)?;
    Ok(follow(desk, move |desk| {
        let mut board = desk.board();
        let changes = board.since(seen, POLL);
        seen = changes.last().map_or(seen, |(revision, ..)| *revision);
        let event = |(revision, id, standing): (u64, &str, &Standing)| {
            let (status, questions) = match standing {
                Standing::Read(run) => (run.summary.status, run.open_questions.len()),
                Standing::Unreadable(_) => ("unreadable", 0),
                Standing::Removed => ("removed", 0),
            };
            let data = json!({"id": id, "status": status, "open_question_count": questions});
            Event::default().id(revision.to_string()).data(data.to_string())
        };
        Ok(changes.into_iter().map(event).collect())
    }))
}

/// Follow one run
///
/// An event for each record of its journal, as `bogie show ID --events` prints them. The stream stays open after
/// `ended`, because the run may be resumed.
#[utoipa::path(get, path = "/api/runs/{id}/events", operation_id = "follow_run",
    params(Address, ("Last-Event-ID" = Option<u64>, Header, description = "Send only the records after this event.")),
    responses((status = OK, body = String, content_type = "text/event-stream"), (status = "4XX", body = Failure)))]
pub async fn of_run(
    State(desk): State<Shared>,
    Path(Address { id }): Path<Address>,
    headers: HeaderMap,
) -> Result<Response> {
    let offset = last_event_id(&headers)?;
    let history = desk.work(move |desk| desk.story(&id, |story| Ok(story.history().clone()))).await?;
    let unknown = |error| Failure::bad(format!("Last-Event-ID: {error}"));
    let (mut cursor, mark) = (history.cursor(offset).map_err(unknown)?, Mark::of(&history));
    Ok(follow(desk, move |_| {
        if !Mark::of(&history).zip(mark).is_some_and(|(now, before)| now.continues(before)) {
            return Err(Failure::missing(format!("the run `{}` was removed", history.id())));
        }
        let records = cursor.read(RECORDS_AT_ONCE)?.into_iter();
        Ok(records
            .map(|(end, record)| Event::default().id(end.to_string()).data(json!(record).to_string()))
            .collect())
    }))
}
