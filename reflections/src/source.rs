//! The store of lessons as the agents of one run use it: off their thread, and never failing the run.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::{Access, Error, Store};

/// How long another process's lock on the store is waited for.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// A store of lessons, and the repository whose lessons are wanted.
pub struct LessonSource {
    file: PathBuf,
    access: Access,
    names: Box<dyn Fn() -> Box<dyn Iterator<Item = String>> + Send + Sync>,
    scope: OnceLock<String>,
    /// True once the store has failed. It is then not used again.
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
            let timeout = if access == Access::Read { READ_TIMEOUT } else { WRITE_TIMEOUT };
            let mut store = Store::open(&source.file, source.access, timeout)?;
            let scope = match source.scope.get() {
                Some(scope) => scope.clone(),
                None => store.scope((source.names)())?,
            };
            work(&mut store, source.scope.get_or_init(|| scope))
        });
        let cause = match done.await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        self.broken.store(true, Ordering::Relaxed);
        Err(format!("the run goes on without lessons, and their file is kept: {cause}"))
    }
}
