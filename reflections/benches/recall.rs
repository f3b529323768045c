//! How well and how fast lessons are recalled. Run with `cargo bench -p bogie-reflections`.
//!
//! The lessons and queries in `tests/data` were written and labelled by models. To tune, add `-- tuning`, which
//! leaves the held-out queries unread.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/labelled/mod.rs"]
mod labelled;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use bogie_reflections::{Access, Lesson, Store};
use labelled::{Labelled, Query, Written, places};

const LESSONS: usize = 100_000;
const KINDS: [&str; 5] = ["related", "task", "paraphrase", "failure", "unrelated"];

/// SQLite's own BM25 over the same fields, with its Porter stemmer: the best three, each with its score
/// over the root of the query's length, so that one floor suits all queries.
fn bm25(data: &Labelled, query: &Query) -> Vec<(usize, f64)> {
    let index = rusqlite::Connection::open_in_memory().unwrap();
    index.execute_batch("CREATE VIRTUAL TABLE t USING fts5 (text, tokenize = porter)").unwrap();
    for (place, lesson) in data.written.iter().enumerate().filter(|(_, it)| it.repository == query.repository)
    {
        let lesson = lesson.whole();
        let text = [vec![lesson.text()], lesson.keywords, lesson.examples].concat().join(" ");
        index.execute("INSERT INTO t (rowid, text) VALUES (?, ?)", (place as i64, text)).unwrap();
    }
    let words: Vec<_> = query
        .text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(|word| format!("\"{word}\""))
        .collect();
    let mut best = index.prepare("SELECT rowid, -rank FROM t WHERE t MATCH ? ORDER BY rank LIMIT 3").unwrap();
    let length = (words.len() as f64).sqrt();
    best.query_map([words.join(" OR ")], |row| {
        Ok((row.get::<_, i64>(0)? as usize, row.get::<_, f64>(1)? / length))
    })
    .unwrap()
    .map(Result::unwrap)
    .collect()
}

/// The score that 6% of the unrelated tuning queries pass, which is what Bogie's floor was set for.
fn bm25_floor() -> f64 {
    let data = Labelled::load("tuning");
    let unrelated = data.queries.iter().filter(|query| query.kind == "unrelated");
    let mut tops: Vec<_> =
        unrelated.map(|query| bm25(&data, query).first().map_or(0.0, |best| best.1)).collect();
    tops.sort_by(|a, b| b.total_cmp(a));
    tops[tops.len() * 6 / 100]
}

fn row(name: &str, score: BTreeMap<&str, f64>) {
    println!("{name:28}{}", KINDS.map(|kind| format!("{:12.3}", score[kind])).concat());
}

fn quality(data: &Labelled, folder: &Path) {
    println!("{:28}{}", "recall at 3", KINDS.map(|kind| format!("{kind:>12}")).concat());
    let recall = |name, form: &dyn Fn(&Written) -> Lesson, scope: Option<&str>| {
        let mut store = data.store(&folder.join(name), form);
        row(
            name,
            data.score(|query| {
                places(store.recall(scope.unwrap_or(&query.repository), &query.text).unwrap())
            }),
        );
        store
    };
    let mut store = recall("recall", &Written::whole, None);
    let (floor, above) = (bm25_floor(), |query: &Query, floor| {
        bm25(data, query).into_iter().filter(|best| best.1 > floor).map(|best| best.0).collect()
    });
    row("BM25 with a floor", data.score(|query| above(query, floor)));
    row(
        "search (no floor)",
        data.score(|query| places(store.search(&query.repository, &query.text).unwrap())),
    );
    row("BM25", data.score(|query| above(query, f64::MIN)));
    let changed = |change: fn(&mut Lesson)| {
        move |written: &Written| {
            let mut lesson = written.whole();
            change(&mut lesson);
            lesson
        }
    };
    recall("recall, all in one scope", &changed(|lesson| lesson.scope = "all".into()), Some("all"));
    let fewer = changed(|lesson| lesson.examples = lesson.examples.iter().step_by(2).cloned().collect());
    recall("recall, half the examples", &fewer, None);
    recall("recall, no examples", &Written::bare, None);
}

/// One repository with the labelled lessons spread evenly among shuffles of their words, so that each word is as
/// common as in them.
fn speed(data: &Labelled, file: &Path) {
    let lessons = data.written.iter().map(Written::whole);
    let texts: Vec<_> = lessons.flat_map(|it| [vec![it.text()], it.keywords, it.examples].concat()).collect();
    let words: Vec<_> =
        texts.iter().flat_map(|text| text.split(' ')).filter(|word| word.len() < 20).collect();
    let mut rng = fastrand::Rng::with_seed(0);
    let mut some = |count| (0..count).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join(" ");
    let apart = LESSONS / data.written.len();
    let labelled = |place: usize| place.is_multiple_of(apart).then_some(place / apart);
    let mut lesson = |place| {
        if let Some(written) = labelled(place).and_then(|place| data.written.get(place)) {
            let mut lesson = written.whole();
            lesson.scope = "big".into();
            return lesson;
        }
        let mut lesson = Lesson::new("big", &some(14), &some(30));
        (lesson.examples, lesson.keywords) = ([10; 16].map(&mut some).into(), [1; 35].map(&mut some).into());
        lesson
    };
    let (mut store, began) = (Store::open(file, Access::Write, Duration::ZERO).unwrap(), Instant::now());
    let thousand = |first| store.add((first..first + 1000).map(&mut lesson)).unwrap();
    let last = (0..LESSONS).step_by(1000).flat_map(thousand).last().unwrap();
    let megabytes = file.metadata().unwrap().len() / 1_000_000;
    println!("\n{} lessons added in {:.0} s, {megabytes} MB", last.id, began.elapsed().as_secs_f64());
    let found = |query: &Query| {
        let found = places(store.recall("big", &query.text).unwrap());
        found.into_iter().map(|place| labelled(place).unwrap_or(usize::MAX)).collect()
    };
    row("recall, among them", data.score(found));
    let time = |text: &str| {
        let began = Instant::now();
        let mut store = Store::open(file, Access::Read, Duration::ZERO).unwrap();
        let scope = store.scope(["big".into()]).unwrap();
        store.recall(&scope, text).unwrap();
        began.elapsed().as_secs_f64() * 1e3
    };
    let queries: Vec<_> = data.queries.iter().map(|query| query.text.clone()).collect();
    let long = queries.chunks(20).map(|some| some.join(" ")).collect();
    for (name, texts) in [("the queries", queries), ("twenty of them as one", long)] {
        let mut times: Vec<_> = texts.iter().map(|text| time(text)).collect();
        times.sort_by(f64::total_cmp);
        let [median, high, most] = [50, 99, 100].map(|share| times[(times.len() - 1) * share / 100]);
        println!(
            "ms to open and recall, {name}: median {median:.1}, 99th percentile {high:.1}, most {most:.1}"
        );
    }
}

fn main() {
    let set = if std::env::args().any(|argument| argument == "tuning") { "tuning" } else { "held-out" };
    let (data, folder) = (Labelled::load(set), tempfile::tempdir().unwrap());
    println!("{set}: {} lessons, {} queries", data.written.len(), data.queries.len());
    quality(&data, folder.path());
    speed(&data, &folder.path().join("big.db"));
}
