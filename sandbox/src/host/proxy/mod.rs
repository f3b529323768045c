//! The HTTP proxy that is a sandbox's only way to the network, and the ports that are forwarded beside it.
//!
//! They run in the host, on sockets that the server bound inside the sandbox.

mod route;

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};

use super::AllowedHosts;
use super::notices::Notices;
use route::{Refusal, Route, Target};

/// Connections use the host's descriptors, which a command must not be able to exhaust.
const MAX_CONNECTIONS: usize = 128;

type Body = Either<Incoming, Full<Bytes>>;

/// The tasks that accept connections. They serve until the proxy is stopped or dropped.
#[derive(Debug)]
pub(super) struct Proxy(Vec<AbortHandle>);

/// Checks each connection against the allowed hosts and relays it. All of a sandbox's listeners share one.
struct Relay {
    hosts: AllowedHosts,
    notices: Arc<Notices>,
    /// The proxies that the user's environment names. Read on first use, since most sandboxes never need
    /// them.
    upstream: OnceLock<Matcher>,
    slots: Arc<Semaphore>,
}

/// The two ends of a `CONNECT` tunnel, which are joined once the response has been sent.
type Tunnel = Mutex<Option<(OnUpgrade, Box<dyn Stream>)>>;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Proxy {
    /// The first listener is the proxy's, and the rest are in the order of [`AllowedHosts::forwarded`].
    pub(super) fn start(
        listeners: Vec<OwnedFd>,
        hosts: AllowedHosts,
        notices: Arc<Notices>,
    ) -> io::Result<Self> {
        let ports = hosts.forwarded().into_iter().map(|(address, name)| Some((name, address.port())));
        let relay = Arc::new(Relay {
            hosts,
            notices,
            upstream: OnceLock::new(),
            slots: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        });
        let mut proxy = Self(Vec::new());
        for (listener, port) in listeners.into_iter().zip([None].into_iter().chain(ports)) {
            let listener = std::net::TcpListener::from(listener);
            listener.set_nonblocking(true)?;
            proxy.0.push(
                tokio::spawn(accept(TcpListener::from_std(listener)?, port, relay.clone())).abort_handle(),
            );
        }
        Ok(proxy)
    }

    pub(super) fn stop(&self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn accept(listener: TcpListener, port: Option<(String, u16)>, relay: Arc<Relay>) {
    let mut connections = JoinSet::new();
    while let Ok(slot) = relay.slots.clone().acquire_owned().await {
        let client = match listener.accept().await {
            Ok((client, _)) => client,
            Err(error) => {
                tracing::debug!(%error, "the sandbox's proxy cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        let _ = client.set_nodelay(true);
        let relay = relay.clone();
        let port = port.clone();
        connections.spawn(async move {
            match port {
                Some((name, port)) => relay.forward(client, &name, port).await,
                None => relay.serve(client).await,
            }
            drop(slot);
        });
    }
}

impl Relay {
    async fn forward(&self, mut client: TcpStream, name: &str, port: u16) {
        match TcpStream::connect((name, port)).await {
            Ok(mut server) => {
                let _ = server.set_nodelay(true);
                if let Err(error) = copy_bidirectional(&mut client, &mut server).await {
                    tracing::debug!(%error, port, "a forwarded connection broke");
                }
            }
            Err(error) => self.notices.push(format!(
                "port {port} of {name} is allowed, but the sandbox could not reach it: {error}"
            )),
        }
    }

    async fn serve(&self, client: TcpStream) {
        let tunnel = Tunnel::default();
        let service = service_fn(|request| async {
            let response = self.handle(request, &tunnel).await;
            Ok::<_, Infallible>(response.unwrap_or_else(|refusal| self.refuse(refusal)))
        });
        let connection =
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(client), service);
        if let Err(error) = connection.with_upgrades().await {
            tracing::debug!(%error, "a connection to the sandbox's proxy broke");
        }
        if let Some((client, mut server)) = tunnel.into_inner()
            && let Ok(client) = client.await
            && let Err(error) = copy_bidirectional(&mut TokioIo::new(client), &mut server).await
        {
            tracing::debug!(%error, "a tunnel through the sandbox's proxy broke");
        }
    }

    async fn handle(
        &self,
        mut request: Request<Incoming>,
        tunnel: &Tunnel,
    ) -> Result<Response<Body>, Refusal> {
        let target = Target::of(&request)?;
        let allowed_by =
            self.hosts.allowed_by(&target.host, target.port).ok_or_else(|| target.forbidden())?;
        let route = Route::open(&target, allowed_by, self.upstream.get_or_init(Matcher::from_env)).await?;
        if request.method() == Method::CONNECT {
            let server = route.tunnel(&target).await?;
            let client = hyper::upgrade::on(&mut request);
            *tunnel.lock() = Some((client, server));
            return Ok(Response::new(Either::Right(Full::default())));
        }
        // The `Host` header is replaced, so that the server is asked for the host that was checked.
        let authority = request.uri().authority().and_then(|found| found.as_str().rsplit('@').next());
        let host = authority.and_then(|host| HeaderValue::from_str(host).ok()).ok_or(Refusal::Malformed)?;
        let headers = request.headers_mut();
        headers.insert(HOST, host);
        headers.remove(PROXY_AUTHORIZATION);
        headers.remove("proxy-connection");
        Ok(route.forward(&target, request).await?.map(Either::Left))
    }

    fn refuse(&self, refusal: Refusal) -> Response<Body> {
        let (status, text) = match refusal {
            Refusal::Malformed => {
                (StatusCode::BAD_REQUEST, "expected CONNECT or an absolute http URL".into())
            }
            Refusal::Forbidden(text) => (StatusCode::FORBIDDEN, text),
            Refusal::Unreachable(text) => (StatusCode::BAD_GATEWAY, text),
        };
        let mut response = Response::new(Either::Right(Full::from(format!("{text}\n"))));
        *response.status_mut() = status;
        // Most clients throw away the body of a refused CONNECT, so the reason also becomes a notice.
        if status != StatusCode::BAD_REQUEST {
            self.notices.push(text);
        }
        response
    }
}
