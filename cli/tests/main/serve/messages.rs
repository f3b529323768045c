//! Messages that the agent has not taken yet.

use serde_json::json;

use super::{HOLD, HOSTILE, assert_inert, each, obedient};
use crate::scenario::until;

#[test]
fn a_queued_message_is_shown_and_can_be_withdrawn_until_the_agent_takes_it() {
    let s = obedient("").file(".env", "DB_PASSWORD=k9Xw2mQ7vLp4Zr8T\n");
    let (served, run) = (s.serve(&[]), s.spawn(&["run", &format!("$ {HOLD}"), "--id", "r"]));
    until(|| s.has("held"));
    s.bogie(&["tell", "r", &format!("a mistake {HOSTILE} k9Xw2mQ7vLp4Zr8T")]).exits(0);
    served.post("/api/runs/r/tell", json!({"message": "kept", "after": true})).is(200);
    let queued = served.get("/api/runs/r/messages").json();
    assert_eq!((each(&queued, "after"), &queued[1]["message"]), (json!([false, true]), &json!("kept")));
    let page = served.get("/pages/runs/r").body;
    assert_inert(&page);
    assert!(!page.contains("k9Xw") && !queued.to_string().contains("k9Xw"));

    let withdraw = |id: &str| served.send(&format!("DELETE /api/runs/r/messages/{id}"), "");
    let [mistake, kept] = [0, 1].map(|index| queued[index]["id"].as_str().unwrap());
    withdraw(mistake).is(200);
    withdraw(mistake).refused(409, "not queued");
    withdraw("..%2Fjournal.jsonl").refused(409, "not queued");
    s.put("go", "");
    s.wait(run).exits(0);
    withdraw(kept).refused(409, "the agent has taken it");
    assert!(s.last().prompt() == "kept" && !s.last().mentions("a mistake"));
}

#[test]
fn a_message_that_a_stop_left_queued_can_be_withdrawn_before_the_resume() {
    let s = obedient("");
    let (served, run) = (s.serve(&[]), s.spawn(&["run", &format!("$ {HOLD}"), "--id", "r"]));
    until(|| s.has("held"));
    s.bogie(&["tell", "r", "a mistake"]).exits(0);
    s.bogie(&["stop", "r"]).exits(0);
    s.wait(run).exits(130);
    let queued = served.get("/api/runs/r/messages").json();
    served.send(&format!("DELETE /api/runs/r/messages/{}", queued[0]["id"].as_str().unwrap()), "").is(200);
    s.bogie(&["resume", "r", "go on"]).exits(0);
    assert!(!s.last().mentions("a mistake"));
}
