//! The editor, which checks a flow and redraws a graph as it is typed. It is also the way to import a file.

use axum::Json;
use axum::extract::{Query, State};
use bogie_swarm_flow::Library;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, draw, flows, forms};
use crate::serve::catalogue::{Catalogue, Flow, Text};
use crate::serve::desk::Shared;
use crate::serve::view::text::line;
use crate::serve::view::{encoded, graph::graph};

const STARTER: &str = include_str!("starter.yaml");

#[derive(Deserialize)]
pub struct Subject {
    flow: Option<String>,
}

pub async fn page(State(desk): State<Shared>, Query(Subject { flow }): Query<Subject>) -> Page {
    draw(&desk, move |desk| {
        let catalogue = Catalogue::new(desk)?;
        let starter = || catalogue.check(&Text { file: "mine.yaml".into(), source: STARTER.into() });
        let stored = flow.map(|name| catalogue.get(&name)).transpose()?;
        let is_edit = stored.as_ref().is_some_and(|flow| !flow.built_in);
        let mut flow = stored.map_or_else(starter, Ok)?;
        if flow.built_in {
            let copy = format!("my-{}", flow.name);
            (flow.source, flow.file) = (Library::copy(&flow.name, &copy).unwrap_or_default(), copy + ".ts");
        }
        let api = if is_edit {
            format!("PUT /api/flows/{}", encoded(&flow.name))
        } else { "POST /api/flows".into() };
        Ok(html! {
            form.page.editor data-api=(api) data-then="#/flows/{name}" {
                nav.trail aria-label="Breadcrumbs" { a href="#/flows" { "Flows" } span { "Editor" } }
                .title {
                    @if is_edit {
                        h1 { (line(&flow.file, 100)) }
                        input #file type="hidden" value=(flow.file);
                        input type="hidden" name="revision" value=(flow.revision);
                    } @else {
                        h1 { "New flow" }
                        input #file.code name="file" value=(flow.file) aria-label="File name" required;
                    }
                    .actions {
                        @if !is_edit {
                            label.button {
                                "Import a file" input #upload.unseen type="file"
                                    accept=".yaml,.yml,.json,.ts,.mts,.js,.mjs";
                            }
                        }
                        button.primary { "Save" }
                    }
                }
                (forms::refusal())
                .halves {
                    // A parser drops one line break after the tag.
                    textarea #source.code name="source" aria-label="Source" spellcheck="false" wrap="off" required {
                        "\n" (flow.source)
                    }
                    #preview { (verdict(&flow)) }
                }
            }
        })
    })
    .await
}

pub async fn preview(State(desk): State<Shared>, Json(text): Json<Text>) -> Page {
    draw(&desk, move |desk| Ok(verdict(&Catalogue::new(desk)?.check(&text)?))).await
}

fn verdict(flow: &Flow) -> Markup {
    html! {
        #verdict role="status" {
            @if !flow.problems.is_empty() {
                (flows::problems(flow))
            } @else if flow.nodes.is_some() {
                span.status.good { "No problem was found." }
            } @else {
                span.status.good { "The script loads. Once it is saved, a rehearsal of it is drawn." }
            }
        }
        @if let Some(nodes) = flow.nodes.as_ref().filter(|nodes| !nodes.is_empty()) {
            figure.canvas tabindex="0" { (graph(nodes)) }
        }
    }
}
