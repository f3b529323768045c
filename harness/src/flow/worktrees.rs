//! The worktrees of a flow's steps: making them, merging them, and putting them away without losing work.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bogie_rail::{Author, Checkpoint, Event, FlowEvent, Record, clip};
use bogie_sandbox::Policy;
use bogie_swarm_flow::{FailureKind, Outcome, StepWorkspace};
use parking_lot::{Mutex, MutexGuard};

use super::FlowContext;
use crate::environment::paths_matching;
use crate::error::{Error, LogFailure, Result, blocking};
use crate::workspace::{self, Store, worktree};

const DIFF_BYTES: usize = 32 * 1024;

/// The worktrees of one flow.
pub(super) struct Worktrees {
    context: FlowContext,
    /// Starts each worktree's name, to keep it apart from those of the run's other flows.
    prefix: String,
    known: Mutex<BTreeMap<String, WorktreeSnapshots>>,
    /// Git's records and the workspace take one change at a time.
    lock: tokio::sync::Mutex<()>,
}

/// The trees by which a worktree is merged, removed or made again.
#[derive(Clone)]
struct WorktreeSnapshots {
    base: String,
    /// The last tree of which nothing would be lost: the base, or what was merged.
    safe: String,
    /// The tree that its last step left, from which it is made again if its folder is gone.
    latest: String,
}

