//! Exports a run as one HTML page to share. The page loads nothing and has no script.

use bogie_harness::{Error, History, ItemSummary};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::assets::STYLE;
use super::components::text::line;
use super::components::{RenderTarget::Export, *};
use super::run_view::RunView;
use crate::render::terminal;

const DIFF_LINES: usize = 30_000;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// `bogie show ID --html`.
pub fn export(run: History) -> Result<(), Error> {
    let address = run.id().to_owned();
    let mut view = RunView::new(run, address);
    view.catch_up()?;
    terminal::print_data(page(&mut view)?.as_bytes())
}

pub fn page(view: &mut RunView) -> Result<String, Error> {
    let run = view.run()?.summary.clone();
    // A page without the changes is still worth having.
    let changes = view.changes().map(|changes| diff::changes(&changes, DIFF_LINES));
    let changes = changes.unwrap_or_else(|error| html! { p.warning { (line(&error.to_string(), 400)) } });
    let diagnostics = view.diagnostics();
    let decisions = view.decisions();
    let agents = html! {
        @for (name, agent) in view.with_descendants().into_iter().skip(1) {
            details.agent {
                summary { (line(&name, 200)) " " (status(agent.run()?.summary.status.name())) }
                // The anchor is inside the `details`, so that following a link to it opens the element.
                div id=(RenderTarget::anchor(&agent.address)) { (timeline_section(agent)) (transcript_section(agent)) }
            }
        }
    };
    let sections = [
        (
            "Items",
            html! { @if !run.items.is_empty() { (items::table(&view.address, &Vec::from_iter(&run.items), Export)) } },
        ),
        ("Timeline", timeline_section(view)),
        ("Transcript", transcript_section(view)),
        ("Changes", if run.backlog.is_some() { item_changes(view, &run.items) } else { changes }),
        ("Diagnostics", findings::diagnostics(&diagnostics, Export)),
        ("Policy", html! { @if !decisions.is_empty() { (findings::decisions(&decisions, Export)) } }),
        ("Agents", agents),
    ];
    let sections = Vec::from_iter(sections.into_iter().filter(|(_, body)| !body.0.is_empty()));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="content-security-policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (line(&run.task, 80)) " · Bogie" }
                style { (PreEscaped(STYLE)) }
            }
            body.export {
                main.run {
                    header {
                        p.faint { "Bogie run " (line(&view.address, 200)) " · " (overview::role_or_flow(&run)) }
                        .title { h1 { (line(&run.task, 200)) } (status(run.status.name())) }
                        (overview::ending(view, &run))
                        nav.tabs aria-label="Sections" {
                            @for (name, _) in &sections { a href={ "#" (name) } { (name) } }
                        }
                    }
                    .pane {
                        (overview::result(&run))
                        @for (name, body) in &sections { section.part id=(name) { h2 { (name) } (body) } }
                    }
                    aside aria-label="Figures" { (overview::figures(view, &run, Export)) }
                }
            }
        }
    };
    Ok(page.into_string() + "\n")
}

fn item_changes(view: &RunView, items: &[ItemSummary]) -> Markup {
    html! {
        @for each in items {
            @if let Ok(changes) = view.item_changes(each) {
                (items::details(each)) (diff::changes(&changes, DIFF_LINES / items.len()))
            }
        }
    }
}

fn timeline_section(view: &RunView) -> Markup {
    let rows = timeline::rows(view.steps.all());
    html! { @if !rows.is_empty() { (timeline::timeline(view, &rows, Export)) } }
}

fn transcript_section(view: &RunView) -> Markup {
    transcript::entries(view, &view.transcript.entries, false)
}
