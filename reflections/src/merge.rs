//! What becomes of a lesson that is learnt again.

use crate::lesson::{MOST_EXAMPLES, MOST_KEYWORDS};
use crate::{Lesson, Outcome};

/// The better attested of two lessons that say the same, under the first's id and with the record of both.
pub(crate) fn merged(known: Lesson, new: Lesson) -> Lesson {
    let trust =
        |lesson: &Lesson| (lesson.outcome == Outcome::Added, lesson.outcome.verdict(), lesson.text().len());
    // The same export again, or the same run after a crash, is no further sighting.
    let again = new.created == known.created || (new.run.is_some() && new.run == known.run);
    let (id, created, seen) = (
        known.id,
        known.created.min(new.created),
        if again { known.seen.max(new.seen) } else { known.seen.saturating_add(new.seen) },
    );
    // A person, or a run that passed without it, brings a retired lesson back.
    let revived = (new.outcome == Outcome::Added || new.outcome.verdict() == Some(true))
        && !again
        && known.is_retired();
    let (helped, failed) =
        (known.helped.max(new.helped), if revived { new.failed } else { known.failed.max(new.failed) });
    let joined = |known: &[String], more: &[String], most: usize| {
        let more = more.iter().filter(|text| !known.contains(text));
        let all: Vec<_> = known.iter().chain(more).cloned().collect();
        // The oldest make room for a person's, and for no model's.
        let left_out = if new.outcome == Outcome::Added { all.len().saturating_sub(most) } else { 0 };
        all.into_iter().skip(left_out).take(most).collect()
    };
    let keywords = joined(&known.keywords, &new.keywords, MOST_KEYWORDS);
    let examples = joined(&known.examples, &new.examples, MOST_EXAMPLES);
    let (kept, other) = if trust(&new) > trust(&known) { (new, known) } else { (known, new) };
    let (evidence, run) = match kept.outcome {
        Outcome::Added if kept.evidence.is_empty() && kept.run.is_none() => (other.evidence, other.run),
        _ => (kept.evidence, kept.run),
    };
    Lesson { id, evidence, keywords, examples, run, created, seen, helped, failed, ..kept }
}
