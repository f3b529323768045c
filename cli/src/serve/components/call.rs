//! Draws a tool call: its arguments and its result.

use maud::{Markup, html};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::text::{block, clipped, duration, line};
use crate::serve::run_view::Call;

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

fn arguments(call: &Call) -> Value {
    serde_json::from_str(&call.arguments).unwrap_or_default()
}

/// Returns the call's most telling argument, on one line.
pub fn subject(call: &Call) -> String {
    let arguments = arguments(call);
    let named =
        ["command", "pattern", "path", "prompt", "summary"].iter().find_map(|name| arguments[name].as_str());
    let files = arguments["input"].as_str().map(|patch| {
        let headers = patch.lines().filter_map(|line| Some(line.strip_prefix("*** ")?.split_once(": ")?.1));
        headers.collect::<Vec<_>>().join(" ")
    });
    let planned = arguments["plan"].as_array().map(|steps| {
        let done = steps.iter().filter(|step| step["status"] == "completed").count();
        format!("{done} of {} done", steps.len())
    });
    line(named.or(files.as_deref()).or(planned.as_deref()).unwrap_or(&call.arguments), 200)
}

/// Draws a call folded to one line. `is_live` says whether a call with no result may still get one.
pub fn folded(call: &Call, is_live: bool) -> Markup {
    let error_line = call.output.as_deref().filter(|_| call.error).and_then(|output| match output {
        refusal if refusal.starts_with("Error: ") => refusal.lines().next(),
        _ => {
            // A command's own last line says more than the exit code that follows it.
            let mut lines = output.lines().rev().filter(|line| !line.trim().is_empty());
            lines.clone().find(|line| !line.starts_with("[exit code")).or(lines.next())
        }
    });
    html! {
        details.call.failed[call.error] {
            summary {
                span.tool { (line(&call.name, 40)) }
                code.subject { (subject(call)) }
                span.outcome {
                    @match (call.started, call.ended) {
                        _ if call.error => "failed",
                        (Some(started), Some(ended)) => (duration(ended.saturating_sub(started))),
                        (None, Some(_)) => "done",
                        (Some(_), None) if is_live => (super::status("running")),
                        (Some(_), None) => "no result",
                        (None, None) => "not started",
                    }
                }
                @if let Some(words) = error_line { span.last-words { (line(words, 200)) } }
            }
            (request(call, clipped))
            @if let Some(output) = call.output.as_deref().filter(|output| !output.trim().is_empty()) {
                .output { (block(output)) }
            }
            @for image in call.images.iter().filter(|image| IMAGE_TYPES.contains(&&*image.media_type)) {
                img src={ "data:" (image.media_type) ";base64," (image.base64) }
                    alt="A picture that the model was shown";
            }
        }
    }
}

/// Draws the call's command, file change or arguments, passing each text through `shown`.
pub fn request(call: &Call, shown: fn(&str) -> String) -> Markup {
    let arguments = arguments(call);
    let text = |name: &str| arguments[name].as_str().map(shown);
    let other_arguments = |names: &[&str]| {
        let others =
            arguments.as_object().into_iter().flatten().filter(|(name, _)| !names.contains(&name.as_str()));
        let others: Vec<_> = others
            .map(|(name, value)| {
                format!("{name}: {}", value.as_str().map_or_else(|| value.to_string(), Into::into))
            })
            .collect();
        html! { @if !others.is_empty() { .others { pre { (shown(others.join("\n").trim_end())) } } } }
    };
    html! {
        .request {
            @let replacement = text("old_string").zip(text("new_string"));
            @match (&*call.name, replacement, text("content"), text("input"), text("command")) {
                ("edit", Some((old, new)), ..) => {
                    (other_arguments(&["old_string", "new_string"])) (text_diff(&old, &new))
                }
                ("write", _, Some(content), ..) => { (other_arguments(&["content"])) (text_diff("", &content)) }
                ("apply_patch", _, _, Some(patch), _) => {
                    pre.change { @for line in patch.lines() { (diff_line(line)) } }
                }
                ("bash", .., Some(command)) => { pre.command { (command) } (other_arguments(&["command"])) }
                ("plan", ..) if arguments["plan"].is_array() => (plan(call)),
                _ if arguments.is_object() => (other_arguments(&[])),
                _ => pre { (shown(&call.arguments)) },
            }
        }
    }
}

/// Draws the checklist in a call of `plan`.
pub fn plan(call: &Call) -> Markup {
    html! {
        ol.plan {
            @for item in arguments(call)["plan"].as_array().into_iter().flatten() {
                @let (class, words) = match item["status"].as_str() {
                    Some("completed") => ("done", "Done: "),
                    Some("in_progress") => ("now", "Now: "),
                    _ => ("pending", "To do: "),
                };
                li.(class) { span.unseen { (words) } (line(item["step"].as_str().unwrap_or_default(), 300)) }
            }
        }
    }
}

fn text_diff(old: &str, new: &str) -> Markup {
    let old = Vec::from_iter(old.lines());
    let new = Vec::from_iter(new.lines());
    let diff = TextDiff::configure().timeout(std::time::Duration::from_millis(50)).diff_slices(&old, &new);
    let sign = |tag| match tag {
        ChangeTag::Delete => '-',
        ChangeTag::Insert => '+',
        ChangeTag::Equal => ' ',
    };
    html! {
        pre.change {
            @for change in diff.iter_all_changes() {
                (diff_line(&format!("{}{}", sign(change.tag()), change.value())))
            }
        }
    }
}

fn diff_line(line: &str) -> Markup {
    html! { span.added[line.starts_with('+')].removed[line.starts_with('-')] { (line) "\n" } }
}
