//! Ordinary work with tools that only the slow tier installs. Every package comes from a file or a server of the test's.
//!
//! `BOGIE_TEST_PACKAGE_MANAGERS` names the folder that `scripts/package-managers` filled.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use crate::site::{CONFINED, Mode, Site, sites};

/// Sites with pnpm and uv in their home folders, where users install them.
fn sites_with_managers() -> impl Iterator<Item = Site> {
    let installed = std::env::var("BOGIE_TEST_PACKAGE_MANAGERS").unwrap();
    sites(CONFINED).map(move |mut site| {
        assert!(
            Command::new("cp")
                .arg("-a")
                .arg(&installed)
                .arg(site.path("home/tools"))
                .status()
                .unwrap()
                .success()
        );
        site.env.push((
            "PATH",
            format!("{}:/usr/local/bin:/usr/bin:/bin", site.path("home/tools/bin").display()),
        ));
        site.env
            .extend([("npm_config_update_notifier", "false".into()), ("npm_config_offline", "true".into())]);
        site
    })
}

/// Starts a package index that holds these files, each under the end of its path. Returns its port.
fn serve(files: Vec<(&'static str, Vec<u8>)>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let found = files.iter().find(|(name, _)| head.contains(&format!("{name} ")));
            let (status, body) = found.map_or(("404 Not Found", &[][..]), |(_, body)| ("200 OK", body));
            let headers =
                format!("Connection: close\r\nContent-Type: text/html\r\nContent-Length: {}", body.len());
            write!(client, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n").unwrap();
            client.write_all(if head.starts_with("HEAD") { &[] } else { body }).unwrap();
        }
    });
    port
}

/// Makes the npm packages `a.tgz` and `b.tgz`, and a project that depends on the first.
const NPM_PROJECT: &str = r#"
    mkdir package
    for name in a b; do
        echo "{\"name\": \"$name\", \"version\": \"1.0.0\"}" > package/package.json
        echo "console.log('$name')" > package/index.js
        tar czf $name.tgz package
    done
    rm -r package; echo '{"dependencies": {"a": "file:a.tgz"}}' > package.json
"#;

#[test]
#[ignore = "needs pnpm"]
fn pnpm_installs_with_a_new_home_and_adds_in_a_later_sandbox() {
    for site in sites_with_managers() {
        site.setup(NPM_PROJECT);
        site.sh(&[], "pnpm install").ok();
        site.sh(&[], "pnpm add ./b.tgz").ok();
        assert_eq!(site.setup("node -r a -r b -e ''; test ! -e ~/.local; test ! -e .pnpm-store"), "a\nb\n");
    }
}

#[test]
#[ignore = "needs pnpm"]
fn pnpm_adds_to_a_project_that_the_user_installed_and_goes_on_using() {
    for site in sites_with_managers() {
        site.setup(&format!("{NPM_PROJECT} pnpm install"));
        let list_store = "find ~/.local/share/pnpm -type f | sort";
        let store = site.setup(list_store);
        site.sh(&[], "pnpm install --frozen-lockfile; pnpm add ./b.tgz").ok();
        assert_eq!(site.setup(list_store), store);
        assert_eq!(site.setup("node -r a -r b -e ''"), "a\nb\n");
        site.setup("pnpm install --frozen-lockfile; pnpm remove a");
    }
}

