//! A seeded night with every kind of trouble. `BOGIE_NIGHT_ITEMS` sets its length, and `BOGIE_NIGHT_SEED` its seed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use super::*;
use crate::scenario::until;

/// No two files of `ids` may hold the same word, so two changes can pass alone and fail together.
const CHECK: &str = "test -z \"$(cat ids/* | sort | uniq -d)\"";
const TOKENS_AN_ITEM: u64 = 40_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Plain,
    Conflict,
    /// It deletes what an earlier item made.
    Regression,
    /// It takes the same id as the other items of its kind.
    Clash,
    Stuck,
    Question,
}

fn item(number: usize, kind: Kind, earlier: usize) -> String {
    let (make, own) = (format!("echo {number} >files/{number}"), format!("test -s files/{number}"));
    let lines = match kind {
        Kind::Plain => format!("$ {make}\n  check: {own}"),
        Kind::Conflict => {
            format!("$ echo {number} >>log\n  mend $ {KEEP_BOTH} log\n  check: grep -qx {number} log")
        }
        Kind::Regression => format!(
            "$ {make}; rm files/{earlier}\n  mend $ echo {earlier} >files/{earlier}\n  check: {own}\n  after: Item {earlier}"
        ),
        Kind::Clash => format!(
            "$ {make}; echo same >ids/{number}\n  $ {CHECK} || echo {number} >ids/{number}\n  mend $ echo {number} >ids/{number}\n  check: {own}"
        ),
        Kind::Stuck => format!("$ {make}\n  check: test -e never"),
        Kind::Question => format!("$ {make}\n  ? What now?\n  check: {own}"),
    };
    format!("- [ ] Item {number}\n  {lines}\n")
}

/// As `obey`, but a command that a kill has cut off is given again.
fn obey_through_kills(request: &Request) -> Reply {
    let is_cut_off = |message: &Value| {
        message["content"].as_str().is_some_and(|text| text.starts_with("Error: interrupted, outcome"))
    };
    let mut request = request.clone();
    let messages = request.body["messages"].as_array_mut().unwrap();
    while let Some(result) = messages.iter().position(is_cut_off) {
        messages.drain(result - 1..=result);
    }
    obey(&request)
}

#[derive(Default)]
struct Provider {
    billed: u64,
    /// How many more requests are refused.
    outage: usize,
    refused: usize,
    /// How often each whole request was answered.
    answered: BTreeMap<String, usize>,
}

