//! The facts of a stored run that a later process needs in order to take it up.

use std::path::{Path, PathBuf};

use bogie_rail::{Event, Record};
use serde::Deserialize;

use crate::config::Settings;
use crate::error::{Error, Result};
use crate::workspace::{BranchEnds, SetupResult};

/// What a journal says about the run itself.
#[derive(Clone)]
pub(crate) struct RunHeader {
    pub id: String,
    /// The folder that holds the run's files.
    pub workspace: PathBuf,
    pub isolation: Option<Isolation>,
    pub setup: Option<SetupResult>,
    pub configured_in: Option<PathBuf>,
    pub flags: Settings,
    pub task: String,
    pub started: u64,
}

/// What a run's private workspace stands for.
#[derive(Clone)]
pub(crate) struct Isolation {
    /// The user's folder.
    pub origin: PathBuf,
    pub ends: BranchEnds,
}

impl RunHeader {
    /// The folder that the user started the run in.
    pub fn origin(&self) -> &Path {
        self.isolation.as_ref().map_or(&self.workspace, |isolation| &isolation.origin)
    }

    pub fn of(records: &[Record]) -> Result<Self> {
        let task = records.iter().find_map(|record| match &record.event {
            Event::User { text, .. } => Some(text.clone()),
            _ => None,
        });
        let fork = records.iter().rfind(|record| matches!(record.event, Event::Forked { .. }));
        let last_opened =
            records.iter().map(|record| &record.event).rfind(|event| matches!(event, Event::Opened { .. }));
        let Some(Event::Opened { id, workspace, configured_in, settings, .. }) = last_opened else {
            return Err(Error::refused("the run's journal has lost its opening record"));
        };
        let flags = Settings::deserialize(settings)
            .map_err(|error| Error::refused(format!("the run's settings are damaged: {error}")))?;
        let isolation = records.iter().find_map(|record| match &record.event {
            Event::Isolated { origin, base, branch } if flags.worktree == Some(true) => Some(Isolation {
                origin: origin.clone(),
                ends: BranchEnds { base: base.clone(), name: branch.clone() },
            }),
            _ => None,
        });
        let setup = records.iter().rev().find_map(|record| match &record.event {
            Event::SetUp { folder, tree } => Some(SetupResult { folder: folder.clone(), tree: tree.clone() }),
            _ => None,
        });
        Ok(Self {
            id: id.clone(),
            workspace: workspace.clone(),
            configured_in: configured_in.clone(),
            isolation,
            setup,
            flags,
            task: task.unwrap_or_default(),
            started: fork.or(records.first()).map_or(0, |record| record.at),
        })
    }
}
