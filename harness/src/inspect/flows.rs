//! Finding, checking and rehearsing flows, none of which starts a run.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::Ending;
use bogie_swarm_flow::{
    Backlog, BacklogItem, DECLARATIONS, Flow, FlowOutput, Library, Limits, Rehearsal, Runner, STARTER,
};

use crate::backlog::BacklogReader;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::flow::{FlowInvocation, backlog_options};
use crate::home::Home;
use crate::repository::top_of;
use crate::runtime::AgentConfig;
use crate::runtime::Launch;

/// The flows that can be run in one workspace.
pub struct Flows(pub(super) AgentConfig);

impl Flows {
    /// The built-in flows, the user's, and those of the workspace that `launch` names.
    pub fn new(home: &Home, launch: &Launch) -> Result<Self> {
        AgentConfig::new(home, launch, None).map(Self)
    }

    /// The name of each.
    pub fn names(&self) -> Vec<String> {
        self.0.library().names()
    }

    /// The flow with this name or path, if nothing shows to be wrong with it without running it.
    pub async fn open(&self, name: &str) -> Result<Flow> {
        self.0.open_flow(name).await
    }

    /// The files that `flow` cannot run without, its own among them.
    pub async fn files(&self, flow: &Flow) -> Vec<PathBuf> {
        flow.files(&self.0.library()).await.into_iter().collect()
    }

    /// Runs a flow on the words of a command line, with `host` in the place of every agent, command and person.
    pub async fn rehearse(
        mut self,
        name: &str,
        argv: &[String],
        host: Rehearsal,
    ) -> Result<Result<FlowOutput, Ending>> {
        let FlowInvocation { flow, args, .. } = self.0.invoke_flow(name, argv).await?;
        let Self(agent) = self;
        let (library, settings) = (agent.library(), agent.config.settings.clone());
        let host = match agent.backlog_reader() {
            Some(reader) => host.with_backlog(rehearsed_backlog(&reader, &settings).await?),
            None => host,
        };
        let role = move |name: &str| agent.fault_of_role(name);
        let host = Arc::new(host.with_role_check(role));
        let mut runner = Runner::new(host.clone());
        runner.library = library;
        runner.seed = 0;
        runner.limits = Limits::new(settings.max_tokens, settings.max_cost);
        let returned = runner.run(async |wf| flow.run(&wf, args).await).await;
        Ok(returned.and_then(|output| host.failure().map_or(Ok(output), Err)))
    }

    /// Writes a new script into the repository's `.bogie/flows`, as a starter or as a copy of a built-in flow,
    /// with type declarations beside it. Returns its path.
    pub fn create(&self, name: &str, from: Option<&str>) -> Result<PathBuf> {
        let name = name.strip_suffix(".ts").unwrap_or(name);
        expect_name(name)?;
        if self.names().iter().any(|known| known.eq_ignore_ascii_case(name)) {
            return Err(Error::refused(format!("there is already a flow `{name}`; choose another name")));
        }
        let text = match from.map(|from| (from, Library::copy(from, name))) {
            None => STARTER.replace("starter", name),
            Some((_, Some(text))) => format!("/// <reference path=\"./bogie.d.ts\" />\n{text}"),
            Some((from, None)) => {
                return Err(Error::refused(format!(
                    "`{from}` is no built-in flow; `bogie flow list` shows them"
                )));
            }
        };
        let folder = self.folder();
        let path = folder.join(format!("{name}.ts"));
        let write = || {
            std::fs::create_dir_all(&folder)?;
            std::fs::write(folder.join("bogie.d.ts"), DECLARATIONS)?;
            std::io::Write::write_all(&mut std::fs::File::create_new(&path)?, text.as_bytes())
        };
        write().map_err(Error::at(&path)).map(|()| path)
    }

    /// Where the repository's new flows go.
    pub(super) fn folder(&self) -> PathBuf {
        self.0.config.root.as_deref().unwrap_or(top_of(&self.0.workspace)).join(".bogie/flows")
    }
}

/// The backlog that `reader` reads. A task in the place of its path stands for a backlog of that one item.
async fn rehearsed_backlog(reader: &BacklogReader, settings: &Settings) -> Result<Backlog> {
    let mut backlog = Backlog::default();
    backlog.exists = true;
    backlog.options = backlog_options(settings);
    match reader.source.items_path().filter(|path| !path.exists() && path.extension().is_none()) {
        Some(path) => {
            let mut item = BacklogItem::default();
            item.title = path.file_name().unwrap_or_default().to_string_lossy().into();
            item.key.clone_from(&item.title);
            backlog.items.push(item);
        }
        None => backlog.items = reader.read(HashSet::new()).await?.items,
    }
    Ok(backlog)
}

pub(super) fn expect_name(name: &str) -> Result<()> {
    let is_legal = name.len() <= 200
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    is_legal.then_some(()).ok_or_else(|| {
        Error::refused(
            "a flow's name is up to 200 letters, digits, `_` and `-`, with a letter or digit first",
        )
    })
}
