//! Long lists are shown a page at a time.

use std::ops::Range;

use maud::{Markup, html};

use crate::serve::components::text::number;

/// A start that asks for the last page, however much the list grows in the meantime.
const PAST_THE_END: usize = 999_999_999;

pub struct Paging {
    range: Range<usize>,
    size: usize,
    count: usize,
}

impl Paging {
    /// The page of `size` items that begins at `from`, in a list of `count`. If `from` is past the end, the
    /// last page.
    pub fn new(count: usize, size: usize, from: usize) -> Self {
        let from = if from < count { from } else { count.saturating_sub(1) / size * size };
        Self { range: from..count.min(from + size), size, count }
    }

    /// The last page of a list that grows. It starts at a multiple of half a page, so that it seldom moves
    /// under the reader.
    pub fn latest(count: usize, size: usize) -> Self {
        let stride = size / 2;
        Self { range: count.saturating_sub(size).div_ceil(stride) * stride..count, size, count }
    }

    /// The end of a list that grows, from an item that the reader may be looking at. It has at most `most` items.
    pub fn kept(count: usize, size: usize, from: usize, most: usize) -> Self {
        Self { range: from.min(count)..count.min(from.saturating_add(most)), size, count }
    }

    pub fn start(&self) -> usize {
        self.range.start
    }

    pub fn of<'a, T>(&self, items: &'a [T]) -> &'a [T] {
        &items[self.range.clone()]
    }

    pub fn is_last(&self) -> bool {
        self.range.end == self.count
    }

    /// Draws links to the other pages, if there are any. `link` must end in `?` or `&`, because `from=N` is
    /// appended to it.
    pub fn links(&self, link: &str) -> Markup {
        let Self { range: Range { start, end }, size, count } = *self;
        let to = |words: &str, key: Option<&str>, from: usize, exists: bool| {
            html! { a.button href=[exists.then(|| format!("{link}from={from}"))] data-key=[key] { (words) } }
        };
        html! {
            @if end - start < count {
                .paging {
                    (to("First", None, 0, start > 0))
                    (to("Previous", Some("["), start.saturating_sub(size), start > 0))
                    span { (number(start + 1)) "–" (number(end)) " of " (number(count)) }
                    (to("Next", Some("]"), end, end < count))
                    (to("Last", None, PAST_THE_END, end < count))
                }
            }
        }
    }
}
