//! Open gates and questions, and the forms that answer them.

use axum::extract::State;
use bogie_harness::Summary;
use bogie_rail::clip;
use maud::{Markup, html};

use super::{PageResult, forms, render_page};
use crate::serve::components::text::{block, clipped, counted, folder, line, timestamp};
use crate::serve::components::{RenderTarget, call, empty, encoded, markdown, overview};
use crate::serve::run_view::{Question, RunOverview, RunView};
use crate::serve::state::{AppState, SharedState};

const RUNS: usize = 30;

pub async fn page(State(app): State<SharedState>) -> PageResult {
    render_page(&app, |app| {
        let waiting: Vec<_> = app.run_index().runs().into_iter().filter(|run| run.is_waiting() || run.parked_items() > 0).cloned().collect();
        Ok(html! {
            .page.narrow data-follows="*" {
                .title { h1 { "Questions" } }
                @if waiting.is_empty() { (empty(html! { "Nothing waits for you." })) }
                @for waiting_run @ RunOverview { summary: run, .. } in waiting.iter().take(RUNS) {
                    section.waiting id=(RenderTarget::anchor(&run.id)) {
                        h2 { a data-row href=(RenderTarget::Dashboard.run(&run.id)) { (line(&run.task, 120)) } }
                        (abandon(waiting_run))
                        p.faint {
                            (line(&run.id, 100)) " · " (overview::role_or_flow(run)) " · " (timestamp(run.started))
                        }
                        (app.with_run(&run.id, |view| Ok(oldest(view))).unwrap_or_else(|failure| block(&failure.error)))
                        (super::backlogs::parked(run))
                    }
                }
                @if waiting.len() > RUNS {
                    p { a href="#/runs?status=attention" { (counted(waiting.len() - RUNS, "more run")) } }
                }
            }
        })
    })
    .await
}

/// The form for the run's oldest question, if it has one.
pub fn oldest(view: &mut RunView) -> Markup {
    let Some(run) = view.run().ok().filter(|_| AppState::is_controllable(&view.address)).cloned() else {
        return html! {};
    };
    let Some((question, later)) = run.open_questions.split_first() else { return html! {} };
    let api = format!("POST /api/runs/{}/answer", encoded(&view.address));
    let asker = match &question.step {
        Some(step) if question.policy => view.agent(step).ok(),
        _ => Some(&mut *view),
    };
    let request = asker.and_then(|asker| request(asker, question));
    // A new question gets a new element, so that neither focus nor a draft passes from one question to the next.
    let id = format!("question-{}", RenderTarget::anchor(&format!("{}/{}", run.summary.id, question.key)));
    html! {
        form.card.question id=(id) data-draft=(id) data-api=(api) data-guarded {
            input type="hidden" name="key" value=(question.key);
            (place(&run.summary))
            .asking tabindex="0" role="group" aria-label="Question" {
                @match request {
                    Some(request) => (request),
                    None if question.policy => p.policy { (clipped(&question.text)) },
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

/// Says where the run that asks is working.
pub fn place(run: &Summary) -> Markup {
    html! {
        p.faint.small.place {
            @if run.workspace == run.origin { "In " } @else { "In a private workspace of " }
            code { (folder(&run.origin)) }
        }
    }
}

/// The button that abandons `run`, if it waits for a person and no process has it.
pub fn abandon(run: &RunOverview) -> Markup {
    html! {
        @if !run.is_running() && (run.is_waiting() || run.is_answered()) {
            form.abandon data-api={ "POST /api/runs/" (encoded(&run.address)) "/abandon" } data-guarded
                data-done="The run is abandoned. You can still resume it." {
                @if let Some(oldest) = run.open_questions.first() { input type="hidden" name="key" value=(oldest.key); }
                button title="Close the run’s questions with no answer, and mark it as cancelled" { "Abandon" }
            }
        }
    }
}

/// Draws the call that a policy asks about. Returns `None` if a rail has rewritten the call, because then
/// only the question's text shows what would run.
fn request(asker: &RunView, question: &Question) -> Option<Markup> {
    let tool_call = asker.transcript.pending(question.call.as_ref()?)?;
    let rule =
        question.text.split_once(&format!("{} {}? ", tool_call.name, clip(&tool_call.arguments, 4000)))?.1;
    Some(html! {
        p.policy { "May it run " b { (line(&tool_call.name, 40)) } "? " span.faint { (line(rule, 400)) } }
        // Nothing is cut from what a person is to approve.
        (call::request(tool_call, crate::render::terminal::sanitize))
    })
}

pub fn controls(question: &Question) -> Markup {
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
            @if question.last_round {
                p.warning {
                    "Nothing will be revised: this gate has no round of comments left. \
                     If you send the work back or reject it, the flow ends for good."
                }
            }
            .actions {
                (choice("accept", "Accept", "primary"))
                @if question.last_round {
                    (choice("revise", "Send back and end the flow", "danger"))
                } @else {
                    (choice("revise", "Send back", ""))
                }
                (choice("reject", "Reject", "danger"))
                @if !question.last_round { span.faint.small { "A rejection cannot be taken back." } }
            }
        } @else if question.policy {
            (words("What the agent should know, if you decline"))
            .actions {
                button.primary name="choice" value="yes" data-approves { "Allow once" }
                (choice("no", "Decline", "danger"))
            }
        } @else if question.options.is_empty() {
            @if let Some(schema) = &question.schema {
                p.faint { "The answer must fit " code { (clipped(&schema.to_string())) } }
            }
            (words("Your answer"))
            .actions { button.primary { "Answer" } }
        } @else {
            .actions { @for option in &question.options { (choice(option, &line(option, 200), "")) } }
        }
    }
}
