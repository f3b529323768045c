//! A scripted model behind real HTTP. It speaks all three wires, and rejects what the real APIs reject.

mod chat;
mod garble;
mod messages;
mod reply;
mod responses;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::Value;

pub use garble::garbled;
pub use reply::*;

/// A reason for a 400.
type Check = Result<(), String>;

const STREAM: &str = "content-type: text/event-stream\r\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Chat,
    Responses,
    Messages,
}

pub const WIRES: [Wire; 3] = [Wire::Chat, Wire::Responses, Wire::Messages];

#[derive(Clone, Debug)]
pub struct Request {
    pub wire: Wire,
    pub path: String,
    headers: Vec<(String, String)>,
    pub body: Value,
}

type Script = Box<dyn FnMut(&Request) -> Reply + Send>;

struct Shared {
    script: Script,
    requests: Vec<Request>,
    rejected: Vec<String>,
    /// Whether the script hears requests for lessons. Otherwise they are only checked, and get none.
    reflects: bool,
}

#[derive(Clone)]
pub struct Server {
    pub port: u16,
    shared: Arc<Mutex<Shared>>,
    /// Connections on which a request may still be unread.
    listening: Arc<AtomicUsize>,
}

impl Server {
    pub fn start(script: Script, tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Mutex::new(Shared {
            script,
            requests: Vec::new(),
            rejected: Vec::new(),
            reflects: false,
        }));
        let server = Self { port: listener.local_addr().unwrap().port(), shared, listening: Arc::default() };
        let own = server.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (server, tls) = (own.clone(), tls.clone());
                stream.set_nodelay(true).unwrap();
                server.listening.fetch_add(1, SeqCst);
                std::thread::spawn(move || {
                    let _closed = match tls.map(|tls| rustls::ServerConnection::new(tls).unwrap()) {
                        Some(tls) => server.serve(rustls::StreamOwned::new(tls, stream)),
                        None => server.serve(stream),
                    };
                    server.listening.fetch_sub(1, SeqCst);
                });
            }
        });
        server
    }

    /// Whether all that dead clients sent has been read. Connections are accepted in order, so one more
    /// that is served to its end shows that none is still queued.
    pub fn is_quiet(&self) -> bool {
        let mut last = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let _closed = last.shutdown(Shutdown::Write).and_then(|()| last.read_to_end(&mut Vec::new()));
        std::thread::sleep(std::time::Duration::from_millis(1));
        self.listening.load(SeqCst) == 0
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.lock().unwrap().requests.clone()
    }

    /// Keeps a long run from filling the memory.
    #[allow(dead_code, reason = "the benchmarks use it")]
    pub fn forget_requests(&self) {
        self.shared.lock().unwrap().requests.clear();
    }

    pub fn reflect(&self) {
        self.shared.lock().unwrap().reflects = true;
    }

    /// Why requests were rejected, apart from what the script asked for.
    pub fn rejected(&self) -> Vec<String> {
        self.shared.lock().unwrap().rejected.clone()
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let request = Request::read(&mut stream)?;
            let reply = self.decide(&request);
            self.listening.fetch_sub(1, SeqCst);
            std::thread::sleep(reply.delay);
            self.listening.fetch_add(1, SeqCst);
            let (status, headers, body) = match &reply.fault {
                Some(Fault::Http(status, headers, body)) => (*status, headers.clone(), body.clone()),
                Some(Fault::Garbled(seed)) => (
                    200,
                    STREAM.into(),
                    garbled(&Reply { fault: None, ..reply.clone() }.stream(&request), *seed),
                ),
                _ => (200, STREAM.into(), reply.stream(&request)),
            };
            let stalls = matches!(reply.fault, Some(Fault::Stall));
            let length = body.len() + usize::from(stalls);
            let response = format!("HTTP/1.1 {status} -\r\n{headers}content-length: {length}\r\n\r\n{body}");
            let mut rest = response.as_str();
            for (text, file) in &reply.holds {
                let (before, after) = rest.split_at(rest.find(text).unwrap());
                stream.get_mut().write_all(before.as_bytes())?;
                while !file.exists() && file.parent().unwrap().exists() {
                    std::thread::sleep(std::time::Duration::from_millis(5));
                }
                rest = after;
            }
            stream.get_mut().write_all(rest.as_bytes())?;
            stream.get_mut().flush()?;
        }
    }

    fn decide(&self, request: &Request) -> Reply {
        let mut shared = self.shared.lock().unwrap();
        let aside = request.purpose() == "reflection" && !shared.reflects;
        shared.requests.extend((!aside).then(|| request.clone()));
        let verdict = match request.wire {
            // The official SDKs are asked only for their headers.
            _ if request.path.ends_with("/traces") || request.header("user-agent").contains("Python") => {
                Ok(())
            }
            Wire::Chat => chat::check(request),
            Wire::Responses => responses::check(request),
            Wire::Messages => messages::check(request),
        };
        match verdict {
            Ok(()) if aside => answer(r#"{"lessons": []}"#).costing(0, 0, 0),
            Ok(()) => (shared.script)(request),
            Err(cause) => {
                shared.rejected.push(cause.clone());
                http(400, &cause)
            }
        }
    }
}

