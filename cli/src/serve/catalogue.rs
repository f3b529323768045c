//! The workspace's flows as the dashboard needs them: checked, outlined, and safe to edit from two places.

use std::hash::{DefaultHasher, Hash, Hasher};

use bogie_harness::{Draft, Flows, without_keys};

use bogie_swarm_flow::{Library, Outline};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::runtime::Handle;
use utoipa::ToSchema;

use super::desk::Desk;
use super::failure::{Failure, Result};

#[derive(Default, Serialize, ToSchema)]
pub struct Flow {
    pub name: String,
    /// The name of its file, whose ending says which language it is in.
    pub file: String,
    pub built_in: bool,
    pub description: String,
    pub group: Option<String>,
    /// A JSON Schema for its input.
    #[schema(value_type = Option<Object>)]
    pub input: Option<Value>,
    /// Whether it reads `args` in its own way, and so takes no `input`.
    pub prepares: bool,
    /// All that shows to be wrong without running it.
    pub problems: Vec<String>,
    /// A graph's nodes. A script has none.
    #[schema(value_type = Option<Vec<Object>>)]
    pub nodes: Option<Vec<Outline>>,
    pub source: String,
    /// Stands for `source`. Saving an edit needs it.
    pub revision: String,
}

/// A flow that is not stored yet.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Text {
    /// Its name and ending, such as `audit.yaml`.
    pub file: String,
    /// Up to 256 KiB.
    pub source: String,
}

pub struct Catalogue<'a> {
    desk: &'a Desk,
    flows: Flows,
}

impl<'a> Catalogue<'a> {
    /// It and its methods block, so they belong in [`Desk::work`].
    pub fn new(desk: &'a Desk) -> Result<Self> {
        Ok(Self { flows: Flows::new(&desk.home, &desk.place())?, desk })
    }

    /// Those that are broken too, so that they can be mended.
    pub fn all(&self) -> Vec<Flow> {
        let read = |name: String| {
            self.get(&name)
                .unwrap_or_else(|failure| Flow { problems: vec![failure.error], ..Flow::named(&name) })
        };
        self.flows.names().into_iter().map(read).collect()
    }

    pub fn get(&self, name: &str) -> Result<Flow> {
        let draft = self.flows.source(name)?;
        Ok(self.describe(&draft.ok_or_else(|| Failure::missing(format!("there is no flow `{name}`")))?))
    }

    pub fn check(&self, Text { file, source }: &Text) -> Result<Flow> {
        Ok(self.describe(&self.flows.draft(file, source)?))
    }

    /// Stores a sound flow: a new one, or with `revision` an edit of the text that has that revision.
    pub fn save(&self, Text { file, source }: &Text, revision: Option<&str>) -> Result<Flow> {
        let draft = self.flows.draft(file, source)?;
        let (name, _pen) = (&draft.name, self.desk.pen());
        let conflict = match (self.flows.source(name)?, revision) {
            (None, None) => None,
            (None, Some(_)) => return Err(Failure::missing(format!("there is no flow `{name}`"))),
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
            return Err(Failure::conflict(format!("the flow `{name}` {conflict}")));
        }
        let flow = self.describe(&draft);
        if !flow.problems.is_empty() {
            return Err(Failure::bad(format!("{file} was not saved:\n{}", flow.problems.join("\n"))));
        }
        self.flows.store(&draft, revision.is_some())?;
        Ok(flow)
    }

    fn describe(&self, draft: &Draft) -> Flow {
        let (flow, problems) = Handle::current().block_on(self.flows.check(draft));
        let meta = flow.as_ref().map(|flow| flow.meta.clone()).unwrap_or_default();
        Flow {
            file: draft.path.file_name().unwrap_or_default().to_string_lossy().into(),
            description: without_keys(&meta.description),
            group: meta.group,
            input: meta.input,
            prepares: flow.as_ref().is_some_and(|flow| flow.prepares()),
            problems: problems.iter().map(|problem| without_keys(problem)).collect(),
            nodes: flow.and_then(|flow| flow.outline()),
            source: without_keys(&draft.text),
            revision: revision_of(&draft.text),
            ..Flow::named(&draft.name)
        }
    }
}

impl Flow {
    fn named(name: &str) -> Self {
        Self { name: name.into(), built_in: Library::built_in(name).is_some(), ..Self::default() }
    }
}

fn revision_of(text: &str) -> String {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
