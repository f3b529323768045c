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

/// Tells the thread to send what it has, and hears of its first failure.
type Ends = (oneshot::Sender<()>, oneshot::Receiver<Result<(), String>>);

pub(super) struct Exporter {
    queue: mpsc::Sender<Value>,
    dropped: AtomicUsize,
    last_wait: Duration,
    ends: Mutex<Option<Ends>>,
}

impl Exporter {
    pub fn start(export: ExportSettings) -> Result<Self, String> {
        let ((queue, spans), (stop, stopped), (report, reported)) =
            (mpsc::channel(QUEUE), oneshot::channel(), oneshot::channel());
        let last_wait = export.last_wait;
        let work = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let sent = runtime
                .map_err(|error| error.to_string())
                .and_then(|runtime| runtime.block_on(pump(&export, spans, stopped)));
            let _unless_too_late = report.send(sent);
        };
        std::thread::Builder::new().name("traces".into()).spawn(work).map_err(|error| error.to_string())?;
        Ok(Self { queue, last_wait, dropped: 0.into(), ends: Mutex::new(Some((stop, reported))) })
    }

    pub fn send(&self, span: Value) {
        self.dropped.fetch_add(self.queue.try_send(span).is_err().into(), Ordering::Relaxed);
    }

    pub async fn finish(&self) -> Result<(), String> {
        let Some((stop, reported)) = self.ends.lock().take() else {
            return Ok(());
        };
        drop(stop);
        timeout(self.last_wait, reported)
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or("the collector did not answer in time")??;
        match self.dropped.load(Ordering::Relaxed) {
            0 => Ok(()),
            count => Err(format!("{count} spans came faster than the collector took them")),
        }
    }
}

async fn pump(
    export: &ExportSettings,
    mut spans: mpsc::Receiver<Value>,
    mut stop: oneshot::Receiver<()>,
) -> Result<(), String> {
    let builder =
        providers::client_for(&export.url, export.ca_file.as_deref()).map_err(|error| error.to_string())?;
    let client = builder.default_headers(export.headers.clone()).build().map_err(|error| root(&error))?;
    let (mut outcome, mut is_open) = (Ok(()), true);
    while !(spans.is_closed() && spans.is_empty()) {
        let mut batch = Vec::new();
        let fill = async {
            while batch.len() < BATCH && spans.recv().await.map(|span| batch.push(span)).is_some() {}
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
    let (request, origin) = (client.post(export.url.clone()), export.url.origin().ascii_serialization());
    match request.header(CONTENT_TYPE, media).body(body).timeout(export.timeout).send().await {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => {
            Err(format!("{origin}{} answered HTTP {}", export.url.path(), response.status().as_u16()))
        }
        Err(error) => Err(format!("cannot reach {origin}: {}", root(&error))),
    }
}
