//! The proxy's outgoing connections: straight to a host, or through the user's own proxy.

use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::Empty;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Method, Request, Response, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::Stream;
use crate::host::hosts::{self, AllowedBy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) enum Refusal {
    Malformed,
    Forbidden(String),
    Unreachable(String),
}

/// Where a request wants to go.
pub(super) struct Target {
    pub host: String,
    pub port: u16,
    scheme: &'static str,
}

impl Target {
    pub(super) fn of(request: &Request<Incoming>) -> Result<Self, Refusal> {
        let uri = request.uri();
        let (scheme, port) = match (request.method(), uri.scheme_str()) {
            (&Method::CONNECT, _) => ("https", 443),
            (_, Some("http")) => ("http", 80),
            _ => return Err(Refusal::Malformed),
        };
        let host = uri.host().filter(|host| host.len() <= 255).ok_or(Refusal::Malformed)?;
        Ok(Self { host: hosts::normalize(host), port: uri.port_u16().unwrap_or(port), scheme })
    }

    pub(super) fn forbidden(&self) -> Refusal {
        let host = &self.host;
        Refusal::Forbidden(format!(
            "the sandbox refused a connection to {self}; `--allow-host {host}` would allow it"
        ))
    }

    fn unreachable(&self, reason: impl Display) -> Refusal {
        Refusal::Unreachable(format!(
            "{self} is allowed, but the sandbox's proxy could not reach it: {reason}"
        ))
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

pub(super) struct Route {
    stream: TcpStream,
    via: Option<Intercept>,
}

impl Route {
    pub(super) async fn open(
        target: &Target,
        allowed_by: AllowedBy,
        upstream: &Matcher,
    ) -> Result<Self, Refusal> {
        let admitted = |address| allowed_by == AllowedBy::Name || hosts::is_public(address);
        if target.host.parse().is_ok_and(|address| !admitted(address)) {
            return Err(target.forbidden());
        }
        let uri: Uri = format!("{}://{target}", target.scheme).parse().map_err(|_| Refusal::Malformed)?;
        let via = upstream.intercept(&uri);
        let addresses = match via.as_ref().map(Intercept::uri) {
            Some(proxy) if proxy.scheme_str() != Some("http") => {
                return Err(target.unreachable("it can chain only to an http:// proxy"));
            }
            Some(proxy) => {
                let host = hosts::normalize(proxy.host().unwrap_or_default());
                resolve(target, &host, proxy.port_u16().unwrap_or(80)).await?
            }
            None => {
                // The addresses that are checked are the ones dialled, so a name cannot change in between.
                let mut addresses = resolve(target, &target.host, target.port).await?;
                addresses.retain(|address| admitted(address.ip()));
                if addresses.is_empty() {
                    return Err(target.forbidden());
                }
                addresses
            }
        };
        let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(addresses.as_slice())).await;
        let stream =
            connected.unwrap_or_else(|late| Err(late.into())).map_err(|error| target.unreachable(error))?;
        let _ = stream.set_nodelay(true);
        Ok(Self { stream, via })
    }

    /// A stream of bytes to the target.
    pub(super) async fn tunnel(self, target: &Target) -> Result<Box<dyn Stream>, Refusal> {
        if self.via.is_none() {
            return Ok(Box::new(self.stream));
        }
        let request = Request::connect(target.to_string()).header(HOST, target.to_string());
        let request = request.body(Empty::<Bytes>::new()).map_err(|_| Refusal::Malformed)?;
        let response = self.exchange(request).await.map_err(|error| target.unreachable(error))?;
        if !response.status().is_success() {
            return Err(target.unreachable(format_args!("the next proxy answered {}", response.status())));
        }
        let stream = hyper::upgrade::on(response).await.map_err(|error| target.unreachable(error))?;
        Ok(Box::new(TokioIo::new(stream)))
    }

    /// Passes on one plain HTTP request.
    pub(super) async fn forward(
        self,
        target: &Target,
        mut request: Request<Incoming>,
    ) -> Result<Response<Incoming>, Refusal> {
        if self.via.is_none() {
            *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        }
        self.exchange(request).await.map_err(|error| target.unreachable(error))
    }

    async fn exchange<B>(self, mut request: Request<B>) -> hyper::Result<Response<Incoming>>
    where
        B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        if let Some(credentials) = self.via.as_ref().and_then(Intercept::basic_auth) {
            request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(self.stream)).await?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await
    }
}

async fn resolve(target: &Target, host: &str, port: u16) -> Result<Vec<SocketAddr>, Refusal> {
    lookup_host((host, port)).await.map(Iterator::collect).map_err(|error| target.unreachable(error))
}
