//! How well a lesson matches a text, and how well it must match to be shown unasked.
//!
//! The numbers here were fitted to `tests/data/tuning`, and to nothing in `tests/data/held-out`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::Lesson;
use crate::words::{is_everyday, stems};

/// A long text is clipped to this many bytes, taken from its two ends.
const TEXT_BYTES: usize = 4096;
/// The most stems that are used of a text, half from each end.
const TEXT_STEMS: usize = 64;
/// The weight of a match in a lesson's advice. A match in its other texts weighs 1.
const ADVICE_WEIGHT: f64 = 0.3;
/// The weight of a match on two stems in a row.
const PAIR_WEIGHT: f64 = 0.6;
/// The weight of a match on an everyday word.
const EVERYDAY_WEIGHT: f64 = 0.6;
/// The share of a stem's worth that it keeps however many lessons have it.
const LEAST_WORTH: f64 = 0.68;

/// The text for which lessons are sought: a task, or the output of a failure.
pub(crate) struct Question {
    /// The distinct stems, sorted. Other code refers to a stem by its index here.
    pub stems: Vec<String>,
    /// The weight of each stem. The parts of one path or name weigh less than as many separate words.
    weights: Vec<f64>,
    pairs: BTreeSet<(usize, usize)>,
}

/// What one lesson has in common with a question.
#[derive(Default)]
struct Overlap {
    /// What a match on each of the question's stems counts for, or 0.
    weights: Vec<f64>,
    pairs: BTreeSet<(usize, usize)>,
    /// Whether the lesson's situation, or one of its examples, says most of what the question says.
    restates: bool,
    /// How many distinct stems the lesson has.
    size: usize,
}

/// What the index knows of the lessons that are searched.
pub(crate) struct IndexCounts {
    pub lessons: f64,
    /// How many of them have each of the question's stems.
    pub holders: Vec<f64>,
}

/// A lesson, and how it does on a question.
pub(crate) struct ScoredLesson {
    pub lesson: Lesson,
    pub is_relevant: bool,
    rank: f64,
}

impl IndexCounts {
    /// 1 for a stem that one lesson has, and less the more have it. Ten is added to the number of lessons, to
    /// keep the measure stable in a small store.
    pub fn rarity(&self, stem: usize) -> f64 {
        let all = self.lessons + 10.0;
        ((all / self.holders[stem].max(1.0)).ln() / all.ln()).powi(2)
    }

    /// The score that a lesson with this many `stems` must beat to be relevant. It rises with the lesson's
    /// stems and the store's lessons, since both give more chances of an accidental match.
    fn floor(&self, stems: usize) -> f64 {
        0.433 * (stems.max(30) as f64).ln() + 0.068 * self.lessons.clamp(1.0, 200.0).ln() - 1.097
    }
}

impl Question {
    pub fn new(text: &str) -> Self {
        let weighed = |word| {
            let stems = stems(word);
            let weight = (stems.len() as f64).sqrt().recip();
            stems.into_iter().map(move |stem| (stem, weight))
        };
        let text = bogie_rail::clip(text, TEXT_BYTES);
        let mut rest = text.split_whitespace().flat_map(weighed);
        let mut all: Vec<_> = rest.by_ref().take(TEXT_STEMS / 2).collect();
        let end: Vec<_> = rest.rev().take(TEXT_STEMS / 2).collect();
        all.extend(end.into_iter().rev());
        let mut weights = BTreeMap::<String, f64>::new();
        for (stem, weight) in &all {
            weights.entry(stem.clone()).and_modify(|most| *most = most.max(*weight)).or_insert(*weight);
        }
        let (stems, weights): (Vec<_>, _) = weights.into_iter().unzip();
        let places: Vec<_> = all.iter().filter_map(|(stem, _)| stems.binary_search(stem).ok()).collect();
        Self { pairs: places.array_windows().map(|&pair| pair.into()).collect(), stems, weights }
    }

