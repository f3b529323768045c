//! A backlog's items with the forms that answer them, and the form that starts a backlog.

use axum::extract::State;
use bogie_harness::{ItemSummary, Summary};
use bogie_rail::ItemStatus;
use maud::{Markup, html};

use super::paging::Paging;
use super::tabs::{DIFF_LINES, Tab};
use super::{PageResult, forms, questions, render_page};
use crate::serve::components::RenderTarget::{self, Dashboard};
use crate::serve::components::text::{counted, line, sanitize};
use crate::serve::components::{diff, empty, encoded, items};
use crate::serve::error::{ApiError, Result};
use crate::serve::run_view::{Question, RunView};
use crate::serve::state::SharedState;

const ROWS: usize = 200;
const FORMS: usize = 20;

/// The parked items of `run`, each with its form.
pub fn parked(run: &Summary) -> Markup {
    let parked = Vec::from_iter(run.items.iter().filter(|each| each.item.status == ItemStatus::Parked));
    html! {
        @for each in parked.iter().take(FORMS) { (reply_form(run, each, true)) }
        @if parked.len() > FORMS { p.faint { (counted(parked.len() - FORMS, "more parked item")) " in the list." } }
    }
}

/// The element's id holds the revision, so that a click never answers a question that has taken another's place.
fn reply_form(run: &Summary, each: &ItemSummary, has_title: bool) -> Markup {
    let id = &run.id;
    let ItemSummary { number, item, revision, .. } = each;
    let api = format!("/api/runs/{}/items/{number}", encoded(id));
    let question = item.question.as_ref().map(|open| Question::new(None, open.inquiry.clone(), 0));
    let revision_field = html! { input type="hidden" name="revision" value=(revision) data-as="json"; };
    html! {
        section.card.question.parked id={ (RenderTarget::anchor(id)) "-item-" (number) "-" (revision) } aria-label={ "Item " (number) } {
            (questions::place(run))
            @if has_title { p { b { a href=(items::link(id, each)) { (number) ". " (line(&item.title, 200)) } } } }
            // Nothing is cut from what a person is to approve.
            .asking tabindex="0" role="group" aria-label="Why it is parked" { pre { (sanitize(item.reason.as_deref().unwrap_or_default())) } }
            form data-api={ "POST " (api) "/answer" } data-guarded {
                (revision_field)
                (questions::controls(&question.unwrap_or_default()))
                (forms::refusal())
            }
            form.again data-api={ "POST " (api) "/retry" } data-guarded { (revision_field) button { "Retry" } (forms::refusal()) }
        }
    }
}

/// The tab of a run's items, or of the one item `number`.
pub fn tab(view: &RunView, run: &Summary, number: Option<usize>, from: usize) -> Result<Markup> {
    let link = Tab::Items.link(&view.address);
    let Some(number) = number else {
        let mut all = Vec::from_iter(&run.items);
        all.sort_by_key(|each| each.needs_person().is_none());
        let paging = Paging::new(all.len(), ROWS, from);
        return Ok(html! {
            .backlog {
                (parked(run))
                @if all.is_empty() { (empty(html! { "There is no item yet." })) }
                @else { (items::table(&view.address, paging.of(&all), Dashboard)) }
                (paging.links(&format!("{link}&")))
            }
        });
    };
    let each = run
        .items
        .iter()
        .find(|each| each.number == number)
        .ok_or_else(|| ApiError::not_found("There is no such item."))?;
    let steps = format!(
        "{}&search={}",
        Tab::Timeline.link(&view.address),
        encoded(&String::from_iter(each.item.title.chars().take(20)))
    );
    Ok(html! {
        .backlog {
            p { a href=(link) { "All items" } " · " a href=(steps) { "Its steps" } }
            (items::details(each))
            @if each.item.status == ItemStatus::Parked { (reply_form(run, each, false)) }
            @if each.item.change.is_some() {
                @match view.item_changes(each) {
                    Ok(changes) => div { (diff::changes(&changes, DIFF_LINES)) },
                    Err(error) => p.warning { (error) },
                }
            }
        }
    })
}

pub async fn new(State(app): State<SharedState>) -> PageResult {
    render_page(&app, |app| {
        let text = |name: &str, hint: &str| html! { input.code name=(name) placeholder=(hint); };
        Ok(html! {
            .page.narrow {
                .title { h1 { "New backlog" } }
                p.faint { "Each item gets a fresh agent and a private workspace. If you have started this backlog before, its run goes on where it stopped." }
                form.card data-api="POST /api/backlogs" data-then="#/runs/{id}" {
                    (forms::field("Source", html! {
                        select name="kind" {
                            option value="backlog" { "A list or a folder" }
                            option value="plan" { "A specification to plan" }
                            option value="issues" { "Issues with a label" }
                        }
                    }))
                    (forms::field("Path or label", html! { input.code name="source" value="BACKLOG.md" required autofocus; }))
                    (forms::field("Items, if the list does not exist yet", html! {
                        textarea.code name="items" rows="6" placeholder="- [ ] Add a --verbose flag\n  check: make test" {}
                    }))
                    (forms::check())
                    (forms::field("Folder", text("workspace", &app.workspace.to_string_lossy())))
                    p.faint.small { "A backlog needs a limit on cost, tokens or time. Set one here, unless your configuration does." }
                    .fields { (forms::limits()) }
                    details.options {
                        summary { "Merge queue, model and more" }
                        .fields {
                            (forms::field("Branch to land on", text("into", "one for each item")))
                            (forms::field("Items at once", html! { input name="jobs" type="number" min="1" step="1" placeholder="4"; }))
                            (forms::field("Dollars for one item", html! { input name="item_cost" type="number" min="0" step="any"; }))
                            (forms::field("Flow for each item", text("flow", "one agent")))
                            (forms::field("Model", text("settings.model", "PROVIDER/NAME")))
                            (forms::field("Set-up command", text("setup", "such as uv sync")))
                        }
                        label.choice { input type="checkbox" name="pr"; "Push, and open draft pull requests" }
                    }
                    (forms::refusal())
                    .actions { button.primary { "Start" } }
                }
            }
        })
    })
    .await
}
