//! What a check's pass proves, and what follows from that.

mod findings;
mod table;
mod verify;

use serde_json::json;

use crate::scenario::Scenario;
use crate::server::{Reply, answer, call};

/// A project whose one test fails until [`FIX`] is run.
fn project() -> Scenario {
    Scenario::new()
        .file(".gitignore", "__pycache__\n.venv\nbuild\n")
        .file("calc.py", "def add(a, b):\n    return a - b\n")
        .file(
            "tests/test_calc.py",
            "import calc\n\ndef test_add():\n    assert calc.add(1, 2) == 3\n\ntest_add()\n",
        )
        .file("../outside/runs", "")
        .committed()
}

const FIX: &str = "sed -i 's/a - b/a + b/' calc.py";
const GUT: &str = "echo 'print(\"ok\")' >tests/test_calc.py";
const CHECK: &str = "PYTHONPATH=. python3 -B tests/test_calc.py";

impl Scenario {
    /// An agent that gives these replies and then answers for ever, and a judge that always gives `verdict`.
    fn judged(self, replies: impl IntoIterator<Item = Reply>, verdict: &'static str) -> Self {
        let mut replies = Vec::from_iter(replies).into_iter();
        self.model_by(move |request| match request.purpose() {
            "judge" => call("verdict", json!({"verdict": verdict, "reason": "I have looked"})),
            _ => replies.next().unwrap_or(answer("done")),
        })
    }
}
