//! Open gates and questions, and the forms that answer them.

use axum::extract::State;
use bogie_rail::clip;
use maud::{Markup, html};

use super::{Page, draw, forms};
use crate::serve::desk::{Desk, Shared};
use crate::serve::story::{Question, Run, Story};
use crate::serve::view::text::{block, bounded, counted, line, moment};
use crate::serve::view::{Medium, call, empty, encoded, facts, markdown};

const RUNS: usize = 30;

pub async fn page(State(desk): State<Shared>) -> Page {
    draw(&desk, |desk| {
        let waiting: Vec<_> = desk.board().runs().into_iter().filter(|run| run.is_waiting()).cloned().collect();
        Ok(html! {
            .page.narrow data-follows="*" {
                .title { h1 { "Questions" } }
                @if waiting.is_empty() { (empty(html! { "Nothing waits for you." })) }
                @for Run { summary: run, .. } in waiting.iter().take(RUNS) {
                    section.waiting id=(Medium::anchor(&run.id)) {
                        h2 { a data-row href=(Medium::Dashboard.run(&run.id)) { (line(&run.task, 120)) } }
                        p.faint { (line(&run.id, 100)) " · " (facts::actor(run)) " · " (moment(run.started)) }
                        (desk.story(&run.id, |story| Ok(oldest(story))).unwrap_or_else(|failure| block(&failure.error)))
                    }
                }
                @if waiting.len() > RUNS {
                    p { a href="#/runs?status=waiting" { (counted(waiting.len() - RUNS, "more run")) } }
                }
            }
        })
    })
    .await
}

/// The form for the run's oldest question, if it has one.
pub fn oldest(story: &mut Story) -> Markup {
    let Some(run) = story.run().ok().filter(|_| Desk::is_own(&story.address)).cloned() else {
        return html! {};
    };
    let Some((question, later)) = run.open_questions.split_first() else { return html! {} };
    let api = format!("POST /api/runs/{}/answer", encoded(&story.address));
    let asker = match &question.step {
        Some(step) if question.policy => story.agent(step).ok(),
        _ => Some(&mut *story),
    };
    let request = asker.and_then(|asker| request(asker, question));
    html! {
        form.card.question id={ "question-" (Medium::anchor(&format!("{}/{}", run.summary.id, question.key))) }
            data-api=(api) {
            input type="hidden" name="key" value=(question.key);
            .asking tabindex="0" role="group" aria-label="Question" {
                @match request {
                    Some(request) => (request),
                    None if question.policy => p.policy { (bounded(&question.text)) },
                    None => (markdown(&question.text)),
                }
            }
            @if run.is_running() && question.step.is_none() {
                p.faint { "Answer this in the terminal or editor that has the run." }
            } @else if run.is_running() {
                p.faint { "You can answer once the flow has done all else that it can." }
            } @else {
                (controls(question))
            }
            (forms::refusal())
            @if !later.is_empty() { p.faint { (counted(later.len(), "more question")) " after this one." } }
        }
    }
}

/// The call that a policy asks about, unless a rail has rewritten it: then only the question has what would run.
fn request(asker: &Story, question: &Question) -> Option<Markup> {
    let made = asker.transcript.pending(question.call.as_ref()?)?;
    let rule = question.text.split_once(&format!("{} {}? ", made.name, clip(&made.arguments, 4000)))?.1;
    Some(html! {
        p.policy { "May it run " b { (line(&made.name, 40)) } "? " span.faint { (line(rule, 400)) } }
        // Nothing is cut from what a person is to approve.
        (call::request(made, crate::render::terminal::plain))
    })
}

fn controls(question: &Question) -> Markup {
    let choice = |value: &str, words: &str, class: &str| {
        html! {
            button class=(class) name="choice" value=(value) { (words) }
        }
    };
    let words =
        |label: &str| html! { textarea name="text" rows="2" placeholder=(label) aria-label=(label) {} };
    html! {
        @if question.gate {
            (words("Comments, to send it back or to say why you reject it"))
            .actions {
                (choice("accept", "Accept", "primary"))
                (choice("revise", "Send back", ""))
                (choice("reject", "Reject", "danger"))
            }
        } @else if question.policy {
            (words("What the agent should know, if you decline"))
            .actions { (choice("yes", "Allow once", "primary")) (choice("no", "Decline", "danger")) }
        } @else if question.options.is_empty() {
            @if let Some(schema) = &question.schema {
                p.faint { "The answer must fit " code { (bounded(&schema.to_string())) } }
            }
            (words("Your answer"))
            .actions { button.primary { "Answer" } }
        } @else {
            .actions { @for option in &question.options { (choice(option, &line(option, 200), "")) } }
        }
    }
}
