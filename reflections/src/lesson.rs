//! One lesson, and what it may hold.

use serde::{Deserialize, Serialize};

use crate::secrets::scrub;

const WHEN_BYTES: usize = 300;
const ADVICE_BYTES: usize = 700;
const EVIDENCE_BYTES: usize = 400;
const NAME_BYTES: usize = 200;
pub(crate) const MAX_KEYWORDS: usize = 50;
const KEYWORD_BYTES: usize = 60;
pub(crate) const MAX_EXAMPLES: usize = 24;
pub(crate) const EXAMPLE_BYTES: usize = 300;

/// How the run that a lesson comes from really ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The run's checks passed.
    CheckPassed,
    /// A judge found its goal met.
    JudgePassed,
    /// A check failed.
    CheckFailed,
    /// A judge found its goal not met.
    JudgeFailed,
    /// The run was blocked or reached a limit, and no check or judge had failed it.
    Unfinished,
    /// The model said that it was done, and nothing verified that.
    Unverified,
    /// A person wrote the lesson.
    #[default]
    Added,
}

impl Outcome {
    /// A phrase that says where a lesson came from, to follow the word "from".
    pub fn source(self) -> &'static str {
        match self {
            Self::CheckPassed => "a run that passed its check",
            Self::JudgePassed => "a run that a judge passed",
            Self::CheckFailed => "a run that failed its check",
            Self::JudgeFailed => "a run that a judge failed",
            Self::Unfinished => "a run that did not finish",
            Self::Unverified => "a run that nothing verified",
            Self::Added => "a person",
        }
    }

    /// Whether the run succeeded, if a check or a judge said.
    pub(crate) fn verdict(self) -> Option<bool> {
        match self {
            Self::CheckPassed | Self::JudgePassed => Some(true),
            Self::CheckFailed | Self::JudgeFailed => Some(false),
            _ => None,
        }
    }
}

/// Something that is worth knowing next time. As JSON, it is a line of an export.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Lesson {
    /// The lesson's number, which is unique only within one store.
    pub id: i64,
    /// The repository that it belongs to, or [`Lesson::GLOBAL`].
    pub scope: String,
    /// The situation in which it applies.
    pub when: String,
    /// What to do.
    pub advice: String,
    /// What happened in the run that supports the advice.
    pub evidence: String,
    /// Other words by which it is found.
    pub keywords: Vec<String>,
    /// Tasks and errors to which the lesson applies. Recall matches their words too, but no model is shown
    /// them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<String>,
    /// The run that it came from.
    pub run: Option<String>,
    /// How that run ended.
    pub outcome: Outcome,
    /// When it was first learnt, in milliseconds since 1970.
    pub created: u64,
    /// How often it has been learnt.
    pub seen: u32,
    /// How many runs that were shown the lesson had a verified success.
    pub helped: u32,
    /// How many runs that were shown the lesson had a verified failure.
    pub failed: u32,
}

impl Lesson {
    /// The scope of a lesson for every repository.
    pub const GLOBAL: &str = "global";

    /// A lesson that a person gives.
    pub fn new(scope: &str, when: &str, advice: &str) -> Self {
        Self { scope: scope.into(), when: when.into(), advice: advice.into(), ..Self::default() }
    }

    /// Whether it is no longer recalled, because the runs that were shown it keep failing.
    pub fn is_retired(&self) -> bool {
        u64::from(self.failed) >= 3 * (u64::from(self.helped) + 1)
    }

    /// The lesson with each text on one line and without secrets, or why it cannot be kept.
    pub fn cleaned(mut self) -> Result<Self, String> {
        // A keyword that is too long is most likely a list with no commas.
        let pieces = |keyword: String| match keyword.len() {
            ..=KEYWORD_BYTES => vec![keyword],
            _ => keyword.split(' ').map(Into::into).collect(),
        };
        let keywords = self.keywords.iter().flat_map(|keyword| pieces(tidied(keyword)));
        self.keywords =
            keywords.filter(|it| (1..=KEYWORD_BYTES).contains(&it.len())).take(MAX_KEYWORDS).collect();
        self.evidence = bogie_rail::clip(&scrub(&self.evidence), EVIDENCE_BYTES - 40).into();
        let limited = [
            ("`when`", &mut self.when, WHEN_BYTES),
            ("`advice`", &mut self.advice, ADVICE_BYTES),
            ("`evidence`", &mut self.evidence, EVIDENCE_BYTES),
        ];
        let names = [&mut self.scope].into_iter().chain(&mut self.run);
        if names.into_iter().any(|name| name.trim().is_empty() || name.len() > NAME_BYTES) {
            return Err(format!("`scope` and `run` must hold 1 to {NAME_BYTES} bytes"));
        }
        if self.examples.len() > MAX_EXAMPLES {
            return Err(format!("the lesson has more than {MAX_EXAMPLES} examples"));
        }
        let examples = self.examples.iter_mut().map(|example| ("an example", example, EXAMPLE_BYTES));
        for (name, text, most) in limited.into_iter().chain(examples) {
            *text = tidied(text);
            if text.len() > most {
                return Err(format!("{name} is longer than {most} bytes"));
            }
        }
        self.examples.retain(|example| !example.is_empty());
        if self.advice.is_empty() { Err("`advice` is empty".into()) } else { Ok(self) }
    }

    /// Its situation and its advice.
    pub fn text(&self) -> String {
        if self.when.is_empty() {
            self.advice.clone()
        } else {
            format!("{}: {}", self.when.trim_end_matches(['.', ':']), self.advice)
        }
    }
}

/// `text` on one line, and without secrets.
pub(crate) fn tidied(text: &str) -> String {
    let text = scrub(text);
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}
