//! The secret values of env files, and the search for them in text.

use std::collections::BTreeMap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, Input, MatchKind};

/// This much of the start of a longer value counts as the value, because tools cut long lines.
const HEAD_BYTES: usize = 24;

/// A set of values that can be searched for.
#[derive(Default)]
pub(super) struct Values {
    /// Each value, and the name of its variable.
    pub names: BTreeMap<String, String>,
    heads: Option<AhoCorasick>,
    /// The same heads as JSON spells them.
    heads_in_json: Option<AhoCorasick>,
}

/// A value, or the start of one, in a text.
pub(super) struct FoundValue<'a> {
    pub place: Range<usize>,
    pub name: &'a str,
    pub is_whole: bool,
}

impl Values {
    pub fn new(names: BTreeMap<String, String>) -> Self {
        let heads = names.keys().map(|value| &value[..value.floor_char_boundary(HEAD_BYTES)]);
        Self { heads: searcher(heads.clone()), heads_in_json: searcher(heads.map(in_json)), names }
    }

    /// The values in `bytes`, in order and not overlapping.
    pub fn find<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = FoundValue<'a>> {
        let mut from = 0;
        std::iter::from_fn(move || {
            let head = self.heads.as_ref()?.find(Input::new(bytes).range(from..))?.range();
            let text = &bytes[head.start..];
            let head_text = std::str::from_utf8(&bytes[head.clone()]).ok()?;
            let candidates = self.names.range(head_text.to_owned()..);
            let matches =
                candidates.take_while(|(value, _)| value.starts_with(head_text)).map(|(value, name)| {
                    let shared = value.bytes().zip(text).take_while(|(one, other)| one == *other).count();
                    let place = head.start..head.start + value.floor_char_boundary(shared);
                    FoundValue { place, name, is_whole: shared == value.len() }
                });
            let long_enough = matches.filter(|found| found.is_whole || found.place.len() + 4 > HEAD_BYTES);
            let found = long_enough.max_by_key(|found| (found.place.end, found.is_whole))?;
            from = found.place.end;
            Some(found)
        })
    }

    /// Whether a string in `json` may hold a value.
    pub fn may_be_in_json(&self, json: &[u8]) -> bool {
        self.heads_in_json.as_ref().is_some_and(|heads| heads.is_match(json))
    }

    /// Where a value starts that more bytes could finish, or else the length of `bytes`.
    pub fn unfinished_from(&self, bytes: &[u8]) -> usize {
        self.names.keys().map(|value| super::unfinished_from(bytes, value)).min().unwrap_or(bytes.len())
    }
}

fn searcher(patterns: impl ExactSizeIterator<Item = impl AsRef<[u8]>>) -> Option<AhoCorasick> {
    if patterns.len() == 0 {
        return None;
    }
    AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(patterns).ok()
}

/// `text` as it is spelled inside a JSON string.
pub(super) fn in_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}
