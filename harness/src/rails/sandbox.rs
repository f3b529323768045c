//! Tells the model and the user what the sandbox allows, and when it has stepped in.

use std::sync::Arc;

use bogie_rail::{
    Advice, Call, Decision, Ending, Environment, Output, Rail, RailFactory, RailInfo, RailResult, Verdict,
    View, async_trait, fill,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::grants::{ACCESS_NEEDED, Grant};
use crate::config::import::rule::ImportedRule;

const NAME: &str = "sandbox";
const MASKS_TOPIC: &str = "masks";
/// What the model is told when it is first shown a mask.
const ABOUT_MASKS: &str = "Each `[masked …]` hides a secret from you; files and programs have the real value. Copy a \
                           mask exactly to keep or use its secret: file tools and `bash` put the value back. So never \
                           write one where the secret does not belong, such as an example, a test or a commit.";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The part of the system prompt that names the workspace. `{workspace}` is its path.
    prompt: String,
    /// What follows if the sandbox is on. `{writable}` lists where the agent may write, and `{network}` says what it
    /// may reach.
    confined_prompt: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            prompt: "The workspace is {workspace}; commands and relative paths start there.".into(),
            confined_prompt: "A sandbox lets you write only to {writable}. {network}.".into(),
        }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let mut info = RailInfo::new(NAME, "Tells the model and the user what the sandbox allows.").always();
    info.refuse_without = Some("the sandbox cannot be left out as a rail; use --sandbox off");
    info.factory(|options, context| {
        let can_be_granted_access = context.agent.can_be_granted_access;
        Ok(SandboxNotes {
            options,
            environment: context.environment.clone(),
            can_be_granted_access,
            imported_rules: context.agent.setting("imported_rules")?,
        })
    })
}

/// Its memo lists what is said only once: each kind of denial to the user, and what masks are to the model.
struct SandboxNotes {
    options: Options,
    environment: Arc<dyn Environment>,
    can_be_granted_access: bool,
    imported_rules: Vec<ImportedRule>,
}

impl SandboxNotes {
    /// Whether `text` holds the mask of one of the workspace's secrets.
    fn holds_secret_mask(&self, text: &str) -> bool {
        self.environment.unmask(text).map_or(true, |unmasked| !unmasked.secrets.is_empty())
    }
}

#[async_trait]
impl Rail for SandboxNotes {
    fn name(&self) -> &str {
        NAME
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        let sandbox = self.environment.sandbox();
        let mut text = fill(&self.options.prompt, &[("workspace", &sandbox.workspace.to_string_lossy())]);
        if sandbox.enforced {
            let mut writable = Vec::from_iter(sandbox.write.then(|| "the workspace".to_owned()));
            writable.extend(
                sandbox.allow_write.iter().map(|path| path.display().to_string()).chain(["$TMPDIR".into()]),
            );
            let network = match sandbox.allow_hosts.is_empty() {
                true => "There is no outside network".into(),
                false => format!("The network reaches only {}", sandbox.allow_hosts.join(", ")),
            };
            let values = [("writable", &*writable.join(" and ")), ("network", &network)];
            text = format!("{text} {}", fill(&self.options.confined_prompt, &values));
        }
        Ok(Some(text))
    }

    async fn before_run(&self, _agent: &View<'_>) -> RailResult {
        Ok(self.environment.sandbox().weakness.iter().fold(Advice::none(), Advice::warn))
    }

    async fn before_tool(&self, agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        // Writing back a file that was read with its key masked would destroy the key.
        let rule = "this call holds an API key or the mask of one, and would write the mask; leave that text as it is";
        if self.environment.holds_mask(&call.arguments) && agent.stack.acts(call) {
            return Ok(Verdict::Rule(Decision::Deny, rule.into()));
        }
        // An MCP server is never given a secret, so it might store the mask over one.
        if call.name.starts_with("mcp__") && self.holds_secret_mask(&call.arguments) && agent.stack.acts(call)
        {
            let rule = "this tool would get the mask of a secret and not the secret; leave the mask out, or use a \
                        file tool or `bash`";
            return Ok(Verdict::Rule(Decision::Deny, rule.into()));
        }
        Ok(Verdict::Pass)
    }

    async fn after_tool(&self, agent: &View<'_>, call: &Call, output: &Output) -> RailResult {
        let notices = self.environment.notices();
        let mut advice =
            notices.iter().fold(Advice::none(), |advice, notice| advice.note(notice).warn(notice));
        // The tool has explained a denial to the model. The user, who can allow the action, is told once of each kind.
        let mut told: Vec<String> = agent.memo().unwrap_or_default();
        let denial =
            (output.error && notices.is_empty()).then(|| self.environment.explain(&output.text)).flatten();
        let told_before = told.len();
        let missing = (self.can_be_granted_access && (output.error || !notices.is_empty()))
            .then(|| {
                self.environment
                    .missing_access(&call.subject(), &format!("{}\n{}", notices.join("\n"), output.text))
            })
            .flatten();
        let may_ask = |flag: &String| {
            Grant::awaited(&format!("{ACCESS_NEEDED}{flag}"))
                .is_some_and(|grant| !ImportedRule::forbid(&self.imported_rules, &grant))
        };
        // The user is asked about the same access once for each message.
        let topic = |flag: &String| format!("{} {flag}", agent.state.user_messages());
        if let Some(flag) = missing.filter(|flag| !told.contains(&topic(flag)) && may_ask(flag)) {
            told.push(topic(&flag));
            advice = advice.end(Ending::waiting(format!("{ACCESS_NEEDED}{flag}")));
        } else if let Some(denial) = denial.filter(|denial| !told.contains(denial)) {
            told.push(denial.clone());
            advice = advice.warn(denial);
        }
        if !told.iter().any(|topic| topic == MASKS_TOPIC) && self.holds_secret_mask(&output.text) {
            told.push(MASKS_TOPIC.into());
            advice = advice.note(ABOUT_MASKS);
        }
        Ok(if told.len() > told_before { advice.remember(told) } else { advice })
    }
}
