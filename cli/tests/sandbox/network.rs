//! The proxy, against servers on this machine's loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use crate::site::{CONFINED, Mode, sites};

/// The sandbox's own localhost normally bypasses the proxy.
pub const CURL: &str = "curl -sS --noproxy ''";

/// Answers as a web server, or as a proxy with one behind it, and reports each request's head.
pub fn server() -> (u16, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (report, heads) = channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head = read_head(&client);
            if head.starts_with("CONNECT") {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                read_head(&client);
            }
            let _ = report.send(head);
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello").unwrap();
        }
    });
    (port, heads)
}

fn read_head(client: &TcpStream) -> String {
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

#[test]
fn an_allowed_host_is_reached_plainly_and_by_tunnel() {
    let (port, heads) = server();
    for site in sites(CONFINED) {
        let fetch = |options| {
            site.sh(&["--allow-host", "localhost"], &format!("{CURL} {options} localhost:{port}/a?b"))
        };
        assert_eq!(fetch("-H 'Host: other.test'").ok(), "hello");
        let head = heads.recv().unwrap();
        assert!(head.starts_with("GET /a?b ") && !head.contains("other.test"), "{head}");
        assert_eq!(fetch("--proxytunnel").ok(), "hello");
        assert!(heads.recv().unwrap().starts_with("GET /a?b "));
    }
}

#[test]
fn a_refusal_names_the_flag_that_would_allow_it() {
    let (port, heads) = server();
    for site in sites(CONFINED) {
        // Another host, another port, and a wildcard, which never opens this machine.
        for allowed in ["other.test", "localhost:1", "*"] {
            let ran = site.sh(&["--allow-host", allowed], &format!("{CURL} --proxytunnel localhost:{port}"));
            assert!(ran.code != Some(0) && ran.stderr.contains("--allow-host localhost"), "{ran:?}");
        }
    }
    for site in sites(&[Mode::Namespaces]) {
        assert!(site.sh(&[], &format!("{CURL} localhost:{port}")).ok().contains("--allow-host localhost"));
    }
    assert!(heads.try_recv().is_err());
}

#[test]
fn an_allowed_host_is_not_reached_around_the_proxy() {
    let (port, _heads) = server();
    for site in sites(&[Mode::Namespaces, Mode::Landlock, Mode::Off]) {
        let reached =
            site.allows(&["--allow-host", "localhost"], &format!("curl -s --noproxy '*' localhost:{port}"));
        assert_eq!(reached, site.mode == Mode::Off);
    }
}

#[test]
fn a_named_local_server_is_reached_by_a_client_with_no_options() {
    let (port, _heads) = server();
    for site in sites(CONFINED) {
        for allowed in ["localhost".into(), format!("localhost:{port}")] {
            assert_eq!(
                site.sh(&["--allow-host", &allowed], &format!("curl -sS localhost:{port}")).ok(),
                "hello"
            );
        }
    }
}

#[test]
fn a_named_local_port_is_forwarded_for_any_protocol_and_no_other_is() {
    let ((open, _heads), (closed, _others)) = (server(), server());
    for site in sites(&[Mode::Namespaces]) {
        let scripts = [open, closed].map(|port| format!("curl -s --noproxy '*' 127.0.0.1:{port}"));
        let flags = ["--allow-host", &format!("localhost:{open}")];
        assert_eq!(site.allows_each(&flags, scripts.iter().map(String::as_str)), [true, false]);
    }
}

#[test]
fn the_proxy_chains_to_the_users_own_and_keeps_its_password() {
    let (port, heads) = server();
    for mut site in sites(CONFINED) {
        let upstream = format!("http://me:hunter2@127.0.0.1:{port}");
        site.env.extend([("HTTP_PROXY", upstream.clone()), ("HTTPS_PROXY", upstream)]);
        for (options, start) in [("", "GET http://site.test/ "), ("--proxytunnel", "CONNECT site.test:80 ")] {
            assert_eq!(
                site.sh(&["--allow-host", "site.test"], &format!("{CURL} {options} site.test")).ok(),
                "hello"
            );
            let head = heads.recv().unwrap();
            assert!(head.starts_with(start) && head.contains("Basic bWU6aHVudGVyMg=="), "{head}");
        }
        assert!(!site.sh(&["--allow-host", "site.test"], "env").ok().contains("hunter2"));
    }
}
