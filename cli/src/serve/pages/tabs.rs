//! The tabs of a run's page.

use bogie_bench::Attempt;
use bogie_rail::Decision;
use maud::{Markup, html};
use serde::Deserialize;

use super::paging::Paging;
use super::{backlogs, forms};
use crate::serve::components::RenderTarget::Dashboard;
use crate::serve::components::grade::grade;
use crate::serve::components::text::number;
use crate::serve::components::{diff, empty, encoded, findings, overview, status, timeline, transcript};
use crate::serve::error::Result;
use crate::serve::run_view::{RunOverview, RunView, Step, search_phrase};

const ENTRIES: usize = 200;
/// How far a live transcript grows below a reader who has scrolled up, before the rest goes on another page.
const KEPT_ENTRIES: usize = 1000;
const ROWS: usize = 200;
pub const DIFF_LINES: usize = 6000;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tab {
    Grade,
    Items,
    Transcript,
    Timeline,
    Changes,
    Diagnostics,
    Policy,
}

/// The query of a run's page.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RunQuery {
    pub tab: Option<Tab>,
    from: Option<usize>,
    /// The first entry that the page shows, if the reader has scrolled up in a live transcript.
    keep: Option<usize>,
    turn: Option<u64>,
    /// The number of the one item of a backlog to show.
    item: Option<usize>,
    search: String,
    /// The filter on steps or decisions, such as `failed` or `denied`.
    only: String,
}

impl Tab {
    /// Returns the tabs that this run has. Its page opens at the first.
    pub fn of(view: &RunView, run: &RunOverview) -> Vec<Self> {
        let mut tabs = match run.summary.flow {
            Some(_) if run.summary.backlog.is_some() => vec![Self::Items, Self::Timeline, Self::Transcript],
            Some(_) => vec![Self::Timeline, Self::Transcript],
            None if view.steps.all().is_empty() => vec![Self::Transcript],
            None => vec![Self::Transcript, Self::Timeline],
        };
        if (!view.address.contains('/') && run.summary.backlog.is_none()) || view.has_checkpoints() {
            tabs.push(Self::Changes);
        }
        if view.graded_patch.is_some() {
            tabs.insert(0, Self::Grade);
        }
        tabs.extend([Self::Diagnostics, Self::Policy]);
        tabs
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Grade => "Grade",
            Self::Items => "Items",
            Self::Transcript => "Transcript",
            Self::Timeline => "Timeline",
            Self::Changes => "Changes",
            Self::Diagnostics => "Diagnostics",
            Self::Policy => "Policy",
        }
    }

    pub fn link(self, address: &str) -> String {
        format!("{}?tab={}", Dashboard.run(address), self.name().to_lowercase())
    }
}

