//! Opens the journal of a child agent.

use std::path::{Path, PathBuf};

use bogie_rail::{Event, State};

use crate::error::Result;
use crate::home::make_private;
use crate::journal::{self, Journal};

/// A child's journal, opened on top of the context that the child continues.
pub(super) struct StoredChild {
    pub journal: Journal,
    /// True if an earlier process gave the child its task.
    pub has_begun: bool,
    /// The folders of the children that it continues, latest first.
    pub ancestors: Vec<PathBuf>,
    /// The turns in their context.
    pub inherited_turns: u64,
}

impl StoredChild {
    /// Opens the journal of the child `name`, which `continues` another child, and whose files are in
    /// `workspace`. It blocks the thread.
    pub fn open(
        parent_folder: &Path,
        name: &str,
        workspace: &Path,
        mut continues: Option<String>,
    ) -> Result<Self> {
        let mut ancestors = Vec::new();
        let mut journals = Vec::new();
        while let Some(folder) = continues.map(|name| journal::child_folder(parent_folder, &name))
            && !ancestors.contains(&folder)
        {
            // A step that failed before it began has no journal, and so ends the line.
            let records = journal::read_if_any(&folder)?;
            continues = records.iter().find_map(|record| match &record.event {
                Event::Forked { from, .. } => Some(from.clone()),
                _ => None,
            });
            ancestors.push(folder);
            journals.push(records);
        }
        let mut state = State::default();
        let mut is_elsewhere = false;
        for record in journals.iter().rev().flatten() {
            match &record.event {
                Event::Opened { workspace: theirs, .. } => is_elsewhere = theirs != workspace,
                // The history of another workspace says nothing of what the child changes in this one.
                Event::Checkpoint(_) if is_elsewhere => continue,
                _ => {}
            }
            state.apply(&record.event);
        }
        let inherited_turns = state.turns();
        let folder = journal::child_folder(parent_folder, name);
        make_private(&folder)?;
        let (journal, contents) = Journal::open_after(&folder, state)?;
        let has_begun = contents.records.iter().any(|record| matches!(record.event, Event::User { .. }));
        Ok(Self { journal, has_begun, ancestors, inherited_turns })
    }
}
