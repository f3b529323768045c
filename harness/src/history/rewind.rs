//! A stored run's changes to files: showing them, taking them back, and branching off before them.

use std::io::Write;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use bogie_rail::{Author, Checkpoint, Ending, Event, FileChange, Record, Snapshot, State, Unsettled};

use super::History;
use crate::error::{Error, LogFailure, Result};
use crate::journal::{self, Journal};
use crate::repository::from_top;
use crate::runtime::RunHeader;
use crate::workspace::{
    self, Coverage, Destination, PendingMerge, Scanner, Store, StoredWorkspace, UndoOutcome, UndoPlan,
    UndoRequest,
};

/// File clocks run up to a tick behind the journal's.
const TICK: Duration = Duration::from_millis(10);

/// The most of a file that is shown.
const SHOWN_BYTES: usize = 1 << 20;

/// The agent's net changes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Patch {
    /// What `git apply` takes.
    pub bytes: Vec<u8>,
    /// Changed files that were too large to keep.
    pub omitted: Vec<PathBuf>,
    /// The ignored files and folders that changed, which the patch does not show.
    pub ignored: Vec<String>,
    /// The parts of git's own state that changed, in words.
    pub git: Vec<String>,
}

/// A run that was made from another.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fork {
    /// Its name.
    pub id: String,
    /// What became of the files.
    pub rewound: UndoOutcome,
}

impl History {
    /// The agent's changes, and nobody else's.
    pub fn diff(&self) -> Result<Patch> {
        let (summary, state) = self.read_settled()?;
        let (bytes, omitted) =
            workspace::patch(&Store::open(&self.home)?, from_top(&summary.origin), state.checkpoints())?;
        let other = workspace::other_changes(&self.home, state.checkpoints())?;
        Ok(Patch { bytes, omitted, ignored: other.ignored, git: other.git })
    }

    /// What differs between the trees of two checkpoints, `most` files at the most, and how many files do. A side
    /// of a link, or of a file that is too large, is one NUL.
    #[doc(hidden)]
    pub fn changes(&self, from: &str, to: &str, most: usize) -> Result<(Vec<FileChange>, usize)> {
        let store = Store::open(&self.home)?;
        let changes = store.changes(from, to)?;
        let shown = changes.iter().take(most).map(|change| {
            let [before, after] = [change.from, change.to]
                .map(|side| side.map(|side| store.source(side, SHOWN_BYTES).unwrap_or(vec![0])));
            FileChange::new(change.path.to_string_lossy(), before, after)
        });
        Ok((shown.collect(), changes.len()))
    }

    /// Takes back what the agent changed after `turn`, and keeps what anyone else did.
    /// A later `turn` than that of an earlier undo brings changes back.
    pub fn undo(&self, turn: u64) -> Result<UndoOutcome> {
        self.undo_with(UndoRequest { turn, keep: Vec::new() })
    }

    /// Like [`undo`](Self::undo), and can keep some files. A path to keep may also be absolute.
    pub fn undo_with(&self, request: UndoRequest) -> Result<UndoOutcome> {
        let (journal, contents) = self.lock()?;
        self.expect_turn(&journal, request.turn)?;
        self.rewind(&journal, &contents.records, request)
    }

    /// The files and commits that an undo would take back, although they may be the user's, from while a command ran.
    #[doc(hidden)]
    pub fn unsure_changes(&self, request: UndoRequest) -> Result<Vec<String>> {
        let (journal, contents) = self.lock()?;
        self.expect_turn(&journal, request.turn)?;
        let planned = self.plan_undo(&journal.state(), &RunHeader::of(&contents.records)?, request)?;
        let Some(PlannedUndo { plan, .. }) = planned else { return Ok(Vec::new()) };
        let commits = plan.dropped_commits().iter().map(|commit| format!("the commit {commit}"));
        Ok(commits.chain(plan.unsure().iter().map(|file| file.to_string_lossy().into())).collect())
    }

