//! The page of the lessons that runs in this repository can recall.

use axum::extract::{Query, State};
use bogie_reflections::Lesson;
use maud::html;

use super::paging::Paging;
use super::runs::PageStart;
use super::{PageResult, forms, render_page};
use crate::serve::api::{LessonSearch, lessons};
use crate::serve::components::text::{counted, line, sanitize, timestamp};
use crate::serve::components::{RenderTarget, empty, encoded, status};
use crate::serve::state::SharedState;

const LESSONS: usize = 50;

pub async fn page(
    State(app): State<SharedState>,
    Query(query): Query<LessonSearch>,
    Query(PageStart { from }): Query<PageStart>,
) -> PageResult {
    render_page(&app, move |app| {
        let lessons = lessons(app, &query)?;
        let paging = Paging::new(lessons.len(), LESSONS, from);
        Ok(html! {
            .page.narrow {
                .title { h1 { "Lessons" } (forms::search("Search lessons", &query.search)) }
                details.options {
                    summary { "Add a lesson" }
                    form.card data-api="POST /api/lessons" data-done="The lesson is added." {
                        (forms::field("When it applies", html! { input name="when"; }))
                        (forms::field("What to do", html! { textarea name="advice" rows="2" required {} }))
                        label.choice { input type="checkbox" name="global"; "For every repository" }
                        (forms::refusal())
                        .actions { button.primary { "Add" } }
                    }
                }
                @if lessons.is_empty() {
                    (empty(html! {
                        @if query.search.trim().is_empty() {
                            "Runs in this repository have left no lessons yet."
                        } @else { "No lesson matches." }
                    }))
                }
                ul.lessons {
                    @for stored in paging.of(&lessons) {
                        @let lesson = &stored.lesson;
                        li id={ "lesson-" (lesson.id) } {
                            div {
                                @if !lesson.when.is_empty() { b { (sanitize(&lesson.when)) } }
                                p { (sanitize(&lesson.advice)) }
                                @if !lesson.evidence.is_empty() {
                                    p.faint { "Evidence: " (sanitize(&lesson.evidence)) }
                                }
                                p.faint.small {
                                    @if stored.retired { (status("retired")) " · " }
                                    "From "
                                    @match &lesson.run {
                                        Some(run) => a href=(RenderTarget::Dashboard.run(run)) {
                                            (lesson.outcome.source())
                                        },
                                        None => (lesson.outcome.source()),
                                    }
                                    " · " (timestamp(lesson.created))
                                    @if lesson.scope == Lesson::GLOBAL { " · for every repository" }
                                    @if lesson.helped > 0 || lesson.failed > 0 {
                                        " · shown to " (counted(lesson.helped, "run"))
                                        " that passed and " (lesson.failed) " that failed"
                                    }
                                }
                            }
                            form data-api={ "DELETE /api/lessons/" (lesson.id) } data-guarded
                                data-confirm={ "Forget “" (line(&lesson.advice, 100)) "”?" } {
                                button { "Forget" }
                            }
                        }
                    }
                }
                (paging.links(&format!("#/lessons?search={}&", encoded(&query.search))))
            }
        })
    })
    .await
}
