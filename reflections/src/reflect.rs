//! What a run that ends is asked, and what is made of its answer.

use bogie_rail::{Ending, Evidence, Limit, State, Status};
use serde::Deserialize;
use serde_json::Value;

use crate::lesson::{EXAMPLE_BYTES, MOST_EXAMPLES, tidied};
use crate::{Lesson, Outcome};

const MOST_LESSONS: usize = 3;
/// The places at which an answer is tried as JSON.
const MOST_BRACES: usize = 200;

/// How the run really ended. There is none if it ended for a cause that says nothing of its work.
pub(crate) fn outcome(state: &State, ending: &Ending) -> Option<Outcome> {
    let failure =
        state.evaluation().and_then(|evaluation| evaluation.proofs.iter().find(|proof| !proof.passed));
    Some(match (ending.status, ending.evidence, failure.map(|proof| proof.by)) {
        (Status::Complete, Evidence::Check, _) => Outcome::CheckPassed,
        (Status::Complete, Evidence::Judge, _) => Outcome::JudgePassed,
        (Status::Complete, ..) => Outcome::Unverified,
        (Status::Blocked | Status::Exhausted, _, Some(Evidence::Judge)) => Outcome::JudgeFailed,
        (Status::Blocked | Status::Exhausted, _, Some(_)) => Outcome::CheckFailed,
        (Status::Blocked | Status::Exhausted, _, None) => Outcome::Unfinished,
        _ => return None,
    })
}

/// Whether the user's time or money is used up, so that nothing more may be asked.
pub(crate) fn is_spent(ending: &Ending) -> bool {
    matches!(ending.limit, Some(Limit::Time | Limit::Tokens | Limit::Cost))
}

pub(crate) fn question(outcome: Outcome) -> String {
    format!(include_str!("reflect.md"), outcome = outcome.source())
}

/// The model says only this much. What it says of the outcome, the scope or the run is not read.
#[derive(Deserialize)]
struct Draft {
    when: String,
    advice: String,
    evidence: Option<String>,
    #[serde(default)]
    examples: Value,
    #[serde(default)]
    keywords: Value,
}

/// The texts of a list, which a model may also give as one text with `separator` between them.
fn listed(list: &Value, separator: char) -> impl Iterator<Item = &str> {
    let texts = list.as_array().into_iter().flatten().filter_map(Value::as_str);
    texts.chain(list.as_str().into_iter().flat_map(move |texts| texts.split(separator)))
}

/// The well-formed lessons in `answer`, each otherwise like `blank`. An answer that was cut off gives those
/// that are whole.
pub(crate) fn lessons(answer: &str, blank: &Lesson) -> Vec<Lesson> {
    let draft =
        |(start, _)| serde_json::Deserializer::from_str(&answer[start..]).into_iter::<Draft>().next()?.ok();
    let whole = |Draft { when, advice, evidence, examples, keywords }| {
        let examples =
            listed(&examples, '\n').map(tidied).filter(|it| (1..=EXAMPLE_BYTES).contains(&it.len()));
        let (examples, evidence) = (examples.take(MOST_EXAMPLES).collect(), evidence.unwrap_or_default());
        let separator = if keywords.as_str().is_some_and(|words| words.contains(',')) { ',' } else { ' ' };
        let keywords = listed(&keywords, separator).map(Into::into).collect();
        Lesson { when, advice, evidence, examples, keywords, ..blank.clone() }.cleaned().ok()
    };
    let drafts = answer.match_indices('{').take(MOST_BRACES).filter_map(draft);
    drafts.filter_map(whole).filter(|lesson| !lesson.when.is_empty()).take(MOST_LESSONS).collect()
}
