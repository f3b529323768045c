//! Tells the model and the user what the sandbox allows, and when it has stepped in.

use std::sync::Arc;

use bogie_rail::{Advice, Call, Decision, Output, Rail, RailResult, Verdict, View, async_trait};
use bogie_sandbox::Mode;

use super::Site;

pub(super) struct Confinement(pub Arc<Site>);

#[async_trait]
impl Rail for Confinement {
    fn name(&self) -> &str {
        "sandbox"
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        let policy = &self.0.policy;
        let mut text = format!(
            "The workspace is {}; commands and relative paths start there.",
            policy.workspace.display()
        );
        if policy.enforce {
            let mut writable = Vec::from_iter(policy.write.then(|| "the workspace".to_owned()));
            writable.extend(
                policy.allow_write.iter().map(|path| path.display().to_string()).chain(["$TMPDIR".into()]),
            );
            let network = match policy.allow_hosts.is_empty() {
                true => "There is no outside network".into(),
                false => format!("The network reaches only {}", policy.allow_hosts.join(", ")),
            };
            text += &format!(" A sandbox lets you write only to {}. {network}.", writable.join(" and "));
        }
        Ok(Some(text))
    }

    async fn before_run(&self, _agent: &View<'_>) -> RailResult {
        Ok(self.0.weakness().into_iter().fold(Advice::none(), Advice::warn))
    }

    async fn before_tool(&self, agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        // Writing back a file that was read with its key masked would destroy the key.
        let rule = "this call holds an API key or the mask of one, and would write the mask; leave that text as it is";
        let masked = self.0.secrets.is_masked_in(&call.arguments) && agent.stack.acts(call);
        Ok(if masked { Verdict::Rule(Decision::Deny, rule.into()) } else { Verdict::Pass })
    }

    async fn after_tool(&self, agent: &View<'_>, _call: &Call, output: &Output) -> RailResult {
        let sandbox = &self.0.sandbox;
        let notices = sandbox.notices();
        let advice = notices.iter().fold(Advice::none(), |advice, notice| advice.note(notice).warn(notice));
        // The tool has told the model. The user, who holds the flag, hears of each kind of denial once.
        let mut told: Vec<String> = agent.memo().unwrap_or_default();
        let denial = (output.error && notices.is_empty()).then(|| sandbox.explain(&output.text)).flatten();
        Ok(match denial.filter(|denial| !told.contains(denial)) {
            Some(denial) => {
                told.push(denial.clone());
                advice.warn(denial).remember(told)
            }
            None => advice,
        })
    }
}

impl Site {
    /// What the user should know about promises that do not hold here.
    pub fn weakness(&self) -> Option<String> {
        match self.sandbox.mode() {
            Mode::Off => {
                Some("the sandbox is off: commands can do whatever you can, whatever the role".into())
            }
            _ => self.sandbox.weakness(),
        }
    }
}
