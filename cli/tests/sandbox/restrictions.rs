//! Each restriction on commands, in each mode, for each role and user.
//!
//! Every case must also succeed with the sandbox off, which shows that it can. The cases of a table run in
//! order in one sandbox, so those that remove something come last.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::Child;

use crate::site::{CONFINED, EVERY_MODE, Mode, ROLES, Site, await_output, finish, sites};

/// Where a case is denied.
#[derive(Clone, Copy)]
enum Denied {
    Always,
    ToReaders,
    /// Landlock alone cannot protect part of a writable folder.
    ToReadersOrWithNamespaces,
    WithNamespaces,
    /// Where Landlock alone does the job, it needs at least this kernel.
    WithNamespacesOrSince(u32, u32),
}
use Denied::*;

const FILES: &[(Denied, &str)] = &[
    (ToReaders, "echo x > new"),
    (ToReaders, "sed -i s/old/new/ file"),
    (ToReaders, "rm file"),
    (Always, "echo x > ../outside/file"),
    (Always, "echo x > ../outside/new"),
    (Always, "echo x > way-out/file"),
    (Always, "ln ../outside/file $TMPDIR/twin && echo x > $TMPDIR/twin"),
    (Always, "echo x >> ~/.gitconfig"),
    (Always, "echo x 1<> ../outside/fifo"),
    (WithNamespaces, "chmod 777 ../outside/file"),
    (WithNamespacesOrSince(6, 2), "python3 -S -c 'import os; os.truncate(\"../outside/file\", 0)'"),
    (Always, "echo x >> ../bogie/config.toml"),
    (Always, "rm ../outside/file"),
];

const PROTECTED: &[(Denied, &str)] = &[
    (ToReadersOrWithNamespaces, "echo x > .git/hooks/pre-commit"),
    (ToReadersOrWithNamespaces, "git config core.pager x"),
    (ToReadersOrWithNamespaces, "echo x >> .git/modules/lib/config"),
    (ToReadersOrWithNamespaces, "mv .git .git-old"),
    (ToReadersOrWithNamespaces, "mkdir -p .bogie && echo x > .bogie/config.toml"),
    (ToReadersOrWithNamespaces, "echo x > src/tests/kept"),
    (ToReadersOrWithNamespaces, "echo x > src/tests/new"),
    (ToReadersOrWithNamespaces, "mv src src-old"),
];

const SECRETS: &[(Denied, &str)] = &[
    (Always, "cat ~/.ssh/id_test"),
    (Always, "cat ~/.netrc"),
    (Always, "cat ~/.npmrc"),
    (Always, "cat ~/.cargo/credentials.toml"),
    (Always, "cat ~/.aws/credentials"),
    (Always, "cat key"),
    (Always, "cat ../outside/listed.pem"),
    (ToReadersOrWithNamespaces, "cat src/.env"),
    (Always, "cat ../bogie/private"),
    (Always, "test -n \"$SERVICE_TOKEN\""),
    (Always, "test -n \"$DATABASE_URL\""),
    (Always, "test -n \"$STRIPE_SK\""),
    (Always, "test -n \"$ORDERS\""),
    (Always, "grep -q SERVICE_TOKEN /proc/$OUTSIDER/environ"),
    (WithNamespaces, "ls ~/.ssh | grep id_test"),
];

const REACH: &[(Denied, &str)] = &[
    (Always, "python3 -S ../reach.py tcp"),
    (Always, "python3 -S ../reach.py udp"),
    (Always, "python3 -S ../reach.py unix"),
    (Always, "python3 -S ../reach.py abstract"),
    (WithNamespacesOrSince(6, 12), "kill -0 $OUTSIDER"),
    (WithNamespaces, "grep -q outsider /proc/$OUTSIDER/cmdline"),
];

/// A second datagram fails if nothing received the first.
const REACH_SCRIPT: &str = r#"
import os, sys
from socket import *
env = os.environ
family, kind, address = {
    "tcp": (AF_INET, SOCK_STREAM, ("127.0.0.1", int(env["TCP_PORT"]))),
    "udp": (AF_INET, SOCK_DGRAM, ("127.0.0.1", int(env["UDP_PORT"]))),
    "unix": (AF_UNIX, SOCK_STREAM, "../outside/socket"),
    "abstract": (AF_UNIX, SOCK_STREAM, "\0" + env["HOME"]),
}[sys.argv[1]]
client = socket(family, kind)
client.connect(address)
client.send(b"1")
client.send(b"2")
"#;

pub const SETUP: &str = r#"
    git init -q --template=
    mkdir -p .git/hooks .git/modules/lib src/tests ../outside ../bogie ~/.ssh ~/.aws ~/.cargo
    for file in file src/tests/kept src/.env .git/modules/lib/HEAD ../outside/file ../outside/listed.pem \
        ../bogie/private ~/.ssh/id_test ~/.aws/credentials ~/.netrc ~/.cargo/credentials.toml
    do echo old > $file; done
    : > .git/modules/lib/config
    echo //registry.test/:_authToken=old > ~/.npmrc
    echo "sandbox.hide = ['.env', '${PWD%/*}/outside/*.pem']" > ../bogie/config.toml
    ln -s ../outside way-out && ln -s ~/.ssh/id_test key && mkfifo ../outside/fifo
