//! The README, the manual and `--help`: their files load, their commands run, and what they name exists.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};
use serde_json::{Value, json};

use crate::scenario::Scenario;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

const MODEL: &str = "model = 'script/model.json'\nmodels.script.price = { input = 1.0, output = 1.0 }\n";

/// A command with one of these needs a container engine or a provider, so it is only parsed.
const ELSEWHERE: [&str; 6] =
    ["--env docker", "--agent-key", "ollama/", "../suite.jsonl", "$portable", "other-agent"];

/// Flags of other programs, and inputs of flows.
const FOREIGN: &str = "--NAME --n --no-sandbox --recursive";

fn pages() -> Vec<PathBuf> {
    let manual = ignore::Walk::new(Path::new(ROOT).join("docs")).map(|entry| entry.unwrap().into_path());
    manual
        .filter(|path| path.extension() == Some("md".as_ref()))
        .chain([Path::new(ROOT).join("README.md")])
        .collect()
}

fn events(page: &Path) -> Vec<Event<'static>> {
    Parser::new_ext(&std::fs::read_to_string(page).unwrap(), Options::ENABLE_TABLES)
        .map(Event::into_static)
        .collect()
}

/// The guides that need no API key before their last step, each with the exit codes other than 0 that it leads to.
const GUIDES: [(&str, &[&str]); 5] =
    [("task", &[]), ("backlog", &["3"]), ("benchmark", &[]), ("topology", &["3"]), ("rail", &[])];

/// Each fenced block, as its page's name, its language and its text.
fn blocks() -> Vec<(String, String, String)> {
    let of = |page: PathBuf| {
        let block = |pair: &[Event; 2]| match pair {
            [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))), Event::Text(text)] => {
                Some((page.file_stem()?.to_str()?.to_owned(), language.to_string(), text.to_string()))
            }
            _ => None,
        };
        events(&page).array_windows().filter_map(block).collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(of).collect()
}

/// The help of a command, and of all those under it.
fn help(s: &Scenario, command: &[&str]) -> String {
    let own = s.bogie(&[command, &["--help"]].concat()).exits(0).stdout;
    let listed =
        own.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let under: String = names
        .filter(|name| !["", "help"].contains(name))
        .map(|name| help(s, &[command, &[name]].concat()))
        .collect();
    own + &under
}

fn path_with_bogie() -> String {
    format!("{}:{}", Path::new(env!("CARGO_BIN_EXE_bogie")).parent().unwrap().display(), env!("PATH"))
}

