//! Edits keep every byte that they were not asked to change.

use serde_json::json;

use crate::scenario::{Scenario, says};
use crate::server::*;

fn patcher() -> Scenario {
    Scenario::new().config("[models.\"compatible/m\"]\napply_patch = true")
}

/// Makes the change once with `edit` and once with `apply_patch`, to a file of mode 751.
#[track_caller]
fn check(before: &[u8], old: &str, new: &str, hunk: &str, after: &[u8]) {
    let both = [
        (Scenario::new(), edit("f", old, new)),
        (patcher(), patch(&format!("*** Update File: f\n@@\n{hunk}"))),
    ];
    for (scenario, change) in both {
        let s = scenario.file("f", before).calls([change]);
        s.sh("chmod 751 f");
        let results = s.results(&[]);
        let found = std::fs::read(s.path("f")).unwrap();
        assert_eq!(found.escape_ascii().to_string(), after.escape_ascii().to_string(), "{results:?}");
        assert_eq!(s.sh("stat -c %a f; ls -A"), "751\nf\n");
    }
}

#[test]
fn line_endings_are_the_files_own() {
    check(b"a\r\nb\r\nc\n", "a\nb", "a\nx\ny", " a\n-b\n+x\n+y", b"a\r\nx\r\ny\r\nc\n");
    check(b"a\nb", "b", "c\nd", "-b\n+c\n+d", b"a\nc\nd");
}

#[test]
fn a_byte_order_mark_stays() {
    check(b"\xef\xbb\xbfa\nb\n", "a\n", "z\n", "-a\n+z", b"\xef\xbb\xbfz\nb\n");
}

#[test]
fn tabs_stay_when_the_model_types_spaces() {
    let (old, new) = ("    if x {\n        a()", "    if x {\n        b()\n        c()");
    let hunk = "     if x {\n-        a()\n+        b()\n+        c()";
    check(b"\tif x {\n\t\ta()\n\t}\n", old, new, hunk, b"\tif x {\n\t\tb()\n\t\tc()\n\t}\n");
}

#[test]
fn bytes_that_are_not_utf8_stay() {
    check(b"a\n\x99\n", "a", "b", "-a\n+b", b"b\n\x99\n");
}

#[test]
fn new_text_is_taken_literally() {
    let text = r"$& $1 $$ &params &amp; <s> \n \1";
    check(b"a\n", "a", text, &format!("-a\n+{text}"), format!("{text}\n").as_bytes());
}

#[test]
fn a_failed_edit_changes_nothing_and_says_what_is_there() {
    let source = "x = 1\nx = 1\n\ndef total(items):\n    return sum(items)\n";
    let all = call("edit", json!({"path": "b", "old_string": "x", "new_string": "y", "replace_all": true}));
    let calls = [
        edit("a", "def total(item):\n    return sum(items)", ""),
        edit("a", "x = 1", ""),
        edit("c", "x", ""),
        all,
    ];
    let s = Scenario::new().file("a", source).file("b", "x x\nx").calls(calls);
    let results = s.results(&[]);
    says(&results[0], "4\tdef total(items):");
    says(&results[1], "at lines 1, 2");
    says(&results[2], "cannot read c");
    assert_eq!([s.text("a"), s.text("b")], [source, "y y\ny"]);
}

#[test]
fn a_write_makes_folders_and_goes_through_a_link() {
    let s =
        Scenario::new().file("real", "old").calls([write("new/deep/f", "text").and(write("link", "new"))]);
    s.sh("ln -s real link");
    s.run(&[]).exits(0);
    assert_eq!([s.text("new/deep/f"), s.text("real")], ["text", "new"]);
    assert!(s.path("link").is_symlink());
}

#[test]
fn a_patch_is_applied_whole_or_not_at_all() {
    let good = "*** Add File: d/new\n+n\n*** Delete File: gone\n*** Update File: a\n*** Move to: e/b\n@@ fn two\n-x\n+y";
    let bad = format!("{good}\n*** Update File: other\n@@\n-missing\n+z");
    let s = patcher().file("a", "fn one\nx\nfn two\nx\n").file("gone", "").file("other", "o\n");
    let s = s.calls([
        patch(&bad),
        bash("ls"),
        patch(good),
        call("apply_patch", json!({"input": "--- a\n+++ b"})),
    ]);
    let results = s.results(&[]);
    says(&results[0], "nothing was changed");
    assert_eq!(results[1], "a\ngone\nother");
    says(&results[3], "*** Begin Patch");
    assert_eq!(
        [s.text("d/new"), s.text("e/b"), s.sh("ls")],
        ["n\n", "fn one\nx\nfn two\ny\n", "d\ne\nother\n"]
    );
}
