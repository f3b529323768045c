//! Tells the model and the user what the sandbox allows, and when it has stepped in.

use std::sync::Arc;

use bogie_rail::{
    Advice, Call, Decision, Environment, Output, Rail, RailFactory, RailInfo, RailResult, Verdict, View,
    async_trait, fill,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const NAME: &str = "sandbox";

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
    info.factory(|options, context| Ok(SandboxNotes { options, environment: context.environment.clone() }))
}

/// Its memo lists the kinds of denial that the user has been told of.
struct SandboxNotes {
    options: Options,
    environment: Arc<dyn Environment>,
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
        let masked = self.environment.holds_mask(&call.arguments) && agent.stack.acts(call);
        Ok(if masked { Verdict::Rule(Decision::Deny, rule.into()) } else { Verdict::Pass })
    }

    async fn after_tool(&self, agent: &View<'_>, _call: &Call, output: &Output) -> RailResult {
        let notices = self.environment.notices();
        let advice = notices.iter().fold(Advice::none(), |advice, notice| advice.note(notice).warn(notice));
        // The tool has explained a denial to the model. The user, who can allow the action, is told once of each kind.
        let mut told: Vec<String> = agent.memo().unwrap_or_default();
        let denial =
            (output.error && notices.is_empty()).then(|| self.environment.explain(&output.text)).flatten();
        Ok(match denial.filter(|denial| !told.contains(denial)) {
            Some(denial) => {
                told.push(denial.clone());
                advice.warn(denial).remember(told)
            }
            None => advice,
        })
    }
}
