//! The built-in rails, and the stack that a role gets from them.

mod approvals;
mod arguments;
mod checkpoints;
pub(crate) mod command;
mod commits;
mod context;
pub(crate) mod diagnostics;
mod edit;
mod flows;
pub(crate) mod goal;
mod instructions;
pub(crate) mod mcp;
mod plan;
pub(crate) mod policy;
pub(crate) mod progress;
mod read;
mod recovery;
mod sandbox;
pub(crate) mod search;
mod shell;
mod site;
pub(crate) mod skills;
mod stall;
mod task;
pub(crate) mod team;
pub(crate) mod web;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bogie_rail::{Call, Effect, Gate, Message, Rail, Stack, State, Tool, suggest};

use crate::agent::Meter;
use crate::child::Parent;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::providers::Facts;
use crate::setup::Setup;
pub use context::ContextStrategy;
pub(crate) use context::{Context, count_tokens};
pub(crate) use shell::{Job, Program};
pub(crate) use site::Site;

/// The rails that every role has.
pub(crate) const BASE: [&str; 7] =
    ["goal", "checkpoints", "stall", "recovery", "policy", "sandbox", "context"];
/// The rails of a role that names none.
pub(crate) const USUAL: [&str; 13] = [
    "instructions",
    "shell",
    "read",
    "edit",
    "search",
    "plan",
    "diagnostics",
    "task",
    "flows",
    "reflections",
    "skills",
    "web",
    "mcp",
];

/// A rail that only brings tools.
struct Toolbox {
    name: &'static str,
    needs: &'static [&'static str],
    tools: Vec<Arc<dyn Tool>>,
}

impl Rail for Toolbox {
    fn name(&self) -> &str {
        self.name
    }

    fn needs(&self) -> &[&str] {
        self.needs
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        self.tools.clone()
    }
}

/// Stacks the role's rails. `own` are the caller's, which come after the built-in ones. A stack that
/// is to be `run`, and not only described, gets the agent's meter and folder.
pub(crate) fn stack(
    setup: &Setup,
    site: &Arc<Site>,
    facts: &Facts,
    run: Option<(&Meter, &Path)>,
    own: &[Arc<dyn Rail>],
) -> Result<Stack> {
    let (home, config, settings) = (&setup.home, &setup.config, &setup.config.settings);
    check_choice(config)?;
    let mut role = config.role.clone();
    role.rails.extend(BASE.into_iter().chain(own.iter().map(|rail| rail.name())).map(Into::into));
    role.rails.extend((settings.worktree == Some(true)).then(|| "commits".into()));
    role.rails.extend(settings.with.iter().cloned());
    let named_tools = Vec::from_iter(role.gate.tools.iter().flatten().chain(&role.on_demand).cloned());
    let mut ceiling = Gate::default();
    ceiling.tools.clone_from(&setup.tool_ceiling);
    role.gate = role.gate.intersect(&ceiling);
    let admits = |tool| role.gate.admits(tool, Effect::Write);
    let patches =
        admits("apply_patch") && (facts.apply_patch == Some(true) || !(admits("edit") || admits("write")));
    let mut offers = offers(site, patches);
    let diagnostics =
        Arc::new(diagnostics::Diagnostics::new(home.clone(), site.clone(), &settings.diagnostics));
    offers.push(match &setup.family.attendance.workshop {
        Some(workshop) => workshop.diagnostics(site, diagnostics),
        None => diagnostics,
    });
    let own_tools = Arc::new(OnceLock::new());
    let parent = run.map(|(meter, folder)| {
        Arc::new(Parent {
            setup: Setup { own_tools: own_tools.clone(), ..setup.clone() },
            facts: *facts,
            meter: meter.clone(),
            folder: folder.into(),
        })
    });
    let may_delegate = setup.descent.may_delegate();
    offers.push(Arc::new(task::Task::new(parent.clone(), may_delegate)));
    offers.push(Arc::new(flows::Flows::new(site.clone(), parent.clone(), may_delegate)));
    offers.push(Arc::new(crate::lessons::rail(setup, run.map(|(meter, _)| meter))?));
    let annex = setup.family.annex(home, site);
    offers.push(Arc::new(skills::Skills::new(site.clone(), home)));
    offers.push(Arc::new(mcp::Mcp::new(annex.clone(), &config.extensions.servers, &role.gate)));
    offers.extend_from_slice(own);
    let mut tools: Vec<String> =
        offers.iter().flat_map(|rail| rail.tools()).map(|tool| tool.spec().name).collect();
    // These come and go with the model, the goal and the agent's place, and may be named all the same.
    tools.extend(
        ["write", "edit", "apply_patch", "finish", "task", "flow", "team", "verdict", "web_fetch", "outside"]
            .map(Into::into),
    );
    tools.sort();
    tools.dedup();
    for name in &named_tools {
        known_tool(name, &tools).map_err(Error::in_file(&config.role_file))?;
    }
    let confined = &site.policy;
    let writable = confined.write || !confined.enforce || !confined.allow_write.is_empty();

    // The goal comes first, so that it has the last word on an answer. Checkpoints come before any rail that
    // reads them, and the context after the rails that add to it.
    let mut catalogue: Vec<Arc<dyn Rail>> = vec![
        Arc::new(goal::Goal::new(site.clone(), settings, parent)),
        Arc::new(checkpoints::Checkpoints::new(
            setup.family.camera(home, site.workspace()),
            site.clone(),
            writable,
            setup.descent.is_child,
        )),
        Arc::new(commits::Commits(site.clone())),
        Arc::new(stall::Stall),
        Arc::new(recovery::Recovery),
        Arc::new(policy::Policy::new(site.clone(), settings.model.clone(), &config.policies, &tools)?),
        Arc::new(approvals::Approvals),
        Arc::new(sandbox::Confinement(site.clone())),
    ];
    let callers = offers.split_off(offers.len() - own.len());
    catalogue.extend(offers);
    catalogue.push(Arc::new(context::Context::new(site, facts, setup, run.map(|(meter, _)| meter))));
    catalogue.extend(callers);
    // Every agent has them, so that none can get round a guard by delegating.
    for rail in command::rails(setup, site, annex, &tools)? {
        if catalogue.iter().any(|other| other.name() == rail.name()) {
            return Err(Error::refused(format!("[rails.{}]: a built-in rail has that name", rail.name())));
        }
        role.rails.push(rail.name().into());
        catalogue.push(rail);
    }
    if let Some(name) =
        config.role.rails.iter().find(|name| catalogue.iter().all(|rail| rail.name() != *name))
    {
        let hint = suggest(name, catalogue.iter().map(|rail| rail.name()));
        return Err(Error::in_file(&config.role_file)(format!("unknown rail `{name}`; {hint}")));
    }
    let stack = Stack::new(role, &catalogue, &settings.without).map_err(Error::refused)?;
    own_tools.get_or_init(|| tools_for_children(&stack));
    Ok(stack)
}

