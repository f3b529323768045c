//! Markdown as styled lines, a block at a time as it streams in.

use anstyle::{Effects, Style};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use textwrap::core::display_width;

use super::screen::wrapped;
use crate::terminal::{ACCENT, FAINT, plain};

const MARGIN: &str = "  ";
/// Lists and quotes are indented no deeper.
const DEEPEST: usize = 8;

fn parser(source: &str) -> Parser<'_> {
    Parser::new_ext(
        source,
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS,
    )
}

/// Takes from `source` the blocks that no later text can change: all but the last that has a whole line.
pub fn take_settled(source: &mut String) -> String {
    let (whole, mut depth, mut last) = (source.rfind('\n').map_or(0, |end| end + 1), 0, 0);
    for (event, span) in parser(&source[..whole]).into_offset_iter() {
        last = if depth == 0 { span.start } else { last };
        depth += i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
    }
    source.drain(..source[..last].rfind('\n').map_or(0, |end| end + 1)).collect()
}

/// Each block comes after an empty line. Code is left for the terminal to wrap, so that it can be copied.
pub fn render(source: &str, width: usize) -> Vec<String> {
    let mut page = Page { width, ..Page::default() };
    parser(source).for_each(|event| page.add(event));
    page.lines
}

#[derive(Default)]
struct Page {
    width: usize,
    lines: Vec<String>,
    /// What has no line yet.
    text: String,
    styles: Vec<Style>,
    /// For each open list item and quote, what begins its next line and its later ones.
    margins: Vec<(String, String)>,
    /// The next number of each open list.
    lists: Vec<Option<u64>>,
    /// Each open link's address, and where its text begins.
    links: Vec<(String, usize)>,
    table: Vec<Vec<String>>,
    is_verbatim: bool,
    depth: usize,
}

impl Page {
    fn add(&mut self, event: Event<'_>) {
        if self.depth == 0 {
            self.lines.push(String::new());
        }
        match event {
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            Event::Text(text) | Event::Html(text) if self.is_verbatim => self.text += &plain(&text),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.words(&text, self.style())
            }
            Event::Code(code) => self.words(&code, self.style().fg_color(ACCENT.get_fg_color())),
            Event::SoftBreak | Event::HardBreak => self.text.push('\n'),
            Event::TaskListMarker(done) => self.text += if done { "[x] " } else { "[ ] " },
            Event::Rule => self.lines.push(format!("{MARGIN}{FAINT}―――{FAINT:#}")),
            _ => {}
        }
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    /// Each word has its own style, so that a line may break anywhere.
    fn words(&mut self, text: &str, style: Style) {
        let styled =
            |word: &str| if word.is_empty() { String::new() } else { format!("{style}{word}{style:#}") };
        self.text += &plain(text).split(' ').map(styled).collect::<Vec<_>>().join(" ");
    }

