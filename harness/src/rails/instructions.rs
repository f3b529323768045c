//! Brings in the project's `AGENTS.md` or `CLAUDE.md`: those at and above the workspace in the prompt, and
//! those below it when a file tool first works in their folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::{Advice, Call, Output, Rail, RailResult, View, async_trait, clip};

use super::Site;
use crate::config::{decode_text, lineage};

/// In order of preference: a folder's first one is used, because the other is often a copy.
const NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const MOST_BYTES: usize = 32 * 1024;

pub(super) struct Instructions(pub Arc<Site>);

impl Instructions {
    /// The instructions in `folder`, or why they cannot be used.
    async fn of(&self, folder: &Path) -> Option<Result<String, String>> {
        let mut files: Vec<_> =
            std::fs::read_dir(folder).ok()?.flatten().map(|entry| entry.file_name()).collect();
        files.sort();
        let path = folder
            .join(NAMES.iter().find_map(|name| files.iter().find(|file| file.eq_ignore_ascii_case(name)))?);
        let shown = path.strip_prefix(self.0.workspace()).unwrap_or(&path).display();
        let text = self.0.open(path.to_str()?).await.map_err(|error| error.to_string()).and_then(decode_text);
        match text {
            Ok(text) if text.trim().is_empty() => None,
            Ok(text) => Some(Ok(format!("Instructions from {shown}:\n\n{}", text.trim()))),
            Err(cause) => Some(Err(format!("{shown} was left out: {cause}"))),
        }
    }

    async fn upper(&self) -> Vec<Result<String, String>> {
        let mut found = Vec::new();
        for folder in lineage(self.0.workspace()).into_iter().rev() {
            found.extend(self.of(folder).await);
        }
        found
    }
}

#[async_trait]
impl Rail for Instructions {
    fn name(&self) -> &str {
        "instructions"
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        let texts: Vec<_> =
            self.upper().await.iter().flatten().map(|text| clip(text, MOST_BYTES).into_owned()).collect();
        Ok(Some(texts.join("\n\n")))
    }

    async fn before_run(&self, _agent: &View<'_>) -> RailResult {
        let problems = self.upper().await.into_iter().filter_map(|found| match found {
            Ok(text) if text.len() > MOST_BYTES => Some(format!(
                "{} longer than {} KiB, so their middle was cut",
                text.lines().next()?,
                MOST_BYTES >> 10
            )),
            other => other.err(),
        });
        Ok(problems.fold(Advice::none(), Advice::warn))
    }

    async fn after_tool(&self, agent: &View<'_>, call: &Call, output: &Output) -> RailResult {
        let (workspace, mut advice) = (self.0.workspace(), Advice::none());
        // What was given before the context was last rewritten may be gone from it.
        let rewrites = agent.state.rewrites();
        let memo = agent.memo::<(u64, BTreeSet<PathBuf>)>().filter(|(then, _)| *then == rewrites);
        let (_, mut given) = memo.unwrap_or_default();
        for path in super::paths_of(call).iter().filter(|_| !output.error) {
            let Ok(path) = workspace.join(path).canonicalize() else { continue };
            let inner: Vec<_> = path
                .ancestors()
                .skip(1)
                .take_while(|f| f.starts_with(workspace) && *f != workspace)
                .collect();
            for folder in inner.into_iter().rev() {
                if !given.contains(folder)
                    && let Some(found) = self.of(folder).await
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
