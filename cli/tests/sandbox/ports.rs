//! Tests that open a port, with and without a localhost of their own.

use crate::site::{CONFINED, Mode, sites};

const TALK: &str = "python3 -S -c '
from socket import *
server = create_server((\"127.0.0.1\", 0))
create_connection(server.getsockname())'";

#[test]
fn without_namespaces_a_port_needs_the_flag_that_the_denial_names() {
    for site in sites(&[Mode::Landlock]) {
        for flags in [&[][..], &["--allow-host", "other.test"]] {
            let ran = site.sh(flags, TALK);
            let hint = ran.stderr.lines().last().unwrap();
            assert!(hint.contains("--allow-local-ports") && !hint.contains("--allow-write"), "{ran:?}");
        }
    }
}

#[test]
fn the_flag_opens_ports_and_says_what_else_it_opens() {
    for site in sites(CONFINED) {
        let ran = site.sh(&["--allow-local-ports"], TALK);
        assert_eq!(ran.stderr.contains("on every address"), site.mode == Mode::Landlock, "{ran:?}");
        ran.ok();
    }
}

#[test]
fn a_tests_own_server_is_not_sought_through_the_proxy() {
    let script = "python3 -c '
import http.server as h, threading, urllib.request
server = h.HTTPServer((\"127.0.0.1\", 0), h.SimpleHTTPRequestHandler)
threading.Thread(target=server.handle_request, daemon=True).start()
urllib.request.urlopen(f\"http://127.0.0.1:{server.server_port}\")'";
    for site in sites(CONFINED) {
        site.sh(&["--allow-local-ports", "--allow-host", "other.test"], script).ok();
    }
}

#[test]
fn the_flag_leaves_udp_closed_and_a_repository_needs_trust_to_set_it() {
    for site in sites(&[Mode::Landlock]) {
        assert!(!site.allows(
            &["--allow-local-ports"],
            "python3 -S -c 'from socket import *; socket(type=SOCK_DGRAM)'"
        ));
        site.file("work/.bogie/config.toml", "sandbox.allow_local_ports = true");
        assert!(!site.allows(&[], TALK));
        site.file("bogie/config.toml", "sandbox.allow_local_ports = true");
        assert!(site.allows(&[], TALK));
    }
}
