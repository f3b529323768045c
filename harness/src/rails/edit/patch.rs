//! OpenAI's patch format: reading a patch, and applying its hunks to one file's bytes.

use bogie_rail::clip;
use bstr::ByteSlice;

use super::lines::{self, Indents};

pub(super) enum Operation<'a> {
    Add(String),
    Delete,
    Update { to: Option<&'a str>, hunks: Vec<Hunk<'a>> },
}

/// A hunk's line: its sign (` `, `-` or `+`) and its text.
type Signed<'a> = (char, &'a str);

#[derive(Default)]
pub(super) struct Hunk<'a> {
    /// The text of the `@@` lines, which name lines of the file that come before the change.
    anchors: Vec<&'a str>,
    lines: Vec<Signed<'a>>,
    at_end: bool,
}

/// Each file's path and what is to be done with it.
pub(super) fn parse(patch: &str) -> Result<Vec<(&str, Operation<'_>)>, String> {
    let mut lines = patch.lines().zip(1..).skip_while(|(line, _)| line.trim() != "*** Begin Patch");
    lines.next().ok_or("a patch starts with the line `*** Begin Patch`")?;
    let mut files = Vec::new();
    for (line, number) in lines {
        let header = |name| line.strip_prefix(name).map(str::trim);
        if line.trim_end() == "*** End Patch" {
            return if files.is_empty() { Err("the patch names no file".into()) } else { Ok(files) };
        } else if let Some(path) = header("*** Add File:") {
            files.push((path, Operation::Add(String::new())));
        } else if let Some(path) = header("*** Delete File:") {
            files.push((path, Operation::Delete));
        } else if let Some(path) = header("*** Update File:") {
            files.push((path, Operation::Update { to: None, hunks: vec![Hunk::default()] }));
        } else {
            add_line(files.last_mut().map(|(_, operation)| operation), line).map_err(|expected| {
                format!("line {number} of the patch, `{}`, should start with {expected}", clip(line, 200))
            })?;
        }
    }
    Err("a patch ends with the line `*** End Patch`".into())
}

/// Adds `line` to `operation`, or says what should have come instead.
fn add_line<'a>(operation: Option<&mut Operation<'a>>, line: &'a str) -> Result<(), &'static str> {
    let (to, hunks) = match operation {
        Some(Operation::Update { to, hunks }) => (to, hunks),
        Some(Operation::Add(_)) | Some(Operation::Delete) | None if line.is_empty() => return Ok(()),
        Some(Operation::Add(content)) => {
            let line = line.strip_prefix('+').ok_or("`+`")?;
            content.push_str(line);
            content.push('\n');
            return Ok(());
        }
        _ => return Err("`*** Add File:`, `*** Update File:` or `*** Delete File:`"),
    };
    if line.starts_with("@@") && hunks.last().is_some_and(|hunk| !hunk.lines.is_empty()) {
        hunks.push(Hunk::default());
    }
    let hunk = hunks.last_mut().ok_or("`@@`")?;
    match line.chars().next() {
        _ if line.starts_with("*** Move to:") => *to = line.split_once(':').map(|(_, path)| path.trim()),
        _ if line.trim_end() == "*** End of File" => hunk.at_end = true,
        // The line numbers of a unified diff are not an anchor.
        _ if line.starts_with("@@ -") && line[2..].contains("@@") => {}
        _ if line.starts_with("@@") => {
            let anchor = line[2..].trim();
            if !anchor.is_empty() {
                hunk.anchors.push(anchor);
            }
        }
        Some(sign @ (' ' | '-' | '+')) => hunk.lines.push((sign, &line[1..])),
        None => hunk.lines.push((' ', "")),
        Some(_) => return Err("a space, `-`, `+` or `@@`"),
    }
    Ok(())
}

