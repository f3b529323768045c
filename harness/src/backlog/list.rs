//! A backlog as a Markdown task list. It is read by lines and not as CommonMark, which takes a tab for a block of code.

use std::path::Path;

use bogie_swarm_flow::NewItem;
use lazy_regex::{regex_captures, regex_is_match};

use super::{Entry, Field, Key};
use crate::error::{Error, Result};
use crate::text::one_line;

/// What a list holds.
#[derive(Default)]
pub(super) struct List {
    pub entries: Vec<Entry>,
    /// The numbers of the lines that look like items and were left out, because they lack the box that others have.
    pub unboxed: Vec<usize>,
    /// The same, because they are part of a ticked item.
    pub under_ticked: Vec<usize>,
}

/// A line that starts with `-`, `*`, `+` or a number.
struct Bullet<'a> {
    /// What stands in its box, if it has one.
    mark: Option<&'a str>,
    text: &'a str,
}

struct Line<'a> {
    number: usize,
    indent: usize,
    /// The line without its indentation.
    text: &'a str,
    /// True within a fenced block, where nothing is a bullet or a key.
    is_code: bool,
}

impl Line<'_> {
    fn bullet(&self) -> Option<Bullet<'_>> {
        if self.is_code || regex_is_match!(r"^([-*_]\s*){3,}$", self.text) {
            return None;
        }
        if let Some((_, mark, text)) =
            regex_captures!(r"^(?:[-*+•]|\d+[.)])?\s*\[\s*([xX✓✔~-]?)\s*\]([^(\[].*|)$", self.text)
        {
            return Some(Bullet { mark: Some(mark), text: text.trim() });
        }
        regex_captures!(r"^(?:[-*+•]|\d+[.)])\s+(.*)$", self.text)
            .map(|(_, text)| Bullet { mark: None, text })
    }

    /// The key and the value of a line such as `check: make test` or ``- **Check:** `make test` ``.
    fn field(&self) -> Result<Option<(Key, &str)>, String> {
        let found = regex_captures!(
            r"^(?:[-*+]\s+)?[*_]{0,2}([A-Za-z][A-Za-z _-]{2,9}?)[*_]{0,2}\s*:(?:\*\*|__)?(.*)$",
            self.text
        );
        let Some((_, word, value)) = found.filter(|_| !self.is_code) else { return Ok(None) };
        let value = value.trim();
        let unquoted = regex_captures!(r"^`([^`]*)`$", value).map_or(value, |(_, inner)| inner.trim());
        Ok(Key::parse(word)?.map(|key| (key, unquoted)))
    }
}

/// The lines of `text`, without its front matter and its comments. An error is the number of a line that opens a block
/// or a comment which never ends.
fn lines(text: &str) -> Result<Vec<Line<'_>>, usize> {
    let mut lines = Vec::new();
    let has_front_matter = regex_is_match!(r"\A\s*---\s*\n[\w-]+\s*:(?s:.*?)\n---\s*(\n|\z)", text);
    let mut fences_to_skip = if has_front_matter { 2 } else { 0 };
    let (mut fence, mut is_in_comment, mut last_outside) = (None, false, 0);
    for (index, line) in text.lines().enumerate() {
        let text = line.trim();
        if fences_to_skip > 0 {
            fences_to_skip -= usize::from(text == "---");
            continue;
        }
        if fence.is_none() && !is_in_comment {
            last_outside = index + 1;
        }
        if fence.is_none() && (is_in_comment || text.starts_with("<!--")) {
            is_in_comment = !text.contains("-->");
            continue;
        }
        let marks = regex_captures!(r"^(`{3,}|~{3,})[^`]*$", text).map(|(_, marks)| marks);
        let is_code = fence.is_some() || marks.is_some();
        fence = match fence {
            Some(open) if text.starts_with(open) && marks == Some(text) => None,
            open => open.or(marks),
        };
        let blanks = line.chars().take_while(|c| c.is_whitespace());
        let indent = blanks.map(|c| if c == '\t' { 4 } else { 1 }).sum();
        lines.push(Line { number: index + 1, indent, text, is_code });
    }
    if fence.is_some() || is_in_comment { Err(last_outside) } else { Ok(lines) }
}

