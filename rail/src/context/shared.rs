//! Values that the rails of several agents share, such as a pool of servers.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;

use parking_lot::Mutex;

/// At most one value of each type. It is kept in memory only, and clones share it.
#[derive(Clone, Default)]
pub struct SharedState(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    values: HashMap<TypeId, Arc<dyn Any + Send + Sync>>,
    cleanups: Vec<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl SharedState {
    /// The value of type `T`, which `init` makes if there is none yet.
    pub fn get_or_init<T: Send + Sync + 'static>(&self, init: impl FnOnce() -> T) -> Arc<T> {
        let stored = self.0.lock().values.get(&TypeId::of::<T>()).cloned();
        if let Some(Ok(value)) = stored.map(Arc::downcast) {
            return value;
        }
        // The lock is free meanwhile, so that `init` can call `on_close`.
        let new = Arc::new(init());
        let stored = self.0.lock().values.entry(TypeId::of::<T>()).or_insert(new.clone()).clone();
        stored.downcast().unwrap_or(new)
    }

    /// Has `cleanup` awaited when the run or chat ends, before its processes are killed.
    pub fn on_close(&self, cleanup: impl Future<Output = ()> + Send + 'static) {
        self.0.lock().cleanups.push(Box::pin(cleanup));
    }

    /// Awaits each cleanup, and then drops the values.
    #[doc(hidden)]
    pub async fn close(&self) {
        let Contents { values, cleanups } = std::mem::take(&mut *self.0.lock());
        for cleanup in cleanups {
            cleanup.await;
        }
        drop(values);
    }
}
