//! Skills in the Agent Skills format. The prompt has each one's name, description and file; the model reads the
//! file when a task calls for it, so skills need no tool of their own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bogie_rail::{Advice, Rail, RailResult, View, async_trait};
use regex::Regex;
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::Site;
use crate::config::{decode_text, front_matter, lineage};
use crate::home::Home;

const FOLDERS: [&str; 2] = [".agents/skills", ".claude/skills"];
const FILE: &str = "SKILL.md";
/// The format's own limits, in characters.
const NAME_LENGTH: usize = 64;
const DESCRIPTION_LENGTH: usize = 1024;
const LIST_BYTES: usize = 32 * 1024;

pub(super) struct Skills {
    site: Arc<Site>,
    users: Vec<PathBuf>,
    /// The lines of the prompt, and the warnings.
    found: OnceCell<(String, Vec<String>)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct FrontMatter {
    name: Option<String>,
    description: String,
    disable_model_invocation: bool,
}

/// The user's own folders of skills, the one that wins first.
pub(crate) fn users_folders(home: &Home) -> Vec<PathBuf> {
    let shared = std::env::home_dir().into_iter().flat_map(|home| FOLDERS.map(|folder| home.join(folder)));
    [home.config.join("skills")].into_iter().chain(shared).filter(|folder| folder.is_dir()).collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    entries.sort();
    entries
}

impl Skills {
    pub fn new(site: Arc<Site>, home: &Home) -> Self {
        let users = if site.policy.system_only { Vec::new() } else { users_folders(home) };
        Self { site, users, found: OnceCell::new() }
    }

    /// Its name and description, unless it is not for models. It is read as the agent would read it.
    async fn read(&self, file: &Path) -> Result<Option<(String, String)>, String> {
        let named = |cause: &str| format!("{}: {cause}", file.display());
        let opened = self.site.open(&file.to_string_lossy()).await.map_err(|error| error.to_string());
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
        let description = front.description.split_whitespace().collect::<Vec<_>>().join(" ");
        if description.is_empty() {
            return Err(named("its front matter needs a `description`"));
        } else if !(1..=NAME_LENGTH).contains(&name.trim().chars().count()) || name.trim().contains('\n') {
            return Err(named(&format!("its `name` must be one line of up to {NAME_LENGTH} characters")));
        }
        Ok((!front.disable_model_invocation)
            .then(|| (name.trim().to_lowercase(), format!("{description:.DESCRIPTION_LENGTH$}"))))
    }

    async fn find(&self) -> (String, Vec<String>) {
        let workspace = self.site.workspace();
        let repositorys =
            lineage(workspace).into_iter().flat_map(|folder| FOLDERS.map(|skills| folder.join(skills)));
        let folders: Vec<_> =
            repositorys.chain(self.users.clone()).flat_map(|folder| entries(&folder)).collect();
        let (mut skills, mut warnings, mut bytes) = (BTreeMap::new(), Vec::new(), 0);
        for folder in folders {
            let is_it = |file: &PathBuf| file.file_name().is_some_and(|name| name.eq_ignore_ascii_case(FILE));
            let Some(file) = entries(&folder).into_iter().find(is_it) else { continue };
            // A link in a hidden folder would lead nowhere for the agent.
            let file = file.canonicalize().ok().filter(|_| !file.starts_with(workspace)).unwrap_or(file);
            match self.read(&file).await {
                Err(cause) => warnings.push(format!("a skill is left out: {cause}")),
                Ok(Some((name, description))) if !skills.contains_key(&name) => {
                    let line = format!(
                        "\n- {name} ({}): {description}",
                        file.strip_prefix(workspace).unwrap_or(&file).display()
                    );
                    bytes += line.len();
                    if bytes > LIST_BYTES {
                        warnings.push(format!(
                            "the list of skills is over {} KiB, so it stops before {}",
                            LIST_BYTES >> 10,
                            file.display()
                        ));
                        break;
                    }
                    skills.insert(name, line);
                }
                Ok(_) => {}
            }
        }
        (skills.into_values().collect(), warnings)
    }
}

#[async_trait]
impl Rail for Skills {
    fn name(&self) -> &str {
        "skills"
    }

    async fn prompt(&self) -> RailResult<Option<String>> {
        const HEADING: &str = "Skills. Before work that one fits, read its file and follow it; paths in it start at its folder.";
        let (lines, _) = self.found.get_or_init(|| self.find()).await;
        Ok((!lines.is_empty()).then(|| format!("{HEADING}{lines}")))
    }

    async fn before_run(&self, _agent: &View<'_>) -> RailResult {
        Ok(self.found.get_or_init(|| self.find()).await.1.iter().take(20).fold(Advice::none(), Advice::warn))
    }
}
