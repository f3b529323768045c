//! The `apply_patch` tool. Every hunk is checked before any file is written.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use bogie_rail::{Effect, FileChange, Output, Tool, ToolError, ToolSpec, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Files;
use super::patch::{self, Operation};

pub(super) const DESCRIPTION: &str = include_str!("apply_patch.md");

pub(super) struct ApplyPatch(pub Files);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    input: String,
}

enum Action<'a> {
    Write(&'a str, Vec<u8>),
    Delete(&'a str),
    Move(&'a str, &'a str),
}

#[async_trait]
impl Tool for ApplyPatch {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Arguments>("apply_patch", DESCRIPTION)
    }

    fn effect(&self) -> Effect {
        Effect::Write
    }

    fn paths(&self, arguments: &Value) -> Vec<String> {
        paths_of(arguments["input"].as_str().unwrap_or_default())
    }

    async fn preview(&self, arguments: Value) -> Result<Vec<FileChange>, ToolError> {
        let input = self.input(arguments)?;
        let mut changes = Vec::<FileChange>::new();
        for action in self.plan(&input).await? {
            // A move is followed by a write of the new file.
            let (path, after) = match action {
                Action::Write(path, content) => (path, Some(content)),
                Action::Delete(path) | Action::Move(path, _) => (path, None),
            };
            match changes.iter_mut().find(|change| change.path == path) {
                Some(change) => change.after = after,
                None => changes.push(FileChange::new(path, self.0.read_if_present(path).await?, after)),
            }
        }
        Ok(changes)
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let input = self.input(arguments)?;
        let actions = self.plan(&input).await.map_err(|error| format!("nothing was changed: {error}"))?;
        let mut done = Vec::new();
        for action in actions {
            match self.act(action).await {
                Ok(what) => done.push(what),
                Err(error) if done.is_empty() => return Err(error),
                Err(error) => {
                    return Err(format!("{error}\nOnly this much was done: {}.", done.join(", ")).into());
                }
            }
        }
        Ok(Output::text(format!("Done: {}.", done.join(", "))))
    }
}

impl ApplyPatch {
    /// The patch, with its secrets put back.
    fn input(&self, arguments: Value) -> Result<String, ToolError> {
        let Arguments { input } = self.spec().parse(arguments)?;
        let unmasked = self.0.unmask(&input)?;
        // Guards have judged the paths as the model wrote them.
        if unmasked != input && paths_of(&unmasked) != paths_of(&input) {
            return Err("a mask can stand only in the lines of a file, not in a path".into());
        }
        Ok(unmasked)
    }

    async fn plan<'a>(&self, input: &'a str) -> Result<Vec<Action<'a>>, ToolError> {
        let Files(environment) = &self.0;
        let key = |path: &str| environment.workspace().join(path);
        // What each file will hold once the earlier parts of the patch are done.
        let mut planned = HashMap::<PathBuf, Option<Vec<u8>>>::new();
        let mut actions = Vec::new();
        for (path, operation) in patch::parse(input)? {
            let earlier = planned.insert(key(path), None);
            if earlier == Some(None) && !matches!(operation, Operation::Add(_)) {
                return Err(format!("{path} is gone by this point of the patch").into());
            }
            let (path, content) = match (operation, earlier.flatten()) {
                (Operation::Add(content), _) => (path, self.0.whole(path, &content).await?),
                (Operation::Delete, earlier) => {
                    if earlier.is_none() && !environment.outside_path(&key(path)).is_symlink() {
                        environment
                            .open(path.as_ref())
                            .await
                            .map_err(|error| environment.file_error("delete", path, error))?;
                    }
                    actions.push(Action::Delete(path));
                    continue;
                }
                (Operation::Update { to, hunks }, earlier) => {
                    let content = match earlier {
                        Some(content) => content,
                        None => self.0.read(path).await?,
                    };
                    let content =
                        patch::apply(&content, &hunks).map_err(|error| format!("{path}: {error}"))?;
                    let to = to.filter(|to| key(to) != key(path));
                    if let Some(to) = to {
                        let absent = environment
                            .open(to.as_ref())
                            .await
                            .is_err_and(|error| error.kind() == ErrorKind::NotFound);
                        let is_free = match planned.get(&key(to)) {
                            Some(content) => content.is_none(),
                            None => absent,
                        };
                        if !is_free {
                            return Err(format!("cannot move {path} to {to}, which exists").into());
                        }
                        actions.push(Action::Move(path, to));
                    }
                    (to.unwrap_or(path), content)
                }
            };
            planned.insert(key(path), Some(content.clone()));
            actions.push(Action::Write(path, content));
        }
        Ok(actions)
    }

    async fn act(&self, action: Action<'_>) -> Result<String, ToolError> {
        let Files(environment) = &self.0;
        match action {
            Action::Write(path, content) => {
                self.0.write(path, &content).await?;
                Ok(format!("wrote {path}"))
            }
            Action::Delete(path) => {
                environment
                    .remove(path.as_ref())
                    .await
                    .map_err(|error| environment.file_error("delete", path, error))?;
                Ok(format!("deleted {path}"))
            }
            // A real move keeps the file's mode and owner.
            Action::Move(from, to) => {
                environment
                    .rename(from.as_ref(), to.as_ref())
                    .await
                    .map_err(|error| environment.file_error("move", from, error))?;
                Ok(format!("moved {from} to {to}"))
            }
        }
    }
}

/// The paths that a patch touches. A patch that does not parse changes no file, and so names none.
fn paths_of(input: &str) -> Vec<String> {
    let operations = patch::parse(input).unwrap_or_default();
    let paths = operations.into_iter().flat_map(|(path, operation)| match operation {
        Operation::Update { to, .. } => [Some(path), to],
        _ => [Some(path), None],
    });
    paths.flatten().map(Into::into).collect()
}
