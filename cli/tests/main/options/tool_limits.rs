//! The options of the tools that run commands, and that read, change, search and fetch.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use serde_json::json;

use super::{Starts, filler, filler_in};
use crate::scenario::Scenario;
use crate::server::*;

cases! {
    [rails.shell]
    timeout = "10ms", |set| result_of(set, bash("sleep 1; echo woke")),
        "woke" => Starts("[still running after 0.01 s");
    output_bytes = 100, |set| filler_in(&result_of(set, bash("cat wide"))), 250 => 100;

    [rails.read]
    lines = 2, |set| result_of(set, read("tall")),
        "1\tone\n2\ttwo\n3\tthree\n" => "1\tone\n2\ttwo\n[More follows, from offset 3.]";
    output_bytes = 5, |set| result_of(set, read("tall")),
        "1\tone\n2\ttwo\n3\tthree\n" => "1\tone\n[More follows, from offset 2.]";
    line_bytes = 100, |set| filler_in(&result_of(set, read("wide"))), 250 => 100;

    [rails.edit]
    format = "patch", editing_tools, ["write", "edit"] => ["apply_patch"];

    [rails.search]
    output_bytes = 5, |set| result_of(set, grep("tall")).matches("tall:").count(), 3 => 1;
    line_bytes = 100, |set| filler_in(&result_of(set, grep("wide"))), 250 => 100;
    timeout = "1ms", long_search,
        "long:500001:needle" => Starts("Error: the search took more than 0.001 s");

    [rails.web]
    timeout = "10ms", |set| fetched(set, "late".into(), Duration::from_secs(1)),
        "late" => "Error: the page did not come within 0.01 s";
    // The page's closing newline takes one of the bytes.
    output_bytes = 100, |set| filler_in(&fetched(set, filler(250), Duration::ZERO)), 250 => 99;
}

fn result_of(set: &[&str], call: Reply) -> String {
    let s = Scenario::new().file("tall", "one\ntwo\nthree\n").file("wide", filler(250));
    s.calls([call]).results(set).remove(0)
}

fn grep(path: &str) -> Reply {
    call("grep", json!({"pattern": ".", "path": path}))
}

fn long_search(set: &[&str]) -> String {
    let s = Scenario::new().file("long", "a line of hay\n".repeat(500_000) + "needle\n");
    s.calls([call("grep", json!({"pattern": r"^\w{6}$"}))]).results(set).remove(0)
}

fn editing_tools_of(model: &str, set: &[&str]) -> Vec<String> {
    let s = Scenario::new().named(model).calls([]);
    s.run(set).exits(0);
    let edits = |tool: &&str| ["write", "edit", "apply_patch"].contains(tool);
    s.last().tools().into_iter().filter(edits).map(Into::into).collect()
}

fn editing_tools(set: &[&str]) -> Vec<String> {
    editing_tools_of("compatible/m", set)
}

#[test]
fn a_model_that_was_trained_on_patches_can_be_given_the_other_format() {
    let tools = |set| editing_tools_of("openai/gpt-6.2-sol", set);
    assert_eq!(tools(&[]), ["apply_patch"]);
    assert_eq!(tools(&["--set", "rails.edit.format=replace"]), ["write", "edit"]);
}

/// What the model gets of a `page` that a server of the test's own sends after `delay`.
fn fetched(set: &[&str], page: String, delay: Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        let _end_of_head = BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
        std::thread::sleep(delay);
        let _it_may_have_left =
            write!(client, "HTTP/1.1 200 -\r\ncontent-length: {}\r\n\r\n{page}", page.len());
    });
    let fetch = call("web_fetch", json!({"url": format!("http://{host}/")}));
    result_of(&[set, &["--allow-host", &host]].concat(), fetch)
}
