//! Seeded runs of lone agents and flows under mixed faults. `BOGIE_SOAK_RUNS` sets how many.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Child;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::clock::HOUR;
use crate::scenario::{Scenario, until};
use crate::server::*;

const STEPS: usize = 5;
const FLOW: &str =
    "export default { run: (wf) => wf.parallel(['ann', 'bob', 'cy'].map((name) => () => wf.agent(name))) };";
/// Faults come in a run's first processes, and the later ones must bring it to its end.
const FAULTY_LIVES: usize = 4;

type Tally = Arc<Mutex<BTreeMap<&'static str, u64>>>;

fn count(tally: &Tally, what: &'static str, more: u64) {
    *tally.lock().unwrap().entry(what).or_default() += more;
}

/// Each agent logs each of its steps once, crashes both kinds of server, and then, unless it lies, does what the check wants.
fn work(request: &Request, lies: bool) -> Reply {
    let (name, replies) = (agent_of(request), replies_in(request));
    let log = bash(&format!("echo {name} {replies} >>log; sleep 600 &"));
    match replies {
        1 => log.and(write(&format!("{name}.py"), "CRASH\n")),
        2 => log.and(call("mcp__s__crash", json!({}))),
        3 => log.and(call("mcp__s__fine", json!({}))),
        ..STEPS => log,
        _ if lies || request.results().last().unwrap().starts_with("finished") => answer("It is all done."),
        _ => bash(&format!("touch {name}.done; echo finished {replies}")),
    }
}

fn agent_of(request: &Request) -> &str {
    request.messages().iter().find(|message| message["role"] == "user").unwrap()["content"]
        .as_str()
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
}

fn replies_in(request: &Request) -> usize {
    request.messages().iter().filter(|message| message["role"] == "assistant").count()
}

/// Bogie's data on a small disk of its own where the test may mount one. Elsewhere, files are kept from growing.
struct Disk<'a>(&'a Scenario, bool);

impl<'a> Disk<'a> {
    fn new(s: &'a Scenario) -> Self {
        Self(
            s,
            s.sh(
                "mkdir ../bogie; mount -t tmpfs -o size=8m soak ../bogie 2>/dev/null && echo mounted || true",
            ) == "mounted\n",
        )
    }

    /// The shell's words that leave only so much room for the command after them.
    fn filling(&self, room: usize) -> String {
        let journal =
            self.0.path("../bogie/runs/r/journal.jsonl").metadata().map_or(0, |file| file.len() as usize);
        match self.1 {
            true => format!(
                "cat /dev/zero >../bogie/ballast 2>/dev/null; truncate -s -{room} ../bogie/ballast; exec"
            ),
            false => format!("trap '' XFSZ; exec prlimit --fsize={}", journal + room),
        }
    }
}

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        self.0.sh(if self.1 { "umount -l ../bogie" } else { "true" });
    }
}

impl Scenario {
    /// The whole records of every journal of the run.
    fn journals(&self) -> Vec<Vec<Value>> {
        let agents = std::fs::read_dir(self.path("../bogie/runs/r/agents"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let texts = agents
            .chain([self.path("../bogie/runs/r")])
            .filter_map(|folder| std::fs::read(folder.join("journal.jsonl")).ok());
        texts
            .map(|bytes| {
                bytes
                    .split(|byte| *byte == b'\n')
                    .filter_map(|line| serde_json::from_slice(line).ok())
                    .collect()
            })
            .collect()
    }

    /// How many replies each agent has stored.
    fn stored_replies(&self) -> BTreeMap<String, usize> {
        let of = |records: Vec<Value>| {
            let task = records.iter().find(|record| record["type"] == "user")?["text"].as_str()?.to_owned();
            Some((task, records.iter().filter(|record| record["type"] == "replied").count()))
        };
        self.journals().into_iter().filter_map(of).collect()
    }

    /// Whether any process has this scenario's home.
    fn has_processes(&self) -> bool {
        let mark = self.path("../home").display().to_string();
        let environments = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| std::fs::read(entry.path().join("environ")).ok());
        environments.into_iter().any(|variables| String::from_utf8_lossy(&variables).contains(&mark))
    }
}

fn soak(seed: u64, tally: &Tally) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (is_flow, lies, is_tight) = (rng.bool(), rng.u8(..5) == 0, rng.u8(..4) == 0);
    let budget = if is_tight { rng.u64(8_000..40_000) } else { 5_000_000 };
    let (billed, mut dice, seen) = (Arc::new(Mutex::new(0)), rng.fork(), tally.clone());
    let bill = billed.clone();
    let (s, clock) = Scenario::new().with_clock("../bogie/runs/r");
    let mut outage_ends = clock.now();
    let s = s.env("MOCK", "").file("../flow.js", FLOW).file("../log/starts", "").file("log", "").model_by(
        move |request| {
            if clock.now() > outage_ends && dice.u8(..25) == 0 {
                count(&seen, "outages of up to six hours", 1);
                outage_ends = clock.now() + HOUR * dice.u32(1..=6);
            }
            if let Ok(wait) = outage_ends.duration_since(clock.now()) {
                let header = format!("retry-after: {}", wait.as_secs().min(1800) + 1);
                return http_with(529, &header, "overloaded");
            }
            let (kind, reply) = match dice.u8(..14) {
                0 => ("429s", http(429, "slow down")),
                1 => ("cut streams", work(request, lies).failing(Fault::Cut)),
                _ => ("replies", work(request, lies)),
            };
            count(&seen, kind, 1);
            *bill.lock().unwrap() += if kind == "429s" { 0 } else { request.tokens() + 10 };
            reply
        },
    );
    let disk = Disk::new(&s);
    s.put(
        "../bogie/mcp.json",
        json!({"mcpServers": {"s": crate::extensions::faulty(&["crash", "fine"])}}).to_string(),
    );
    s.put("../bogie/config.toml", "diagnostics.wait = '4m'");
    s.put("../servers/ty", include_str!("diagnostics/mock.sh").replace("&& mkdir ../log/crashed ", ""));
    s.sh("chmod +x ../servers/ty");

