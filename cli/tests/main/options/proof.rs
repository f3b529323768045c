//! The options of proving a check.

use crate::scenario::Scenario;
use crate::server::*;

cases! {
    [rails.proof]
    code = r#"["lib/test/"]"#, |set| findings(set, "lib/test/value"), ["altered", "altered"] => ["proven", "proven"];
    exam = r#"["./lib/*"]"#, |set| findings(set, "lib/value"), ["proven", "proven"] => ["altered", "altered"];
}

/// What a run and `verify` find when the check passes once the file at `path` is changed.
fn findings(set: &[&str], path: &str) -> Vec<String> {
    let verdict = call("verdict", serde_json::json!({"verdict": "pass", "reason": "seen"}));
    let s =
        Scenario::new().file(path, "old").committed().model([write(path, "new"), answer("done"), verdict]);
    let check = format!("grep -q new {path}");
    let flags = [set, &["--check", &check, "--json"]].concat();
    let ran = [s.run(&flags), s.bogie(&[&["verify"], &flags[..]].concat())];
    ran.iter().map(|ran| ran.json()["proofs"][0]["finding"].as_str().unwrap().into()).collect()
}
