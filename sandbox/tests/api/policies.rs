//! The parts of a policy that have no flag, and policies that are wrong.

use std::os::unix::fs::symlink;
use std::time::SystemTime;

use bogie_sandbox::{Mode, Policy, Sandbox};

use crate::{Site, sh};

crate::trials![
    a_bad_policy_names_its_setting,
    a_visible_folder_shows_through_a_hidden_one,
    a_workspace_may_lie_in_a_hidden_folder,
    a_hidden_file_that_git_ignores_does_not_upset_it,
    a_protected_link_cannot_be_replaced,
    a_placeholder_lasts_until_its_last_user_ends,
    a_planted_git_file_earns_no_access,
    a_scratch_folder_can_be_used_again,
    a_new_sandbox_waits_for_the_last_one_in_its_scratch_folder,
    the_end_is_recorded_after_the_last_write,
    a_command_cannot_forge_the_end,
    too_much_memory_kills_the_largest_process,
    too_many_processes_are_all_killed,
];

async fn a_bad_policy_names_its_setting(site: Site) {
    type Mistake = fn(&mut Policy);
    let mistakes: [(&str, Mistake); 6] = [
        ("workspace", |policy| policy.workspace.push("absent")),
        ("allow_write", |policy| policy.allow_write.push("absent".into())),
        ("protect", |policy| policy.protect.push("[a".into())),
        ("allow_hosts", |policy| policy.allow_hosts.push("https://a.test/".into())),
        ("pass_env", |policy| policy.pass_env.push("{A".into())),
        ("max_processes", |policy| policy.max_processes = 0),
    ];
    for (setting, mistake) in mistakes {
        let mut policy = site.policy.clone();
        mistake(&mut policy);
        let error = Sandbox::start(&policy).await.unwrap_err().to_string();
        assert!(error.contains(&format!("`{setting}`")), "{error}");
    }
}

async fn a_visible_folder_shows_through_a_hidden_one(mut site: Site) {
    site.file("data/journal", "secret");
    site.file("data/artifacts/log", "shown");
    site.policy.scratch = site.root.join("data/scratch");
    site.policy.hide.push(site.root.join("data").display().to_string());
    site.policy.visible.push(site.root.join("data/artifacts"));
    let sandbox = site.start().await;
    assert_eq!((sandbox.mode(), sh(&sandbox, "mktemp").await.0), (Mode::Namespaces, 0));
    assert_eq!(sh(&sandbox, "cd ../data; cat journal artifacts/log 2>/dev/null").await.1, "shown");
    assert_ne!(sh(&sandbox, "touch ../data/new || touch ../data/artifacts/new").await.0, 0);
}

async fn a_workspace_may_lie_in_a_hidden_folder(mut site: Site) {
    site.file("secret", "");
    site.policy.hide.push(site.root.display().to_string());
    assert_eq!(sh(&site.start().await, "touch new && test ! -e ../secret").await.0, 0);
    assert!(site.root.join("work/new").exists());
}

async fn a_hidden_file_that_git_ignores_does_not_upset_it(mut site: Site) {
    site.file("work/app/.env", "secret");
    site.file("work/.gitignore", ".env");
    site.policy.hide.push(".env".into());
    let sandbox = site.start().await;
    assert!(sh(&sandbox, "cat app/.env").await.1.contains("Permission denied"));
    assert_eq!(sh(&sandbox, "git init -q 2>/dev/null; git add -A && git ls-files").await.1, ".gitignore\n");
}

async fn a_protected_link_cannot_be_replaced(site: Site) {
    site.file("work/settings/config.toml", "");
    symlink("settings", site.root.join("work/.bogie")).unwrap();
    let sandbox = site.start().await;
    assert_eq!(sh(&sandbox, "cat .bogie/config.toml").await.0, 0);
    assert_ne!(sh(&sandbox, "rm .bogie || touch settings/new").await.0, 0);
}

async fn a_placeholder_lasts_until_its_last_user_ends(mut site: Site) {
    std::fs::write(site.policy.workspace.join("file"), "").unwrap();
    let first = site.start().await;
    site.policy.scratch.set_file_name("second");
    let second = site.start().await;
    first.close().await;
    assert_ne!(sh(&second, "mkdir -p .bogie && touch .bogie/config.toml").await.0, 0);
    second.close().await;
    assert!(!site.root.join("work/.bogie").exists());
}

async fn a_planted_git_file_earns_no_access(site: Site) {
    site.file("other/.git/HEAD", "");
    site.file("work/.git", "gitdir: ../other/.git\n");
    assert_ne!(sh(&site.start().await, "touch ../other/.git/new").await.0, 0);
}

async fn a_scratch_folder_can_be_used_again(site: Site) {
    let first = site.start().await;
    sh(&first, "echo kept > $TMPDIR/note").await;
    first.close().await;
    assert_eq!(sh(&site.start().await, "cat $TMPDIR/note").await.1, "kept\n");
}

/// Goes on writing until it is killed.
const SCRIBBLER: &str = "(while :; do echo >> log; done) & until test -s log; do sleep 0.01; done";

async fn a_new_sandbox_waits_for_the_last_one_in_its_scratch_folder(site: Site) {
    let first = site.start().await;
    sh(&first, SCRIBBLER).await;
    drop(first);
    assert_eq!(sh(&site.start().await, "rm log; sleep 0.05; test ! -e log").await.0, 0);
}

async fn the_end_is_recorded_after_the_last_write(mut site: Site) {
    assert_eq!(Sandbox::ended_at(&site.policy.scratch), None);
    for enforce in [true, false] {
        site.policy.enforce = enforce;
        let sandbox = site.start().await;
        sh(&sandbox, SCRIBBLER).await;
        drop(sandbox);
        let ended = Sandbox::ended_at(&site.policy.scratch).unwrap();
        let written = site.root.join("work/log").metadata().unwrap().modified().unwrap();
        assert!((written..=SystemTime::now()).contains(&ended));
    }
}

async fn a_command_cannot_forge_the_end(mut site: Site) {
    site.policy.scratch = site.root.join("work/scratch");
    for forgery in ["touch -d tomorrow scratch/ended", "ln -s ../../planted scratch/ended"] {
        for enforce in [true, false] {
            site.policy.enforce = enforce;
            let sandbox = site.start().await;
            assert_eq!(sh(&sandbox, forgery).await.0 != 0, enforce, "{forgery}");
            sandbox.close().await;
            assert!(Sandbox::ended_at(&site.policy.scratch).unwrap() <= SystemTime::now());
            assert!(!site.root.join("planted").exists());
        }
    }
}

async fn too_much_memory_kills_the_largest_process(mut site: Site) {
    site.policy.max_memory_mb = 64;
    let sandbox = site.start().await;
    let script = "python3 -c 'import time; held = b\"x\" * (128 << 20); time.sleep(60)' 2>/dev/null; echo $?";
    assert!(sh(&sandbox, script).await.1.ends_with("137\n"));
    assert!(sandbox.notices().concat().contains("max_memory_mb"));
    assert_eq!(sandbox.notices(), [""; 0]);
}

async fn too_many_processes_are_all_killed(mut site: Site) {
    site.policy.max_processes = 10;
    let sandbox = site.start().await;
    assert_eq!(sh(&sandbox, "for i in $(seq 20); do sleep 60 & done; wait").await.0, 137);
    assert!(sandbox.notices().concat().contains("max_processes"));
    assert_eq!(sh(&sandbox, "true").await.0, 0);
}
