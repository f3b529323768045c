//! Applies a patch to a fresh copy, runs the hidden tests there, and says what that showed.

mod logs;
mod rules;

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::files;
use crate::job::Job;
use crate::place::{Actor, Place, quoted};
use crate::recipe::Env;
pub(crate) use logs::Format;
use logs::Status;
pub(crate) use rules::Tally;
use rules::{END, EXIT, START};

const LOG: &str = "test_output.txt";
/// SWE-bench's, in its order. The last holds if the patch is there already.
const WAYS_TO_APPLY: [&str; 5] = [
    "git apply",
    "git apply --3way",
    "git apply --reject",
    "patch --batch --forward --fuzz=5 -p1 -i",
    "git apply --check --reverse",
];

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
    /// How many of their failures are tests that the log does not name.
    pub absent: usize,
    /// What in the log of a failure points away from the patch, and whether it points at the machine alone.
    pub suspicion: Option<(String, bool)>,
}

impl Grade {
    /// What went wrong in the tests of the attempt in `folder`.
    pub fn detail(&self, folder: &Path) -> Option<String> {
        let failures: Vec<_> = self.fail_to_pass.failure.iter().chain(&self.pass_to_pass.failure).collect();
        let what = match (self.verdict, &failures[..]) {
            (Verdict::Resolved | Verdict::EmptyPatch, _) => return None,
            (Verdict::NoResults, _) => "`log_parser` finds no result that the exit code bears out; ".into(),
            (_, []) => String::new(),
            (_, [first, ..]) => format!(
                "{} did not pass, {} of them not in the log, such as {first}; ",
                failures.len(),
                self.absent
            ),
        };
        Some(format!("{what}see {}", folder.join(LOG).display()))
    }
}

pub(crate) async fn grade(job: &Job<'_>, patch: &str) -> Result<Grade> {
    let place = Place::claim(job, job.folder.join("tests"))?;
    let (grade, private) = (blame(&place, job, patch).await, place.private.clone());
    place.release().await;
    let _ = std::fs::remove_dir_all(private);
    grade
}

/// A patch can make its tests look as if the machine had failed. It has only if they look so without the patch too.
async fn blame(place: &Place<'_>, job: &Job<'_>, patch: &str) -> Result<Grade> {
    let (mut grade, trouble) = test(place, job, patch, LOG).await?;
    let Some(trouble) = trouble else { return Ok(grade) };
    if patch.is_empty() || test(place, job, "", "control_output.txt").await?.1.is_some() {
        return Err(Error::failed(format!(
            "the tests could not run: {trouble}; see {}",
            job.folder.join(LOG).display()
        )));
    }
    grade.suspicion.iter_mut().for_each(|(_, is_machine)| *is_machine = false);
    Ok(grade)
}

/// Makes the place a fresh copy with `patch`, or else says why that does not apply.
async fn apply(place: &Place<'_>, patch: &str) -> Result<Option<String>> {
    let mut said = String::new();
    for way in WAYS_TO_APPLY {
        // A way that fails may leave part of its work.
        place.reset(Actor::Tests).await?;
        if patch.is_empty() {
            return Ok(None);
        }
        files::write(&place.private.join("patch.diff"), patch)?;
        let ran = place.step(&[], &format!("{way} \"$private/patch.diff\"")).await?;
        match ran.code {
            Some(0) => return Ok(None),
            Some(_) if rules::suspicion(&ran.output).is_none() => said += &ran.output,
            _ => return Err(Error::failed(format!("applying the patch failed: {}", ran.last_words()))),
        }
    }
    Ok(Some(said))
}

/// The grade, and any sign that the tests could not run.
async fn test(place: &Place<'_>, job: &Job<'_>, patch: &str, log: &str) -> Result<(Grade, Option<String>)> {
    let (instance, log) = (job.instance, job.folder.join(log));
    if let Some(said) = apply(place, patch).await? {
        files::write(&log, said)?;
        return Ok((Grade { verdict: Verdict::PatchDidNotApply, ..Grade::default() }, None));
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
            let listed = [&instance.fail_to_pass[..], &instance.pass_to_pass].concat();
            grade.absent = rules::tally(&listed, &results, |status| status.is_some() || instance.fail_only)
                .failure
                .len();
            let is_resolved = grade.fail_to_pass.failure.is_empty() && grade.pass_to_pass.failure.is_empty();
            if is_resolved { Verdict::Resolved } else { Verdict::Unresolved }
        }
        None => Verdict::NoResults,
    };
    let could_not_run = match grade.verdict {
        Verdict::NoResults => {
            !ran.output.contains(START)
                || matches!(rules::exit_code(&ran.output), Some(126 | 127))
                || suspicion.is_some_and(|(_, is_machine)| is_machine)
        }
        // Tests that have results often print the other signs, and SWE-bench grades them all the same.
        verdict => {
            verdict == Verdict::Unresolved && suspicion.is_some_and(|(sign, _)| sign == rules::DISK_FULL)
        }
    };
    let last_line =
        ran.output.split(END).next().unwrap_or_default().trim().lines().last().unwrap_or_default();
    let suspicion =
        suspicion.or((grade.verdict == Verdict::TestsTimedOut).then_some(("tests_timed_out", false)));
    grade.suspicion = suspicion
        .filter(|_| grade.verdict != Verdict::Resolved)
        .map(|(reason, is_machine)| (reason.into(), is_machine));
    Ok((grade, could_not_run.then(|| bogie_rail::clip(last_line, 300).into())))
}

/// A script goes on after its tests, so their exit code is printed just after their end is marked.
fn with_exit_code(script: &str) -> String {
    let marks_end = script.lines().find(|line| line.contains(END));
    marks_end.map_or(script.into(), |line| {
        script.replacen(line, &format!("tests_gave=$?\n{line}\necho \"{EXIT}: $tests_gave\""), 1)
    })
}
