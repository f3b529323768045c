//! Skills in the Agent Skills format. The prompt has each one's name, description and file; the model reads the
//! file when a task calls for it, so skills need no tool of their own.

use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{Advice, Call, Environment, Rail, RailFactory, RailInfo, RailResult, View, async_trait};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::config::ImportSettings;
use crate::config::folders::user_skill_folders;
use crate::config::import::ImportNote;
use crate::prompts::skills::{FILE, LIST_BYTES, SkillList};

const NAME: &str = "skills";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The words before the list of skills in the system prompt.
    prompt: String,
    /// The most bytes in that list. Skills that do not fit are left out, with a warning.
    #[schemars(range(min = 1024, max = 65_536))]
    list_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        let prompt = "Skills. Before work that one fits, read its file and follow it; paths in it start at its folder.";
        Self { prompt: prompt.into(), list_bytes: LIST_BYTES }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Lists the user's and the repository's skills for the model.").usual().factory(
        |options, context| {
            let environment = context.environment.clone();
            let has_personal = context.agent.setting::<ImportSettings>("import")?.has_personal();
            let user_folders = match environment.sandbox().system_only || !has_personal {
                true => Vec::new(),
                false => user_skill_folders(&context.agent.config_folder),
            };
            Ok(Skills { options, environment, user_folders, found: OnceCell::new() })
        },
    )
}

struct Skills {
    options: Options,
    environment: Arc<dyn Environment>,
    user_folders: Vec<PathBuf>,
    found: OnceCell<SkillList>,
}

impl Skills {
    async fn list(&self) -> &SkillList {
        self.found
            .get_or_init(|| SkillList::find(&*self.environment, &self.user_folders, self.options.list_bytes))
            .await
    }
}

#[async_trait]
impl Rail for Skills {
    fn name(&self) -> &str {
        NAME
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        let SkillList { lines, .. } = self.list().await;
        Ok((!lines.is_empty()).then(|| format!("{}{lines}", self.options.prompt)))
    }

    fn pins(&self, call: &Call) -> bool {
        let is_read = || match call.name.as_str() {
            "bash" => ["cat ", "sed -n ", "head "].iter().any(|reader| call.arguments.contains(reader)),
            name => name == "read",
        };
        [FILE, "skill.md", "Skill.md"].iter().any(|file| call.arguments.contains(file)) && is_read()
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        let warnings = self.list().await.notes.iter().filter_map(ImportNote::warning).take(20);
        Ok(warnings
            .filter(|warning| !agent.state.warnings().contains(warning))
            .fold(Advice::none(), Advice::warn))
    }
}
