//! Starting, stopping and outliving commands.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use bogie_sandbox::{Child, Sandbox};

use crate::{Site, sh, text};

crate::trials![
    a_command_reports_its_code_or_its_signal,
    a_missing_program_is_an_error,
    the_program_itself_runs_although_it_is_hidden,
    stopping_lets_the_group_clean_up,
    stopping_kills_a_group_that_ignores_sigterm,
    dropping_a_child_kills_its_group,
    closing_kills_what_escaped_its_group,
    a_detached_server_answers_later_commands,
    commands_inherit_only_their_streams,
    many_requests_can_be_in_flight,
    a_job_is_a_process_outside_the_groups_that_the_host_holds,
];

/// Starts a script and waits for its first byte. The pipe ends when all of its processes have.
async fn begin(sandbox: &Sandbox, script: &str) -> (Child, PipeReader) {
    let (mut reader, writer) = io::pipe().unwrap();
    let child = sandbox.spawn(&["sh", "-c", script], [None, Some(writer.as_fd()), None]).await.unwrap();
    drop(writer);
    reader.read_exact(&mut [0]).unwrap();
    (child, reader)
}

async fn a_command_reports_its_code_or_its_signal(site: Site) {
    let sandbox = site.start().await;
    assert_eq!(sh(&sandbox, "pwd; exit 3").await, (3, format!("{}/work\n", site.root.display())));
    assert_eq!(sh(&sandbox, "kill -9 $$").await.0, 137);
}

async fn a_missing_program_is_an_error(site: Site) {
    let sandbox = site.start().await;
    assert_eq!(sandbox.spawn(&["./absent"], [None; 3]).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(sandbox.spawn(&[], [None; 3]).await.unwrap_err().kind(), ErrorKind::InvalidInput);
}

async fn the_program_itself_runs_although_it_is_hidden(mut site: Site) {
    site.policy.hide.push(std::env::current_exe().unwrap().parent().unwrap().display().to_string());
    let sandbox = site.start().await;
    let (reader, writer) = io::pipe().unwrap();
    let mut child = sandbox.spawn_self(&["--greet"], [None, Some(writer.as_fd()), None]).await.unwrap();
    drop(writer);
    assert_eq!((child.wait().await.unwrap(), text(reader)), (0, "hello\n".into()));
}

async fn stopping_lets_the_group_clean_up(site: Site) {
    let sandbox = site.start().await;
    let script = "(trap 'echo tidied; exit' TERM; echo; while :; do sleep 0.05; done) & wait";
    let (mut child, output) = begin(&sandbox, script).await;
    child.stop().await;
    assert_eq!((child.wait().await.unwrap(), text(output)), (143, "tidied\n".into()));
}

async fn stopping_kills_a_group_that_ignores_sigterm(site: Site) {
    let sandbox = site.start().await;
    let (mut child, output) = begin(&sandbox, "trap '' TERM; echo; sleep 60; echo survived").await;
    child.stop().await;
    assert_eq!((child.wait().await.unwrap(), text(output)), (137, String::new()));
}

async fn dropping_a_child_kills_its_group(site: Site) {
    let sandbox = site.start().await;
    let (mut child, output) = begin(&sandbox, "(echo; sleep 60; echo survived) &").await;
    child.wait().await.unwrap();
    drop(child);
    assert_eq!(text(output), "");
}

async fn closing_kills_what_escaped_its_group(mut site: Site) {
    for enforce in [true, false] {
        site.policy.enforce = enforce;
        let sandbox = site.start().await;
        let (_child, output) = begin(&sandbox, "setsid sh -c 'echo; sleep 60; echo survived' &").await;
        sandbox.close().await;
        assert_eq!(text(output), "");
        assert_eq!(
            sandbox.spawn(&["true"], [None; 3]).await.unwrap_err().to_string(),
            "the sandbox has ended"
        );
    }
}

async fn a_detached_server_answers_later_commands(site: Site) {
    let sandbox = site.start().await;
    let server = "import socket; s = socket.create_server(('127.0.0.1', 8000)); print(flush=True); s.accept()[0].send(b'hi')";
    begin(&sandbox, &format!("python3 -c \"{server}\"")).await.0.detach();
    let client = "import socket; print(socket.create_connection(('127.0.0.1', 8000)).recv(2))";
    assert_eq!(sh(&sandbox, &format!("python3 -c \"{client}\"")).await, (0, "b'hi'\n".into()));
}

async fn commands_inherit_only_their_streams(site: Site) {
    assert_eq!(sh(&site.start().await, "ls /proc/$$/fd; true").await.1, "0\n1\n2\n");
}

async fn many_requests_can_be_in_flight(site: Site) {
    let sandbox = std::sync::Arc::new(site.start().await);
    let mut tasks = tokio::task::JoinSet::new();
    for number in 0..100 {
        let sandbox = sandbox.clone();
        tasks.spawn(async move { (number, sh(&sandbox, &format!("exit {number}")).await.0) });
    }
    for (expected, code) in tasks.join_all().await {
        assert_eq!(code, expected);
    }
}

async fn a_job_is_a_process_outside_the_groups_that_the_host_holds(mut site: Site) {
    for enforce in [true, false] {
        site.policy.enforce = enforce;
        let sandbox = site.start().await;
        sh(&sandbox, "true").await;
        assert!(!sandbox.has_jobs().await);
        let (held, _output) = begin(&sandbox, "sleep 60 & echo; wait").await;
        assert!(!sandbox.has_jobs().await);
        held.detach();
        assert!(sandbox.has_jobs().await);
        sandbox.close().await;
        assert!(!sandbox.has_jobs().await);

        let sandbox = site.start().await;
        let _held = begin(&sandbox, "setsid sh -c 'echo; sleep 60' & wait").await;
        assert!(sandbox.has_jobs().await);
        sh(&sandbox, "true").await;
        assert!(sandbox.has_jobs().await);
        sandbox.close().await;

        // The news that a command left nothing behind may be read only after another has started.
        let sandbox = site.start().await;
        let mut first = sandbox.spawn(&["true"], [None; 3]).await.unwrap();
        tokio::time::sleep(Duration::from_millis(50)).await;
        begin(&sandbox, "echo; sleep 60").await.0.detach();
        first.wait().await.unwrap();
        assert!(sandbox.has_jobs().await);
        sandbox.close().await;
    }
}
