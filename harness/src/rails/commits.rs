//! Commits the changes of a run that has a private workspace to its branch, each time that the run ends.

use std::sync::Arc;

use bogie_rail::transcript::latest_user_message;
use bogie_rail::{
    Advice, Capability, Ending, NoOptions, Rail, RailFactory, RailInfo, RailResult, Status, View, Workspace,
    async_trait,
};

const NAME: &str = "commits";

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let mut info = RailInfo::new(NAME, "Commits the run's changes to its branch under --worktree.")
        .when(|agent| agent.own_branch)
        .needs("checkpoints")
        .provides(Capability::Commits);
    info.refuse_with =
        Some("the `commits` rail comes with --worktree, so that it never commits to your branch");
    info.factory(|_: NoOptions, context| Ok(Commits(context.workspace.clone())))
}

struct Commits(Arc<dyn Workspace>);

#[async_trait]
impl Rail for Commits {
    fn name(&self) -> &str {
        NAME
    }

    async fn after_run(&self, agent: &View<'_>, ending: &Ending) -> RailResult {
        // The first checkpoint comes before the first call that can change anything.
        if agent.state.checkpoints().is_empty() {
            return Ok(Advice::none());
        }
        let task = latest_user_message(&agent.state).or(agent.state.flow()).unwrap_or("Work in progress");
        let outcome = match ending.status {
            Status::Complete => ending.result.clone().unwrap_or_default(),
            status => {
                format!("Not finished ({}): {}", status.name(), ending.reason.as_deref().unwrap_or_default())
            }
        };
        Ok(match self.0.commit(task, &outcome).await {
            Ok(()) => Advice::none(),
            Err(error) => Advice::none().warn(error.to_string()),
        })
    }
}
