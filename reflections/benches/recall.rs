//! How well and how fast lessons are recalled. Run with `cargo bench -p bogie-reflections`.
//!
//! The lessons and queries in `tests/data` were written and labelled by models, before any tuning.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/labelled/mod.rs"]
mod labelled;

use std::time::{Duration, Instant};

use bogie_reflections::{Access, Lesson, Store};
use labelled::{Labelled, Query, TUNED_ON};

const LESSONS: usize = 100_000;

/// SQLite's own BM25 over the same fields, with its Porter stemmer: the best three, each with its score.
fn bm25(data: &Labelled, query: &Query) -> Vec<(usize, f64)> {
    let index = rusqlite::Connection::open_in_memory().unwrap();
    index.execute_batch("CREATE VIRTUAL TABLE t USING fts5 (text, tokenize = porter)").unwrap();
    for (place, lesson) in
        data.lessons.iter().enumerate().filter(|(_, lesson)| lesson.scope == query.repository)
    {
        let text = format!("{} {}", lesson.text(), lesson.keywords.join(" "));
        index.execute("INSERT INTO t (rowid, text) VALUES (?, ?)", (place as i64, text)).unwrap();
    }
    let words: Vec<_> = query
        .text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(|word| format!("\"{word}\""))
        .collect();
    let mut best = index.prepare("SELECT rowid, -rank FROM t WHERE t MATCH ? ORDER BY rank LIMIT 3").unwrap();
    best.query_map([words.join(" OR ")], |row| Ok((row.get::<_, i64>(0)? as usize, row.get(1)?)))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

fn quality(data: &Labelled, store: &mut Store) {
    let tuning = data
        .queries
        .iter()
        .filter(|query| query.kind == "unrelated" && TUNED_ON.contains(&&*query.repository));
    let mut tops: Vec<_> = tuning.map(|query| bm25(data, query).first().map_or(0.0, |best| best.1)).collect();
    tops.sort_by(|a, b| b.total_cmp(a));
    let floor = tops[tops.len() * 8 / 100];
    let places = |lessons: Vec<Lesson>| lessons.iter().take(3).map(|lesson| lesson.id as usize - 1).collect();
    let above = |query: &Query, floor| {
        bm25(data, query).into_iter().filter(|best| best.1 > floor).map(|best| best.0).collect()
    };
    println!(
        "On the queries that were not tuned on: recall at 3, and the unrelated ones that get any lesson"
    );
    println!(
        "recall              {}",
        data.score(|query| places(store.recall(&query.repository, &query.text).unwrap()))
    );
    println!(
        "search (no floor)   {}",
        data.score(|query| places(store.search(&query.repository, &query.text).unwrap()))
    );
    println!("BM25 with a floor   {}", data.score(|query| above(query, floor)));
    println!("BM25                {}", data.score(|query| above(query, f64::MIN)));
}

/// One repository whose lessons are shuffles of the real ones' words, so that each word is as common as there.
fn speed(data: &Labelled, file: &std::path::Path) {
    let texts: Vec<_> = data
        .lessons
        .iter()
        .map(|lesson| format!("{} {}", lesson.text(), lesson.keywords.join(" ")))
        .collect();
    let (words, mut rng) = (
        texts.iter().flat_map(|text| text.split(' ')).filter(|word| word.len() < 20).collect::<Vec<_>>(),
        fastrand::Rng::with_seed(0),
    );
    let mut some = |count| (0..count).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join(" ");
    let (mut store, began) = (Store::open(file, Access::Write, Duration::ZERO).unwrap(), Instant::now());
    for _ in 0..LESSONS / 1000 {
        store.add((0..1000).map(|_| Lesson::new("big", &some(14), &some(30)))).unwrap();
    }
    println!("\n{} lessons added in {:.0} s", store.list(None).unwrap().len(), began.elapsed().as_secs_f64());
    let time = |query: &Query| {
        let began = Instant::now();
        let mut store = Store::open(file, Access::Read, Duration::ZERO).unwrap();
        let scope = store.scope(["big".into()]).unwrap();
        store.recall(&scope, &query.text).unwrap();
        began.elapsed().as_secs_f64() * 1e3
    };
    let mut times: Vec<_> = data.queries.iter().map(time).collect();
    times.sort_by(f64::total_cmp);
    let at = |share: usize| times[(times.len() - 1) * share / 100];
    println!(
        "ms to open and recall: median {:.1}, 99th percentile {:.1}, most {:.1}",
        at(50),
        at(99),
        at(100)
    );
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let (data, mut store) = Labelled::load(&folder.path().join("labelled.db"));
    quality(&data, &mut store);
    speed(&data, &folder.path().join("big.db"));
}
