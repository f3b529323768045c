//! The list of runs, and the form that starts one.

use axum::extract::{Query, State};
use bogie_harness::RunStatus;
use maud::{Markup, html};
use serde::Deserialize;

use super::paging::Paging;
use super::{PageResult, forms, render_page};
use crate::serve::api::RunFilter;
use crate::serve::components::text::{dollars, folder, line, number, rounded, timestamp};
use crate::serve::components::{RenderTarget, empty, encoded, overview, status};
use crate::serve::run_view::RunOverview;
use crate::serve::state::SharedState;

const RUNS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PageStart {
    pub from: usize,
}

pub async fn list(
    State(app): State<SharedState>,
    Query(filter): Query<RunFilter>,
    Query(PageStart { from }): Query<PageStart>,
) -> PageResult {
    render_page(&app, move |app| {
        let matches = filter.predicate()?;
        let mut run_index = app.run_index();
        let all = run_index.runs();
        let mut runs: Vec<_> = all.iter().filter(|run| matches(run)).collect();
        runs.sort_by_key(|run| !(run.is_running() || run.is_waiting()));
        let paging = Paging::new(runs.len(), RUNS, from);
        let link = |status: &str| format!("#/runs?search={}&status={status}", encoded(&filter.search));
        let count = |name| (name, all.iter().filter(|run| run.summary.status == name).count());
        let counts = RunStatus::NAMES.map(count).into_iter();
        let attention = all.iter().filter(|run| run.attention.is_some()).count();
        let shows_reasons = filter.status == RunStatus::ATTENTION;
        let counts = counts.filter(|(name, count)| *count > 0 || *name == filter.status);
        let listed = html! {
            @if all.is_empty() {
                (empty(html! {
                    "There are no runs yet. Start one here or in a terminal, or try " code { "bogie demo" } "."
                }))
            } @else {
                .toolbar {
                    nav.chips aria-label="Status" {
                        a href=(link("")) aria-current=[filter.status.is_empty().then_some("true")] {
                            "all " b { (number(all.len())) }
                        }
                        @if attention > 0 || shows_reasons {
                            a href=(link(RunStatus::ATTENTION)) aria-current=[shows_reasons.then_some("true")] {
                                "needs attention " b { (number(attention)) }
                            }
                        }
                        @for (name, count) in counts {
                            a href=(link(name)) aria-current=[(filter.status == name).then_some("true")] {
                                (name) " " b { (number(count)) }
                            }
                        }
                    }
                    (forms::search("Search runs", &filter.search))
                }
                @if runs.is_empty() { (empty(html! { "No run matches." })) } @else { (table(paging.of(&runs), shows_reasons)) }
                (paging.links(&(link(&filter.status) + "&")))
            }
        };
        Ok(html! {
            .page data-follows="*" {
                .title { h1 { "Runs" } .actions { a.button href="#/new-backlog" { "New backlog" } a.button.primary href="#/new-run" { "New run" } } }
                (listed)
                @for (id, cause) in run_index.unreadable() {
                    p.warning { (line(id, 100)) " cannot be read: " (line(cause, 400)) }
                }
            }
        })
    })
    .await
}

fn table(runs: &[&&RunOverview], shows_reasons: bool) -> Markup {
    html! {
        table.list.runs {
            thead {
                tr {
                    th { "Status" } th { "Task" } th.minor { "Agent" } th.minor { "Folder" }
                    th.amount.minor { "Turns" } th.amount.minor { "Tokens" }
                    th.amount { "Cost" } th.amount.minor { "Started" }
                }
            }
            tbody {
                @for RunOverview { summary: run, attention, .. } in runs {
                    tr id=(RenderTarget::anchor(&run.id)) {
                        td {
                            (status(run.status.name()))
                            @if let Some(pause) = &run.paused {
                                " " span.faint title={ "Paused " (crate::render::summary::pause_line(pause)) } { "paused" }
                            }
                        }
                        th.name scope="row" {
                            a data-row href=(RenderTarget::Dashboard.run(&run.id)) {
                                (line(&run.task, 160)) " " span.id { (line(&run.id, 40)) }
                            }
                            @if let Some(reason) = attention.as_deref().filter(|_| shows_reasons) {
                                p.faint.small.why { (folder(&run.origin)) " · " (line(reason, 300)) }
                            }
                        }
                        td.minor.faint { (overview::role_or_flow(run)) }
                        td.minor.faint title=(folder(&run.origin)) {
                            (line(&run.origin.file_name().unwrap_or_default().to_string_lossy(), 24))
                        }
                        td.amount.minor { (number(run.turns)) }
                        td.amount.minor {
                            (rounded(run.usage.input_tokens.saturating_add(run.usage.output_tokens)))
                        }
                        td.amount { (dollars(run.usage.cost_usd)) }
                        td.amount.minor.faint { (timestamp(run.started)) }
                    }
                }
            }
        }
    }
}

pub async fn new(State(app): State<SharedState>) -> PageResult {
    render_page(&app, |app| {
        Ok(html! {
            .page.narrow {
                .title { h1 { "New run" } }
                p.faint { "One agent does the task. For several, start a " a href="#/flows" { "flow" } "." }
                form.card data-api="POST /api/runs" data-then="#/runs/{id}" {
                    (forms::field("Task", html! { textarea name="task" rows="6" required autofocus {} }))
                    (forms::check())
                    (forms::field("Folder", html! {
                        input.code name="workspace" placeholder=(app.workspace.to_string_lossy());
                    }))
                    (forms::settings())
                    (forms::refusal())
                    .actions { button.primary { "Start" } }
                }
            }
        })
    })
    .await
}
