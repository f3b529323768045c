//! Skills in the Agent Skills format. The prompt has each one's name, description and file; the model reads the
//! file when a task calls for it, so skills need no tool of their own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::{Advice, Call, Environment, Rail, RailFactory, RailInfo, RailResult, View, async_trait};
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::config::folders::{SKILL_FOLDERS, user_skill_folders};
use crate::repository::lineage;
use crate::text::{decode_text, front_matter, one_line};

const NAME: &str = "skills";
const FILE: &str = "SKILL.md";
/// The format's own limits, in characters.
const NAME_LENGTH: usize = 64;
const DESCRIPTION_LENGTH: usize = 1024;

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
        Self { prompt: prompt.into(), list_bytes: 32 * 1024 }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Lists the user's and the repository's skills for the model.").usual().factory(
        |options, context| {
            let environment = context.environment.clone();
            let user_folders = match environment.sandbox().system_only {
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

struct SkillList {
    /// A line for each skill, for the system prompt.
    lines: String,
    warnings: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct FrontMatter {
    name: Option<String>,
    description: String,
    disable_model_invocation: bool,
}

fn entries(environment: &dyn Environment, folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = std::fs::read_dir(environment.outside_path(folder))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| folder.join(entry.file_name()))
        .collect();
    entries.sort();
    entries
}

impl Skills {
    /// The name and description of the skill in `file`, unless it is not for models. The file is read through the
    /// sandbox, so a skill that the agent could not read is not listed.
    async fn read(&self, file: &Path) -> Result<Option<(String, String)>, String> {
        let named = |cause: &str| format!("{}: {cause}", file.display());
        let opened = self.environment.open(file).await.map_err(|error| error.to_string());
        let text = opened.and_then(decode_text).map_err(|cause| named(&cause))?;
        // Other harnesses take a description with a colon in it, which YAML does not.
        let loose =
            Regex::new(r#"(?m)^description:[ \t]+([^\s"'|>].*:\s)"#).map_err(|error| error.to_string())?;
        let parsed = front_matter::<FrontMatter>(file, &text);
        let parsed = parsed.or_else(|error| {
            front_matter(file, &loose.replace(&text, "description: >-\n $1")).map_err(|_| error)
        });
        let (front, _) = parsed.map_err(|error| error.to_string())?;
        let name =
            front.name.or_else(|| Some(file.parent()?.file_name()?.to_str()?.into())).unwrap_or_default();
        let description = one_line(&front.description);
        if description.is_empty() {
            return Err(named("its front matter needs a `description`"));
        } else if !(1..=NAME_LENGTH).contains(&name.trim().chars().count()) || name.trim().contains('\n') {
            return Err(named(&format!("its `name` must be one line of up to {NAME_LENGTH} characters")));
        }
        Ok((!front.disable_model_invocation)
            .then(|| (name.trim().to_lowercase(), format!("{description:.DESCRIPTION_LENGTH$}"))))
    }

    async fn find(&self) -> SkillList {
        let workspace = self.environment.workspace();
        let in_repository =
            lineage(workspace).into_iter().flat_map(|folder| SKILL_FOLDERS.map(|skills| folder.join(skills)));
        let folders: Vec<_> = in_repository
            .chain(self.user_folders.clone())
            .flat_map(|folder| entries(&*self.environment, &folder))
            .collect();
        let mut skills = BTreeMap::new();
        let mut warnings = Vec::new();
        let mut bytes = 0;
        for folder in folders {
            let is_it = |file: &PathBuf| file.file_name().is_some_and(|name| name.eq_ignore_ascii_case(FILE));
            let Some(file) = entries(&*self.environment, &folder).into_iter().find(is_it) else { continue };
            // A link in a hidden folder would lead nowhere for the agent.
            let file = self
                .environment
                .real_path(&file)
                .ok()
                .filter(|_| !file.starts_with(workspace))
                .unwrap_or(file);
            match self.read(&file).await {
                Err(cause) => warnings.push(format!("a skill is left out: {cause}")),
                Ok(Some((name, description))) if !skills.contains_key(&name) => {
                    let line = format!(
                        "\n- {name} ({}): {description}",
                        file.strip_prefix(workspace).unwrap_or(&file).display()
                    );
                    bytes += line.len();
                    if bytes > self.options.list_bytes {
                        warnings.push(format!(
                            "the list of skills is over {} KiB, so it stops before {}",
                            self.options.list_bytes >> 10,
                            file.display()
                        ));
                        break;
                    }
                    skills.insert(name, line);
                }
                Ok(_) => {}
            }
        }
        SkillList { lines: skills.into_values().collect(), warnings }
    }
}

#[async_trait]
impl Rail for Skills {
    fn name(&self) -> &str {
        NAME
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        let SkillList { lines, .. } = self.found.get_or_init(|| self.find()).await;
        Ok((!lines.is_empty()).then(|| format!("{}{lines}", self.options.prompt)))
    }

    fn pins(&self, call: &Call) -> bool {
        let is_read = || match call.name.as_str() {
            "bash" => ["cat ", "sed -n ", "head "].iter().any(|reader| call.arguments.contains(reader)),
            name => name == "read",
        };
        [FILE, "skill.md", "Skill.md"].iter().any(|file| call.arguments.contains(file)) && is_read()
    }

    async fn before_run(&self, _agent: &View<'_>) -> RailResult {
        Ok(self
            .found
            .get_or_init(|| self.find())
            .await
            .warnings
            .iter()
            .take(20)
            .fold(Advice::none(), Advice::warn))
    }
}
