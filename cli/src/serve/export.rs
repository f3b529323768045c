//! A run as one page to share. It loads nothing and has no script.

use bogie_harness::{Error, History};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::assets::STYLE;
use super::story::Story;
use super::view::text::line;
use super::view::{Medium::Export, *};
use crate::render::terminal;

const DIFF_LINES: usize = 30_000;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// `bogie show ID --html`.
pub fn export(run: History) -> Result<(), Error> {
    let address = run.id().to_owned();
    let mut story = Story::new(run, address);
    story.catch_up()?;
    terminal::print_data(page(&mut story)?.as_bytes())
}

pub fn page(story: &mut Story) -> Result<String, Error> {
    let run = story.run()?.summary.clone();
    // A page without the changes is still worth having.
    let changes = story.changes().map(|changes| diff::changes(&changes, DIFF_LINES));
    let changes = changes.unwrap_or_else(|error| html! { p.warning { (line(&error.to_string(), 400)) } });
    let (diagnostics, rulings) = (story.diagnostics(), story.rulings());
    let agents = html! {
        @for (name, agent) in story.family().into_iter().skip(1) {
            details.agent {
                summary { (line(&name, 200)) " " (status(agent.run()?.summary.status)) }
                // A link into a closed element opens it.
                div id=(Medium::anchor(&agent.address)) { (steps(agent)) (words(agent)) }
            }
        }
    };
    let sections = [
        ("Timeline", steps(story)),
        ("Transcript", words(story)),
        ("Changes", changes),
        ("Diagnostics", findings::diagnostics(&diagnostics, Export)),
        ("Policy", html! { @if !rulings.is_empty() { (findings::rulings(&rulings, Export)) } }),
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
                        p.faint { "Bogie run " (line(&story.address, 200)) " · " (facts::actor(&run)) }
                        .title { h1 { (line(&run.task, 200)) } (status(run.status)) }
                        (facts::ending(&run))
                        nav.tabs aria-label="Sections" {
                            @for (name, _) in &sections { a href={ "#" (name) } { (name) } }
                        }
                    }
                    .pane {
                        (facts::result(&run))
                        @for (name, body) in &sections { section.part id=(name) { h2 { (name) } (body) } }
                    }
                    aside aria-label="Figures" { (facts::figures(story, &run, Export)) }
                }
            }
        }
    };
    Ok(page.into_string() + "\n")
}

fn steps(story: &Story) -> Markup {
    let rows = timeline::rows(story.steps.all());
    html! { @if !rows.is_empty() { (timeline::timeline(story, &rows, Export)) } }
}

fn words(story: &Story) -> Markup {
    transcript::entries(story, &story.transcript.entries, false)
}
