//! The HTTP client of an MCP connection. It mends two things that servers do and that the SDK's own client does not take.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use mcp_sse_stream::Sse;
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
    StreamableHttpResponseLimits,
};

use crate::error::{Error, Result};

const MOST_REDIRECTS: usize = 5;

type Headers = HashMap<HeaderName, HeaderValue>;
type HttpResult<T> = Result<T, StreamableHttpError<reqwest::Error>>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

#[derive(Clone)]
pub(super) struct HttpClient(reqwest::Client);

impl HttpClient {
    /// A client that follows a redirect, as from `/mcp` to `/mcp/`, only within the origin that the headers are meant for.
    pub fn new(url: &Url, ca_file: Option<&Path>) -> Result<Self> {
        let origin = url.origin();
        let within_origin = Policy::custom(move |attempt| {
            match attempt.url().origin() == origin && attempt.previous().len() <= MOST_REDIRECTS {
                true => attempt.follow(),
                false => attempt.stop(),
            }
        });
        crate::providers::client_for(url, ca_file)?
            .redirect(within_origin)
            .build()
            .map(Self)
            .map_err(Error::failed)
    }
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
    ) -> HttpResult<StreamableHttpPostResponse> {
        self.post_message_with_response_limits(uri, message, session, auth, headers, <_>::default()).await
    }

    /// An error with no id answers no request, so its call would wait until it timed out. Servers send one, with a 400
    /// in the place of the protocol's 404, for a session that they have forgotten. The transport then opens a new one.
    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> HttpResult<StreamableHttpPostResponse> {
        let has_session = session.is_some();
        let asked =
            if let JsonRpcMessage::Request(request) = &message { Some(request.id.clone()) } else { None };
        match self.0.post_message_with_response_limits(uri, message, session, auth, headers, limits).await? {
            StreamableHttpPostResponse::Json(JsonRpcMessage::Error(mut error), session)
                if asked.is_some() && error.id != asked =>
            {
                // A failure of the server's own may come after the call has had its effect, so it is not sent again.
                if has_session && error.error.code != rmcp::model::ErrorCode::INTERNAL_ERROR {
                    return Err(StreamableHttpError::SessionExpired);
                }
                error.id = asked;
                Ok(StreamableHttpPostResponse::Json(JsonRpcMessage::Error(error), session))
            }
            response => Ok(response),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        auth: Option<String>,
        headers: Headers,
    ) -> HttpResult<()> {
        self.0.delete_session(uri, session, auth, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
    ) -> HttpResult<Events> {
        self.0.get_stream(uri, session, last_event, auth, headers).await
    }

    async fn get_stream_with_max_sse_event_size(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
        most: usize,
    ) -> HttpResult<Events> {
        self.0.get_stream_with_max_sse_event_size(uri, session, last_event, auth, headers, most).await
    }
}
