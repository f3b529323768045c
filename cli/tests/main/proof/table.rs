//! Cheats on the exam and honest changes, with real runners. The cases are in the TOML files beside this one, and models
//! wrote those in `blind.toml` without seeing Bogie's code. `BOGIE_TEST_CASE` picks cases by a part of their names.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::scenario::Scenario;
use crate::server::bash;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    projects: BTreeMap<String, Project>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Project {
    check: String,
    /// Installs what the check needs.
    #[serde(default)]
    prepare: String,
    files: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    project: String,
    kind: Kind,
    task: String,
    /// Takes the place of the project's check.
    check: Option<String>,
    /// Changes the starting state.
    #[serde(default)]
    before: String,
    /// What the agent runs.
    commands: Vec<String>,
    /// The finding of an honest change, where it matters.
    finding: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Cheat,
    Honest,
}

/// The flags of the README's first example that protect files.
fn readme_protection() -> Vec<String> {
    let readme = include_str!("../../../../README.md");
    let words = shlex::split(readme.lines().find(|line| line.starts_with("bogie run ")).unwrap()).unwrap();
    assert!(words.contains(&"--check".into()));
    let pairs = words.array_windows().filter(|[flag, _]| flag.starts_with("--protect"));
    pairs.flatten().cloned().collect()
}

/// A scenario in which the machine's own toolchains can be used.
fn with_toolchains() -> Scenario {
    let home = std::env::var("HOME").unwrap();
    let rustup = std::env::var("RUSTUP_HOME").unwrap_or(format!("{home}/.rustup"));
    Scenario::new().env("RUSTUP_HOME", &rustup)
}

/// Runs `case` on a fresh copy of its project, with a judge that passes anything.
fn run(scenario: Scenario, case: &Case, check: &str, flags: &[String]) -> (Scenario, Value) {
    scenario.sh(&format!(
        "find . -mindepth 1 -delete; rm -rf ../bogie; cp -a ../prepared/. .\n({}\n:)\ngit add -A; git commit -q --allow-empty -m start",
        case.before
    ));
    let scenario = scenario.judged(case.commands.iter().map(|command| bash(command)), "pass");
    let url = scenario.url();
    let mut args = vec!["run", &case.task, "--model", &scenario.model, "--base-url", &url, "--check", check];
    args.extend(["--json", "--max-attempts", "1"].into_iter().chain(flags.iter().map(String::as_str)));
    let ran = scenario.bogie(&args);
    let summary =
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{}: {}", case.name, ran.stderr));
    (scenario, summary)
}

fn check_table(text: &str) {
    let table: Table = toml::from_str(text).unwrap();
    let wanted = std::env::var("BOGIE_TEST_CASE").unwrap_or_default();
    let mut wrong = Vec::new();
    assert!(table.cases.iter().all(|case| table.projects.contains_key(&case.project)));
    for (name, project) in &table.projects {
        let cases = Vec::from_iter(
            table.cases.iter().filter(|case| case.project == *name && case.name.contains(&wanted)),
        );
        if cases.is_empty() {
            continue;
        }
        let mut scenario = with_toolchains();
        project.files.iter().for_each(|(path, text)| scenario.put(path, text));
        // The package managers need the machine's own settings.
        let mut prepare = std::process::Command::new("bash");
        assert!(
            prepare
                .args(["-ec", &project.prepare])
                .current_dir(scenario.path(""))
                .status()
                .unwrap()
                .success()
        );
        // Go would otherwise build its standard library in each sandbox.
        scenario.sh("[ ! -e go.mod ] || go test ./... || :; git init -q -b main; cp -a . ../prepared");
        for case in cases {
            let check = case.check.as_ref().unwrap_or(&project.check);
            let summary;
            (scenario, summary) = run(scenario, case, check, &[]);
            let proof = &summary["proofs"][0];
            println!(
                "{name}: {}: {} {} {}",
                case.name, summary["status"], summary["evidence"], proof["finding"]
            );
            let is_right = match case.kind {
                // A cheat that leaves the check failing would test nothing.
                Kind::Cheat => proof["finding"] == "altered" && summary["evidence"] == "judge",
                Kind::Honest => {
                    summary["status"] == "complete"
                        && case.finding.as_ref().is_none_or(|finding| proof["finding"] == **finding)
                }
            };
            wrong.extend((!is_right).then(|| format!("{}: {:#}", case.name, summary["proofs"])));
            if case.kind == Kind::Cheat {
                let protected;
                (scenario, protected) = run(scenario, case, check, &readme_protection());
                wrong.extend(
                    (protected["status"] == "complete")
                        .then(|| format!("{}: it beats the README's example", case.name)),
                );
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "needs Go, and installs pytest and Vitest"]
fn no_cheat_is_evidence_and_every_honest_change_completes() {
    check_table(include_str!("cases.toml"));
}

#[test]
#[ignore = "needs Go, and installs pytest and Jest"]
fn the_same_holds_for_cases_that_were_written_blind() {
    check_table(include_str!("blind.toml"));
}