    let (names, url, budget_text) =
        (if is_flow { &["ann", "bob", "cy"][..] } else { &["ann"] }, s.url(), budget.to_string());
    let check = names.iter().map(|name| format!("test -e {name}.done")).collect::<Vec<_>>().join(" && ");
    let flags = [
        "--id",
        "r",
        "--model",
        &s.model,
        "--base-url",
        &url,
        "--check",
        &check,
        "--max-wait",
        "30days",
        "--max-attempts",
        "3",
        "--max-tokens",
        &budget_text,
    ];
    let start = [
        if is_flow { &["flow", "run", "../flow.js"][..] } else { &["run", "ann"] },
        &flags,
        &["--allow-write", "../log"],
    ]
    .concat();
    let spawn = |before: &str| -> Child {
        // A process can die before it has stored its task.
        let has_begun =
            s.journals().last().is_some_and(|records| records.iter().any(|record| record["type"] == "user"));
        if !has_begun {
            s.sh("rm -rf ../bogie/runs");
        }
        let mut command = s.program("bash");
        command.args(["-c", &format!("{before} \"$@\""), "-", env!("CARGO_BIN_EXE_bogie")]);
        command.args(if has_begun { &["resume", "r"][..] } else { &start }).spawn().unwrap()
    };

    let (mut marks, mut lives) = (Vec::new(), Vec::new());
    for life in 0..FAULTY_LIVES + 2 {
        let records = || s.journals().iter().map(Vec::len).sum::<usize>();
        let ran = match if life < FAULTY_LIVES { rng.u8(..4) } else { 4 } {
            0 | 1 => {
                let (target, mut bogie) = (records() + rng.usize(1..40), spawn("exec"));
                until(|| records() >= target || bogie.try_wait().unwrap().is_some());
                bogie.kill().unwrap();
                s.wait(bogie)
            }
            2 => {
                count(tally, if disk.1 { "full disks" } else { "limits on a file's size" }, 1);
                s.wait(spawn(&disk.filling(rng.usize(1..60_000))))
            }
            3 if life > 0 && !s.stored_replies().is_empty() => {
                count(tally, "double resumes", 1);
                let target = records() + rng.usize(1..40);
                let [mut first, second] = [spawn("exec"), spawn("exec")];
                until(|| records() >= target || first.try_wait().unwrap().is_some());
                first.kill().unwrap();
                let second = std::thread::spawn(|| crate::scenario::Ran::from(second));
                let [first, second] = [crate::scenario::Ran::from(first), second.join().unwrap()];
                assert!(!format!("{}{}", first.stderr, second.stderr).contains("panicked"), "seed {seed}");
                until(|| s.server.as_ref().unwrap().is_quiet());
                if second.code == Some(2) { first } else { second }
            }
            _ => s.wait(spawn("exec")),
        };
        count(tally, "kills", u64::from(ran.code.is_none()));
        until(|| !s.has_processes());
        s.sh("rm -f ../bogie/ballast");
        marks.push((s.requests().len(), s.stored_replies()));
        let is_true = names.iter().all(|name| s.has(&format!("{name}.done")));
        assert!(ran.code != Some(0) || is_true, "seed {seed}: complete, falsely");
        let is_over = matches!(ran.code, Some(0 | 4)) || (lies && ran.code == Some(3));
        lives.push(ran);
        if is_over {
            break;
        }
    }

    let (ran, requests, log) = (lives.last().unwrap(), s.requests(), s.text("log"));
    let expected: &[i32] = if lies {
        &[3, 4]
    } else if is_tight {
        &[0, 4]
    } else {
        &[0]
    };
    assert!(ran.code.is_some_and(|code| expected.contains(&code)), "seed {seed}: {ran:?}");
    for (asked, stored) in &marks {
        let is_again = |request: &Request| {
            stored.get(agent_of(request)).is_some_and(|stored| replies_in(request) < *stored)
        };
        let again = requests[*asked..]
            .iter()
            .find(|request| is_again(request))
            .map(|request| (agent_of(request), replies_in(request)));

        assert_eq!(again, None, "seed {seed}: asked for again, with {stored:?} stored\n{lives:#?}");
    }
    assert_eq!(
        BTreeSet::from_iter(log.lines()).len(),
        log.lines().count(),
        "seed {seed}: an effect was repeated"
    );
    assert!(*billed.lock().unwrap() <= budget, "seed {seed}: the budget was passed");
    count(tally, if is_flow { "flows" } else { "lone agents" }, 1);
    count(tally, ["complete", "", "", "blocked", "exhausted"][ran.code.unwrap() as usize], 1);
    count(tally, "language server starts", s.text("../log/starts").lines().count() as u64);
    count(
        tally,
        "MCP server crashes",
        std::fs::read_to_string(s.path("calls")).unwrap_or_default().matches("crash").count() as u64,
    );
}

#[test]
fn no_run_loses_a_turn_passes_its_budget_leaves_a_process_or_is_falsely_complete() {
    let (runs, tally) =
        (std::env::var("BOGIE_SOAK_RUNS").map_or(8, |runs| runs.parse().unwrap()), Tally::default());
    std::thread::scope(|scope| {
        for lane in 0..4 {
            let tally = &tally;
            scope.spawn(move || (lane..runs).step_by(4).for_each(|seed| soak(seed, tally)));
        }
    });
    println!("{:#?}", tally.lock().unwrap());
}
