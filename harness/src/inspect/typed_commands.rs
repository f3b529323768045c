//! What a user types besides plain messages: a slash command of their own, or a shell command.

use bogie_rail::{Command, CommandOutput, Decision, Environment};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::config::import::matching::{CallFacts, places_in};
use crate::config::import::rule::{ImportedRule, Target};
use crate::environment::{EnvironmentGuard, LocalEnvironment, scratch};
use crate::error::{Error, Result};
use crate::history::History;
use crate::home::Home;
use crate::plain_commands::only_reads;
use crate::prompts::commands::CustomCommand;
use crate::runtime::{AgentConfig, Launch, RunHeader};
use crate::shell_syntax::Script;
use crate::text::plain_output;

/// The configuration of a new run, or of `run` if it is taken up.
pub(super) fn agent_config(home: &Home, run: Option<&History>, launch: &Launch) -> Result<AgentConfig> {
    let earlier = run.map(|run| RunHeader::of(&run.contents()?.records)).transpose()?;
    AgentConfig::new(home, launch, earlier)
}

pub(super) fn custom_commands(agent: &AgentConfig) -> Vec<CustomCommand> {
    let personal = Some(&*agent.home.config).filter(|_| agent.config.settings.import.has_personal());
    CustomCommand::find(&agent.workspace, personal).0
}

/// The prompt that `message` stands for if it calls one of the user's slash commands, and otherwise `message` itself.
pub async fn expand_command(
    home: &Home,
    run: Option<&History>,
    launch: &Launch,
    message: &str,
) -> Result<String> {
    let Some((name, argument)) = CustomCommand::split(message) else { return Ok(message.into()) };
    let mut agent = agent_config(home, run, launch)?;
    let commands = custom_commands(&agent);
    let Some(command) = CustomCommand::named(&commands, &name) else { return Ok(message.into()) };
    agent.config.role.gate.write = false;
    let sandbox = OnceCell::new();
    let mut outputs = Vec::new();
    for script in command.shell_commands(argument, &agent.workspace)? {
        let mut output = None;
        if may_run_unasked(&agent, &script) {
            let (environment, _) = sandbox.get_or_try_init(|| agent.temporary_environment()).await?;
            let ran =
                environment.run(Command::bash(&script).timeout(std::time::Duration::from_secs(120))).await;
            output = ran.ok().filter(|ran| ran.code == Some(0));
        }
        outputs.push(match output {
            Some(ran) => plain_output(&ran.text).trim_end().to_owned(),
            None => format!("[run this first, and use its output here: `{script}`]"),
        });
    }
    if let Some((environment, _folder)) = sandbox.into_inner() {
        EnvironmentGuard(environment).end().await;
    }
    let mut outputs = outputs.into_iter();
    command.fill(argument, &agent.workspace, |_| outputs.next().unwrap_or_default())
}

/// Whether a shell command in a prompt may run before the agent does. Any other is left to the agent, so that it meets
/// the same guards, workspace and checkpoints as all its calls.
fn may_run_unasked(agent: &AgentConfig, script: &str) -> bool {
    let config = &agent.config;
    let has_own_guards = !config.policies.is_empty()
        || !config.command_rails.is_empty()
        || config.extensions.hooks.runnable.iter().any(|hook| hook.event == "PreToolUse");
    let call = CallFacts {
        tool: "bash",
        arguments: &json!({"command": script}),
        script: &Script::parse(script),
        paths: &[],
        places: &|path| places_in(&agent.workspace, path),
    };
    // A search could come upon a file that a rule is about, unless the kernel hides that file.
    let asks_about_reads =
        |rule: &ImportedRule| rule.decision == Decision::Ask && matches!(rule.target, Target::Read(_));
    only_reads(script)
        && agent.denied_files().tracked.is_empty()
        && !config.imported_rules.iter().any(asks_about_reads)
        && !has_own_guards
        && config.settings.worktree != Some(true)
        && config.settings.sandbox.enabled != Some(false)
        && !config.imported_rules.iter().any(|rule| rule.target.matches(&call))
}

/// Runs `script` with the user's own rights, but without the models' keys, where the agent works. Dropping the future
/// ends it and all that it started.
pub async fn run_as_user(
    home: &Home,
    run: Option<&History>,
    launch: &Launch,
    script: &str,
) -> Result<CommandOutput> {
    let agent = agent_config(home, run, launch)?;
    let folder = agent.temporary_folder()?;
    let (mut policy, artifacts) = agent.sandbox_policy(run.map_or(folder.path(), History::folder), &[])?;
    if run.is_some() && agent.config.settings.worktree == Some(true) {
        let kept = launch.session.resources.as_ref().and_then(|resources| resources.policy());
        policy = kept
            .ok_or_else(|| Error::refused("the run's private workspace is not open; send a message first"))?;
    }
    policy.enforce = false;
    policy.scratch = scratch(folder.path());
    let guard =
        EnvironmentGuard(LocalEnvironment::launch(policy, artifacts, agent.shared.secrets.clone()).await?);
    let ran = guard.0.run(Command::bash(script).timeout(std::time::Duration::from_hours(24))).await;
    guard.end().await;
    let ran = ran.map_err(|error| Error::failed(format!("cannot start bash: {error}")))?;
    Ok(CommandOutput { text: plain_output(&ran.text), ..ran })
}
