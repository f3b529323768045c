//! The model-labelled lessons and queries, and how a way of recalling scores on them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use bogie_reflections::{Access, Lesson, Store};
use serde::Deserialize;

/// The repositories whose queries the scoring was tuned on. Figures come from the other three.
pub const TUNED_ON: [&str; 2] = ["shop", "console"];

#[derive(Deserialize)]
struct Written {
    repository: String,
    key: String,
    when: String,
    advice: String,
    keywords: Vec<String>,
}

#[derive(Deserialize)]
pub struct Query {
    pub repository: String,
    pub kind: String,
    pub text: String,
    relevant: Vec<String>,
}

pub struct Labelled {
    /// In the order of their ids.
    pub lessons: Vec<Lesson>,
    keys: Vec<String>,
    pub queries: Vec<Query>,
}

/// For each kind of query, the hits and the number. For `unrelated`, any lesson is a hit.
pub struct Score(pub BTreeMap<String, (f64, f64)>);

impl Labelled {
    pub fn load(file: &Path) -> (Self, Store) {
        let written: Vec<Written> = include_str!("../data/lessons.jsonl")
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        let queries = include_str!("../data/queries.jsonl")
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        let lesson = |written: &Written| {
            let mut lesson = Lesson::new(&written.repository, &written.when, &written.advice);
            lesson.keywords.clone_from(&written.keywords);
            lesson
        };
        let mut store = Store::open(file, Access::Write, Duration::ZERO).unwrap();
        let lessons = store.add(written.iter().map(lesson)).unwrap();
        assert_eq!(store.list(None).unwrap().len(), written.len(), "distinct lessons were merged");
        (Self { lessons, keys: written.into_iter().map(|written| written.key).collect(), queries }, store)
    }

    /// `recall` gives places in `lessons`. A query scores the share of its relevant lessons that are among them.
    pub fn score(&self, mut recall: impl FnMut(&Query) -> Vec<usize>) -> Score {
        let mut kinds = BTreeMap::<String, (f64, f64)>::new();
        for query in self.queries.iter().filter(|query| !TUNED_ON.contains(&&*query.repository)) {
            let found = recall(query);
            let right =
                found.iter().filter(|&&place| query.relevant.contains(&self.keys[place])).count() as f64;
            let hit = if query.relevant.is_empty() {
                f64::from(!found.is_empty())
            } else {
                right / query.relevant.len() as f64
            };
            for kind in
                [&*query.kind].into_iter().chain((!query.relevant.is_empty()).then_some("all related"))
            {
                let (hits, count) = kinds.entry(kind.into()).or_default();
                (*hits, *count) = (*hits + hit, *count + 1.0);
            }
        }
        Score(kinds)
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|(kind, (hits, count))| write!(f, "{kind} {:.2} of {count}; ", hits / count))
    }
}
