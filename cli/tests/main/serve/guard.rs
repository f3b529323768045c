//! Who is let in, and what a bad request gets.

use serde_json::{Value, json};

use super::obedient;
use crate::scenario::{Scenario, says};

/// Each method and path of the OpenAPI document, with `x` or 1 for its parameters.
fn operations(document: &Value) -> Vec<String> {
    let paths = document["paths"].as_object().unwrap().iter();
    let lines = paths.flat_map(|(path, methods)| {
        let path = path
            .replace("lessons/{id}", "lessons/1")
            .replace("{id}", "x")
            .replace("{name}", "x")
            .replace("{message}", "x");
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    lines.collect()
}

#[test]
fn every_documented_route_exists_and_needs_the_token() {
    let s = Scenario::new();
    let served = s.serve(&[]);
    let document = served.get("/api/openapi.json").json();
    let (operations, host) = (operations(&document), "Host: localhost\r\n");
    assert!(operations.contains(&"POST /api/runs/x/answer".into()), "{operations:?}");
    for line in operations.iter().map(String::as_str).chain(["GET /pages/runs", "GET /api/openapi.json"]) {
        served.raw(line, host, "").refused(401, "send the token");
        served
            .raw(line, &format!("{host}Authorization: Bearer {}0\r\n", served.token), "")
            .refused(401, "wrong");
        if line != "GET /api/events" {
            let response = served.send(line, "{}");
            assert!(response.status < 500 && response.status != 405, "{line}: {response:?}");
            assert!(!response.body.contains("there is nothing at"), "{line}");
        }
    }
    served.raw(&format!("GET /api/runs?token={}", served.token), host, "").is(200);
    served.raw("GET /api/runs?token=", host, "").is(401);
    assert_ne!(s.serve(&[]).token, served.token);

    let text = document.to_string();
    for name in text.split("\"#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(document["components"]["schemas"][name].is_object(), "{name} is not defined");
    }
    let ids = Vec::from_iter(text.split("\"operationId\":").skip(1).map(|rest| rest.split(',').next()));
    assert_eq!(std::collections::BTreeSet::from_iter(&ids).len(), operations.len());
}

#[test]
fn another_site_is_turned_away_even_with_the_token() {
    let s = Scenario::new();
    let served = s.serve(&[]);
    let token = format!("Authorization: Bearer {}\r\n", served.token);
    for host in ["", "Host: example.test\r\n", "Host: localhost.example.test\r\n", "Host: a@localhost\r\n"] {
        served.raw("GET /api/runs", &format!("{host}{token}"), "").refused(403, "Host");
        served.raw("GET /", host, "").refused(403, "Host");
    }
    let from = |origin: &str| {
        served.raw("GET /api/runs", &format!("{}Origin: {origin}\r\n", served.credentials()), "")
    };
    for origin in ["null", "http://example.test", "http://127.0.0.1:1", "http://127.0.0.1"] {
        from(origin).refused(403, "Origin");
    }
    from(&format!("http://127.0.0.1:{}", served.port)).is(200);
    let frame = served.raw("GET /", "Host: localhost:9\r\n", "").is(200);
    says(&frame.head, "content-security-policy: default-src 'none'; script-src 'self';");
    assert!(!frame.body.contains(&served.token) && !frame.head.contains("set-cookie"));
    let listening = format!("0100007F:{:04X} 00000000:0000 0A", served.port);
    says(&std::fs::read_to_string("/proc/net/tcp").unwrap(), &listening);
}

#[test]
fn a_command_finds_the_token_nowhere() {
    let s = obedient("[sandbox]\nenabled = false");
    let served = s.serve(&[]);
    let look = format!(
        "$ cat /proc/self/environ /proc/{}/{{environ,cmdline}} | tr -c '[:print:]' ' '",
        served.process.id()
    );
    served.post("/api/runs", json!({"task": look.replace(" | ", "|"), "id": "r"})).is(201);
    served.when("r", "complete");
    says(&s.last().results()[0], "serve --port 0");
    assert!(!s.last().mentions(&served.token));
    assert_eq!(s.sh(&format!("grep -rl {} .. || true", served.token)), "");
}

#[test]
fn a_bad_request_is_told_its_cause_and_starts_nothing() {
    let s = obedient("");
    let served = s.serve(&[]);
    for (body, status, words) in [
        (json!({}), 400, "give either `task`, or `flow`"),
        (json!({"task": "a", "flow": "solo"}), 400, "give either"),
        (json!({"flow": "solo", "args": ["a"], "input": {}}), 400, "give either"),
        (json!({"task": " \n"}), 400, "the task is empty"),
        (json!({"tsak": "a"}), 422, "unknown field `tsak`"),
        (json!({"task": 7}), 422, "task: invalid type"),
        (json!({"task": "a", "id": "../up"}), 400, "cannot name a run"),
        (json!({"task": "a", "id": "a\0"}), 400, "NUL"),
        (json!({"task": "a", "workspace": "missing"}), 400, "no such folder"),
        (json!({"task": "a", "settings": {"role": "--help"}}), 400, "--help"),
        (json!({"task": "a", "settings": {"timeout": "soon"}}), 400, "'soon' for '--timeout"),
        (json!({"task": "a", "settings": {"max_turns": -1}}), 422, "settings.max_turns"),
        (json!({"task": "a", "settings": {"sandbox": "off"}}), 422, "unknown field `sandbox`"),
        (json!({"flow": "sool"}), 400, "did you mean `solo`?"),
        (json!({"flow": "solo", "input": {}}), 400, "task"),
        (json!({"flow": "solo", "input": {"task": "a".repeat(200_000)}}), 400, "128 KiB"),
    ] {
        served.post("/api/runs", body).refused(status, words);
    }
    served.send("POST /api/runs", "{\"task\":").refused(400, "EOF while parsing");
    served.raw("POST /api/runs", &served.credentials(), "").refused(415, "Content-Type");
    let huge = served.credentials() + "Content-Length: 99999999999\r\n";
    served.raw("POST /api/runs", &huge, "").refused(413, "larger than 1 MiB");
    served.send("DELETE /api/runs", "").refused(405, "does not take DELETE");
    for (path, status, words) in [
        ("/api/nothing", 404, "there is nothing at /api/nothing"),
        ("/api/runs/nobody", 404, "there is no run `nobody`"),
        ("/api/runs/..%2F..%2Fhome", 404, "cannot name a run"),
        ("/api/runs/a:b:c:1", 404, "there is no benchmark `a`"),
        ("/api/runs/%FF", 400, "UTF-8"),
        ("/api/runs?status=runing", 400, "did you mean `running`?"),
        ("/api/runs/r/transcript?limit=many", 400, "limit"),
        ("/api/runs/r/transcript?limit=1001", 400, "1000 at the most"),
        ("/api/flows/..%2F..%2Fhome%2Fa.yaml", 404, "there is no flow"),
    ] {
        served.get(path).refused(status, words);
    }
    assert_eq!((served.get("/api/runs").json(), s.requests().len()), (json!([]), 0));
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let s = Scenario::new();
    let served = s.serve(&[]);
    s.bogie(&["serve", "--port", &served.port.to_string()]).exits(2).tells("pass --port 0");
    s.bogie(&["serve", "--port", "0", "-C", "missing"]).exits(2).tells("missing: there is no such folder");
    s.bogie(&["serve", "--port", "0", "--bench", "."]).exits(2).tells("it holds no run");
}

#[test]
fn every_described_field_of_a_run_and_a_lesson_is_sent() {
    let s = Scenario::new().calls([]);
    s.run(&[]).exits(0);
    s.bogie(&["reflections", "add", "Be brief.", "--example", "Write a summary."]).exits(0);
    let served = s.serve(&[]);
    let (document, run) = (served.get("/api/openapi.json").json(), served.get("/api/runs/r").json());
    let lessons = served.get("/api/lessons").json();
    for (name, sent) in [("Summary", &run), ("Spent", &run["usage"]), ("LessonFields", &lessons[0])] {
        for field in document["components"]["schemas"][name]["properties"].as_object().unwrap().keys() {
            assert!(sent.get(field).is_some(), "{name}.{field}");
        }
    }
}
