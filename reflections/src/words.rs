//! Turns text into the stems by which lessons are found. A stem holds only letters and digits, so no text can
//! be read as a query's syntax.

use std::collections::HashSet;
use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};

use crate::Lesson;

const MAX_WORD_BYTES: usize = 40;
const STOP_WORDS: &str = "me my we our you your it its they them their what which who this that these those am is are was \
    were be been being have has had do does did an the and but if or because as until while of at by for with about \
    against between into through during before after above below to from up down in out on off over under again \
    further then once here there when where why how all any both each few more most other some such no nor not only \
    own same so than too very can will just don should now please would could also";
/// Words that most tasks could hold, whatever they are about. A small store cannot learn that from its own counts.
const EVERYDAY: &str = "add new make use fix change get set need want try show see find work run write create update \
    remove give take put keep let go come look like one two first last next every still never always instead without \
    already yet something thing way time file code line error fail failure problem issue bug wrong right user sure \
    currently since rather project repository repo task exit";

static STOP_WORD_SET: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split(' ').collect());
static EVERYDAY_STEMS: LazyLock<HashSet<String>> = LazyLock::new(|| stems(EVERYDAY).into_iter().collect());

pub(crate) fn is_everyday(stem: &str) -> bool {
    EVERYDAY_STEMS.contains(stem)
}

/// The stems of `text` in order. A name such as `DoesNotExist` gives itself and its parts.
pub(crate) fn stems(text: &str) -> Vec<String> {
    let stemmer = Stemmer::create(Algorithm::English);
    let words = text.split(|c: char| !c.is_alphanumeric()).flat_map(|word| {
        let parts = parts(word);
        (parts.len() > 1).then_some(word).into_iter().chain(parts)
    });
    let kept = words
        .filter(|word| (2..=MAX_WORD_BYTES).contains(&word.len()))
        .map(str::to_lowercase)
        .filter(|word| !STOP_WORD_SET.contains(&**word));
    kept.map(|word| stemmer.stem(&word).chars().filter(|c| c.is_alphanumeric()).collect()).collect()
}

/// The [`stems`] of a lesson, with a line for each text: its advice, its situation, and then the others. A store
/// keeps this beside the lesson, because to stem would otherwise be most of the work of a recall.
pub(crate) fn stemmed(lesson: &Lesson) -> String {
    let texts = [&lesson.advice, &lesson.when].into_iter().chain(&lesson.examples).chain(&lesson.keywords);
    texts.map(|text| stems(text).join(" ") + "\n").collect()
}

/// Splits at capitals and digits, and between the characters of scripts that have no spaces.
fn parts(word: &str) -> Vec<&str> {
    let characters: Vec<_> = word.char_indices().collect();
    let is_unspaced = |c: char| ('\u{3040}'..='\u{9fff}').contains(&c);
    let starts = (1..characters.len()).filter(|&index| {
        let (_, before) = characters[index - 1];
        let (_, current) = characters[index];
        let begins_word =
            !before.is_uppercase() || characters.get(index + 1).is_some_and(|(_, next)| next.is_lowercase());
        (current.is_uppercase() && begins_word)
            || current.is_numeric() != before.is_numeric()
            || is_unspaced(current)
            || is_unspaced(before)
    });
    let edges: Vec<_> =
        [0].into_iter().chain(starts.map(|index| characters[index].0)).chain([word.len()]).collect();
    edges.array_windows().map(|[from, to]| &word[*from..*to]).collect()
}

/// `text` without filler words and with the rest stemmed, by which duplicate lessons are found. Order,
/// negations and code are kept, because a lesson and its opposite can differ in nothing else.
pub(crate) fn gist(text: &str) -> String {
    const FILLER: &str = "a an the this that these those it its is are be to of with using use via by for in when \
        whenever you your we should must need always please just simply really also and then here project repo repository";
    let stemmer = Stemmer::create(Algorithm::English);
    let word = |word: &str| {
        let bare =
            word.trim_start_matches(['`', '"', '\'', '(']).trim_end_matches(|c| ".,:;!?`\"')".contains(c));
        match bare.to_lowercase() {
            lower if FILLER.split(' ').any(|filler| filler == lower) => None,
            lower if lower.chars().all(char::is_alphabetic) => Some(stemmer.stem(&lower).into_owned()),
            _ => Some(bare.to_owned()),
        }
    };
    let words: Vec<_> = text.split_whitespace().filter_map(word).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { text.into() } else { words.join(" ") }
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
    fn only_a_rewording_has_the_same_gist() {
        assert_eq!(
            gist("Run the tests with `make check`."),
            gist("In this repo, you should always run tests using make check")
        );
        for [one, other] in [
            ["Run it", "Do not run it"],
            ["Use port 5432", "Use port 5433"],
            ["Use pnpm, not npm", "Use npm, not pnpm"],
            ["Turn the cache on", "Turn the cache off"],
            ["make -B", "make -b"],
            ["Deploy on staging", "Deploy on staging is broken"],
        ] {
            assert_ne!(gist(one), gist(other));
        }
    }
}
