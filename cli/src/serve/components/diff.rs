//! Draws a patch, file by file.

use maud::{Markup, html};

use super::empty;
use super::text::{counted, line, number, sanitize};
use crate::serve::run_view::Changes;

const LINE_BYTES: usize = 2000;

#[derive(Default)]
struct FileDiff<'a> {
    name: String,
    remark: &'static str,
    added: usize,
    removed: usize,
    /// Each line's number in the old file, its number in the new file, and its text.
    lines: Vec<(Option<usize>, Option<usize>, &'a str)>,
}

/// Draws at most `max_lines` lines of the patch, but names every file.
pub fn changes(changes: &Changes, max_lines: usize) -> Markup {
    let text = String::from_utf8_lossy(&changes.patch);
    let files = files(&text);
    let added = files.iter().map(|file| file.added).sum();
    let removed = files.iter().map(|file| file.removed).sum();
    let mut shares = Vec::new();
    let mut left = max_lines;
    for file in &files {
        // One generated file must not take the room of all the others.
        let share = file.lines.len().min(left).min(if files.len() > 1 { max_lines / 3 } else { max_lines });
        left -= share;
        shares.push((file, share));
    }
    html! {
        @for path in &changes.omitted {
            p.warning { (line(&path.to_string_lossy(), 400)) " changed too, but is too large to keep." }
        }
        @if files.is_empty() && changes.omitted.is_empty() {
            (empty(html! { "No recorded file has changed, or the changes have been undone." }))
        } @else {
            p.tally { (counted(files.len(), "file")) " changed " (line_counts(added, removed)) }
        }
        @for (file, share) in shares {
            details.file id={ "file-" (super::encoded(&file.name)) } open[share > 0] {
                summary {
                    code { (line(&file.name, 400)) } span.faint { (file.remark) }
                    (line_counts(file.added, file.removed))
                }
                table.diff {
                    @for (old, new, text) in &file.lines[..share] {
                        tr.hunk[old.or(*new).is_none()].added[text.starts_with('+')].removed[text.starts_with('-')] {
                            td { @if let Some(old) = old { (old) } }
                            td { @if let Some(new) = new { (new) } }
                            td { (sanitize(&bogie_rail::clip(text.trim_end_matches('\r'), LINE_BYTES))) }
                        }
                    }
                }
                @if share < file.lines.len() {
                    p.more { (number(file.lines.len() - share)) " more lines are left out; `bogie diff` has them." }
                }
            }
        }
    }
}

fn line_counts(added: usize, removed: usize) -> Markup {
    html! { span.counts { span.plus { "+" (number(added)) } " " span.minus { "−" (number(removed)) } } }
}

fn files(patch: &str) -> Vec<FileDiff<'_>> {
    let mut files = Vec::<FileDiff>::new();
    let mut numbers = None::<(usize, usize)>;
    for text in patch.split_terminator('\n') {
        if let Some(names) = text.strip_prefix("diff --git ") {
            files.push(FileDiff { name: name(names), ..FileDiff::default() });
            numbers = None;
            continue;
        }
        let Some(file) = files.last_mut() else { continue };
        if let Some(ranges) = text.strip_prefix("@@ -") {
            let first = |range: &str| range.split([',', ' ']).next()?.parse().ok();
            numbers = first(ranges).zip(ranges.split_once('+').and_then(|(_, new)| first(new)));
            file.lines.push((None, None, text));
        } else if let Some((old, new)) = &mut numbers {
            let is_old = !text.starts_with(['+', '\\']);
            let is_new = !text.starts_with(['-', '\\']);
            file.lines.push((is_old.then_some(*old), is_new.then_some(*new), text));
            *old = old.saturating_add(is_old.into());
            *new = new.saturating_add(is_new.into());
            file.added += usize::from(is_new && !is_old);
            file.removed += usize::from(is_old && !is_new);
        } else {
            let remarks = [
                ("new file", "new"),
                ("deleted file", "deleted"),
                ("new mode", "mode changed"),
                ("rename to", "renamed"),
                ("GIT binary", "binary"),
                ("Binary files", "binary"),
            ];
            if let Some((_, remark)) = remarks.into_iter().find(|(start, _)| text.starts_with(start)) {
                file.remark = remark;
            }
        }
    }
    files
}

/// Returns the second of the two names in a `diff --git` header. Git quotes a name that is not ASCII, and
/// writes its bytes in octal.
fn name(names: &str) -> String {
    let Some((_, quoted)) = names.strip_suffix('"').and_then(|names| names.rsplit_once(" \"b/")) else {
        let half = names.get(names.len() / 2..).and_then(|half| half.strip_prefix(" b/"));
        return half.or(names.rsplit_once(" b/").map(|(_, name)| name)).unwrap_or(names).into();
    };
    let mut bytes = Vec::new();
    let mut rest = quoted;
    while let Some((before, after)) = rest.split_once('\\') {
        let octal = after.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.extend(before.bytes().chain([octal.unwrap_or(b'\\')]));
        rest = if octal.is_some() { &after[3..] } else { after };
    }
    String::from_utf8_lossy(&[&bytes, rest.as_bytes()].concat()).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_and_numbers_survive_odd_paths_and_lines_that_look_like_headers() {
        let patch = "diff --git \"a/\\303\\251\" \"b/\\303\\251\"\nnew file mode 100644\n--- /dev/null\n+++ b/x\n\
                     @@ -0,0 +1 @@\n+++ b\n\\ No newline at end of file\n\
                     diff --git a/a b/c b/a b/c\n@@ -7,2 +9,2 @@ fn f() {\n same\n-- old\n+new\n";
        let files = super::files(patch);
        let summary = files.iter().map(|file| (&*file.name, file.remark, file.added, file.removed));
        assert_eq!(Vec::from_iter(summary), [("é", "new", 1, 0), ("a b/c", "", 1, 1)]);
        assert_eq!(files[1].lines[2..], [(Some(8), None, "-- old"), (None, Some(10), "+new")]);
    }
}
