//! Agents of one process share a language server, unless it could reach further than they may.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::fs;

use bogie_harness::{History, Home, Launch, Run};
use bogie_rail::{Advice, Event, Rail, RailResult, View, async_trait};
use libtest_mimic::{Arguments, Trial};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::watch;

/// Keeps its agent from answering, and says that it has got that far.
struct Linger(watch::Sender<bool>);

#[async_trait]
impl Rail for Linger {
    fn name(&self) -> &str {
        "linger"
    }

    async fn on_answer(&self, _agent: &View<'_>, _answer: &str) -> RailResult {
        self.0.send_replace(true);
        self.0.subscribe().wait_for(|lingers| !lingers).await?;
        Ok(Advice::none())
    }
}

/// Runs one agent while another, which has started a server, is still there. Gives the number of servers.
async fn servers_for(first_protects: &[&str], second_protects: &[&str]) -> usize {
    let root = TempDir::new().unwrap();
    let [data, work, log] = ["data", "work", "log"].map(|name| root.path().join(name));
    [&data, &work, &log].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    fs::write(work.join("kept"), "").unwrap();
    fs::write(work.join("mock.sh"), include_str!("../../cli/tests/main/diagnostics/mock.sh")).unwrap();
    let config = "diagnostics = { wait = '4m', servers.python.command = ['bash', 'mock.sh'] }";
    fs::write(data.join("config.toml"), config).unwrap();
    let home = Home::at(&data).unwrap();
    let launch = |id: &str, protect: &[&str]| {
        let write = json!({"name": "write", "arguments": {"path": format!("{id}.py"), "content": "BAD"}});
        fs::write(data.join(id), json!([{"calls": [write]}, {"text": "done"}]).to_string()).unwrap();
        let mut launch = Launch::default();
        launch.workspace = Some(work.clone());
        launch.settings.model = Some(format!("script/{}", data.join(id).display()));
        launch.settings.sandbox.allow_write = vec![log.clone()];
        launch.settings.sandbox.protect = protect.iter().map(|&glob| glob.into()).collect();
        launch
    };
    let run = async |id, launch| {
        Run::start(&home, Some(id), "task", launch).await.unwrap().finish(std::future::pending()).await
    };

    let (mut first, lingers) = (launch("first", first_protects), watch::Sender::new(false));
    first.rails.push(std::sync::Arc::new(Linger(lingers.clone())));
    tokio::join!(run("first", first), async {
        lingers.subscribe().wait_for(|lingers| *lingers).await.unwrap();
        run("second", launch("second", second_protects)).await;
        lingers.send_replace(false);
    });
    for id in ["first", "second"] {
        let mut notes = Vec::new();
        for record in History::open(&home, id).unwrap().contents().unwrap().records {
            if let Event::Note { text, .. } = record.event {
                notes.push(text);
            }
        }
        assert_eq!(notes, [format!("Diagnostics. New since your changes:\n{id}.py:1:1: error: BAD")]);
    }
    fs::read_to_string(log.join("starts")).unwrap().lines().count()
}

fn main() {
    bogie_harness::init();
    let cases: [(&str, &[&str], &[&str], usize); 3] = [
        ("equal_agents_share_a_server", &[], &[], 1),
        ("a_wider_agent_borrows_a_server", &["kept"], &[], 1),
        ("a_narrower_agent_gets_its_own_server", &[], &["kept"], 2),
    ];
    let trials = cases.map(|(name, first, second, servers)| {
        Trial::test(name, move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            assert_eq!(runtime.block_on(servers_for(first, second)), servers);
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit();
}