pub(super) fn apply(content: &[u8], hunks: &[Hunk<'_>]) -> Result<Vec<u8>, String> {
    let (bom, body) = lines::split_bom(content);
    // A last line with no line ending gets one while the hunks are applied. It is removed afterwards.
    let added_ending =
        if body.is_empty() || body.ends_with(b"\n") { "" } else { lines::ending_at(body, body.len()) };
    let body = [body, added_ending.as_bytes()].concat();
    let file: Vec<_> = body.lines_with_terminator().collect();
    let mut result = bom.to_vec();
    let mut done = 0;
    for hunk in hunks.iter().filter(|hunk| !hunk.lines.is_empty()) {
        let (start, changes) = locate(&file, done, hunk)?;
        let old = old_lines(changes);
        let bad_indentation =
            || format!("the hunk's indentation is not the file's. {}", lines::nearest(&file, &old));
        let indents = Indents::learn(&old, &file[start..]).ok_or_else(bad_indentation)?;
        result.extend(file[done..start].concat());
        done = start;
        let mut ending = file.get(start).or(file.last()).map_or("\n", |line| lines::ending_at(line, 0));
        for &(sign, line) in changes {
            if sign == '+' {
                result.extend((indents.apply(line).ok_or_else(bad_indentation)? + ending).bytes());
                continue;
            }
            if sign == ' ' {
                result.extend(file[done]);
            }
            ending = lines::ending_at(file[done], 0);
            done += 1;
        }
    }
    result.extend(file[done..].concat());
    if !added_ending.is_empty() && result.ends_with(b"\n") {
        result.truncate(result.len() - lines::ending_at(&result, result.len() - 1).len());
    }
    super::conventions::expect_one_encoding(content, &result)?;
    Ok(result)
}

fn old_lines<'a>(changes: &[Signed<'a>]) -> Vec<&'a str> {
    changes.iter().filter(|(sign, _)| *sign != '+').map(|(_, line)| *line).collect()
}

/// The first line at or after `from` where the hunk matches, and the hunk's lines that matched, which may leave
/// out blank ones at its end.
fn locate<'h, 'a>(
    file: &[&[u8]],
    mut from: usize,
    hunk: &'h Hunk<'a>,
) -> Result<(usize, &'h [Signed<'a>]), String> {
    let mut after_anchor = None;
    for anchor in &hunk.anchors {
        let exact = || lines::find(&file[from..], &[anchor], <[u8]>::trim_ascii).first().copied();
        // If the anchor is not found, perhaps because an earlier hunk passed it, the context lines alone
        // decide.
        after_anchor = exact()
            .or_else(|| file[from..].iter().position(|line| line.contains_str(anchor)))
            .map(|at| from + at + 1);
        from = after_anchor.map_or(from, |after| after - 1);
    }
    // A blank line at the end may only separate this hunk from the next.
    let trimmed = hunk.lines.iter().rposition(|line| *line != (' ', "")).map_or(0, |last| last + 1);
    for changes in [&hunk.lines[..], &hunk.lines[..trimmed]] {
        let old = old_lines(changes);
        if old.is_empty() {
            let place = if hunk.anchors.is_empty() || hunk.at_end { Some(file.len()) } else { after_anchor };
            let anchor_missing =
                || format!("the line after `@@` is not in the file. {}", lines::nearest(file, &hunk.anchors));
            return Ok((place.ok_or_else(anchor_missing)?, changes));
        }
        let from = if hunk.at_end { file.len().saturating_sub(old.len()).max(from) } else { from };
        let keys: [lines::Key; 2] = [<[u8]>::trim_ascii_end, <[u8]>::trim_ascii];
        if let Some(at) =
            keys.into_iter().find_map(|key| lines::find(&file[from..], &old, key).first().copied())
        {
            return Ok((from + at, changes));
        }
    }
    let nearest = lines::nearest(file, &old_lines(&hunk.lines));
    Err(format!("a hunk's lines are not in the file, or the hunks are out of order. {nearest}"))
}
