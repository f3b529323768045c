//! Sends spans over OTLP/HTTP in batches, from a thread of its own. A span that finds the queue full is dropped.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use parking_lot::Mutex;
use prost::Message;
use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::settings::ExportSettings;

use super::spans::attribute;
use crate::providers::{self, root};

const QUEUE: usize = 4096;
const BATCH: usize = 512;

/// The channels that shut the exporter's thread down.
struct Shutdown {
    /// Dropping this tells the thread to send what it has and end.
    stop: oneshot::Sender<()>,
    /// The thread's first failure, if it had one.
    reported: oneshot::Receiver<Result<(), String>>,
}

pub(super) struct Exporter {
    queue: mpsc::Sender<Value>,
    dropped: AtomicUsize,
    shutdown_timeout: Duration,
    shutdown: Mutex<Option<Shutdown>>,
}

impl Exporter {
    pub fn start(export: ExportSettings) -> Result<Self, String> {
        let (queue, spans) = mpsc::channel(QUEUE);
        let (stop, stopped) = oneshot::channel();
        let (report, reported) = oneshot::channel();
        let shutdown_timeout = export.shutdown_timeout;
        let work = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let sent = runtime
                .map_err(|error| error.to_string())
                .and_then(|runtime| runtime.block_on(send_batches(&export, spans, stopped)));
            if let Err(Err(error)) = report.send(sent) {
                tracing::debug!(%error, "failed to send traces, after the run had stopped waiting for them");
            }
        };
        std::thread::Builder::new().name("traces".into()).spawn(work).map_err(|error| error.to_string())?;
        Ok(Self {
            queue,
            shutdown_timeout,
            dropped: 0.into(),
            shutdown: Mutex::new(Some(Shutdown { stop, reported })),
        })
    }

    pub fn send(&self, span: Value) {
        if self.queue.try_send(span).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub async fn finish(&self) -> Result<(), String> {
        let Some(Shutdown { stop, reported }) = self.shutdown.lock().take() else {
            return Ok(());
        };
        drop(stop);
        match timeout(self.shutdown_timeout, reported).await {
            Ok(Ok(sent)) => sent?,
            _ => return Err("the collector did not answer in time".into()),
        }
        match self.dropped.load(Ordering::Relaxed) {
            0 => Ok(()),
            count => Err(format!("{count} spans came faster than the collector took them")),
        }
    }
}

async fn send_batches(
    export: &ExportSettings,
    mut spans: mpsc::Receiver<Value>,
    mut stop: oneshot::Receiver<()>,
) -> Result<(), String> {
    let builder =
        providers::client_for(&export.url, export.ca_file.as_deref()).map_err(|error| error.to_string())?;
    let client = builder.default_headers(export.headers.clone()).build().map_err(|error| root(&error))?;
    let mut outcome = Ok(());
    let mut is_open = true;
    while !(spans.is_closed() && spans.is_empty()) {
        let mut batch = Vec::new();
        let fill = async {
            while batch.len() < BATCH
                && let Some(span) = spans.recv().await
            {
                batch.push(span);
            }
        };
        tokio::select! {
            _ = timeout(export.delay, fill) => {}
            _ = &mut stop, if is_open => is_open = false,
        }
        if !is_open {
            spans.close();
            spans.recv_many(&mut batch, BATCH).await;
        }
        if !batch.is_empty() {
            outcome = outcome.and(post(&client, export, batch).await);
        }
    }
    outcome
}

async fn post(client: &Client, export: &ExportSettings, spans: Vec<Value>) -> Result<(), String> {
    let attributes: Vec<_> =
        export.resource.iter().map(|(key, value)| attribute(key, json!(value))).collect();
    let scope = json!({"name": "bogie", "version": env!("CARGO_PKG_VERSION")});
    let request = json!({"resourceSpans": [{"resource": {"attributes": attributes}, "scopeSpans": [{"scope": scope, "spans": spans}]}]});
    let (media, body) = match export.is_json {
        true => ("application/json", request.to_string().into_bytes()),
        false => {
            let typed = serde_json::from_value::<ExportTraceServiceRequest>(request);
            ("application/x-protobuf", typed.map_err(|error| error.to_string())?.encode_to_vec())
        }
    };
    let request = client.post(export.url.clone());
    let origin = export.url.origin().ascii_serialization();
    match request.header(CONTENT_TYPE, media).body(body).timeout(export.timeout).send().await {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => {
            Err(format!("{origin}{} answered HTTP {}", export.url.path(), response.status().as_u16()))
        }
        Err(error) => Err(format!("cannot reach {origin}: {}", root(&error))),
    }
}