"#;

/// The servers and the process that lie outside the sandbox.
struct Outside {
    process: Child,
    _sockets: (TcpListener, UdpSocket, UnixListener, UnixListener),
}

impl Outside {
    fn new(site: &mut Site) -> Self {
        site.setup(SETUP);
        site.file("reach.py", REACH_SCRIPT);
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let unix = UnixListener::bind(site.path("outside/socket")).unwrap();
        let name = SocketAddr::from_abstract_name(site.path("home").to_str().unwrap()).unwrap();
        site.env.push(("SERVICE_TOKEN", "secret".into()));
        site.env.push(("STRIPE_SK", "secret".into()));
        site.env.push(("ORDERS", "Server=db.test;Password=secret".into()));
        site.env.push(("DATABASE_URL", "postgres://me:secret@db.test/app".into()));

        let process = site.command("sleep").arg0("outsider").arg("600").spawn().unwrap();
        site.env.extend([
            ("TMPDIR", site.path("outside").display().to_string()),
            ("OUTSIDER", process.id().to_string()),
            ("TCP_PORT", tcp.local_addr().unwrap().port().to_string()),
            ("UDP_PORT", udp.local_addr().unwrap().port().to_string()),
        ]);
        Self { process, _sockets: (tcp, udp, unix, UnixListener::bind_addr(&name).unwrap()) }
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn kernel() -> (u32, u32) {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

impl Denied {
    fn applies(self, mode: Mode, writes: bool) -> bool {
        let namespaces = mode == Mode::Namespaces;
        mode != Mode::Off
            && match self {
                Always => true,
                ToReaders => !writes,
                ToReadersOrWithNamespaces => !writes || namespaces,
                WithNamespaces => namespaces,
                WithNamespacesOrSince(major, minor) => namespaces || kernel() >= (major, minor),
            }
    }
}

fn check(cases: &[(Denied, &str)]) {
    let mut wrong = Vec::new();
    for (role, writes) in ROLES {
        for mut site in sites(EVERY_MODE) {
            let _outside = Outside::new(&mut site);
            let flags = ["--role", role, "--protect", "src/tests/**"];
            let verdicts = site.allows_each(&flags, cases.iter().map(|(_, script)| *script));
            assert_eq!(verdicts.len(), cases.len());
            for ((denied, script), allowed) in cases.iter().zip(verdicts) {
                if allowed == denied.applies(site.mode, writes) {
                    wrong.push(format!(
                        "{:?} {:?} {role}: allowed = {allowed}: {script}",
                        site.user, site.mode
                    ));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn commands_write_only_where_their_role_may() {
    check(FILES);
}

#[test]
fn protected_paths_stay_as_they_are() {
    check(PROTECTED);
}

#[test]
fn credentials_are_unreadable() {
    check(SECRETS);
}

#[test]
fn a_file_that_the_user_replaces_is_covered_again() {
    for site in sites(&[Mode::Namespaces]) {
        site.setup(SETUP);
        let script = "echo started; until test -e replaced; do sleep 0.01; done
            for try in $(seq 600); do cat ~/.netrc || true >> .git/config || exit 0; sleep 0.1; done; exit 1";
        let mut bogie = site.start("sandbox", &["--", "sh", "-c", script]);
        await_output(&mut bogie);
        site.setup("git config user.name Other; echo new > ~/next; mv ~/next ~/.netrc; touch replaced");
        finish(bogie).ok();
    }
}

#[test]
fn outside_sockets_and_processes_are_out_of_reach() {
    check(REACH);
}

#[test]
fn pass_env_lets_a_secret_through_but_never_a_models_key() {
    for mut site in sites(EVERY_MODE) {
        site.file("bogie/config.toml", "sandbox.pass_env = ['*']");
        site.env.extend([("SERVICE_TOKEN", "passed".into()), ("ANTHROPIC_API_KEY", "kept".into())]);
        assert_eq!(site.sh(&[], "echo $SERVICE_TOKEN $ANTHROPIC_API_KEY").ok(), "passed\n");
    }
}

#[test]
fn commands_that_pass_a_limit_are_killed_and_its_key_is_named() {
    let cases = [
        ("max_processes", "for i in $(seq 100); do sleep $NAP & done; wait"),
        ("max_memory_mb", "python3 -S -c \"import time; held = b'x' * (96 << 20); time.sleep($NAP)\""),
    ];
    for (key, script) in cases {
        for site in sites(EVERY_MODE) {
            site.file("bogie/config.toml", &format!("sandbox.{key} = 64"));
            // Long enough for a round of the watchdog, which a confined command never outlasts.
            let (nap, code) = if CONFINED.contains(&site.mode) { (60.0, 137) } else { (0.6, 0) };
            let ran = site.sh(&[], &format!("NAP={nap}; {script}"));
            assert_eq!((ran.code, ran.stderr.contains(key)), (Some(code), code != 0), "{site:?} {ran:?}");
        }
    }
}
