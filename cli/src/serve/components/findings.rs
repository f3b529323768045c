//! Diagnostics and policy decisions, of a run and of every agent below it.

use bogie_rail::Decision;
use maud::{Markup, html};

use super::text::{clipped, line};
use super::{RenderTarget, call, status};
use crate::serve::run_view::{DecisionReport, DiagnosticsNote, FindingOrigin};

fn origin_link(FindingOrigin { run, agent, turn }: &FindingOrigin, target: RenderTarget) -> Markup {
    html! {
        a href=(target.turn(run, *turn)) {
            @if agent.is_empty() { "turn " } @else { (line(agent, 60)) ", turn " }
            (turn)
        }
    }
}

pub fn diagnostics(notes: &[DiagnosticsNote], target: RenderTarget) -> Markup {
    html! {
        @for note in notes {
            section.diagnostics {
                (origin_link(&note.origin, target))
                pre {
                    @for text in clipped(&note.text).lines() {
                        @let is_error = text.contains(": error: ");
                        @let is_warning = text.contains(": warning: ");
                        span.minus[is_error].doubt[is_warning].plus[text.starts_with("Fixed: ")] {
                            (text) "\n"
                        }
                    }
                }
            }
        }
    }
}

pub fn decisions(decisions: &[DecisionReport], target: RenderTarget) -> Markup {
    html! {
        table.list.rulings {
            thead { tr { th { "Decision" } th { "Call" } th { "Rule" } th { "Where" } } }
            tbody {
                @for DecisionReport { origin, decision, request, step } in decisions {
                    tr {
                        td {
                            (status(match decision.decision {
                                Decision::Allow => "allow",
                                Decision::Ask => "ask",
                                _ => "deny",
                            }))
                        }
                        td.wide {
                            @if let Some(tool_call) = request {
                                b { (line(&tool_call.name, 40)) } " " code { (call::subject(tool_call)) }
                            }
                            @if let Some(label) = step { code { (line(label, 200)) } }
                        }
                        td.wide.faint { (line(&decision.rail, 40)) ": " (line(&decision.rule, 400)) }
                        td { @if request.is_some() { (origin_link(origin, target)) } }
                    }
                }
            }
        }
    }
}
