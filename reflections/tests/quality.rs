//! Recall keeps to its targets on the model-labelled queries.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod labelled;

use labelled::{Labelled, Written, places};

#[test]
fn most_related_tasks_get_their_lesson_and_few_others_get_any() {
    for set in ["tuning", "held-out"] {
        let (data, folder) = (Labelled::load(set), tempfile::tempdir().unwrap());
        let mut store = data.store(&folder.path().join("store"), Written::whole);
        let score = data.score(|query| places(store.recall(&query.repository, &query.text).unwrap()));
        assert!(score["related"] >= 0.85 && score["unrelated"] <= 0.10, "{set}: {score:?}");
    }
}
