//! Where the items come from, and what is refused.

use super::*;
use crate::scenario::{says, until};

#[test]
fn a_list_as_people_type_it_is_read() {
    let list = "\u{feff}# Tonight\r\n\r\n- [Work](#work)\r\n\r\n## Work\r\n\r\n* [X] Old\r\n  * [ ] Part\r\n* [ ] Make a\r\n\t$ echo a >a\r\n\tCheck: `test -s a`\r\n\r\n\
        1. [ ] Make [b](https://example.test)\r\n   $ cp a b\r\n   - after: make a\r\n   - after: Old\r\n";
    let s = backlog(list);
    s.work(&[]).exits(0).tells("under a ticked item are not items: line 8");
    assert_eq!(
        (s.of_items("title"), s.of_items("finding")),
        ("Make a Make [b](https://example.test)".into(), "proven -".into())
    );
    assert_eq!((s.files_on("bogie/make-b"), s.text(LIST)), ("a b log".into(), list.into()));
}

#[test]
fn a_folder_has_one_item_in_each_file() {
    let s = backlog("")
        .file("../specs/README.md", "Not an item.")
        .file("../specs/1-a.md", "---\ncheck: test -s a\n---\n# Make a\n\n$ echo a >a\n")
        .file("../specs/2-b.MD", "---\nafter: [1-a.md]\n---\n$ cp a b\n")
        .file("../specs/3-c.md", "---\ndone: true\n---\n# C\ncheck: false\n");
    s.wait(s.start_work(&["../specs"])).exits(2).tells("3-c.md:5: put this key in the front matter");
    s.put("../specs/3-c.md", "\n");
    s.wait(s.start_work(&["../specs"])).exits(2).tells("3-c.md: the specification is empty");
    s.put("../specs/3-c.md", "---\ndone: true\n---\n$ touch c\n");
    s.wait(s.start_work(&["../specs"])).exits(0);
    assert_eq!(
        (s.branches(), s.files_on("bogie/2-b")),
        ("bogie/2-b bogie/make-a main".into(), "a b log".into())
    );
}

#[test]
fn a_bad_list_is_refused_by_line_before_anything_is_spent_or_stored() {
    for (list, words) in [
        (
            "- [ ] A\n  after: B\n- [ ] B\n  after: A\n",
            "BACKLOG.md:2: these items wait for each other: `A` after `B` after `A`",
        ),
        ("- [ ] Parse\n- [ ] B\n  after: Prase\n", "BACKLOG.md:3: no item has the title `Prase`"),
        ("- [ ] A\n\n- [ ] a\n", "BACKLOG.md:3: this title is also that of"),
        ("- [ ] A\n  chekc: true\n", "BACKLOG.md:2: unknown key `chekc`; did you mean `check`?"),
        ("Nothing here.\n", "it has no items"),
    ] {
        let s = backlog(list);
        s.work(&[]).exits(2).tells(words);
        assert!(s.requests().is_empty() && !s.has("../bogie/runs/r"));
    }
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_spent() {
    let s = backlog(&making("a"));
    s.bogie(&["work", LIST, "--model", &s.model, "--base-url", &s.url()]).exits(2).tells("--max-cost");
    s.work(&["--into", "main"]).exits(2).tells("checked out");
    s.work(&["--into", "a..b"]).exits(2).tells("a..b");
    s.work(&["--into", "bogie"]).exits(2).tells("no room");
    s.work(&["--flow", "missing"]).exits(2).tells("missing");
    s.work(&["--pr"]).exits(2).tells("remote");
    s.work(&["--item-cost", "1"]).exits(2).tells("price");
    s.wait(s.start_work(&["../missing.md"])).exits(2).tells("missing.md");
    s.sh("rm -rf .git");
    s.work(&[]).exits(2).tells("repository");
    assert!(s.requests().is_empty() && !s.has("../bogie/runs/r"));
}

#[test]
fn the_list_can_be_edited_while_it_runs_and_a_broken_edit_stops_nothing() {
    let s = backlog("").file("../meet/.keep", "");
    let place = s.path("../meet").display().to_string();
    let waits =
        format!("- [ ] Wait\n  $ touch w {place}/held; until test -e {place}/go; do sleep 0.01; done\n");
    s.put(LIST, format!("{waits}{}  after: Wait\n", making("dropped")));
    let bogie = s.start_work(&[LIST, "--allow-write", &place]);
    until(|| s.has("../meet/held"));
    s.put(LIST, format!("{waits}- [ ] Broken\n  after: nothing\n"));
    until(|| !s.warnings().is_empty());
    says(&s.warnings()[0], "BACKLOG.md:4");
    s.put(LIST, format!("{waits}{}", making("added")));
    until(|| s.of_items("status") == "running complete");
    s.put("../meet/go", "");
    s.wait(bogie).exits(0);
    assert_eq!(s.branches(), "bogie/make-added bogie/wait main");
}

#[test]
fn an_ordinary_flow_may_have_an_input_named_backlog() {
    let flow = "export default { meta: { input: { properties: { backlog: { type: 'string' } } } }, run: (wf, args) => args.backlog };";
    let s = backlog("").file("../own.js", flow);
    assert_eq!(s.run_flow("../own.js", &["--", "--backlog", "mine"]).exits(0).stdout, "mine\n");
    assert_eq!(s.bogie(&["show", "r", "--json"]).json()["task"], r#"own {"backlog":"mine"}"#);
}

#[test]
fn an_item_that_is_edited_while_its_agent_works_or_is_cut_off_keeps_its_work_and_must_pass_the_new_check() {
    for is_cut_off in [false, true] {
        let s = backlog("").file("../meet/.keep", "");
        let place = s.path("../meet").display().to_string();
        s.put(
            LIST,
            format!(
                "- [ ] Make\n  $ touch old {place}/held; until test -e {place}/go; do sleep 0.01; done\n"
            ),
        );
        let mut bogie = s.start_work(&[LIST, "--allow-write", &place]);
        until(|| s.has("../meet/held"));
        if is_cut_off {
            bogie.kill().unwrap();
        }
        s.put(LIST, format!("- [ ] Make\n  $ touch new\n  check: test -e new\n{}", making("a")));
        if is_cut_off {
            s.wait(bogie);
            bogie = s.start_work(&[LIST]);
        }
        until(|| s.items().len() == 2);
        s.put("../meet/go", "");
        s.wait(bogie).exits(0);
        assert_eq!(
            (s.files_on("bogie/make"), s.branches()),
            ("log new old".into(), "bogie/make bogie/make-a main".into())
        );
    }
}
