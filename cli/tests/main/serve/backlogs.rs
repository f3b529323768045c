//! Backlogs through the dashboard's API.

use serde_json::json;

use super::{HOSTILE, assert_inert, each};
use crate::scenario::{says, until};
use crate::work::{backlog, making};

#[test]
fn a_backlog_is_started_and_its_items_are_read_answered_and_retried() {
    let s = backlog("").configured("");
    let served = s.serve(&[]);
    let items = format!(
        "{}- [ ] Ask {HOSTILE}\n  $ touch half\n  ? Which {HOSTILE}\n  check: test -e whole\n",
        making("a")
    );
    let mut request = json!({"source": "BACKLOG.md", "items": items, "id": "r"});
    served.post("/api/backlogs", request.clone()).refused(400, "limit");
    request["settings"] = json!({"max_tokens": 1_000_000});
    served.post("/api/backlogs", request.clone()).is(201);
    let run = served.when("r", "blocked");
    assert_eq!(each(&run["items"], "status"), json!(["complete", "parked"]));
    assert_eq!([&run["origin"], &run["branch"]], [&json!(s.path("../work")), &json!(null)]);
    served.post("/api/backlogs", request).refused(409, "BACKLOG.md");
    says(&served.get("/api/runs/r/items/1/diff").is(200).body, "+++ b/a\n");
    assert_eq!(each(&served.get("/api/runs?status=attention").json(), "id"), json!(["r"]));
    for page in ["runs/r", "runs/r?tab=items&item=2", "questions", "runs?status=attention"] {
        assert_inert(&served.get(&format!("/pages/{page}")).is(200).body);
    }
    says(&s.bogie(&["show", "r", "--html"]).exits(0).stdout, "bogie/make-a");

    let revision = &run["items"][1]["revision"];
    served.post("/api/runs/r/items/2/retry", json!({"revision": revision})).is(200);
    until(|| s.requests().len() == 6);
    served.when("r", "blocked");
    served
        .post("/api/runs/r/items/2/answer", json!({"revision": revision, "text": "x"}))
        .refused(409, "changed");
    served.post("/api/runs/r/items/3/answer", json!({"text": "x"})).refused(404, "no item");
    served.post("/api/runs/r/items/2/answer", json!({"text": "$ touch whole"})).is(200);
    served.when("r", "complete");
}
