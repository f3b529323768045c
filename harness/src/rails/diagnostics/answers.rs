//! Formats a server's answers as results of the `lsp` tool.

use std::collections::BTreeSet;
use std::path::PathBuf;

use bogie_rail::{Environment, Message, clip};
use lsp_types::{SymbolKind, Url};
use serde::Deserialize;
use serde_json::Value;

use super::{edits, one_line};

const HOVER_BYTES: usize = 4000;

/// Locations as `path:line:text`, the way that grep gives them.
pub(super) async fn places(environment: &dyn Environment, answer: &Value, max_results: usize) -> String {
    let places: BTreeSet<_> =
        as_list(answer).iter().filter_map(|location| place(environment, location)).collect();
    let mut lines = Vec::new();
    for (path, line) in places.iter().take(max_results) {
        let text = edits::read(environment, path).await.unwrap_or_default();
        let source = text.lines().nth(*line).unwrap_or_default().trim();
        lines.push(one_line(environment, &format!("{}:{}:{source}", path.display(), line + 1)));
    }
    join_limited(lines, places.len(), max_results)
}

pub(super) fn hover(contents: &Value) -> String {
    let parts: Vec<_> =
        as_list(contents).iter().filter_map(|part| part.as_str().or(part["value"].as_str())).collect();
    let text = parts.join("\n").replace(|c: char| c.is_control() && !"\n\t".contains(c), "");
    clip(text.replace(Message::NOTE_MARK.trim(), "(Bogie)").trim(), HOVER_BYTES).into()
}

/// An outline, or the results of a search.
pub(super) fn symbols(environment: &dyn Environment, answer: &Value, max_results: usize) -> String {
    let mut lines = Vec::new();
    let mut stack: Vec<_> = as_list(answer).iter().rev().map(|symbol| (symbol, 0)).collect();
    while let Some((symbol, depth)) = stack.pop() {
        let kind = SymbolKind::deserialize(&symbol["kind"]).unwrap_or(SymbolKind::OBJECT);
        let at = match place(environment, &symbol["location"]) {
            Some((path, line)) => format!("{}:{}", path.display(), line + 1),
            None => (line_of(&symbol["selectionRange"]) + 1).to_string(),
        };
        let kind_name = format!("{kind:?}").to_lowercase();
        let name = symbol["name"].as_str().unwrap_or_default();
        lines.push("  ".repeat(depth) + &one_line(environment, &format!("{at}: {kind_name} {name}")));
        // An outline leaves out what is local to a function.
        if ![SymbolKind::FUNCTION, SymbolKind::METHOD].contains(&kind) {
            stack.extend(as_list(&symbol["children"]).iter().rev().map(|child| (child, depth + 1)));
        }
    }
    let count = lines.len();
    join_limited(lines, count, max_results)
}

/// An answer as a list. The protocol lets most answers be null, one item or a list.
fn as_list(answer: &Value) -> &[Value] {
    match answer {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

fn place(environment: &dyn Environment, location: &Value) -> Option<(PathBuf, usize)> {
    let field = |plain, linked| location.get(plain).unwrap_or(&location[linked]);
    let url = Url::deserialize(field("uri", "targetUri")).ok()?;
    let path = url.to_file_path().unwrap_or_else(|()| url.as_str().into());
    let path = path.strip_prefix(environment.workspace()).unwrap_or(&path);
    Some((path.into(), line_of(field("range", "targetSelectionRange"))))
}

fn line_of(range: &Value) -> usize {
    u32::deserialize(&range["start"]["line"]).unwrap_or(0) as usize
}

fn join_limited(mut lines: Vec<String>, count: usize, max_results: usize) -> String {
    lines.truncate(max_results);
    if count > max_results {
        lines.push(format!("[{} more]", count - max_results));
    }
    lines.join("\n")
}
