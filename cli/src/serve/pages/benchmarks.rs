//! A benchmark's report, with a link from each attempt to its grade.

use std::collections::HashMap;

use axum::extract::{Query, State};
use maud::{Markup, PreEscaped, html};
use serde::Deserialize;

use super::paging::Paging;
use super::{PageResult, render_page};
use crate::serve::benchmarks::{self, Benchmark, LinkedAttempt, address};
use crate::serve::components::text::line;
use crate::serve::components::{RenderTarget, empty, encoded, status};
use crate::serve::state::SharedState;

const INSTANCES: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BenchmarkQuery {
    name: Option<String>,
    from: usize,
}

pub async fn page(
    State(app): State<SharedState>,
    Query(BenchmarkQuery { name, from }): Query<BenchmarkQuery>,
) -> PageResult {
    render_page(&app, move |app| {
        let link = |name: &str| format!("#/benchmarks?name={}", encoded(name));
        let chosen = name.as_deref().or(app.benchmarks.names().next());
        let benchmark = chosen.map(|chosen| app.benchmarks.read(chosen)).transpose()?;
        let is_running = benchmark.iter().flat_map(|read| &read.attempts).any(|linked| linked.running);
        Ok(html! {
            .page data-ticks[is_running] {
                .title { h1 { "Benchmarks" } }
                @if let Some((chosen, Benchmark { report, attempts })) = chosen.zip(benchmark) {
                    nav.chips aria-label="Benchmark" {
                        @for name in app.benchmarks.names() {
                            a href=(link(name)) aria-current=[(name == chosen).then_some("true")] {
                                (line(name, 60))
                            }
                        }
                    }
                    .report tabindex="0" role="region" aria-label="Report" { (PreEscaped(report.overview())) }
                    (instances(chosen, &attempts, from, &(link(chosen) + "&")))
                } @else {
                    (empty(html! {
                        "To see the report of " code {
                            "bogie bench run SUITE --out DIR"
                        } " here, start the dashboard with "
                        code { "bogie serve --bench DIR" } "."
                    }))
                }
            }
        })
    })
    .await
}

fn instances(benchmark: &str, attempts: &[LinkedAttempt], from: usize, link: &str) -> Markup {
    let mut arms = Vec::new();
    let mut ids = Vec::new();
    let mut cells = HashMap::<_, Vec<_>>::new();
    for linked in attempts {
        arms.push(&linked.attempt.arm);
        cells.entry((&linked.attempt.instance_id, &linked.attempt.arm)).or_default().push(linked);
        // The arms of one benchmark share their instances.
        if linked.attempt.repeat == 1 && linked.attempt.arm == attempts[0].attempt.arm {
            ids.push(&linked.attempt.instance_id);
        }
    }
    arms.dedup();
    let paging = Paging::new(ids.len(), INSTANCES, from);
    html! {
        h2.group { "Each instance" }
        .across {
            table.list.instances {
                thead { tr { th { "Instance" } @for arm in &arms { th { (line(arm, 60)) } } } }
                tbody {
                    @for id in paging.of(&ids) {
                        tr {
                            th scope="row" { (line(id, 100)) }
                            @for arm in &arms {
                                td {
                                    @let repeats = cells.get(&(*id, *arm)).into_iter().flatten();
                                    @for LinkedAttempt { attempt, .. } in repeats {
                                        a href=(RenderTarget::Dashboard.run(&address(benchmark, attempt))) data-row {
                                            (status(if attempt.flags.is_empty() { benchmarks::status(attempt) } else { "flagged" }))
                                        }
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
        (paging.links(link))
    }
}
