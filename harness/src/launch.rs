//! What a caller asks of a run.

use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{Rail, Record, State};

use crate::attended::Attendance;
use crate::config::Settings;
use crate::journal::Observer;

/// What a caller asks for, on top of the configuration files.
#[derive(Default)]
#[non_exhaustive]
pub struct Launch {
    /// The folder to work in. Without one, the current folder, or the run's own when it is resumed.
    pub workspace: Option<PathBuf>,
    /// The topmost layer of settings. Its paths start at the current folder.
    pub settings: Settings,
    /// The caller's own rails, stacked after the built-in ones.
    pub rails: Vec<Arc<dyn Rail>>,
    #[doc(hidden)]
    pub attendance: Attendance,
    pub(crate) observer: Option<Observer>,
}

impl Launch {
    /// Has `observer` shown each event as it happens, with the state that follows from it. It replaces
    /// any earlier one. The run waits for it, so it must be quick and must not call the run.
    pub fn observe(&mut self, observer: impl Fn(&Record, &State) + Send + Sync + 'static) {
        self.observer = Some(Box::new(observer));
    }
}
