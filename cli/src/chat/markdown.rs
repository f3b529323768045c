//! Renders Markdown as styled lines, a block at a time as it streams in.

use anstyle::{Effects, Style};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use textwrap::core::display_width;

use super::screen::wrapped;
use crate::render::terminal::{ACCENT, FAINT, sanitize};

const MARGIN: &str = "  ";
/// Lists and quotes are indented by at most this many levels.
const MAX_DEPTH: usize = 8;

/// A streaming block with more bytes or lines than these is printed in parts.
const LONG_BYTES: usize = 700;
const LONG_LINES: usize = 8;

fn parser(source: &str) -> Parser<'_> {
    Parser::new_ext(
        source,
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS,
    )
}

/// Markdown that is still arriving. Its start is removed as soon as later text cannot change it, so that
/// little is ever redrawn.
#[derive(Default)]
pub struct MarkdownStream {
    source: String,
    /// True if `source` begins inside a block whose start has been removed.
    is_inside: bool,
}

impl MarkdownStream {
    pub fn push(&mut self, text: &str) {
        self.source += text;
    }

    fn lines(&self, source: &str, width: usize) -> Vec<String> {
        render(source, width).into_iter().skip(usize::from(self.is_inside)).collect()
    }

    pub fn rest(&self, width: usize) -> Vec<String> {
        self.lines(&self.source, width)
    }

    /// Removes and renders the text that can no longer change: the blocks before the last one that has a
    /// whole line, or, if there are none, the start of a long block.
    pub fn take_settled(&mut self, width: usize) -> Vec<String> {
        let line_of = |at: usize| self.source[..at].rfind('\n').map_or(0, |end| end + 1);
        // The end of the last whole line.
        let whole = line_of(self.source.len());
        let mut depth = 0;
        // The start of the last top-level block, and of the last item, code line or sentence in a block.
        let mut block = 0;
        let mut part = 0;
        // The line that opens a code block, which is repeated when the block is split.
        let mut fence = "";
        for (event, span) in parser(&self.source).into_offset_iter() {
            match &event {
                _ if depth == 0 && span.start >= whole && whole > 0 => break,
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) if depth == 0 => {
                    fence = self.source.split_inclusive('\n').next().unwrap_or_default();
                    block = line_of(span.start);
                }
                _ if depth == 0 => block = line_of(span.start),
                Event::Start(Tag::Item) if depth == 1 => part = line_of(span.start),
                Event::Text(_) if depth == 1 && !fence.is_empty() => {
                    part = line_of(line_of(span.end).saturating_sub(1))
                }
                // Split a paragraph at the start of a sentence, which cannot be parsed as the start of
                // another kind of block.
                Event::Text(_) if depth == 1 => {
                    let sentences = lazy_regex::regex!(r"[.!?] [A-Z]").find_iter(&self.source[span.clone()]);
                    part = sentences.last().map_or(part, |found| span.start + found.end() - 1);
                }
                _ => {}
            }
            depth += i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
        }
        let is_long = self.source.len() > LONG_BYTES || self.source.lines().count() > LONG_LINES;
        let (end, reopening) =
            if block == 0 && is_long && part > fence.len() { (part, fence) } else { (block, "") };
        if end == 0 {
            return Vec::new();
        }
        let lines = self.lines(&self.source[..end], width);
        *self = Self { source: format!("{reopening}{}", &self.source[end..]), is_inside: block == 0 };
        lines
    }
}

/// Renders `source`, with an empty line before each block. Code is left for the terminal to wrap, so that it
/// can be copied.
pub fn render(source: &str, width: usize) -> Vec<String> {
    let mut renderer = MarkdownRenderer { width, ..MarkdownRenderer::default() };
    for event in parser(source) {
        renderer.add(event);
    }
    renderer.lines
}

#[derive(Default)]
struct MarkdownRenderer {
    width: usize,
    lines: Vec<String>,
    /// The text that has not been laid out in `lines` yet.
    text: String,
    styles: Vec<Style>,
    /// For each open list item and quote, the prefix of its next line and the prefix of its later lines.
    margins: Vec<(String, String)>,
    /// The next number of each open list.
    lists: Vec<Option<u64>>,
    /// Each open link's address, and where its text begins.
    links: Vec<(String, usize)>,
    table: Vec<Vec<String>>,
    is_verbatim: bool,
    depth: usize,
}

