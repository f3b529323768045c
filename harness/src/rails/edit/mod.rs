//! The tools that change files: `write` and `edit`, or `apply_patch` for models that were trained on it.

mod apply_patch;
mod conventions;
mod lines;
mod patch;
mod replace;

use std::io::ErrorKind;
use std::sync::Arc;

use bogie_rail::{
    AgentKind, Effect, Environment, FileChange, Output, RailFactory, RailInfo, Tool, ToolError, ToolSpec,
    Toolbox, async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use apply_patch::ApplyPatch;

const NAME: &str = "edit";
const WRITE: &str = "Create a file and its folders, or replace all that it holds.";
const EDIT: &str = "Replace text in a file. `old_string` must occur exactly once, unless `replace_all` is set; leave \
                    out the line numbers that `read` adds.";
const FILE_BYTES: u64 = 32 << 20;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The tools that change files: "replace" for `write` and `edit`, "patch" for `apply_patch`, or "auto" for those
    /// that the model was trained on.
    format: EditFormat,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum EditFormat {
    #[default]
    Auto,
    Replace,
    Patch,
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let info = RailInfo::new(NAME, "Lets the model change files.").usual().needs("read");
    let info = info.tool("write", WRITE).tool("edit", EDIT).tool("apply_patch", apply_patch::DESCRIPTION);
    info.factory(|options: Options, context| {
        let agent = &context.agent;
        let prefers_patches = match options.format {
            // An outside agent's changes are judged as calls of `write`.
            _ if agent.kind == AgentKind::Outside => false,
            EditFormat::Auto => agent.model.prefers_patches,
            EditFormat::Replace => false,
            EditFormat::Patch => true,
        };
        let admits = |tool| agent.role.gate.admits(tool, Effect::Write);
        let files = Files(context.environment.clone());
        let tools: Vec<Arc<dyn Tool>> =
            if admits("apply_patch") && (prefers_patches || !(admits("edit") || admits("write"))) {
                vec![Arc::new(ApplyPatch(files))]
            } else {
                vec![Arc::new(Write(files.clone())), Arc::new(Edit(files))]
            };
        Ok(Toolbox::new(NAME, tools))
    })
}

/// The agent's files, with errors that are worded for the model.
#[derive(Clone)]
struct Files(Arc<dyn Environment>);

impl Files {
    /// The model's `text` as it is meant for a file: with each secret in the place of its mask.
    fn unmask(&self, text: &str) -> Result<String, ToolError> {
        Ok(self.0.unmask(text)?.text)
    }

    async fn read(&self, path: &str) -> Result<Vec<u8>, ToolError> {
        self.0.read(path.as_ref(), FILE_BYTES).await.map_err(|error| self.0.file_error("read", path, error))
    }

    async fn read_if_present(&self, path: &str) -> Result<Option<Vec<u8>>, ToolError> {
        match self.0.read(path.as_ref(), FILE_BYTES).await {
            Ok(content) => Ok(Some(content)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.0.file_error("read", path, error)),
        }
    }

    /// The bytes for a file that is to hold `content`. A file that cannot be read is replaced as if it were new.
    async fn whole(&self, path: &str, content: &str) -> Result<Vec<u8>, ToolError> {
        let old = self.0.read(path.as_ref(), FILE_BYTES).await.unwrap_or_default();
        Ok(conventions::like(&old, content).map_err(|error| format!("{path}: {error}"))?)
    }

    async fn write(&self, path: &str, bytes: &[u8]) -> Result<(), ToolError> {
        self.0.write(path.as_ref(), bytes).await.map_err(|error| self.0.file_error("write", path, error))
    }
}

struct Write(Files);

#[derive(Deserialize, JsonSchema)]
struct WriteArguments {
    path: String,
    content: String,
}

#[async_trait]
impl Tool for Write {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<WriteArguments>("write", WRITE)
    }

    fn effect(&self) -> Effect {
        Effect::Write
    }

    async fn preview(&self, arguments: Value) -> Result<Vec<FileChange>, ToolError> {
        let WriteArguments { path, content } = self.spec().parse(arguments)?;
        let content = self.0.whole(&path, &self.0.unmask(&content)?).await?;
        Ok(vec![FileChange::new(&path, self.0.read_if_present(&path).await?, Some(content))])
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let WriteArguments { path, content } = self.spec().parse(arguments)?;
        let content = self.0.whole(&path, &self.0.unmask(&content)?).await?;
        self.0.write(&path, &content).await?;
        Ok(Output::text(format!("Wrote {path}.")))
    }
}

struct Edit(Files);

#[derive(Deserialize, JsonSchema)]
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
        ToolSpec::of::<EditArguments>("edit", EDIT)
    }

    fn effect(&self) -> Effect {
        Effect::Write
    }

    async fn preview(&self, arguments: Value) -> Result<Vec<FileChange>, ToolError> {
        let (path, content, _) = self.plan(arguments).await?;
        Ok(vec![FileChange::new(&path, self.0.read_if_present(&path).await?, Some(content))])
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let (path, content, place) = self.plan(arguments).await?;
        self.0.write(&path, &content).await?;
        Ok(Output::text(format!("Edited {path} {place}.")))
    }
}

impl Edit {
    /// The file's path, its new content, and the place of the change in words for the model.
    async fn plan(&self, arguments: Value) -> Result<(String, Vec<u8>, String), ToolError> {
        let EditArguments { path, old_string, new_string, replace_all } = self.spec().parse(arguments)?;
        let old_string = self.0.unmask(&old_string)?;
        let new_string = self.0.unmask(&new_string)?;
        if old_string == new_string {
            return Err("`old_string` and `new_string` are the same".into());
        }
        let content = match old_string.is_empty() {
            true => self.0.read_if_present(&path).await?.unwrap_or_default(),
            false => self.0.read(&path).await?,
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
