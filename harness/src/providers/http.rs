//! Sends a request over any wire and follows its event stream.

use std::path::Path;
use std::time::Duration;

use bogie_rail::{Model, ModelError, ModelErrorKind, Reply, Request, async_trait};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Certificate, Client, Response, Url};
use serde_json::Value;
use sse_stream::SseByteStream;

use super::encoded::EncodedMessages;
use super::failure;
use crate::error::{Error, Result};

/// Far more than the longest reply of any model, with its framing.
const STREAM_BYTES: usize = 128 << 20;
const ERROR_BYTES: usize = 64 << 10;

pub(super) type OnText<'a> = &'a (dyn for<'t> Fn(&'t str) + Sync);

/// The request and reply formats of one API.
pub(super) trait Wire: Send + Sync {
    fn body(&self, request: &Request<'_>, encoded: &EncodedMessages) -> serde_json::Result<Vec<u8>>;
    fn decoder(&self) -> Box<dyn Decoder>;
}

/// Assembles one reply from the events of its stream.
pub(super) trait Decoder: Send {
    /// Takes in one event, and says whether it was the last.
    fn take(&mut self, event: Value, on_text: OnText<'_>) -> Result<bool, ModelError>;
    /// The reply, if it is whole. `closed` tells whether the stream said that it was over.
    fn finish(self: Box<Self>, closed: bool) -> Option<Reply>;
}

pub(super) struct Endpoint {
    client: Client,
    url: Url,
    wire: Box<dyn Wire>,
    encoded: EncodedMessages,
    stall: Duration,
    /// Text that is added to the error when the provider refuses the key.
    pub key_hint: String,
}

impl Endpoint {
    /// Proxies come from the usual variables, and CAs from the system, `SSL_CERT_FILE` and `ca_file`.
    pub fn new(
        url: Url,
        headers: HeaderMap,
        wire: Box<dyn Wire>,
        stall: Duration,
        ca_file: Option<&Path>,
    ) -> Result<Self> {
        let builder = client_for(&url, ca_file)?
            .default_headers(headers)
            .connect_timeout(stall.min(Duration::from_secs(30)))
            .read_timeout(stall);
        let client = builder
            .build()
            .map_err(|error| Error::refused(format!("cannot set up HTTP: {}", root(&error))))?;
        Ok(Self { client, url, wire, encoded: EncodedMessages::default(), stall, key_hint: String::new() })
    }

    fn transport_error(&self, error: &reqwest::Error) -> ModelError {
        let origin = self.url.origin().ascii_serialization();
        let cause = root(error);
        if cause.contains("certificate") {
            let advice = "if it uses your own CA, set `ca_file` in config.toml";
            ModelError::new(ModelErrorKind::Rejected, format!("cannot trust {origin}: {cause}; {advice}"))
        } else if error.is_connect() {
            ModelError::new(ModelErrorKind::Unreachable, format!("cannot reach {origin}: {cause}"))
        } else if error.is_timeout() {
            let stall = humantime::format_duration(self.stall);
            ModelError::new(ModelErrorKind::Transient, format!("{origin} stalled: nothing came for {stall}"))
        } else {
            ModelError::new(ModelErrorKind::Transient, format!("the connection to {origin} broke: {cause}"))
        }
    }

    /// Reads a reply from the event stream, and adds the bytes of its events to `streamed`.
    async fn read_reply(
        &self,
        response: Response,
        on_text: OnText<'_>,
        streamed: &mut u64,
    ) -> Result<Reply, ModelError> {
        let mut received = 0;
        let chunks = response.bytes_stream().map(move |chunk| {
            received += chunk.as_ref().map_or(0, |chunk| chunk.len());
            if received > STREAM_BYTES { Err(StreamError::TooLong) } else { chunk.map_err(StreamError::Lost) }
        });
        let mut events = Box::pin(SseByteStream::new(chunks));
        let mut decoder = self.wire.decoder();
        let mut closed = false;
        while !closed
            && let Some(event) = events.try_next().await.map_err(|error| self.stream_error(error))?
        {
            let Some(data) = event.data.filter(|data| !data.trim().is_empty()) else { continue };
            if data.trim() == "[DONE]" {
                closed = true;
                break;
            }
            let event: Value = serde_json::from_str(&data).map_err(|error| garbled(&error))?;
            if !event["error"].is_null() {
                return Err(failure::of_event(&event["error"]));
            }
            *streamed += data.len() as u64;
            closed = decoder.take(event, on_text)?;
        }
        // Drain the response, because its connection is reused for the next turn only if it was read to its
        // end.
        tokio::spawn(tokio::time::timeout(Duration::from_secs(1), events.count()));
        let cut =
            || ModelError::new(ModelErrorKind::Transient, "the stream ended before the reply was whole");
        decoder.finish(closed).ok_or_else(cut)
    }

