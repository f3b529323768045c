//! Draws a run's transcript.

use bogie_rail::Proof;
use maud::{Markup, html};

use super::text::{block, clipped, line};
use super::{RenderTarget, call, markdown, status};
use crate::serve::run_view::{EntryKind, RunView, TranscriptEntry};

pub fn entries<'a>(
    view: &RunView,
    entries: impl IntoIterator<Item = &'a TranscriptEntry>,
    is_live: bool,
) -> Markup {
    let anchor = RenderTarget::anchor(&view.address);
    let mut turn = 0;
    let mut numbered = Vec::new();
    for entry in entries {
        numbered.push((entry.turn != turn, entry));
        turn = entry.turn;
    }
    html! {
        ol.transcript {
            @for (begins_turn, entry) in numbered {
                li id={ (anchor) "-" (entry.index) } {
                    @if begins_turn {
                        span.turn id={ (anchor) "-turn-" (entry.turn) } data-turn=(entry.turn) {
                            span.unseen { "Turn " } (entry.turn)
                        }
                    }
                    (entry_body(&entry.kind, is_live))
                }
            }
        }
    }
}

fn entry_body(kind: &EntryKind, is_live: bool) -> Markup {
    html! {
        @match kind {
            EntryKind::User { text } => .user { span.unseen { "You: " } (clipped(text.trim())) },
            EntryKind::Reply { text } => (markdown(text)),
            EntryKind::Thought { text } => (collapsed("thinking", text, markdown(text))),
            EntryKind::Call(tool_call) => (call::folded(tool_call, is_live)),
            EntryKind::Note { rail, text } => (collapsed(rail, text, block(text))),
            EntryKind::Evaluated { proofs: found } => (proofs(found)),
            EntryKind::Asked { text } => .asked { span.unseen { "Question: " } (markdown(text)) },
            EntryKind::Logged { text } => .logged { (clipped(text.trim())) },
            EntryKind::Warning { text } => .warning { (clipped(text)) },
            EntryKind::Milestone { text } => .milestone { (line(text, 200)) },
            EntryKind::Ended { status: name, reason } => .milestone {
                (status(name))
                @if let Some(reason) = reason { span { (line(reason, 160)) } }
            },
        }
    }
}

/// Draws a minor entry, such as reasoning or a note, folded to its first words.
fn collapsed(name: &str, text: &str, whole: Markup) -> Markup {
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
                    span.tool { (proof.kind()) }
                    code.subject { (line(&proof.subject, 200)) }
                    span.outcome { (status(proof.outcome())) }
                }
                @if !proof.reason.is_empty() { .output { (block(&proof.reason)) } }
                .output { (block(if proof.detail.trim().is_empty() { "(no output)" } else { &proof.detail })) }
            }
        }
    }
}