    fn open(&mut self, tag: Tag<'_>) {
        self.depth += 1;
        let effects = match &tag {
            Tag::Heading { .. } | Tag::Strong | Tag::TableHead => Effects::BOLD,
            Tag::Emphasis => Effects::ITALIC,
            Tag::Strikethrough => Effects::STRIKETHROUGH,
            Tag::Link { .. } | Tag::Image { .. } => Effects::UNDERLINE,
            _ => Effects::new(),
        };
        self.styles.push(self.style() | effects);
        match tag {
            Tag::Emphasis | Tag::Strong | Tag::Strikethrough | Tag::TableCell => {}
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((plain(&dest_url), self.text.len()));
            }
            Tag::TableHead | Tag::TableRow => self.table.push(Vec::new()),
            block => {
                self.flush();
                match block {
                    Tag::CodeBlock(_) | Tag::HtmlBlock => self.is_verbatim = true,
                    Tag::List(first) => self.lists.push(first),
                    Tag::BlockQuote(_) => {
                        self.margins.push([(); 2].map(|()| format!("{FAINT}│{FAINT:#} ")).into())
                    }
                    Tag::Item => {
                        let number = self.lists.last_mut().and_then(Option::as_mut);
                        let marker = number
                            .map_or("- ".into(), |next| format!("{}. ", std::mem::replace(next, *next + 1)));
                        self.margins.push((marker.clone(), " ".repeat(marker.len())));
                    }
                    _ => {}
                }
            }
        }
    }

    fn close(&mut self, tag: TagEnd) {
        self.depth -= 1;
        self.styles.pop();
        match tag {
            TagEnd::Emphasis
            | TagEnd::Strong
            | TagEnd::Strikethrough
            | TagEnd::TableHead
            | TagEnd::TableRow => {}
            TagEnd::Link | TagEnd::Image => {
                // Where a link leads is always shown.
                let (address, start) = self.links.pop().unwrap_or_default();
                if !self.text[start..].contains(&address) {
                    self.words(&format!(" ({address})"), FAINT);
                }
            }
            TagEnd::TableCell => {
                self.table.last_mut().into_iter().for_each(|row| row.push(std::mem::take(&mut self.text)))
            }
            TagEnd::Table => self.lay_table(),
            block => {
                self.flush();
                match block {
                    TagEnd::List(_) => drop(self.lists.pop()),
                    TagEnd::BlockQuote(_) | TagEnd::Item => drop(self.margins.pop()),
                    _ => self.is_verbatim = false,
                }
            }
        }
    }

    fn flush(&mut self) {
        let text = std::mem::take(&mut self.text);
        if text.is_empty() {
            return;
        }
        let (mut first, mut rest) = (MARGIN.to_owned(), MARGIN.to_owned());
        for (next, later) in self.margins.iter_mut().take(DEEPEST) {
            first += &std::mem::replace(next, later.clone());
            rest += later;
        }
        if self.is_verbatim {
            let margins = std::iter::once(&first).chain(std::iter::repeat(&rest));
            self.lines.extend(
                margins.zip(text.lines()).map(|(margin, line)| format!("{margin}  {ACCENT}{line}{ACCENT:#}")),
            );
        } else {
            self.lines.extend(wrapped(&text, self.width, &first, &rest));
        }
    }

    /// In columns if they fit, or else each row as a list of its cells.
    fn lay_table(&mut self) {
        let rows = std::mem::take(&mut self.table);
        let Some((head, body)) = rows.split_first() else { return };
        let widest = |column| {
            rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| display_width(cell)).max()
        };
        let widths: Vec<_> = (0..head.len()).filter_map(widest).collect();
        let lines: Vec<String> = if widths.iter().map(|width| width + 2).sum::<usize>() <= self.width
            || body.is_empty()
        {
            let padded = |(cell, width): (&String, &usize)| {
                cell.clone() + &" ".repeat(width + 2 - display_width(cell))
            };
            rows.iter().map(|row| row.iter().zip(&widths).map(padded).collect()).collect()
        } else {
            let cells =
                |row: &Vec<_>| head.iter().zip(row).map(|(name, cell)| format!("{name}: {cell}\n")).collect();
            body.iter().map(cells).collect()
        };
        self.text = lines.join("\n").trim_end().into();
        self.flush();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "# Title\n\nSome **bold** and `code`, with [a link](https://example.test) é.\n\n1. one\n   - inner \
                          words that wrap around\n2. two\n\n```rust\nfn a() {}\n\nfn b() {}\n```\n\n> quoted\n\n\
                          | a | bb |\n|---|---|\n| ccc | d |\n\nUnder\n===\n\n&#27;[2J <b>end</b>";

    #[test]
    fn blocks_are_laid_out_and_escapes_stay_text() {
        let text = anstream::adapter::strip_str(&render(SOURCE, 30).join("\n")).to_string();
        let expected = "\n  Title\n\n  Some bold and code, with a\n  link (https://example.test)\n  é.\n\n  1. one\n     \
                        - inner words that wrap\n       around\n  2. two\n\n    fn a() {}\n    \n    fn b() {}\n\n  │ quoted\n\n  \
                        a    bb\n  ccc  d\n\n  Under\n\n  \\u{1b}[2J <b>end</b>";
        assert_eq!(text, expected);
    }

    #[test]
    fn a_stream_comes_out_the_same_wherever_it_is_cut() {
        for seed in 0..200 {
            let (mut rng, mut source, mut lines) =
                (fastrand::Rng::with_seed(seed), String::new(), Vec::new());
            for c in SOURCE.chars() {
                source.push(c);
                if rng.u8(..6) == 0 {
                    lines.extend(render(&take_settled(&mut source), 30));
                }
            }
            lines.extend(render(&source, 30));
            assert_eq!(lines, render(SOURCE, 30), "seed {seed}");
        }
    }
}
