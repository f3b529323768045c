//! The secrets of a workspace: programs have them, and the model, the journal and exports get masks.

use serde_json::json;

use crate::flows::script;
use crate::scenario::{Scenario, says};
use crate::server::{Reply, Request, answer, bash, call, edit, patch, read, write};

const TOKEN: &str = "made_up_4eC39HqLyjWDarjtT1zdp7dc";
const OTHER: &str = "made_up_9Zq81LmNbVcXz7AsDf6GhJk5";

fn with_env() -> Scenario {
    Scenario::new().file(".gitignore", ".env\n").file(".env", format!("PORT=80\nSTRIPE_KEY={TOKEN}\n"))
}

/// The first mask that the model has been shown.
fn mask(request: &Request) -> String {
    let results = request.results().concat();
    let start = results.find("[masked ").unwrap();
    results[start..].split_inclusive(']').next().unwrap().into()
}

/// A model that makes `first`, and then the calls that `then` makes of the first mask in its result.
fn using_mask(s: Scenario, first: Reply, then: fn(&str) -> Vec<Reply>) -> Scenario {
    s.model_by(move |request| match request.results().len() {
        0 => first.clone(),
        done => then(&mask(request)).get(done - 1).cloned().unwrap_or(answer("done")),
    })
}

/// No request, export, or file of the run `r` holds any of `secrets`.
#[track_caller]
fn assert_nowhere(s: &Scenario, secrets: &[&str]) {
    let mut texts = Vec::from_iter(s.requests().iter().map(Request::cached_form));
    texts.push(s.sh("find ../bogie/runs -type f -exec cat {} +"));
    for format in ["--events", "--atif", "--html"] {
        texts.push(s.bogie(&["show", "r", format]).exits(0).stdout);
    }
    for secret in secrets {
        assert_eq!(texts.iter().find(|text| text.contains(secret)), None, "{secret}");
    }
}

#[test]
fn programs_get_a_secret_and_nothing_else_does() {
    let s = with_env().file("apps/api/.env.local", format!("ODD={OTHER}\n")).committed();
    s.put("../other/.env", "DB_PASSWORD=next-door-77\n");
    s.sh("git rm -q --cached apps/api/.env.local; git commit -q --amend -m first");
    s.sh("git remote add origin https://me:pw0rd@git.test/a.git");
    let s = s.calls([
        bash("cat .env apps/*/.e* ../other/.env; git remote -v"),
        read(".env"),
        call("grep", json!({"pattern": "ODD", "path": "apps/api/.env.local"})),
        bash(". ./.env; echo ${#STRIPE_KEY}; printf ${STRIPE_KEY:0:9}; sleep 0.1; echo ${STRIPE_KEY:9}; seq 9000"),
        bash("cp .env copy.txt"),
    ]);
    let s = s.env("BOGIE_LOG", "trace");
    let ran = s.run(&[]).exits(0);
    let results = s.last().results();
    says(&results[0], "PORT=80\nSTRIPE_KEY=[masked STRIPE_KEY ");
    says(&results[0], "https://me:[masked password ");
    says(&results[0], "files and programs have the real value");
    assert!(!results[1].contains("the real value"));
    says(&results[3], &format!("{}\n{}\n1\n", TOKEN.len(), mask(&s.last())));
    assert_nowhere(&s, &[TOKEN, OTHER, "pw0rd", "next-door-77"]);
    assert!(!ran.stderr.contains(TOKEN));
    says(&s.bogie(&["diff", "r"]).exits(0).stdout, &format!("+STRIPE_KEY={TOKEN}"));
    s.assert_requests_only_grow();
}

