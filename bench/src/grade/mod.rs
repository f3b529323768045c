//! Applies a patch to a fresh copy, runs the hidden tests there, and says what that showed.

mod rules;

use crate::config::EnvironmentKind;
use crate::environment::{Actor, Environment, quoted};
use crate::error::{Error, Result};
use crate::files;
use crate::job::Job;
use crate::results::grade::{Grade, LOG, Suspicion, Verdict};
use crate::test_log::TestStatus;
use rules::{END, EXIT, START};

/// The commands that SWE-bench tries, in its order. The last succeeds if the patch is already applied.
const APPLY_COMMANDS: [&str; 5] = [
    "git apply",
    "git apply --3way",
    "git apply --reject",
    "patch --batch --forward --fuzz=5 -p1 -i",
    "git apply --check --reverse",
];

/// One run of the hidden tests.
struct TestRun {
    grade: Grade,
    /// The last line of the output, if there is a sign that the tests could not run at all.
    could_not_run: Option<String>,
}

pub(crate) async fn grade(job: &Job<'_>, patch: &str) -> Result<Grade> {
    let environment = Environment::claim(job, job.folder.join("tests"))?;
    let grade = test_with_control(&environment, job, patch).await;
    let private = environment.private.clone();
    environment.release().await;
    if let Err(error) = std::fs::remove_dir_all(&private) {
        tracing::debug!(%error, folder = %private.display(), "cannot remove the tests' private folder");
    }
    grade
}

/// Runs the tests. A patch can make them look as if the machine had failed, so the machine is blamed only if
/// a control run without the patch looks the same.
async fn test_with_control(environment: &Environment<'_>, job: &Job<'_>, patch: &str) -> Result<Grade> {
    let TestRun { mut grade, could_not_run } = test(environment, job, patch, LOG).await?;
    let Some(last_line) = could_not_run else { return Ok(grade) };
    if patch.is_empty() || test(environment, job, "", "control_output.txt").await?.could_not_run.is_some() {
        return Err(Error::failed(format!(
            "the tests could not run: {last_line}; see {}",
            job.folder.join(LOG).display()
        )));
    }
    if let Some(suspicion) = &mut grade.suspicion {
        suspicion.is_machine = false;
    }
    Ok(grade)
}

/// Resets the environment and applies `patch`. Returns the tools' output if the patch does not apply.
async fn apply(environment: &Environment<'_>, patch: &str) -> Result<Option<String>> {
    let mut output = String::new();
    for command in APPLY_COMMANDS {
        // A command that failed may have applied part of the patch.
        environment.reset(Actor::Tests).await?;
        if patch.is_empty() {
            return Ok(None);
        }
        files::write(&environment.private.join("patch.diff"), patch)?;
        let result = environment.run_step(&[], &format!("{command} \"$private/patch.diff\"")).await?;
        match result.code {
            Some(0) => return Ok(None),
            Some(_) if rules::suspicion(&result.output).is_none() => output += &result.output,
            _ => return Err(Error::failed(format!("applying the patch failed: {}", result.last_lines()))),
        }
    }
    Ok(Some(output))
}

/// Runs the hidden tests on a fresh copy with `patch`, and writes their output to the file named `log`.
async fn test(environment: &Environment<'_>, job: &Job<'_>, patch: &str, log: &str) -> Result<TestRun> {
    let instance = job.instance;
    let log = job.folder.join(log);
    if let Some(output) = apply(environment, patch).await? {
        files::write(&log, output)?;
        let grade = Grade { verdict: Verdict::PatchDidNotApply, ..Grade::default() };
        return Ok(TestRun { grade, could_not_run: None });
    }
    let script = match instance.eval_script.as_ref().filter(|_| job.config.env != EnvironmentKind::Local) {
        Some(script) => script.clone(),
        None => {
            if let Some(test_patch) = &instance.test_patch {
                files::write(&environment.private.join("test.diff"), test_patch)?;
                environment
                    .run_required_step(
                        "applying `test_patch`",
                        &[],
                        include_str!("../scripts/hidden-tests.sh"),
                    )
                    .await?;
            }
            let command = quoted(instance.test_cmd.as_deref().unwrap_or_default());
            format!(
                "{}echo '{START}'\nbash -c {command}\nprintf '\\n{END}\\n'\n",
                environment.conda_activation()
            )
        }
    };
    files::write(&environment.private.join("eval.sh"), with_exit_code(&script))?;
    let result = environment
        .run(
            Actor::Tests,
            &format!("bash {}", quoted(&environment.private_path("eval.sh"))),
            job.config.test_timeout,
        )
        .await?;
    files::write(&log, &result.output)?;

    let mut grade = Grade::default();
    let suspicion = rules::suspicion(&result.output);
    grade.verdict = match rules::results(instance.format()?, &result.output) {
        _ if result.code.is_none() => Verdict::TestsTimedOut,
        Some(results) => {
            let good = |status, may_skip| match status {
                _ if instance.fail_only => status != Some(TestStatus::Failed),
                Some(TestStatus::Skipped) => may_skip,
                _ => status == Some(TestStatus::Passed),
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
            !result.output.contains(START)
                || matches!(rules::exit_code(&result.output), Some(126 | 127))
                || suspicion.as_ref().is_some_and(|suspicion| suspicion.is_machine)
        }
        // With results, only a full disk counts: tests often print the other signs, and SWE-bench still
        // grades them.
        verdict => {
            verdict == Verdict::Unresolved
                && suspicion.as_ref().is_some_and(|suspicion| suspicion.reason == rules::DISK_FULL)
        }
    };
    let last_line =
        result.output.split(END).next().unwrap_or_default().trim().lines().last().unwrap_or_default();
    grade.suspicion = match (grade.verdict, suspicion) {
        (Verdict::Resolved, _) => None,
        (Verdict::TestsTimedOut, None) => {
            Some(Suspicion { reason: "tests_timed_out".into(), is_machine: false })
        }
        (_, suspicion) => suspicion,
    };
    Ok(TestRun { grade, could_not_run: could_not_run.then(|| bogie_rail::clip(last_line, 300).into()) })
}

/// Makes `script` print the tests' exit code just after the end marker. The script runs on after the tests,
/// so its own exit code is not theirs.
fn with_exit_code(script: &str) -> String {
    let marks_end = script.lines().find(|line| line.contains(END));
    marks_end.map_or(script.into(), |line| {
        script.replacen(line, &format!("tests_gave=$?\n{line}\necho \"{EXIT}: $tests_gave\""), 1)
    })
}
