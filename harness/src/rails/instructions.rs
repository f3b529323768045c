//! Brings in the project's `AGENTS.md` or `CLAUDE.md`: those at and above the workspace in the prompt, and
//! those below it when a file tool first works in their folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::{
    Advice, Call, Environment, Output, Rail, RailFactory, RailInfo, RailResult, View, async_trait, clip,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::repository::lineage;
use crate::text::decode_text;

const NAME: &str = "instructions";

/// In order of preference: a folder's first one is used, because the other is often a copy.
const FILE_NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The most bytes of one file in the system prompt. The middle of a longer file is cut.
    #[schemars(range(min = 1024, max = 65_536))]
    max_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { max_bytes: 32 * 1024 }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Gives the model the project's AGENTS.md or CLAUDE.md.")
        .usual()
        .factory(|options, context| Ok(Instructions { options, environment: context.environment.clone() }))
}

/// Its memo has the count of rewrites, and the folders whose instructions were given since the last one.
struct Instructions {
    options: Options,
    environment: Arc<dyn Environment>,
}

impl Instructions {
    /// The instructions in `folder`, or why they cannot be used.
    async fn in_folder(&self, folder: &Path) -> Option<Result<String, String>> {
        let mut files: Vec<_> = std::fs::read_dir(self.environment.outside_path(folder))
            .ok()?
            .flatten()
            .map(|entry| entry.file_name())
            .collect();
        files.sort();
        let path = folder.join(
            FILE_NAMES.iter().find_map(|name| files.iter().find(|file| file.eq_ignore_ascii_case(name)))?,
        );
        let shown = path.strip_prefix(self.environment.workspace()).unwrap_or(&path).display();
        let text =
            self.environment.open(&path).await.map_err(|error| error.to_string()).and_then(decode_text);
        match text {
            Ok(text) if text.trim().is_empty() => None,
            Ok(text) => Some(Ok(format!("Instructions from {shown}:\n\n{}", text.trim()))),
            Err(cause) => Some(Err(format!("{shown} was left out: {cause}"))),
        }
    }

    async fn at_and_above_workspace(&self) -> Vec<Result<String, String>> {
        let mut found = Vec::new();
        for folder in lineage(self.environment.workspace()).into_iter().rev() {
            found.extend(self.in_folder(folder).await);
        }
        found
    }
}

#[async_trait]
impl Rail for Instructions {
    fn name(&self) -> &str {
        NAME
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        let texts: Vec<_> = self
            .at_and_above_workspace()
            .await
            .iter()
            .flatten()
            .map(|text| clip(text, self.options.max_bytes).into_owned())
            .collect();
        Ok(Some(texts.join("\n\n")))
    }

    async fn before_run(&self, _agent: &View<'_>) -> RailResult {
        let problems = self.at_and_above_workspace().await.into_iter().filter_map(|found| match found {
            Ok(text) if text.len() > self.options.max_bytes => Some(format!(
                "{} longer than {} KiB, so their middle was cut",
                text.lines().next()?,
                self.options.max_bytes >> 10
            )),
            other => other.err(),
        });
        Ok(problems.fold(Advice::none(), Advice::warn))
    }

    async fn after_tool(&self, agent: &View<'_>, call: &Call, output: &Output) -> RailResult {
        let workspace = self.environment.workspace();
        let mut advice = Advice::none();
        // What was given before the context was last rewritten may be gone from it.
        let rewrites = agent.state.rewrites();
        let memo = agent.memo::<(u64, BTreeSet<PathBuf>)>().filter(|(then, _)| *then == rewrites);
        let (_, mut given) = memo.unwrap_or_default();
        for path in agent.stack.paths(call).iter().filter(|_| !output.error) {
            let Ok(path) = self.environment.real_path(&workspace.join(path)) else { continue };
            let inner: Vec<_> = path
                .ancestors()
                .skip(1)
                .take_while(|f| f.starts_with(workspace) && *f != workspace)
                .collect();
            for folder in inner.into_iter().rev() {
                if !given.contains(folder)
                    && let Some(found) = self.in_folder(folder).await
                {
                    given.insert(folder.into());
                    advice = match found {
                        Ok(text) => advice.note(text),
                        Err(problem) => advice.warn(problem),
                    }
                    .remember(serde_json::to_value((rewrites, &given))?);
                }
            }
        }
        Ok(advice)
    }
}
