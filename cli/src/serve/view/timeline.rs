//! A tree of phases and steps, each with a bar for when it was under way.

use std::collections::HashMap;

use maud::{Markup, html};

use super::text::{block, counted, dollars, duration, line, number, rounded};
use super::{Medium, encoded, status};
use crate::serve::story::{Step, Story};

const DEEPEST: usize = 5;

/// A line of the tree.
pub struct Row<'a> {
    depth: usize,
    label: &'a str,
    /// A phase's steps, or one step.
    steps: Vec<&'a Step>,
    is_phase: bool,
}

impl Row<'_> {
    pub fn is_phase(&self) -> bool {
        self.is_phase
    }
}

/// Each phase comes where its first step began, with all that is in it below.
pub fn rows<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
    branch(steps.into_iter().collect(), 0, &mut rows);
    rows
}

fn branch<'a>(steps: Vec<&'a Step>, depth: usize, rows: &mut Vec<Row<'a>>) {
    let (mut level, mut phases) = (Vec::<Row>::new(), HashMap::new());
    for step in steps {
        let phase = step.phase.splitn(DEEPEST, " / ").nth(depth).filter(|_| !step.phase.is_empty());
        let place = phase.map_or(level.len(), |name| *phases.entry(name).or_insert(level.len()));
        if place == level.len() {
            level.push(Row {
                depth,
                label: phase.unwrap_or(&step.label),
                steps: Vec::new(),
                is_phase: phase.is_some(),
            });
        }
        level[place].steps.push(step);
    }
    for row in level {
        let inner = row.is_phase.then(|| row.steps.clone());
        rows.push(row);
        inner.into_iter().for_each(|steps| branch(steps, depth + 1, rows));
    }
}

pub fn timeline(story: &Story, rows: &[Row<'_>], medium: Medium) -> Markup {
    html! {
        table.list.timeline {
            thead {
                tr {
                    th { "Step" } th { "Status" }
                    th.span {
                        span.unseen { "When" } div aria-hidden="true" {
                            span { "0" } span { (duration(story.clock.total())) }
                        }
                    }
                    th.amount { "Time" } th.amount.minor { "Turns" }
                    th.amount.minor { "Tokens" } th.amount.minor { "Cost" }
                }
            }
            tbody { @for one in rows { (row(story, one, medium)) } }
        }
    }
}

/// What a person decided, if the step is a gate.
fn ruling(step: &Step) -> Option<&'static str> {
    match step.outcome["value"]["decision"].as_str().filter(|_| step.kind == "human")? {
        "accept" => Some("accepted"),
        "reject" => Some("rejected"),
        "revise" => Some("sent back"),
        _ => None,
    }
}

fn row(story: &Story, Row { depth, label, steps, is_phase }: &Row<'_>, medium: Medium) -> Markup {
    let Some(first) = steps.first() else { return html! {} };
    let (clock, label) = (&story.clock, line(label, 200));
    let from = clock.before(first.started);
    let to =
        clock.before(steps.iter().map(|step| step.ended.unwrap_or(u64::MAX)).max().unwrap_or(0)).max(from);
    let percent = |millis: u64| millis as f64 * 99.0 / clock.total().max(1) as f64;
    let sum = |of: fn(&Step) -> u64| steps.iter().map(|step| of(step)).fold(0, u64::saturating_add);
    let (turns, tokens) = (sum(|step| step.turns), sum(|step| step.tokens));
    let cost = steps.iter().filter(|step| step.tokens > 0).map(|step| step.cost_usd).sum::<Option<f64>>();
    let is_running = steps.iter().any(|step| step.status == "running");
    let done = steps.iter().filter(|step| step.status == "complete").count();
    let details = ["reason", "output", "diff", "value"].map(|name| &first.outcome[name]);
    let details = details.iter().filter_map(|detail| detail.as_str()).filter(|text| !text.trim().is_empty());
    let details: Vec<_> = details.take(if first.outcome["ok"] == true { 1 } else { 2 }).collect();
    let has_journal = first.kind == "agent" && story.has_agent(&first.id);
    html! {
        tr.phase[*is_phase]
            id={ (Medium::anchor(&story.address)) "-step-" (depth) "-" (Medium::anchor(&first.id)) } {
            th.name data-depth=(depth) scope="row" {
                @if *is_phase {
                    @let path = Vec::from_iter(first.phase.split(" / ").take(depth + 1)).join(" / ");
                    @let link = format!("{}?tab=timeline&search={}", medium.run(&story.address), encoded(&path));
                    @if medium == Medium::Dashboard { a data-row href=(link) { (label) } } @else { (label) }
                } @else if has_journal {
                    a data-row href=(medium.run(&format!("{}/{}", story.address, first.id))) { (label) }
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
                    (status(ruling(first).unwrap_or(&first.status)))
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
