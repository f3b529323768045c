//! Flows by group, and one flow with the form that starts it.

use std::collections::BTreeMap;

use axum::extract::{Path, State};
use maud::{Markup, html};
use serde_json::Value;

use super::{PageResult, forms, render_page};
use crate::serve::catalogue::{FlowCatalogue, FlowInfo};
use crate::serve::components::text::{clipped, counted, line};
use crate::serve::components::{empty, encoded, graph::graph};
use crate::serve::error::Result;
use crate::serve::rehearsal::rehearse;
use crate::serve::state::{AppState, SharedState};

pub async fn list(State(app): State<SharedState>) -> PageResult {
    render_page(&app, |app| {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for flow in FlowCatalogue::new(app)?.all() {
            groups
                .entry((flow.built_in, flow.group.is_none(), flow.group.clone().unwrap_or("Other".into())))
                .or_default()
                .push(flow);
        }
        Ok(html! {
            .page {
                .title { h1 { "Flows" } a.button.primary href="#/editor" { "Write or import" } }
                @for ((.., group), flows) in &groups {
                    h2.group { (line(group, 80)) }
                    ul.cards {
                        @for flow in flows {
                            li {
                                a.card data-row href={ "#/flows/" (encoded(&flow.name)) } {
                                    b { (line(&flow.name, 60)) }
                                    span.kind { @if flow.file.ends_with('s') { "script" } @else { "graph" } }
                                    p { (line(&flow.description, 200)) }
                                    @if !flow.problems.is_empty() {
                                        span.status.bad { (counted(flow.problems.len(), "problem")) }
                                    }
                                }
                            }
                        }
                    }
                }
            }
        })
    })
    .await
}

pub async fn one(State(app): State<SharedState>, Path(name): Path<String>) -> PageResult {
    render_page(&app, move |app| {
        let catalogue = FlowCatalogue::new(app)?;
        let flow = catalogue.get(&name)?;
        let name = encoded(&name);
        let files = Vec::from_iter(catalogue.files(&flow)?.into_iter().map(|(path, _)| path.display().to_string()));
        let export = if files.len() > 1 { "archive" } else { "file" };
        Ok(html! {
            .page {
                nav.trail aria-label="Breadcrumbs" { a href="#/flows" { "Flows" } span { (line(&flow.file, 100)) } }
                .title {
                    h1 { (line(&flow.name, 100)) }
                    .actions {
                        button data-download={ "/api/flows/" (name) "/" (export) } { "Export" }
                        a.button href={ "#/editor?flow=" (name) } {
                            @if flow.built_in { "Copy and edit" } @else { "Edit" }
                        }
                    }
                }
                @if !flow.description.is_empty() { p.faint { (line(&flow.description, 400)) } }
                @if files.len() > 1 {
                    p.faint.small { "Export gives a tar archive of its " (files.len()) " files: " (line(&files.join(", "), 400)) }
                }
                .halves {
                    @if flow.problems.is_empty() { (start(&flow)) } @else { (problems(&flow)) }
                    (flow_diagram(app, &flow)?)
                }
            }
        })
    })
    .await
}

pub fn problems(flow: &FlowInfo) -> Markup {
    html! { ul.problems { @for problem in flow.problems.iter().take(50) { li { (clipped(problem)) } } } }
}

fn flow_diagram(app: &AppState, flow: &FlowInfo) -> Result<Markup> {
    if flow.nodes.is_none() && !flow.problems.is_empty() {
        return Ok(html! {});
    }
    let rehearsed = flow.nodes.is_none().then(|| rehearse(app, &flow.name)).transpose()?;
    let nodes = flow.nodes.as_deref().or(rehearsed.as_deref()).unwrap_or_default();
    Ok(html! {
        figure.canvas tabindex="0" {
            @if nodes.is_empty() {
                (empty(html! { "There is nothing to draw: a rehearsal on a plain task took no step." }))
            } @else {
                (graph(nodes))
                @if rehearsed.is_some() {
                    figcaption {
                        "A script has no fixed shape. These are its first steps in a rehearsal, with scripted agents."
                    }
                }
            }
        }
    })
}

fn start(flow: &FlowInfo) -> Markup {
    let schema = flow.input.as_ref().filter(|_| !flow.prepares).unwrap_or(&Value::Null);
    let fields = schema["properties"].as_object();
    let is_required =
        |name: &str| schema["required"].as_array().is_some_and(|names| names.contains(&name.into()));
    html! {
        form.card data-api="POST /api/runs" data-then="#/runs/{id}" data-draft={ "start-" (flow.name) } {
            input type="hidden" name="flow" value=(flow.name);
            @for (name, field) in fields.into_iter().flatten() { (input(name, field, is_required(name))) }
            @if flow.prepares {
                (forms::field("Task", html! { textarea #task name="args" data-as="word" rows="4" {} }))
                (forms::field("Further arguments, one on each line", html! {
                    textarea.code name="args" data-as="lines" rows="2" {}
                }))
            } @else if fields.is_none() {
                (forms::field("Task", html! { textarea name="input.task" rows="4" {} }))
                (forms::field("Other input, as a JSON object", html! {
                    textarea.code name="input" data-as="json" rows="1" placeholder=r#"such as {"copies": 2}"# {}
                }))
            }
            @if fields.is_none_or(|fields| !fields.contains_key("check")) { (forms::check()) }
            (forms::settings())
            (forms::refusal())
            .actions { button.primary { "Start" } }
        }
    }
}

/// The control for one field of a flow's input. Left empty, the field has its default.
fn input(name: &str, field: &Value, is_required: bool) -> Markup {
    let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let path = format!("input.{name}");
    let default = field.get("default").map(words);
    let is_required = is_required && default.is_none();
    let kind = field["type"].as_str().unwrap_or_default();
    let choices =
        field["enum"].as_array().cloned().or((kind == "boolean").then(|| vec![true.into(), false.into()]));
    let is_list = kind == "array" && field["items"]["type"] == "string";
    let control = html! {
        @if let Some(choices) = &choices {
            select name=(path) data-as="json" required[is_required] {
                option value="" { @if let Some(default) = default { "Default: " (default) } }
                @for choice in choices { option value=(choice) { (words(choice)) } }
            }
        } @else if ["integer", "number"].contains(&kind) {
            input name=(path) type="number" step=(if kind == "integer" { "1" } else { "any" })
                placeholder=[default] required[is_required];
        } @else {
            textarea name=(path) rows=(if name == "task" { 4 } else { 1 }) placeholder=[default]
                required[is_required]
                data-as=[if is_list { Some("lines") } else { (kind != "string").then_some("json") }] {}
        }
        @if let Some(description) = field["description"].as_str() { small { (line(description, 300)) } }
    };
    let form = match kind {
        _ if is_list => ", one on each line",
        "string" | "integer" | "number" | "boolean" => "",
        _ if choices.is_some() => "",
        _ => ", as JSON",
    };
    forms::field(&(line(name, 100) + form), control)
}
