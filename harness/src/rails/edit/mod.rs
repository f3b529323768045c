//! The tools that change files: `write` and `edit`, or `apply_patch` for models that were trained on it.

mod apply_patch;
mod lines;
mod patch;
mod replace;

use std::io::ErrorKind;
use std::sync::Arc;

use bogie_rail::{Effect, FileChange, Output, Tool, ToolError, ToolSpec, async_trait};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Site, arguments};
pub(super) use apply_patch::ApplyPatch;

const FILE_BYTES: u64 = 32 << 20;

/// The files that a patch names. One that does not parse changes none.
pub(super) fn paths_in(patch: &str) -> Vec<String> {
    let files =
        patch::parse(patch).unwrap_or_default().into_iter().flat_map(|(path, operation)| match operation {
            patch::Operation::Update { to, .. } => [Some(path), to],
            _ => [Some(path), None],
        });
    files.flatten().map(Into::into).collect()
}

/// What a file holds now, if there is one.
async fn present(site: &Site, path: &str) -> Result<Option<Vec<u8>>, ToolError> {
    match site.read(path, FILE_BYTES).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        content => content.map(Some).map_err(site.cannot("read", path)),
    }
}

pub(super) struct Write(pub Arc<Site>);

#[derive(Deserialize)]
struct WriteArguments {
    path: String,
    content: String,
}

#[async_trait]
impl Tool for Write {
    fn spec(&self) -> ToolSpec {
        let properties = json!({"path": {"type": "string"}, "content": {"type": "string"}});
        ToolSpec::new(
            "write",
            "Create a file and its folders, or replace all that it holds.",
            properties,
            &["path", "content"],
        )
    }

    fn effect(&self) -> Effect {
        Effect::Write
    }

    async fn preview(&self, arguments: Value) -> Result<Vec<FileChange>, ToolError> {
        let WriteArguments { path, content } = arguments::parse(&self.spec(), arguments)?;
        Ok(vec![FileChange::new(&path, present(&self.0, &path).await?, Some(content.into_bytes()))])
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let WriteArguments { path, content } = arguments::parse(&self.spec(), arguments)?;
        self.0.write(&path, content.as_bytes()).await?;
        Ok(Output::text(format!("Wrote {path}.")))
    }
}

pub(super) struct Edit(pub Arc<Site>);

#[derive(Deserialize)]
struct EditArguments {
    path: String,
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

#[async_trait]
impl Tool for Edit {
    fn spec(&self) -> ToolSpec {
        let text = json!({"type": "string"});
        let properties =
            json!({"path": text, "old_string": text, "new_string": text, "replace_all": {"type": "boolean"}});
        let description = "Replace text in a file. `old_string` must occur exactly once, unless `replace_all` is set; leave out the line numbers that `read` adds.";
        ToolSpec::new("edit", description, properties, &["path", "old_string", "new_string"])
    }

    fn effect(&self) -> Effect {
        Effect::Write
    }

    async fn preview(&self, arguments: Value) -> Result<Vec<FileChange>, ToolError> {
        let (path, content, _) = self.plan(arguments).await?;
        Ok(vec![FileChange::new(&path, present(&self.0, &path).await?, Some(content))])
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let (path, content, place) = self.plan(arguments).await?;
        self.0.write(&path, &content).await?;
        Ok(Output::text(format!("Edited {path} {place}.")))
    }
}

impl Edit {
    /// The file, what it is to hold, and where the change is.
    async fn plan(&self, arguments: Value) -> Result<(String, Vec<u8>, String), ToolError> {
        let EditArguments { path, old_string, new_string, replace_all } =
            arguments::parse(&self.spec(), arguments)?;
        if old_string == new_string {
            return Err("`old_string` and `new_string` are the same".into());
        }
        let content = match self.0.read(&path, FILE_BYTES).await {
            Err(error) if error.kind() == ErrorKind::NotFound && old_string.is_empty() => Vec::new(),
            content => content.map_err(self.0.cannot("read", &path))?,
        };
        let (content, place) =
            match (old_string.trim_start_matches('\u{feff}').is_empty(), content.is_empty()) {
                (true, true) => (new_string.into_bytes(), "at line 1".into()),
                (true, false) => {
                    return Err("`old_string` is empty; give the text to replace, or use `write`".into());
                }
                (false, _) => replace::replace(&content, &old_string, &new_string, replace_all)
                    .map_err(|error| format!("{path}: {error}"))?,
            };
        Ok((path, content, place))
    }
}
