//! What a caller asks of a run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{Model, Rail, RailFactory, Record, State};

use super::SessionOptions;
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
    /// Factories of the caller's own rails, which are stacked after the built-in ones. A factory with the name of a
    /// built-in rail takes that rail's place.
    pub factories: Vec<Arc<dyn RailFactory>>,
    /// Rails that need no context and have no options. All agents of the run, except judges, share each one.
    pub rails: Vec<Arc<dyn Rail>>,
    #[doc(hidden)]
    pub session: SessionOptions,
    pub(crate) models: BTreeMap<String, Arc<dyn Model>>,
    pub(crate) observer: Option<Observer>,
}

impl Launch {
    /// Has `observer` shown each event as it happens, with the state that follows from it. It replaces
    /// any earlier one. The run waits for it, so it must be quick and must not call the run.
    pub fn observe(&mut self, observer: impl Fn(&Record, &State) + Send + Sync + 'static) {
        self.observer = Some(Box::new(observer));
    }

    /// Supplies a model under `name`, which is written `PROVIDER/NAME`, and makes it the run's model unless the
    /// settings name one already. Roles, flows and options can name it too, and `[models]` gives its price and window.
    pub fn use_model(&mut self, name: &str, model: Arc<dyn Model>) {
        self.models.insert(name.into(), model);
        self.settings.model.get_or_insert_with(|| name.into());
    }
}
