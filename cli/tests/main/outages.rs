//! What a run does when the provider fails it.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};

use serde_json::json;

use crate::scenario::{Scenario, says};
use crate::server::*;

#[test]
fn a_broken_stream_is_retried_and_none_of_it_is_kept_or_run() {
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let faults =
        [Fault::Cut, Fault::Stall, Fault::Line("{\"cho".into()), Fault::Line(overloaded.to_string())];
    std::thread::scope(|scope| {
        for (wire, fault) in WIRES.into_iter().flat_map(|wire| faults.clone().map(|fault| (wire, fault))) {
            scope.spawn(move || {
                let config = if matches!(fault, Fault::Stall) { "stall_timeout = '3s'" } else { "" };
                let s = Scenario::on(wire)
                    .config(config)
                    .calls([answer("fragment").and(bash("touch ran")).failing(fault)]);
                let summary = s.run(&["--json"]).exits(0).tells("retrying in").json();
                assert_eq!((&summary["result"], &summary["turns"]), (&json!("done"), &json!(1)));
                assert!(summary["usage"]["unconfirmed_tokens"].as_u64() > Some(0));
                assert!(!s.has("ran") && !s.last().mentions("fragment"));
            });
        }
    });
}

#[test]
fn retries_wait_as_long_as_the_provider_asks_and_are_shown() {
    let replies =
        [http_with(429, "retry-after: 1", "slow down"), http_with(529, "retry-after-ms: 20", "busy")];
    let s = Scenario::new().calls(replies);
    s.run(&[]).exits(0).tells("retrying in 1.0 s: HTTP 429: slow down").tells("busy");
    let waits: Vec<_> = s.events("request_failed").iter().map(|event| event["retry_in_ms"].clone()).collect();
    assert_eq!(waits, [1000, 20]);
}

#[test]
fn what_retries_cannot_cure_fails_at_once_with_its_cause() {
    let cases = [
        (http(429, "Your quota is used up until 18:00"), "quota or credit is spent"),
        (http(429, "insufficient_quota"), "quota or credit is spent"),
        (http(402, "no credit"), "quota or credit is spent"),
        (http_with(500, "x-should-retry: false", "broken"), "broken"),
        (http(401, "who?"), "no key was sent; set BOGIE_API_KEY"),
        (http(404, "no such model"), "check the model's name"),
        (http_with(307, "location: /elsewhere", ""), "redirects to /elsewhere"),
        (
            Reply::default().failing(Fault::Http(200, "content-type: text/html\r\n".into(), "<p>".into())),
            "check --base-url",
        ),
        (http(400, "prompt too long; exceeded max context length"), "no longer fits"),
        (http(400, "prompt is too long: 200001 tokens"), "no longer fits"),
        (http(400, "This model's maximum context length is 8192 tokens"), "no longer fits"),
        (
            http(400, "The input token count (9) exceeds the maximum number of tokens allowed"),
            "no longer fits",
        ),
        (http(500, "Context size has been exceeded."), "no longer fits"),
    ];
    for (reply, cause) in cases {
        let s = Scenario::new().calls([reply]);
        let summary = s.run(&["--json"]).exits(1).tells(cause).json();
        assert_eq!(
            (&summary["status"], &summary["result"], s.requests().len()),
            (&json!("failed"), &json!(null), 1)
        );
        says(summary["reason"].as_str().unwrap(), cause);
    }
}

#[test]
fn a_lasting_rate_limit_fails_with_no_result_and_the_run_can_be_resumed() {
    let s = Scenario::new().config("retries = 2").calls(vec![http(429, "rate limit"); 3]);
    assert_eq!(s.run(&[]).exits(1).tells("failed: HTTP 429: rate limit").tells("bogie resume r").stdout, "");
    assert_eq!(s.bogie(&["resume", "r"]).exits(0).stdout, "done\n");
}

#[test]
fn refused_reasoning_is_dropped_once() {
    let refusal = || http(400, "Invalid `signature` in `thinking` block");
    let s = Scenario::on(Wire::Messages).calls([bash("true").thinking("Secret plan."), refusal()]);
    s.run(&[]).exits(0).tells("goes on without it");
    assert!(s.requests()[1].mentions("Secret plan.") && !s.last().mentions("Secret plan."));

    let s = Scenario::on(Wire::Messages).calls([bash("true").thinking("Secret plan."), refusal(), refusal()]);
    s.run(&[]).exits(1);
    assert_eq!(s.requests().len(), 3);
}

