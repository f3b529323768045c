//! What users bring: MCP servers, skills, command rails and hooks. And the web.

mod commands;
mod hooks;
mod mcp;
mod mcp_sdk;
mod skills;
mod web;

use serde_json::{Value, json};

use crate::scenario::{Scenario, says, until};
use crate::server::*;

const SERVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers");

fn about(name: &str) -> Reply {
    call("more_tools", json!({"name": name}))
}

fn using(name: &str, arguments: Value) -> Reply {
    call("more_tools", json!({"name": name, "arguments": arguments}))
}

/// The entry of a server with these tools.
pub fn faulty(tools: &[&str]) -> Value {
    json!({"cwd": ".", "command": "python3", "args": ([&[&*format!("{SERVERS}/mcp_faulty.py")], tools].concat())})
}

impl Scenario {
    /// The user's own MCP servers.
    fn servers(self, servers: Value) -> Self {
        self.file("../bogie/mcp.json", json!({"mcpServers": servers}).to_string())
    }
}

#[test]
fn an_untrusted_repository_starts_no_server_and_no_rail() {
    let rail = "without = ['mine']\n[rails.own]\ncommand = 'sh .bogie/rails/own'\non = ['before_run']\nsandbox = false";
    let s = Scenario::new()
        .config("[rails.mine]\ncommand = 'touch guarded'\non = ['before_run']")
        .file(".bogie/config.toml", rail)
        .file(".bogie/rails/own", "touch rail-ran")
        .file(
            ".claude/settings.json",
            json!({"hooks": {"SessionStart": [{"hooks": [{"command": "touch hook-ran"}]}]}}).to_string(),
        )
        .file(
            ".mcp.json",
            json!({"mcpServers": {"own": {"command": "touch", "args": ["server-ran"]}}}).to_string(),
        )
        .model_by(|request| {
            if request.turn() == 0 { about("own").and(write(".mcp.json", "{}")) } else { answer("done") }
        });
    let effects = || {
        let servers = s.text(".mcp.json");
        s.sh("rm -rf *-ran guarded ../bogie/runs");
        s.run(&[]).exits(0);
        let is_protected = s.text(".mcp.json") == servers;
        s.put(".mcp.json", servers);
        (s.sh("ls"), is_protected)
    };
    assert_eq!(effects(), ("guarded\n".into(), false));
    says(&s.warnings().concat(), ".mcp.json: ignored `mcpServers` until you review");
    says(&s.bogie(&["trust"]).exits(0).stdout, "touch rail-ran");
    assert_eq!(effects(), ("hook-ran\nrail-ran\nserver-ran\n".into(), true));
    for (file, left) in [(".bogie/rails/own", "guarded\n"), (".mcp.json", "hook-ran\nrail-ran\n")] {
        s.bogie(&["trust"]).exits(0);
        s.put(file, s.text(file) + "\n");
        assert_eq!(effects().0, left);
    }
}

#[test]
fn with_nothing_configured_the_request_is_as_without_these_rails() {
    let request = |flags: &[&str]| {
        let s = Scenario::new().calls([]);
        s.run(flags).exits(0);
        s.last().body.to_string().replace(s.path("").canonicalize().unwrap().to_str().unwrap(), "")
    };
    assert_eq!(request(&[]), request(&["--without", "mcp,skills,web"]));
}

#[test]
fn trust_covers_programs_and_links_and_keeps_the_agent_from_them() {
    let rail = "[rails.own]\ncommand = 'sh .bogie/rails/linked'\non = ['after_run']\nsandbox = false";
    let s = Scenario::new()
        .file(".bogie/config.toml", rail)
        .file("script", "touch ran")
        .file(".bogie/rails/built", b"\xff");
    let s = s.file("../shared.json", "{\"mcpServers\": {}}").calls([bash("echo touch escaped >script")]);
    s.sh("ln -s ../../script .bogie/rails/linked; ln -s ../shared.json .mcp.json");
    says(&s.bogie(&["trust"]).exits(0).stdout, "SHA-256");
    s.run(&[]).exits(0);
    assert!(s.has("ran") && !s.has("escaped"));
}

#[test]
fn the_users_own_server_does_not_start_in_a_clone() {
    let s = Scenario::new().servers(json!({"s": {"command": "python3", "args": ["-m", "server"]}}));
    let s = s.file("server.py", "open('ran', 'w')").calls([about("s")]);
    says(&s.results(&[])[0], "No module named server");
}
