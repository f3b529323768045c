//! Words a server's answers to the `lsp` tool.

use std::collections::BTreeSet;
use std::path::PathBuf;

use bogie_rail::{Message, clip};
use lsp_types::{SymbolKind, Url};
use serde::Deserialize;
use serde_json::Value;

use super::{edits, plain};
use crate::rails::Site;

const MOST_LINES: usize = 100;
const HOVER_BYTES: usize = 4000;

/// Locations as `path:line:text`, the way that grep gives them.
pub(super) async fn places(site: &Site, answer: &Value) -> String {
    let places: BTreeSet<_> = each(answer).iter().filter_map(|location| place(site, location)).collect();
    let mut lines = Vec::new();
    for (path, line) in places.iter().take(MOST_LINES) {
        let text = edits::read(site, path).await.unwrap_or_default();
        let source = text.lines().nth(*line).unwrap_or_default().trim();
        lines.push(plain(&site.secrets, &format!("{}:{}:{source}", path.display(), line + 1)));
    }
    listed(lines, places.len())
}

pub(super) fn hover(contents: &Value) -> String {
    let parts: Vec<_> =
        each(contents).iter().filter_map(|part| part.as_str().or(part["value"].as_str())).collect();
    let text = parts.join("\n").replace(|c: char| c.is_control() && !"\n\t".contains(c), "");
    clip(text.replace(Message::NOTE_MARK.trim(), "(Bogie)").trim(), HOVER_BYTES).into()
}

/// An outline, or the results of a search.
pub(super) fn symbols(site: &Site, answer: &Value) -> String {
    let (mut lines, mut stack) =
        (Vec::new(), Vec::from_iter(each(answer).iter().rev().map(|symbol| (symbol, 0))));
    while let Some((symbol, depth)) = stack.pop() {
        let kind = SymbolKind::deserialize(&symbol["kind"]).unwrap_or(SymbolKind::OBJECT);
        let at = match place(site, &symbol["location"]) {
            Some((path, line)) => format!("{}:{}", path.display(), line + 1),
            None => (line_of(&symbol["selectionRange"]) + 1).to_string(),
        };
        let (kind_name, name) =
            (format!("{kind:?}").to_lowercase(), symbol["name"].as_str().unwrap_or_default());
        lines.push("  ".repeat(depth) + &plain(&site.secrets, &format!("{at}: {kind_name} {name}")));
        // What is inside a function is its own business.
        if ![SymbolKind::FUNCTION, SymbolKind::METHOD].contains(&kind) {
            stack.extend(each(&symbol["children"]).iter().rev().map(|child| (child, depth + 1)));
        }
    }
    let count = lines.len();
    listed(lines, count)
}

/// The protocol lets most answers be nothing, one thing or a list.
fn each(answer: &Value) -> &[Value] {
    match answer {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

fn place(site: &Site, location: &Value) -> Option<(PathBuf, usize)> {
    let field = |plain, linked| location.get(plain).unwrap_or(&location[linked]);
    let url = Url::deserialize(field("uri", "targetUri")).ok()?;
    let path = url.to_file_path().unwrap_or_else(|()| url.as_str().into());
    let path = path.strip_prefix(site.workspace()).unwrap_or(&path);
    Some((path.into(), line_of(field("range", "targetSelectionRange"))))
}

fn line_of(range: &Value) -> usize {
    u32::deserialize(&range["start"]["line"]).unwrap_or(0) as usize
}

fn listed(mut lines: Vec<String>, count: usize) -> String {
    lines.truncate(MOST_LINES);
    lines.extend((count > MOST_LINES).then(|| format!("[{} more]", count - MOST_LINES)));
    lines.join("\n")
}
