//! What a role gets, without starting a run.

use std::path::PathBuf;

use bogie_rail::{PromptShare, ToolSpec};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::home::Home;
use crate::providers::{self, ModelInfo};
use crate::runtime::AgentConfig;
use crate::runtime::Launch;
use crate::tokens::count_tokens;

/// A role's rails, tools and sandbox. As JSON, it is what `bogie rails --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Description {
    /// The role's name.
    pub role: String,
    /// What it is for.
    pub description: String,
    /// The role's own prompt, named `role`, and then each rail.
    pub rails: Vec<RailCost>,
    /// `namespaces`, `landlock` or `off`.
    pub sandbox: String,
    /// Where it may write, besides its temporary folder.
    pub writable: Vec<PathBuf>,
    /// Patterns in the workspace that it may not write.
    pub protected: Vec<String>,
    /// The hosts that it may reach.
    pub hosts: Vec<String>,
    /// The files whose policies judge its calls.
    pub policies: Vec<PathBuf>,
    /// What the user should know.
    pub warnings: Vec<String>,
}

/// What one rail adds to every request.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RailCost {
    /// The rail.
    pub name: String,
    /// The tools that are described up front.
    pub tools: Vec<String>,
    /// The tools that are described on demand.
    pub on_demand: Vec<String>,
    /// Its prompt and its tools, in tokens of the `o200k_base` encoding.
    pub tokens: usize,
}

/// Describes the agent that `launch` would start.
pub async fn describe(home: &Home, launch: Launch) -> Result<Description> {
    let agent = AgentConfig::new(home, &launch, None)?;
    let settings = &agent.config.settings;
    let model =
        settings.model.clone().or_else(|| Some(providers::choose(&settings.connect_options()).ok()?.0));
    let info = ModelInfo::of(&model.unwrap_or_default(), &settings.models)?;
    let (environment, _folder) = agent.temporary_environment().await?;
    let shares =
        async { agent.described_stack(&environment, info)?.shares().await.map_err(Error::failed) }.await;
    environment.sandbox.close().await;
    let (policy, config) = (&environment.policy, &agent.config);
    let existing =
        settings.sandbox.protect_existing.iter().map(|glob| format!("the present files of {glob}"));

    Ok(Description {
        role: config.role.name.clone(),
        description: config.role.description.clone(),
        rails: shares?.into_iter().map(cost).collect(),
        sandbox: environment.sandbox.mode().to_string(),
        writable: policy
            .write
            .then_some(&policy.workspace)
            .into_iter()
            .chain(&policy.allow_write)
            .cloned()
            .collect(),
        protected: policy.protect.iter().cloned().chain(existing).collect(),
        hosts: policy.allow_hosts.clone(),
        policies: config
            .policies
            .iter()
            .flat_map(|sourced| {
                [sourced.source.clone().into()].into_iter().chain(sourced.policy.rego.clone())
            })
            .collect(),
        warnings: config.warnings.iter().cloned().chain(environment.weakness().map(Into::into)).collect(),
    })
}

fn cost(share: PromptShare) -> RailCost {
    let json = |spec: &ToolSpec| serde_json::to_string(spec).unwrap_or_default();
    let texts = share.tools.iter().map(json).chain([share.section]);
    RailCost {
        tokens: texts.map(|text| count_tokens(&text) as usize).sum(),
        name: if share.rail.is_empty() { "role".into() } else { share.rail },
        tools: share.tools.into_iter().map(|spec| spec.name).collect(),
        on_demand: share.on_demand,
    }
}
