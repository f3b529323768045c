//! A server on the official SDK, over each transport and in each version of the protocol.

use std::io::{BufRead, BufReader};

use super::*;

fn program() -> [String; 2] {
    [crate::python::path(), format!("{SERVERS}/mcp_sdk.py")]
}

#[track_caller]
fn check(entry: Value, token: &str) {
    let tool = |name: &str, arguments| using(&format!("mcp__sums__{name}"), arguments);
    let mut script = [
        about("sums"),
        tool("add", json!({"a": 2, "b": 3})),
        tool("token", json!({})),
        tool("fail", json!({})),
    ]
    .into_iter()
    .chain([tool("add", json!({"a": "x"})), tool("draw", json!({})), tool("grow", json!({}))]);
    let s = Scenario::on(Wire::Messages).env("SECRET", "t0ken").servers(json!({"sums": entry})).model_by(
        move |request| {
            script.next().unwrap_or_else(|| match request.results().last().unwrap().as_str() {
                "grown" => answer("done"),
                _ if request.mentions("mcp__sums have changed") => tool("late", json!({})),
                _ => bash("sleep 0.1; date +%N"),
            })
        },
    );
    let results = s.results(&["--max-turns", "300"]);
    says(&results[0], "Sums are exact.\n\nmcp__sums__add: Adds two numbers.");
    assert_eq!(results[1..3], ["5", token]);
    says(&results[3], "out of numbers");
    let ended = s.events("call_ended");
    assert_eq!([3, 4, 5].map(|at| ended[at]["output"]["error"] == true), [true, true, false]);
    assert!(s.last().mentions("image/png") && s.warnings().is_empty());
}

#[test]
#[ignore = "needs the MCP SDK"]
fn over_standard_io() {
    let [python, server] = program();
    check(json!({"command": python, "args": [server], "env": {"TOKEN": "${SECRET}"}}), "t0ken");
}

#[test]
#[ignore = "needs the MCP SDK"]
fn in_the_version_that_has_no_handshake() {
    const REFUSAL: &str = r#"{"jsonrpc":"2.0","id":0,"error":{"code":-32601,"message":"no handshake here"}}"#;
    let script =
        format!("mkdir refused 2>/dev/null || exec \"$0\" \"$1\"; read -r _; echo '{REFUSAL}'; sleep 600");
    let [python, server] = program();
    check(json!({"cwd": ".", "command": "sh", "args": ["-c", script, python, server]}), "none");
}

#[test]
#[ignore = "needs the MCP SDK"]
fn over_streamable_http() {
    check_over_http("http");
}

#[test]
#[ignore = "needs the MCP SDK"]
fn behind_a_redirect_and_after_it_forgot_its_session() {
    check_over_http("awkward");
}

fn check_over_http(manner: &str) {
    struct Server(std::process::Child);
    impl Drop for Server {
        fn drop(&mut self) {
            self.0.kill().and_then(|()| self.0.wait()).unwrap();
        }
    }
    let [python, server] = program();
    let mut server = Server(
        std::process::Command::new(python)
            .args([&server, manner])
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let url = format!("http://127.0.0.1:{port}/mcp");
    check(
        json!({"type": "http", "url": url, "headers": {"Authorization": "Bearer ${SECRET}"}}),
        "Bearer t0ken",
    );
}