/// Stands in for a service that is no model, takes JSON and gives JSON. Returns its address.
pub fn listen(mut reply: impl FnMut(&Request) -> (u16, Value) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let Ok(request) = Request::read(&mut BufReader::new(&stream)) else { continue };
            let (status, body) = reply(&request);
            let head = "content-type: application/json\r\nconnection: close";
            let _closed = stream.write_all(format!("HTTP/1.1 {status} -\r\n{head}\r\n\r\n{body}").as_bytes());
        }
    });
    address
}

impl Request {
    fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let head: Vec<_> = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let path =
            head.first().and_then(|line| line.split(' ').nth(1)).ok_or(io::ErrorKind::UnexpectedEof)?;
        let headers = head.iter().filter_map(|line| line.split_once(": "));
        let mut request = Self {
            wire: match path.split('?').next().and_then(|path| path.rsplit('/').next()) {
                Some("messages") => Wire::Messages,
                Some("responses") => Wire::Responses,
                _ => Wire::Chat,
            },
            path: path.into(),
            headers: headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect(),
            body: Value::Null,
        };
        let mut body = vec![0; request.header("content-length").parse().unwrap_or(0)];
        stream.read_exact(&mut body)?;
        request.body = serde_json::from_slice(&body)?;
        Ok(request)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value)
    }

    /// What a person, or a flow, said last. Only for Chat Completions.
    pub fn prompt(&self) -> &str {
        let said = self
            .messages()
            .iter()
            .filter(|message| message["role"] == "user")
            .map(|message| text(&message["content"]));
        said.rev().find(|said| !said.starts_with("[Bogie]")).unwrap_or_default()
    }

    /// How many replies have come since that.
    pub fn turn(&self) -> usize {
        let since = self.messages().iter().rev().take_while(|message| message["content"] != self.prompt());
        since.filter(|message| message["role"] == "assistant").count()
    }

    pub fn purpose(&self) -> &str {
        self.header("x-bogie-purpose")
    }

    /// The size that the server reports for the prompt.
    pub fn tokens(&self) -> u64 {
        self.body.to_string().len() as u64 / 4
    }

    pub fn messages(&self) -> &[Value] {
        items(&self.body[if self.wire == Wire::Responses { "input" } else { "messages" }])
    }

    /// The text of every tool result, in order.
    pub fn results(&self) -> Vec<String> {
        let parts = self.messages().iter().flat_map(|item| [item].into_iter().chain(items(&item["content"])));
        let results = parts.filter_map(|part| match text(&part["type"]) {
            "function_call_output" => Some(&part["output"]),
            kind => (kind == "tool_result" || part["role"] == "tool").then_some(&part["content"]),
        });
        results.map(|result| result.as_str().unwrap_or(text(&result[0]["text"])).into()).collect()
    }

    pub fn tools(&self) -> Vec<&str> {
        items(&self.body["tools"])
            .iter()
            .map(|tool| text(&tool.get("function").unwrap_or(tool)["name"]))
            .collect()
    }

    pub fn output_cap(&self) -> Option<u64> {
        ["max_tokens", "max_completion_tokens", "max_output_tokens"]
            .iter()
            .find_map(|name| self.body[name].as_u64())
    }

    pub fn mentions(&self, words: &str) -> bool {
        self.body.to_string().contains(Value::from(words).to_string().trim_matches('"'))
    }

    /// The request in the order in which a prompt cache reads it, without what closes its last message.
    pub fn cached_form(&self) -> String {
        let [tools, system, instructions] = ["tools", "system", "instructions"].map(|name| &self.body[name]);
        let messages = Value::from(self.messages()).to_string();
        format!("{tools}{system}{instructions}{}", messages.trim_end_matches([']', '}']))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn require(holds: bool, cause: &str) -> Check {
    holds.then_some(()).ok_or_else(|| cause.into())
}

fn only_fields(object: &Value, known: &str) -> Check {
    let unknown =
        object.as_object().unwrap().keys().find(|name| !known.split(' ').any(|known| known == *name));
    unknown.map_or(Ok(()), |name| Err(format!("Unknown parameter: {name}")))
}

fn legal_name(name: &Value) -> Check {
    let legal = text(name).bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    require(
        legal && (1..=64).contains(&text(name).len()),
        &format!("{name} must match ^[a-zA-Z0-9_-]{{1,64}}$"),
    )
}

fn json_object(arguments: &Value) -> Check {
    let parsed = serde_json::from_str::<Value>(text(arguments));
    require(parsed.is_ok_and(|value| value.is_object()), "arguments must be a JSON object")
}

fn seal(content: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    format!("sealed{:016x}", hasher.finish())
}
