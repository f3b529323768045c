//! The model-labelled lessons and queries, and how a way of recalling scores on them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use bogie_reflections::{Access, Lesson, Store};
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Deserialize)]
pub struct Written {
    pub repository: String,
    key: String,
    when: String,
    advice: String,
    keywords: Vec<String>,
    /// These two are a second pass, by a model that saw no query.
    examples: Vec<String>,
    words: String,
}

#[derive(Deserialize)]
pub struct Query {
    pub repository: String,
    pub kind: String,
    pub text: String,
    relevant: Vec<String>,
}

pub struct Labelled {
    pub written: Vec<Written>,
    pub queries: Vec<Query>,
}

impl Written {
    /// As a person might add it.
    pub fn bare(&self) -> Lesson {
        let mut lesson = Lesson::new(&self.repository, &self.when, &self.advice);
        lesson.keywords.clone_from(&self.keywords);
        lesson
    }

    /// With all that a reflection is asked for.
    pub fn whole(&self) -> Lesson {
        let mut lesson = self.bare();
        lesson.keywords.extend(self.words.split(' ').map(Into::into));
        lesson.examples.clone_from(&self.examples);
        lesson
    }
}

fn lines<T: DeserializeOwned>(set: &str, file: &str) -> Vec<T> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(set).join(file);
    std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The places of the best three of `lessons` among those that their store was made from.
pub fn places(lessons: Vec<Lesson>) -> Vec<usize> {
    lessons.iter().take(3).map(|lesson| lesson.id as usize - 1).collect()
}

impl Labelled {
    /// `tuning` or `held-out`.
    pub fn load(set: &str) -> Self {
        Self { written: lines(set, "lessons.jsonl"), queries: lines(set, "queries.jsonl") }
    }

    /// A new store in `file`, with each lesson in this `form`.
    pub fn store(&self, file: &Path, form: impl Fn(&Written) -> Lesson) -> Store {
        let mut store = Store::open(file, Access::Write, Duration::ZERO).unwrap();
        store.add(self.written.iter().map(form)).unwrap();
        assert_eq!(store.list(None).unwrap().len(), self.written.len(), "distinct lessons were merged");
        store
    }

    /// The mean score of each kind of query, and of all `related` ones. `recall` gives places in `written`. A
    /// query scores the share of its relevant lessons that are among them, or if `unrelated`, 1 for any lesson.
    pub fn score(&self, mut recall: impl FnMut(&Query) -> Vec<usize>) -> BTreeMap<&str, f64> {
        let mut kinds = BTreeMap::<_, Vec<f64>>::new();
        for query in &self.queries {
            let found = recall(query);
            if query.relevant.is_empty() {
                kinds.entry("unrelated").or_default().push(f64::from(!found.is_empty()));
                continue;
            }
            let found = found.iter().filter_map(|&place| self.written.get(place));
            let right = found.filter(|lesson| query.relevant.contains(&lesson.key));
            let share = right.count() as f64 / query.relevant.len() as f64;
            [&*query.kind, "related"].into_iter().for_each(|kind| kinds.entry(kind).or_default().push(share));
        }
        kinds.into_iter().map(|(kind, all)| (kind, all.iter().sum::<f64>() / all.len() as f64)).collect()
    }
}