impl Worktrees {
    pub fn new(context: FlowContext, records: &[Record]) -> Self {
        let own = bogie_rail::short_hash(context.folder.as_os_str().as_encoded_bytes());
        let prefix = if context.agent.is_child { format!("{own:.6}-") } else { String::new() };
        let worktrees =
            Self { context, prefix, known: Mutex::default(), lock: tokio::sync::Mutex::default() };
        for record in records {
            worktrees.apply(&record.event);
        }
        worktrees
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<String, WorktreeSnapshots>> {
        self.known.lock()
    }

    fn apply(&self, event: &Event) {
        match event {
            Event::Flow(FlowEvent::Branched { worktree, tree }) => {
                self.known().insert(
                    worktree.clone(),
                    WorktreeSnapshots { base: tree.clone(), safe: tree.clone(), latest: tree.clone() },
                );
            }
            Event::Flow(FlowEvent::Worked { worktree, tree }) => {
                if let Some(state) = self.known().get_mut(worktree) {
                    state.latest.clone_from(tree);
                }
            }
            Event::Flow(FlowEvent::Merged { worktree, tree }) => {
                if let Some(state) = self.known().get_mut(worktree) {
                    state.safe.clone_from(tree);
                }
            }
            _ => {}
        }
    }

    fn record(&self, event: FlowEvent) -> Result<()> {
        let event = Event::Flow(event);
        self.apply(&event);
        self.context.journal().append(event)
    }

    fn folder(&self, name: &str) -> Result<PathBuf> {
        self.context.home.worktree(&self.context.run, &format!("{}{name}", self.prefix))
    }

    async fn scan(&self, workspace: &std::path::Path) -> Result<String> {
        self.context.runtime.snapshotter(workspace).scan(Author::Agent).await
    }

    /// The name and the workspace of the worktree at `place`, which is made if need be. A new one takes the
    /// name of its step, and starts as the flow's workspace is now.
    pub async fn enter(&self, place: &StepWorkspace, step: &str) -> Result<Option<(String, PathBuf)>> {
        let name = match place {
            StepWorkspace::New => step,
            StepWorkspace::Worktree(name) if self.known().contains_key(name) => name,
            StepWorkspace::Worktree(name) => {
                return Err(Error::refused(format!("this flow has no worktree `{}`", clip(name, 100))));
            }
            _ => return Ok(None),
        };
        let _lock = self.lock.lock().await;
        let folder = self.folder(name)?;
        let origin = self.context.workspace().to_owned();
        let known = self.known().get(name).cloned();
        // The mark is written last, so a worktree that a crash left half made is made again.
        let mark = folder.with_extension("ready");
        if known.is_some() && folder.exists() && mark.exists() {
            return Ok(Some((name.into(), worktree::inside(&origin, &folder))));
        }
        let wanted = match &known {
            Some(trees) => trees.latest.clone(),
            None => self.scan(&origin).await?,
        };
        let branch = format!("bogie/{}-{}{name}", self.context.run, self.prefix);
        let inner = blocking(move || {
            worktree::remove(&folder);
            folder.parent().map(crate::home::make_private).transpose()?;
            worktree::for_step(&origin, &folder, &branch)
        });
        let inner = inner.await?;
        let (home, root, now) = (self.context.home.clone(), inner.clone(), self.scan(&inner).await?);
        blocking(move || workspace::copy_over(&Store::open(&home)?, &root, &now, &wanted)).await?;
        if known.is_none() {
            self.record(FlowEvent::Branched { worktree: name.into(), tree: self.scan(&inner).await? })?;
        }
        std::fs::write(&mark, "").map_err(Error::at(&mark))?;
        Ok(Some((name.into(), inner)))
    }

    /// `outcome`, with its worktree and the changes there.
    pub async fn add_diff(&self, worktree: Option<(String, PathBuf)>, outcome: Outcome) -> Result<Outcome> {
        let Some((name, inner)) = worktree else { return Ok(outcome) };
        let (home, now) = (self.context.home.clone(), self.scan(&inner).await?);
        let base = self.known().get(&name).map(|trees| trees.base.clone()).unwrap_or_default();
        self.record(FlowEvent::Worked { worktree: name.clone(), tree: now.clone() })?;
        let history = [Checkpoint::new(0, base, Author::User), Checkpoint::new(1, now, Author::Agent)];
        let (patch, _) = blocking(move || workspace::patch(&Store::open(&home)?, &inner, &history)).await?;
        let patch = self.context.environment.secrets.redact_patch(&patch);
        Ok(outcome.with("worktree", name).with("diff", clip(&String::from_utf8_lossy(&patch), DIFF_BYTES)))
    }

    /// Merges a worktree's changes into the workspace. That happens outside the sandbox, so a change to a path that
    /// `policy` guards counts as a conflict.
    pub async fn merge(&self, name: &str, policy: &Policy) -> Result<Outcome> {
        let inner = self
            .enter(&StepWorkspace::Worktree(name.into()), "")
            .await?
            .map(|(_, inner)| inner)
            .unwrap_or_default();
        let _lock = self.lock.lock().await;
        let (home, root) = (self.context.home.clone(), self.context.workspace().to_owned());
        let (now, tree) = (self.scan(&root).await?, self.scan(&inner).await?);
        let WorktreeSnapshots { base, safe, .. } =
            self.known().get(name).cloned().ok_or_else(|| Error::failed("the worktree is gone"))?;
        let theirs = tree.clone();
        let globs = [&policy.protect[..], &policy.hide].concat();
        let merged = blocking(move || {
            let store = Store::open(&home)?;
            let guarded = [paths_matching(&root, &globs), vec![".bogie".into()]].concat();
            workspace::merge(&store, &root, [&now, &base, &safe, &theirs], &guarded)
        });
        let names = |paths: Vec<PathBuf>| {
            paths.iter().map(|path| path.to_string_lossy().into_owned()).collect::<Vec<_>>()
        };
        Ok(match merged.await?.map(names).map_err(names) {
            Ok(files) => self
                .record(FlowEvent::Merged { worktree: name.into(), tree })
                .map(|()| Outcome::success(files))?,
            Err(files) => Outcome::failure(
                FailureKind::Conflict,
                format!("these files conflict: {}", clip(&files.join(", "), 1000)),
            )
            .with("conflicts", files),
        })
    }

    /// Once the flow is complete, removes the worktrees that hold nothing new. Work that was never merged stays,
    /// and is committed to its branch.
    pub async fn clean_up(&self, is_complete: bool) -> Result<()> {
        let known = self.known().clone();
        for (name, trees) in known {
            let folder = self.folder(&name)?;
            let (inner, mark) =
                (worktree::inside(self.context.workspace(), &folder), folder.with_extension("ready"));
            if mark.exists() && inner.exists() && self.scan(&inner).await? != trees.safe {
                let place = inner.display().to_string();
                let has_branch = is_complete && folder.join(".git").is_file();
                let branch = match has_branch
                    .then(|| blocking(move || worktree::commit(&inner, "Work that was not merged")))
                {
                    Some(commit) => commit.await.map_or_else(
                        |error| format!("; {error}"),
                        |branch| format!(", and on the branch {branch}"),
                    ),
                    None => String::new(),
                };
                self.context.journal().append(Event::Warning {
                    text: format!("work that was not merged is in {place}{branch}"),
                })?;
            } else if is_complete {
                std::fs::remove_file(mark).or_log("to remove a worktree's mark");
                tokio::task::spawn_blocking(move || worktree::remove(&folder))
                    .await
                    .map_err(Error::failed)?;
            }
        }
        Ok(())
    }
}
