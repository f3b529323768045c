//! Finds flows by name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bogie_rail::suggest;

use crate::Flow;
use crate::error::{Error, Result};
use crate::flow::read_source;

const BUILT_IN: [(&str, &str); 9] = [
    ("solo", include_str!("../flows/solo.ts")),
    ("plan-execute", include_str!("../flows/plan-execute.ts")),
    ("review-loop", include_str!("../flows/review-loop.ts")),
    ("best-of-n", include_str!("../flows/best-of-n.ts")),
    ("map-reduce", include_str!("../flows/map-reduce.ts")),
    ("debate", include_str!("../flows/debate.ts")),
    ("team", include_str!("../flows/team.ts")),
    ("spec", include_str!("../flows/spec.ts")),
    ("work", include_str!("../flows/work.ts")),
];
const EXTENSIONS: [&str; 7] = ["ts", "mts", "js", "mjs", "yaml", "yml", "json"];

/// The built-in flows, and then those in some folders. No file can take a built-in flow's name.
#[derive(Clone, Debug, Default)]
pub struct Library {
    folders: Vec<PathBuf>,
    names_only: bool,
}

impl Library {
    /// The source of the built-in flow `from`, renamed to `name`, for a user to edit.
    #[doc(hidden)]
    pub fn copy(from: &str, name: &str) -> Option<String> {
        let [old, new] = [&from.to_lowercase(), name].map(|name| format!("name: \"{name}\""));
        Some(Self::built_in(from)?.replacen(&old, &new, 1).replacen("    group: \"Built in\",\n", "", 1))
    }

    /// A library of these folders. A flow in an earlier folder hides one of the same name in a later folder.
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, names_only: false }
    }

    /// This library, but refusing to open a flow by its path, because flows' files are read outside any
    /// sandbox.
    pub fn names_only(self) -> Self {
        Self { names_only: true, ..self }
    }

    /// The source of a built-in flow.
    pub fn built_in(name: &str) -> Option<&'static str> {
        BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, text)| *text)
    }

    /// Whether a file has the extension of a script or a graph.
    pub fn is_source(path: &Path) -> bool {
        path.extension()
            .is_some_and(|ending| EXTENSIONS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
    }

    /// Every name that [`open`](Self::open) knows.
    pub fn names(&self) -> Vec<String> {
        let own: BTreeSet<_> =
            self.files().map(|(name, _)| name).filter(|name| Self::built_in(name).is_none()).collect();
        BUILT_IN.iter().map(|(name, _)| (*name).into()).chain(own).collect()
    }

    /// The file of the flow with this name.
    pub fn file(&self, name: &str) -> Option<PathBuf> {
        self.files().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, path)| path)
    }

    /// Each flow in the folders, with its name. Files such as `bogie.d.ts` and `audit.test.json`, and those
    /// that begin with `_`, are not flows.
    fn files(&self) -> impl Iterator<Item = (String, PathBuf)> {
        let entries = self.folders.iter().flat_map(|folder| {
            let listing = std::fs::read_dir(folder);
            if let Err(error) = &listing
                && error.kind() != std::io::ErrorKind::NotFound
            {
                tracing::warn!(%error, folder = %folder.display(), "cannot list a folder of flows");
            }
            listing.into_iter().flatten().flatten()
        });
        entries.filter_map(|entry| {
            let file = entry.file_name().to_str()?.to_lowercase();
            let (name, ending) = file.split_once('.')?;
            (EXTENSIONS.contains(&ending) && !name.is_empty() && !name.starts_with('_'))
                .then(|| (name.into(), entry.path()))
        })
    }

    /// The flow with this name, or at this path from `folder`.
    pub async fn open(&self, name: &str, folder: &Path) -> Result<Flow> {
        if let Some(text) = Self::built_in(name) {
            let mut flow = Flow::parse(format!("{name}.ts").as_ref(), text).await?;
            flow.source = name.to_lowercase();
            return Ok(flow);
        }
        let found: Vec<_> = self
            .files()
            .filter(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, path)| path)
            .collect();
        let path = match &found[..] {
            _ if name.contains(['/', '.']) && !self.names_only => {
                std::path::absolute(folder.join(name)).map_err(Error::from_source)?
            }
            [first, second, ..] if first.parent() == second.parent() => {
                return Err(Error::invalid(format!(
                    "both {} and {} are named `{name}`; keep one",
                    first.display(),
                    second.display()
                )));
            }
            [first, ..] => first.clone(),
            [] => {
                let hint = suggest(name, self.names().iter().map(String::as_str));
                return Err(Error::invalid(format!("unknown flow `{name}`; {hint}")));
            }
        };
        let text = read_source(&path)?;
        Flow::parse(&path.canonicalize().unwrap_or(path), &text).await
    }
}