#[test]
fn write_edit_and_bash_put_the_secret_back() {
    let s = using_mask(with_env(), read(".env"), |mask| {
        vec![
            write(".env", &format!("STRIPE_KEY={mask}\nPORT=81\n")),
            edit(".env", &format!("STRIPE_KEY={mask}"), &format!("PAY_KEY={mask}")),
            bash(&format!("echo '{mask}' \"{mask}\" {mask} > used")),
        ]
    });
    s.run(&[]).exits(0);
    assert_eq!(s.text(".env"), format!("PAY_KEY={TOKEN}\nPORT=81\n"));
    assert_eq!(s.text("used"), format!("{TOKEN} {TOKEN} {TOKEN}\n"));
    assert_nowhere(&s, &[TOKEN]);
}

#[test]
fn a_patch_puts_the_secret_back_in_lines_but_not_in_paths() {
    let s = using_mask(with_env(), read(".env"), |mask| {
        vec![
            patch(&format!("*** Update File: .env\n@@\n STRIPE_KEY={mask}\n+COPY_KEY={mask}")),
            patch(&format!("*** Add File: {mask}\n+a")),
        ]
    });
    says(&s.results(&["--set", "rails.edit.format=patch"])[2], "not in a path");
    assert_eq!(s.text(".env"), format!("PORT=80\nSTRIPE_KEY={TOKEN}\nCOPY_KEY={TOKEN}\n"));
}

#[test]
fn a_secret_that_a_shell_would_misread_goes_only_into_files() {
    let s = Scenario::new().file(".env", "DB_PASSWORD='a\"b; touch ran'\n");
    let s = using_mask(s, read(".env"), |mask| vec![bash(&format!("echo {mask}")), write("copy", mask)]);
    says(&s.results(&[])[1], "a shell may misread");
    assert!(!s.has("ran"));
    assert_eq!(s.text("copy"), "a\"b; touch ran");
    assert_nowhere(&s, &["touch ran"]);
}

#[test]
fn a_mask_does_not_carry_a_command_past_a_policy() {
    let s = Scenario::new().config("[[policy.rules]]\ndecision = 'deny'\ncommand = 'git push'");
    let s =
        using_mask(s.file("url", "a://me:push@h"), read("url"), |mask| vec![bash(&format!("git {mask}"))]);
    says(&s.results(&[])[1], "Error: denied");
}

#[test]
fn a_mask_holds_after_a_resume_until_its_secret_changes() {
    let s = with_env().model_by(|request| match (request.turn(), request.prompt()) {
        (0, "the task") => read(".env"),
        (0, file) => write(file, &mask(request)),
        _ => answer("done"),
    });
    s.run(&[]).exits(0);
    s.bogie(&["resume", "r", "first"]).exits(0);
    assert_eq!(s.text("first"), TOKEN);
    s.put(".env", format!("STRIPE_KEY={OTHER}\n"));
    s.bogie(&["resume", "r", "second"]).exits(0);
    says(&s.last().results()[2], "stands for no secret that is known now");
    assert!(!s.has("second"));
}

#[test]
fn what_was_committed_before_the_run_is_left_and_what_the_agent_commits_is_not() {
    let public = "postgres://app:app@db/app shared-dev-123";
    let s = with_env().file("compose.yml", public).committed();
    s.put(".env", format!("DB_PASSWORD=shared-dev-123\nSTRIPE_KEY={TOKEN}\n"));
    let s = s.model([
        bash("sleep 1.1; git add -f .env; git commit -qm oops; cat compose.yml"),
        answer("done"),
        bash("git show"),
        answer("done"),
    ]);
    assert_eq!(s.results(&[])[0], public);
    s.bogie(&["resume", "r", "look"]).exits(0);
    says(&s.last().results()[1], "+DB_PASSWORD=shared-dev-123\n+STRIPE_KEY=[masked ");
    assert_nowhere(&s, &[TOKEN]);
}

#[test]
fn a_password_that_the_model_made_up_is_left_also_after_a_resume() {
    let url = "amqp://guest:guest1@localhost";
    let s = Scenario::new().model([
        write("a", url),
        bash("cat a"),
        answer("done"),
        bash("cat a"),
        answer("done"),
    ]);
    s.run(&[]).exits(0);
    s.bogie(&["resume", "r", "again"]).exits(0);
    assert_eq!(s.last().results()[1..], [url, url]);
}

