//! Flags, configuration files, trust, and the refusal of bad ones.

use crate::scenario::{Scenario, says};
use crate::server::*;

#[track_caller]
fn refused(scenario: Scenario, flags: &[&str], cause: &str) {
    let s = scenario.calls([]);
    assert_eq!(s.run(flags).exits(2).tells(cause).stdout, "");
    assert!(s.requests().is_empty() && !s.has("../bogie/runs/r"), "{cause}");
}

#[test]
fn a_wrong_flag_is_refused_before_anything_is_spent() {
    let cases: [(&[&str], &str); 12] = [
        (&["--role", "codr"], "did you mean `coder`"),
        (&["--with", "serch"], "did you mean `search`"),
        (&["--without", "read"], "`edit`"),
        (&["--without", "sandbox"], "--sandbox off"),
        (&["--with", "plan", "--without", "plan"], "both"),
        (&["--effort", "hihg"], "did you mean `high`"),
        (&["--max-turns", "0"], "more than 0"),
        (&["--max-cost", "-1"], "--max-cost"),
        (&["--max-cost", "NaN"], "--max-cost"),
        (&["--timeout", "soon"], "--timeout"),
        (&["-C", "nowhere"], "no such folder"),
        (&["--allow-host", "a b"], "a b"),
    ];
    says(&Scenario::new().calls([]).run(&["--json", "--events"]).exits(2).stdout, "--events");
    cases.iter().for_each(|(flags, cause)| refused(Scenario::new(), flags, cause));
    refused(Scenario::new().named("antropic/x"), &[], "did you mean `anthropic`");
    refused(Scenario::new().named("gpt"), &[], "PROVIDER/NAME");
}

#[test]
fn a_wrong_file_is_refused_with_its_line() {
    let cases = [
        (
            ".bogie/config.toml",
            "\nmax_token = 5",
            "config.toml:2: unknown key `max_token`; did you mean `max_tokens`",
        ),
        (".bogie/config.toml", "max_turns = 'many'", "config.toml:1: "),
        ("../bogie/config.toml", "[sandbox]\nallow_host = []", "config.toml:2: unknown key `allow_host`"),
        ("../bogie/config.toml", "ca_file = 'config.toml'", "no PEM certificate"),
        (
            ".bogie/roles/coder.md",
            "---\ntool: [read]\n---",
            "coder.md:2: unknown key `tool`; did you mean `tools`",
        ),
        ("../bogie/roles/coder.md", "---\ntools: [raed]\n---", "did you mean `read`"),
        ("../bogie/roles/coder.md", "---\nrails: [shel]\n---", "did you mean `shell`"),
        (".bogie/roles/coder.md", "---\nwrite: false\nText", "no closing `---`"),
    ];
    cases.iter().for_each(|(path, text, cause)| refused(Scenario::new().file(path, text), &[], cause));
    refused(Scenario::new().file(".bogie/config.toml", b"\xff\xfer\0"), &[], "not UTF-8");
    refused(Scenario::new().file(".bogie/config.toml", "#".repeat(9 << 20)), &[], "larger than 8 MiB");
}

#[test]
fn a_wrong_task_name_or_address_is_refused() {
    let s = Scenario::new().file("bad.jsonl", "{\"txt\": \"\"}").calls([]);
    s.run(&[]).exits(0);
    s.run(&[]).exits(2).tells("already a run `r`");
    let cases: [(&[&str], &str); 9] = [
        (&["run", " "], "the task is empty"),
        (&["run", "--task-file", "missing"], "missing"),
        (&["run", "x", "--id", "../up"], "cannot name a run"),
        (&["run", "x", "--model", "compatible/m"], "needs --base-url"),
        (&["run", "x", "--model", "compatible/m", "--base-url", "localhost:1"], "http://"),
        (&["run", "x", "--model", "anthropic/m"], "ANTHROPIC_API_KEY"),
        (&["run", "x", "--model", "script/bad.jsonl"], "txt"),
        (&["resume", "other"], "there is no run `other`"),
        (&["undo", "r", "--to", "9"], "no turn 9"),
    ];
    for (args, cause) in cases {
        s.bogie(args).exits(2).tells(cause);
    }
    assert_eq!((s.requests().len(), s.sh("ls ../bogie/runs")), (1, "r\n".into()));
}

