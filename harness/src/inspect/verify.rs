//! Makes a finding for anyone's change, with no model.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{Author, Finding, Goal, Progress, Proof, Trials, WorkspaceChanges, clip};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::exam::{Attempt, Examiner, PathRules, Splitter, WeakenedTest, proof_of};
use crate::home::{Home, make_private};
use crate::repository::{from_top, top_of};
use crate::runtime::{AgentConfig, Launch, LocalTrials};
use crate::workspace::StoredSnapshots;

/// The change to verify.
#[derive(Default)]
pub struct Subject {
    /// The commit that it starts from, if that is not `HEAD`.
    pub base: Option<String>,
    /// The change as a patch. Without one, it is the working tree.
    pub patch: Option<Vec<u8>>,
}

/// What the checks show about a change. As JSON, it is what `bogie verify --json` prints.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// The finding of the checks together, if one could be made.
    pub finding: Option<Finding>,
    /// Why it is that finding, or none.
    pub reason: String,
    /// Each check, with its own finding.
    pub proofs: Vec<Proof>,
    /// The files that differ from the base, relative to the top of the repository.
    pub changed_files: Vec<String>,
    /// The tests that were removed, skipped or emptied.
    pub weakened_tests: Vec<WeakenedTest>,
    /// What the user should know.
    pub warnings: Vec<String>,
}

/// Runs the checks of `launch` on `subject`, only in private workspaces. It gives nothing if `interrupt` ends first.
pub async fn verify(
    home: &Home,
    launch: Launch,
    subject: Subject,
    progress: Arc<dyn Progress>,
    interrupt: impl Future<Output = ()>,
) -> Result<Option<Verification>> {
    let mut config = AgentConfig::new(home, &launch, None)?;
    if config.config.settings.check.is_empty() {
        return Err(config
            .config
            .with_warnings(Error::refused("there is nothing to verify with; give --check COMMAND")));
    }
    let options = config.config.settings.rails.get(crate::rails::PROOF).cloned().unwrap_or_default();
    let rules = PathRules::new(&serde_json::from_value(options.into()).map_err(Error::refused)?)
        .map_err(Error::refused)?;
    let (folder, _in_use) = working_folder(home)?;
    // The change is that of the whole repository, wherever in it the checks start.
    let start = from_top(&config.workspace).to_string_lossy().into_owned();
    config.workspace = top_of(&config.workspace).into();
    config.config.settings.setup = None;
    let work = async {
        config.workspaces_in(folder.join("workspaces"), &folder)?;
        let trials = Arc::new(LocalTrials::new(config.clone(), Some(folder.clone())));
        let splitter = Splitter {
            snapshots: Arc::new(StoredSnapshots::new(home.clone())),
            checks: config.config.settings.check.clone(),
            workspace: config.workspace.clone(),
            folder: start,
            rules,
        };
        let timeout = config.config.settings.check_timeout.unwrap_or(Goal::default().check_timeout);
        let examiner = Examiner::new(splitter, trials.clone(), progress, timeout);
        let changes = read_change(&config, &trials, subject).await?;
        examine(&examiner, changes).await.map_err(Error::refused)
    };
    let verification = tokio::select! {
        verification = Box::pin(work) => verification.map(Some),
        () = interrupt => Ok(None),
    };
    bogie_sandbox::Sandbox::discard(&folder);
    Ok(verification?.map(|verification| Verification { warnings: config.config.warnings, ..verification }))
}

/// A new folder for the files of one verification, with its lock. Those of verifications that were killed are removed.
fn working_folder(home: &Home) -> Result<(PathBuf, File)> {
    let parent = home.data.join("verify");
    make_private(&parent)?;
    let make = || {
        // No other process may look while this one's folder has no lock yet.
        let all = File::open(&parent)?;
        all.lock()?;
        for folder in parent.read_dir()?.flatten().map(|entry| entry.path()) {
            if File::open(&folder).is_ok_and(|folder| folder.try_lock().is_ok()) {
                bogie_sandbox::Sandbox::discard(&folder);
            }
        }
        let folder = tempfile::tempdir_in(&parent)?.keep().canonicalize()?;
        let in_use = File::open(&folder)?;
        in_use.lock().map(|()| (folder, in_use))
    };
    make().map_err(Error::at(&parent))
}

async fn read_change(
    config: &AgentConfig,
    trials: &LocalTrials,
    subject: Subject,
) -> Result<WorkspaceChanges> {
    let (base, patched) =
        config.workspaces()?.trees_of_commit(subject.base.as_deref(), subject.patch.as_deref()).await?;
    let mut changes = WorkspaceChanges::default();
    changes.start = base;
    changes.tree = match patched {
        Some(tree) => tree,
        None => config.snapshotter().scan(Author::User).await?.tree,
    };
    trials.keep_ignored_files(&[]).await.map_err(Error::failed)?;
    trials.describe_trials(&mut changes).await?;
    Ok(changes)
}

async fn examine(examiner: &Examiner, changes: WorkspaceChanges) -> bogie_rail::RailResult<Verification> {
    let changed = examiner.splitter.snapshots.changes(Some(&changes.start), &changes.tree)?;
    let weakened_tests = examiner.weakened_tests(&changes).await?;
    let whole = examiner.run_whole(&changes).await?;
    let timed_out = Vec::from_iter(whole.outputs.iter().map(|output| output.code.is_none()));
    let mut proofs = Vec::new();
    for (check, output) in examiner.splitter.checks.iter().zip(whole.outputs) {
        if matches!(output.code, Some(126 | 127)) && changes.trial_limitation.is_none() {
            return Err(format!(
                "the check `{}` cannot start: {}",
                clip(check, 200),
                clip(output.text.trim(), 1000)
            )
            .into());
        }
        proofs.push(proof_of(check, output, examiner.timeout));
    }
    let limitation = changes.trial_limitation.clone();
    let passed = proofs.iter().map(|proof| proof.passed).collect();
    let examinations = examiner.examine(&Attempt { changes, passed, written: Some(whole.written) }).await?;
    for ((proof, examination), timed_out) in proofs.iter_mut().zip(examinations).zip(timed_out) {
        proof.record(&examination);
        if timed_out {
            proof.reason = "the check times out (--check-timeout)".into();
        }
        if let Some(limitation) = limitation.as_ref().filter(|_| !proof.passed) {
            proof.finding = None;
            proof.reason = format!("it failed, but {limitation}");
        }
    }
    // One check that proves the change is enough, as long as no other speaks against it.
    let order = [Some(Finding::Failing), Some(Finding::Altered), None, Some(Finding::Proven)];
    let deciding = order.iter().find_map(|finding| proofs.iter().find(|proof| proof.finding == *finding));
    let deciding = deciding.or(proofs.first()).ok_or("no check was run")?;
    Ok(Verification {
        finding: deciding.finding,
        reason: deciding.short_reason().into(),
        changed_files: changed.iter().map(|change| change.path.to_string_lossy().into()).collect(),
        warnings: Vec::new(),
        weakened_tests,
        proofs,
    })
}