#[test]
fn a_night_lands_only_what_passes_loses_nothing_and_keeps_its_budget() {
    let setting =
        |name: &str, default: usize| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (count, seed) = (setting("BOGIE_NIGHT_ITEMS", 24), setting("BOGIE_NIGHT_SEED", 1));
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    let troubles = [
        Kind::Conflict,
        Kind::Regression,
        Kind::Clash,
        Kind::Conflict,
        Kind::Clash,
        Kind::Stuck,
        Kind::Question,
    ];
    let mut kinds = Vec::from_iter(troubles.into_iter().chain([Kind::Plain; 5]).cycle().take(count));
    rng.shuffle(&mut kinds);
    kinds[0] = Kind::Plain;
    let mut list = String::new();
    for (number, kind) in kinds.iter().enumerate() {
        let plain = Vec::from_iter((0..number).filter(|earlier| kinds[*earlier] == Kind::Plain));
        list += &item(number, *kind, rng.choice(plain).unwrap_or_default());
    }

    let provider = Arc::new(Mutex::new(Provider::default()));
    let shared = provider.clone();
    let s = Scenario::new().file("log", "").file("files/.keep", "").file("ids/first", "first\n").committed();
    let s = s.file(LIST, &list).config("models.'compatible/m'.max_output = 1000").model_by(move |request| {
        let mut provider = shared.lock().unwrap();
        if provider.outage > 0 {
            provider.outage -= 1;
            provider.refused += 1;
            return http_with(529, "retry-after-ms: 30", "overloaded");
        }
        provider.billed += request.tokens() + 10;
        *provider.answered.entry(request.body.to_string()).or_default() += 1;
        obey_through_kills(request)
    });
    let budget = TOKENS_AN_ITEM * count as u64;
    let limit = budget.to_string();
    let flags = [LIST, "--into", "night", "--check", CHECK, "--max-tokens", &limit, "--max-attempts", "2"];

    let records = || s.path("../bogie/runs/r/journal.jsonl").metadata().map_or(0, |file| file.len() as usize);
    let (mut kills, mut finished, mut tips) = (0, BTreeMap::new(), Vec::new());
    let ran = loop {
        let (target, mut bogie) = (records() + rng.usize(5_000..3_000 * count), s.start_work(&flags));
        if kills == 1 {
            provider.lock().unwrap().outage = 60;
        }
        let stderr = bogie.stderr.take().unwrap();
        let said = std::thread::spawn(|| std::io::read_to_string(stderr).unwrap());
        until(|| records() >= target || bogie.try_wait().unwrap().is_some());
        bogie.kill().unwrap();
        let ran = Ran { stderr: said.join().unwrap(), ..s.wait(bogie) };
        let complete = s.items().into_iter().filter(|item| item["status"] == "complete");
        let complete =
            BTreeMap::from_iter(complete.map(|item| (item["title"].to_string(), item["commit"].clone())));
        assert!(
            finished.iter().all(|(title, commit)| complete.get(title) == Some(commit)),
            "a finished item was lost"
        );
        finished = complete;
        tips.push(s.sh("git rev-parse -q --verify night || git rev-parse main").trim().to_owned());
        if ran.code.is_some() {
            break ran;
        }
        kills += 1;
    };
    ran.exits(3);

    let items = s.items();
    for (item, kind) in items.iter().zip(&kinds) {
        let expected = if [Kind::Stuck, Kind::Question].contains(kind) { "parked" } else { "complete" };
        let told = || {
            let is_its = |request: &Request| task(request).lines().next() == item["title"].as_str();
            s.requests().into_iter().rfind(is_its).map(|request| request.results().join("\n"))
        };
        assert_eq!(item["status"], expected, "{kind:?}: {item}\nIts commands gave: {:?}", told());
    }
    // Every commit passes the run's check, and those of the items in it and before it.
    let checks = Vec::from_iter(list.lines().filter_map(|line| line.strip_prefix("  check: ")));
    let (mut script, mut due) = ("git clone -q . ../replay; cd ../replay\n".to_owned(), vec![CHECK]);
    let commits = s.sh("git rev-list --reverse main..night");
    for commit in commits.lines() {
        let landed = items
            .iter()
            .zip(&checks)
            .filter(|(item, _)| item["commit"] == commit && item["status"] == "complete");
        let before = due.len();
        due.extend(landed.map(|(_, check)| *check));
        assert!(due.len() > before, "{commit} is no item's");
        script += &format!("git checkout -q {commit}\n{}\n", due.join("\n"));
    }
    assert_eq!(due.len() - 1, finished.len());
    script.extend(tips.iter().map(|tip| format!("git merge-base --is-ancestor {tip} HEAD\n")));
    s.put("../replay.sh", script + "! grep -q '^<<<' log");
    s.sh("bash -e ../replay.sh; git fsck --strict --no-dangling");
    let parked = BTreeSet::from_iter(
        items.iter().filter(|item| item["status"] == "parked").map(|item| item["branch"].as_str().unwrap()),
    );
    // A kill while a branch is moved or deleted can leave one that Bogie no longer knows for its own.
    let branches = s.branches();
    let others =
        branches.split(' ').filter(|name| !parked.contains(name) && !["main", "night"].contains(name));
    assert!(
        others.count() <= kills && parked.iter().all(|name| name.starts_with("bogie-failed/")),
        "{branches}"
    );

    let provider = provider.lock().unwrap();
    // Only a request that was under way at a kill is made again.
    let repeated: usize = provider.answered.values().map(|times| times - 1).sum();
    assert!(
        provider.billed <= budget && repeated <= 4 * kills && kills > 1 && provider.refused == 60,
        "{kills} kills, {repeated} repeated"
    );
    let requests = s.requests();
    let sent_back = |words: &str| {
        let first = requests.iter().filter(|request| request.turn() == 0 && request.prompt().contains(words));
        BTreeSet::from_iter(first.map(|request| request.body.to_string())).len()
    };
    let (conflicts, regressions) = (sent_back("conflicts with it"), sent_back("your change fails"));
    assert!(regressions > 0);
    println!(
        "{} of {count} items landed in {} commits; {conflicts} conflicts and {regressions} regressions went back; {kills} kills, \
         after which {repeated} of {} requests were made again; {} of {budget} tokens",
        finished.len(),
        commits.lines().count(),
        provider.answered.len(),
        provider.billed
    );
}
