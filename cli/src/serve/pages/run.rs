//! One run, or one agent of it: its heading, its controls and its figures, around one of its tabs.

use axum::extract::{Path, Query, State};
use bogie_rail::Limit;
use maud::{Markup, html};

use super::tabs::{self, Tab, View};
use super::{Page, draw, forms, questions};
use crate::serve::benchmarks::Benchmarks;
use crate::serve::desk::{Desk, Shared};
use crate::serve::story::Run;
use crate::serve::view::text::line;
use crate::serve::view::{Medium, encoded, facts, status};

pub async fn page(State(desk): State<Shared>, Path(address): Path<String>, Query(view): Query<View>) -> Page {
    draw(&desk, move |desk| {
        let trail = trail(desk, &address);
        desk.story(&address, |story| {
            let (run, address) = (story.run()?.clone(), story.address.clone());
            let (summary, api) = (&run.summary, format!("/api/runs/{}", encoded(&address)));
            let (tabs, is_own) = (Tab::of(story, &run), Desk::is_own(&address));
            let tab = view.tab.filter(|tab| tabs.contains(tab)).unwrap_or(tabs[0]);
            let (body, question) = (tabs::body(story, &run, tab, &view)?, questions::oldest(story));
            Ok(html! {
                .run data-follows=[address.split('/').next()] data-ticks[run.is_running()] {
                    header {
                        nav.trail aria-label="Breadcrumbs" { (trail) span { (facts::actor(summary)) } }
                        .title {
                            h1 title=(line(&summary.task, 1000)) { (line(&summary.task, 200)) }
                            (status(summary.status))
                            .actions {
                                button data-download={ (api) "/html" } { "Export" }
                                @if is_own && run.is_running() {
                                    form data-api={ "POST " (api) "/stop" } { button.danger { "Stop" } }
                                }
                            }
                        }
                        @if question.0.is_empty() { (facts::ending(summary)) }
                        nav.tabs aria-label="Parts of the run" {
                            @for (place, each) in tabs.iter().enumerate() {
                                a href=(each.link(&address)) data-key=(place + 1)
                                    aria-current=[(*each == tab).then_some("page")] {
                                    (each.name())
                                }
                            }
                        }
                    }
                    .pane id={ "pane-" (tab.name()) } tabindex="0" role="region" aria-label=(tab.name()) { (body) }
                    footer #controls {
                        (question)
                        @if is_own { (controls(&run, &api)) }
                    }
                    aside tabindex="0" aria-label="Figures" { (facts::figures(story, summary, Medium::Dashboard)) }
                }
            })
        })
    })
    .await
}

/// Links to all that is above `address`, and then its own name.
fn trail(desk: &Desk, address: &str) -> Markup {
    let root = address.split('/').next().unwrap_or_default();
    let benchmark = root.split_once(Benchmarks::SEPARATOR);
    let name = |end: usize| match address[..end].rsplit_once('/') {
        Some((parent, step)) => desk
            .story(parent, |story| Ok(story.steps.get(step).map(|step| step.label.clone())))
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
            a href=(Medium::Dashboard.run(&address[..end])) { (line(&name(end), 60)) }
        }
        span { (line(&name(address.len()), 60)) }
    }
}

/// One form serves for steering and for resuming, so that words being typed survive the run's end.
fn controls(run: &Run, api: &str) -> Markup {
    let Run { summary, .. } = run;
    let (is_agent, is_complete) = (summary.flow.is_none(), summary.status == "complete");
    let limit = summary.ending.as_ref().and_then(|ending| ending.limit);
    let hint = match summary.status {
        "running" => "Steer the agent at its next turn",
        "complete" => "Follow up",
        _ => "What to tell the agent first, if anything",
    };
    let count = |name: &str| html! { input name={ "settings." (name) } type="number" min="1" step="1"; };
    html! {
        @if is_agent || !(run.is_running() || is_complete) {
            form #composer.composer hidden[run.is_waiting()]
                data-api={ "POST " (api) @if run.is_running() { "/tell" } @else { "/resume" } }
                data-done=[run.is_running().then_some("Sent. It shows in the transcript once the agent has it.")] {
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
                                (forms::field("Most attempts", count("max_attempts")))
                            }
                            @if limit == Some(Limit::Agents) { (forms::field("Most agents", count("max_agents"))) }
                        }
                    }
                }
                (forms::refusal())
            }
        }
    }
}