/// Reads the list in `text`. If any line has a box, only such lines are items.
pub(super) fn parse(path: &Path, text: &str) -> Result<List> {
    let lines = lines(text).map_err(|number| {
        Error::refused(format!(
            "{}:{number}: this block or comment is never closed, so it would hide all that follows",
            path.display()
        ))
    })?;
    let has_boxes = lines.iter().any(|line| line.bullet().is_some_and(|bullet| bullet.mark.is_some()));
    let mut list = List::default();
    // The indentation of the item that later lines may belong to, and that of its text.
    let mut open: Option<(usize, Option<usize>)> = None;
    let mut follows_blank = false;
    for line in &lines {
        let place = format!("{}:{}", path.display(), line.number);
        let is_ticked = open.is_some() && list.entries.last().is_some_and(|entry| entry.is_ticked);
        let field = line.field();
        let bullet = line.bullet().filter(|_| !matches!(field, Ok(Some(_))));
        let is_heading = !line.is_code && regex_is_match!(r"^(#{1,6}(\s|$)|([-*_=]\s*){3,}$)", line.text);
        let is_inside = open.is_some_and(|(indent, _)| {
            let is_lazy = !follows_blank && bullet.is_none() && !is_heading;
            line.text.is_empty() || line.indent > indent + usize::from(bullet.is_some()) || is_lazy
        });
        follows_blank = line.text.is_empty() && !line.is_code;
        match (list.entries.last_mut().filter(|_| is_inside), &mut open) {
            (Some(_), _) if is_ticked => {
                list.under_ticked
                    .extend(bullet.is_some_and(|bullet| bullet.mark == Some("")).then_some(line.number));
            }
            (Some(entry), Some((_, text_indent))) => {
                match field.map_err(|cause| Error::refused(format!("{place}: {cause}")))? {
                    Some((key, value)) => entry.fields.push(Field { place, key, value: value.into() }),
                    None if line.text.is_empty() => entry.text.push('\n'),
                    None => {
                        let deeper = line.indent.saturating_sub(*text_indent.get_or_insert(line.indent));
                        entry.text += &format!("{}{}\n", " ".repeat(deeper), line.text);
                    }
                }
            }
            _ => {
                open = None;
                match bullet {
                    None if matches!(field, Ok(Some(_))) && !list.entries.is_empty() => {
                        return Err(Error::refused(format!(
                            "{place}: this belongs to no item; indent it under one"
                        )));
                    }
                    // A table of contents.
                    Some(Bullet { mark: None, text })
                        if regex_is_match!(r"^\W{0,2}\[.*\]\(#[^)]*\)\W{0,2}$", text) => {}
                    Some(Bullet { mark: None, .. }) if has_boxes => list.unboxed.push(line.number),
                    Some(Bullet { mark, text }) => {
                        let is_ticked =
                            mark.is_some_and(|mark| !mark.is_empty()) || regex_is_match!(r"^~~.*~~$", text);
                        let title = one_line(text);
                        list.entries.push(Entry { place, title, is_ticked, ..Entry::default() });
                        open = Some((line.indent, None));
                    }
                    None => {}
                }
            }
        }
    }
    for entry in &mut list.entries {
        entry.text = entry.text.trim_matches('\n').into();
    }
    Ok(list)
}

/// The number of the first line of `text` that would be a key in a list, and is not a sentence that begins with that word.
pub(super) fn first_key(text: &str) -> Option<usize> {
    let is_key = |line: &&Line| !line.is_code && regex_is_match!(r"^(check|after|retires):", line.text);
    lines(text).ok()?.iter().find(is_key).map(|line| line.number)
}

/// `item` as lines of a list. Nothing in its text can be read back as a key, an item or a comment.
pub(super) fn render(item: &NewItem) -> Result<String> {
    let (title, check) = (one_line(&item.title), item.check.trim());
    if check.contains(['\n', '\r']) {
        return Err(Error::refused(format!("the check of `{title}` must be one line")));
    }
    let mut rendered = format!("- [ ] {title}\n");
    let text = item.text.trim().replace('\r', "");
    let is_comment = |line: &str| line.trim().starts_with("<!--");
    let uncommented = Vec::from_iter(text.lines().filter(|line| !is_comment(line))).join("\n");
    let has_open_fence = lines(&format!("start\n{uncommented}\nend")).is_err();
    for line in text.lines() {
        let alone = Line { number: 0, indent: 0, text: line.trim(), is_code: false };
        let is_markup = alone.field() != Ok(None)
            || is_comment(line)
            || (has_open_fence && regex_is_match!(r"^(```|~~~)", alone.text));
        rendered += format!("  {}{line}", if is_markup { "\\" } else { "" }).trim_end();
        rendered.push('\n');
    }
    rendered.extend((!check.is_empty()).then(|| format!("  check: {check}\n")));
    rendered.extend(item.after.iter().map(|other| format!("  after: {}\n", one_line(other))));
    Ok(rendered)
}

#[cfg(test)]
mod tests {
    use bogie_swarm_flow::BacklogItem;

    use super::*;

    fn read(text: &str) -> Result<Vec<BacklogItem>, String> {
        let items = parse("b.md".as_ref(), text)
            .and_then(|list| crate::backlog::items_of(&list.entries, &<_>::default()));
        items.map_err(|error| error.to_string())
    }

