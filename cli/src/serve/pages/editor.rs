//! The flow editor, which checks a flow and redraws its graph as the user types. It also imports files.

use axum::Json;
use axum::extract::{Query, State};
use bogie_swarm_flow::Library;
use maud::{Markup, html};
use serde::Deserialize;

use super::{PageResult, flows, forms, render_page};
use crate::serve::catalogue::{FlowCatalogue, FlowInfo, FlowSource};
use crate::serve::components::text::line;
use crate::serve::components::{encoded, graph::graph};
use crate::serve::state::SharedState;

const STARTER: &str = include_str!("starter.yaml");

#[derive(Deserialize)]
pub struct EditorQuery {
    flow: Option<String>,
}

pub async fn page(
    State(app): State<SharedState>,
    Query(EditorQuery { flow }): Query<EditorQuery>,
) -> PageResult {
    render_page(&app, move |app| {
        let catalogue = FlowCatalogue::new(app)?;
        let starter = || catalogue.check(&FlowSource { file: "mine.yaml".into(), source: STARTER.into() });
        let draft = format!("editor-{}", flow.as_deref().unwrap_or_default());
        let stored = flow.map(|name| catalogue.get(&name)).transpose()?;
        let is_edit = stored.as_ref().is_some_and(|flow| !flow.built_in);
        let mut flow = stored.map_or_else(starter, Ok)?;
        if flow.built_in {
            let copy = format!("my-{}", flow.name);
            flow.source = Library::copy(&flow.name, &copy).unwrap_or_default();
            flow.file = copy + ".ts";
        }
        let api = if is_edit {
            format!("PUT /api/flows/{}", encoded(&flow.name))
        } else { "POST /api/flows".into() };
        Ok(html! {
            form.page.editor data-api=(api) data-then="#/flows/{name}" data-draft=(draft) {
                nav.trail aria-label="Breadcrumbs" { a href="#/flows" { "Flows" } span { "Editor" } }
                .title {
                    @if is_edit {
                        h1 { (line(&flow.file, 100)) }
                        input #file type="hidden" value=(flow.file);
                        input type="hidden" name="revision" value=(flow.revision) data-basis;
                    } @else {
                        h1 { "New flow" }
                        input #file.code name="file" value=(flow.file) aria-label="File name" required;
                    }
                    .actions {
                        button #discard type="button" hidden { "Discard changes" }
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
                    // HTML parsers drop one line break after `<textarea>`, so add one to keep the source's
                    // own.
                    textarea #source.code name="source" aria-label="Source" spellcheck="false" wrap="off" required {
                        "\n" (flow.source)
                    }
                    #preview { (check_result(&flow)) }
                }
            }
        })
    })
    .await
}

pub async fn preview(State(app): State<SharedState>, Json(text): Json<FlowSource>) -> PageResult {
    render_page(&app, move |app| Ok(check_result(&FlowCatalogue::new(app)?.check(&text)?))).await
}

fn check_result(flow: &FlowInfo) -> Markup {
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
