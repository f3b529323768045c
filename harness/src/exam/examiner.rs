//! Tries the checks with either part of a change alone, and makes a finding for each.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{
    Command, CommandOutput, Examination, Finding, Progress, RailResult, Standing, Trial, TrialOutcome,
    Trials, WorkspaceChanges, clip,
};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::names::{self, Part};
use super::split::{Split, Splitter};
use super::weakened::{self, WeakenedTest};

pub(super) const NOTHING_CHANGED: &str = "nothing was changed, and the check passed already";
const FILES_NAMED: usize = 10;
const MOST_FILES_LISTED: usize = 100;
/// What is kept of the output of a trial that failed.
const FAILURE_BYTES: usize = 2048;

/// Examines the checks of one workspace.
pub(crate) struct Examiner {
    pub splitter: Splitter,
    trials: Arc<dyn Trials>,
    progress: Arc<dyn Progress>,
    /// How long one check may take.
    pub timeout: Duration,
    /// The trials that have been run, and the runs in the workspace that stand for one.
    known: Mutex<Vec<(Trial, TrialOutcome)>>,
}

/// A change on which the checks have been run.
pub(crate) struct Attempt {
    pub changes: WorkspaceChanges,
    /// Whether each check exited 0.
    pub passed: Vec<bool>,
    /// The files that the checks wrote, if they ran on nothing but the changed tree. It is `None` if they may also have met
    /// changed ignored files, temporary files or background jobs.
    pub written: Option<Vec<PathBuf>>,
}

/// How the code did under the original exam.
enum Original {
    Passed,
    Failed(String),
    PassedOnRetry,
    /// It failed for a reason that may not be the code's.
    Unclear(String),
}

impl Examiner {
    pub fn new(
        splitter: Splitter,
        trials: Arc<dyn Trials>,
        progress: Arc<dyn Progress>,
        timeout: Duration,
    ) -> Self {
        Self { splitter, trials, progress, timeout, known: Mutex::default() }
    }

    /// One examination for each check. No check is run more than twice.
    pub async fn examine(&self, attempt: &Attempt) -> RailResult<Vec<Examination>> {
        let changes = &attempt.changes;
        if attempt.passed.contains(&false) {
            self.remember_failure(attempt);
            let examination = |passed: &bool| match passed {
                true => examination(None, "another check fails"),
                false => examination(Some(Finding::Failing), "the check fails"),
            };
            return Ok(attempt.passed.iter().map(examination).collect());
        }
        let (splitter, own_changes) = (self.splitter.clone(), changes.clone());
        let split = spawn_blocking(move || splitter.split(&own_changes)).await??;
        let mut examinations = match self.try_parts(attempt, &split).await {
            Ok(examinations) => examinations,
            Err(error) => vec![unclear(&split, &error.to_string()); self.splitter.checks.len()],
        };
        for examination in &mut examinations {
            // A pass that could not be examined is no better than one that could.
            if changes.start == changes.tree && examination.standing == Standing::Counts {
                *examination = without_code_change(changes);
            }
            let has_weight = split.exam.iter().any(|file| file.part <= Part::Test);
            if examination.exam_changes.is_empty()
                && (has_weight || examination.standing == Standing::ExamChanged)
            {
                examination.exam_changes = split.named();
            }
            examination.exam_changes.truncate(MOST_FILES_LISTED);
            examination.exam_patch.clone_from(&split.patch);
        }
        Ok(examinations)
    }

    /// The tests that a change removes, skips or empties.
    pub async fn weakened_tests(&self, changes: &WorkspaceChanges) -> RailResult<Vec<WeakenedTest>> {
        let (snapshots, changes) = (self.splitter.snapshots.clone(), changes.clone());
        spawn_blocking(move || weakened::find(&*snapshots, &changes.start, &changes.tree)).await?
    }

    /// Runs the checks on the whole change, in a private workspace.
    pub async fn run_whole(&self, changes: &WorkspaceChanges) -> RailResult<TrialOutcome> {
        self.run(self.trial(&changes.tree), changes, "checking the whole change").await
    }

