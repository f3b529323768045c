//! Each wire against a server that Bogie's authors did not write: llama.cpp, with a tiny real model.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use crate::scenario::{Scenario, says, until};
use crate::server::{WIRES, Wire, bash, read};

const TEMPLATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/main/llama.jinja");

struct Llama {
    process: Child,
    url: String,
}

impl Llama {
    fn start(flags: &[&str]) -> Self {
        let model = std::env::var("BOGIE_TEST_GGUF").map_err(|_| "set BOGIE_TEST_GGUF to a model").unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let mut command = Command::new("llama-server");
        command.args(["-m", &model, "--host", "127.0.0.1", "--port", &port]).args(flags);
        command.args("--jinja -c 2048 -np 1 -t 1 -n 60 --temp 0".split(' '));
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let process = process.map_err(|error| format!("llama-server: {error}")).unwrap();
        let mut llama = Self { process, url: format!("http://127.0.0.1:{port}/v1") };
        until(|| {
            assert_eq!(llama.process.try_wait().unwrap(), None, "llama-server did not start");
            let health = Command::new("curl")
                .args(["-sf", "--noproxy", "*", &format!("{}/health", llama.url)])
                .output();
            health.unwrap().status.success()
        });
        llama
    }
}

impl Drop for Llama {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
#[ignore = "needs llama-server and a model; see docs/testing.md"]
fn each_wire_makes_a_round_trip_and_knows_an_overflow() {
    let llama = Llama::start(&["--chat-template-file", TEMPLATE]);
    for wire in WIRES {
        let s = Scenario::on(wire);
        let flags = ["--model", &s.model, "--base-url", &llama.url, "--role", "minimal"];
        let run = ["run", "Run the command: echo blue", "--id", "r", "--max-turns", "2", "--json"];
        let summary = s.bogie(&[&run[..], &flags].concat()).exits(0).json();
        assert_eq!(s.events("call_ended")[0]["output"]["text"], "blue", "{wire:?}");
        says(summary["result"].as_str().unwrap(), "blue");
        let usage = &summary["usage"];
        assert!(
            usage["cached_tokens"].as_u64() > Some(0) && usage["unconfirmed_tokens"] == 0,
            "{wire:?}: {usage}"
        );
        s.bogie(&["resume", "r", &"many words ".repeat(2000), "--max-turns", "3"])
            .exits(1)
            .tells("no longer fits");
        s.bogie(&[&["doctor"], &flags[..]].concat()).exits(0);
    }
}

#[test]
#[ignore = "needs llama-server and a model; see docs/testing.md"]
fn a_real_overflow_is_cut_down_to_what_the_server_takes() {
    let llama = Llama::start(&["--chat-template-file", TEMPLATE]);
    for wire in WIRES {
        let s = Scenario::on(wire).calls((0..8).map(|turn| bash(&format!("seq {turn} 200"))));
        s.run(&["--role", "minimal"]).exits(0);
        let resume = [
            "resume",
            "r",
            "Run the command: echo blue",
            "--base-url",
            &llama.url,
            "--max-turns",
            "10",
            "--json",
        ];
        let summary = s.bogie(&resume).tells("as too long, so the context is cut").json();
        assert_eq!(summary["turns"], 10, "{wire:?}: {summary}");
    }
}

/// The tiny model cannot be told to read a picture, so those turns are scripted. The real server gets all that follows.
#[test]
#[ignore = "needs llama-server and a model; see docs/testing.md"]
fn a_small_strict_and_blind_server_gets_through_an_overflow_and_a_picture() {
    let template = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&template, [include_str!("llama_strict.jinja"), include_str!("llama.jinja")].concat())
        .unwrap();
    let llama = Llama::start(&["--chat-template-file", template.path().to_str().unwrap()]);
    for wire in WIRES {
        let turns = (0..8).map(|turn| bash(&format!("seq {turn} 200"))).chain([read("a.png")]);
        let s = Scenario::on(wire).file("a.png", crate::providers::PNG).model(turns);
        s.run(&["--role", "minimal", "--with", "read", "--max-turns", "9"]).exits(4);
        let resume =
            ["resume", "r", "Run the command: echo blue", "--base-url", &llama.url, "--max-turns", "11"];
        let ran = s.bogie(&resume).tells("roles of messages alternate").tells("the context is cut");
        // On the Messages wire, the server does not refuse an image in a result.
        assert!(
            ran.stderr.contains("refused an image") || wire == Wire::Messages,
            "{wire:?}: {}",
            ran.stderr
        );
        assert_eq!(s.events("call_ended").pop().unwrap()["output"]["text"], "blue", "{wire:?}");
        assert_ne!(s.events("ended").pop().unwrap()["status"], "failed", "{wire:?}");
    }
}

#[test]
#[ignore = "needs llama-server and a model; see docs/testing.md"]
fn the_doctor_notices_a_template_that_drops_tools() {
    let llama = Llama::start(&[]);
    let ran = Scenario::new().bogie(&["doctor", "--model", "compatible/m", "--base-url", &llama.url]);
    says(&ran.exits(1).stdout, "without calling the tool");
}
