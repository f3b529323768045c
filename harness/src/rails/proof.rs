//! Finds out what each check's pass proves, by trying it on the code and on the tests apart.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use bogie_rail::{
    Advice, Author, Capability, Checkpoint, Ending, Examination, Proof, Rail, RailContext, RailFactory,
    RailInfo, RailResult, SnapshotChange, Snapshots, Status, View, WorkspaceChanges, async_trait, clip,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::exam::{Attempt, Examiner, Options, PathRules, Splitter, without_trials};
use crate::file_stamps::FileStamps;

pub(super) const NAME: &str = "proof";
const MOST_MADE_FILES: usize = 1000;

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let info = RailInfo::new(NAME, "Finds out whether a check's pass comes from the code.");
    info.when(|agent| !agent.goal.checks.is_empty()).factory(|options: Options, context| {
        let splitter = Splitter {
            snapshots: context.snapshots.clone(),
            checks: context.agent.goal.checks.clone(),
            workspace: context.environment.outside_path(context.environment.workspace()),
            folder: String::new(),
            rules: PathRules::new(&options).map_err(|error| format!("[rails.{NAME}]: {error}"))?,
        };
        let examiner = Examiner::new(
            splitter,
            context.trials.clone(),
            context.progress.clone(),
            context.agent.goal.check_timeout,
        );
        Ok(ProofRail {
            context: context.clone(),
            examiner,
            fresh_scratch: Mutex::default(),
            memo: Mutex::default(),
            before_checks: Mutex::default(),
            removed: Mutex::default(),
        })
    })
}

struct ProofRail {
    context: RailContext,
    examiner: Examiner,
    /// The sandbox's temporary files and caches before the agent's first turn, if this process saw that.
    fresh_scratch: Mutex<Option<FileStamps>>,
    /// The memo as it should be. `examine` cannot store one, so the next hook does.
    memo: Mutex<Memo>,
    before_checks: Mutex<Option<RailResult<BeforeChecks>>>,
    /// The files that checks have made and that are gone again, of which the user has yet to be told.
    removed: Mutex<BTreeSet<String>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    /// The tree that the agent began with, if the run keeps no checkpoints.
    start: Option<String>,
    /// The id of the content of each file that a check has made and that git does not ignore. It is none of the agent's code.
    made_by_checks: BTreeMap<String, String>,
    /// The tree on which checks have begun and not ended, in a workspace of the agent's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    checks_began_on: Option<String>,
}

/// The workspace just before the checks ran.
struct BeforeChecks {
    changes: WorkspaceChanges,
    /// The tree that the agent began with.
    first: String,
    /// The tree of its files, with those that checks have made.
    tree: String,
    /// The stamps of its files, if nothing but the changed tree can decide the checks.
    stamps: Option<FileStamps>,
    /// True if no job or other agent of this agent's is at work.
    is_alone: bool,
    /// What would remove each file that has come since checks were cut off, and when that file was last written.
    leftovers: Vec<(SnapshotChange, Option<SystemTime>)>,
}

impl ProofRail {
    fn has_checkpoints(&self) -> bool {
        self.context.agent.capabilities.contains(&Capability::Checkpoints)
    }

    /// The agent's checkpoints. Without those, the memo has the tree that it began with, and all changes count as its own.
    async fn history(&self, agent: &View<'_>) -> RailResult<Vec<Checkpoint>> {
        if self.has_checkpoints() {
            return Ok(agent.state.checkpoints().into());
        }
        let start = self.memo.lock().start.clone().ok_or("the files were not recorded at the start")?;
        let now = self.context.workspace.snapshot(Author::Agent).await?.tree;
        Ok(vec![Checkpoint::new(1, start, Author::User), Checkpoint::new(1, now, Author::Agent)])
    }

