//! The options of diagnostics and of the `lsp` tool, with a real server for Python.

use serde_json::json;

use super::on_demand;
use crate::scenario::Scenario;
use crate::server::*;

cases! {
    [rails.diagnostics]
    #[ignore = "needs a real language server; see docs/testing.md"]
    problems_per_file = 2, |set| errors_after_breaking(set, 2, 12), [10, 10] => [2, 2];
    #[ignore = "needs a real language server; see docs/testing.md"]
    problems_per_turn = 12, |set| errors_after_breaking(set, 4, 10), [10, 10, 10, 0] => [10, 2, 0, 0];
    #[ignore = "needs a real language server; see docs/testing.md"]
    edited_files = 2, |set| errors_after_breaking(set, 3, 1), [1, 1, 1] => [1, 1, 0];
    #[ignore = "needs a real language server; see docs/testing.md"]
    dependants = 2, broken_users_of_fourteen, 12 => 2;
    #[ignore = "needs a real language server; see docs/testing.md"]
    lsp_results = 2, outline,
        "1: function a\n2: function b\n3: function c" => "1: function a\n2: function b\n[1 more]";
}

/// The errors that the model is shown for each file, after it has written `files` with `errors` in each.
fn errors_after_breaking(set: &[&str], files: usize, errors: usize) -> Vec<usize> {
    let names: Vec<_> = (0..files).map(|number| format!("file{number}.py")).collect();
    let text: String = (0..errors).map(|number| format!("print(unknown_{number})\n")).collect();
    let writes = names.iter().map(|name| write(name, &text)).reduce(Reply::and);
    let s = Scenario::served_by("ty").calls(writes);
    s.run(set).exits(0);
    let note = s.notes().remove(0);
    names.iter().map(|name| note.lines().filter(|line| line.starts_with(name)).count()).collect()
}

fn broken_users_of_fourteen(set: &[&str]) -> usize {
    let s = Scenario::served_by("ty").file("lib.py", "def twice(n: int): ...\n");
    let s = s.calls([edit("lib.py", "n: int", "n: str")]);
    (0..14).for_each(|number| s.put(&format!("user{number}.py"), "from lib import twice\ntwice(2)\n"));
    s.run(set).exits(0);
    s.notes()[0].lines().filter(|line| line.starts_with("user")).count()
}

fn outline(set: &[&str]) -> String {
    let s = Scenario::served_by("ty").file("lib.py", "def a(): ...\ndef b(): ...\ndef c(): ...\n");
    s.calls([on_demand("lsp", json!({"action": "symbols", "path": "lib.py"}))]).results(set).remove(0)
}
