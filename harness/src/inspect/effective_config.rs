//! What a launch comes to, for a front end to show before it starts a run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bogie_rail::Capability;

use super::typed_commands::{agent_config, custom_commands};
use crate::config::{Config, Effort, Settings};
use crate::error::Result;
use crate::history::History;
use crate::home::Home;
use crate::prompts::commands::CustomCommand;
use crate::providers;
use crate::rails;
use crate::runtime::Launch;

/// What a launch comes to, once the configuration is applied.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EffectiveConfig {
    /// `PROVIDER/NAME`.
    pub model: String,
    /// The settings that no file gives.
    pub flags: Settings,
    /// The model's window, in tokens.
    pub window: u64,
    /// The kind of agent.
    pub role: String,
    /// The names of all roles.
    pub roles: Vec<String>,
    /// How hard the model thinks, if that is set.
    pub effort: Option<&'static str>,
    /// The user's own slash commands.
    pub commands: Vec<CustomCommand>,
    /// True if a person is asked about each change.
    pub asks: bool,
    /// Whether the kernel enforces its gate.
    pub confined: bool,
    /// What a judge must find.
    pub goal: Option<String>,
    /// What must exit 0.
    pub checks: Vec<String>,
    /// The folder that it works in.
    pub workspace: PathBuf,
}

impl EffectiveConfig {
    /// The configuration of a new run, or of `run` if it is taken up. It starts and sends nothing.
    pub fn of(home: &Home, run: Option<&History>, launch: &Launch) -> Result<Self> {
        let mut agent = agent_config(home, run, launch)?;
        let commands = custom_commands(&agent);
        let connection = agent.connect()?.0.swap_remove(0).connection;
        let asks = agent.asks_for(Capability::Approval);
        let Config { role, roles, settings, .. } = agent.config;
        Ok(Self {
            window: connection.window,
            model: connection.name,
            flags: agent.flags,
            roles,
            commands,
            effort: settings.effort.map(Effort::name),
            asks,
            role: role.name,
            confined: settings.sandbox.enabled != Some(false),
            goal: settings.goal,
            checks: settings.check,
            workspace: agent.workspace,
        })
    }

    /// Whether all that a new run lacks is a model: none is named, and no key is set.
    pub fn lacks_model(home: &Home, workspace: &Path, flags: &Settings) -> bool {
        let registry = rails::registry(&[], &BTreeMap::new());
        // Options do not bear on the model, and their prompt files have not been read.
        let flags = Settings { rails: BTreeMap::new(), tools: BTreeMap::new(), ..flags.clone() };
        Config::load(home, workspace, flags, &registry).is_ok_and(|Config { settings, .. }| {
            settings.model.is_none()
                && settings.base_url.is_none()
                && providers::choose(&settings.connect_options()).is_err()
        })
    }
}