/// A repository with what the examples take for granted, such as the run `ID`, which has made changes and waits.
fn stage() -> Scenario {
    let bash = |command: &str| json!({"calls": [{"name": "bash", "arguments": {"command": command}}]});
    let turns: Value =
        (0..5).map(|turn| bash(&format!("echo {turn} >>file"))).chain([bash("sync")]).collect();
    let s = Scenario::new()
        .config(&format!("{MODEL}[[policy.rules]]\ndecision = 'ask'\ncommand = 'sync'\n"))
        .file("../bogie/model.json", turns.to_string())
        .file("tests/a", "")
        .file("issue.md", "A task.")
        .file("BACKLOG.md", "- [ ] A task")
        .file(".claude/settings.json", r#"{"hooks": {}}"#)
        .env("PATH", &path_with_bogie());
    s.sh(&format!(
        "ln -s {ROOT}/examples; examples/bench/prepare ../typos; mv ../typos/* .; echo repository >.gitignore"
    ));
    let mut record: Value = serde_json::from_str(s.text("suite.jsonl").lines().next().unwrap()).unwrap();
    record["patch"] = "--- a/words.txt\n+++ b/words.txt\n@@ -1,2 +1 @@\n the\n-teh\n".into();
    s.put("suite.jsonl", record.to_string());
    let s = s.committed();
    s.bogie(&["run", "a task", "--id", "ID"]).exits(5);
    s
}

/// Runs the lines of a script that call Bogie. The model's script may end a run in any way, but none is refused.
fn follow(script: &str) {
    let script = script.replace("\\\n", " ");
    let lines: Vec<_> =
        script.lines().filter(|line| line.starts_with("bogie ") || line.contains("&& bogie ")).collect();
    let Some(s) = lines.first().map(|_| stage()) else { return };
    for line in lines {
        let parsed_only =
            ELSEWHERE.iter().any(|words| line.contains(words)) || line.starts_with("bogie serve");
        let line = match parsed_only {
            true => format!("portable=p; {} --help", line.split(" #").next().unwrap()),
            false => line.to_owned(),
        };
        let ran = s.wait(s.program("bash").args(["-c", &line]).spawn().unwrap());
        assert!(matches!(ran.code, Some(0 | 1 | 3..=5)), "{line}\n{}", ran.stderr);
    }
}

#[test]
fn the_commands_of_the_manual_run() {
    let is_guide = |page: &str| GUIDES.iter().any(|(guide, _)| *guide == page);
    let scripts = blocks().into_iter().filter(|(page, language, _)| language == "sh" && !is_guide(page));
    scripts.for_each(|(.., script)| follow(&script));
}

#[test]
fn each_guide_works_from_an_empty_folder() {
    for (guide, failures) in GUIDES {
        let own = blocks().into_iter().filter(|(page, language, _)| page == guide && language == "sh");
        // The rest is for the reader's own repository, or for a clone of Bogie's.
        let is_self_contained =
            |script: &String| !["make test", "harness/examples"].iter().any(|words| script.contains(words));
        let script = String::from_iter(own.map(|(.., script)| script).take_while(is_self_contained));
        let s = Scenario::new().env("PATH", &path_with_bogie());
        let output = s.sh(&format!("set +e; exec 2>&1; trap 'echo \"exited with $?\"' ERR\n{script}"));
        let failed = Vec::from_iter(output.lines().filter_map(|line| line.strip_prefix("exited with ")));
        assert!(failed == failures && output.contains("complete"), "{guide}.md\n{output}");
    }
}

#[test]
fn the_examples_of_help_run() {
    let help = help(&Scenario::new(), &[]);
    let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  bogie ")).collect();
    assert!(examples.len() > 10, "{help}");
    follow(
        &examples
            .iter()
            .map(|line| line.trim().split("  ").next().unwrap().to_owned() + "\n")
            .collect::<String>(),
    );
}

#[test]
fn the_files_of_the_manual_load() {
    const RUN: &str = "run task --model script/../done.json";
    for (page, language, text) in blocks() {
        let (file, command) = match (&*page, &*language) {
            (_, "sh" | "text") => continue,
            // actionlint checks these workflows, and `packaging/tests` plays them.
            ("ci", "yaml") => continue,
            ("claude-code-and-codex", "json") => (".claude/settings.json", RUN),
            ("rails", "toml") if text.starts_with("[dependencies]") => continue,
            ("editors", "json") => {
                let editor: Value = serde_json::from_str(&text).unwrap();
                let args: Vec<&str> = editor["agent_servers"]["Bogie"]["args"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .flat_map(Value::as_str)
                    .collect();
                Scenario::new().bogie(&args).exits(0);
                continue;
            }
            ("experiments", "toml") => {
                ("experiment.toml", "bench run experiment.toml --out ../out --dry-run")
            }
            ("suites", "json") => {
                ("suite.jsonl", "bench run suite.jsonl --out ../out --agent none --dry-run")
            }
            ("flows", "json") => ("cues.json", "flow test review-loop task --answers cues.json"),
            ("mcp", "json") => ("mcp.json", "rails --mcp-config mcp.json"),
            ("models" | "rails", "json") => ("../done.json", RUN),
            (_, "toml") => ("../bogie/config.toml", "rails --model script/../done.json"),
            (_, "rego") => ("../bogie/policy.rego", RUN),
            (_, "yaml") => ("graph.yaml", "flow check graph.yaml"),
            (_, "ts") => ("flow.ts", "flow test flow.ts task"),
            ("backlogs", "markdown") => ("BACKLOG.md", "flow test work BACKLOG.md"),
            (_, "markdown") => ("../bogie/roles/auditor.md", "rails --role auditor"),
            _ => panic!("{page}.md has a {language} block that nothing loads"),
        };
        let s = Scenario::new()
            .config("policy.rego = ['policy.rego']\noutside.second.command = ['true']\noutside.research.url = 'http://127.0.0.1:1'")
            .file("../bogie/policy.rego", "package bogie\ndeny := false\n")
            .file("../done.json", r#"{"text": "Done."}"#)
            .env("ANTHROPIC_API_KEY", "unused")
            .env("TICKETS_TOKEN", "unused");
        s.sh(&format!("{ROOT}/examples/bench/prepare ../typos; mv ../typos/* .; cp -r repository sums; git -C sums tag v1.0"));
        s.put(file, if language == "ts" { crate::flows::script(&text) } else { text.clone() });
        let ran = s.bogie(&Vec::from_iter(command.split(' ')));
        assert_eq!(ran.code, Some(0), "{page}.md\n{text}\n{}", ran.stderr);
    }
}

#[test]
fn every_flag_that_the_manual_names_exists() {
    let flags = |text: &str| -> BTreeSet<String> {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '-');
        words.filter(|word| word.len() > 2 && word.starts_with("--")).map(str::to_owned).collect()
    };
    let known = flags(&(help(&Scenario::new(), &[]) + FOREIGN));
    // That page is about Harbor's flags and Ray's.
    for page in pages().into_iter().filter(|page| !page.ends_with("clusters.md")) {
        for event in events(&page) {
            if let Event::Code(code) = event
                && (code.starts_with("--") || code.starts_with("bogie "))
            {
                assert!(flags(&code).is_subset(&known), "{}: {code}", page.display());
            }
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_readme_lists_every_page() {
    let anchors = |page: &Path| -> Vec<String> {
        let text = std::fs::read_to_string(page).unwrap().to_lowercase();
        let headings = text
            .lines()
            .filter_map(|line| line.strip_prefix('#'))
            .map(|line| line.trim_start_matches('#').trim());
        headings
            .map(|heading| {
                heading
                    .replace(' ', "-")
                    .replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
            })
            .collect()
    };
    let readme = std::fs::read_to_string(Path::new(ROOT).join("README.md")).unwrap();
    for page in pages() {
        assert!(
            page.ends_with("README.md")
                || readme.contains(&format!("({})", page.strip_prefix(ROOT).unwrap().display())),
            "{}",
            page.display()
        );
        for event in events(&page) {
            let Event::Start(Tag::Link { dest_url: link, .. } | Tag::Image { dest_url: link, .. }) = event
            else {
                continue;
            };
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let found = target.exists()
                && (anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor));
            assert!(found || link.starts_with("https://"), "{}: {link}", page.display());
        }
    }
}
