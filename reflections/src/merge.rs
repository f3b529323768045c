//! Merges a lesson that is learnt again into the stored one.

use crate::lesson::{MAX_EXAMPLES, MAX_KEYWORDS};
use crate::{Lesson, Outcome};

/// Merges two lessons that say the same. The result has the text of the more trusted one, the id of `known`,
/// and the counts of both.
pub(crate) fn merged(known: Lesson, new: Lesson) -> Lesson {
    let trust =
        |lesson: &Lesson| (lesson.outcome == Outcome::Added, lesson.outcome.verdict(), lesson.text().len());
    // Importing the same export again, or repeating a run after a crash, does not count as learning it again.
    let is_repeat = new.created == known.created || (new.run.is_some() && new.run == known.run);
    let id = known.id;
    let created = known.created.min(new.created);
    let seen = if is_repeat { known.seen.max(new.seen) } else { known.seen.saturating_add(new.seen) };
    // A retired lesson comes back if a person adds it, or a run that passed without being shown it learns it
    // again.
    let revived = (new.outcome == Outcome::Added || new.outcome.verdict() == Some(true))
        && !is_repeat
        && known.is_retired();
    let helped = known.helped.max(new.helped);
    let failed = if revived { new.failed } else { known.failed.max(new.failed) };
    let joined = |known: &[String], more: &[String], most: usize| {
        let more = more.iter().filter(|text| !known.contains(text));
        let all: Vec<_> = known.iter().chain(more).cloned().collect();
        // In a full list, a person's new entries push out the oldest. A model's new entries are dropped.
        let left_out = if new.outcome == Outcome::Added { all.len().saturating_sub(most) } else { 0 };
        all.into_iter().skip(left_out).take(most).collect()
    };
    let keywords = joined(&known.keywords, &new.keywords, MAX_KEYWORDS);
    let examples = joined(&known.examples, &new.examples, MAX_EXAMPLES);
    let (kept, other) = if trust(&new) > trust(&known) { (new, known) } else { (known, new) };
    let (evidence, run) = match kept.outcome {
        Outcome::Added if kept.evidence.is_empty() && kept.run.is_none() => (other.evidence, other.run),
        _ => (kept.evidence, kept.run),
    };
    Lesson { id, evidence, keywords, examples, run, created, seen, helped, failed, ..kept }
}
