//! Access control: the token, the checks of `Host` and `Origin`, and the security headers.
//!
//! Bogie puts the token in no file, variable or argument that a command could read. It is no cookie either, because
//! a browser sends those to every port of a host, and so to any server that an agent has written.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::{StatusCode, uri::Authority};
use axum::middleware::Next;
use axum::response::Response;
use bogie_harness::Error;
use subtle::ConstantTimeEq;

use super::error::{ApiError, Result};

pub const BODY_BYTES: usize = 1 << 20;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

#[derive(Clone)]
pub struct AccessToken(Arc<str>);

impl AccessToken {
    pub fn new() -> Result<Self, Error> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes)
            .map_err(|error| Error::Failed(format!("cannot make a token: {error}")))?;
        Ok(Self(bytes.map(|byte| format!("{byte:02x}")).concat().into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn header(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Rejects requests from other sites, host names that merely resolve to this machine, and oversized bodies.
/// Any port is accepted, because a tunnel changes it.
pub async fn check_request(request: Request, next: Next) -> Result<Response> {
    let host = header(&request, header::HOST).unwrap_or_default();
    let is_loopback = |name: Authority| {
        !host.contains('@')
            && ["127.0.0.1", "localhost", "[::1]"].iter().any(|known| name.host().eq_ignore_ascii_case(known))
    };
    if !host.parse().is_ok_and(is_loopback) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "the Host header must name 127.0.0.1 or localhost"));
    }
    let is_same_origin = |origin: &str| origin.eq_ignore_ascii_case(&format!("http://{host}"));
    if !header(&request, header::ORIGIN).is_none_or(is_same_origin) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "the Origin header names another site"));
    }
    let length = header(&request, header::CONTENT_LENGTH).and_then(|length| length.parse::<u64>().ok());
    if length.is_some_and(|length| length > BODY_BYTES as u64) {
        let cause = format!("the request is larger than {} MiB", BODY_BYTES >> 20);
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    Ok(next.run(request).await)
}

/// Rejects a request that lacks the token. The token may also be in the query, for clients such as
/// `EventSource` that cannot set headers.
pub async fn require_token(
    State(expected): State<AccessToken>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let bearer = header(&request, header::AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    let queried = || request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix("token="));
    let cause = match bearer.or_else(queried) {
        Some(token) if token.as_bytes().ct_eq(expected.0.as_bytes()).into() => {
            return Ok(next.run(request).await);
        }
        Some(_) => "the token is wrong; each start of `bogie serve` prints a new one",
        None => "send the token that `bogie serve` printed, as `Authorization: Bearer TOKEN`",
    };
    Err(ApiError::new(StatusCode::UNAUTHORIZED, cause))
}

pub async fn add_security_headers(mut response: Response) -> Response {
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some(("www-authenticate", "Bearer"));
    for (name, value) in HEADERS.into_iter().chain(challenge) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
