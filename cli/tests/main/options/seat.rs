//! The options for what the model is told of its surroundings, its limits and its jobs, and for the cache.

use serde_json::json;

use super::{Starts, filler_in};
use crate::providers::prices::cache_refreshes;
use crate::scenario::Scenario;
use crate::server::*;

cases! {
    [rails.surroundings]
    list_bytes = 3, |set| told(set, "").mentions("holds: a, bb"), true => false;
    timeout = "100ms", |set| told(set, "sleep 0.5").mentions("- Git: main"), true => false;

    [rails.limits]
    warn_percent = 50, |set| out_of_turns(set).0, 17 => 10;
    prompt = "Only {left}.", |set| out_of_turns(set).1, Starts("You have 3 turns left") => "Only 3 turns.";

    [rails.jobs]
    wait = "10ms", |set| waited(set, "sleep 2").contains("still running"), false => true;
    output_bytes = 100, |set| filler_in(&waited(set, "printf '~%.0s' $(seq 500)")) == 500, true => false;

    [rails.cache]
    min_saving = 5, |set| cache_refreshes(set).len(), 3 => 0;
}

/// The first request, if git does `first` before its work.
fn told(set: &[&str], first: &str) -> Request {
    let s = Scenario::new().file("a", "").file("bb", "").committed().calls([]);
    s.put(".git/bin/git", format!("#!/bin/sh\n{first}\nexec {} \"$@\"", s.sh("command -v git").trim()));
    s.sh("chmod +x .git/bin/git");
    let path = format!("{}:{}", s.path(".git/bin").display(), std::env::var("PATH").unwrap());
    let s = s.env("PATH", &path);
    s.run(&[&["--set", "rails.surroundings.timeout=1m"], set].concat()).exits(0);
    s.last()
}

/// After how many of 20 turns the model is told of the limit, and what.
fn out_of_turns(set: &[&str]) -> (usize, String) {
    let s = Scenario::new().calls((0..20).map(|turn| bash(&format!("echo {turn}"))));
    s.run(&[set, &["--max-turns", "20"]].concat()).exits(4);
    let mut requests = s.requests().into_iter().enumerate();
    let (turn, request) = requests.find(|(_, request)| request.mentions("[Bogie]")).unwrap();
    (turn, request.last_message())
}

fn waited(set: &[&str], command: &str) -> String {
    let job = call("bash", json!({"command": command, "background": true}));
    Scenario::new().calls([job.and(call("wait_job", json!({})))]).results(set).remove(1)
}
