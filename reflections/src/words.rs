//! From any text to the stems that lessons are found by. A stem is letters and digits alone, so no text can be
//! read as a query's syntax.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};

const LONGEST: usize = 40;
const GRAMMAR: &str = "me my we our you your it its they them their what which who this that these those am is are was \
    were be been being have has had do does did an the and but if or because as until while of at by for with about \
    against between into through during before after above below to from up down in out on off over under again \
    further then once here there when where why how all any both each few more most other some such no nor not only \
    own same so than too very can will just don should now please would could also";
/// Words that most tasks could hold, whatever they are about. A small store cannot learn that from its own counts.
const EVERYDAY: &str = "add new make use fix change get set need want try show see find work run write create update \
    remove give take put keep let go come look like one two first last next every still never always instead without \
    already yet something thing way time file code line error fail failure problem issue bug wrong right user sure \
    currently since rather project repository repo task exit";

static DROPPED: LazyLock<HashSet<&str>> = LazyLock::new(|| GRAMMAR.split(' ').collect());
static WEAK: LazyLock<HashSet<String>> = LazyLock::new(|| stems(EVERYDAY).into_iter().collect());

pub(crate) fn is_everyday(stem: &str) -> bool {
    WEAK.contains(stem)
}

/// The stems of `text` in order. A name such as `DoesNotExist` gives itself and its parts.
pub(crate) fn stems(text: &str) -> Vec<String> {
    let stemmer = Stemmer::create(Algorithm::English);
    let words = text.split(|c: char| !c.is_alphanumeric()).flat_map(|word| {
        let parts = parts(word);
        (parts.len() > 1).then_some(word).into_iter().chain(parts)
    });
    let kept = words
        .filter(|word| (2..=LONGEST).contains(&word.len()))
        .map(str::to_lowercase)
        .filter(|word| !DROPPED.contains(&**word));
    kept.map(|word| stemmer.stem(&word).chars().filter(|c| c.is_alphanumeric()).collect()).collect()
}

/// Splits at capitals and digits, and between the characters of scripts that have no spaces.
fn parts(word: &str) -> Vec<&str> {
    let characters: Vec<_> = word.char_indices().collect();
    let is_unspaced = |c: char| ('\u{3040}'..='\u{9fff}').contains(&c);
    let starts = (1..characters.len()).filter(|&index| {
        let (before, own) = (characters[index - 1].1, characters[index].1);
        let begins_word =
            !before.is_uppercase() || characters.get(index + 1).is_some_and(|(_, next)| next.is_lowercase());
        (own.is_uppercase() && begins_word)
            || own.is_numeric() != before.is_numeric()
            || is_unspaced(own)
            || is_unspaced(before)
    });
    let edges: Vec<_> =
        [0].into_iter().chain(starts.map(|index| characters[index].0)).chain([word.len()]).collect();
    edges.array_windows().map(|[from, to]| &word[*from..*to]).collect()
}

/// The words that no rewording may change: numbers, names in code and negations, in order.
fn exact(text: &str) -> Vec<String> {
    const NEGATIONS: [&str; 8] = ["no", "not", "never", "avoid", "without", "instead", "before", "after"];
    let words =
        text.split_whitespace().map(|word| word.trim_matches(|c| ".,:;!?`\"'()".contains(c)).to_lowercase());
    words
        .filter(|word| {
            NEGATIONS.contains(&&**word)
                || (word.len() == 1 && word != "a")
                || !word.chars().all(char::is_alphabetic)
        })
        .collect()
}

/// A stored hash (FNV-1a) of a text's stems and exact words.
pub(crate) fn gist(text: &str) -> i64 {
    let words = BTreeSet::from_iter(stems(text)).into_iter().chain(exact(text)).collect::<Vec<_>>().join(" ");
    words
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
        .cast_signed()
}

/// Whether two texts say the same: one only adds a little to the other, and their exact words agree.
pub(crate) fn say_the_same(first: &str, second: &str) -> bool {
    let [ours, theirs] = [first, second].map(|text| stems(text).into_iter().collect::<HashSet<_>>());
    let (shared, all) = (ours.intersection(&theirs).count(), ours.union(&theirs).count());
    let close = shared == ours.len().min(theirs.len()) && shared * 10 >= all * 7;
    first == second || (all > 0 && close && exact(first) == exact(second))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_by_their_parts() {
        assert_eq!(
            stems("Running the HTTPServer's tests in utf8_é!").join(" "),
            "run httpserver http server test utf8 utf é"
        );
    }

    #[test]
    fn only_a_rewording_is_the_same_lesson() {
        let same = |other| {
            say_the_same("Run the tests with `make check`, using the local database on port 5432.", other)
        };
        assert!(same("run tests with make check using a local database on port 5432"));
        assert!(same("Always run the tests with `make check`, using the local database on port 5432."));
        for other in [
            "Do not run the tests with `make check`, using the local database on port 5432.",
            "Run the tests with `make check`, using the local database on port 5433.",
            "Run the tests with `make check`, using the remote database on port 5432.",
        ] {
            assert!(!same(other), "{other}");
        }
    }
}
