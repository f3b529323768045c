//! What was said and done.

use bogie_rail::{Evidence, Proof};
use maud::{Markup, html};

use super::text::{block, bounded, line};
use super::{Medium, call, markdown, status};
use crate::serve::story::{Entry, Said, Story};

pub fn entries<'a>(story: &Story, entries: impl IntoIterator<Item = &'a Entry>, is_live: bool) -> Markup {
    let (anchor, mut turn) = (Medium::anchor(&story.address), 0);
    let numbered =
        entries.into_iter().map(|entry| (std::mem::replace(&mut turn, entry.turn) != entry.turn, entry));
    html! {
        ol.transcript {
            @for (begins_turn, entry) in numbered {
                li id={ (anchor) "-" (entry.index) } {
                    @if begins_turn {
                        span.turn id={ (anchor) "-turn-" (entry.turn) } data-turn=(entry.turn) {
                            span.unseen { "Turn " } (entry.turn)
                        }
                    }
                    (said(&entry.said, is_live))
                }
            }
        }
    }
}

fn said(said: &Said, is_live: bool) -> Markup {
    html! {
        @match said {
            Said::User { text } => .user { span.unseen { "You: " } (bounded(text.trim())) },
            Said::Reply { text } => (markdown(text)),
            Said::Thought { text } => (aside("thinking", text, markdown(text))),
            Said::Call(made) => (call::folded(made, is_live)),
            Said::Note { rail, text } => (aside(rail, text, block(text))),
            Said::Evaluated { proofs: found } => (proofs(found)),
            Said::Asked { text } => .asked { span.unseen { "Question: " } (markdown(text)) },
            Said::Logged { text } => .logged { (bounded(text.trim())) },
            Said::Warning { text } => .warning { (bounded(text)) },
            Said::Milestone { text } => .milestone { (line(text, 200)) },
            Said::Ended { status: name, reason } => .milestone {
                (status(name))
                @if let Some(reason) = reason { span { (line(reason, 160)) } }
            },
        }
    }
}

/// Something of less weight, folded to its first words.
fn aside(name: &str, text: &str, whole: Markup) -> Markup {
    html! {
        details.call.aside {
            summary { span.tool { (line(name, 40)) } span.subject { (line(text, 200)) } }
            .output { (whole) }
        }
    }
}

pub fn proofs(proofs: &[Proof]) -> Markup {
    html! {
        @for proof in proofs {
            details.call {
                summary {
                    span.tool { @if proof.by == Evidence::Judge { "judge" } @else { "check" } }
                    code.subject { (line(&proof.subject, 200)) }
                    span.outcome { (status(if proof.passed { "passed" } else { "failed" })) }
                }
                .output { (block(if proof.detail.trim().is_empty() { "(no output)" } else { &proof.detail })) }
            }
        }
    }
}