#[test]
fn a_secret_that_is_added_or_removed_during_the_run_is_masked_too() {
    let s = Scenario::new()
        .file(".env", format!("OLD_KEY={TOKEN}\n"))
        .file("../vault", OTHER)
        .calls([bash("echo NEW_KEY=$(cat ../vault) > .env"), bash("cat .e*")]);
    says(&s.results(&[])[1], "NEW_KEY=[masked NEW_KEY ");
    assert_nowhere(&s, &[TOKEN, OTHER]);
}

#[test]
fn a_models_key_in_an_env_file_is_never_put_back() {
    let s = with_env().env("OPENAI_API_KEY", TOKEN).calls([read(".env")]);
    says(&s.results(&[])[0], concat!("STRIPE_KEY=[redacted", " key]"));
}

#[test]
fn a_flows_later_step_gets_a_masked_diff() {
    let body = "const made = await wf.agent('make', { worktree: true });
                return (await wf.agent('review ' + made.diff)).value;";
    let s = with_env().committed().file("../flow.ts", script(body));
    let copy = format!("cp {} copy.txt", s.path(".env").display());
    let s = s.model([bash(&copy), answer("made"), answer("fine")]);
    s.run_flow("../flow.ts", &[]).exits(0);
    assert!(s.last().mentions("+STRIPE_KEY=[masked "));
    assert_nowhere(&s, &[TOKEN]);
}

#[test]
fn tokens_in_the_settings_of_git_and_npm_are_masked() {
    let s = Scenario::new()
        .file(".gitignore", ".npmrc")
        .file(".npmrc", format!("//npm.test/:_authToken={OTHER}\r\n"));
    let s = s.committed().calls([bash("git config -l; cat .npmrc")]);
    s.sh(&format!(
        "git config --global http.extraHeader 'Authorization: Bearer {TOKEN}'; git config sendemail.smtpPass hunter2-hunter2
         git config user.signingKey 3AA5C34371567BD2; git config credential.helper manager-core"
    ));
    s.run(&[]).exits(0);
    assert_nowhere(&s, &[TOKEN, OTHER, "hunter2"]);
    let seen = s.last().results().concat();
    assert!(
        ["[masked extraheader ", "3AA5C34371567BD2", "manager-core"].iter().all(|text| seen.contains(text)),
        "{seen}"
    );
}

#[test]
fn a_branch_never_gets_a_secret_of_the_users() {
    for command in [
        "cp .env copy",
        "cp .env copy; git add copy; git commit -qm a; git rm -q copy; git commit -qm b; touch c",
    ] {
        let s = with_env().committed().calls([bash(command)]);
        s.run(&["--worktree"]).tells("copy would hold the value of your secret STRIPE_KEY");
        assert_eq!(s.sh("git branch --list 'bogie/*'"), "");
    }
    let s = with_env()
        .committed()
        .calls([bash(". ./.env; touch a; git add a; git commit -qm \"use $STRIPE_KEY\"")]);
    s.run(&["--worktree"]).tells("a commit's message would hold the value of your secret STRIPE_KEY");
    assert_eq!(s.sh("git branch --list 'bogie/*'"), "");
}

#[test]
fn a_secret_that_one_command_makes_and_prints_is_masked() {
    let s = with_env().committed().calls([
        bash("echo A_KEY=$(printf a | sha1sum | head -c 40) >>.env; cat .env"),
        bash("key=$(printf b | sha1sum | head -c 40); echo $key; sleep 0.1; echo B_KEY=$key >.env.test"),
    ]);
    s.run(&[]).exits(0);
    assert_nowhere(&s, &["86f7e437faa5a7fc", "e9d71f5ee7c92d6d"]);
    let seen = s.last().results().concat();
    assert!(seen.contains("[masked A_KEY ") && seen.contains("[masked B_KEY "), "{seen}");
}
