//! How freely the agent works. A mode is only a role and a rail, so the gate and the journal know it as such.

use bogie_harness::{Error, Outlook, Settings};

use super::Conversation;

pub(super) const PLANNER: &str = "planner";
const APPROVALS: &str = "approvals";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Auto,
    Ask,
    Plan,
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::Auto, Self::Ask, Self::Plan];

    pub fn of(outlook: &Outlook) -> Self {
        match outlook {
            Outlook { role, .. } if role == PLANNER => Self::Plan,
            Outlook { asks: true, .. } => Self::Ask,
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

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Auto => "Works freely inside the sandbox",
            Self::Ask => "Asks before each command and edit",
            Self::Plan => "Reads and plans, and cannot write",
        }
    }
}

impl Conversation {
    /// Makes `change` only if the next message could be worked on after it.
    pub fn change(&mut self, change: impl FnOnce(&mut Self)) -> Result<Outlook, Error> {
        if self.is_live() {
            return Err(Error::Refused("another process has the run; wait for it, or stop it".into()));
        }
        let mut changed = self.clone();
        change(&mut changed);
        let outlook = changed.outlook()?;
        // Background jobs have the gate of the role that started them.
        if changed.settings.role != self.settings.role {
            tokio::spawn(self.close());
        }
        *self = changed;
        Ok(outlook)
    }

    /// `now` is its outlook.
    pub fn set_mode(&mut self, mode: Mode, now: &Outlook) {
        match (Mode::of(now) == Mode::Plan, mode == Mode::Plan) {
            (false, true) => {
                (self.planning_for, self.settings.role) = (Some(now.role.clone()), Some(PLANNER.into()))
            }
            (true, false) => self.set_role(&self.planning_for.clone().unwrap_or("coder".into())),
            _ => {}
        }
        switch(&mut self.settings, APPROVALS, mode == Mode::Ask);
    }

    pub fn set_role(&mut self, role: &str) {
        (self.planning_for, self.settings.role) = (None, Some(role.into()));
    }

    /// An address and a window are meant for one provider, and go no further.
    pub fn set_model(&mut self, model: &str, base_url: Option<&str>) {
        let provider = |model: &str| model.split('/').next().map(str::to_lowercase);
        let settings = &mut self.settings;
        if settings.model.as_deref().and_then(provider) != provider(model) {
            (settings.base_url, settings.context_window) = (None, None);
        }
        settings.model = Some(model.into());
        settings.base_url = base_url.map(Into::into).or(settings.base_url.take());
    }

    pub fn set_goal(&mut self, goal: Option<String>, checks: Vec<String>) {
        (self.settings.goal, self.settings.check, self.attendance.replaces_goal) = (goal, checks, true);
        switch(&mut self.settings, "goal", true);
    }
}

fn switch(settings: &mut Settings, rail: &str, on: bool) {
    settings.with.retain(|name| name != rail);
    settings.without.retain(|name| name != rail);
    if on { &mut settings.with } else { &mut settings.without }.push(rail.into());
}
