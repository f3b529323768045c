//! A stored run's changes to files: showing them, taking them back, and branching off before them.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use bogie_rail::{Author, Checkpoint, Ending, Event, FileChange, Record};

use super::History;
use crate::error::{Error, LogFailure, Result};
use crate::journal::{self, Journal};
use crate::runtime::RunHeader;
use crate::workspace::{self, Scanner, Store, UndoOutcome};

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
            workspace::patch(&Store::open(&self.home)?, &summary.workspace, state.checkpoints())?;
        Ok(Patch { bytes, omitted })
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
        let (journal, contents) = self.lock()?;
        self.expect_turn(&journal, turn)?;
        self.rewind(&journal, &contents.records, turn)
    }

    /// Makes a new run from this one as it was after `turn`. With `rewind`, the files go back to that turn too.
    pub fn fork(&self, turn: u64, id: Option<&str>, rewind: bool) -> Result<Fork> {
        let (source, contents) = self.lock()?;
        self.expect_agent("forked; edit its file and resume it, and what still matches is replayed")?;
        self.expect_turn(&source, turn)?;
        let header = RunHeader::of(&contents.records)?;
        let (id, folder) = journal::new_run(&self.home, id)?;
        let rewound =
            if rewind { self.rewind(&source, &contents.records, turn)? } else { UndoOutcome::default() };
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

    fn rewind(&self, journal: &Journal, records: &[Record], turn: u64) -> Result<UndoOutcome> {
        let (state, root) = (journal.state(), &RunHeader::of(records)?.workspace);
        if !root.is_dir() {
            return Err(Error::in_file(root)("the run's workspace is gone"));
        }
        let mut scanner = Scanner::new(&self.home, root)?;
        let steps = scanner.store.steps_after(state.checkpoints(), turn)?;
        if steps.is_empty() {
            return Ok(UndoOutcome::default());
        }
        scanner.want(steps.iter().map(|step| step.path.clone()));
        let latest = state.checkpoints().last().map_or(0, |last| last.turn).max(state.turns());
        let record = |tree, by| journal.append(Event::Checkpoint(Checkpoint::new(latest, tree, by)));
        let now = scanner.scan()?;
        let way = workspace::unwind(&scanner.store, &now, &steps)?;
        if way.changes.is_empty() {
            return Ok(UndoOutcome::default());
        }
        record(now, Author::User)?;
        let rewound = workspace::restore(&scanner.store, root, way, just_before(records.first()))?;
        if !rewound.restored.is_empty() {
            record(scanner.rescan()?, Author::Undo)?;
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

    /// The checkpoint of a step during which the process died: what changed between its start and then.
    pub(super) fn lost_checkpoint(&self, journal: &Journal, records: &[Record]) -> Result<Option<Record>> {
        let (state, root) = (journal.state(), RunHeader::of(records)?.workspace);
        let Some(last) = state.checkpoints().last().filter(|_| state.acted() && root.is_dir()) else {
            return Ok(None);
        };
        let reply = records.iter().rfind(|record| matches!(record.event, Event::Replied { .. }));
        let began = just_before(reply);
        // Commands write on after the last heartbeat, until the sandbox's supervisor has killed them.
        let killed = crate::environment::scratches(&self.folder)
            .filter_map(|scratch| bogie_sandbox::Sandbox::ended_at(&scratch))
            .max();
        let died = journal.last_heartbeat()?.max(killed.unwrap_or(SystemTime::UNIX_EPOCH));
        let mut scanner = Scanner::new(&self.home, &root)?;
        if !scanner.store.has(&last.tree)? {
            return Ok(None);
        }
        let now = scanner.scan()?;
        let tree = scanner.store.changed_during(&root, &last.tree, &now, began..=died)?;
        Ok(Some(Record::new(
            journal::now(),
            Event::Checkpoint(Checkpoint::new(state.turns().max(1), tree, Author::Agent)),
        )))
    }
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
