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

/// An examination for each of `checks`, from the names of the changed files alone. `error` is what kept trials from
/// being run, unless the user has left them out. The agent may have caused it, so a judge must then look.
pub(crate) async fn without_trials(
    context: &RailContext,
    state: &State,
    checks: &[Proof],
    error: Option<String>,
) -> RailResult<Vec<Examination>> {
    let mut passed = Examination::default();
    let history = state.checkpoints();
    if is_protected(context) {
        let changed = context.workspace.changed_files(history).await?.into_iter();
        passed.exam_changes =
            changed.filter(|path| part_of(path) == Some(Part::Runner)).take(MOST_FILES_LISTED).collect();
    }
    let is_recorded = context.agent.capabilities.contains(&Capability::Checkpoints);
    passed.standing = match error {
        _ if !passed.exam_changes.is_empty() => Standing::ExamChanged,
        _ if is_recorded && history.iter().all(|checkpoint| checkpoint.by != Author::Agent) => {
            Standing::NothingChanged
        }
        Some(_) => Standing::NeedsReview,
        None => Standing::Counts,
    };
    passed.reason = match passed.standing {
        Standing::NothingChanged => super::examiner::NOTHING_CHANGED.into(),
        _ => error.unwrap_or("the `proof` rail is left out".into()),
    };
    let mut failed = Examination::default();
    failed.finding = Some(Finding::Failing);
    Ok(checks.iter().map(|check| if check.passed { passed.clone() } else { failed.clone() }).collect())
}