const WHEEL: &str = r#"
from zipfile import ZipFile
with ZipFile("greet-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("greet.py", "def main(): print('hello')")
    wheel.writestr("greet-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n")
    wheel.writestr("greet-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("greet-1.0.dist-info/entry_points.txt", "[console_scripts]\ngreet = greet:main\n")
    wheel.writestr("greet-1.0.dist-info/RECORD", "")
"#;

#[test]
#[ignore = "needs uv"]
fn uv_and_uvx_run_with_a_new_home_and_with_the_users_cache() {
    let script =
        "uvx --from ./greet-*.whl greet; rm -rf .venv pyproject.toml; uv init -q --bare; uv add ./greet-*.whl
        uv run greet";
    for site in sites_with_managers() {
        site.file("wheel.py", WHEEL);
        site.setup("python3 ../wheel.py");
        assert_eq!(site.sh(&[], script).ok(), "hello\nhello\n");
        site.setup(&format!("test ! -e ~/.cache; export UV_OFFLINE=1; {script}"));
        assert_eq!(site.sh(&[], script).ok(), "hello\nhello\n");
    }
}

/// Builds a project from `src`, with the help of the package `greet`.
const BACKEND: &str = r#"
import greet, os, zipfile
def build_editable(folder, *rest):
    with zipfile.ZipFile(f"{folder}/app-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("app.pth", os.path.abspath("src"))
        wheel.writestr("app-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: app\nVersion: 1\n")
        wheel.writestr("app-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("app-1.dist-info/RECORD", "")
    return "app-1-py3-none-any.whl"
"#;

#[test]
#[ignore = "needs uv"]
fn uv_builds_the_project_again_offline_from_what_the_set_up_downloaded() {
    let project = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\n\
        [build-system]\nrequires = ['greet']\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
    for mut site in sites_with_managers() {
        site.file("wheel.py", WHEEL);
        site.file("work/backend.py", BACKEND);
        site.file("work/pyproject.toml", project);
        site.setup(
            "(cd ..; python3 wheel.py); mkdir src; echo 'print(1)' >src/app.py; printf '.venv\nuv.lock\n' >.gitignore
             git init -q; git add -A; git commit -qm first",
        );
        let wheel = std::fs::read(site.path("greet-1.0-py3-none-any.whl")).unwrap();
        let list = "<a href='/greet-1.0-py3-none-any.whl'>greet-1.0-py3-none-any.whl</a>";
        let port = serve(vec![("/greet/", list.into()), (".whl", wheel)]);
        site.env.push(("UV_DEFAULT_INDEX", format!("http://localhost:{port}/simple")));
        let commands =
            ["echo 'print(2)' >src/app.py; touch pyproject.toml; uv run -q python -m app", "uvx other"];
        let (_, said) = site.run("r", &["--worktree", "--setup", "uv sync"], &commands);
        assert_eq!(said[0], "2", "{site:?}");
        assert!(said[1].contains("--allow-host"), "{said:?}");
    }
}

const PARENT: &str = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>";

fn pom(body: &str) -> String {
    format!("<project><modelVersion>4.0.0</modelVersion>{body}</project>")
}

#[test]
#[ignore = "needs Maven"]
fn maven_downloads_through_the_proxy() {
    // With this id, the test's repository takes the place of the public one.
    let port = serve(vec![("/parent-1.pom", pom(&format!("{PARENT}<packaging>pom</packaging>")).into())]);
    let repository = format!("<repository><id>central</id><url>http://localhost:{port}</url></repository>");
    let project = pom(&format!(
        "<parent>{PARENT}</parent><artifactId>app</artifactId><repositories>{repository}</repositories>"
    ));
    for site in sites(CONFINED) {
        site.file("work/pom.xml", &project);
        assert!(!site.allows(&[], "mvn --batch-mode validate"));
        assert!(
            site.sh(&["--allow-host", "localhost"], "mvn --batch-mode validate")
                .ok()
                .contains("Downloaded from")
        );
    }
}

#[test]
#[ignore = "needs Chromium"]
fn headless_chromium_shows_a_page_from_a_tests_own_server() {
    let script = "python3 -u -m http.server -b 127.0.0.1 0 > log 2>/dev/null &
        until port=$(grep -o 'port [0-9]*' log); do sleep 0.02; done
        chromium --headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update \
            --dump-dom http://127.0.0.1:${port#port }/";
    for site in sites(CONFINED) {
        site.file("work/index.html", "<script>document.write(6 * 7)</script>");
        assert!(site.sh(&["--allow-local-ports"], script).ok().contains("42"), "{site:?}");
    }
    // An older Landlock allows no Unix socket, which only the full browser needs.
    let site = Site::with_landlock_abi(Mode::Landlock, 4);
    site.file("work/index.html", "<script>document.write(6 * 7)</script>");
    let refused = site.sh(&["--allow-local-ports"], script);
    assert!(refused.stderr.contains("`chromium-headless-shell`"), "{refused:?}");
    let script = format!("rm log; {}", script.replace("chromium ", "chromium-headless-shell "));
    assert!(site.sh(&["--allow-local-ports"], &script).ok().contains("42"));
}
