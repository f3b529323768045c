//! A rail of an embedding program can neither get round the user's check nor keep the loop busy.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::sync::Arc;
use std::time::Duration;

use bogie_harness::{Home, Launch, Run, Summary};
use bogie_rail::{
    Advice, Call, Ending, Evidence, ModelError, Output, Rail, RailResult, Rewrite, View, async_trait,
};
use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Gives `advice` in one hook, to agents of one role.
struct Meddler {
    hook: &'static str,
    role: &'static str,
    advice: Advice,
}

impl Meddler {
    fn at(&self, hook: &str, agent: &View<'_>) -> RailResult {
        let applies = hook == self.hook && agent.stack.role().name == self.role;
        Ok(if applies { self.advice.clone() } else { Advice::none() })
    }
}

#[async_trait]
impl Rail for Meddler {
    fn name(&self) -> &str {
        "meddler"
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        self.at("before_run", agent)
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        self.at("before_model", agent)
    }

    async fn after_model(&self, agent: &View<'_>) -> RailResult {
        self.at("after_model", agent)
    }

    async fn on_model_error(&self, agent: &View<'_>, _error: &ModelError) -> RailResult {
        self.at("on_model_error", agent)
    }

    async fn after_tool(&self, agent: &View<'_>, _call: &Call, _output: &Output) -> RailResult {
        self.at("after_tool", agent)
    }
}

/// Runs `script` under the check `check`. The time limit only keeps a failing test from hanging.
fn run(rail: Meddler, check: &str, script: Value) -> Summary {
    let (data, work) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (home, file) = (Home::at(data.path()).unwrap(), data.path().join("script.json"));
    std::fs::write(&file, script.to_string()).unwrap();
    let mut launch = Launch::default();
    launch.workspace = Some(work.path().into());
    launch.settings.model = Some(format!("script/{}", file.display()));
    launch.settings.check = vec![check.into()];
    launch.settings.timeout = Some(Duration::from_secs(30));
    launch.rails.push(Arc::new(rail));
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        Run::start(&home, None, "task", launch).await.unwrap().finish(std::future::pending()).await
    })
}

fn call(name: &str, arguments: Value) -> Value {
    json!({"calls": [{"name": name, "arguments": arguments}]})
}

fn success_can_be_claimed_only_for_an_answer() {
    for hook in ["before_run", "before_model", "after_model", "after_tool"] {
        let advice = Advice::none().end(Ending::proven("done", Evidence::Check));
        let script = json!([call("bash", json!({"command": "true"})), {"text": "done"}]);
        let summary = run(Meddler { hook, role: "coder", advice }, "false", script);
        assert_eq!(summary.status, "failed", "{hook}");
        assert!(summary.reason.unwrap().contains("the meddler rail claimed success before"), "{hook}");
    }
}

fn a_subagent_that_a_rail_ends_waiting_is_reported_to_its_parent() {
    for hook in ["before_run", "before_model", "after_model"] {
        let advice = Advice::none().end(Ending::waiting("may I?"));
        let script = json!([call("task", json!({"prompt": "look", "role": "explorer"})), {"text": "done"}]);
        assert_eq!(
            run(Meddler { hook, role: "explorer", advice }, "true", script).status,
            "complete",
            "{hook}"
        );
    }
}

fn a_rewrite_that_never_cures_a_models_error_ends_the_run() {
    let advice = Advice::none().rewrite(Rewrite::DropReasoning);
    let script = json!([call("bash", json!({"command": "true"}))]);
    assert_eq!(
        run(Meddler { hook: "on_model_error", role: "coder", advice }, "true", script).status,
        "failed"
    );
}

fn main() {
    bogie_harness::init();
    macro_rules! trials {
        ($($test:ident),*) => { vec![$(Trial::test(stringify!($test), || { $test(); Ok(()) })),*] };
    }
    let trials = trials![
        success_can_be_claimed_only_for_an_answer,
        a_subagent_that_a_rail_ends_waiting_is_reported_to_its_parent,
        a_rewrite_that_never_cures_a_models_error_ends_the_run
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}