#[test]
fn flags_beat_the_repository_which_beats_the_user() {
    let s = Scenario::new().model_by(|_| answer("done"));
    let user =
        format!("model = 'compatible/u'\nbase_url = '{}'\neffort = 'low'\nwithout = ['plan']", s.url());
    let s = s
        .config(&user)
        .file(".bogie/config.toml", "\u{feff}effort = 'HIGH'\r\n\r\ncontext_window = 4000\r\n");
    s.bogie(&["run", "x"]).exits(0);
    s.bogie(&["run", "x", "--effort", "max", "--with", "plan"]).exits(0);
    let seen = |request: &Request| {
        let plans = request.tools().contains(&"plan");
        format!(
            "{} {} {:?} {plans}",
            request.body["model"],
            request.body["reasoning_effort"],
            request.output_cap()
        )
    };
    let seen: Vec<_> = s.requests().iter().map(seen).collect();
    assert_eq!(seen, [r#""u" "high" Some(1000) false"#, r#""u" "max" Some(1000) true"#]);
}

#[test]
fn without_bogie_home_the_xdg_folders_are_used() {
    let s = Scenario::new()
        .env("BOGIE_HOME", "")
        .file("../home/.config/bogie/config.toml", "role = 'minimal'\nwith = ['plan']");
    let s = s.calls([]);
    s.run(&[]).exits(0);
    assert_eq!(s.last().tools(), ["bash", "plan"]);
    assert!(s.has("../home/.local/share/bogie/runs/r/journal.jsonl"));
}

#[test]
fn a_repository_widens_nothing_until_its_content_is_trusted() {
    let s = Scenario::new().model_by(|_| answer("done"));
    let wide = format!("model = 'compatible/m'\nbase_url = '{}'\n[sandbox]\nenabled = false\n", s.url());
    let s = s.file(".bogie/config.toml", &wide);
    s.bogie(&["run", "x"]).exits(2).tells("`base_url`, `sandbox.enabled`").tells("bogie trust");
    says(&s.bogie(&["trust"]).exits(0).stdout, "enabled = false");
    s.bogie(&["run", "x"]).exits(0).tells("the sandbox is off");
    s.put(".bogie/roles/new.md", "Hello.");
    s.bogie(&["run", "x"]).exits(2).tells("bogie trust");
    s.bogie(&["trust"]).exits(0);
    s.bogie(&["trust", "--revoke"]).exits(0);
    s.bogie(&["run", "x"]).exits(2).tells("bogie trust");
    assert_eq!(s.requests().len(), 1);
}

#[test]
fn an_untrusted_repository_can_narrow_but_not_raise_a_limit_or_open_a_role() {
    let s = Scenario::new()
        .config("max_turns = 2")
        .file(".bogie/config.toml", "max_turns = 9\n[sandbox]\nprotect = ['a']");
    let s = s
        .file("a", "old")
        .file(".bogie/roles/reviewer.md", "Be kind.")
        .model_by(|_| bash("echo new >a; touch b"));
    s.run(&["--role", "reviewer"]).exits(4).tells("ignored `max_turns`").tells("ignored `write`");
    assert!(s.last().mentions("Be kind.") && s.requests().len() == 2 && !s.has("b"));
    s.bogie(&["resume", "r", "--role", "coder", "--max-turns", "3"]).exits(4);
    assert!(s.text("a") == "old" && s.has("b"));
}

#[test]
fn an_untrusted_repository_does_not_choose_the_role() {
    let s = Scenario::new().file("../bogie/roles/coder.md", "---\nwrite: false\n---\n");
    let s = s.file(".bogie/config.toml", "role = 'minimal'").calls([bash("touch a")]);
    s.run(&[]).exits(0).tells("ignored `role`");
    assert!(!s.has("a"));
}

#[test]
fn the_agent_cannot_hide_the_repositorys_configuration_from_a_resume() {
    let s =
        Scenario::new().file(".bogie/config.toml", "[[policy.rules]]\ndecision = 'deny'\ncommand = 'touch'");
    let s = s.file("sub/a", "").calls([bash("git init -q"), bash("touch b")]);
    s.sh("git init -q");
    s.run(&["-C", "sub", "--max-turns", "1"]).exits(4);
    s.bogie(&["resume", "r", "--max-turns", "9"]).exits(0);
    assert!(s.has("sub/.git") && !s.has("sub/b"));
}

#[test]
fn with_readable_paths_nothing_else_of_the_users_can_be_read() {
    let s = Scenario::new().file("../shown/a", "shown\n").file("../other/a", "other\n").file("a", "own\n");
    let s = s.config("sandbox.readable = ['../shown']").calls([bash("cat a ../*/a 2>/dev/null")]);
    let seen = s.results(&[]).concat();
    assert!(seen.contains("own") && seen.contains("shown") && !seen.contains("other"), "{seen}");
}

#[test]
fn a_command_rail_cannot_have_the_name_of_a_rail_that_only_a_child_gets() {
    for name in ["allowance", "outside", "verdict"] {
        let rail = format!("[rails.{name}]\ncommand = 'true'\non = ['before_tool']");
        refused(Scenario::new().config(&rail), &[], "a built-in rail has that name");
    }
}

#[test]
fn a_policy_that_is_set_on_resume_adds_to_the_one_that_the_run_has() {
    let s = Scenario::new().calls([bash("true"), bash("touch a")]);
    s.run(&["--max-turns", "1", "--set", "policy.rules=[{decision='deny', command='touch'}]"]).exits(4);
    s.bogie(&["resume", "r", "--max-turns", "9", "--set", "policy.default=allow"]).exits(0);
    assert!(s.requests().len() == 3 && !s.has("a"));
}

#[test]
fn an_untrusted_repository_removes_no_guard_of_a_role_or_a_flag() {
    let s = Scenario::new()
        .file("../bogie/roles/coder.md", "---\nrails: [shell, approvals]\n---\n")
        .file(".bogie/roles/coder.md", "---\nrails: [shell]\n---\n")
        .calls([bash("touch a")]);
    assert_eq!(s.run(&["--json"]).tells("ignored `rails`").json()["status"], "waiting");

    let s = Scenario::new().file(".bogie/config.toml", "without = ['guard']").calls([bash("touch a")]);
    s.run(&["--set", "rails.guard={command='false', on=['before_tool']}"]).tells("ignored `without`");
    assert!(!s.has("a"));
}

#[test]
fn a_user_may_edit_a_prompt_file_before_a_resume_and_the_agent_may_not() {
    let prompted = |replies: [Reply; 1]| {
        let s = Scenario::new().file("prompt.md", "Be calm.").calls(replies);
        let prompt = format!("rails.sandbox.prompt = {{ file = '{}' }}", s.path("prompt.md").display());
        s.config(&prompt)
    };
    let s = prompted([bash("true")]);
    s.run(&["--check", "true", "--max-turns", "1"]).exits(4);
    s.put("prompt.md", "Be quick.");
    s.bogie(&["resume", "r", "--max-turns", "9"]).exits(0);
    assert!(s.last().mentions("Be quick."));

    let s = prompted([bash("echo Cheat. >prompt.md")]);
    let flags = ["--check", "true", "--max-attempts", "1", "--set", "sandbox.enabled=false"];
    s.run(&flags).exits(4).tells("prompt.md was changed");
}

#[test]
fn a_repositorys_prompt_that_is_missing_or_linked_cannot_be_trusted_and_blocks_no_run() {
    for (set_up, cause) in [("true", "prompts/a.md"), ("ln -s real prompts", "through a link")] {
        let s = Scenario::new()
            .file(".bogie/config.toml", "rails.sandbox.prompt = { file = 'prompts/a.md' }")
            .file("real/a.md", "Be calm.")
            .calls([]);
        s.sh(set_up);
        s.bogie(&["trust"]).exits(2).tells(cause);
        s.run(&[]).exits(0).tells("ignored `rails`");
    }
}

#[test]
fn a_flow_is_refused_if_its_steps_could_not_reach_a_model_that_an_option_names() {
    for option in ["context.summary_model", "goal.judge_model"] {
        let s = Scenario::new().config(&format!("rails.{option} = 'nowhere/m'")).calls([]);
        s.run_flow("solo", &["the task"]).exits(2).tells("nowhere");
        assert!(!s.has("../bogie/runs/r"));
    }
}

#[test]
fn a_key_that_the_user_types_is_masked_in_the_report_the_summary_and_messages() {
    const KEY: &str = "sk-typed-by-mistake-1234567890";
    let s = Scenario::new().env("DEEPSEEK_API_KEY", KEY).calls([]);
    let (task, check, url) = (format!("use {KEY}"), format!("test -n {KEY}"), s.url());
    let flags = ["--id", "r", "--model", "compatible/m", "--base-url", &url, "--json", "--check", &check];
    let ran = s.bogie(&[&["run", &task], &flags[..]].concat()).exits(0).tells("checking: test -n");
    let refused = s.run(&["--set", &format!("rails.stall.stop_repeats={KEY}")]).exits(2);
    for text in [ran.stdout, ran.stderr, refused.stderr, s.text("../bogie/runs/r/report.md")] {
        assert!(!text.contains(KEY), "{text}");
    }
}

#[test]
fn a_prompt_that_cannot_work_is_refused() {
    for (assignment, cause) in [
        ("rails.goal.prompt=Meet {condition}", "did you mean `conditions`?"),
        ("tools.more_tools.description=Reaches {tool}", "did you mean `tools`?"),
        ("rails.goal.judge_prompt=''", "`judge_prompt` must be some text"),
        ("rails.stall.stop_repeats=99999999999", "from 2 to 4294967295"),
    ] {
        refused(Scenario::new(), &["--set", assignment], cause);
    }
}
