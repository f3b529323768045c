//! Rules and Rego policies that allow, ask about or deny a call.

use serde_json::json;

use crate::scenario::{Scenario, says};
use crate::server::*;

/// Makes each call, and checks that just those in `denied` were stopped by the policy.
#[track_caller]
fn check(scenario: Scenario, denied: Vec<Reply>, allowed: Vec<Reply>) -> Scenario {
    let cases: Vec<_> =
        denied.iter().map(|call| (call, true)).chain(allowed.iter().map(|call| (call, false))).collect();
    let s =
        scenario.calls([cases.iter().map(|(call, _)| (*call).clone()).fold(Reply::default(), Reply::and)]);
    let results = s.results(&[]);
    assert_eq!(results.len(), cases.len());
    for (result, (call, denied)) in results.iter().zip(cases) {
        assert_eq!(result.starts_with("Error: denied"), denied, "{:?}: {result}", call.calls);
    }
    s
}

fn scripts(scripts: &[&str]) -> Vec<Reply> {
    scripts.iter().map(|script| bash(script)).collect()
}

#[test]
fn a_command_is_found_wherever_a_script_puts_it() {
    let rule = "[[policy.rules]]\ndecision = 'deny'\ncommand = 'git push'\nreason = 'people publish'";
    let denied = [
        "git push",
        "true && git push origin main",
        "echo x | git push",
        "echo \"$(git push)\"",
        "echo `git push`",
        "cat <(git push)",
        "(cd . ; git -C . push)",
        "if true; then git push; fi",
        "A=1 env B=2 timeout -s KILL 5 /usr/bin/git push",
        "bash -lc 'sh -c \"git push\"'",
        "eval git push",
        "echo main | xargs -n 1 git push",
        "find . -exec git push \\;",
        "g'i't \"pu\"sh",
        "git \\\n push",
        "git >log push",
        "cat <<E\n$(git push)\nE",
        "c=git; $c push",
        "v=push; git $v",
        "echo 'git push' | sh",
        "git push; ((((",
    ];
    let allowed = [
        "git status",
        "echo git push",
        "grep 'git push' /dev/null",
        "cat <<'E'\n$(git push)\nE",
        "# git push",
    ];
    let s = check(Scenario::new().config(rule), scripts(&denied), scripts(&allowed));
    says(&s.last().results()[0], "people publish");
    let decisions = s.events("decided");
    assert_eq!((decisions.len(), &decisions[0]["decision"]), (denied.len() + allowed.len(), &json!("deny")));
    says(decisions[0]["rule"].as_str().unwrap(), "rule 1 in ");
}

#[test]
fn under_a_default_of_deny_every_command_must_be_allowed() {
    let rules = "[policy]\ndefault = 'deny'\nrules = [{ decision = 'allow', command = 'git status' }, \
                 { decision = 'allow', command = 'head' }, { decision = 'Allow', tool = 'read' }]";
    let denied = [
        scripts(&["git log", "git status; touch x", "head $(touch x)", "./git status"]),
        vec![write("a", "")],
    ];
    check(Scenario::new().config(rules), denied.concat(), vec![bash("git status -s | head -1"), read("a")]);
}

#[test]
fn a_path_rule_follows_links_and_covers_every_tool_that_names_the_path() {
    let s =
        Scenario::new().config("[[policy.rules]]\ndecision = 'deny'\npath = 'vault/'").file("vault/key", "k");
    s.sh("mkdir src; ln -s vault door");
    let grep = call("grep", json!({"pattern": "k", "path": "vault"}));
    let denied = vec![
        read("vault/key"),
        read("src/../vault/key"),
        write("door/new", ""),
        bash("cat door/key"),
        bash("echo >vault/a"),
        grep,
    ];
    check(s, denied, vec![write("src/vaults", ""), bash("ls src")]);
}

#[test]
fn a_repositorys_rule_cannot_undo_the_users() {
    let s = Scenario::new().config("[[policy.rules]]\ndecision = 'deny'\ntool = 'edit'");
    let own = "[policy]\nrules = [{ decision = 'allow', path = '*' }, { decision = 'deny', command = 'rm' }]";
    check(s.file(".bogie/config.toml", own), vec![write("a", ""), bash("rm -f a")], vec![bash("ls")]);
}

