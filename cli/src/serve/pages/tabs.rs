//! The tabs of a run's page.

use bogie_rail::Decision;
use maud::{Markup, html};
use serde::Deserialize;

use super::forms;
use super::paging::Paging;
use crate::serve::failure::Result;
use crate::serve::story::{Run, Step, Story};
use crate::serve::view::Medium::Dashboard;
use crate::serve::view::text::number;
use crate::serve::view::{diff, empty, encoded, facts, findings, status, timeline, transcript};

const ENTRIES: usize = 200;
const ROWS: usize = 200;
const DIFF_LINES: usize = 6000;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tab {
    Transcript,
    Timeline,
    Changes,
    Diagnostics,
    Policy,
}

/// What the page's query asks for.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    pub tab: Option<Tab>,
    from: Option<usize>,
    turn: Option<u64>,
    search: String,
    /// Which steps or decisions.
    only: String,
}

impl Tab {
    /// Those that `story` has. It opens at the first.
    pub fn of(story: &Story, run: &Run) -> Vec<Self> {
        let mut tabs = match run.summary.flow {
            Some(_) => vec![Self::Timeline, Self::Transcript],
            None if story.steps.all().is_empty() => vec![Self::Transcript],
            None => vec![Self::Transcript, Self::Timeline],
        };
        tabs.extend((!story.address.contains('/') || story.has_checkpoints()).then_some(Self::Changes));
        tabs.extend([Self::Diagnostics, Self::Policy]);
        tabs
    }

    pub fn name(self) -> &'static str {
        match self {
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

pub fn body(story: &mut Story, run: &Run, tab: Tab, view: &View) -> Result<Markup> {
    let link = tab.link(&story.address);
    let here = format!("{link}&search={}&only={}&", encoded(&view.search), encoded(&view.only));
    let paging = |count| Paging::new(count, ROWS, view.from.unwrap_or(0));
    let chips = |counts: &[(&str, usize)]| {
        html! {
            nav.chips aria-label="Show only" {
                @for (name, count) in counts.iter().filter(|(name, count)| *count > 0 || *name == view.only) {
                    @let only = if *name == counts[0].0 { "" } else { name };
                    a href={ (link) "&only=" (only) } aria-current=[(view.only == only).then_some("true")] {
                        (name) " " b { (number(count)) }
                    }
                }
            }
        }
    };
    Ok(match tab {
        Tab::Transcript => words(story, run, view, &here),
        Tab::Timeline => {
            let (steps, words) = (story.steps.all(), view.search.trim().to_lowercase());
            let is = |only: &str, step: &Step| match only {
                "running" | "waiting" => step.status == only,
                "failed" => {
                    step.ended.is_some() && !["complete", "answered", "suspended"].contains(&&*step.status)
                }
                _ => true,
            };
            let count = |only| (only, steps.iter().filter(|step| is(only, step)).count());
            let matches = |step: &&Step| {
                [&step.label, &step.phase].iter().any(|text| text.to_lowercase().contains(&words))
            };
            let mut rows = timeline::rows(steps.iter().filter(|step| is(&view.only, step)).filter(matches));
            let phases = ("phases", rows.iter().filter(|row| row.is_phase()).count());
            rows.retain(|row| row.is_phase() || view.only != "phases");
            let paging = paging(rows.len());
            html! {
                (facts::result(&run.summary))
                #steps {
                    .toolbar {
                        (chips(&[count("steps"), count("running"), count("waiting"), count("failed"), phases]))
                        (paging.links(&here))
                        (forms::search("Search steps", &view.search))
                    }
                    @if rows.is_empty() { (empty(html! { "There is no such step." })) } @else {
                        (timeline::timeline(story, paging.of(&rows), Dashboard))
                    }
                    (paging.links(&here))
                }
            }
        }
        Tab::Changes => match story.changes() {
            Ok(changes) => html! {
                @if !changes.patch.is_empty() {
                    button.corner data-download={ "/api/runs/" (encoded(&story.address)) "/diff" } {
                        "Download the patch"
                    }
                }
                (diff::changes(&changes, DIFF_LINES))
            },
            Err(error) => html! { p.warning { (error) } },
        },
        Tab::Diagnostics => {
            let notes = story.diagnostics();
            let paging = paging(notes.len());
            html! {
                @if notes.is_empty() { (empty(html! { "No language server has reported anything." })) }
                (findings::diagnostics(paging.of(&notes), Dashboard))
                (paging.links(&here))
            }
        }
        Tab::Policy => {
            let mut rulings = story.rulings();
            let kinds = [("denied", Decision::Deny), ("asked", Decision::Ask), ("allowed", Decision::Allow)];
            let count = |kind| rulings.iter().filter(|found| found.ruling.decision == kind).count();
            let counts =
                [&[("all", rulings.len())][..], &kinds.map(|(name, kind)| (name, count(kind)))].concat();
            let wanted = kinds.iter().find(|(name, _)| *name == view.only).map(|(_, kind)| *kind);
            rulings.retain(|found| wanted.is_none_or(|kind| kind == found.ruling.decision));
            let paging = paging(rulings.len());
            html! {
                .toolbar { (chips(&counts)) }
                @if rulings.is_empty() {
                    (empty(html! { "No policy has ruled on a call. Without one, the sandbox alone decides." }))
                }
                @else { (findings::rulings(paging.of(&rulings), Dashboard)) }
                (paging.links(&here))
            }
        }
    })
}

fn words(story: &Story, run: &Run, view: &View, here: &str) -> Markup {
    let words = view.search.trim().to_lowercase();
    let entries: Vec<_> = story.transcript.entries.iter().filter(|entry| entry.mentions(&words)).collect();
    let at_turn =
        view.turn.map(|turn| entries.partition_point(|entry| entry.turn < turn).saturating_sub(ENTRIES / 10));
    let from = view.from.or(at_turn).filter(|from| *from < entries.len());
    let paging = from.map_or_else(
        || Paging::latest(entries.len(), ENTRIES),
        |from| Paging::new(entries.len(), ENTRIES, from),
    );
    html! {
        .toolbar.stuck {
            (forms::search("Search the transcript", &view.search))
            @if story.transcript.turns > 1 {
                input type="number" data-query="turn" min="1" max=(story.transcript.turns) value=[view.turn]
                    placeholder="Turn" aria-label="Go to turn";
            }
            (paging.links(here))
        }
        @if entries.is_empty() { (empty(html! { "Nothing matches." })) }
        #words data-latest[from.is_none()] {
            (transcript::entries(story, paging.of(&entries).iter().copied(), run.is_running()))
            @if run.is_running() && story.is_asking && paging.is_last() {
                p.pending { (status("running")) "The model is answering." }
            }
        }
    }
}
