//! Applies the deny and ask rules of Claude Code and Codex CLI.

use bogie_rail::{AgentInfo, Decision, RailResult};

use crate::config::import::matching::CallFacts;
use crate::config::import::rule::{ImportedRule, Target};

pub(super) struct ImportedRuleSet {
    rules: Vec<ImportedRule>,
    is_attended: bool,
}

impl ImportedRuleSet {
    pub fn of(agent: &AgentInfo) -> RailResult<Self> {
        Ok(Self { rules: agent.setting("imported_rules")?, is_attended: agent.is_attended })
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The decision and the label of each rule that is about `call`.
    pub fn judge(&self, call: &CallFacts<'_>) -> Vec<(Decision, String)> {
        let is_unreadable = call.script.commands.iter().any(|command| command.words[0].is_none());
        let ruling = |rule: &ImportedRule| {
            let mut label = rule.label.clone();
            if is_unreadable && matches!(rule.target, Target::Command(_)) {
                label = format!("{}, so that rules such as {label} can be checked", super::rules::UNREADABLE);
            }
            // These rules were written for a tool with a person at it. Waiting for one would cost a night's run.
            match rule.decision {
                Decision::Ask if !self.is_attended => {
                    (Decision::Deny, format!("{label} asks, and nobody is there"))
                }
                decision => (decision, label),
            }
        };
        let mut rulings =
            Vec::from_iter(self.rules.iter().filter(|rule| rule.target.matches(call)).map(ruling));
        // Every rule about commands matches one that cannot be read, and a question need name only one of them.
        rulings.dedup_by(|next, first| is_unreadable && next.0 == first.0);
        rulings
    }
}
