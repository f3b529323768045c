//! Works out a run's outcome, and parses the lessons in the model's reflection on it.

use bogie_rail::{Ending, Evidence, Limit, State, Status};
use serde::Deserialize;
use serde_json::Value;

use crate::lesson::{EXAMPLE_BYTES, MAX_EXAMPLES, tidied};
use crate::secrets::scrub;
use crate::{Lesson, Outcome};

/// How the run really ended. `None` if the cause of its ending says nothing about its work.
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

/// Whether the run's time, tokens or money are used up, so that the model may not be asked to reflect.
pub(crate) fn is_spent(ending: &Ending) -> bool {
    matches!(ending.limit, Some(Limit::Time | Limit::Tokens | Limit::Cost))
}

/// A lesson as the model writes it. The outcome, the scope and the run are never taken from the model.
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
fn listed(list: &Value, separator: char) -> Vec<String> {
    match list.as_str() {
        // Scrub before splitting, because the pieces of a secret would not be recognised.
        Some(texts) => scrub(texts).split(separator).map(tidied).collect(),
        None => list.as_array().into_iter().flatten().filter_map(Value::as_str).map(tidied).collect(),
    }
}

/// The complete entries of the last list of lessons in `answer`. Earlier lists are the model's drafts.
fn entries(answer: &str) -> impl Iterator<Item = Value> {
    let mut lists = answer.rmatch_indices(r#""lessons""#).map(|(start, key)| &answer[start + key.len()..]);
    let list = lists.find_map(|rest| rest.trim_start().strip_prefix(':')?.trim_start().strip_prefix('['));
    let mut rest = list.unwrap_or_default();
    std::iter::from_fn(move || {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let entry = values.next()?.ok()?;
        rest = rest[values.byte_offset()..].trim_start().strip_prefix(',').unwrap_or_default();
        Some(entry)
    })
}

/// The well-formed lessons in `answer`. The fields that the model does not write come from `blank`.
pub(crate) fn lessons(answer: &str, blank: &Lesson) -> Vec<Lesson> {
    let whole = |entry| {
        let draft = serde_json::from_value(entry)
            .inspect_err(|error| tracing::debug!(%error, "skipped a malformed lesson"));
        let Draft { when, advice, evidence, examples, keywords } = draft.ok()?;
        let mut examples = listed(&examples, '\n');
        let keywords = listed(&keywords, ',');
        examples.retain(|example| (1..=EXAMPLE_BYTES).contains(&example.len()));
        examples.truncate(MAX_EXAMPLES);
        let evidence = evidence.unwrap_or_default();
        let lesson = Lesson { when, advice, evidence, examples, keywords, ..blank.clone() };
        lesson.cleaned().inspect_err(|error| tracing::debug!(%error, "skipped an invalid lesson")).ok()
    };
    entries(answer).filter_map(whole).filter(|lesson| !lesson.when.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_is_cut_anywhere_gives_the_lessons_that_are_whole() {
        let drafts =
            [r#"{"when": "a", "advice": "say \"lessons\": ["}"#, r#"{"when": "b", "advice": "é}]"}"#];
        let answer = format!("{{ \"lessons\" :\n[ {} , 7, {} ]}} are my \"lessons\".", drafts[0], drafts[1]);
        for (end, _) in answer.char_indices() {
            let whole = drafts.iter().filter(|draft| answer[..end].contains(*draft)).count();
            assert_eq!(lessons(&answer[..end], &Lesson::new("here", "", "")).len(), whole, "{end}");
        }
    }
}