/// The tools that a child of the agent with this stack may have.
fn tools_for_children(stack: &Stack) -> BTreeSet<String> {
    let mut tools: BTreeSet<String> =
        stack.tool_names().chain(stack.toolset_names()).map(Into::into).collect();
    // A child's model may edit in the other format, which gives it no more power.
    if tools.contains("apply_patch") || tools.contains("write") {
        tools.extend(["apply_patch", "write", "edit"].map(Into::into));
    }
    // An outside agent is a program.
    if tools.contains("bash") {
        tools.insert("outside".into());
    }
    tools.insert("finish".into());
    tools
}

/// Refuses the choices of rails that no stack can honour.
fn check_choice(config: &Config) -> Result<()> {
    let settings = &config.settings;
    if settings.without.iter().any(|rail| rail == "sandbox") {
        return Err(Error::refused("the sandbox cannot be left out as a rail; use --sandbox off"));
    }
    if let Some(rail) = settings.with.iter().find(|rail| settings.without.contains(rail)) {
        return Err(Error::refused(format!("the rail `{rail}` is in both --with and --without")));
    }
    if settings.with.iter().chain(&config.role.rails).any(|rail| rail == "commits") {
        return Err(Error::refused(
            "the `commits` rail comes with --worktree, so that it never commits to your branch",
        ));
    }
    Ok(())
}

fn offers(site: &Arc<Site>, patches: bool) -> Vec<Arc<dyn Rail>> {
    let site = || site.clone();
    let toolbox = |name, needs, tools| Arc::new(Toolbox { name, needs, tools });
    let editors: Vec<Arc<dyn Tool>> = match patches {
        true => vec![Arc::new(edit::ApplyPatch(site()))],
        false => vec![Arc::new(edit::Write(site())), Arc::new(edit::Edit(site()))],
    };
    let search = |kind| Arc::new(search::Search(site(), kind));
    vec![
        toolbox("shell", &[], vec![Arc::new(shell::Bash(site()))]),
        toolbox("read", &[], vec![Arc::new(read::Read(site()))]),
        toolbox("edit", &["read"], editors),
        toolbox("search", &[], vec![search(search::Kind::Grep), search(search::Kind::Glob)]),
        toolbox("plan", &[], vec![Arc::new(plan::Plan)]),
        toolbox(
            "web",
            &[],
            Vec::from_iter(
                (!site().policy.allow_hosts.is_empty()).then(|| Arc::new(web::Fetch(site())) as _),
            ),
        ),
        Arc::new(instructions::Instructions(site())),
    ]
}

/// A tool's name as users write it in a file. Those of MCP servers cannot be checked before the servers start.
fn known_tool(name: &str, tools: &[String]) -> Result<String, String> {
    let tidy = name.trim().trim_end_matches("__*");
    let known =
        tools.iter().find(|known| known.eq_ignore_ascii_case(tidy)).cloned().or_else(|| mcp::mended(tidy));
    known.ok_or_else(|| format!("unknown tool `{name}`; {}", suggest(name, tools.iter().map(String::as_str))))
}

/// The latest thing that a person said.
fn latest_message(state: &State) -> Option<&String> {
    state.messages().iter().rev().find_map(|message| match &**message {
        Message::User(text) => Some(text),
        _ => None,
    })
}

/// The files that a call names.
pub(crate) fn paths_of(call: &Call) -> Vec<String> {
    let arguments = call.parsed().unwrap_or_default();
    let text = |name| arguments.get(name).and_then(|value| value.as_str());
    let patched =
        text("input").filter(|_| call.name == "apply_patch").map(edit::paths_in).unwrap_or_default();
    ["path", "file_path"].into_iter().filter_map(text).map(Into::into).chain(patched).collect()
}
