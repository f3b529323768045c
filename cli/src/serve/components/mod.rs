//! Draws a run as HTML, for the dashboard and for a page to share. All text goes through maud, which escapes it.

pub mod call;
pub mod chart;
pub mod diff;
pub mod findings;
pub mod grade;
pub mod graph;
pub mod items;
mod markdown;
pub mod overview;
pub mod text;
pub mod timeline;
pub mod transcript;

use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub use markdown::markdown;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Where a component is shown, which decides where its links lead.
#[derive(Clone, Copy, PartialEq)]
pub enum RenderTarget {
    Dashboard,
    /// One page that holds everything.
    Export,
}

impl RenderTarget {
    /// The link to the run or agent at `address`.
    pub fn run(self, address: &str) -> String {
        match self {
            Self::Dashboard => format!("#/runs/{}", encoded(address)),
            Self::Export => format!("#{}", Self::anchor(address)),
        }
    }

    /// The link to one turn of the run or agent at `address`.
    pub fn turn(self, address: &str, turn: u64) -> String {
        match self {
            Self::Dashboard => format!("{}?tab=transcript&turn={turn}", self.run(address)),
            Self::Export => format!("{}-turn-{turn}", self.run(address)),
        }
    }

    /// The id of the element that a run begins with.
    pub fn anchor(address: &str) -> String {
        format!("run-{}", encoded(address).replace('%', "~"))
    }
}

/// Percent-encodes `text` as one segment of a path, or one value of a query.
pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Draws a status as a word with a symbol, so that colour is never the only sign.
pub fn status(name: &str) -> Markup {
    let tone = match name {
        "running" | "queued" => "live",
        "complete" | "passed" | "proven" | "allow" | "resolved" | "answered" | "accepted" => "good",
        "waiting" | "ask" | "parked" | "flagged" => "asks",
        "failed"
        | "failing"
        | "rejected"
        | "deny"
        | "conflict"
        | "unresolved"
        | "machine_failure"
        | "empty_patch"
        | "patch_did_not_apply"
        | "tests_timed_out"
        | "no_results" => "bad",
        "cancelled" | "suspended" | "not_run" | "ungraded" | "retired" | "pending" | "dropped" => "idle",
        _ => "short",
    };
    html! { span.status.(tone) { (text::line(&name.replace('_', " "), 40)) } }
}

/// Draws the placeholder for an empty list.
pub fn empty(words: Markup) -> Markup {
    html! { p.empty { (words) } }
}
