//! Gives the model its instructions: the user's and those at and above the workspace in the prompt, and those for a
//! folder or a pattern when a file tool first works there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::{
    Advice, Call, Environment, Output, Rail, RailFactory, RailInfo, RailResult, View, async_trait, clip,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::config::ImportSettings;
use crate::config::import::ImportNote;
use crate::config::import::rule::ImportedRule;
use crate::prompts::instruction_section::{FILE_BYTES, InstructionSection, SECTION_BYTES, with_heading};
use crate::prompts::instructions::Instructions;

const NAME: &str = "instructions";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The most bytes of one file in the system prompt. The middle of a longer file is cut.
    #[schemars(range(min = 1024, max = 65_536))]
    max_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { max_bytes: FILE_BYTES }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let info = RailInfo::new(
        NAME,
        "Gives the model your instructions and the project's, such as AGENTS.md or CLAUDE.md.",
    );
    info.usual().factory(|options, context| {
        let has_personal = context.agent.setting::<ImportSettings>("import")?.has_personal();
        Ok(InstructionsRail {
            options,
            environment: context.environment.clone(),
            config_folder: has_personal.then(|| context.agent.config_folder.clone()),
            imported_rules: context.agent.setting("imported_rules")?,
            at_start: OnceCell::new(),
        })
    })
}

/// Its memo has the count of rewrites, and the folders and rule files that were given since the last one.
struct InstructionsRail {
    options: Options,
    environment: Arc<dyn Environment>,
    /// The folder of the user's own instructions, unless those are left out.
    config_folder: Option<PathBuf>,
    imported_rules: Vec<ImportedRule>,
    at_start: OnceCell<Instructions>,
}

impl InstructionsRail {
    async fn at_start(&self) -> &Instructions {
        self.at_start
            .get_or_init(|| {
                Instructions::at_start(
                    &*self.environment,
                    self.config_folder.as_deref(),
                    &self.imported_rules,
                )
            })
            .await
    }

    fn shown(&self, path: &Path) -> String {
        path.strip_prefix(self.environment.workspace()).unwrap_or(path).display().to_string()
    }

    /// The section of the system prompt, and a warning for each thing that did not fit in it.
    async fn section(&self) -> (String, Vec<String>) {
        let most = self.options.max_bytes;
        let InstructionSection { mut texts, cut, left_out } =
            InstructionSection::of(&self.at_start().await.files, self.environment.workspace(), most);
        let was_cut = |path| {
            format!(
                "Instructions from {}: longer than {} KiB, so their middle was cut",
                self.shown(path),
                most >> 10
            )
        };
        let mut warnings = Vec::from_iter(cut.into_iter().map(was_cut));
        let left_out = Vec::from_iter(left_out.into_iter().map(|path| self.shown(path)));
        if !left_out.is_empty() {
            let list = clip(&left_out.join(", "), 3000).into_owned();
            texts.push(format!(
                "More instructions did not fit here. Read those that bear on your task: {list}"
            ));
            let size = SECTION_BYTES >> 10;
            warnings.push(format!(
                "the instructions are over {size} KiB, so the model gets only the names of: {list}"
            ));
        }
        (texts.join("\n\n"), warnings)
    }
}

#[async_trait]
impl Rail for InstructionsRail {
    fn name(&self) -> &str {
        NAME
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        Ok(Some(self.section().await.0))
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        let problems = self.at_start().await.notes.iter().filter_map(ImportNote::warning);
        let warnings = problems.take(20).collect::<Vec<_>>().into_iter().chain(self.section().await.1);
        // A chat takes its run up at each message, and the user needs to hear of a problem only once.
        Ok(warnings
            .filter(|warning| !agent.state.warnings().contains(warning))
            .fold(Advice::none(), Advice::warn))
    }

    async fn after_tool(&self, agent: &View<'_>, call: &Call, output: &Output) -> RailResult {
        let workspace = self.environment.workspace();
        let mut advice = Advice::none();
        // What was given before the context was last rewritten may be gone from it.
        let rewrites = agent.state.rewrites();
        let memo = agent.memo::<(u64, BTreeSet<PathBuf>)>().filter(|(then, _)| *then == rewrites);
        let (_, mut given) = memo.unwrap_or_default();
        let given_before = given.len();
        for path in agent.stack.paths(call).iter().filter(|_| !output.error) {
            let Ok(path) = self.environment.real_path(&workspace.join(path)) else { continue };
            let at_start = self.at_start().await;
            let mut files = Vec::new();
            for rule in at_start.path_rules.iter().filter(|rule| rule.applies_to(&path)) {
                if given.insert(rule.path.clone()) {
                    files.extend(rule.files.iter().cloned());
                }
            }
            let is_inner = |folder: &&Path| folder.starts_with(workspace) && *folder != workspace;
            let inner = Vec::from_iter(path.ancestors().skip(1).take_while(is_inner));
            for folder in inner.into_iter().rev() {
                if given.contains(folder) {
                    continue;
                }
                let found = at_start.in_folder(&*self.environment, folder).await;
                if !found.notes.is_empty() {
                    given.insert(folder.into());
                }
                advice = found.notes.iter().filter_map(ImportNote::warning).fold(advice, Advice::warn);
                files.extend(
                    found.files.into_iter().chain(found.path_rules.into_iter().flat_map(|rule| rule.files)),
                );
            }
            advice = files.iter().map(|file| with_heading(file, workspace)).fold(advice, Advice::note);
        }
        Ok(if given.len() > given_before {
            advice.remember(serde_json::to_value((rewrites, &given))?)
        } else {
            advice
        })
    }
}
