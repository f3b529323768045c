//! The facts of a stored run that a later process needs in order to take it up.

use std::path::PathBuf;

use bogie_rail::{Event, Record};
use serde::Deserialize;

use crate::config::Settings;
use crate::error::{Error, Result};

/// What a journal says about the run itself.
pub(crate) struct RunHeader {
    pub id: String,
    pub workspace: PathBuf,
    pub configured_in: Option<PathBuf>,
    pub flags: Settings,
    pub task: String,
    pub started: u64,
}

impl RunHeader {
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
        Ok(Self {
            id: id.clone(),
            workspace: workspace.clone(),
            configured_in: configured_in.clone(),
            flags: Settings::deserialize(settings)
                .map_err(|error| Error::refused(format!("the run's settings are damaged: {error}")))?,
            task: task.unwrap_or_default(),
            started: fork.or(records.first()).map_or(0, |record| record.at),
        })
    }
}
