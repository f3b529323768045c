//! Puts each call that can change something to a person.

use bogie_rail::{Call, Decision, Rail, RailResult, Verdict, View, async_trait};

pub(super) struct Approvals;

#[async_trait]
impl Rail for Approvals {
    fn name(&self) -> &str {
        "approvals"
    }

    async fn before_tool(&self, agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        Ok(match agent.stack.acts(call) {
            true => Verdict::Rule(Decision::Ask, "every change needs approval".into()),
            false => Verdict::Pass,
        })
    }
}
