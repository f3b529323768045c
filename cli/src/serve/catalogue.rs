//! Lists, checks and saves the workspace's flows for the dashboard. Revisions keep two editors from
//! overwriting each other's changes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use bogie_harness::{Draft, Flows, read_text, without_keys};
use bogie_swarm_flow::{Library, NodeOutline};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::runtime::Handle;
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::state::AppState;

#[derive(Default, Serialize, ToSchema)]
pub struct FlowInfo {
    pub name: String,
    /// The name of its file, whose ending says which language it is in.
    pub file: String,
    pub built_in: bool,
    pub description: String,
    pub group: Option<String>,
    /// A JSON Schema for its input.
    #[schema(value_type = Option<Object>)]
    pub input: Option<Value>,
    /// Whether the flow parses `args` itself, and so takes no `input`.
    pub prepares: bool,
    /// Every problem that can be found without running the flow.
    pub problems: Vec<String>,
    /// A graph's nodes. A script has none.
    #[schema(value_type = Option<Vec<Object>>)]
    pub nodes: Option<Vec<NodeOutline>>,
    pub source: String,
    /// A hash of `source`, which a request to save an edit must repeat.
    pub revision: String,
}

/// A flow that is not stored yet.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FlowSource {
    /// The file's name with its extension, such as `audit.yaml`.
    pub file: String,
    /// The flow's text, up to 256 KiB.
    pub source: String,
}

pub struct FlowCatalogue<'a> {
    app: &'a AppState,
    flows: Flows,
}

impl<'a> FlowCatalogue<'a> {
    /// This and every other method block, so call them inside [`AppState::blocking`].
    pub fn new(app: &'a AppState) -> Result<Self> {
        Ok(Self { flows: Flows::new(&app.home, &app.launch())?, app })
    }

    /// Returns every flow, including broken ones so that they can be mended.
    pub fn all(&self) -> Vec<FlowInfo> {
        let read = |name: String| {
            self.get(&name).unwrap_or_else(|failure| FlowInfo {
                problems: vec![failure.error],
                ..FlowInfo::named(&name)
            })
        };
        self.flows.names().into_iter().map(read).collect()
    }

    pub fn get(&self, name: &str) -> Result<FlowInfo> {
        let draft = self.flows.source(name)?;
        Ok(self.describe(&draft.ok_or_else(|| ApiError::not_found(format!("there is no flow `{name}`")))?))
    }

    /// The path and text of `flow`'s own file, and of each file that it needs. The paths start at the folder that holds
    /// them all. A flow that cannot be opened has only its own file.
    pub fn files(&self, flow: &FlowInfo) -> Result<Vec<(PathBuf, String)>> {
        let paths = Handle::current().block_on(async {
            match self.flows.open(&flow.name).await {
                Ok(opened) => self.flows.files(&opened).await,
                Err(_) => Vec::new(),
            }
        });
        let [first, _, ..] = &paths[..] else {
            return Ok(vec![(flow.file.clone().into(), flow.source.clone())]);
        };
        let top = first.ancestors().find(|folder| paths.iter().all(|path| path.starts_with(folder)));
        let read = |path: &PathBuf| {
            let below = top.and_then(|top| path.strip_prefix(top).ok()).unwrap_or(path);
            Ok((below.into(), without_keys(&read_text(path)?)))
        };
        paths.iter().map(read).collect()
    }

    pub fn check(&self, FlowSource { file, source }: &FlowSource) -> Result<FlowInfo> {
        Ok(self.describe(&self.flows.draft(file, source)?))
    }

    /// Saves a flow that has no problems: a new flow, or with `revision` an edit of the stored text that has
    /// that revision.
    pub fn save(&self, FlowSource { file, source }: &FlowSource, revision: Option<&str>) -> Result<FlowInfo> {
        let draft = self.flows.draft(file, source)?;
        let name = &draft.name;
        let _write_guard = self.app.lock_writes();
        let conflict = match (self.flows.source(name)?, revision) {
            (None, None) => None,
            (None, Some(_)) => return Err(ApiError::not_found(format!("there is no flow `{name}`"))),
            (Some(_), _) if Library::built_in(name).is_some() => Some("is built in; choose another name"),
            (Some(_), None) => Some("exists already; choose another name, or edit that one"),
            (Some(stored), _) if stored.path != draft.path => Some("is in a file with another ending"),
            (Some(stored), _) if without_keys(&stored.text) != stored.text => {
                Some("holds an API key, which is not shown here; edit its file")
            }
            (Some(stored), Some(revision)) => (revision != revision_of(&stored.text))
                .then_some("has changed since you opened it; copy your text, and open it again"),
        };
        if let Some(conflict) = conflict {
            return Err(ApiError::conflict(format!("the flow `{name}` {conflict}")));
        }
        let flow = self.describe(&draft);
        if !flow.problems.is_empty() {
            return Err(ApiError::bad_request(format!(
                "{file} was not saved:\n{}",
                flow.problems.join("\n")
            )));
        }
        self.flows.store(&draft, revision.is_some())?;
        Ok(flow)
    }

    fn describe(&self, draft: &Draft) -> FlowInfo {
        let (flow, problems) = Handle::current().block_on(self.flows.check(draft));
        let meta = flow.as_ref().map(|flow| flow.meta.clone()).unwrap_or_default();
        FlowInfo {
            file: draft.path.file_name().unwrap_or_default().to_string_lossy().into(),
            description: without_keys(&meta.description),
            group: meta.group,
            input: meta.input,
            prepares: flow.as_ref().is_some_and(|flow| flow.prepares()),
            problems: problems.iter().map(|problem| without_keys(problem)).collect(),
            nodes: flow.and_then(|flow| flow.outline()),
            source: without_keys(&draft.text),
            revision: revision_of(&draft.text),
            ..FlowInfo::named(&draft.name)
        }
    }
}

impl FlowInfo {
    fn named(name: &str) -> Self {
        Self { name: name.into(), built_in: Library::built_in(name).is_some(), ..Self::default() }
    }
}

fn revision_of(text: &str) -> String {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
