//! A tree of phases and steps, each with a bar for when it was under way.

use std::collections::HashMap;

use maud::{Markup, html};

use super::text::{block, counted, dollars, duration, line, number, rounded};
use super::{RenderTarget, encoded, status};
use crate::serve::run_view::{RunView, Step};

const MAX_DEPTH: usize = 5;

/// A line of the tree.
pub struct TimelineRow<'a> {
    depth: usize,
    label: &'a str,
    /// A phase's steps, or one step.
    steps: Vec<&'a Step>,
    is_phase: bool,
}

impl TimelineRow<'_> {
    pub fn is_phase(&self) -> bool {
        self.is_phase
    }
}

/// Arranges `steps` as a tree. A phase's row comes where its first step began, followed by the rows of its
/// contents.
pub fn rows<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Vec<TimelineRow<'a>> {
    let mut rows = Vec::new();
    push_rows(steps.into_iter().collect(), 0, &mut rows);
    rows
}

fn push_rows<'a>(steps: Vec<&'a Step>, depth: usize, rows: &mut Vec<TimelineRow<'a>>) {
    let mut level = Vec::<TimelineRow>::new();
    let mut phases = HashMap::new();
    for step in steps {
        let phase = step.phase.splitn(MAX_DEPTH, " / ").nth(depth).filter(|_| !step.phase.is_empty());
        let index = phase.map_or(level.len(), |name| *phases.entry(name).or_insert(level.len()));
        if index == level.len() {
            level.push(TimelineRow {
                depth,
                label: phase.unwrap_or(&step.label),
                steps: Vec::new(),
                is_phase: phase.is_some(),
            });
        }
        level[index].steps.push(step);
    }
    for row in level {
        let inner = row.is_phase.then(|| row.steps.clone());
        rows.push(row);
        if let Some(steps) = inner {
            push_rows(steps, depth + 1, rows);
        }
    }
}

pub fn timeline(view: &RunView, rows: &[TimelineRow<'_>], target: RenderTarget) -> Markup {
    html! {
        table.list.timeline {
            thead {
                tr {
                    th { "Step" } th { "Status" }
                    th.span {
                        span.unseen { "When" } div aria-hidden="true" {
                            span { "0" } span { (duration(view.active_time.total())) }
                        }
                    }
                    th.amount { "Time" } th.amount.minor { "Turns" }
                    th.amount.minor { "Tokens" } th.amount.minor { "Cost" }
                }
            }
            tbody { @for one in rows { (row(view, one, target)) } }
        }
    }
}

/// Returns what the user decided, if the step is a gate.
fn gate_decision(step: &Step) -> Option<&'static str> {
    match step.outcome["value"]["decision"].as_str().filter(|_| step.kind == "human")? {
        "accept" => Some("accepted"),
        "reject" => Some("rejected"),
        "revise" => Some("sent back"),
        _ => None,
    }
}

fn row(
    view: &RunView,
    TimelineRow { depth, label, steps, is_phase }: &TimelineRow<'_>,
    target: RenderTarget,
) -> Markup {
    let Some(first) = steps.first() else { return html! {} };
    let active_time = &view.active_time;
    let label = line(label, 200);
    let from = active_time.before(first.started);
    let to = active_time
        .before(steps.iter().map(|step| step.ended.unwrap_or(u64::MAX)).max().unwrap_or(0))
        .max(from);
    let percent = |millis: u64| millis as f64 * 99.0 / active_time.total().max(1) as f64;
    let sum = |of: fn(&Step) -> u64| steps.iter().map(|step| of(step)).fold(0, u64::saturating_add);
    let turns = sum(|step| step.turns);
    let tokens = sum(|step| step.tokens);
    let cost = steps.iter().filter(|step| step.tokens > 0).map(|step| step.cost_usd).sum::<Option<f64>>();
    let is_running = steps.iter().any(|step| step.status == "running");
    let done = steps.iter().filter(|step| step.status == "complete").count();
    let details = ["reason", "output", "diff", "value"].map(|name| &first.outcome[name]);
    let details = details.iter().filter_map(|detail| detail.as_str()).filter(|text| !text.trim().is_empty());
    let details: Vec<_> = details.take(if first.outcome["ok"] == true { 1 } else { 2 }).collect();
    let has_journal = ["agent", "flow"].contains(&&*first.kind) && view.has_agent(&first.id);
    html! {
        tr.phase[*is_phase]
            id={ (RenderTarget::anchor(&view.address)) "-step-" (depth) "-" (RenderTarget::anchor(&first.id)) } {
            th.name data-depth=(depth) scope="row" {
                @if *is_phase {
                    @let path = Vec::from_iter(first.phase.split(" / ").take(depth + 1)).join(" / ");
                    @let link = format!("{}?tab=timeline&search={}", target.run(&view.address), encoded(&path));
                    @if target == RenderTarget::Dashboard { a data-row href=(link) { (label) } } @else { (label) }
                } @else if has_journal {
                    a data-row href=(target.run(&format!("{}/{}", view.address, first.id))) { (label) }
                    } @else if details.is_empty() {
                    (kind(first)) (label)
                } @else {
                    details { summary data-row { (kind(first)) (label) } (block(&details.join("\n\n"))) }
                }
                @if let Some(reason) = first.outcome["reason"].as_str().filter(|_| !is_phase) {
                    .last-words title=(line(reason, 400)) { (line(reason, 200)) }
                }
            }
            td {
                @if !is_phase {
                    (status(gate_decision(first).unwrap_or(&first.status)))
                } @else if done == steps.len() {
                    span.faint { (counted(done, "step")) }
                } @else {
                    span.faint { (number(done)) " of " (number(steps.len())) }
                }
            }
            td.span {
                @let is_idle = first.kind == "human" || first.status == "suspended";
                @let has_failed = !is_phase && first.outcome["ok"] == false;
                svg.live[is_running].idle[is_idle].short[has_failed] aria-hidden="true" {
                    rect x={ (format!("{:.2}", percent(from))) "%" }
                        width={ (format!("{:.2}", percent(to - from) + 1.0)) "%" } height="100%" rx="2" {}
                }
            }
            td.amount { @if *is_phase || first.kind != "human" { (duration(to - from)) } }
            td.amount.minor { @if turns > 0 { (number(turns)) } }
            td.amount.minor { @if tokens > 0 { (rounded(tokens)) } }
            td.amount.minor { @if tokens > 0 { (dollars(cost)) } }
        }
    }
}

fn kind(step: &Step) -> Markup {
    html! {
        @match &*step.kind {
            "exec" => span.kind { "command" },
            "human" => span.kind { "question" },
            _ => {}
        }
    }
}
