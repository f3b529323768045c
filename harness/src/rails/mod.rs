//! The built-in rails. Each module has a `factory`, and builds its rail from the public `RailContext` alone.

mod aliases;
mod approvals;
mod cache;
mod checkpoints;
mod command;
mod commits;
mod context;
mod diagnostics;
mod edit;
mod flows;
mod goal;
mod instructions;
mod jobs;
mod limits;
mod mcp;
mod plan;
mod policy;
mod proof;
mod read;
mod recovery;
mod reflections;
mod sandbox;
mod search;
mod shell;
mod skills;
mod stall;
mod surroundings;
mod task;
mod team;
mod web;

use std::collections::BTreeMap;
use std::sync::Arc;

use bogie_rail::{RailFactory, Registry};

use crate::config::command_rail::CommandRailSettings;

/// The built-in rails, then the embedding program's, then the user's `commands` and hooks.
///
/// `before_*` hooks run in this order, and the others in reverse. So `aliases` translates a call before any guard sees it,
/// and `cache` stops its requests before another rail makes one. `goal` is next, to have the last word on an
/// answer, and `proof` sees the files just before the checks. `checkpoints` comes before the rails that read checkpoints
/// ahead of a turn, and `context` after those that add notes.
pub(crate) fn registry(
    embedded: &[Arc<dyn RailFactory>],
    commands: &BTreeMap<String, CommandRailSettings>,
) -> Registry {
    let mut registry = Registry::default();
    registry.extend([
        aliases::factory(),
        cache::factory(),
        goal::factory(),
        proof::factory(),
        checkpoints::factory(),
        commits::factory(),
        stall::factory(),
        recovery::factory(),
        policy::factory(),
        approvals::factory(),
        sandbox::factory(),
        surroundings::factory(),
        limits::factory(),
        shell::factory(),
        jobs::factory(),
        read::factory(),
        edit::factory(),
        search::factory(),
        plan::factory(),
        web::factory(),
        instructions::factory(),
        diagnostics::factory(),
        task::factory(),
        flows::factory(),
        reflections::factory(),
        skills::factory(),
        mcp::factory(),
        context::factory(),
        team::factory(),
    ]);
    registry.extend(embedded.iter().cloned());
    registry.extend(commands.iter().map(|(name, settings)| command::factory(name, settings)));
    registry.add(command::hooks_factory());
    registry
}

/// Does a rail's work and exits, if this process is a copy that the rail started in a sandbox.
pub(crate) fn serve() {
    web::serve();
}

/// The name of the rail whose options `verify` shares.
pub(crate) const PROOF: &str = proof::NAME;
