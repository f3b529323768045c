//! `web_fetch`, on servers of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::*;

/// Serves a few pages, one of which redirects to `elsewhere`. Gives its host and port.
fn site(elsewhere: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let page = "<head><title>T</title><script>evil()</script></head><h1>Guide</h1><p>Use <a href='/x'>this</a> &amp; that.";
            let (status, header, body) = match head[0].split(' ').nth(1).unwrap().rsplit('/').next().unwrap()
            {
                "page" => (200, "content-type: text/html".into(), page.into()),
                "moved" => (302, "location: /page".into(), String::new()),
                "loop" => (302, "location: /loop".into(), String::new()),
                "away" => (302, format!("location: http://{elsewhere}/page"), String::new()),
                "huge" => (200, "content-type: text/plain".into(), "x".repeat(6 << 20)),
                "image" => (200, "content-type: image/png".into(), "\0".into()),
                _ => (404, "content-type: text/plain".into(), "no such page".into()),
            };
            let _it_has_seen_enough = write!(
                client,
                "HTTP/1.1 {status} -\r\n{header}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    host
}

#[test]
fn it_fetches_from_allowed_hosts_and_follows_no_redirect_away_from_them() {
    for sandbox in ["on", "off"] {
        let other = TcpListener::bind("127.0.0.1:0").unwrap();
        let elsewhere = other.local_addr().unwrap().to_string();
        let host = site(elsewhere.clone());
        let cases = [
            (format!("http://{host}/page"), "# Guide\n\nUse [this](/x) "),
            (format!("http://{host}/moved"), "/page:\n\n# Guide"),
            (format!("http://{host}/away"), "it redirects, and 127.0.0.1"),
            (format!("http://{elsewhere}/page"), "is not allowed"),
            (format!("http://{host}/loop"), "too often"),
            (format!("http://{host}/huge"), "larger than 5 MiB"),
            (format!("http://{host}/image"), "not text"),
            (format!("http://{host}/gone"), "404 Not Found: no such page"),
            ("file:///etc/hostname".into(), "only http and https"),
        ];
        let s = Scenario::new().calls(cases.iter().map(|(url, _)| call("web_fetch", json!({"url": url}))));
        let results = s.results(&["--allow-host", &host, "--sandbox", sandbox]);
        cases.iter().zip(&results).for_each(|((_, words), result)| says(result, words));
        other.set_nonblocking(true).unwrap();
        assert!(!results[0].contains("evil") && other.accept().is_err());
    }
}

#[test]
fn it_is_offered_only_where_a_host_can_be_reached() {
    let offered = |flags: &[&str]| {
        let s = Scenario::new().file("../bogie/roles/shut.md", "---\nnetwork: false\n---\n").calls([]);
        s.run(flags).exits(0);
        s.last().tools().contains(&"web_fetch")
    };
    assert!(offered(&["--allow-host", "example.test"]));
    assert!(!offered(&[]) && !offered(&["--allow-host", "example.test", "--role", "shut"]));
}
