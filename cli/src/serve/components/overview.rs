//! The overview of a run: its heading, its ending, its result and its figures.

use bogie_harness::{RunStatus, Summary};
use bogie_rail::{Evidence, Finding, Status};
use maud::{Markup, html};

use super::text::{block, clipped, counted, dollars, duration, folder, line, number, rounded, timestamp};
use super::{RenderTarget, call, chart, markdown, status};
use crate::serve::run_view::RunView;

/// Names the run's flow, or its role if it is a single agent.
pub fn role_or_flow(run: &Summary) -> String {
    line(&run.flow.as_ref().map_or_else(|| run.role.clone(), |flow| format!("flow {flow}")), 60)
}

/// Draws why the run stopped short, or the evidence for its success.
pub fn ending(view: &RunView, run: &Summary) -> Markup {
    let evidence = match run.evidence {
        Evidence::None if run.backlog.is_some() => "Every item is complete, some on the model’s word alone.",
        _ if run.backlog.is_some() => "Every item is complete.",
        Evidence::Check => "Its check passed.",
        Evidence::Judge if run.proofs.iter().any(|proof| proof.finding == Some(Finding::Altered)) => {
            "Its check is no evidence, but a judge found that the task called for the changes to what decides it."
        }
        Evidence::Judge => "A judge found its goal met.",
        _ if run.flow.is_some() => "Complete on the flow’s word: no check or goal was set.",
        _ => "Complete on the model’s word: no check or goal was set.",
    };
    html! {
        @match (run.status, &run.reason) {
            (RunStatus::Ended(Status::Complete), None) => p.ending { (evidence) },
            (RunStatus::Ended(Status::Complete), Some(reason)) => p.ending { "Complete, but " (clipped(reason)) "." },
            (RunStatus::Interrupted, _) => p.ending { "Its process died. Nothing that it had recorded is lost." },
            (_, Some(reason)) => p.ending.sentence[run.status == RunStatus::Ended(Status::Exhausted)] {
                (clipped(reason))
                @if let Some(limit) = view.reached_limit() { ". That limit is " b { (limit) } "." }
            },
            _ => {}
        }
        @if let Some(pause) = &run.paused {
            p.ending { "Paused " (crate::render::summary::pause_line(pause)) "." }
        }
        @if let Some(steps) = run.steps.filter(|steps| steps.failed > 0 && run.ending.is_some() && run.backlog.is_none()) {
            @let labels = Vec::from_iter(run.failed_steps.iter().map(|step| &*step.label));
            p.ending { (status("failed")) " " (counted(steps.failed as u64, "step")) " of " (steps.ok + steps.failed) ": " (line(&labels.join(", "), 400)) }
        }
        @for check in run.proofs.iter().filter(|proof| !proof.reason.is_empty() && run.ending.is_some()) {
            p.ending {
                (status(Finding::label(check.finding))) " " code { (line(&check.subject, 200)) }
                ": " (line(check.short_reason(), 400))
            }
        }
    }
}

/// Draws what a flow returned. An agent gets nothing here, because its answer ends its transcript.
pub fn result(run: &Summary) -> Markup {
    html! {
        @if let Some(text) = run.result.as_deref().filter(|text| run.flow.is_some() && !text.trim().is_empty()) {
            section.result aria-label="Result" {
                h2 { "Result" }
                @if run.value.is_string() { (markdown(text)) } @else { (block(text)) }
            }
        }
    }
}

pub fn figures(view: &RunView, run: &Summary, target: RenderTarget) -> Markup {
    let usage = &run.usage;
    let cached = usage.cached_tokens.saturating_mul(100) / usage.input_tokens.max(1);
    html! {
        dl.figures {
            div { dt { "Cost" } dd { (dollars(usage.cost_usd)) } }
            div { dt { "Turns" } dd { (number(run.turns)) } }
            div { dt { "Time" } dd { (duration(view.active_time.total())) } }
            div { dt { "Tokens in" } dd title=(number(usage.input_tokens)) { (rounded(usage.input_tokens)) } }
            div { dt { "Cached" } dd { (cached) "%" } }
            div { dt { "Tokens out" } dd title=(number(usage.output_tokens)) { (rounded(usage.output_tokens)) } }
        }
        (chart::charts(view, target))
        @if let Some(plan) = view.transcript.plan.and_then(|index| view.transcript.call(index)) {
            section { h2 { "Plan" } (call::plan(plan)) }
        }
        dl.facts {
            dt { "Model" }
            dd { @if run.model.starts_with("script/") { "scripted" } @else { (line(&run.model, 200)) } }
            @if run.workspace != run.origin { dt { "Repository" } dd { (folder(&run.origin)) } }
            @match &run.backlog {
                Some(backlog) => { dt { "Backlog" } dd { (folder(backlog.as_ref())) } }
                None => { dt { "Folder" } dd { (folder(&run.workspace)) } }
            }
            @if let Some(branch) = &run.branch { dt { "Branch" } dd { (line(branch, 200)) } }
            @for branch in &run.unmerged_branches { dt { "Not merged" } dd { (line(branch, 200)) } }
            @for path in &run.unmerged_folders { dt { "Not merged" } dd { (folder(path)) } }
            dt { "Started" } dd { (timestamp(run.started)) }
            @if usage.unconfirmed_tokens > 0 && run.status != RunStatus::Running {
                dt { "Unreported" } dd { "up to " (counted(usage.unconfirmed_tokens, "token")) }
            }
        }
    }
}
