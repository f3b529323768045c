//! The modes `auto`, `ask` and `plan`. A mode is only a choice of role and of the `approvals` rail, so the
//! gate and the journal need no notion of modes.

use bogie_harness::{EffectiveConfig, Error, Settings, built_in_rail};
use bogie_rail::Capability;

use super::Conversation;

pub(super) const PLANNER: &str = "planner";

#[derive(Clone, Copy, PartialEq)]
pub enum PermissionMode {
    Auto,
    Ask,
    Plan,
}

impl PermissionMode {
    pub const ALL: [Self; 3] = [Self::Auto, Self::Ask, Self::Plan];

    pub fn of(config: &EffectiveConfig) -> Self {
        match config {
            EffectiveConfig { role, .. } if role == PLANNER => Self::Plan,
            EffectiveConfig { asks: true, .. } => Self::Ask,
            _ => Self::Auto,
        }
    }

    pub fn named(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let hint = bogie_rail::suggest(name, Self::ALL.map(Self::name));
            Error::Refused(format!("unknown mode `{name}`; {hint}"))
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Ask => "ask",
            Self::Plan => "plan",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Auto => "Works freely inside the sandbox",
            Self::Ask => "Asks before each edit, and each command that does more than read",
            Self::Plan => "Reads and plans, and cannot write",
        }
    }
}

impl Conversation {
    /// Applies `change` and returns the new configuration. If that configuration is not valid, the
    /// conversation stays as it was.
    pub fn change(&mut self, change: impl FnOnce(&mut Self)) -> Result<EffectiveConfig, Error> {
        if self.is_live() {
            return Err(Error::Refused("another process has the run; wait for it, or stop it".into()));
        }
        let mut changed = self.clone();
        change(&mut changed);
        let config = changed.config()?;
        // Background jobs keep the gate of the role that started them, so end them when the role changes.
        if changed.settings.role != self.settings.role {
            tokio::spawn(self.close());
        }
        *self = changed;
        Ok(config)
    }

    /// Switches to `mode`. `config` is the conversation's current configuration.
    pub fn set_mode(&mut self, mode: PermissionMode, config: &EffectiveConfig) {
        match (PermissionMode::of(config) == PermissionMode::Plan, mode == PermissionMode::Plan) {
            (false, true) => {
                self.role_before_plan = Some(config.role.clone());
                self.settings.role = Some(PLANNER.into());
            }
            (true, false) => self.set_role(&self.role_before_plan.clone().unwrap_or("coder".into())),
            _ => {}
        }
        set_rail(&mut self.settings, Capability::Approval, mode == PermissionMode::Ask);
    }

    pub fn set_role(&mut self, role: &str) {
        self.role_before_plan = None;
        self.settings.role = Some(role.into());
    }

    /// Switches to `model`. If the provider changes, the base URL and the context window are dropped, because
    /// they were meant for the old one.
    pub fn set_model(&mut self, model: &str, base_url: Option<&str>) {
        let provider = |model: &str| model.split('/').next().map(str::to_lowercase);
        let settings = &mut self.settings;
        if settings.model.as_deref().and_then(provider) != provider(model) {
            settings.base_url = None;
            settings.context_window = None;
        }
        settings.model = Some(model.into());
        settings.base_url = base_url.map(Into::into).or(settings.base_url.take());
    }

    pub fn set_goal(&mut self, goal: Option<String>, checks: Vec<String>) {
        self.settings.goal = goal;
        self.settings.check = checks;
        self.session_options.replaces_goal = true;
        set_rail(&mut self.settings, Capability::Goal, true);
    }
}

/// Adds or leaves out the rail that does this job.
fn set_rail(settings: &mut Settings, capability: Capability, on: bool) {
    let rail = built_in_rail(capability);
    settings.with.retain(|name| *name != rail);
    settings.without.retain(|name| *name != rail);
    let list = if on { &mut settings.with } else { &mut settings.without };
    list.push(rail);
}