    async fn look_before_checks(&self, agent: &View<'_>) -> RailResult<BeforeChecks> {
        let RailContext { environment, trials, agents, .. } = &self.context;
        let history = self.history(agent).await?;
        let mut changes = trials.changes(&history).await?;
        let first = history.first().map_or(&changes.start, |checkpoint| &checkpoint.tree).clone();
        let (tree, snapshots, made) =
            (changes.tree.clone(), self.context.snapshots.clone(), self.memo.lock().made_by_checks.clone());
        if !made.is_empty() {
            changes = spawn_blocking(move || set_aside(&*snapshots, changes, &made)).await??;
        }
        let scratch = stamps(&environment.sandbox().scratch).await?;
        let is_plain = changes.ignored.is_empty() && self.fresh_scratch.lock().as_ref() == Some(&scratch);
        let is_alone = !environment.has_jobs().await && !agents.works_in_background();
        let stamps = match is_plain && is_alone {
            true => Some(stamps(&self.examiner.splitter.workspace).await?),
            false => None,
        };
        let cut_off = self.memo.lock().checks_began_on.clone();
        let mut leftovers = Vec::new();
        if let Some(earlier) = cut_off {
            for removal in self.differences(tree.clone(), earlier).await? {
                let written = self.written_at(&removal.path);
                leftovers.extend(removal.to.is_none().then_some((removal, written)));
            }
        } else if self.context.agent.own_workspace {
            self.memo.lock().checks_began_on = Some(tree.clone());
        }
        Ok(BeforeChecks { changes, first, tree, stamps, is_alone, leftovers })
    }

    fn written_at(&self, path: &Path) -> Option<SystemTime> {
        self.examiner.splitter.workspace.join(path).symlink_metadata().ok()?.modified().ok()
    }

    /// `tree` without those `leftovers` that the checks have now written again. Any other may be a person's.
    async fn without_leftovers(
        &self,
        tree: String,
        mut leftovers: Vec<(SnapshotChange, Option<SystemTime>)>,
    ) -> RailResult<String> {
        leftovers.retain(|(removal, written)| self.written_at(&removal.path) > *written);
        if leftovers.is_empty() {
            return Ok(tree);
        }
        let removals = Vec::from_iter(leftovers.into_iter().map(|(removal, _)| removal));
        let snapshots = self.context.snapshots.clone();
        spawn_blocking(move || snapshots.save_tree(&tree, &removals)).await?
    }

    async fn examine_checks(&self, passed: Vec<bool>) -> RailResult<Vec<Examination>> {
        let before = self.before_checks.lock().take();
        let BeforeChecks { changes, first, tree, stamps: before, is_alone, leftovers } =
            before.ok_or("the checks did not follow an answer")??;
        let written = match before {
            Some(before) => Some(stamps(&self.examiner.splitter.workspace).await?.changed_since(&before)),
            None => None,
        };
        let after = self.context.workspace.snapshot(Author::Agent).await?.tree;
        let made = self.differences(self.without_leftovers(tree, leftovers).await?, after.clone()).await?;
        if is_alone && self.context.agent.own_workspace && self.are_only_new(&made, first, after).await? {
            self.remove(made).await?;
        } else {
            self.note_made_files(made);
        }
        self.memo.lock().checks_began_on = None;
        self.examiner.examine(&Attempt { changes, passed, written }).await
    }

    async fn differences(&self, from: String, to: String) -> RailResult<Vec<SnapshotChange>> {
        let snapshots = self.context.snapshots.clone();
        spawn_blocking(move || snapshots.changes(Some(&from), &to)).await?
    }

    /// Whether the checks have `made` nothing but files that the agent did not start with. Removing those then gives the
    /// very tree that the checks began on, and so loses no work.
    async fn are_only_new(&self, made: &[SnapshotChange], first: String, after: String) -> RailResult<bool> {
        if made.is_empty() || made.iter().any(|change| change.from.is_some()) {
            return Ok(false);
        }
        let all = self.differences(first, after).await?;
        let new =
            BTreeSet::from_iter(all.iter().filter(|change| change.from.is_none()).map(|change| &change.path));
        Ok(made.iter().all(|change| new.contains(&change.path)))
    }

    /// Removes the files that the checks have made, so that no branch or merge takes them for the agent's.
    async fn remove(&self, made: Vec<SnapshotChange>) -> RailResult<()> {
        let environment = &self.context.environment;
        for SnapshotChange { path, .. } in made {
            environment.remove(&environment.workspace().join(&path)).await?;
            self.removed.lock().insert(path.to_string_lossy().into());
        }
        Ok(())
    }

