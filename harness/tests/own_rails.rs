//! What the loop does with the rails of a program that embeds it.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::sync::Arc;

use bogie_harness::{History, Home, Launch, Run, Summary};
use bogie_rail::{
    Advice, Call, Ending, Event, Evidence, Output, Rail, RailResult, Verdict, View, async_trait,
};
use libtest_mimic::{Arguments, Trial};
use serde_json::json;
use tempfile::TempDir;

/// A rail made of two functions. It also leaves its name in each result.
#[derive(Clone, Copy)]
struct Own {
    name: &'static str,
    guard: fn(&Call) -> RailResult<Verdict>,
    judge: fn(&View<'_>, &str) -> RailResult,
}

const QUIET: Own = Own { name: "own", guard: |_| Ok(Verdict::Pass), judge: |_, _| Ok(Advice::none()) };

#[async_trait]
impl Rail for Own {
    fn name(&self) -> &str {
        self.name
    }

    async fn before_run(&self, _agent: &View<'_>) -> RailResult {
        Ok(Advice::none().warn(self.name))
    }

    async fn before_tool(&self, _agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        (self.guard)(call)
    }

    async fn after_tool(&self, _agent: &View<'_>, _call: &Call, _output: &Output) -> RailResult {
        Ok(Advice::none().note(self.name))
    }

    async fn on_answer(&self, agent: &View<'_>, answer: &str) -> RailResult {
        (self.judge)(agent, answer)
    }
}

struct Outcome {
    summary: Summary,
    result: String,
    warnings: Vec<String>,
    touched: bool,
}

/// Runs a script that touches a file, answers "first", and if sent back answers "second".
fn run(rails: &[Own]) -> Outcome {
    let (data, work) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (home, script) = (Home::at(data.path()).unwrap(), data.path().join("script.json"));
    let touch = json!({"name": "bash", "arguments": {"command": "touch a; echo ran"}});
    std::fs::write(&script, json!([{"calls": [touch]}, {"text": "first"}, {"text": "second"}]).to_string())
        .unwrap();
    let mut launch = Launch::default();
    launch.workspace = Some(work.path().into());
    launch.settings.model = Some(format!("script/{}", script.display()));
    launch.settings.role = Some("minimal".into());
    launch.rails = rails.iter().map(|&rail| Arc::new(rail) as _).collect();
    let summary =
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            Run::start(&home, Some("r"), "task", launch).await.unwrap().finish(std::future::pending()).await
        });
    let (mut result, mut warnings) = (String::new(), Vec::new());
    for record in History::open(&home, "r").unwrap().contents().unwrap().records {
        match record.event {
            Event::CallEnded { output, .. } => result = output.text,
            Event::Warning { text } => warnings.push(text),
            _ => {}
        }
    }
    Outcome { summary, result, warnings, touched: work.path().join("a").exists() }
}

fn before_hooks_run_in_order_and_after_hooks_in_reverse() {
    let outcome = run(&[Own { name: "outer", ..QUIET }, Own { name: "inner", ..QUIET }]);
    assert!(outcome.warnings.ends_with(&["outer".into(), "inner".into()]) && outcome.touched);
    assert_eq!(outcome.result, "ran\n\n[Bogie] inner\n\n[Bogie] outer");
}

fn a_guard_that_errs_or_panics_denies() {
    for own in [
        Own { guard: |_| Err("no database".into()), ..QUIET },
        Own { guard: |_| panic!("on purpose"), ..QUIET },
    ] {
        let outcome = run(&[own]);
        assert!(
            outcome.result.contains("denied (the own rail failed") && !outcome.touched,
            "{}",
            outcome.result
        );
    }
}

fn a_rewritten_call_passes_the_gate_again() {
    let guard = |_: &Call| Ok(Verdict::Replace("write".into(), json!({"path": "a", "content": ""})));
    let outcome = run(&[Own { guard, ..QUIET }]);
    assert!(outcome.result.contains("`write` is not available") && !outcome.touched, "{}", outcome.result);
}

fn a_rail_needs_evidence_to_end_a_run_complete() {
    let summary =
        run(&[Own { judge: |_, answer| Ok(Advice::none().end(Ending::answered(answer))), ..QUIET }]).summary;
    assert_eq!((summary.status.name(), summary.result), ("failed", None));
}

fn one_objection_outweighs_another_rails_proof() {
    let proves =
        Own { judge: |_, answer| Ok(Advice::none().end(Ending::proven(answer, Evidence::Check))), ..QUIET };
    let objects_once = Own {
        name: "doubter",
        judge: |agent, _| {
            Ok(agent.memo().map_or(Advice::none().note("Again.").remember(true), |_: bool| Advice::none()))
        },
        ..QUIET
    };
    for rails in [[proves, objects_once], [objects_once, proves]] {
        let summary = run(&rails).summary;
        assert_eq!((summary.result.as_deref(), summary.evidence), (Some("second"), Evidence::Check));
    }
}

fn main() {
    bogie_harness::init();
    macro_rules! trials {
        ($($test:ident),*) => { vec![$(Trial::test(stringify!($test), || { $test(); Ok(()) })),*] };
    }
    let trials = trials![
        before_hooks_run_in_order_and_after_hooks_in_reverse,
        a_guard_that_errs_or_panics_denies,
        a_rewritten_call_passes_the_gate_again,
        a_rail_needs_evidence_to_end_a_run_complete,
        one_objection_outweighs_another_rails_proof
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}
