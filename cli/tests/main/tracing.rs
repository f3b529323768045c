//! OpenTelemetry traces, as a collector receives them.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::python::Python;
use crate::scenario::{Scenario, until};
use crate::server::*;

const PATIENCE: &str = "OTEL_EXPORTER_OTLP_TIMEOUT";

/// Takes OTLP in JSON.
struct Collector(Server);

impl Collector {
    fn start() -> Self {
        Self(Server::start(Box::new(|_| http(200, "")), None))
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.0.port)
    }

    fn spans(&self) -> Vec<Value> {
        self.0.requests().iter().flat_map(|request| spans_in(&request.body)).collect()
    }
}

/// Each span, with its attributes as plain fields.
fn spans_in(export: &Value) -> Vec<Value> {
    let mut spans = export["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone();
    for span in &mut spans {
        for attribute in span["attributes"].take().as_array().unwrap() {
            span[attribute["key"].as_str().unwrap()] =
                attribute["value"].as_object().unwrap().values().next().unwrap().clone();
        }
    }
    spans
}

/// Each span's name after those of the spans above it, with its error, in alphabetical order.
fn tree(spans: &[Value]) -> Vec<String> {
    fn path(span: &Value, spans: &[Value]) -> String {
        let parent = spans.iter().find(|other| other["spanId"] == span["parentSpanId"]);
        parent.map(|parent| path(parent, spans) + " > ").unwrap_or_default() + span["name"].as_str().unwrap()
    }
    let error =
        |span: &Value| span["error.type"].as_str().map(|kind| format!(" ({kind})")).unwrap_or_default();
    let mut paths: Vec<_> = spans.iter().map(|span| path(span, spans) + &error(span)).collect();
    paths.sort();
    paths
}

fn traced(run: Scenario, collector: &Collector) -> Scenario {
    run.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url())
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
        .env(PATIENCE, "60000")
}

#[test]
fn a_run_is_a_trace_of_its_agents_calls_and_tools_without_their_words() {
    let collector = Collector::start();
    let run = traced(Scenario::new(), &collector)
        .env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20classified-key,x-team=a")
        .env("OTEL_SERVICE_NAME", "ci")
        .env("OTEL_RESOURCE_ATTRIBUTES", "service.name=other,region=north%20pole")
        .model([
            http_with(429, "retry-after: 0", "classified error"),
            bash("echo classified $OTEL_EXPORTER_OTLP_HEADERS").costing(100, 40, 7),
            read("classified"),
            call("task", json!({"prompt": "classified", "role": "explorer"})),
            answer("classified"),
            answer("classified"),
        ]);
    assert_eq!(run.results(&["--without", "reflections"])[0].trim(), "classified");
    let spans = collector.spans();
    let agent = "invoke_agent coder";
    let expected = [
        "",
        " > chat m",
        " > chat m",
        " > chat m",
        " > chat m",
        " > chat m (429)",
        " > execute_tool bash",
        " > execute_tool read (tool_error)",
        " > execute_tool task",
        " > invoke_agent explorer",
        " > invoke_agent explorer > chat m",
    ];
    assert_eq!(tree(&spans), expected.map(|rest| format!("{agent}{rest}")));
    let chat = &spans[1];
    let keys = [
        "operation.name",
        "provider.name",
        "request.model",
        "conversation.id",
        "usage.input_tokens",
        "usage.cache_read.input_tokens",
        "usage.output_tokens",
    ];
    assert_eq!(
        keys.map(|key| chat[format!("gen_ai.{key}")].as_str().unwrap()),
        ["chat", "compatible", "m", "r", "100", "40", "7"]
    );
    assert_eq!(
        (&chat["kind"], &chat["status"], &spans[0]["status"]["code"]),
        (&json!(3), &Value::Null, &json!(2))
    );
    assert!(spans.iter().all(|span| span["traceId"] == chat["traceId"]));
    for request in collector.0.requests() {
        assert_eq!(
            (&*request.path, request.header("authorization")),
            ("/v1/traces", "Bearer classified-key")
        );
        assert!(!request.mentions("classified") && !request.mentions("the task"));
        assert_eq!(
            request.body["resourceSpans"][0]["resource"]["attributes"],
            json!([{"key": "region", "value": {"stringValue": "north pole"}}, {"key": "service.name", "value": {"stringValue": "ci"}}])
        );
    }
}

#[test]
fn a_flow_is_a_workflow_whose_spans_leave_as_it_runs_and_end_when_it_is_stopped() {
    let collector = Collector::start();
    let graph = "name: g\nnodes:\n  a: { agent: x, outside: gone, allow_failure: true }\n  \
                 b: { command: 'true', needs: a }\n  c: { agent: classified, needs: b }";
    let run = traced(Scenario::new(), &collector)
        .env("OTEL_BSP_SCHEDULE_DELAY", "10")
        .config("[outside.gone]\ncommand = ['false']")
        .file("../g.yaml", graph)
        .model([bash("touch began; sleep 600")]);
    let bogie = run.start_flow("../g.yaml", &[]);
    until(|| run.has("began") && collector.spans().len() == 3);
    run.bogie(&["stop", "r"]).exits(0);
    run.wait(bogie).exits(130);
    let expected = [
        " (cancelled)",
        " > execute_tool exec",
        " > invoke_agent coder (cancelled)",
        " > invoke_agent coder > chat m",
        " > invoke_agent coder > execute_tool bash (cancelled)",
        " > invoke_agent gone (failed)",
    ];
    assert_eq!(tree(&collector.spans()), expected.map(|rest| format!("invoke_workflow g{rest}")));
    assert!(!json!(collector.spans()).to_string().contains("classified"));
}

