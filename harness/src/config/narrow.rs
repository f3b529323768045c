//! What an untrusted repository may set: only what narrows the user's own settings.

use std::path::PathBuf;

use bogie_rail::{Goal, Registry, Role};

use super::Settings;
use super::settings::{DEFAULT_MAX_DELEGATED, DEFAULT_MAX_WAIT};
use crate::providers;

/// Whether a repository may name `model` without trust: not a script, nor away from the user's provider.
fn may_choose(model: &str, user: &Settings) -> bool {
    let same = |theirs: &String| providers::provider_of(theirs) == providers::provider_of(model);
    !providers::is_script(model) && user.model.as_ref().map_or(user.base_url.is_none(), same)
}

/// An untrusted repository's role, narrowed to the user's `usual` role of the same name if there is one. A repository
/// may bring new roles, but no way around the user's. `ignored` is told each key that had no effect.
pub(super) fn narrowed_role(
    mut role: Role,
    usual: Option<Role>,
    user: &Settings,
    registry: &Registry,
    mut ignored: impl FnMut(&str),
) -> Role {
    if role.model.take_if(|model| !may_choose(model, user)).is_some() {
        ignored("model");
    }
    if let Some(usual) = usual {
        if role.gate.write && !usual.gate.write {
            ignored("write");
        }
        role.gate = role.gate.intersect(&usual.gate);
        role.rails.retain(|rail| usual.rails.contains(rail));
        let is_guard = |rail: &String| registry.info(rail).is_ok_and(|info| info.guards);
        let left_out: Vec<_> =
            usual.rails.into_iter().filter(|rail| is_guard(rail) && !role.rails.contains(rail)).collect();
        if !left_out.is_empty() {
            ignored("rails");
        }
        role.rails.extend(left_out);
    }
    role
}

