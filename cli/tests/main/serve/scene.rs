//! A day's work of every kind, for the tests that look at whole pages.

use std::process::Child;

use serde_json::json;

use crate::scenario::{Scenario, until};
use crate::server::*;

const CONFIG: &str = "
[models.'compatible/scripted']
price = { input = 3.0, output = 15.0, cache_read = 0.3 }
[diagnostics]
wait = '4m'
[[policy.rules]]
decision = 'deny'
command = 'git push'
reason = 'a person publishes'
[[policy.rules]]
decision = 'ask'
path = 'migrations/'
";
const SLUG: &str =
    "import re\n\n\ndef slug(title):\n    words = re.findall('[a-z]+', title)\n    return '-'.join(words)\n";
const TEST: &str = "from slug import slug\n\nassert slug('Hello, World') == 'hello-world', slug('Hello, World')\n\
                    assert slug('Crème 2') == 'creme-2', slug('Crème 2')\nprint('2 passed')\n";
const BACKLOG: &str = "- [ ] Transliterate accents
  check: grep -q Accents slug.py
- [ ] Shorten long slugs
  check: python3 test.py
- [ ] Document the limit
  after: Shorten long slugs";
const AUDIT: &str = "export default { meta: { name: 'audit', group: 'Ours', description: 'Review each module, then fix what is found.' },
  async run(wf) {
    wf.phase('review');
    await wf.parallel(['slug', 'pages', 'feeds', 'search', 'export'].map((name) => () =>
      wf.agent(`Review ${name}.py`, { label: `${name}.py`, role: 'reviewer' })), { limit: 3 });
    wf.phase('mend');
    await wf.agent('Write the notes', { label: 'notes' });
    await wf.exec('grep -c Titles NOTES.md', { label: 'count findings' });
    return 'Four modules are sound. The findings are in `NOTES.md`.';
  } };";
const RELEASE: &str = r#"nodes:
  WRITE_MIGRATION_WORKAROUND_MEMO: { flow: audit, needs: approve }
  检查所有模块的发布说明和迁移步骤是否完整: { constant: 1 }
  approve:
    gate: "Ship these steps?\n\n1. a\n1. b\n1. c\n1. d\n1. e\n1. f\n1. g\n1. h\n1. i\n1. Tag it\n1. Announce it"
"#;
const LESSON: &str = r#"{"lessons": [{"when": "Making slugs from titles", "advice": "Normalise to NFKD first.",
    "evidence": "`Crème 2` became `r-me`", "keywords": ["accents"]}]}"#;
const PLAN: [&str; 3] = ["Reproduce the failure", "Fold case and accents", "Run the tests"];

impl Scenario {
    /// Python's server is the mock, to which a line with `BAD` is an error.
    pub fn with_language_server(self) -> Self {
        let s = self.file("../servers/ty", include_str!("../diagnostics/mock.sh")).env("MOCK", "pull");
        s.sh("chmod +x ../servers/ty");
        s
    }

    /// The example experiment has been run on these instances, into `../example/typos`.
    pub fn benchmarked(self, instances: &str) -> Self {
        let (examples, bogie) =
            (concat!(env!("CARGO_MANIFEST_DIR"), "/../examples"), env!("CARGO_BIN_EXE_bogie"));
        self.sh(&format!(
            "{examples}/bench/prepare ../example; cd ../example
             BOGIE_HOME=$PWD/home {bogie} bench run experiment.toml --out typos --only {instances}"
        ));
        self
    }
}

fn plan(done: usize) -> Reply {
    let status =
        |step: usize| ["completed", "in_progress", "pending"][(step + 1).saturating_sub(done).min(2)];
    let steps = PLAN.iter().enumerate().map(|(place, step)| json!({"step": step, "status": status(place)}));
    call("plan", json!({"plan": Vec::from_iter(steps)}))
}

fn mend(turn: usize) -> Reply {
    match turn {
        0 => answer("I will reproduce the failure first.").and(plan(0)).and(bash("python3 test.py")),
        1 => read("slug.py").thinking("The capitals are dropped, so the pattern must see the title as it was typed."),
        2 => answer("The pattern only takes `a-z`, so capitals, digits and accents are all lost.").and(plan(1)).and(edit(
            "slug.py",
            "    words = re.findall('[a-z]+', title)",
            "    plain = BAD.normalize('NFKD', title).encode('ascii', 'ignore').decode()\n    words = re.findall('[a-z0-9]+', plain.lower())",
        )),
        3 => edit("slug.py", "import re\n", "import re\nimport unicodedata\n").and(edit("slug.py", "BAD", "unicodedata")),
        4 => plan(2).and(bash("python3 test.py")),
        5 => bash("git push origin main"),
        _ => answer(
            "`slug` now folds case and accents before it splits a title:\n\n- **Capitals** are lowered rather than \
             dropped.\n- **Accents** are removed, so `Crème 2` becomes `creme-2`.\n\nBoth tests pass. Pushing is left to you.",
        ),
    }
}

