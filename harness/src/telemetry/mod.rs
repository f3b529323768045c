//! OpenTelemetry traces, derived from the journals of a run. Without an endpoint none of this does anything.

mod export;
mod settings;
mod spans;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::config::Settings;
use crate::journal::Observer;
use export::Exporter;
use parking_lot::{Mutex, MutexGuard};
use settings::ExportSettings;
pub(crate) use settings::HEADER_VARIABLES;
use spans::Spans;

/// The trace of one process's part of a run. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Trace(Arc<OnceLock<Arc<ActiveTrace>>>);

struct ActiveTrace {
    id: u128,
    run: String,
    /// The parent span in the program that started Bogie, from `TRACEPARENT`.
    caller: Option<u64>,
    /// The span of the agent whose journal is in each folder.
    agents: Mutex<HashMap<PathBuf, u64>>,
    exporter: Exporter,
}

impl ActiveTrace {
    fn agents(&self) -> MutexGuard<'_, HashMap<PathBuf, u64>> {
        self.agents.lock()
    }
}

impl Trace {
    /// Starts tracing if an endpoint is set. An error is only a warning: the run goes on untraced.
    pub fn begin(&self, run: &str, settings: &Settings) -> Result<(), String> {
        let unusable = |cause| format!("no traces are sent: {cause}");
        let Some(export) = ExportSettings::read(settings).map_err(unusable)? else { return Ok(()) };
        let id = export.trace;
        let caller = export.caller;
        let exporter = Exporter::start(export).map_err(unusable)?;
        self.0.get_or_init(|| {
            Arc::new(ActiveTrace { id, run: run.into(), caller, agents: Mutex::default(), exporter })
        });
        Ok(())
    }

    /// Wraps `observer` so that it also makes spans of the journal in `folder`. They go under the span of the
    /// agent whose journal is in `parent`.
    pub fn follow(&self, folder: &Path, parent: Option<&Path>, observer: Observer) -> Observer {
        let Some(active) = self.0.get() else { return observer };
        let parent = parent.map_or(active.caller, |parent| active.agents().get(parent).copied());
        let spans = Mutex::new(Spans::new(active.clone(), folder.into(), parent));
        Box::new(move |record, state| {
            spans.lock().apply(record, state);
            observer(record, state);
        })
    }

    /// Waits briefly for the last spans to be sent. The error says what was lost.
    pub async fn finish(&self) -> Result<(), String> {
        let Some(active) = self.0.get() else { return Ok(()) };
        active.exporter.finish().await.map_err(|cause| format!("some traces were not sent: {cause}"))
    }
}
