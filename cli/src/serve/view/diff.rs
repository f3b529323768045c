//! A patch, file by file.

use maud::{Markup, html};

use super::empty;
use super::text::{counted, line, number, plain};
use crate::serve::story::Changes;

const LINE_BYTES: usize = 2000;

#[derive(Default)]
struct File<'a> {
    name: String,
    remark: &'static str,
    added: usize,
    removed: usize,
    /// Each with its numbers before and after.
    lines: Vec<(Option<usize>, Option<usize>, &'a str)>,
}

/// At most `room` lines are drawn, and every file is named.
pub fn changes(changes: &Changes, room: usize) -> Markup {
    let text = String::from_utf8_lossy(&changes.patch);
    let files = files(&text);
    let (added, removed) = files.iter().fold((0, 0), |sum, file| (sum.0 + file.added, sum.1 + file.removed));
    let shares = files.iter().scan(room, |left, file| {
        // One generated file must not take the room of all the others.
        let share = file.lines.len().min(*left).min(if files.len() > 1 { room / 3 } else { room });
        *left -= share;
        Some((file, share))
    });
    html! {
        @for path in &changes.omitted {
            p.warning { (line(&path.to_string_lossy(), 400)) " changed too, but is too large to keep." }
        }
        @if files.is_empty() && changes.omitted.is_empty() {
            (empty(html! { "No recorded file has changed, or the changes have been undone." }))
        } @else {
            p.tally { (counted(files.len(), "file")) " changed " (tally(added, removed)) }
        }
        @for (file, share) in shares {
            details.file id={ "file-" (super::encoded(&file.name)) } open[share > 0] {
                summary {
                    code { (line(&file.name, 400)) } span.faint { (file.remark) } (tally(file.added, file.removed))
                }
                table.diff {
                    @for (old, new, text) in &file.lines[..share] {
                        tr.hunk[old.or(*new).is_none()].added[text.starts_with('+')].removed[text.starts_with('-')] {
                            td { @if let Some(old) = old { (old) } }
                            td { @if let Some(new) = new { (new) } }
                            td { (plain(&bogie_rail::clip(text.trim_end_matches('\r'), LINE_BYTES))) }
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

fn tally(added: usize, removed: usize) -> Markup {
    html! { span.counts { span.plus { "+" (number(added)) } " " span.minus { "−" (number(removed)) } } }
}

fn files(patch: &str) -> Vec<File<'_>> {
    let (mut files, mut numbers) = (Vec::<File>::new(), None::<(usize, usize)>);
    for text in patch.split_terminator('\n') {
        if let Some(names) = text.strip_prefix("diff --git ") {
            files.push(File { name: name(names), ..File::default() });
            numbers = None;
            continue;
        }
        let Some(file) = files.last_mut() else { continue };
        if let Some(ranges) = text.strip_prefix("@@ -") {
            let first = |range: &str| range.split([',', ' ']).next()?.parse().ok();
            numbers = first(ranges).zip(ranges.split_once('+').and_then(|(_, new)| first(new)));
            file.lines.push((None, None, text));
        } else if let Some((old, new)) = &mut numbers {
            let (is_old, is_new) = (!text.starts_with(['+', '\\']), !text.starts_with(['-', '\\']));
            file.lines.push((is_old.then_some(*old), is_new.then_some(*new), text));
            (*old, *new) = (old.saturating_add(is_old.into()), new.saturating_add(is_new.into()));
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
            file.remark =
                remarks.iter().find(|(start, _)| text.starts_with(start)).map_or(file.remark, |it| it.1);
        }
    }
    files
}

/// The later of the two names in a file's header. Git quotes one that is not ASCII, with its bytes in octal.
fn name(names: &str) -> String {
    let Some((_, quoted)) = names.strip_suffix('"').and_then(|names| names.rsplit_once(" \"b/")) else {
        let half = names.get(names.len() / 2..).and_then(|half| half.strip_prefix(" b/"));
        return half.or(names.rsplit_once(" b/").map(|(_, name)| name)).unwrap_or(names).into();
    };
    let (mut bytes, mut rest) = (Vec::new(), quoted);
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
        let glance = files.iter().map(|file| (&*file.name, file.remark, file.added, file.removed));
        assert_eq!(Vec::from_iter(glance), [("é", "new", 1, 0), ("a b/c", "", 1, 1)]);
        assert_eq!(files[1].lines[2..], [(Some(8), None, "-- old"), (None, Some(10), "+new")]);
    }
}
