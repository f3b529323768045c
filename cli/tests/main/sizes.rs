//! Each stated limit on input, with ten times the usual size and then with too much. With `--nocapture` it prints
//! what each took.

use serde_json::json;

use crate::scenario::{Ran, Scenario, says};
use crate::server::*;

/// Seconds of CPU, and bytes of data. A script's parser reserves a stack of 1 GiB, of which it uses little.
const CAPS: [&str; 2] = ["--cpu=60", "--data=1600000000"];

/// A file that the command reads, made for a size.
type Make = fn(usize) -> String;

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

fn capped(s: &Scenario, name: &str, size: usize, command: &str) -> Ran {
    let mut time = s.program("time");
    time.args(["-o", "../time", "-f", "%e s, %M KiB", "prlimit"]).args(CAPS).arg(env!("CARGO_BIN_EXE_bogie"));
    let ran = s.wait(time.args(command.split(' ')).spawn().unwrap());
    println!("{name}, {size}: exit {}, {}", ran.code.unwrap(), s.text("../time").lines().last().unwrap());
    ran
}

#[test]
fn files_work_at_ten_times_the_usual_size_and_are_refused_past_their_limit() {
    const RUN: &str = "run task --model script/../model.json";
    let cases: [(&str, &str, Make, [usize; 2], &str); 11] = [
        (
            "../bogie/config.toml",
            RUN,
            |n| lines(n, |at| format!("[[policy.rules]]\ndecision = 'deny'\ncommand = 'c{at}'\n")),
            [500, 200_000],
            "8 MiB",
        ),
        (
            "../bogie/config.toml",
            RUN,
            |n| format!("goal = {}{}", "[".repeat(n), "]".repeat(n)).repeat(n / 100_000),
            [1, 100_000],
            "config.toml",
        ),
        ("../bogie/roles/coder.md", RUN, |n| "Be careful.\n".repeat(n), [2_000, 800_000], "8 MiB"),
        (
            "../bogie/roles/coder.md",
            RUN,
            |n| format!("---\ntools: {}read{}\n---\n", "[".repeat(n), "]".repeat(n)),
            [1, 100_000],
            "coder.md",
        ),
        (
            "task",
            "run --task-file task --model script/../model.json",
            |n| "Do this too.\n".repeat(n),
            [2_000, 100_000],
            "window",
        ),
        (
            "g.yaml",
            "flow check g.yaml",
            |n| format!("nodes:\n{}", lines(n, |at| format!("  n{at}: {{ agent: go }}\n"))),
            [200, 501],
            "500",
        ),
        (
            "g.yaml",
            "flow check g.yaml",
            |n| {
                format!(
                    "nodes: {}{{ a: {{ agent: go }} }}{}",
                    lines(n, |at| format!("{{ l{at}: {{ max: 2, loop: ")),
                    " } }".repeat(n)
                )
            },
            [4, 5],
            "4",
        ),
        (
            "f.js",
            "flow check f.js",
            |n| format!("export default {{ run() {{ {} }} }};", "void 0;\n".repeat(n)),
            [5_000, 40_000],
            "256 KiB",
        ),
        (
            "f.js",
            "flow check f.js",
            |n| format!("export default {{ run: () => {}1{} }};", "[".repeat(n), "]".repeat(n)),
            [100, 100_000],
            "f.js",
        ),
        (
            "lessons",
            "reflections import lessons",
            |n| {
                lines(n, |at| {
                    format!(
                        "{}\n",
                        json!({"format": 1, "scope": "global", "when": format!("case{at}"), "advice": format!("use way{at}")})
                    )
                })
            },
            [2_000, 200_000],
            "8 MiB",
        ),
        (
            "../bogie/mcp.json",
            RUN,
            |n| {
                json!({"mcpServers": serde_json::Value::from_iter((0..n).map(|at| (format!("s{at}"), json!({"command": "cat"}))))}).to_string()
            },
            [50, 65],
            "64 servers",
        ),
    ];
    for (file, command, make, [large, excess], refusal) in cases {
        let s = Scenario::new().file("../model.json", r#"[{"text": "done"}]"#);
        s.put(file, make(large));
        capped(&s, file, large, command).exits(0);
        s.put(file, make(excess));
        capped(&s, file, excess, command).exits(2).tells(refusal);
    }
}

#[test]
fn a_suite_works_at_ten_times_the_usual_size_and_is_refused_past_its_limit() {
    const COMMAND: &str = "bench run suite --out ../out --agent none --no-grade --dry-run";
    let record = |at| json!({"instance_id": format!("i{at}"), "repo": "o/r", "base_commit": "0".repeat(40), "problem_statement": "word ".repeat(300), "FAIL_TO_PASS": [], "PASS_TO_PASS": []});
    let s = Scenario::new().file("suite", lines(5_000, |at| format!("{}\n", record(at))));
    capped(&s, "suite", 5_000, COMMAND).exits(0);
    s.sh("truncate -s 2G suite");
    capped(&s, "suite", 2 << 30, COMMAND).exits(2).tells("1 GiB");
}

#[test]
fn what_a_model_or_a_command_sends_past_a_limit_is_cut_or_refused_and_the_run_goes_on() {
    let cases = [
        (bash("head -c 200000000 /dev/zero | tr '\\0' x"), "bytes cut; the first 16 MiB are"),
        (bash(&"x".repeat(130 << 10)), "under 128 KiB"),
        (edit("large", "a", "b"), "larger than 32 MiB"),
        (raw_call("bash", &format!("{{\"command\": {}}}", "[".repeat(5_000))), "recursion limit"),
    ];
    let s = Scenario::new().calls(cases.iter().map(|(reply, _)| reply.clone()));
    s.sh("truncate -s 33M large");
    capped(
        &s,
        "calls",
        cases.len(),
        &format!("run task --model compatible/m --base-url {} --context-window 1000000", s.url()),
    )
    .exits(0);
    cases.iter().zip(s.last().results()).for_each(|((_, words), result)| says(&result, words));
}