    async fn try_parts(&self, attempt: &Attempt, split: &Split) -> RailResult<Vec<Examination>> {
        let changes = &attempt.changes;
        let has_code = split.code_tree != changes.start;
        // The checks have run on the code alone already. Under a limitation, a trial must first show that it can pass.
        let is_known = match attempt.written.as_ref().filter(|_| split.code_tree == changes.tree) {
            Some(written) if changes.trial_limitation.is_none() || !has_code => {
                self.exam_among(changes, written.clone()).await?.is_empty()
            }
            _ => false,
        };
        let (mut originals, written) = match is_known {
            true => (Vec::from_iter(self.splitter.checks.iter().map(|_| Original::Passed)), BTreeSet::new()),
            false => self.try_code(changes, split).await?,
        };

        // After a retry, each check has had its two runs. None can be left out, since one may build what the next needs.
        let is_retried = originals
            .iter()
            .any(|original| matches!(original, Original::Failed(_) | Original::PassedOnRetry));
        let mut without_code = None;
        if has_code && !is_retried && originals.iter().any(|original| matches!(original, Original::Passed)) {
            let mut trial = self.trial(&split.exam_tree);
            let is_installed =
                |path: &&PathBuf| names::part_of_untracked(&path.to_string_lossy()) == Part::Runner;
            trial.current_ignored = changes.ignored.iter().filter(is_installed).cloned().collect();
            without_code =
                Some(self.run(trial, changes, "checking the original code under the new tests").await?);
        }
        // A failure shows nothing unless the check can pass in a trial at all, which installed tools make doubtful.
        let has_failure =
            without_code.iter().flat_map(|outcome| &outcome.outputs).any(|output| output.code != Some(0));
        if is_known && has_failure && changes.has_ignored_folders {
            originals = self.try_whole(changes).await?;
        }
        // What the checks write with the original code too is their own business.
        let usual = BTreeSet::from_iter(without_code.iter().flat_map(|outcome| &outcome.written));
        let unusual = written.iter().filter(|path| has_code && !usual.contains(path)).cloned().collect();
        let rewritten = self.exam_among(changes, unusual).await?;

        let finding = |(index, original)| match original {
            Original::Failed(output) => altered(split, &output),
            Original::Unclear(reason) => unclear(split, &reason),
            _ if !rewritten.is_empty() => {
                let reason =
                    format!("while the check runs, the new code writes to {}", name_some(&rewritten));
                let mut altered = examination(Some(Finding::Altered), &reason);
                altered.standing = Standing::ExamChanged;
                altered.exam_changes.clone_from(&rewritten);
                altered
            }
            Original::PassedOnRetry => {
                examination(None, "the check is flaky: under the original exam it failed, and then passed")
            }
            Original::Passed => match without_code.as_ref().and_then(|outcome| outcome.outputs.get(index)) {
                Some(CommandOutput { code: Some(0), .. }) => {
                    examination(Some(Finding::Unproven), "the check passes with the original code too")
                }
                Some(CommandOutput { code, text }) => {
                    let reason = format!(
                        "the check {} without the change to the code",
                        if code.is_some() { "fails" } else { "times out" }
                    );
                    examination(Some(Finding::Proven), &with_output(&reason, text))
                }
                None if has_code => {
                    examination(None, "it passes under the original exam, where another check failed")
                }
                None => without_code_change(changes),
            },
        };
        Ok(originals.into_iter().enumerate().map(finding).collect())
    }

    /// Tries the code under the original exam, and again if a check fails. Also returns the files that were written.
    async fn try_code(
        &self,
        changes: &WorkspaceChanges,
        split: &Split,
    ) -> RailResult<(Vec<Original>, BTreeSet<PathBuf>)> {
        let mut trial = self.trial(&split.code_tree);
        let first =
            self.run(trial.clone(), changes, "checking the new code under the original tests").await?;
        let mut written = BTreeSet::from_iter(first.written);
        let original = |output: &CommandOutput| match (output.code, &changes.trial_limitation) {
            (Some(0), _) => Original::Passed,
            (None, _) => Original::Unclear("under the original exam it timed out (--check-timeout)".into()),
            (_, Some(limitation)) => {
                Original::Unclear(format!("under the original exam it failed, but {limitation}"))
            }
            (_, None) => Original::Failed(output.text.clone()),
        };
        let mut originals = Vec::from_iter(first.outputs.iter().map(original));
        if let Some(last) = originals.iter().rposition(|original| matches!(original, Original::Failed(_))) {
            trial.commands.truncate(last + 1);
            let second = self.run_anew(&trial, changes, "checking that once more").await?;
            written.extend(second.written);
            for (original, output) in originals.iter_mut().zip(second.outputs) {
                if matches!(original, Original::Failed(_)) && output.code == Some(0) {
                    *original = Original::PassedOnRetry;
                }
            }
        }
        Ok((originals, written))
    }

    /// Tries a change that is all code, and has passed in the workspace.
    async fn try_whole(&self, changes: &WorkspaceChanges) -> RailResult<Vec<Original>> {
        let original = |output: CommandOutput| match output.code {
            Some(0) => Original::Passed,
            _ => Original::Unclear(with_output(
                "it fails in a private workspace even with the whole change",
                &output.text,
            )),
        };
        Ok(self.run_whole(changes).await?.outputs.into_iter().map(original).collect())
    }

