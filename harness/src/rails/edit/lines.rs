//! Changes lines of a file without touching any byte of the others, such as line endings, tabs, a byte order
//! mark or invalid UTF-8.

use std::collections::{BTreeMap, HashMap};

use bogie_rail::clip;
use bstr::ByteSlice;

const BOM: &[u8] = b"\xef\xbb\xbf";
const SHOWN_LINES: usize = 24;

/// The part of a line that counts when lines are compared.
pub(super) type Key = fn(&[u8]) -> &[u8];

/// The byte order mark, if any, and the rest.
pub(super) fn split_bom(content: &[u8]) -> (&[u8], &[u8]) {
    content.split_at(if content.starts_with(BOM) { BOM.len() } else { 0 })
}

/// The line ending in use at `position`.
pub(super) fn ending_at(content: &[u8], position: usize) -> &'static str {
    let next = content[position..].find_byte(b'\n').map(|offset| position + offset);
    let newline = next.or_else(|| content[..position].rfind_byte(b'\n'));
    if newline.is_some_and(|at| content[..at].ends_with(b"\r")) { "\r\n" } else { "\n" }
}

/// The first two indices at which `wanted` occurs in `lines`, comparing each line by its `key`. Each distinct
/// line is encoded as a word of five bytes, so that a substring search takes linear time however alike the
/// lines are.
pub(super) fn find(lines: &[&[u8]], wanted: &[&str], key: Key) -> Vec<usize> {
    const WORD: usize = 5;
    let ids: HashMap<_, _> = wanted.iter().zip(1u32..).map(|(line, id)| (key(line.as_bytes()), id)).collect();
    let word = |line: &[u8]| {
        let id = ids.get(key(line)).copied().unwrap_or(0);
        [0x80, (id >> 21) as u8 & 0x7f, (id >> 14) as u8 & 0x7f, (id >> 7) as u8 & 0x7f, id as u8 & 0x7f]
    };
    let text: Vec<u8> = lines.iter().flat_map(|line| word(line)).collect();
    let pattern: Vec<u8> = wanted.iter().flat_map(|line| word(line.as_bytes())).collect();
    let mut from = 0;
    let next = || {
        let at = from + text.get(from..)?.find(&pattern)?;
        from = at + WORD;
        Some(at / WORD)
    };
    std::iter::from_fn(next).take(2).collect()
}

fn indent_of(line: &[u8]) -> &str {
    line[..line.find_not_byteset(" \t").unwrap_or(line.len())].to_str().unwrap_or_default()
}

/// How the model's indentation corresponds to the file's.
#[derive(Default)]
pub(super) struct Indents<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Indents<'a> {
    /// Learns the mapping from lines that match except for white space. `None` unless the levels pair one to
    /// one.
    pub fn learn(typed: &[&'a str], real: &[&'a [u8]]) -> Option<Self> {
        let pairs = typed.iter().zip(real).filter(|(typed, _)| !typed.trim().is_empty());
        let mut typed_to_real = BTreeMap::new();
        let mut real_to_typed = BTreeMap::new();
        for (typed, real) in pairs.map(|(typed, real)| (indent_of(typed.as_bytes()), indent_of(real))) {
            if *typed_to_real.entry(typed).or_insert(real) != real
                || *real_to_typed.entry(real).or_insert(typed) != typed
            {
                return None;
            }
        }
        Some(Self(if typed_to_real.iter().all(|(typed, real)| typed == real) {
            BTreeMap::new()
        } else {
            typed_to_real
        }))
    }

    /// `line` with the file's indentation, if that can be told.
    pub fn apply(&self, line: &str) -> Option<String> {
        let (indent, rest) = line.split_at(indent_of(line.as_bytes()).len());
        if self.0.is_empty() || rest.trim().is_empty() {
            return Some(line.into());
        }
        let real = self.0.get(indent).map(|real| (*real).to_owned());
        Some(real.or_else(|| self.as_tabs(indent)).or_else(|| self.shifted(indent))? + rest)
    }

    /// `indent` in tabs, if the model typed each of the file's tabs as the same number of spaces.
    fn as_tabs(&self, indent: &str) -> Option<String> {
        let (typed, real) = self.0.last_key_value()?;
        let tab = " ".repeat(typed.len().checked_div(real.len()).filter(|&width| width > 0)?);
        let fits = self.0.iter().all(|(typed, real)| typed.replace(&tab, "\t") == *real);
        fits.then(|| indent.replace(&tab, "\t"))
    }

    /// `indent` with the outer indentation restored, if the model left out the same amount on every line.
    fn shifted(&self, indent: &str) -> Option<String> {
        let (typed, real) = self.0.first_key_value()?;
        let outer =
            real.strip_suffix(typed).filter(|outer| !outer.contains('\t') || !indent.contains(' '))?;
        let fits = self.0.iter().all(|(typed, real)| real.strip_suffix(typed) == Some(outer));
        fits.then(|| format!("{outer}{indent}"))
    }
}

/// The lines of the file that are most like `wanted`, numbered as `read` numbers them.
pub(super) fn nearest(lines: &[&[u8]], wanted: &[&str]) -> String {
    let start_of =
        |line: &[u8]| line.trim_ascii()[..line.trim_ascii().len().min(120)].to_str_lossy().into_owned();
    let non_blank = wanted.iter().enumerate().take(SHOWN_LINES).filter(|(_, line)| !line.trim().is_empty());
    let non_blank: Vec<_> = non_blank.map(|(offset, line)| (offset, start_of(line.as_bytes()))).collect();
    // Equal lines vote for where the text would start. Similarity is computed only if no line is equal.
    let mut votes = BTreeMap::<usize, usize>::new();
    for (index, line) in lines.iter().enumerate().map(|(index, line)| (index, start_of(line))) {
        for (offset, _) in non_blank.iter().filter(|(_, wanted)| *wanted == line && line.len() > 3) {
            *votes.entry(index.saturating_sub(*offset)).or_default() += line.len();
        }
    }
    if votes.is_empty()
        && let Some((offset, longest)) = non_blank.iter().max_by_key(|(_, line)| line.len())
    {
        for (index, line) in lines.iter().enumerate().take(100_000) {
            let similarity = (strsim::sorensen_dice(longest, &start_of(line)) * 1000.0) as usize;
            votes.insert(index.saturating_sub(*offset), similarity);
        }
    }
    let start = votes
        .into_iter()
        .rev()
        .max_by_key(|(_, score)| *score)
        .map_or(0, |(start, _)| start.saturating_sub(1));
    let shown = lines.iter().zip(1..).skip(start).take(SHOWN_LINES.min(wanted.len() + 2));
    let shown = shown.map(|(line, number)| {
        format!("\n{number}\t{}", clip(line.to_str_lossy().trim_end_matches(['\r', '\n']), 400))
    });
    if lines.is_empty() {
        "The file is empty.".into()
    } else {
        format!("The nearest lines are:{}", shown.collect::<String>())
    }
}
