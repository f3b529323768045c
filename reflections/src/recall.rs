//! Finds the lessons that may match a text in the index of stems. Only a bounded part of each stem's list is
//! read.

use std::collections::{BTreeSet, HashMap};

use rusqlite::{Connection, OptionalExtension};

use crate::relevance::{IndexCounts, Question, ScoredLesson};
use crate::schema;
use crate::store::Cause;

/// How many of the latest lessons are read for one stem. A stem that is in more lessons says little about them.
const MAX_LESSONS_PER_STEM: usize = 128;
/// How many lessons are scored in full.
const CANDIDATES: usize = 32;

/// The index's entry for a lesson: each distinct stem, prefixed with the number of the lesson's scope.
pub(crate) fn indexed(scope: i64, stemmed: &str) -> String {
    let own: BTreeSet<_> = stemmed.split_ascii_whitespace().collect();
    own.iter().map(|stem| format!("{scope}x{stem} ")).collect()
}

/// For each of `stems`, the ids of the latest lessons in `scopes` that have it; and how many have it in all.
fn look_up(
    store: &Connection,
    scopes: &[&str],
    stems: &[String],
) -> Result<(Vec<Vec<i64>>, IndexCounts), Cause> {
    let mut lists = vec![Vec::new(); stems.len()];
    let mut counts = IndexCounts { lessons: 0.0, holders: vec![0.0; stems.len()] };
    let mut list =
        store.prepare_cached("SELECT rowid FROM stems WHERE stems MATCH ? ORDER BY rowid DESC LIMIT ?")?;
    let mut size = store.prepare_cached(
        "SELECT number, lessons, (SELECT max(id) FROM lessons) FROM scopes WHERE scope = ? AND lessons > 0",
    )?;
    for scope in scopes.iter().collect::<BTreeSet<_>>() {
        let Some((number, lessons, last)) =
            size.query_row([scope], |row| <(i64, f64, i64)>::try_from(row)).optional()?
        else {
            continue;
        };
        counts.lessons += lessons;
        for (place, stem) in stems.iter().enumerate() {
            let ids: Vec<i64> = list
                .query_map((format!("\"{number}x{stem}\""), MAX_LESSONS_PER_STEM as i64), |row| row.get(0))?
                .collect::<Result<_, _>>()?;
            // If the list was cut, assume that the stem is as frequent in the older lessons.
            let scale = ids
                .get(MAX_LESSONS_PER_STEM - 1)
                .map_or(1.0, |oldest| last as f64 / (last - oldest + 1) as f64);
            counts.holders[place] += (ids.len() as f64 * scale).min(lessons);
            lists[place].extend(ids);
        }
    }
    Ok((lists, counts))
}

/// The lessons in `scopes` that match `text`, best first.
pub(crate) fn rank(store: &Connection, scopes: &[&str], text: &str) -> Result<Vec<ScoredLesson>, Cause> {
    let question = Question::new(text);
    let (lists, counts) = look_up(store, scopes, &question.stems)?;
    let mut sums = HashMap::<i64, f64>::with_capacity(lists.iter().map(Vec::len).sum());
    for (stem, ids) in lists.into_iter().enumerate() {
        let worth = question.worth(stem) * counts.rarity(stem);
        for id in ids {
            *sums.entry(id).or_default() += worth;
        }
    }
    let mut sums = Vec::from_iter(sums);
    let better = |a: &(i64, f64), b: &(i64, f64)| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0));
    if sums.len() > CANDIDATES {
        sums.select_nth_unstable_by(CANDIDATES, better);
        sums.truncate(CANDIDATES);
    }
    sums.sort_by(better);
    let mut load = store.prepare_cached("SELECT * FROM lessons WHERE id = ?")?;
    let lessons = sums.iter().map(|(id, _)| load.query_row([id], schema::with_stems));
    Ok(question.judge(lessons.collect::<Result<_, _>>()?, &counts))
}