fn script(request: &Request) -> Reply {
    let (prompt, turn) = (request.prompt(), request.turn());
    let reply = match (prompt.split(' ').next().unwrap(), turn) {
        _ if request.purpose() == "reflection" => answer(LESSON),
        ("Fix", _) => mend(turn),
        ("Review", 0) if prompt.contains("feeds") => http(400, "the provider refused the request"),
        ("Review", 0) => bash(&format!("sleep 0.{}; wc -l slug.py", prompt.len() % 7 + 1)),
        ("Write", 0) => write("NOTES.md", "# Notes\n\n- Titles in other scripts give an empty slug.\n"),
        ("Add", 0) => write("migrations/002_slugs.sql", "ALTER TABLE pages ADD slug text;\n"),
        ("Profile", 0) => answer("I will time the export first.").and(bash(super::HOLD)),
        ("Rename", _) => bash(&format!("grep -c slug slug.py # {turn}")),
        ("Transliterate", 0) => write("slug.py", &format!("{SLUG}# Accents become plain letters.\n")),
        ("Shorten", 0) => finish("blocked", "How long may a slug be? The tests and the schema disagree."),
        ("Split", _) => answer(r#"{"parts": ["Store a slug with each page", "Redirect the old addresses"]}"#),
        _ => answer("Nothing more needs doing."),
    };
    let turn = if request.purpose() == "reflection" { 7 } else { turn };
    let size = 5_200 + 2_100 * turn as u64 + 900 * (turn as u64 % 2);
    reply.costing(size, if turn == 0 { 0 } else { size - 2_400 }, 140 + 60 * (turn as u64 % 3))
}

/// Runs in each state, flows, lessons and a benchmark. The child is a run that lasts until there is a file `go`.
pub fn scene() -> (Scenario, Child) {
    let s = Scenario::new().named("compatible/scripted").file("slug.py", SLUG).file("test.py", TEST);
    let s = s.file("../BACKLOG.md", BACKLOG).file(".bogie/flows/release.yaml", RELEASE);
    let s = s.file(".bogie/flows/audit.js", AUDIT).file(".gitignore", "held\ngo\n");
    let s = s.file(
        ".bogie/flows/feature.yaml",
        format!("group: Ours\n{}", include_str!("../../../../examples/feature.yaml")),
    );
    let s = s
        .committed()
        .with_language_server()
        .model_by(script)
        .configured(CONFIG)
        .benchmarked("typos-1,typos-5,typos-13");
    let home = s.path("../").components().as_path().display().to_string();
    let s = s.env("HOME", &home);
    s.server.as_ref().unwrap().reflect();
    for (code, words) in [
        (4, &["run", "Rename slug to permalink everywhere", "--id", "rename", "--max-turns", "3"][..]),
        (0, &["flow", "run", "audit", "Audit the site's modules", "--id", "audit"]),
        (
            0,
            &[
                "run",
                "Fix the slugs of titles with capitals and accents",
                "--id",
                "slugs",
                "--check",
                "python3 test.py",
            ],
        ),
        (3, &["work", "../BACKLOG.md", "--id", "night", "--timeout", "8h"]),
        (5, &["flow", "run", "release", "Release the site", "--id", "release"]),
        (5, &["run", "Add a slug column to the pages", "--id", "column"]),
        (5, &["flow", "run", "feature", "Give every page a stable address", "--id", "addresses"]),
        (
            0,
            &[
                "reflections",
                "add",
                "Run ./regen.sh before the tests.",
                "--when",
                "Changing the database schema",
            ],
        ),
        (0, &["reflections", "add", "Read the failing test before the code.", "--global"]),
    ] {
        s.bogie(words).exits(code);
    }
    let live = s.spawn(&["run", "Profile the export and make it faster", "--id", "export"]);
    until(|| s.has("held"));
    s.bogie(&["tell", "export", "Leave the feeds alone."]).exits(0);
    (s, live)
}