impl MarkdownRenderer {
    fn add(&mut self, event: Event<'_>) {
        if self.depth == 0 {
            self.lines.push(String::new());
        }
        match event {
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            Event::Text(text) | Event::Html(text) if self.is_verbatim => self.text += &sanitize(&text),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.push_styled(&text, self.style())
            }
            Event::Code(code) => self.push_styled(&code, self.style().fg_color(ACCENT.get_fg_color())),
            Event::SoftBreak | Event::HardBreak => self.text.push('\n'),
            Event::TaskListMarker(done) => self.text += if done { "[x] " } else { "[ ] " },
            Event::Rule => self.lines.push(format!("{MARGIN}{FAINT}―――{FAINT:#}")),
            _ => {}
        }
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    /// Adds `text`, styling each word separately so that a line may break between any two.
    fn push_styled(&mut self, text: &str, style: Style) {
        let styled =
            |word: &str| if word.is_empty() { String::new() } else { format!("{style}{word}{style:#}") };
        self.text += &sanitize(text).split(' ').map(styled).collect::<Vec<_>>().join(" ");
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
                self.links.push((sanitize(&dest_url), self.text.len()));
            }
            Tag::TableHead | Tag::TableRow => self.table.push(Vec::new()),
            block => {
                self.flush();
                match block {
                    Tag::CodeBlock(_) | Tag::HtmlBlock => self.is_verbatim = true,
                    Tag::List(first) => self.lists.push(first),
                    Tag::BlockQuote(_) => {
                        let bar = format!("{FAINT}│{FAINT:#} ");
                        self.margins.push((bar.clone(), bar));
                    }
                    Tag::Item => {
                        let number = self.lists.last_mut().and_then(Option::as_mut);
                        let marker = match number {
                            Some(next) => {
                                let marker = format!("{next}. ");
                                *next += 1;
                                marker
                            }
                            None => "- ".into(),
                        };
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
                // Always show a link's address, unless its text already does.
                let (address, start) = self.links.pop().unwrap_or_default();
                if !self.text[start..].contains(&address) {
                    self.push_styled(&format!(" ({address})"), FAINT);
                }
            }
            TagEnd::TableCell => {
                if let Some(row) = self.table.last_mut() {
                    row.push(std::mem::take(&mut self.text));
                }
            }
            TagEnd::Table => self.lay_out_table(),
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
        let mut first = MARGIN.to_owned();
        let mut rest = MARGIN.to_owned();
        for (next, later) in self.margins.iter_mut().take(MAX_DEPTH) {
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

    /// Lays the table out in columns if they fit, or else each row as a list of its cells.
    fn lay_out_table(&mut self) {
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
        let numbered = |line: fn(usize) -> String| (1..40).map(line).collect::<String>();
        let list = numbered(|at| format!("{at}. item\n   - é\n"));
        let code = numbered(|at| format!("line {at}\n\n"));
        let source = format!("{SOURCE}\n\n{list}\n````\n{code}```\n````\nAfter.\n\n~~~\n{code}");
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut stream = MarkdownStream::default();
            let mut lines = Vec::new();
            for c in source.chars() {
                stream.push(c.encode_utf8(&mut [0; 4]));
                if rng.u8(..6) == 0 {
                    lines.extend(stream.take_settled(30));
                }
            }
            assert!(stream.source.len() < 400);
            lines.extend(stream.rest(30));
            assert_eq!(lines, render(&source, 30), "seed {seed}");
        }
    }

    #[test]
    fn a_long_paragraph_is_given_up_by_sentences_and_loses_no_word() {
        let mut stream = MarkdownStream::default();
        let mut lines = Vec::new();
        let text = "One more **long. Bold** sentence. ".repeat(200);
        for word in text.split_inclusive("sentence.") {
            stream.push(word);
            lines.extend(stream.take_settled(60));
            assert!(stream.source.len() < 800);
        }
        let words =
            |lines: Vec<String>| lines.iter().flat_map(|line| line.split_whitespace()).collect::<String>();
        assert_eq!(words([lines, stream.rest(60)].concat()), words(render(&text, 60)));
    }
}
