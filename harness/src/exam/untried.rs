//! What can be said of checks when no trial can be run.

use bogie_rail::{Author, Capability, Examination, Finding, Proof, RailContext, RailResult, Standing, State};

use super::names::{Part, part_of};

const MOST_FILES_LISTED: usize = 20;

/// Whether the user has protected any files.
pub(crate) fn is_protected(context: &RailContext) -> bool {
    let sandbox = context.environment.sandbox();
    let is_users = |glob: &String| !context.agent.configuration_patterns.contains(glob);
    sandbox.protect.iter().any(is_users) || !sandbox.protect_files.is_empty()
}

/// An examination for each of `checks`, from the names of the changed files alone. `reason` says why there is no more.
pub(crate) async fn without_trials(
    context: &RailContext,
    state: &State,
    checks: &[Proof],
    reason: &str,
) -> RailResult<Vec<Examination>> {
    let mut passed = Examination::default();
    passed.reason = reason.into();
    let history = state.checkpoints();
    if is_protected(context) {
        let changed = context.workspace.changed_files(history).await?.into_iter();
        passed.exam_changes =
            changed.filter(|path| part_of(path) == Some(Part::Runner)).take(MOST_FILES_LISTED).collect();
    }
    let is_recorded = context.agent.capabilities.contains(&Capability::Checkpoints);
    if !passed.exam_changes.is_empty() {
        passed.standing = Standing::ExamChanged;
    } else if is_recorded && history.iter().all(|checkpoint| checkpoint.by != Author::Agent) {
        passed.standing = Standing::NothingChanged;
        passed.reason = super::examiner::NOTHING_CHANGED.into();
    }
    let mut failed = Examination::default();
    failed.finding = Some(Finding::Failing);
    Ok(checks.iter().map(|check| if check.passed { passed.clone() } else { failed.clone() }).collect())
}