    fn stream_error(&self, error: sse_stream::Error) -> ModelError {
        let sse_stream::Error::Body(cause) = &error else { return garbled(&error) };
        match cause.downcast_ref() {
            Some(StreamError::Lost(error)) => self.transport_error(error),
            _ => ModelError::new(ModelErrorKind::Rejected, cause.to_string()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum StreamError {
    #[error(transparent)]
    Lost(reqwest::Error),
    #[error("the reply's stream is longer than {} MiB", STREAM_BYTES >> 20)]
    TooLong,
}

#[async_trait]
impl Model for Endpoint {
    async fn complete(
        &self,
        request: &Request<'_>,
        on_text: &(dyn for<'t> Fn(&'t str) + Sync),
    ) -> Result<Reply, ModelError> {
        let body = self.wire.body(request, &self.encoded);
        let sent = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("x-session-affinity", request.affinity)
            .header("x-bogie-purpose", request.purpose.name())
            .body(body.map_err(|error| ModelError::new(ModelErrorKind::Rejected, error.to_string()))?)
            .send();
        let response = sent.await.map_err(|error| {
            let mut model_error = self.transport_error(&error);
            // After a timeout, the prompt was sent and the provider may have read it.
            model_error.streamed =
                (model_error.kind == ModelErrorKind::Transient && error.is_timeout()).then_some(0);
            model_error
        })?;
        let media = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes).unwrap_or_default();
        if !response.status().is_success()
            || media.starts_with(b"application/json")
            || media.starts_with(b"text/html")
        {
            return Err(self.error_from_response(response).await);
        }
        let mut streamed = 0;
        self.read_reply(response, on_text, &mut streamed).await.map_err(|mut error| {
            error.streamed = Some(streamed);
            error
        })
    }
}

impl Endpoint {
    async fn error_from_response(&self, mut response: Response) -> ModelError {
        let mut body = Vec::new();
        while body.len() < ERROR_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
        let status = response.status();
        let body = String::from_utf8_lossy(&body);
        let path = self.url.path();
        if status.is_success() {
            return match serde_json::from_str::<Value>(&body) {
                Ok(json) if !json["error"].is_null() => failure::of_event(&json["error"]),
                _ => ModelError::new(
                    ModelErrorKind::Rejected,
                    format!("{path} did not answer with an event stream; check --base-url"),
                ),
            };
        }
        let mut error = failure::of_response(status.as_u16(), response.headers(), &body);
        if status == 404 {
            error.message +=
                &format!(" (at {path}; check the model's name and --base-url, which often ends in /v1)");
        } else if error.kind == ModelErrorKind::Auth {
            error.message += &self.key_hint;
        }
        error
    }
}

fn garbled(cause: &dyn std::error::Error) -> ModelError {
    ModelError::new(ModelErrorKind::Transient, format!("the stream was garbled: {cause}"))
}

/// A client for requests to `url` that carry a key.
pub(crate) fn client_for(url: &Url, ca_file: Option<&Path>) -> Result<reqwest::ClientBuilder> {
    let mut builder = Client::builder()
        .user_agent(concat!("bogie/", env!("CARGO_PKG_VERSION")))
        // A redirect would carry the key to a host that the user did not name.
        .redirect(reqwest::redirect::Policy::none());
    let local = url.host_str().is_some_and(|host| matches!(host, "localhost" | "127.0.0.1" | "[::1]"));
    if local {
        builder = builder.no_proxy();
    }
    if let Some(path) = ca_file {
        let pem = std::fs::read(path).map_err(Error::in_file(path))?;
        let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
        builder = builder
            .tls_certs_merge(roots.ok_or("it holds no PEM certificate").map_err(Error::in_file(path))?);
    } else if local && url.scheme() == "http" {
        // Loading the system's roots would be most of the start-up time.
        builder = builder.tls_certs_only([]);
    }
    Ok(builder)
}

/// The innermost cause, which is the one that says what happened.
pub(crate) fn root(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root)
}
