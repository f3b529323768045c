//! One run, or one agent of it: its heading, its controls and its figures, around one of its tabs.

use axum::extract::{Path, Query, State};
use bogie_harness::{Delivery, QueuedMessage, RunStatus};
use bogie_rail::{Limit, Status};
use maud::{Markup, html};

use super::tabs::{self, RunQuery, Tab};
use super::{PageResult, forms, questions, render_page};
use crate::serve::benchmarks::{self, Benchmarks};
use crate::serve::components::grade::grade;
use crate::serve::components::text::{clipped, line};
use crate::serve::components::{RenderTarget, encoded, overview, status};
use crate::serve::run_view::RunOverview;
use crate::serve::state::{AppState, SharedState};

pub async fn page(
    State(app): State<SharedState>,
    Path(address): Path<String>,
    Query(query): Query<RunQuery>,
) -> PageResult {
    render_page(&app, move |app| {
        let breadcrumbs = breadcrumbs(app, &address);
        let is_attempt = address.contains(Benchmarks::SEPARATOR) && !address.contains('/');
        let attempt = is_attempt.then(|| app.benchmarks.attempt(&address)).transpose()?;
        // The gold patch, a prediction and a command with no proxy have a grade and no journal.
        if let Some(attempt) = attempt.as_ref().filter(|attempt| benchmarks::run(attempt).is_err()) {
            return Ok(html! {
                .page {
                    nav.trail aria-label="Breadcrumbs" { (breadcrumbs) }
                    .title { h1 { (line(&attempt.instance_id, 200)) } }
                    (grade(attempt))
                }
            });
        }
        app.with_run(&address, |view| {
            let run = view.run()?.clone();
            let address = view.address.clone();
            let summary = &run.summary;
            let api = format!("/api/runs/{}", encoded(&address));
            let tabs = Tab::of(view, &run);
            let is_controllable = AppState::is_controllable(&address);
            let tab = query.tab.filter(|tab| tabs.contains(tab)).unwrap_or(tabs[0]);
            let body = tabs::body(view, &run, tab, &query, attempt.as_ref())?;
            let question = questions::oldest(view);
            let messages = if is_controllable { view.queued_messages()? } else { Vec::new() };
            let is_ungraded = attempt.as_ref().is_some_and(|attempt| attempt.reward.is_none());
            // What counts for an attempt is its grade, whatever its agent claimed.
            let standing = attempt.as_ref().map_or(summary.status.name(), benchmarks::status);
            // The tasks of a benchmark's attempts all begin with the same instructions.
            let heading = attempt.as_ref().map_or(&summary.task, |attempt| &attempt.instance_id);
            let is_claim = attempt.is_some() && summary.status == RunStatus::Ended(Status::Complete);
            Ok(html! {
                .run data-follows=[address.split('/').next()] data-ticks[run.is_running() || is_ungraded] {
                    header {
                        nav.trail aria-label="Breadcrumbs" { (breadcrumbs) span { (overview::role_or_flow(summary)) } }
                        .title {
                            h1 title=(line(&summary.task, 1000)) { (line(heading, 200)) }
                            (status(standing))
                            .actions {
                                button data-download={ (api) "/html" } { "Export" }
                                @if is_controllable && run.is_running() {
                                    form.stop data-api={ "POST " (api) "/stop" } data-guarded { button.danger { "Stop" } }
                                }
                                @if is_controllable { (questions::abandon(&run)) }
                            }
                        }
                        @if is_controllable && run.is_answered() {
                            p.ending { "Your answer is recorded. The run goes on when you resume it." }
                        } @else if question.0.is_empty() && !is_claim {
                            (overview::ending(view, summary))
                        }
                        nav.tabs aria-label="Parts of the run" {
                            @for (index, each) in tabs.iter().enumerate() {
                                a href=(each.link(&address)) data-key=(index + 1)
                                    aria-current=[(*each == tab).then_some("page")] {
                                    (each.name())
                                }
                            }
                        }
                    }
                    .pane id={ "pane-" (tab.name()) } tabindex="0" role="region" aria-label=(tab.name()) { (body) }
                    footer #controls {
                        (queued(&messages, &api))
                        (question)
                        @if is_controllable { (controls(&run, &api)) }
                    }
                    aside tabindex="0" aria-label="Figures" {
                        (overview::figures(view, summary, RenderTarget::Dashboard))
                    }
                }
            })
        })
    })
    .await
}