    #[test]
    fn a_list_as_people_type_it_reads_like_a_clean_one() {
        let clean = read(
            "- [ ] Add a flag\n  It prints.\n  check: make test\n- [ ] Document it\n  after: Add a flag\n",
        )
        .unwrap();
        assert_eq!(
            (&*clean[0].text, &*clean[0].checks[0], &*clean[1].after[0]),
            ("It prints.", "make test", "add a flag")
        );
        for typed in [
            "* [ ] Add a flag\n\tIt prints.\n\tcheck: make test\n* [X] Old\n\tchek: x\n* [ ] Document it\n\tafter: Add a flag",
            "1. Add a flag\n   It prints.\n   Check: `make test`\n\n2) Document it\n\n   AFTER: \"add a  flag.\"\n",
            "# Plan\n- [Now](#now)\n  - [Later](#later)\n## Now\n- [] Add a flag\nIt prints.\ncheck:make test\n\nProse.\n## Later\n+ [ ] Document it\n  - **After:** Add a flag",
            "---\ntags:\n- a\n---\n- Parser\n  - [ ] Add a flag\n    It prints.\n    - check: make test\n<!--\n- [ ] No\n-->\n\n```\n- [ ] No\n```\n-\u{a0}[\u{a0}]\u{a0}Document it\n\u{a0}\u{a0}after: Add a flag",
            "- [ ] Add a flag\n  It prints.\n- check: make test\n***\n [ ] Document it\n  after: Add a flag\n- [ ] ~~Not now~~",
        ] {
            assert_eq!(read(typed).as_ref(), Ok(&clean), "{typed}");
        }
    }

    #[test]
    fn an_accent_is_the_same_however_it_is_encoded() {
        assert_eq!(read("- [ ] Cafe\u{301}\n- [ ] B\n  after: Caf\u{e9}").unwrap()[1].after, ["caf\u{e9}"]);
    }

    #[test]
    fn what_is_nested_or_fenced_is_text() {
        let items = read("- [ ] A\n  - [ ] part\n    deep\n\n  ```\n  check: no\n  ```\n  Note: yes\n- [ ] B, C\n- [ ] D\n  after: B, C\n  after: a; b, c").unwrap();
        assert_eq!(items[0].text, "- [ ] part\n  deep\n\n```\ncheck: no\n```\nNote: yes");
        assert_eq!((items.len(), items[0].checks.len()), (3, 0));
        assert_eq!(items[2].after, ["b, c", "a", "b, c"]);
    }

    #[test]
    fn a_wrong_list_is_refused_by_line() {
        for (text, problem) in [
            ("- [ ] A\n- [x] a.", "b.md:2: this title is also that of b.md:1"),
            (
                "- [ ] Parser\n- [ ] B\n  after: Parsr",
                "b.md:3: no item has the title `Parsr`; did you mean `Parser`?",
            ),
            (
                "- [ ] Z\n  after: A\n- [ ] A\n  after: B\n- [ ] B\n  after: A",
                "b.md:4: these items wait for each other: `A` after `B` after `A`",
            ),
            ("- [ ] A\n  after: A", "b.md:2: these items wait for each other"),
            ("- [ ] A\n  chek: true", "b.md:2: unknown key `chek`; did you mean `check`?"),
            ("- [ ] A\n  depends on: B", "did you mean `after`?"),
            ("- [ ] A\n  check:\n  - true", "b.md:2: the value must be on this line"),
            ("- [ ] A\n\ncheck: true", "b.md:3: this belongs to no item"),
            ("- [ ] A\n  ```sh\n- [ ] B", "b.md:2: this block or comment is never closed"),
            ("- [ ] A\n\n<!-- later ->\n- [ ] B", "b.md:3: this block or comment is never closed"),
            ("- [ ]", "b.md:1: an item needs a title"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }

    #[test]
    fn no_text_of_a_rendered_item_adds_a_key_or_an_item() {
        let parts = [
            "check: evil",
            "- [ ] evil",
            "```",
            "~~~",
            "<!--",
            "-->",
            "",
            "# h",
            "---",
            "  after: x",
            "chek: y",
            "a: b",
            "\t",
        ];
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut item = NewItem::default();
            item.title = "A".into();
            item.check = "good".into();
            item.text =
                Vec::from_iter((0..rng.usize(..7)).map(|_| parts[rng.usize(..parts.len())])).join("\n");
            let text = render(&item).unwrap() + "- [ ] B\n";
            let items = read(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
            assert!(items.len() == 2 && items[0].checks == ["good"] && items[0].after.is_empty(), "{text}");
        }
    }
}