    /// Makes a new run from this one as it was after `turn`. With `rewind`, the files go back to that turn too.
    pub fn fork(&self, turn: u64, id: Option<&str>, rewind: bool) -> Result<Fork> {
        let (source, contents) = self.lock()?;
        self.expect_agent("forked; edit its file and resume it, and what still matches is replayed")?;
        self.expect_turn(&source, turn)?;
        let header = RunHeader::of(&contents.records)?;
        let (id, folder) = journal::new_run(&self.home, id)?;
        let rewound = if rewind {
            self.rewind(&source, &contents.records, UndoRequest { turn, keep: Vec::new() })?
        } else {
            UndoOutcome::default()
        };
        let (fork, _) = Journal::open(&folder)?;
        up_to(contents.records, turn).try_for_each(|record| fork.copy(record))?;
        let settings = serde_json::to_value(&header.flags).map_err(Error::failed)?;
        fork.append(Event::Opened {
            format: bogie_rail::JOURNAL_FORMAT,
            id: id.clone(),
            workspace: header.workspace,
            configured_in: header.configured_in,
            settings,
        })?;
        fork.append(Event::Forked { from: self.id.clone(), turn })?;
        if !rewind || !rewound.left.is_empty() {
            fork.append(note(
                "Files may have changed since your last turn; read them again before you edit.",
            ))?;
        }
        fork.append(Event::Ended(Ending::cancelled(format!(
            "it was forked from {} at turn {turn} and has not been resumed",
            self.id
        ))))?;
        Ok(Fork { id, rewound })
    }

    fn expect_turn(&self, journal: &Journal, turn: u64) -> Result<()> {
        let last = journal.state().turns();
        let missing =
            || Error::refused(format!("the run `{}` has no turn {turn}; its last is {last}", self.id));
        (turn <= last).then_some(()).ok_or_else(missing)
    }

    /// A scanner of the run's workspace that covers what its checkpoints do.
    fn scanner(&self, header: &RunHeader, state: &State) -> Result<Scanner> {
        let store = Store::open(&self.home)?;
        let git =
            state.checkpoints().last().map(|last| store.outside_git_folder(&last.snapshot())).transpose()?;
        let mut in_place = Coverage::in_place(git.flatten());
        in_place.index.before = Record::time(header.started);
        let private = self.private_workspace(header).and_then(|private| private.coverage());
        Scanner::new(&self.home, &header.workspace, private.unwrap_or(in_place))
    }

    fn private_workspace(&self, header: &RunHeader) -> Option<StoredWorkspace> {
        header.isolation.as_ref().and_then(|_| StoredWorkspace::around(&self.home, &header.workspace))
    }

    /// The path by which to change the files of the run's workspace.
    fn writable_folder(&self, header: &RunHeader) -> PathBuf {
        self.private_workspace(header)
            .map_or(header.workspace.clone(), |private| private.writable(&header.workspace))
    }

    /// Works out an undo, unless it has nothing to do.
    fn plan_undo(
        &self,
        state: &State,
        header: &RunHeader,
        mut request: UndoRequest,
    ) -> Result<Option<PlannedUndo>> {
        let (history, root) = (state.checkpoints(), &header.workspace);
        if !root.is_dir() {
            return match workspace::changed_files(&self.home, history)?.is_empty()
                && header.isolation.is_some()
            {
                true => Ok(None),
                false => Err(Error::in_file(root)("the run's workspace is gone")),
            };
        }
        for path in &mut request.keep {
            *path = path_in_workspace(header, path)?;
        }
        if history.is_empty() {
            return Ok(None);
        }
        let mut scanner = self.scanner(header, state)?;
        let steps = workspace::tracked_steps(&scanner.store, history, 0)?;
        scanner.want(steps.into_iter().map(|step| step.path));
        let now = scanner.scan()?;
        let plan = UndoPlan::new(&scanner.store, history, &now, &request)?;
        Ok((!plan.is_empty()).then_some(PlannedUndo { scanner, now, plan }))
    }

    fn rewind(&self, journal: &Journal, records: &[Record], request: UndoRequest) -> Result<UndoOutcome> {
        let (state, header, turn) = (journal.state(), RunHeader::of(records)?, request.turn);
        let Some(PlannedUndo { mut scanner, now, plan }) = self.plan_undo(&state, &header, request)? else {
            return Ok(UndoOutcome::default());
        };
        let latest = state.checkpoints().last().map_or(0, |last| last.turn).max(state.turns());
        let record = |snapshot, by| journal.append(Event::Checkpoint(Checkpoint::new(latest, snapshot, by)));
        record(now.clone(), Author::User)?;
        let (root, set_aside) = (self.writable_folder(&header), self.folder.join("set-aside"));
        let place = Destination { root: &root, set_aside: &set_aside, began: just_before(records.first()) };
        let rewound = plan.carry_out(&scanner.store, &place)?;
        let after = scanner.rescan()?;
        if after != now {
            record(after, Author::Undo)?;
            let moment =
                if turn == 0 { "before you began".into() } else { format!("after your reply number {turn}") };
            journal
                .append(note(&format!("The user put your changes to files back as they were {moment}.")))?;
            let report = std::fs::File::options().append(true).open(self.folder.join(super::REPORT));
            report
                .and_then(|mut report| {
                    writeln!(
                        report,
                        "\n## Undone\n\nSince this report, the files were put back to turn {turn}."
                    )
                })
                .or_log("to note an undo in the report");
        }
        Ok(rewound)
    }

