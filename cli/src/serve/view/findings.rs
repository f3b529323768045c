//! Diagnostics and policy decisions, of a run and of every agent below it.

use bogie_rail::Decision;
use maud::{Markup, html};

use super::text::{bounded, line};
use super::{Medium, call, status};
use crate::serve::story::{Diagnostics, Origin, Ruled};

fn place(Origin { run, agent, turn }: &Origin, medium: Medium) -> Markup {
    html! {
        a href=(medium.turn(run, *turn)) {
            @if agent.is_empty() { "turn " } @else { (line(agent, 60)) ", turn " }
            (turn)
        }
    }
}

pub fn diagnostics(notes: &[Diagnostics], medium: Medium) -> Markup {
    html! {
        @for note in notes {
            section.diagnostics {
                (place(&note.origin, medium))
                pre {
                    @for text in bounded(&note.text).lines() {
                        @let (is_error, is_warning) = (text.contains(": error: "), text.contains(": warning: "));
                        span.minus[is_error].doubt[is_warning].plus[text.starts_with("Fixed: ")] {
                            (text) "\n"
                        }
                    }
                }
            }
        }
    }
}

pub fn rulings(rulings: &[Ruled], medium: Medium) -> Markup {
    html! {
        table.list.rulings {
            thead { tr { th { "Decision" } th { "Call" } th { "Rule" } th { "Where" } } }
            tbody {
                @for Ruled { origin, ruling, request, step } in rulings {
                    tr {
                        td {
                            (status(match ruling.decision {
                                Decision::Allow => "allow",
                                Decision::Ask => "ask",
                                _ => "deny",
                            }))
                        }
                        td.wide {
                            @if let Some(made) = request {
                                b { (line(&made.name, 40)) } " " code { (call::subject(made)) }
                            }
                            @if let Some(label) = step { code { (line(label, 200)) } }
                        }
                        td.wide.faint { (line(&ruling.rail, 40)) ": " (line(&ruling.rule, 400)) }
                        td { @if request.is_some() { (place(origin, medium)) } }
                    }
                }
            }
        }
    }
}