pub fn body(
    view: &mut RunView,
    run: &RunOverview,
    tab: Tab,
    query: &RunQuery,
    attempt: Option<&Attempt>,
) -> Result<Markup> {
    let link = tab.link(&view.address);
    let here = format!("{link}&search={}&only={}&", encoded(&query.search), encoded(&query.only));
    let paging = |count| Paging::new(count, ROWS, query.from.unwrap_or(0));
    let chips = |counts: &[(&str, usize)]| {
        html! {
            nav.chips aria-label="Show only" {
                @for (name, count) in counts.iter().filter(|(name, count)| *count > 0 || *name == query.only) {
                    @let only = if *name == counts[0].0 { "" } else { name };
                    a href={ (link) "&search=" (encoded(&query.search)) "&only=" (only) } aria-current=[(query.only == only).then_some("true")] {
                        (name) " " b { (number(count)) }
                    }
                }
            }
        }
    };
    Ok(match tab {
        Tab::Grade => attempt.map(grade).unwrap_or_default(),
        Tab::Items => backlogs::tab(view, &run.summary, query.item, query.from.unwrap_or(0))?,
        Tab::Transcript => transcript_tab(view, run, query, &here),
        Tab::Timeline => {
            let steps = view.steps.all();
            let words = search_phrase(&query.search);
            let passes = |only: &str, step: &Step| match only {
                "running" | "waiting" => step.status == only,
                "failed" => {
                    step.ended.is_some() && !["complete", "answered", "suspended"].contains(&&*step.status)
                }
                _ => true,
            };
            let count = |only| (only, steps.iter().filter(|step| passes(only, step)).count());
            let matches = |step: &&Step| {
                [&step.label, &step.phase].iter().any(|text| text.to_lowercase().contains(&words))
            };
            let mut rows =
                timeline::rows(steps.iter().filter(|step| passes(&query.only, step)).filter(matches));
            let phases = ("phases", rows.iter().filter(|row| row.is_phase()).count());
            rows.retain(|row| row.is_phase() || query.only != "phases");
            let paging = paging(rows.len());
            html! {
                (overview::result(&run.summary))
                #steps {
                    .toolbar {
                        (chips(&[count("steps"), count("running"), count("waiting"), count("failed"), phases]))
                        (paging.links(&here))
                        (forms::search("Search steps", &query.search))
                    }
                    @if rows.is_empty() { (empty(html! { "There is no such step." })) } @else {
                        (timeline::timeline(view, paging.of(&rows), Dashboard))
                    }
                    (paging.links(&here))
                }
            }
        }
        Tab::Changes => match view.changes() {
            Ok(changes) => html! {
                @if !changes.patch.is_empty() {
                    button.corner data-download={ "/api/runs/" (encoded(&view.address)) "/diff" } {
                        "Download the patch"
                    }
                }
                (diff::changes(&changes, DIFF_LINES))
            },
            Err(error) => html! { p.warning { (error) } },
        },
        Tab::Diagnostics => {
            let notes = view.diagnostics();
            let paging = paging(notes.len());
            html! {
                @if notes.is_empty() { (empty(html! { "No language server has reported anything." })) }
                (findings::diagnostics(paging.of(&notes), Dashboard))
                (paging.links(&here))
            }
        }
        Tab::Policy => {
            let mut decisions = view.decisions();
            let kinds = [("denied", Decision::Deny), ("asked", Decision::Ask), ("allowed", Decision::Allow)];
            let count = |kind| decisions.iter().filter(|found| found.decision.decision == kind).count();
            let counts =
                [&[("all", decisions.len())][..], &kinds.map(|(name, kind)| (name, count(kind)))].concat();
            let wanted = kinds.iter().find(|(name, _)| *name == query.only).map(|(_, kind)| *kind);
            decisions.retain(|found| wanted.is_none_or(|kind| kind == found.decision.decision));
            let paging = paging(decisions.len());
            html! {
                .toolbar { (chips(&counts)) }
                @if decisions.is_empty() {
                    (empty(html! { "No policy has ruled on a call. Without one, the sandbox alone decides." }))
                }
                @else { (findings::decisions(paging.of(&decisions), Dashboard)) }
                (paging.links(&here))
            }
        }
    })
}

fn transcript_tab(view: &RunView, run: &RunOverview, query: &RunQuery, here: &str) -> Markup {
    let entries = view.transcript.search(&query.search);
    let at_turn = query
        .turn
        .map(|turn| entries.partition_point(|entry| entry.turn < turn).saturating_sub(ENTRIES / 10));
    let from = query.from.or(at_turn).filter(|from| *from < entries.len());
    let paging = match (from, query.keep) {
        (Some(from), _) => Paging::new(entries.len(), ENTRIES, from),
        (None, Some(first)) => Paging::kept(entries.len(), ENTRIES, first, KEPT_ENTRIES),
        (None, None) => Paging::latest(entries.len(), ENTRIES),
    };
    let is_live = run.is_running() && paging.is_last() && query.search.trim().is_empty();
    html! {
        .toolbar.stuck {
            (forms::search("Search the transcript", &query.search))
            @if view.transcript.turns > 1 {
                input type="number" data-query="turn" min="1" max=(view.transcript.turns) value=[query.turn]
                    placeholder="Turn" aria-label="Go to turn";
            }
            (paging.links(here))
        }
        @if entries.is_empty() { (empty(html! { "Nothing matches." })) }
        #words data-latest[from.is_none() && paging.is_last()] data-first=[from.is_none().then(|| paging.start())]
            data-streams=[is_live.then_some(&view.address)] {
            (transcript::entries(view, paging.of(&entries).iter().copied(), run.is_running()))
            @if let Some(requested) = view.awaited_reply.filter(|_| is_live) {
                // The page's script fills this in as the words arrive.
                .partial id={ "reply-" (requested) } data-kept {}
                p.pending { (status("running")) "The model is answering." }
            }
        }
    }
}