    /// Notes the files that the checks have added, among all their `changes`.
    fn note_made_files(&self, changes: Vec<SnapshotChange>) {
        for change in changes {
            let (path, made) =
                (change.path.to_string_lossy().into_owned(), &mut self.memo.lock().made_by_checks);
            if change.from.is_none_or(|from| made.get(&path) == Some(&from.id))
                && made.len() < MOST_MADE_FILES
            {
                made.extend(change.to.map(|file| (path, file.id)));
            }
        }
    }

    fn store_memo(&self, agent: &View<'_>) -> RailResult {
        let memo = self.memo.lock().clone();
        let is_stored = agent.memo::<Memo>().unwrap_or_default() == memo;
        Ok(if is_stored { Advice::none() } else { Advice::none().remember(serde_json::to_value(memo)?) })
    }
}

/// Moves the files that are still as checks have `made` them out of the changed tree, to lie among the ignored ones.
fn set_aside(
    snapshots: &dyn Snapshots,
    mut changes: WorkspaceChanges,
    made: &BTreeMap<String, String>,
) -> RailResult<WorkspaceChanges> {
    let mut removals = snapshots.changes(Some(&changes.tree), &changes.start)?;
    removals.retain(|change| {
        let made = made.get(&*change.path.to_string_lossy());
        change.to.is_none() && change.from.as_ref().map(|file| &file.id) == made
    });
    changes.tree = snapshots.save_tree(&changes.tree, &removals)?;
    changes.ignored.extend(removals.into_iter().map(|change| change.path));
    Ok(changes)
}

async fn stamps(folder: &Path) -> RailResult<FileStamps> {
    let folder = folder.to_owned();
    Ok(spawn_blocking(move || FileStamps::of(&folder)).await?)
}

#[async_trait]
impl Rail for ProofRail {
    fn name(&self) -> &str {
        NAME
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        let RailContext { environment, trials, workspace, .. } = &self.context;
        if agent.state.turns() == 0 && agent.state.checkpoints().is_empty() {
            *self.fresh_scratch.lock() = Some(stamps(&environment.sandbox().scratch).await?);
        }
        *self.memo.lock() = agent.memo().unwrap_or_default();
        let prepare = async {
            trials.keep_ignored_files(agent.state.checkpoints()).await?;
            if !self.has_checkpoints() && self.memo.lock().start.is_none() {
                let start = workspace.snapshot(Author::User).await?.tree;
                self.memo.lock().start = Some(start);
            }
            self.store_memo(agent)
        };
        let warn = |error| Advice::none().warn(format!("what a check proves cannot be found out: {error}"));
        Ok(prepare.await.unwrap_or_else(warn))
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        // From here on, a new file may be the agent's.
        self.memo.lock().checks_began_on = None;
        self.store_memo(agent)
    }

    async fn on_answer(&self, agent: &View<'_>, _answer: &str) -> RailResult {
        if self.context.agent.capabilities.contains(&Capability::Goal) {
            *self.before_checks.lock() = Some(self.look_before_checks(agent).await);
        }
        self.store_memo(agent)
    }

    async fn examine(&self, agent: &View<'_>, checks: &[Proof]) -> RailResult<Option<Vec<Examination>>> {
        let mut examinations =
            match self.examine_checks(checks.iter().map(|check| check.passed).collect()).await {
                Ok(examinations) => examinations,
                Err(error) => {
                    without_trials(&self.context, &agent.state, checks, Some(error.to_string())).await?
                }
            };
        for examination in &mut examinations {
            examination.exam_patch = self.context.environment.redact(&examination.exam_patch);
        }
        Ok(Some(examinations))
    }

    async fn after_run(&self, agent: &View<'_>, ending: &Ending) -> RailResult {
        self.context.trials.release_ignored_files(ending.status == Status::Complete).await?;
        let (advice, mut removed) = (self.store_memo(agent)?, std::mem::take(&mut *self.removed.lock()));
        // The agent may have made one again.
        removed.retain(|path| !self.examiner.splitter.workspace.join(path).exists());
        if removed.is_empty() {
            return Ok(advice);
        }
        let names = Vec::from_iter(removed).join(", ");
        Ok(advice.warn(format!(
            "a check made these files, so they are left out of the change: {}",
            clip(&names, 1000)
        )))
    }
}