    /// What a match on this stem counts for, whatever the store holds.
    pub fn worth(&self, stem: usize) -> f64 {
        self.weights[stem] * if is_everyday(&self.stems[stem]) { EVERYDAY_WEIGHT } else { 1.0 }
    }

    /// Scores `lessons` and sorts them, best first. Each comes with its [`stemmed`](crate::words::stemmed)
    /// texts.
    pub fn judge(&self, lessons: Vec<(Lesson, String)>, counts: &IndexCounts) -> Vec<ScoredLesson> {
        let worth: Vec<_> = (0..self.stems.len()).map(|stem| self.worth(stem)).collect();
        let places = self.stems.iter().map(String::as_str).zip(0..).collect();
        let overlaps: Vec<_> =
            lessons.iter().map(|(lesson, stemmed)| self.overlap(lesson, stemmed, &worth, &places)).collect();
        let length = self.weights.iter().sum::<f64>().max(4.0).sqrt();
        let single = |(stem, weight): (usize, &f64)| {
            weight * worth[stem] * (LEAST_WORTH + (1.0 - LEAST_WORTH) * counts.rarity(stem))
        };
        let pair = |pair: &(usize, usize)| {
            let holders = overlaps.iter().filter(|overlap| overlap.pairs.contains(pair)).count();
            PAIR_WEIGHT * self.weights[pair.0].min(self.weights[pair.1]) / holders as f64
        };
        let judged = |((lesson, _), overlap): ((Lesson, _), &Overlap)| {
            let sum = overlap.weights.iter().enumerate().map(single).chain(overlap.pairs.iter().map(pair));
            let score = sum.sum::<f64>() / length / counts.floor(overlap.size);
            // A lesson's successes and failures change its rank by up to a quarter either way, but not whether
            // it is relevant.
            let helped = f64::from(lesson.helped);
            let failed = f64::from(lesson.failed);
            let rank = score * (0.75 + (helped + 2.0) / (helped + failed + 4.0) / 2.0);
            ScoredLesson { lesson, is_relevant: score > 1.0 || overlap.restates, rank }
        };
        let mut found: Vec<_> = lessons.into_iter().zip(&overlaps).map(judged).collect();
        found.sort_by(|a, b| b.rank.total_cmp(&a.rank));
        found
    }

    fn overlap(
        &self,
        lesson: &Lesson,
        stemmed: &str,
        worth: &[f64],
        places: &HashMap<&str, usize>,
    ) -> Overlap {
        let size = stemmed.split_ascii_whitespace().collect::<HashSet<_>>().len();
        let mut overlap = Overlap { weights: vec![0.0; worth.len()], size, ..Overlap::default() };
        let most_of_it = 0.6 * worth.iter().sum::<f64>();
        for (line, text) in stemmed.lines().enumerate() {
            let weight = if line == 0 && !lesson.when.is_empty() { ADVICE_WEIGHT } else { 1.0 };
            let own: Vec<_> = text.split(' ').map(|stem| places.get(stem).copied()).collect();
            let pairs = own.array_windows().filter_map(|&[first, second]| first.zip(second));
            overlap.pairs.extend(pairs.filter(|pair| self.pairs.contains(pair)));
            let shared: BTreeSet<_> = own.into_iter().flatten().collect();
            for &stem in &shared {
                overlap.weights[stem] = overlap.weights[stem].max(weight);
            }
            // The lines after the advice and the situation must share two uncommon stems, because among many
            // examples, some will hold any one word beside "fix" or "code".
            let min_uncommon = if line < 2 { 1 } else { 2 };
            // A restatement counts as relevant, because a task of a few words cannot reach the floor, least of
            // all if many lessons are on its subject.
            overlap.restates |= weight == 1.0
                && shared.len() >= 2
                && shared.iter().map(|&stem| worth[stem]).sum::<f64>() > most_of_it
                && shared.iter().filter(|&&stem| !is_everyday(&self.stems[stem])).count() >= min_uncommon;
        }
        overlap
    }
}
