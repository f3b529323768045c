//! A2A's JSON-RPC binding, in versions 1 and 0.3. Replies come out in the shape of version 1.

use std::path::Path;
use std::time::Duration;

use bogie_rail::clip;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, RequestBuilder, Response, Url};
use serde_json::{Value, json};
use sse_stream::SseByteStream;

use crate::clients::outside::{MAX_BYTES, too_long};
use crate::config::outside::OutsideAgent;
use crate::providers::{self, root};

const CARD: &str = ".well-known/agent-card.json";
/// Many small updates take far more bytes than the answer that they make.
const STREAM_BYTES: usize = 16 * MAX_BYTES;
const CARD_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(super) enum A2aError {
    /// No answer came from the server, so a task may still be running.
    #[error("{0}")]
    Lost(String),
    #[error("{0}")]
    Refused(String),
}

pub(super) type Events = BoxStream<'static, Result<Value, A2aError>>;

#[derive(Clone)]
pub(super) struct A2aClient {
    client: Client,
    url: Url,
    tenant: Option<String>,
    is_v0_3: bool,
    streams: bool,
}

impl A2aClient {
    /// Connects by reading the agent card at or under `base`.
    pub async fn discover(base: &Url, agent: &OutsideAgent, ca_file: Option<&Path>) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        if let Some(key) = agent.secret()? {
            let value = HeaderValue::try_from(format!("Bearer {key}"));
            let mut value = value.map_err(|_| "its key holds a character that no key has")?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let builder = providers::client_for(base, ca_file).map_err(|error| error.to_string())?;
        let client = builder.default_headers(headers).connect_timeout(CARD_TIME).build();
        let client = client.map_err(|error| format!("cannot set up HTTP: {}", root(&error)))?;
        let mut card_url = base.clone();
        if !base.path().ends_with(".json") {
            card_url.set_path(&format!("{}/{CARD}", base.path().trim_end_matches('/')));
        }
        let request = client.get(card_url.clone()).timeout(agent.stall.min(CARD_TIME));
        let card = async { json_of(send(request, base).await?).await }.await;
        let card = card.map_err(|cause| format!("cannot read its card at {}: {cause}", card_url.path()))?;
        let (url, version, tenant) =
            interface(&card).ok_or("its card offers no JSON-RPC interface of A2A 1 or 0.3")?;
        // The prompt and the key go only where the user said.
        let url = card_url.join(url).ok().filter(|url| url.origin() == base.origin()).ok_or_else(|| {
            format!(
                "its card points to {}, another server than its `url`; name that one if you trust it",
                clip(url, 200)
            )
        })?;
        let streams = card["capabilities"]["streaming"] == true;
        Ok(Self { client, url, tenant: tenant.map(Into::into), is_v0_3: version.starts_with("0.3"), streams })
    }

    /// Sends `text`, to a task or in a conversation if they are named.
    pub async fn send_message(
        &self,
        text: &str,
        task: Option<&str>,
        context: Option<&str>,
    ) -> Result<Events, A2aError> {
        let mut message = match self.is_v0_3 {
            true => json!({"kind": "message", "role": "user", "parts": [{"kind": "text", "text": text}]}),
            false => json!({"role": "ROLE_USER", "parts": [{"text": text}]}),
        };
        message["messageId"] = format!("{:032x}", fastrand::u128(..)).into();
        for (key, id) in [("taskId", task), ("contextId", context)] {
            if let Some(id) = id {
                message[key] = id.into();
            }
        }
        if !self.streams {
            // Ask for the reply at once, because a task can be cancelled or resumed only when its id is known.
            let at_once =
                if self.is_v0_3 { json!({"blocking": false}) } else { json!({"returnImmediately": true}) };
            let params = json!({"message": message, "configuration": at_once});
            let result = self.call(["SendMessage", "message/send"], params).await?;
            return Ok(stream::iter([Ok(result)]).boxed());
        }
        let request = self.request(["SendStreamingMessage", "message/stream"], json!({"message": message}));
        let response = send(request.header(ACCEPT, "text/event-stream"), &self.url).await?;
        let media_type = response.headers().get(CONTENT_TYPE);
        if !media_type.is_some_and(|media| media.as_bytes().starts_with(b"text/event-stream")) {
            return Ok(stream::iter([result_of(json_of(response).await?)]).boxed());
        }
        let mut received = 0;
        let chunks =
            response.bytes_stream().map_err(|error| A2aError::Lost(root(&error))).map(move |chunk| {
                received += chunk.as_ref().map_or(0, |chunk| chunk.len());
                if received > STREAM_BYTES {
                    Err(A2aError::Lost("its stream is too long".into()))
                } else {
                    chunk
                }
            });
        let events = SseByteStream::new(chunks).map_err(|error| A2aError::Lost(root(&error)));
        let events =
            events.try_filter_map(async |event| match event.data.filter(|data| !data.trim().is_empty()) {
                Some(data) => result_of(parse(data.as_bytes())?).map(Some),
                None => Ok(None),
            });
        Ok(events.boxed())
    }

