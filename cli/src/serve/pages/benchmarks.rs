//! A benchmark's report, with a link from each attempt to its run.

use std::collections::HashMap;

use axum::extract::{Query, State};
use maud::{Markup, PreEscaped, html};
use serde::Deserialize;

use super::paging::Paging;
use super::{Page, draw};
use crate::serve::benchmarks::{Benchmark, Try};
use crate::serve::desk::Shared;
use crate::serve::view::text::line;
use crate::serve::view::{Medium, empty, encoded, status};

const INSTANCES: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    name: Option<String>,
    from: usize,
}

pub async fn page(State(desk): State<Shared>, Query(View { name, from }): Query<View>) -> Page {
    draw(&desk, move |desk| {
        let link = |name: &str| format!("#/benchmarks?name={}", encoded(name));
        let chosen = name.as_deref().or(desk.benchmarks.names().next());
        Ok(html! {
            .page {
                .title { h1 { "Benchmarks" } }
                @if let Some(chosen) = chosen {
                    @let Benchmark { report, attempts } = desk.benchmarks.read(chosen)?;
                    nav.chips aria-label="Benchmark" {
                        @for name in desk.benchmarks.names() {
                            a href=(link(name)) aria-current=[(name == chosen).then_some("true")] {
                                (line(name, 60))
                            }
                        }
                    }
                    .report tabindex="0" role="region" aria-label="Report" { (PreEscaped(report.overview())) }
                    (instances(&attempts, from, &(link(chosen) + "&")))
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

fn instances(attempts: &[Try], from: usize, link: &str) -> Markup {
    let (mut arms, mut ids, mut cells) = (Vec::new(), Vec::new(), HashMap::<_, Vec<_>>::new());
    for one in attempts {
        arms.push(&one.attempt.arm);
        cells.entry((&one.attempt.instance_id, &one.attempt.arm)).or_default().push(one);
        // The arms of one benchmark share their instances.
        ids.extend(
            (one.attempt.repeat == 1 && one.attempt.arm == attempts[0].attempt.arm)
                .then_some(&one.attempt.instance_id),
        );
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
                                    @for Try { attempt, run } in cells.get(&(*id, *arm)).into_iter().flatten() {
                                        a href=[run.as_ref().map(|run| Medium::Dashboard.run(run))]
                                            data-row[run.is_some()] {
                                            (status(attempt.result))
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
