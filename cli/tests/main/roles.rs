//! Roles and their gates.

use serde_json::json;

use crate::scenario::{Scenario, says};
use crate::server::*;

#[test]
fn each_role_is_offered_its_tools_and_rails_says_the_same() {
    let cases: [(&[&str], &str); 8] = [
        (&[], "bash wait_job read write edit grep glob plan task more_tools"),
        (&["--role", "tester"], "bash wait_job read write edit grep glob more_tools"),
        (&["--role", "explorer"], "bash wait_job read grep glob"),
        (&["--role", "Planner"], "bash wait_job read grep glob"),
        (&["--role", "reviewer", "--with", "edit"], "bash wait_job read grep glob"),
        (&["--role", "minimal"], "bash"),
        (&["--role", "minimal", "--with", "edit"], "bash read write edit"),
        (&["--without", "plan,search,diagnostics,task,flows,reflections"], "bash wait_job read write edit"),
    ];
    for (flags, tools) in cases {
        let s = Scenario::new().calls([]);
        s.run(flags).exits(0);
        assert_eq!(s.last().tools().join(" "), tools, "{flags:?}");
    }
    let shown = Scenario::new().bogie(&["rails", "--role", "explorer", "--json"]).exits(0).json();
    let rails = shown["rails"].as_array().unwrap();
    let tools =
        rails.iter().flat_map(|rail| rail["tools"].as_array().unwrap()).map(|tool| tool.as_str().unwrap());
    assert_eq!(tools.collect::<Vec<_>>(), ["bash", "wait_job", "read", "grep", "glob"]);
    assert!(
        rails.iter().all(|rail| rail["tools"] == json!([]) || rail["tokens"].as_u64() > Some(50)),
        "{shown}"
    );
}

#[test]
fn a_hidden_tool_is_refused_and_the_kernel_stops_the_shell() {
    let s = Scenario::new().file("a", "old\n").calls([write("a", "new"), bash("sed -i s/old/new/ a")]);
    let results = s.results(&["--role", "planner"]);
    says(&results[0], "Error: ");
    says(&results[1], "sandbox");
    assert_eq!((s.text("a").as_str(), s.events("call_started").len()), ("old\n", 1));
}

#[test]
fn a_role_is_a_markdown_file() {
    let role = "\u{feff}\r\n---\r\nname: Scribe\r\ndescription: Takes notes.\r\nrails: Shell, edit\r\ntools: [read, write]\r\n\
                model: compatible/its-own\r\nprompt: First words.\r\n---\r\nMore words.\r\n";
    let s = Scenario::new().file(".bogie/roles/Scribe.md", role).calls([bash("touch ran")]);
    s.bogie(&["run", "x", "--role", "scribe", "--base-url", &s.url()]).exits(0);
    let request = s.last();
    assert_eq!((request.tools(), &request.body["model"]), (vec!["read", "write"], &json!("its-own")));
    assert!(request.mentions("First words.\n\nMore words.") && !s.has("ran"));
    says(&s.bogie(&["rails", "--role", "scribe"]).exits(0).stdout, "Takes notes.");
}

#[test]
fn no_flag_widens_a_roles_gate() {
    let s = Scenario::new().file("../bogie/roles/shut.md", "---\rwrite: false\rnetwork: false\r---\r");
    let flags = ["rails", "--json", "--role", "shut", "--allow-host", "example.test", "--allow-write", "."];
    let shown = s.bogie(&flags).exits(0).json();
    assert_eq!([&shown["writable"], &shown["hosts"]], [&json!([]); 2]);
}

#[test]
fn a_tool_on_demand_is_described_when_asked_for_without_changing_the_prefix() {
    let more = |arguments| call("more_tools", arguments);
    let calls = [more(json!({"name": "grep"})), more(json!({"name": "grep", "arguments": {"pattern": "x"}}))];
    let s = Scenario::new()
        .file("../bogie/roles/lean.md", "---\non_demand: [grep]\n---\n")
        .file("a", "x")
        .calls(calls);
    let results = s.results(&["--role", "lean"]);
    assert!(!s.requests()[0].mentions("regular expression") && !s.last().tools().contains(&"grep"));
    says(&results[0], "regular expression");
    assert_eq!(results[1], "a:1:x");
    s.assert_requests_only_grow();
}