    /// Fetches a task. Only the agent's own error shows that the task is gone. Any other error may come from a
    /// proxy or an expired token, and counts as `Lost`.
    pub async fn get(&self, task: &str) -> Result<Value, A2aError> {
        let request = self.request(["GetTask", "tasks/get"], json!({"id": task, "historyLength": 0}));
        let body = async { body_of(send(request, &self.url).await?).await }.await;
        let body = body.map_err(|error| A2aError::Lost(error.to_string()))?;
        let is_whole = body.len() <= MAX_BYTES;
        let reply =
            parse(&body).map_err(|error| if is_whole { A2aError::Lost(error.to_string()) } else { error })?;
        let task = result_of(reply)?;
        Ok(if task["task"].is_object() { task } else { json!({"task": task}) })
    }

    pub async fn cancel(&self, task: &str) -> Result<(), A2aError> {
        self.call(["CancelTask", "tasks/cancel"], json!({"id": task})).await.map(drop)
    }

    async fn call(&self, method: [&str; 2], params: Value) -> Result<Value, A2aError> {
        result_of(json_of(send(self.request(method, params), &self.url).await?).await?)
    }

    /// `method` holds the method's name in version 1, and then in version 0.3.
    fn request(&self, method: [&str; 2], mut params: Value) -> RequestBuilder {
        if let Some(tenant) = &self.tenant {
            params["tenant"] = tenant.as_str().into();
        }
        let body =
            json!({"jsonrpc": "2.0", "id": 1, "method": method[usize::from(self.is_v0_3)], "params": params});
        let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        request.header("a2a-version", if self.is_v0_3 { "0.3" } else { "1.0" }).body(body.to_string())
    }
}

/// The address, version and tenant of the card's first interface that Bogie supports.
fn interface(card: &Value) -> Option<(&str, &str, Option<&str>)> {
    let listed = |key: &str| card[key].as_array().into_iter().flatten();
    listed("supportedInterfaces").chain([card]).chain(listed("additionalInterfaces")).find_map(|offer| {
        let binding =
            ["protocolBinding", "preferredTransport", "transport"].iter().find_map(|key| offer[key].as_str());
        let version = offer["protocolVersion"].as_str().or(card["protocolVersion"].as_str())?;
        let fits = binding.is_none_or(|binding| binding == "JSONRPC")
            && (version.starts_with("0.3") || version.split('.').next() == Some("1"));
        let tenant = offer["tenant"].as_str().filter(|tenant| !tenant.is_empty());
        fits.then_some((offer["url"].as_str()?, version, tenant))
    })
}

async fn send(request: RequestBuilder, url: &Url) -> Result<Response, A2aError> {
    let origin = url.origin().ascii_serialization();
    let response = request.send().await;
    let response =
        response.map_err(|error| A2aError::Lost(format!("cannot reach {origin}: {}", root(&error))))?;
    match response.status().as_u16() {
        200..300 => Ok(response),
        status @ (401 | 403) => {
            Err(A2aError::Refused(format!("{origin} answered HTTP {status}; check its `key_env`")))
        }
        status @ (429 | 500..) => Err(A2aError::Lost(format!("{origin} answered HTTP {status}"))),
        status => Err(A2aError::Refused(format!("{origin} answered HTTP {status}"))),
    }
}

async fn json_of(response: Response) -> Result<Value, A2aError> {
    parse(&body_of(response).await?)
}

async fn body_of(mut response: Response) -> Result<Vec<u8>, A2aError> {
    let mut body = Vec::new();
    while body.len() <= MAX_BYTES
        && let Some(chunk) = response.chunk().await.map_err(|error| A2aError::Lost(root(&error)))?
    {
        body.extend(chunk);
    }
    Ok(body)
}

fn parse(bytes: &[u8]) -> Result<Value, A2aError> {
    if bytes.len() > MAX_BYTES {
        return Err(A2aError::Refused(too_long("one of its messages")));
    }
    serde_json::from_slice(bytes)
        .map_err(|error| A2aError::Refused(format!("what it sent is not JSON: {error}")))
}

fn result_of(reply: Value) -> Result<Value, A2aError> {
    let result = &reply["result"];
    let wrapper = match result["kind"].as_str() {
        _ if !result.is_object() => {
            let cause = reply["error"]["message"].as_str().unwrap_or("what it sent is not an A2A response");
            return Err(A2aError::Refused(cause.into()));
        }
        Some("status-update") => "statusUpdate",
        Some("artifact-update") => "artifactUpdate",
        Some(kind) => kind,
        None => return Ok(result.clone()),
    };
    Ok(json!({wrapper: result}))
}
