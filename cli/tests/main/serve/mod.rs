//! `bogie serve` and `bogie show --html`.

mod backlogs;
mod browser;
mod control;
mod events;
mod export;
mod flows;
mod guard;
mod library;
mod messages;
mod questions;
mod reading;
mod scene;
mod served;
mod streaming;

use serde_json::Value;

use crate::scenario::Scenario;
use crate::server::*;

/// A command that lasts until the test lets it end.
const HOLD: &str = "touch held; until test -e go; do sleep 0.01; done";
/// Would run, load or restyle something if it were taken for markup or by a terminal.
const HOSTILE: &str =
    "</pre></textarea><script>window.ran=1</script><img src=x onerror=window.ran=1>\u{1b}[2J\u{202e}";

/// A model that does what its prompt's first line says, a part for each turn: `$ COMMAND`, or else an answer.
fn obey(request: &Request) -> Reply {
    let part = request.prompt().lines().next().unwrap_or_default().split(" | ").nth(request.turn());
    part.map_or(answer("done"), |part| part.strip_prefix("$ ").map_or_else(|| answer(part), bash))
}

fn obedient(config: &str) -> Scenario {
    Scenario::new().model_by(obey).configured(config)
}

/// One field of each item of a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[track_caller]
fn assert_inert(page: &str) {
    crate::scenario::says(page, "&lt;script&gt;window.ran=1");
    assert_eq!(["<script", "<img", "\u{1b}", "\u{202e}"].iter().find(|markup| page.contains(**markup)), None);
}
