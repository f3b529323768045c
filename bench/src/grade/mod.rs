//! Applies a patch to a fresh copy, runs the hidden tests there, and says what that showed.

mod logs;
mod rules;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::files;
use crate::place::{Actor, Place, quoted};
use crate::recipe::Env;
use crate::run::Job;
pub(crate) use logs::Format;
use logs::Status;
pub(crate) use rules::Tally;
use rules::{END, EXIT, START};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Resolved,
    Unresolved,
    #[default]
    EmptyPatch,
    PatchDidNotApply,
    TestsTimedOut,
    /// The log holds no results that can be believed.
    NoResults,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Grade {
    pub verdict: Verdict,
    pub fail_to_pass: Tally,
    pub pass_to_pass: Tally,
    /// What in the log of a failure points away from the patch, and whether it points at the machine alone.
    pub suspicion: Option<(String, bool)>,
}

pub(crate) async fn grade(job: &Job<'_>, patch: &str) -> Result<Grade> {
    let place = Place::claim(job, job.folder.join("tests"))?;
    let (grade, private) = (test(&place, job, patch).await, place.private.clone());
    place.release().await;
    let _ = std::fs::remove_dir_all(private);
    grade
}

async fn test(place: &Place<'_>, job: &Job<'_>, patch: &str) -> Result<Grade> {
    let (instance, log) = (job.instance, job.folder.join("test_output.txt"));
    place.reset(Actor::Tests).await?;
    if !patch.is_empty() {
        files::write(&place.private.join("patch.diff"), patch)?;
        let ran = place.step(&[], include_str!("../scripts/apply.sh")).await?;
        if ran.code == Some(3) && rules::suspicion(&ran.output).is_none() {
            files::write(&log, ran.output)?;
            return Ok(Grade { verdict: Verdict::PatchDidNotApply, ..Grade::default() });
        } else if ran.code != Some(0) {
            return Err(Error::failed(format!("applying the patch failed: {}", ran.last_words())));
        }
    }
    let script = match instance.eval_script.as_ref().filter(|_| job.recipe.env != Env::Local) {
        Some(script) => script.clone(),
        None => {
            if let Some(test_patch) = &instance.test_patch {
                files::write(&place.private.join("test.diff"), test_patch)?;
                place.chore("applying `test_patch`", &[], include_str!("../scripts/hidden-tests.sh")).await?;
            }
            let command = quoted(instance.test_cmd.as_deref().unwrap_or_default());
            format!("{}echo '{START}'\nbash -c {command}\nprintf '\\n{END}\\n'\n", place.conda())
        }
    };
    files::write(&place.private.join("eval.sh"), with_exit_code(&script))?;
    let ran = place
        .run(Actor::Tests, &format!("bash {}", quoted(&place.inside("eval.sh"))), job.recipe.test_timeout)
        .await?;
    files::write(&log, &ran.output)?;

    let mut grade = Grade::default();
    let suspicion = rules::suspicion(&ran.output);
    grade.verdict = match rules::results(instance.format()?, &ran.output) {
        _ if ran.code.is_none() => Verdict::TestsTimedOut,
        Some(results) => {
            let good = |status, may_skip| match status {
                _ if instance.fail_only => status != Some(Status::Failed),
                Some(Status::Skipped) => may_skip,
                _ => status == Some(Status::Passed),
            };
            grade.fail_to_pass = rules::tally(&instance.fail_to_pass, &results, |status| good(status, false));
            grade.pass_to_pass = rules::tally(&instance.pass_to_pass, &results, |status| good(status, true));
            let is_resolved = grade.fail_to_pass.failure.is_empty() && grade.pass_to_pass.failure.is_empty();
            if is_resolved { Verdict::Resolved } else { Verdict::Unresolved }
        }
        None if !ran.output.contains(START)
            || matches!(rules::exit_code(&ran.output), Some(126 | 127))
            || suspicion.is_some_and(|(_, is_machine)| is_machine) =>
        {
            let said =
                ran.output.split(END).next().unwrap_or_default().trim().lines().last().unwrap_or_default();
            return Err(Error::failed(format!(
                "the tests could not run: {}; see {}",
                bogie_rail::clip(said, 300),
                log.display()
            )));
        }
        None => Verdict::NoResults,
    };
    let suspicion =
        suspicion.or((grade.verdict == Verdict::TestsTimedOut).then_some(("tests_timed_out", false)));
    grade.suspicion = suspicion
        .filter(|_| grade.verdict != Verdict::Resolved)
        .map(|(reason, is_machine)| (reason.into(), is_machine));
    Ok(grade)
}

/// A script goes on after its tests, so their exit code is printed just after their end is marked.
fn with_exit_code(script: &str) -> String {
    let marks_end = script.lines().find(|line| line.contains(END));
    marks_end.map_or(script.into(), |line| {
        script.replacen(line, &format!("tests_gave=$?\n{line}\necho \"{EXIT}: $tests_gave\""), 1)
    })
}
