//! The store of lessons as the agents of one run use it: off their thread, and never failing the run.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::{Access, Error, Store};

/// How long another process's lock on the store is waited for.
const TO_READ: Duration = Duration::from_secs(2);
const TO_WRITE: Duration = Duration::from_secs(10);

/// A store of lessons, and the repository whose lessons are wanted.
pub struct LessonSource {
    file: PathBuf,
    access: Access,
    names: Box<dyn Fn() -> Box<dyn Iterator<Item = String>> + Send + Sync>,
    scope: OnceLock<String>,
    /// Once the store has failed, it is left alone.
    broken: AtomicBool,
}

impl LessonSource {
    /// The store in `file`, for the repository with these [`names`](Store::scope), which are asked for only once
    /// there is a store. Agents may share a source.
    pub fn new<I: Iterator<Item = String> + 'static>(
        file: PathBuf,
        access: Access,
        names: impl Fn() -> I + Send + Sync + 'static,
    ) -> Self {
        Self {
            file,
            access,
            names: Box::new(move || Box::new(names())),
            scope: OnceLock::new(),
            broken: false.into(),
        }
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.access == Access::Write
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.broken.load(Ordering::Relaxed)
    }

    /// Does `work` with the store and the scope, off the agent's thread. The error is a warning for the user.
    pub(crate) async fn with<T: Default + Send + 'static>(
        self: &Arc<Self>,
        access: Access,
        work: impl FnOnce(&mut Store, &str) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, String> {
        let is_missing = access == Access::Read && !self.file.exists();
        if is_missing && self.access == Access::Read && !self.broken.swap(true, Ordering::Relaxed) {
            return Err(format!(
                "the run has no lessons: the frozen store {} does not exist",
                self.file.display()
            ));
        }
        if is_missing || self.broken.load(Ordering::Relaxed) {
            return Ok(T::default());
        }
        let source = self.clone();
        let done = tokio::task::spawn_blocking(move || {
            let mut store = Store::open(
                &source.file,
                source.access,
                if access == Access::Read { TO_READ } else { TO_WRITE },
            )?;
            let scope = source.scope.get().cloned().map_or_else(|| store.scope((source.names)()), Ok)?;
            work(&mut store, source.scope.get_or_init(|| scope))
        });
        done.await
            .map_err(|error| error.to_string())
            .and_then(|done| done.map_err(|error| error.to_string()))
            .map_err(|cause| {
                self.broken.store(true, Ordering::Relaxed);
                format!("the run goes on without lessons, and their file is kept: {cause}")
            })
    }
}
