//! JSON-RPC over a server's pipes, framed as the Language Server Protocol frames it.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use lsp_types::notification::{Cancel, Notification};
use lsp_types::{CancelParams, NumberOrString};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::sync::{mpsc, oneshot};

use crate::error::LogFailure;

const MESSAGE_BYTES: u64 = 32 << 20;
const HEADER_BYTES: u64 = 4 << 10;
const CHUNK_BYTES: usize = 64 << 10;
/// How many responses may queue for a server that does not read. Once the queue is full, no more of the
/// server's messages are read.
const UNSENT_ANSWERS: usize = 100;

/// The outcome of a request.
pub(super) mod jsonrpc {
    use serde::{Deserialize, Serialize};

    pub type Result<T> = std::result::Result<T, Error>;

    #[derive(Deserialize, Serialize)]
    pub struct Error {
        pub code: ErrorCode,
        pub message: String,
    }

    #[derive(Deserialize, Serialize)]
    pub struct ErrorCode(i64);

    impl ErrorCode {
        pub fn code(&self) -> i64 {
            self.0
        }
    }

    impl Error {
        pub fn method_not_found() -> Self {
            Self { code: ErrorCode(-32601), message: "Method not found".into() }
        }

        pub fn internal_error() -> Self {
            Self { code: ErrorCode(-32603), message: "Internal error".into() }
        }
    }
}

type Waiting = Arc<parking_lot::Mutex<HashMap<i64, oneshot::Sender<jsonrpc::Result<Value>>>>>;

/// A request, a notification or a response.
#[derive(Deserialize)]
struct Incoming {
    id: Option<Value>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
    error: Option<jsonrpc::Error>,
}

pub(super) struct Connection {
    outgoing: mpsc::UnboundedSender<Value>,
    waiting: Waiting,
    next_id: AtomicI64,
}

impl Connection {
    /// The connection, and the future that drives it, which ends if the server hangs up or breaks the protocol.
    pub fn new(
        from_server: impl AsyncRead + Send + Unpin,
        mut to_server: impl AsyncWrite + Send + Unpin,
        answer: impl Fn(&str, Value) -> jsonrpc::Result<Value> + Send + 'static,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (outgoing, mut queue) = mpsc::unbounded_channel();
        let (answers, mut unsent_answers) = mpsc::channel(UNSENT_ANSWERS);
        let waiting = Waiting::default();
        let connection = Self { outgoing, waiting: waiting.clone(), next_id: AtomicI64::new(1) };

        let read = async move {
            let mut from_server = BufReader::with_capacity(CHUNK_BYTES, from_server);
            while let Some(message) = receive(&mut from_server).await.or_log("to read from a language server")
            {
                if let Some(method) = message.method {
                    let result = answer(&method, message.params);
                    if let Some(id) = message.id {
                        let _ended = answers.send(response(id, result)).await;
                    }
                } else if let Some(caller) = message.id.and_then(|id| waiting.lock().remove(&id.as_i64()?)) {
                    let _given_up = caller.send(message.error.map_or(Ok(message.result), Err));
                }
            }
        };
        let write = async move {
            loop {
                let message: Value = tokio::select! {
                    Some(message) = unsent_answers.recv() => message,
                    Some(message) = queue.recv() => message,
                    else => return,
                };
                let body = message.to_string();
                let frame = format!("Content-Length: {}\r\n\r\n{body}", body.len());
                if to_server
                    .write_all(frame.as_bytes())
                    .await
                    .or_log("to write to a language server")
                    .is_none()
                {
                    return;
                }
            }
        };
        // Reading goes on during a write, or both sides could wait for a full pipe.
        let work = async move {
            tokio::select! {
                () = read => {}
                () = write => {}
            }
        };
        (connection, work)
    }

    pub fn notify<N: Notification>(&self, params: N::Params) {
        let _ended = self.outgoing.send(json!({"jsonrpc": "2.0", "method": N::METHOD, "params": params}));
    }

    /// Never returns if the server does not answer. Dropping the future cancels the request.
    pub async fn call(&self, method: &'static str, params: Value) -> jsonrpc::Result<Value> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let (caller, response) = oneshot::channel();
        self.waiting.lock().insert(id, caller);
        let _cancel_on_drop = PendingRequest { connection: self, id };
        let request = json!({"jsonrpc": "2.0", "method": method, "params": params, "id": id});
        let _ended = self.outgoing.send(request);
        response.await.unwrap_or_else(|_| Err(jsonrpc::Error::internal_error()))
    }
}

/// Cancels a request when dropped, unless it has been answered.
struct PendingRequest<'a> {
    connection: &'a Connection,
    id: i64,
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        let is_unanswered = self.connection.waiting.lock().remove(&self.id).is_some();
        if is_unanswered {
            self.connection.notify::<Cancel>(CancelParams { id: NumberOrString::Number(self.id as i32) });
        }
    }
}

fn response(id: Value, result: jsonrpc::Result<Value>) -> Value {
    match result {
        Ok(result) => json!({"jsonrpc": "2.0", "result": result, "id": id}),
        Err(error) => json!({"jsonrpc": "2.0", "error": error, "id": id}),
    }
}

/// Reads the next message that has a body.
async fn receive(server: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Incoming> {
    loop {
        let length = content_length(server).await?;
        let mut body = Vec::new();
        server.take(length).read_to_end(&mut body).await?;
        if length > 0 {
            return Ok(serde_json::from_slice(&body)?);
        }
    }
}

/// Reads a message's headers, and returns the length of its body.
async fn content_length(server: &mut (impl AsyncBufRead + Unpin)) -> io::Result<u64> {
    let mut headers = server.take(HEADER_BYTES);
    let mut length = None;
    loop {
        let mut line = String::new();
        headers.read_line(&mut line).await?;
        match line.split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("Content-Length") => {
                length = value.trim().parse().ok().filter(|&length| length <= MESSAGE_BYTES);
            }
            Some(_other_header) => {}
            None if line == "\r\n" || line == "\n" => return length.ok_or(io::ErrorKind::InvalidData.into()),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The methods of the messages in `stream`, up to its end or its first fault.
    async fn methods(stream: &str) -> Vec<String> {
        let mut stream = stream.as_bytes();
        let mut methods = Vec::new();
        while let Ok(message) = receive(&mut stream).await {
            methods.extend(message.method);
        }
        methods
    }

    #[tokio::test]
    async fn messages_are_read_up_to_the_first_that_breaks_the_protocol() {
        let good = "Content-Length: 15\r\n\r\n{\"method\":\"é\"}";
        for (between, count) in [
            ("", 2),
            ("Content-Type: application/vscode-jsonrpc; charset=utf-8\r\n", 2),
            ("Content-Length: 0\r\n\r\n", 2),
            ("starting up\n", 1),
            ("\r\n", 1),
            ("Content-Length: 2\r\n\r\nno", 1),
            ("Content-Length: -1\r\n\r\n", 1),
            ("Content-Length: 99999999999\r\n\r\n", 1),
            (&"Content-Type: a\r\n".repeat(1000), 1),
        ] {
            assert_eq!(methods(&format!("{good}{between}{good}")).await, vec!["é"; count], "{between}");
        }
    }
}