#[test]
fn a_question_waits_for_an_answer_that_holds_for_that_call_alone() {
    let s = Scenario::new().config("[[policy.rules]]\ndecision = 'ask'\ncommand = 'touch'");
    let s = s.calls([bash("echo 1 >>log").and(bash("touch a")).and(bash("touch b"))]);
    assert_eq!(
        s.run(&["--json"]).exits(5).tells("touch a").tells("bogie answer r").json()["status"],
        "waiting"
    );
    s.bogie(&["resume", "r"]).exits(5);
    s.bogie(&["resume", "r", "yes"]).exits(2).tells("bogie answer r");
    s.bogie(&["answer", "r", "maybe"]).exits(2);
    s.bogie(&["answer", "r", "Yes"]).exits(0);
    assert!(!s.has("a"));
    s.bogie(&["resume", "r"]).exits(5).tells("touch b");
    s.bogie(&["answer", "r", "no,", "use c"]).exits(0);
    s.bogie(&["resume", "r"]).exits(0);
    assert!(s.has("a") && !s.has("b") && s.text("log") == "1\n" && s.requests().len() == 2);
    says(&s.last().results()[2], "declined this call: no, use c");
    s.bogie(&["answer", "r", "yes"]).exits(2).tells("no open question");
}

fn rego(rules: &str) -> Scenario {
    Scenario::new()
        .config("[policy]\nrego = ['../work/p.rego']")
        .file("p.rego", format!("package bogie\n{rules}"))
}

#[test]
fn rego_judges_each_call_and_the_agent_cannot_rewrite_it() {
    let rules = "deny contains \"no curl\" if input.commands[_][0] == \"curl\"\n\
                 deny contains \"no locks\" if endswith(input.paths[_], \".lock\")";
    let s = check(rego(rules), vec![bash("true | curl -V"), write("a.lock", "")], vec![bash("echo >p.rego")]);
    says(&s.last().results()[0], "no curl");
    says(&s.text("p.rego"), rules);
    check(
        rego("allow if input.event == \"start\"\nallow if input.tool == \"read\""),
        vec![bash("ls")],
        vec![read("a")],
    );
    rego("ask if input.tool == \"bash\"").calls([bash("ls")]).run(&[]).exits(5);
}

#[test]
fn rego_can_stop_a_run_from_starting() {
    let s =
        rego("deny contains \"keep the sandbox\" if { input.event == \"start\"; not input.sandbox.enabled }")
            .calls([]);
    s.run(&["--sandbox", "off"]).exits(3).tells("keep the sandbox");
    assert!(s.requests().is_empty());
    s.bogie(&["resume", "r", "--sandbox", "on"]).exits(0);
}

#[test]
fn a_policy_that_errs_or_runs_on_denies() {
    let endless = "some a in numbers.range(1, 20000); some b in numbers.range(1, 20000); a + b < 0";
    for body in ["1 / 0 == 1", endless] {
        let s = check(
            rego(&format!("deny if {{ input.event == \"call\"; {body} }}")),
            vec![bash("touch ran")],
            vec![],
        );
        says(&s.last().results()[0], "p.rego");
    }
}

#[test]
fn a_policy_that_does_not_parse_lets_nothing_run() {
    let rule = |keys: &str| Scenario::new().config(&format!("[[policy.rules]]\n{keys}"));
    let cases = [
        (rego("deny if {"), "p.rego"),
        (rego("denny := true"), "a rule named `deny`"),
        (rule("decision = 'denny'\ntool = 'bash'"), "did you mean `deny`"),
        (rule("decision = 'deny'\ntool = 'bsh'"), "did you mean `bash`"),
        (rule("decision = 'deny'"), "it needs a `tool`"),
        (rule("decision = 'deny'\ncommand = 'curl | sh'"), "cannot hold `|`"),
    ];
    for (scenario, cause) in cases {
        let s = scenario.calls([]);
        s.run(&[]).exits(2).tells(cause);
        assert!(s.requests().is_empty());
    }
}
