//! Finds the lessons that match a text, and says which match well enough.
//!
//! The index gives candidates, from a bounded part of each stem's list. They are then scored in full. The numbers
//! here were tuned on the `shop` and `console` queries in `tests/data`, and on no others.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rusqlite::{Connection, OptionalExtension};

use crate::store::Cause;
use crate::words::{is_everyday, stems};
use crate::{Lesson, schema};

/// What is read of a long text: the two ends of this many bytes, and of their stems this many.
const QUERY_BYTES: usize = 4096;
const QUERY_STEMS: usize = 96;
/// The latest lessons that are read for one stem. One that is in more says little.
const LIST: usize = 128;
const CANDIDATES: usize = 32;
/// What a match counts for in the advice, for two stems in a row, and for an everyday word. Elsewhere it is 1.
const ADVICE: f64 = 0.3;
const PAIR: f64 = 0.5;
const EVERYDAY: f64 = 0.2;

pub(crate) struct Found {
    pub lesson: Lesson,
    pub is_relevant: bool,
}

/// Each stem of a lesson, and each pair of them, with what a match on it counts for.
fn weights(lesson: &Lesson) -> HashMap<String, f64> {
    let advice = (&lesson.advice, if lesson.when.is_empty() { 1.0 } else { ADVICE });
    let mut weights = HashMap::new();
    for (text, weight) in
        [advice, (&lesson.when, 1.0)].into_iter().chain(lesson.keywords.iter().map(|word| (word, 1.0)))
    {
        let stems = stems(text);
        weights.extend(pairs(&stems).into_iter().chain(stems).map(|term| (term, weight)));
    }
    weights
}

fn pairs(stems: &[String]) -> Vec<String> {
    stems.array_windows().map(|[first, second]| format!("{first} {second}")).collect()
}

/// What the index holds of a lesson in the scope with this number.
pub(crate) fn indexed(scope: i64, lesson: &Lesson) -> String {
    let own: BTreeSet<_> = [&lesson.when, &lesson.advice]
        .into_iter()
        .chain(&lesson.keywords)
        .flat_map(|text| stems(text))
        .collect();
    own.iter().map(|stem| format!("{scope}x{stem} ")).collect()
}

/// What the index says of some stems.
#[derive(Default)]
struct Survey {
    lessons: f64,
    /// How many lessons have each stem.
    counts: HashMap<String, f64>,
    /// The ids of those that have the most of the rarest.
    candidates: Vec<i64>,
}

impl Survey {
    fn of(store: &Connection, scopes: &[&str], stems: &BTreeSet<&String>) -> Result<Self, Cause> {
        let (mut survey, mut lists) = (Self::default(), BTreeMap::<_, Vec<i64>>::new());
        let mut list = store
            .prepare_cached("SELECT rowid FROM stems WHERE stems MATCH ? ORDER BY rowid DESC LIMIT ?")?;
        for scope in scopes.iter().collect::<BTreeSet<_>>() {
            let mut size = store.prepare_cached("SELECT number, lessons, (SELECT max(id) FROM lessons) FROM scopes WHERE scope = ? AND lessons > 0")?;
            let Some((number, lessons, last)) =
                size.query_row([scope], |row| <(i64, f64, i64)>::try_from(row)).optional()?
            else {
                continue;
            };
            survey.lessons += lessons;
            for &stem in stems {
                let ids: Vec<i64> = list
                    .query_map((format!("\"{number}x{stem}\""), LIST as i64), |row| row.get(0))?
                    .collect::<Result<_, _>>()?;
                // Of a list that was cut, the rest is taken to be as dense.
                let scale = ids.get(LIST - 1).map_or(1.0, |oldest| last as f64 / (last - oldest + 1) as f64);
                *survey.counts.entry(stem.clone()).or_default() += (ids.len() as f64 * scale).min(lessons);
                lists.entry(stem).or_default().extend(ids);
            }
        }
        let mut sums = HashMap::<i64, f64>::new();
        for (stem, ids) in lists {
            let rarity = survey.rarity(stem, survey.counts[stem]);
            ids.into_iter().for_each(|id| *sums.entry(id).or_default() += rarity);
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by(|a, b| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0)));
        survey.candidates = sums.into_iter().take(CANDIDATES).map(|(id, _)| id).collect();
        Ok(survey)
    }

    /// 1 for a term that one lesson has, and less the more have it. Ten unseen lessons steady a small store.
    fn rarity(&self, term: &str, count: f64) -> f64 {
        let all = self.lessons + 10.0;
        ((all / count.max(1.0)).ln() / all.ln()).powi(2) * if is_everyday(term) { EVERYDAY } else { 1.0 }
    }

    fn load(&self, store: &Connection) -> Result<Vec<Lesson>, Cause> {
        let mut query = store.prepare_cached("SELECT * FROM lessons WHERE id = ?")?;
        Ok(self
            .candidates
            .iter()
            .map(|id| query.query_row([id], schema::lesson))
            .collect::<Result<_, _>>()?)
    }
}

/// The lessons in `scopes` that match `text`, best first.
pub(crate) fn rank(store: &Connection, scopes: &[&str], text: &str) -> Result<Vec<Found>, Cause> {
    let mut asked = stems(&bogie_rail::clip(text, QUERY_BYTES));
    asked.drain(
        (QUERY_STEMS / 2).min(asked.len())
            ..asked.len().saturating_sub(QUERY_STEMS / 2).max((QUERY_STEMS / 2).min(asked.len())),
    );
    let (own, pairs) = (BTreeSet::from_iter(&asked), BTreeSet::from_iter(pairs(&asked)));
    let survey = Survey::of(store, scopes, &own)?;
    let lessons: Vec<_> = survey.load(store)?.into_iter().map(|lesson| (weights(&lesson), lesson)).collect();
    let holders =
        |pair: &String| lessons.iter().filter(|(weights, _)| weights.contains_key(pair)).count() as f64;
    let singles =
        own.iter().map(|&stem| (stem, survey.rarity(stem, survey.counts.get(stem).copied().unwrap_or(0.0))));
    let worth: Vec<_> =
        singles.chain(pairs.iter().map(|pair| (pair, PAIR * survey.rarity(pair, holders(pair))))).collect();
    // A long text and a large store each give more chances of a match that means nothing.
    let (length, floor) =
        ((own.len().max(4) as f64).powf(0.35), 0.33 + 0.1 * survey.lessons.clamp(1.0, 200.0).ln());
    let telling: Vec<_> = own.iter().filter(|stem| !is_everyday(stem)).collect();
    let score = |(weights, lesson): (HashMap<String, f64>, Lesson)| {
        let score =
            worth.iter().filter_map(|(term, worth)| Some(weights.get(*term)? * worth)).sum::<f64>() / length;
        // Many lessons on one subject make its words common, and must not hide one another from a task about it.
        let covered = telling.iter().filter(|&&stem| weights.get(*stem) == Some(&1.0)).count();
        // Its record orders lessons, by up to a quarter either way, but lifts none over the floor.
        let record =
            (f64::from(lesson.helped) + 2.0) / (f64::from(lesson.helped) + f64::from(lesson.failed) + 4.0);
        (
            score * (0.75 + record / 2.0),
            Found { lesson, is_relevant: score > floor || (covered >= 2 && covered * 2 >= telling.len()) },
        )
    };
    let mut found: Vec<_> = lessons.into_iter().map(score).collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    Ok(found.into_iter().map(|(_, found)| found).collect())
}
