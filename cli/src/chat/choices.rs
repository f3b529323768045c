//! The questions that the chat asks with a menu of three choices: yes, a wider yes, and no.

use super::Chat;
use crate::conversation::{AccessPrompt, ApprovalDecision, ApprovalPrompt, PermissionMode};
use crate::render::terminal::{FAINT, one_line};

/// What the agent is told when the user approves its plan.
const GO: &str = "The plan is approved. Carry it out.";

pub enum Question {
    /// May this call run?
    Call(Box<ApprovalPrompt>),
    /// May the sandbox allow what it has just refused?
    Access(AccessPrompt),
    /// Is the plan to be carried out?
    Plan,
}

pub struct ChoiceMenu {
    pub question: Question,
    /// The index of the highlighted choice.
    pub selected: usize,
}

impl ChoiceMenu {
    pub fn new(question: Question) -> Self {
        // A command's own output led to a question of access, so a stray Enter must not grant it.
        Self { selected: if matches!(question, Question::Access(_)) { 2 } else { 0 }, question }
    }

    pub fn choices(&self) -> [String; 3] {
        match &self.question {
            Question::Call(prompt) => [
                "Allow once".into(),
                format!("Always allow {}", one_line(&prompt.always_scope(), 200)),
                "Deny".into(),
            ],
            Question::Access(_) => {
                ["Allow once, for this message", "Always allow in this repository", "Deny"].map(Into::into)
            }
            Question::Plan => {
                ["Approve and go", "Approve, and ask before each change", "Keep planning"].map(Into::into)
            }
        }
    }

    /// What the empty editor says.
    pub fn hint(&self) -> &'static str {
        match self.question {
            Question::Plan => "Or say what to change in the plan",
            _ => "Or deny it, and say what to do instead",
        }
    }

    /// True if the run has stopped waiting for the answer.
    pub fn is_withdrawn(&self) -> bool {
        matches!(&self.question, Question::Call(prompt) if prompt.is_withdrawn())
    }
}

impl Chat {
    /// Answers the open question with the choice at this index of its menu.
    pub(super) fn choose(&mut self, choice: usize) {
        self.decide(match choice {
            0 => ApprovalDecision::Once,
            1 => ApprovalDecision::Always,
            _ => ApprovalDecision::Deny(String::new()),
        });
    }

    pub(super) fn decide(&mut self, decision: ApprovalDecision) {
        let Some(ChoiceMenu { question, .. }) = self.choice.take() else { return };
        let said = match (&question, &decision) {
            (Question::Plan, _) => return self.decide_on_plan(decision),
            (Question::Call(prompt), ApprovalDecision::Always) => {
                Some(format!("allowed until you leave: {}", one_line(&prompt.always_scope(), 200)))
            }
            (_, ApprovalDecision::Always) => {
                Some("allowed in this repository, until `bogie trust --revoke`".into())
            }
            (_, ApprovalDecision::Once) => Some("allowed once".into()),
            (_, ApprovalDecision::Deny(text)) if text.is_empty() => Some("denied".into()),
            (Question::Call(_), ApprovalDecision::Deny(text)) => {
                self.scrollback.user_message(text);
                None
            }
            // These words become a message, which is shown when the run takes it.
            (Question::Access(_), ApprovalDecision::Deny(_)) => None,
        };
        self.scrollback.add(said.map(|said| format!("  {FAINT}{said}{FAINT:#}")));
        match question {
            Question::Call(prompt) => prompt.answer(decision),
            Question::Access(prompt) => prompt.answer(decision),
            Question::Plan => {}
        }
    }

    fn decide_on_plan(&mut self, decision: ApprovalDecision) {
        let mode = match decision {
            ApprovalDecision::Once => PermissionMode::Auto,
            ApprovalDecision::Always => PermissionMode::Ask,
            ApprovalDecision::Deny(text) if text.is_empty() => return,
            ApprovalDecision::Deny(text) => return self.send(text),
        };
        self.try_or_show_error(|chat| chat.set_mode(mode).map(|()| chat.send(GO.into())));
    }
}