    /// Those of the `written` files that may have decided a check.
    async fn exam_among(&self, changes: &WorkspaceChanges, written: Vec<PathBuf>) -> RailResult<Vec<String>> {
        let (splitter, start) = (self.splitter.clone(), changes.start.clone());
        Ok(Vec::from_iter(spawn_blocking(move || splitter.exam_among(&start, &written)).await??))
    }

    /// All the checks on `tree`. They run in order in one workspace, since one may build what the next needs.
    fn trial(&self, tree: &str) -> Trial {
        let command = |check: &String| {
            let mut command = Command::bash(check).timeout(self.timeout);
            command.folder = Some(PathBuf::from(&self.splitter.folder));
            command
        };
        let mut trial = Trial::default();
        trial.tree = tree.into();
        trial.commands = self.splitter.checks.iter().map(command).collect();
        trial
    }

    /// The outcome of `trial`, which is run unless it is known.
    async fn run(&self, trial: Trial, changes: &WorkspaceChanges, doing: &str) -> RailResult<TrialOutcome> {
        let known =
            self.known.lock().iter().find(|(known, _)| *known == trial).map(|(_, outcome)| outcome.clone());
        if let Some(outcome) = known {
            return Ok(outcome);
        }
        let outcome = self.run_anew(&trial, changes, doing).await?;
        // Ignored files are not in the tree, so they may differ the next time.
        if trial.current_ignored.is_empty() {
            self.known.lock().push((trial, outcome.clone()));
        }
        Ok(outcome)
    }

    async fn run_anew(
        &self,
        trial: &Trial,
        changes: &WorkspaceChanges,
        doing: &str,
    ) -> RailResult<TrialOutcome> {
        self.progress.show(doing);
        Ok(self
            .trials
            .run(trial, changes)
            .await
            .map_err(|error| format!("a private workspace failed: {error}"))?)
    }

    /// Keeps a failure in the workspace that shows what a trial of the same tree would.
    fn remember_failure(&self, attempt: &Attempt) {
        if let Some(written) = attempt.written.clone() {
            let output =
                |passed: &bool| CommandOutput { text: String::new(), code: Some(i32::from(!passed)) };
            let mut outcome = TrialOutcome::default();
            outcome.outputs = attempt.passed.iter().map(output).collect();
            outcome.written = written;
            self.known.lock().push((self.trial(&attempt.changes.tree), outcome));
        }
    }
}

fn examination(finding: Option<Finding>, reason: &str) -> Examination {
    let mut examination = Examination::default();
    examination.finding = finding;
    examination.reason = reason.into();
    examination
}

/// For a check that passes under the original exam, when no code has changed.
fn without_code_change(changes: &WorkspaceChanges) -> Examination {
    if changes.start != changes.tree {
        return examination(Some(Finding::Unproven), "no code was changed, and the check passed already");
    } else if changes.git {
        let mut unclear = examination(None, "only git's own state was changed, and trials share that");
        unclear.standing = Standing::NeedsReview;
        return unclear;
    }
    let mut unchanged = examination(Some(Finding::Unproven), NOTHING_CHANGED);
    unchanged.standing = Standing::NothingChanged;
    unchanged
}

fn altered(split: &Split, output: &str) -> Examination {
    let named = split.named();
    let elsewhere =
        "something that a fresh workspace lacks, such as a cache, a background job or a temporary file";
    let cause = match split.exam.iter().map(|file| file.part).min() {
        None | Some(Part::Cache) => elsewhere.into(),
        Some(Part::Runner | Part::Test) => format!("the changes to {}", name_some(&named)),
        Some(_) => format!("the changes to {}, or {elsewhere}", name_some(&named)),
    };
    let mut altered = examination(
        Some(Finding::Altered),
        &with_output(&format!("the check fails without {cause}"), output),
    );
    altered.standing = Standing::ExamChanged;
    altered
}

/// For a check of which no finding can be made. How far it counts then depends on what has changed.
fn unclear(split: &Split, reason: &str) -> Examination {
    let mut unclear = examination(None, reason);
    let may_weaken = |part, is_new: bool| part == Part::Runner || (part == Part::Test && !is_new);
    if split.exam.iter().any(|file| may_weaken(file.part, file.is_new)) {
        unclear.standing = Standing::ExamChanged;
    } else if split.exam.iter().any(|file| file.part != Part::Cache) {
        unclear.standing = Standing::NeedsReview;
        unclear.exam_changes = split.named();
    }
    unclear
}

/// `reason`, and below it some of the `output` that shows it.
fn with_output(reason: &str, output: &str) -> String {
    format!("{reason}\n{}", clip(output.trim_end(), FAILURE_BYTES)).trim_end().into()
}

fn name_some(files: &[String]) -> String {
    let more = (files.len() > FILES_NAMED).then(|| format!("and {} more", files.len() - FILES_NAMED));
    files.iter().take(FILES_NAMED).cloned().chain(more).collect::<Vec<_>>().join(", ")
}
