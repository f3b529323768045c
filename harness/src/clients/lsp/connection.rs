//! JSON-RPC over a server's pipes. tower-lsp has no client, but its transport is symmetric: the server's
//! messages come to a `Service`, and ours leave through a `Loopback`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use futures_util::stream::BoxStream;
use futures_util::{Sink, StreamExt, sink, stream};
use lsp_types::notification::{Cancel, Notification};
use lsp_types::{CancelParams, NumberOrString};
use serde_json::{Value, json};
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tower_lsp::jsonrpc::{self, Id, Request, Response};

const MESSAGE_BYTES: usize = 32 << 20;
const CHUNK_BYTES: usize = 64 << 10;

type Waiting = Arc<parking_lot::Mutex<HashMap<Id, oneshot::Sender<jsonrpc::Result<Value>>>>>;

pub(super) struct Connection {
    outgoing: mpsc::UnboundedSender<Request>,
    waiting: Waiting,
    next_id: AtomicI64,
}

struct Loopback(BoxStream<'static, Request>, Pin<Box<dyn Sink<Response, Error = Infallible> + Send>>);

impl tower_lsp::Loopback for Loopback {
    type RequestStream = BoxStream<'static, Request>;
    type ResponseSink = Pin<Box<dyn Sink<Response, Error = Infallible> + Send>>;

    fn split(self) -> (Self::RequestStream, Self::ResponseSink) {
        (self.0, self.1)
    }
}

impl Connection {
    /// The connection, and the work that carries it. That ends if the server hangs up or breaks the protocol.
    pub fn new(
        mut from_server: impl AsyncRead + Send + Unpin,
        mut to_server: impl AsyncWrite + Send + Unpin,
        answer: impl Fn(&str, Value) -> jsonrpc::Result<Value> + Send + 'static,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (outgoing, mut queue) = mpsc::unbounded_channel();
        let (waiting, unparsed) = (Waiting::default(), Arc::new(AtomicUsize::new(0)));

        let responses = sink::unfold(
            (waiting.clone(), unparsed.clone()),
            async |(waiting, unparsed), response: Response| {
                unparsed.store(0, Relaxed);
                let (id, result) = response.into_parts();
                let _given_up = take(&waiting, &id).map(|caller| caller.send(result));
                Ok((waiting, unparsed))
            },
        );
        let loopback =
            Loopback(stream::poll_fn(move |context| queue.poll_recv(context)).boxed(), Box::pin(responses));
        let parsed = unparsed.clone();
        let service = tower::service_fn(move |request: Request| {
            parsed.store(0, Relaxed);
            let (method, id, params) = request.into_parts();
            let result = answer(&method, params.unwrap_or_default());
            std::future::ready(Ok::<_, Infallible>(id.map(|id| Response::from_parts(id, result))))
        });

        // The transport buffers a message of any size and panics if a write fails, so it gets neither pipe.
        let ((input, mut feed), (output, mut drain)) = (io::duplex(CHUNK_BYTES), io::duplex(CHUNK_BYTES));
        let read = async move {
            let mut chunk = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = from_server.read(&mut chunk).await
                && unparsed.fetch_add(length, Relaxed) < MESSAGE_BYTES
                && feed.write_all(&chunk[..length]).await.is_ok()
            {}
        };
        let serve = tower_lsp::Server::new(input, output, loopback).serve(service);
        let work = async move {
            tokio::select! {
                () = serve => {}
                () = read => {}
                _ = io::copy(&mut drain, &mut to_server) => {}
            }
        };
        (Self { outgoing, waiting, next_id: AtomicI64::new(1) }, work)
    }

    pub fn notify<N: Notification>(&self, params: N::Params) {
        let _ended = self.outgoing.send(Request::build(N::METHOD).params(json!(params)).finish());
    }

    /// Never returns if the server does not answer. Dropping the future cancels the request.
    pub async fn call(&self, method: &'static str, params: Value) -> jsonrpc::Result<Value> {
        let (id, (caller, response)) = (self.next_id.fetch_add(1, Relaxed), oneshot::channel());
        self.waiting.lock().insert(id.into(), caller);
        let _call = Call(self, id);
        let _ended = self.outgoing.send(Request::build(method).id(id).params(params).finish());
        response.await.unwrap_or_else(|_| Err(jsonrpc::Error::internal_error()))
    }
}

struct Call<'a>(&'a Connection, i64);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if take(&self.0.waiting, &self.1.into()).is_some() {
            self.0.notify::<Cancel>(CancelParams { id: NumberOrString::Number(self.1 as i32) });
        }
    }
}

fn take(waiting: &Waiting, id: &Id) -> Option<oneshot::Sender<jsonrpc::Result<Value>>> {
    waiting.lock().remove(id)
}
