//! Reads a backlog from a Markdown task list, a folder of specifications or GitHub's issues, and checks it as a whole.

mod folder;
mod list;
mod reader;

use std::collections::{HashMap, HashSet};

use bogie_rail::{clip, short_hash, suggest};
use bogie_swarm_flow::BacklogItem;
use lazy_regex::regex_replace_all;
use unicode_normalization::UnicodeNormalization;

use crate::error::{Error, Result};
use crate::text::one_line;
pub(crate) use reader::{BacklogReader, Listing};

const MOST_ITEMS: usize = 2000;
const TITLE_CHARACTERS: usize = 1000;
const TEXT_BYTES: usize = 256 << 10;
const CHECK_BYTES: usize = 16 << 10;
const PROBLEMS_NAMED: usize = 20;

/// An item as its file has it.
#[derive(Debug, Default)]
struct Entry {
    /// `FILE:LINE`, for errors.
    place: String,
    title: String,
    /// Another name by which items may refer to it.
    alias: Option<String>,
    text: String,
    is_ticked: bool,
    fields: Vec<Field>,
}

/// One line such as `check: make test`.
#[derive(Debug)]
struct Field {
    place: String,
    key: Key,
    value: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Key {
    Check,
    After,
    Retires,
}

impl Key {
    /// The key that `word` names, if any. A near miss is an error, since its item would silently go unchecked.
    fn parse(word: &str) -> Result<Option<Self>, String> {
        let word = word.trim().to_lowercase();
        let known = [("check", Self::Check), ("after", Self::After), ("retires", Self::Retires)];
        let meant = match &*word {
            "checks" => return Ok(Some(Self::Check)),
            "retire" => return Ok(Some(Self::Retires)),
            "depends" | "depends on" | "depends_on" | "depends-on" | "blocked by" => Some(known[1]),
            _ => known.into_iter().find(|(name, _)| strsim::damerau_levenshtein(name, &word) <= 1),
        };
        match meant {
            Some((name, _)) if name != word => Err(format!("unknown key `{word}`; did you mean `{name}`?")),
            meant => Ok(meant.map(|(_, key)| key)),
        }
    }
}

/// What a title is known by, whatever its letter case, spacing, quotes, links and last full stop.
fn key_of(title: &str) -> String {
    let words = regex_replace_all!(r"\[([^\]]*)\]\([^)]*\)", title, "$1")
        .to_lowercase()
        .replace(['`', '*', '"', '“', '”'], "");
    one_line(&words).trim_end_matches('.').nfc().collect()
}

/// An item with nothing but a task.
fn task_item(key: String, title: String, text: String, checks: Vec<String>) -> BacklogItem {
    let mut item = BacklogItem::default();
    item.version = short_hash(format!("{title}\0{text}\0{}", checks.join("\0")));
    item.key = key;
    item.title = title;
    item.text = text;
    item.checks = checks;
    item
}

/// The items of `entries` that are not ticked. They may also refer to `complete` items that the file no longer has.
fn items_of(entries: &[Entry], complete: &HashSet<String>) -> Result<Vec<BacklogItem>> {
    let mut problems = Vec::new();
    if let Some(entry) = entries.iter().filter(|entry| !entry.is_ticked).nth(MOST_ITEMS) {
        return Err(Error::refused(format!(
            "{}: a backlog may have {MOST_ITEMS} open items at the most",
            entry.place
        )));
    }
    let mut known = HashMap::<String, &Entry>::new();
    for entry in entries {
        match known.insert(key_of(&entry.title), entry) {
            Some(first) if !(first.is_ticked && entry.is_ticked) => {
                problems.push(format!(
                    "{}: this title is also that of {}; give each item its own",
                    entry.place, first.place
                ));
            }
            _ => {}
        }
    }
    for entry in entries {
        if let Some(alias) = &entry.alias {
            known.entry(key_of(alias)).or_insert(entry);
        }
    }
    let find = |name: &str| {
        let key = key_of(name);
        known.get(&key).map(|entry| key_of(&entry.title)).or(complete.contains(&key).then_some(key))
    };
    let mut items = Vec::new();
    let mut edges = HashMap::new();
    for entry in entries.iter().filter(|entry| !entry.is_ticked) {
        let checks =
            entry.fields.iter().filter(|field| field.key == Key::Check).map(|field| field.value.clone());
        let mut item =
            task_item(key_of(&entry.title), entry.title.clone(), entry.text.clone(), checks.collect());
        problems.extend(entry.size_problem().map(|problem| format!("{}: {problem}", entry.place)));
        for Field { place, key, value } in &entry.fields {
            if value.is_empty() || value.len() > CHECK_BYTES {
                problems.push(format!(
                    "{place}: the value must be on this line, and at most {} KiB",
                    CHECK_BYTES >> 10
                ));
                continue;
            } else if *key == Key::Check {
                continue;
            }
            // A title may hold a comma, so the whole is tried first.
            let split = |mark: char| value.split(mark).map(find).collect::<Option<Vec<_>>>();
            match find(value).map(|key| vec![key]).or_else(|| split(';')).or_else(|| split(',')) {
                Some(keys) if *key == Key::Retires => item.retires.extend(keys),
                Some(keys) => {
                    edges.extend(keys.iter().map(|other| ((item.key.clone(), other.clone()), place)));
                    item.after.extend(keys);
                }
                None if problems.len() < PROBLEMS_NAMED => {
                    let hint = suggest(value, entries.iter().map(|entry| &*entry.title));
                    problems.push(format!(
                        "{place}: no item has the title `{}`; {}",
                        clip(value, 200),
                        clip(&hint, 300)
                    ));
                }
                None => {}
            }
        }
        items.push(item);
    }
    if let Some(cycle) = find_cycle(&items) {
        let titles = Vec::from_iter(cycle.iter().map(|item| format!("`{}`", clip(&item.title, 100))));
        let place = edges[&(cycle[0].key.clone(), cycle[1].key.clone())];
        problems.push(format!(
            "{place}: these items wait for each other: {}",
            clip(&titles.join(" after "), 1000)
        ));
    }
    problems.truncate(PROBLEMS_NAMED);
    if problems.is_empty() { Ok(items) } else { Err(Error::Refused(problems.join("\n"))) }
}

impl Entry {
    fn size_problem(&self) -> Option<String> {
        if key_of(&self.title).is_empty() || self.title.chars().count() > TITLE_CHARACTERS {
            return Some(format!("an item needs a title, of {TITLE_CHARACTERS} characters at the most"));
        }
        (self.text.len() > TEXT_BYTES)
            .then(|| format!("an item's text may be {} KiB at the most", TEXT_BYTES >> 10))
    }
}

/// Items of which each comes after the next, and whose last is the first again.
fn find_cycle(items: &[BacklogItem]) -> Option<Vec<&BacklogItem>> {
    let mut left: HashMap<&str, &BacklogItem> = items.iter().map(|item| (&*item.key, item)).collect();
    // A walk along `after` either meets itself, or ends at an item that is in no cycle.
    for first in items {
        let mut walk = Vec::from_iter(left.get(&*first.key).copied());
        while let Some(&last) = walk.last() {
            let Some(&next) = last.after.iter().find_map(|key| left.get(&**key)) else {
                left.remove(&*last.key);
                walk.pop();
                continue;
            };
            let earlier = walk.iter().position(|item| std::ptr::eq(*item, next));
            walk.push(next);
            if let Some(start) = earlier {
                return Some(walk.split_off(start));
            }
        }
    }
    None
}