/// Draws a link to each ancestor of the run or agent at `address`, and then its own name.
fn breadcrumbs(app: &AppState, address: &str) -> Markup {
    let root = address.split('/').next().unwrap_or_default();
    let benchmark = root.split_once(Benchmarks::SEPARATOR);
    let name = |end: usize| match address[..end].rsplit_once('/') {
        Some((parent, step)) => app
            .with_run(parent, |view| Ok(view.steps.get(step).map(|step| step.label.clone())))
            .ok()
            .flatten()
            .unwrap_or(step.into()),
        None => benchmark.map_or(root.into(), |(_, attempt)| attempt.replace(Benchmarks::SEPARATOR, " · ")),
    };
    html! {
        @match benchmark {
            Some((name, _)) => a href={ "#/benchmarks?name=" (encoded(name)) } { (line(name, 60)) },
            None => a href="#/runs" { "Runs" },
        }
        @for (end, _) in address.match_indices('/').take(8) {
            a href=(RenderTarget::Dashboard.run(&address[..end])) { (line(&name(end), 60)) }
        }
        span { (line(&name(address.len()), 60)) }
    }
}

/// Draws the messages that the agent has not taken yet, each with a button that withdraws it.
fn queued(messages: &[QueuedMessage], api: &str) -> Markup {
    html! {
        @if !messages.is_empty() {
            ul.queued aria-label="Queued messages" {
                @for QueuedMessage { id, delivery, text, .. } in messages {
                    li id={ "message-" (encoded(id)) } {
                        span.faint.small {
                            @if *delivery == Delivery::AfterAnswer { "Queued until its answer" } @else { "Queued" }
                        }
                        p { (clipped(text.trim())) }
                        form data-api={ "DELETE " (api) "/messages/" (encoded(id)) } data-guarded { button { "Withdraw" } }
                    }
                }
            }
        }
    }
}

/// Draws the form that steers or resumes the run. One form does both, so that text being typed survives the
/// run's end.
fn controls(run: &RunOverview, api: &str) -> Markup {
    let RunOverview { summary, .. } = run;
    let is_agent = summary.flow.is_none();
    let is_complete = summary.status == RunStatus::Ended(Status::Complete);
    let limit = summary.ending.as_ref().and_then(|ending| ending.limit);
    let hint = match summary.status {
        RunStatus::Running => "Steer the agent at its next turn",
        RunStatus::Ended(Status::Complete) => "Follow up",
        _ => "What to tell the agent first, if anything",
    };
    let count = |name: &str| html! { input name={ "settings." (name) } type="number" min="1" step="1"; };
    html! {
        @if is_agent || !(run.is_running() || is_complete) {
            form #composer.composer hidden[run.is_waiting()]
                data-api={ "POST " (api) @if run.is_running() { "/tell" } @else { "/resume" } }
                data-draft=(api) data-done=[run.is_running().then_some("Sent.")] {
                @if is_agent {
                    textarea #message name="message" rows="1" data-key="m" placeholder=(hint) aria-label=(hint)
                        required[run.is_running() || is_complete] {}
                }
                @if run.is_running() {
                    label.choice { input type="checkbox" name="after"; "After its answer" }
                    button.primary { "Send" }
                } @else {
                    button.primary { @if is_complete { "Send" } @else { "Resume" } }
                    details.options open[limit.is_some()] {
                        summary { "New limits, for the whole run" }
                        .fields {
                            (forms::limits())
                            @if limit == Some(Limit::Attempts) {
                                (forms::field("Attempt limit", count("max_attempts")))
                            }
                            @if limit == Some(Limit::Agents) { (forms::field("Agent limit", count("max_agents"))) }
                        }
                    }
                }
                (forms::refusal())
            }
        }
    }
}
