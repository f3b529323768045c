//! What a set-up downloads, and who sees it afterwards.
//!
//! A sandbox takes the home folder and the mirrors from its host's environment. So each one here is started by a copy
//! of this program, which can also be another user, or lack namespaces.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs, process};

use bogie_sandbox::{Policy, Sandbox};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::{Site, sh};

crate::trials![
    later_sandboxes_see_the_downloads_and_cannot_change_them,
    a_set_up_reaches_the_users_mirrors_with_their_tokens,
    a_set_up_gets_nothing_through_a_repositorys_settings_or_those_out_of_use,
    a_link_that_a_set_up_leaves_for_a_cache_is_not_followed,
];

pub const RUN_FLAG: &str = "--run-in-sandbox";
const NO_NAMESPACES: &str = "TEST_NO_NAMESPACES";
const NOBODY: u32 = 65534;

/// Names three caches, wherever they are: one that the user has, one nested in another, and one that is missing.
const CACHES: &str =
    "cargo=${CARGO_HOME:-~/.cargo}; uv=${XDG_CACHE_HOME:-~/.cache}/uv; npm=${npm_config_cache:-~/.npm}";

/// Runs a script under a policy in JSON, prints its output and exits with its code.
pub fn run_here(policy: &str, script: &str) -> ! {
    if env::var_os(NO_NAMESPACES).is_some() {
        let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
        let rules = [(libc::SYS_unshare, Vec::new())].into();
        let filter =
            SeccompFilter::new(rules, SeccompAction::Allow, refusal, env::consts::ARCH.try_into().unwrap());
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (code, output) = runtime.block_on(async {
        let policy: Policy = serde_json::from_str(policy).unwrap();
        let sandbox = Sandbox::start(&policy).await.unwrap();
        let ran = sh(&sandbox, script).await;
        sandbox.close().await;
        Sandbox::discard(&policy.scratch);
        ran
    });
    print!("{output}");
    process::exit(code)
}

/// One user on one kind of system, with a home and a workspace.
#[derive(Debug)]
struct Host {
    root: std::path::PathBuf,
    has_namespaces: bool,
    user: Option<u32>,
    env: Vec<(&'static str, String)>,
}

fn hosts(site: &Site) -> Vec<Host> {
    let users = if nix::unistd::geteuid().is_root() { vec![None, Some(NOBODY)] } else { vec![None] };
    let kinds = users.into_iter().flat_map(|user| [(user, true), (user, false)]);
    let host = |(user, has_namespaces)| {
        let root = site.root.join(format!("{}-{has_namespaces}", Option::unwrap_or(user, 0)));
        fs::create_dir(&root).unwrap();
        std::os::unix::fs::chown(&root, user, user).unwrap();
        let host = Host { root, has_namespaces, user, env: Vec::new() };
        host.outside("mkdir home work");
        host
    };
    kinds.map(host).collect()
}

impl Host {
    #[track_caller]
    fn output(&self, command: &mut Command) -> String {
        command.current_dir(&self.root).env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.env("HOME", self.root.join("home")).envs(self.env.clone());
        command.envs((!self.has_namespaces).then_some((NO_NAMESPACES, "1")));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        let output = command.output().unwrap();
        assert!(output.status.success(), "{self:?} {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn outside(&self, script: &str) -> String {
        self.output(Command::new("sh").args(["-ec", script]))
    }

    /// Runs a script in a sandbox whose downloads are in `folder`.
    #[track_caller]
    fn inside(&self, folder: &str, is_setup: bool, script: &str) -> String {
        let scratch = format!("data/{:?}", std::thread::current().id());
        let mut policy = Policy::new(self.root.join("work"), self.root.join(scratch));
        self.outside("mkdir -p data");
        policy.hide.push(self.root.join("data").display().to_string());
        policy.downloads = Some(self.root.join("data").join(folder));
        policy.is_setup = is_setup;
        let args =
            [RUN_FLAG, &serde_json::to_string(&policy).unwrap(), &format!("set -e; {CACHES}; {script}")];
        self.output(Command::new("/proc/self/exe").args(args))
    }
}

async fn later_sandboxes_see_the_downloads_and_cannot_change_them(site: Site) {
    for host in hosts(&site) {
        host.outside(
            "mkdir -p home/.cargo home/.cache/uv; echo own | tee home/.cargo/own > home/.cache/uv/own",
        );
        let fill = "for cache in $cargo $uv $npm; do mkdir -p $cache; printf + >> $cache/got; done; echo $cargo $uv $npm";
        host.inside("new", true, fill);
        let places = host.inside("new", true, fill);
        host.inside("new", true, "ln $uv/got installed || cp $uv/got installed");
        host.outside("mv data/new data/kept");
        host.inside("kept", false, "echo bad > installed");

        let spoil = "for cache in $cargo $uv $npm; do cat $cache/got; (echo bad > $cache/got) 2>/dev/null || true; done";
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| assert_eq!(host.inside("kept", false, spoil), "++++++"));
            }
        });
        assert_eq!(host.inside("kept", false, spoil), "++++++");
        assert_eq!(host.outside("find home -name got"), "");
        if host.has_namespaces {
            let seen = host.inside("kept", false, "cat $cargo/own $uv/own; echo $cargo $uv $npm");
            assert_eq!(seen, format!("own\nown\n{places}"));
        }
    }
}