/// The part of `asked` that only narrows the user's settings, and the keys of the rest.
pub(super) fn narrowed(
    asked: Settings,
    user: &Settings,
    registry: &Registry,
) -> (Settings, Vec<&'static str>) {
    fn raises<T: PartialOrd>(asked: Option<T>, limit: Option<T>) -> bool {
        asked.zip(limit).is_some_and(|(asked, limit)| asked > limit)
    }
    // Naming every field makes a new one a compile error until it is sorted here.
    let Settings {
        mut model,
        mut base_url,
        context_window,
        effort,
        mut fallback_models,
        mut max_wait,
        temperature,
        top_p,
        seed,
        mut timeout_counts_waits,
        mut providers,
        mut role,
        mut with,
        mut without,
        mut max_turns,
        mut max_tokens,
        mut max_cost,
        mut timeout,
        mut check,
        mut goal,
        mut check_timeout,
        mut max_attempts,
        mut max_agents,
        mut reflections,
        mut worktree,
        mut base,
        mut branch,
        mut setup,
        mut requests_per_minute,
        context_strategy,
        mut work,
        mut notify,
        mut sandbox,
        mut mcp_config,
        mut claude_hooks,
        mut import,
        mut rails,
        mut tools,
        mut roles,
        embedded: _,
        mut retries,
        mut stall_timeout,
        mut ca_file,
        mut outside,
        mut otlp_endpoint,
        mut models,
        mut diagnostics,
        policy,
    } = asked;
    let super::SandboxSettings {
        enabled,
        allow_hosts,
        allow_write,
        allow_read,
        allow_local_ports,
        protect: _,
        protect_existing: _,
        hide: _,
        readable,
        pass_env,
        keep_processes,
        max_processes,
        max_memory_mb,
    } = &mut sandbox;
    let defaults = bogie_sandbox::Policy::new(PathBuf::new(), PathBuf::new());
    let above = |asked: &Option<std::num::NonZeroU64>, user: Option<std::num::NonZeroU64>, default| {
        asked.is_some_and(|asked| asked.get() > user.map_or(default, |user| user.get()))
    };
    let mut dropped = Vec::new();
    macro_rules! drop_if {
        ($key:literal, $place:expr, $widens:expr) => {
            if $widens {
                $place = Default::default();
                dropped.push($key);
            }
        };
    }
    drop_if!(
        "model",
        model,
        model.as_ref().is_some_and(|model| base_url.is_some() || !may_choose(model, user))
    );
    drop_if!("base_url", base_url, base_url.is_some());
    drop_if!("providers", providers, !providers.is_empty());
    drop_if!("fallback_models", fallback_models, !fallback_models.is_empty());
    drop_if!("max_wait", max_wait, raises(max_wait, user.max_wait.or(Some(DEFAULT_MAX_WAIT))));
    drop_if!("timeout_counts_waits", timeout_counts_waits, timeout_counts_waits == Some(false));
    drop_if!("ca_file", ca_file, ca_file.is_some());
    drop_if!("outside", outside, !outside.is_empty());
    drop_if!("otlp_endpoint", otlp_endpoint, otlp_endpoint.is_some());
    drop_if!("models", models, !models.is_empty());
    drop_if!("diagnostics.servers", diagnostics.servers, !diagnostics.servers.is_empty());
    drop_if!("diagnostics.wait", diagnostics.wait, diagnostics.wait > Some(user.diagnostics.wait()));
    drop_if!("mcp_config", mcp_config, !mcp_config.is_empty());
    drop_if!("claude_hooks", claude_hooks, !claude_hooks.is_empty());
    drop_if!("import", import, import != Default::default());
    drop_if!("rails", rails, !rails.is_empty());
    drop_if!("tools", tools, !tools.is_empty());
    drop_if!("roles", roles, !roles.is_empty());
    drop_if!("sandbox.keep_processes", *keep_processes, *keep_processes == Some(true));
    drop_if!("retries", retries, retries.is_some());
    drop_if!("stall_timeout", stall_timeout, stall_timeout.is_some());
    drop_if!("role", role, role.is_some() && role != user.role);
    drop_if!("with", with, !with.is_empty());
    let guards = |rail: &String| {
        registry.info(rail).is_ok_and(|info| info.guards || info.is_automatic())
            || user.rails.get(rail).is_some_and(super::options::defines_command)
    };
    drop_if!("without", without, without.iter().any(guards));
    drop_if!("max_turns", max_turns, raises(max_turns, user.max_turns));
    drop_if!("max_tokens", max_tokens, raises(max_tokens, user.max_tokens));
    drop_if!("max_cost", max_cost, raises(max_cost, user.max_cost));
    drop_if!("timeout", timeout, raises(timeout, user.timeout));
    drop_if!("max_agents", max_agents, raises(max_agents, user.max_agents.or(Some(DEFAULT_MAX_DELEGATED))));
    drop_if!("reflections.store", reflections.store, reflections.store.is_some());
    drop_if!("reflections.frozen", reflections.frozen, reflections.frozen == Some(false));
    drop_if!("worktree", worktree, worktree.is_some());
    drop_if!("base", base, base.is_some());
    drop_if!("branch", branch, branch.is_some());
    drop_if!("work", work, work != Default::default());
    drop_if!("notify", notify, notify != Default::default());
    drop_if!("setup", setup, setup.is_some());
    drop_if!(
        "requests_per_minute",
        requests_per_minute,
        raises(requests_per_minute, user.requests_per_minute)
    );
    drop_if!("check", check, !check.is_empty());
    drop_if!("goal", goal, goal.is_some());
    drop_if!(
        "check_timeout",
        check_timeout,
        raises(check_timeout, user.check_timeout.or(Some(Goal::default().check_timeout)))
    );
    drop_if!(
        "max_attempts",
        max_attempts,
        raises(max_attempts, user.max_attempts.or(Some(Goal::default().max_attempts)))
    );
    drop_if!("sandbox.enabled", *enabled, *enabled == Some(false));
    drop_if!("sandbox.readable", *readable, readable.is_some());
    drop_if!("sandbox.allow_hosts", *allow_hosts, !allow_hosts.is_empty());
    drop_if!("sandbox.allow_write", *allow_write, !allow_write.is_empty());
    drop_if!("sandbox.allow_read", *allow_read, !allow_read.is_empty());
    drop_if!("sandbox.allow_local_ports", *allow_local_ports, *allow_local_ports == Some(true));
    drop_if!("sandbox.pass_env", *pass_env, !pass_env.is_empty());
    drop_if!(
        "sandbox.max_processes",
        *max_processes,
        above(max_processes, user.sandbox.max_processes, defaults.max_processes)
    );
    drop_if!(
        "sandbox.max_memory_mb",
        *max_memory_mb,
        above(max_memory_mb, user.sandbox.max_memory_mb, defaults.max_memory_mb)
    );
    let kept = Settings {
        model,
        base_url,
        context_window,
        effort,
        fallback_models,
        max_wait,
        temperature,
        top_p,
        seed,
        timeout_counts_waits,
        providers,
        role,
        with,
        without,
        max_turns,
        max_tokens,
        max_cost,
        timeout,
        check,
        goal,
        check_timeout,
        max_attempts,
        max_agents,
        reflections,
        worktree,
        base,
        branch,
        setup,
        requests_per_minute,
        context_strategy,
        work,
        notify,
        sandbox,
        mcp_config,
        claude_hooks,
        import,
        rails,
        tools,
        roles,
        embedded: Vec::new(),
        retries,
        stall_timeout,
        ca_file,
        outside,
        otlp_endpoint,
        models,
        diagnostics,
        policy,
    };
    (kept, dropped)
}
