//! Renders a model's Markdown safely: HTML in it stays text, no image is loaded, and links lead only to the
//! web.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Alignment, CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::text::{clipped, sanitize};

pub fn markdown(text: &str) -> Markup {
    let text = clipped(text);
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    let is_web = |url: &str| ["https://", "http://"].iter().any(|scheme| url.starts_with(scheme));
    // For each open link, its address if that is to be shown as text instead of linked.
    let mut links = Vec::new();
    let events = Parser::new_ext(&text, options).map(|event| match event {
        // Sanitize again after parsing, because an HTML entity can spell a control character.
        Event::Html(text) | Event::InlineHtml(text) | Event::Text(text) => {
            Event::Text(sanitize(&text).into())
        }
        // Drop a fence's language, which would become a CSS class.
        Event::Start(Tag::HtmlBlock | Tag::CodeBlock(_)) => {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented))
        }
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
        Event::Start(Tag::Link { dest_url: url, .. } | Tag::Image { dest_url: url, .. }) => {
            let opening = html! { a href=(url) rel="noreferrer" target="_blank" {} }.into_string();
            links.push((!is_web(&url)).then(|| sanitize(&url)));
            Event::InlineHtml(if is_web(&url) { opening.replace("</a>", "") } else { String::new() }.into())
        }
        Event::End(TagEnd::Link | TagEnd::Image) => match links.pop().flatten() {
            Some(address) => Event::Text(format!(" ({address})").into()),
            None => Event::InlineHtml("</a>".into()),
        },
        // Alignment would need inline styles, which the page's policy forbids.
        Event::Start(Tag::Table(columns)) => Event::Start(Tag::Table(vec![Alignment::None; columns.len()])),
        // The model's headings become paragraphs, to keep them out of the page's outline.
        Event::Start(Tag::Heading { level, .. }) => Event::Html(heading(level).into()),
        Event::End(TagEnd::Heading(_)) => Event::Html("</p>".into()),
        Event::SoftBreak => Event::HardBreak,
        other => other,
    });
    let mut rendered = String::new();
    pulldown_cmark::html::push_html(&mut rendered, events);
    html! { .prose { (PreEscaped(rendered)) } }
}

fn heading(level: HeadingLevel) -> &'static str {
    if level <= HeadingLevel::H2 { "<p class=\"heading major\">" } else { "<p class=\"heading\">" }
}