/// A server on this machine that answers every request with `hello`.
fn mirror() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .for_each(drop);
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello").unwrap();
        }
    });
    port
}

async fn a_set_up_reaches_the_users_mirrors_with_their_tokens(site: Site) {
    let [npm, pip, other] = [mirror(), mirror(), mirror()];
    for mut host in hosts(&site) {
        host.outside(&format!(
            "printf 'registry=http://localhost:{npm}/\\n_authToken=${{MIRROR_TOKEN}}\\n' > home/.npmrc
            echo registry=http://localhost:{other}/ > work/.npmrc"
        ));
        host.env.push(("PIP_INDEX_URL", format!("http://me:pw@127.0.0.1:{pip}/simple")));
        host.env.extend([("MIRROR_TOKEN", "given".into()), ("OTHER_TOKEN", "withheld".into())]);
        let script = format!(
            "for url in localhost:{npm} 127.0.0.1:{pip} localhost:{other}; do curl -sf $url || printf no; done
            echo; echo $MIRROR_TOKEN $OTHER_TOKEN ${{PIP_INDEX_URL:+index}} $(grep -sc _auth ~/.npmrc)"
        );
        assert_eq!(host.inside("kept", true, &script), "hellohellono\ngiven index 1\n", "{host:?}");
        assert_eq!(host.inside("kept", false, &script), "nonono\n\n", "{host:?}");
    }
}

async fn a_set_up_gets_nothing_through_a_repositorys_settings_or_those_out_of_use(site: Site) {
    let port = mirror();
    for mut host in hosts(&site) {
        host.outside(&format!(
            "mkdir -p home/.config/pip data/original; echo password=unused > home/.config/pip/pip.conf
            printf 'registry=http://localhost:{port}/\\n_authToken=${{OTHER_TOKEN}}\\n' | tee work/npmrc > data/original/rc
            echo password=private > home/private; ln -s ../home/private work/gradle.properties"
        ));
        let paths = [
            ("npm_config_userconfig", "work/npmrc"),
            ("CONDARC", "data/original/rc"),
            ("GRADLE_USER_HOME", "work"),
            ("XDG_CONFIG_HOME", "home/moved"),
        ];
        let root = host.root.clone();
        host.env.extend(paths.map(|(name, path)| (name, root.join(path).display().to_string())));
        host.env.push(("OTHER_TOKEN", "withheld".into()));
        let script = format!(
            "curl -sf localhost:{port} || printf no; echo $OTHER_TOKEN
            cat gradle.properties ~/.config/pip/pip.conf 2>/dev/null || grep -c _auth npmrc"
        );
        assert_eq!(host.inside("kept", true, &script), "no\n1\n", "{host:?}");
    }
}

async fn a_link_that_a_set_up_leaves_for_a_cache_is_not_followed(site: Site) {
    for host in hosts(&site) {
        host.outside(
            "mkdir -p home/private data/kept; touch home/private/secret; ln -s ~/private data/kept/npm",
        );
        host.inside("kept", false, "test ! -e $npm/secret");
        host.inside("kept", true, "test ! -e $npm/secret; touch $npm/new");
        assert_eq!(host.outside("ls home/private"), "secret\n");
    }
}
