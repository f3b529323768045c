//! Puts each call that can change something to a person.

use std::sync::Arc;

use bogie_rail::{
    Call, Capability, Decision, NoOptions, Rail, RailFactory, RailInfo, RailResult, Verdict, View,
    async_trait,
};
use serde_json::Value;

use crate::plain_commands::{EVERY_CHANGE, only_reads};

const NAME: &str = "approvals";

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let mut info =
        RailInfo::new(NAME, "Asks a person before each change.").on_request().provides(Capability::Approval);
    info.guards = true;
    info.inherited = true;
    info.factory(|_: NoOptions, _| Ok(Approvals))
}

struct Approvals;

#[async_trait]
impl Rail for Approvals {
    fn name(&self) -> &str {
        NAME
    }

    async fn before_tool(&self, agent: &View<'_>, call: &Call) -> RailResult<Verdict> {
        let is_plain_read = || {
            call.name == "bash"
                && call.parsed().is_ok_and(|arguments| {
                    arguments.get("command").and_then(Value::as_str).is_some_and(only_reads)
                })
        };
        Ok(match agent.stack.acts(call) && !is_plain_read() {
            true => Verdict::Rule(Decision::Ask, EVERY_CHANGE.into()),
            false => Verdict::Pass,
        })
    }
}
