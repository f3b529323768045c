//! What a benchmark's attempt could not honour, and so must not be asked for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bogie_rail::{Decision, Event, FlowEvent};
use bogie_swarm_flow::{Rehearsal, Runner};

use crate::config::Settings;
use crate::error::{Error, Result};
use crate::flow::FlowInvocation;
use crate::providers;
use crate::runtime::AgentConfig;

const OWN_COPY: &str = "each attempt has a copy of its own";
const NOBODY: &str = "nobody can answer in a benchmark";
/// The keys that cannot apply, each with the reason.
const KEYS: [(&str, &str); 13] = [
    ("import", "personal files never reach a benchmark"),
    ("worktree", OWN_COPY),
    ("base", OWN_COPY),
    ("branch", OWN_COPY),
    ("sandbox.allow_write", OWN_COPY),
    ("setup", "each instance has a set-up of its own"),
    ("sandbox.allow_read", "use --show"),
    ("sandbox.readable", "use --show"),
    ("sandbox.keep_processes", "the benchmark decides when an attempt's processes end"),
    ("work", "an instance is one task, and no backlog"),
    ("notify", "it would tell of every attempt"),
    ("fallback_models", "an outage is waited out on the arm's own model"),
    ("timeout_counts_waits", "an outage never counts against an attempt"),
];
/// A rehearsal of a flow that loops until its agents agree stops here.
const REHEARSED_AGENTS: u64 = 200;

pub(super) fn check_settings(asked: &Settings) -> Result<()> {
    let given = asked.given_keys();
    if let Some((key, reason)) = KEYS.iter().find(|(key, _)| given.iter().any(|given| given == key)) {
        return Err(Error::refused(format!("`{key}` does not apply to a benchmark: {reason}")));
    }
    let mut decisions = asked.policy.rules.iter().map(|rule| rule.decision).chain(asked.policy.default);
    if decisions.any(|decision| decision.0 == Decision::Ask) {
        return Err(Error::refused(format!("the policy would ask, and {NOBODY}; use `allow` or `deny`")));
    }
    match asked.with.iter().any(|rail| rail == "approvals") {
        true => Err(Error::refused(format!("the `approvals` rail asks about each change, and {NOBODY}"))),
        false => Ok(()),
    }
}

/// Refuses facts that are `asked` for a model of a provider which `all` the settings do not have.
pub(super) fn check_models(asked: &Settings, all: &Settings) -> Result<()> {
    let is_known = |name: &&String| {
        *name == providers::SCRIPT || (name.contains('/') && providers::is_known(name, &all.providers))
    };
    asked.models.keys().find(|name| !is_known(name)).map_or(Ok(()), |name| {
        Err(Error::refused(format!(
            "[models] has `{name}`, which is neither PROVIDER/NAME of a known provider nor `script`"
        )))
    })
}

/// Refuses a flow that asks a person when all goes well. Every attempt would wait there.
pub(super) async fn check_flow(
    agent: &AgentConfig,
    FlowInvocation { flow, args, .. }: FlowInvocation,
) -> Result<()> {
    let asks = Arc::new(AtomicBool::new(flow.has_gate()));
    let seen = asks.clone();
    let watch = move |event: &Event| {
        if matches!(event, Event::Flow(FlowEvent::Started { kind, .. }) if kind == "human") {
            seen.store(true, Ordering::Relaxed);
        }
    };
    let mut runner = Runner::new(Arc::new(Rehearsal::default().with_watcher(watch)));
    runner.library = agent.library();
    runner.max_agents = REHEARSED_AGENTS;
    runner.seed = 0;
    // A flow may fail on the stand-ins' answers and not on real ones, so its ending says nothing.
    let _ending = runner.run(async |wf| flow.run(&wf, args).await).await;
    match asks.load(Ordering::Relaxed) {
        true => Err(Error::refused(format!("the flow {} asks a person, and {NOBODY}", flow.meta.name))),
        false => Ok(()),
    }
}

pub(super) fn holds_secret(place: &str) -> Error {
    Error::refused(format!(
        "{place} holds a secret, and a benchmark publishes its configuration. Give the secret as \"${{NAME}}\", with a variable"
    ))
}
