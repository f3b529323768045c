//! A running `bogie serve`, and a client that sends exactly what it is told to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::time::Duration;

use serde_json::Value;

use crate::scenario::{Ran, Scenario, says, until};

pub struct Served {
    pub process: Child,
    pub address: String,
    pub port: u16,
    pub token: String,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

pub struct Events(BufReader<TcpStream>);

impl Scenario {
    /// Names the scripted model in the user's configuration, where runs that the server starts find it.
    pub fn configured(self, more: &str) -> Self {
        let toml = format!("model = '{}'\nbase_url = '{}'\n{more}", self.model, self.url());
        self.config(&toml)
    }

    pub fn serve(&self, flags: &[&str]) -> Served {
        let mut command = self.program(env!("CARGO_BIN_EXE_bogie"));
        // As a shell starts it, so that a test can signal it as a terminal does.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let (mut process, mut address) =
            (command.args(["serve", "--port", "0"]).args(flags).spawn().unwrap(), String::new());
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut address).unwrap();
        let parts =
            address.trim().strip_prefix("http://127.0.0.1:").and_then(|rest| rest.split_once("/?token="));
        let Some((port, token)) = parts else { panic!("{address} {:?}", Ran::from(process)) };
        Served { port: port.parse().unwrap(), token: token.into(), address: address.trim().into(), process }
    }
}

impl Served {
    /// HTTP/1.0, so that no body comes in chunks.
    pub fn open(&self, line: &str, headers: &str, body: &str) -> BufReader<TcpStream> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream.write_all(format!("{line} HTTP/1.0\r\n{headers}\r\n{body}").as_bytes()).unwrap();
        BufReader::new(stream)
    }

    pub fn raw(&self, line: &str, headers: &str, body: &str) -> Response {
        let mut bytes = Vec::new();
        self.open(line, headers, body).read_to_end(&mut bytes).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Response { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub fn credentials(&self) -> String {
        format!("Host: 127.0.0.1:{}\r\nAuthorization: Bearer {}\r\n", self.port, self.token)
    }

    pub fn send(&self, line: &str, body: impl ToString) -> Response {
        let body = body.to_string();
        let about = format!("Content-Type: application/json\r\nContent-Length: {}\r\n", body.len());
        self.raw(line, &(self.credentials() + &about), &body)
    }

    pub fn get(&self, path: &str) -> Response {
        self.raw(&format!("GET {path}"), &self.credentials(), "")
    }

    pub fn post(&self, path: &str, body: Value) -> Response {
        self.send(&format!("POST {path}"), body)
    }

    pub fn events(&self, path: &str, after: Option<&str>) -> Events {
        let resume = after.map(|id| format!("Last-Event-ID: {id}\r\n")).unwrap_or_default();
        Events(self.open(&format!("GET {path}"), &(self.credentials() + &resume), ""))
    }

    /// The run `id`, once it has `status`.
    #[track_caller]
    pub fn when(&self, id: &str, status: &str) -> Value {
        let mut run = Value::Null;
        until(|| {
            run = serde_json::from_str(&self.get(&format!("/api/runs/{id}")).body).unwrap();
            assert!(run["status"] != "failed" || status == "failed", "{run}");
            run["status"] == status
        });
        run
    }

    /// Runs a script of `tests/browser` against the server, and gives what it printed.
    #[track_caller]
    pub fn browse(&self, script: &str, arguments: &[&str]) -> String {
        let mut node = std::process::Command::new("node");
        node.arg(format!("{}/tests/browser/{script}", env!("CARGO_MANIFEST_DIR")))
            .arg(&self.address)
            .args(arguments);
        let output = node.output().unwrap_or_else(|error| panic!("node: {error}; see docs/testing.md"));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _already_ended = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Response {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        assert!(self.status < 300, "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }

    /// It is refused with `status`, and JSON whose `error` holds `words`.
    #[track_caller]
    pub fn refused(self, status: u16, words: &str) {
        let body: Value = serde_json::from_str(&self.is(status).body).unwrap();
        says(body["error"].as_str().unwrap(), words);
    }
}

impl Iterator for Events {
    /// An event's id and data.
    type Item = (String, Value);

    fn next(&mut self) -> Option<Self::Item> {
        let mut id = String::new();
        (&mut self.0).lines().map(Result::unwrap).find_map(|line| {
            id.extend(line.strip_prefix("id: "));
            line.strip_prefix("data: ").map(|data| (id.clone(), serde_json::from_str(data).unwrap()))
        })
    }
}
