//! What a run that ends is asked, and what is made of its answer.

use bogie_rail::{Ending, Evidence, Limit, State, Status};
use serde::Deserialize;
use serde_json::Value;

use crate::{Lesson, Outcome};

const MOST_LESSONS: usize = 3;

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
    keywords: Value,
}

/// The well-formed lessons in `answer`, each otherwise like `blank`.
pub(crate) fn lessons(answer: &str, blank: &Lesson) -> Vec<Lesson> {
    let object =
        |(start, _)| serde_json::Deserializer::from_str(&answer[start..]).into_iter::<Value>().next()?.ok();
    let json = answer.match_indices('{').take(20).filter_map(object).find(|json| json["lessons"].is_array());
    let drafts = json
        .iter()
        .filter_map(|json| json["lessons"].as_array())
        .flatten()
        .filter_map(|draft| Draft::deserialize(draft).ok());
    let whole = |Draft { when, advice, evidence, keywords }| {
        let listed = keywords.as_array().into_iter().flatten().filter_map(Value::as_str);
        let keywords = listed
            .chain(keywords.as_str().into_iter().flat_map(|words| words.split(',')))
            .map(Into::into)
            .collect();
        Lesson { when, advice, evidence: evidence.unwrap_or_default(), keywords, ..blank.clone() }
            .cleaned()
            .ok()
    };
    drafts.filter_map(whole).filter(|lesson| !lesson.when.is_empty()).take(MOST_LESSONS).collect()
}