#[test]
fn a_reply_that_hit_its_cap_is_neither_run_nor_taken_for_an_answer() {
    for wire in WIRES {
        let cut = |reply| Reply { hit_cap: true, ..reply };
        let calls = bash("echo whole").and(raw_call("bash", "{\"command\": \"touch ra"));
        let s = Scenario::on(wire).calls([
            cut(calls),
            cut(answer("Half an ans")),
            cut(answer("").thinking("Hm")),
        ]);
        assert_eq!(s.run(&[]).exits(0).stdout, "done\n");
        assert_eq!(s.last().results()[0], "whole");
        says(&s.last().results()[1], "output limit");
        Scenario::on(wire).model_by(move |_| cut(answer("Half"))).run(&[]).exits(1).tells("cut off");
    }
}

#[test]
fn a_reply_that_ends_for_an_unknown_reason_is_not_an_answer() {
    for reason in ["abort", "repetition"] {
        let chunk = json!({"choices": [{"delta": {"content": "I will now ed"}, "finish_reason": reason}]});
        let s = Scenario::new().calls([Reply::default().failing(Fault::Events(vec![chunk]))]);
        assert_eq!(s.run(&[]).exits(0).stdout, "done\n");
    }
}

#[test]
fn an_empty_reply_or_a_refusal_is_not_success() {
    for wire in WIRES {
        Scenario::on(wire).model_by(|_| answer("")).run(&[]).exits(1).tells("empty");
        let s = Scenario::on(wire).model([Reply { refused: true, ..answer("No.").and(bash("touch ran")) }]);
        s.run(&[]).exits(3).tells("declined");
        assert!(!s.has("ran"));
    }
}

/// Tunnels each `CONNECT` to `port`, and reports what was asked for.
fn proxy_to(port: u16) -> (String, mpsc::Receiver<String>) {
    let (listener, (report, reports)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            report.send(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    (url, reports)
}

#[test]
fn a_private_ca_works_behind_a_proxy() {
    let identity = rcgen::generate_simple_self_signed(["models.test".to_owned()]).unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let tls =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let server = Server::start(Box::new(|_| answer("secure")), Some(Arc::new(tls)));
    let (proxy, asked) = proxy_to(server.port);
    let s = Scenario::new().env("HTTPS_PROXY", &proxy).file("../bogie/ca.pem", identity.cert.pem());
    let run = ["run", "x", "--model", "compatible/m", "--base-url", "https://models.test/v1"];
    s.bogie(&run).exits(1).tells("ca_file");
    assert_eq!(s.config("ca_file = 'ca.pem'").bogie(&run).exits(0).stdout, "secure\n");
    says(&asked.recv().unwrap(), "CONNECT models.test:443");
}

#[test]
fn the_doctor_says_which_part_fails_and_what_to_do() {
    let cases = [
        (vec![bash("echo ready"), answer("ready")], 0, "tool call", "took its result"),
        (vec![answer("I would run it.")], 1, "tool call", "--jinja"),
        (vec![http(401, "who?")], 1, "key", "Check the key"),
        (vec![http(404, "what?")], 1, "endpoint", "--base-url"),
    ];
    for (replies, code, check, detail) in cases {
        let s = Scenario::new().model(replies);
        let findings =
            s.bogie(&["doctor", "--json", "--model", &s.model, "--base-url", &s.url()]).exits(code).json();
        let (last, earlier) = findings.as_array().unwrap().split_last().unwrap();
        assert_eq!((&last["check"], &last["ok"]), (&json!(check), &json!(code == 0)));
        says(last["detail"].as_str().unwrap(), detail);
        assert!(earlier.iter().all(|finding| finding["ok"] == true) && earlier[1]["check"] == "sandbox");
    }
    says(&Scenario::new().bogie(&["doctor"]).exits(1).stdout, "ANTHROPIC_API_KEY");
}