#[test]
fn nothing_is_sent_unless_the_user_asks_for_it() {
    let parent = |flags| format!("00-{}-{}-{flags}", "ab".repeat(16), "cd".repeat(8));
    let collector = Collector::start();
    let done = || Scenario::new().model_by(|_| answer("done"));
    for variables in [
        &[("OTEL_SDK_DISABLED", "TRUE")][..],
        &[("OTEL_TRACES_EXPORTER", "none")],
        &[("OTEL_TRACES_SAMPLER", "always_off")],
        &[("OTEL_TRACES_SAMPLER", "traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0")],
        &[("TRACEPARENT", &parent("00"))],
    ] {
        variables
            .iter()
            .fold(traced(done(), &collector), |run, (name, value)| run.env(name, value))
            .run(&[])
            .exits(0);
    }
    let run = done()
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
        .env(PATIENCE, "60000")
        .env("TRACEPARENT", &parent("01"))
        .file(".bogie/config.toml", format!("otlp_endpoint = '{}'", collector.url()));
    run.run(&[]).exits(0).tells("ignored `otlp_endpoint`");
    assert_eq!(collector.0.requests().len(), 0);

    run.bogie(&["trust"]).exits(0);
    run.sh("rm -r ../bogie/runs");
    run.run(&[]).exits(0);
    let root = collector.spans().pop().unwrap();
    assert_eq!((&root["traceId"], &root["parentSpanId"]), (&json!("ab".repeat(16)), &json!("cd".repeat(8))));
    assert_eq!(run.requests()[0].body, run.requests()[1].body);
}

#[test]
fn a_collector_that_hangs_or_refuses_and_a_bad_setting_cost_one_warning() {
    let (deaf, collector) = (TcpListener::bind("127.0.0.1:0").unwrap(), Collector::start());
    let deaf_url = format!("http://{}/spans", deaf.local_addr().unwrap());
    let refusing = Collector(Server::start(Box::new(|_| http(400, "no")), None));
    for (name, value, words) in [
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &*deaf_url, "the collector did not answer in time"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &refusing.url(), "answered HTTP 400"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318", "must be a whole address"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc", "use http/protobuf or http/json"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a-bare-key", "must be NAME=VALUE"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s", "not a number of milliseconds"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "absent.pem", "absent.pem"),
        ("OTEL_TRACES_SAMPLER", "some", "the sampler `some` is not known"),
    ] {
        let patience = if value == deaf_url { "" } else { "60000" };
        let ran = traced(Scenario::new(), &collector)
            .env(PATIENCE, patience)
            .env(name, value)
            .calls([])
            .run(&[])
            .exits(0)
            .tells(words);
        assert_eq!((ran.stdout.trim(), ran.stderr.matches(" traces").count()), ("done", 1), "{}", ran.stderr);
    }
    assert_eq!(collector.0.requests().len(), 0);
}

#[test]
#[ignore = "needs BOGIE_TEST_PYTHON"]
fn the_official_schema_reads_every_field_of_the_protobuf() {
    let mut collector = Python::serve("otlp_collector.py", &[]);
    let run = Scenario::new()
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://127.0.0.1:{}/", collector.port))
        .env(PATIENCE, "60000")
        .env("OTEL_BSP_SCHEDULE_DELAY", "600000")
        .config("[models.'compatible/m']\nprice = { input = 1.0, output = 5.0 }")
        .calls([read("absent").costing(1000, 0, 200)]);
    run.run(&["--without", "reflections"]).exits(0);
    let export: Value = serde_json::from_str(&collector.line()).unwrap();
    assert_eq!(
        json!([export[0], export[1], export[2]]),
        json!(["/v1/traces", "application/x-protobuf", true])
    );
    let (spans, sent) = (spans_in(&export[3]), &export[3]["resourceSpans"][0]);
    let expected = ["", " > chat m", " > chat m", " > execute_tool read (tool_error)"];
    assert_eq!(tree(&spans), expected.map(|rest| format!("invoke_agent coder{rest}")));
    let chat = &spans[0];
    assert_eq!(
        json!([
            chat["kind"],
            chat["gen_ai.usage.input_tokens"],
            chat["bogie.cost_usd"],
            chat["gen_ai.response.finish_reasons"],
            spans[1]["status"]
        ]),
        json!([3, "1000", 0.002, {"values": [{"stringValue": "tool_call"}]}, {"code": 2}])
    );
    assert_eq!(
        json!([spans[3]["bogie.total.output_tokens"].is_string(), spans[3]["gen_ai.usage.output_tokens"]]),
        json!([true, null])
    );
    assert_eq!(chat["startTimeUnixNano"], format!("{}000000", run.events("requested")[0]["at"]));
    assert_eq!(chat["endTimeUnixNano"], format!("{}000000", run.events("replied")[0]["at"]));
    assert_eq!(
        json!([sent["resource"]["attributes"][0]["key"], sent["scopeSpans"][0]["scope"]["name"]]),
        json!(["service.name", "bogie"])
    );
}
