//! Finds the `@path` imports in a file of instructions, and takes out its comments.

use std::ops::Range;

use lazy_regex::{regex, regex_is_match, regex_replace_all};
use pulldown_cmark::{Event, Parser, Tag};

/// A path that stands after an `@`.
pub(super) struct Import {
    pub path: String,
    pub line: usize,
}

impl Import {
    /// Whether it is clearly meant as a file, unlike `@someone` or `@types/node`.
    pub fn names_a_file(&self) -> bool {
        regex_is_match!(r"(?i)^(\.\.?|~)/|\.(md|mdx|markdown|txt)$", &self.path)
    }
}

/// `text` without the HTML comments that stand on lines of their own, and the imports outside its code and comments.
pub(super) fn read(text: &str) -> (String, Vec<Import>) {
    let mut skipped = Vec::<Range<usize>>::new();
    let mut kept = String::new();
    let mut copied = 0;
    for (event, range) in Parser::new(text).into_offset_iter() {
        match event {
            Event::Code(_) | Event::InlineHtml(_) | Event::Start(Tag::CodeBlock(_)) => skipped.push(range),
            Event::Start(Tag::HtmlBlock) if text[range.clone()].trim_start().starts_with("<!--") => {
                kept += &text[copied..range.start];
                kept += regex_replace_all!(r"(?s)<!--.*?-->", &text[range.clone()], "").trim_start();
                copied = range.end;
                skipped.push(range);
            }
            _ => {}
        }
    }
    kept += &text[copied..];

    let mut imports = Vec::new();
    let (mut line, mut counted) = (1, 0);
    for found in regex!(r"(?:^|[\s(*])@((?:\\ |[^\s`*#])+)").captures_iter(text).filter_map(|all| all.get(1))
    {
        let next = skipped.partition_point(|range| range.end <= found.start());
        if skipped.get(next).is_none_or(|range| !range.contains(&found.start())) {
            line += text[counted..found.start()].matches('\n').count();
            counted = found.start();
            let path = found.as_str().trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '"', '\'']);
            imports.push(Import { path: path.replace("\\ ", " "), line });
        }
    }
    imports.retain(|import| !import.path.is_empty());
    (kept, imports)
}

#[cfg(test)]
mod tests {
    #[test]
    fn imports_are_found_in_prose_alone() {
        let text =
            "See @docs/a_b.md, (@c\\ d.md#top).\n\n`@no` me@no.md\n```\n@no\n```\n<!-- @no -->\n- @~/e.md\n";
        let (kept, imports) = super::read(text);
        let found = Vec::from_iter(imports.iter().map(|import| (&*import.path, import.line)));
        assert_eq!(found, [("docs/a_b.md", 1), ("c d.md", 1), ("~/e.md", 8)]);
        assert_eq!(kept, text.replace("<!-- @no -->\n", ""));
    }
}