    /// Takes back a merge that the death of the run's process left half made.
    pub(super) fn finish_cut_off_merge(&self, journal: &Journal, records: &mut Vec<Record>) -> Result<()> {
        let (Some(merge), header) = (PendingMerge::of(records), RunHeader::of(records)?) else {
            return Ok(());
        };
        if header.workspace.is_dir() && Store::open(&self.home)?.has(&merge.after.clone().into())? {
            let settled = merge
                .roll_back(&mut self.scanner(&header, &journal.state())?, &self.writable_folder(&header))?;
            let record = Record::new(journal::now(), settled);
            journal.copy(record.clone())?;
            records.push(record);
        }
        Ok(())
    }

    /// The checkpoint that the last process did not take: what changed between the start of its last step and its end.
    pub(super) fn lost_checkpoint(&self, journal: &Journal, records: &[Record]) -> Result<Option<Record>> {
        let (state, header) = (journal.state(), RunHeader::of(records)?);
        let Some(last) =
            state.checkpoints().last().filter(|_| is_unsettled(&state) && header.workspace.is_dir())
        else {
            return Ok(None);
        };
        // Jobs may have written at any time since the snapshot of the last checkpoint.
        let is_checkpoint = |record: &Record| matches!(record.event, Event::Checkpoint(_));
        let end =
            records.iter().rposition(is_checkpoint).filter(|_| last.has_jobs()).unwrap_or(records.len());
        let began =
            just_before(records[..end].iter().rfind(|record| matches!(record.event, Event::Replied { .. })));
        // Commands write on after the last heartbeat, until the sandbox's supervisor has killed them.
        let killed = crate::environment::scratches(&self.folder)
            .filter_map(|scratch| bogie_sandbox::Sandbox::ended_at(&scratch))
            .max();
        let died = journal.last_heartbeat()?.max(killed.unwrap_or(SystemTime::UNIX_EPOCH));
        if !Store::open(&self.home)?.has(&last.snapshot())? {
            return Ok(None);
        }
        let mut scanner = self.scanner(&header, &state)?;
        let now = scanner.scan()?;
        let snapshot =
            scanner.store.changed_during(&header.workspace, &last.snapshot(), &now, began..=died)?;
        Ok(Some(Record::new(
            journal::now(),
            Event::Checkpoint(Checkpoint::new(state.turns().max(1), snapshot, Author::Agent)),
        )))
    }
}

/// An undo that is ready to be carried out on the workspace as it is `now`.
struct PlannedUndo {
    scanner: Scanner,
    now: Snapshot,
    plan: UndoPlan,
}

/// Whether the agent may have made changes that no checkpoint has, given that no process has the run.
pub(super) fn is_unsettled(state: &State) -> bool {
    match state.checkpoints().last().and_then(|last| last.unsettled) {
        Some(Unsettled::Jobs) => state.ending().is_none(),
        Some(_) => true,
        None => state.acted(),
    }
}

/// `path` from the run's workspace, which it must lie in. A relative path starts there.
fn path_in_workspace(header: &RunHeader, path: &Path) -> Result<PathBuf> {
    let mut inner = PathBuf::new();
    let relative =
        path.strip_prefix(&header.workspace).or(path.strip_prefix(header.origin())).unwrap_or(path);
    for part in relative.components() {
        match part {
            Component::Normal(name) => inner.push(name),
            Component::CurDir => {}
            Component::ParentDir if inner.pop() => {}
            _ => {
                return Err(Error::in_file(path)("this is not in the run's workspace, so it cannot be kept"));
            }
        }
    }
    Ok(inner)
}

/// The earliest time stamp of a file that was changed after `record`.
fn just_before(record: Option<&Record>) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(record.map_or(0, |record| record.at)) - TICK
}

fn note(text: &str) -> Event {
    Event::Note { rail: "undo".into(), text: text.into() }
}

/// The records of the first `turn` turns with their results, and nothing that was said or undone since.
fn up_to(records: Vec<Record>, turn: u64) -> impl Iterator<Item = Record> {
    let mut replies = 0;
    let kept = records.into_iter().map_while(move |record| {
        let reached = replies == turn;
        match &record.event {
            Event::Requested { .. } | Event::Checkpoint(Checkpoint { by: Author::Undo, .. }) if reached => {
                return None;
            }
            Event::User { .. } if reached && turn > 0 => return Some(None),
            Event::Replied { .. } => replies += 1,
            _ => {}
        }
        Some(Some(record))
    });
    kept.flatten()
}
