//! Settings and roles, from the user's folder, then the repository's, then the flags.

mod assignments;
pub(crate) mod command_rail;
mod context_strategy;
pub(crate) mod diagnostics;
mod effort;
pub(crate) mod extensions;
pub(crate) mod folders;
pub(crate) mod grants;
pub(crate) mod hooks;
pub(crate) mod import;
mod import_settings;
pub(crate) mod mcp;
mod narrow;
mod notify;
pub(crate) mod options;
pub(crate) mod outside;
pub(crate) mod policy;
mod repository;
mod role;
pub(crate) mod schema;
mod settings;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bogie_rail::{Registry, Role, suggest};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::home::Home;
use crate::text::{parse_toml, read_text};
use command_rail::CommandRailSettings;
pub use context_strategy::ContextStrategy;
pub use effort::Effort;
use extensions::Extensions;
use import::agents::{self, ImportedAgent};
use import::rule::ImportedRule;
use import::{ImportNote, ImportedRules};
pub use import_settings::ImportSettings;
pub(crate) use notify::NotifySettings;
use options::TableError;
use policy::SourcedPolicy;
use repository::{Repository, Trust};
pub(crate) use settings::{DEFAULT_MAX_DELEGATED, DEFAULT_MAX_WAIT};
pub use settings::{ReflectionSettings, SandboxSettings, Settings};
pub(crate) use work::BegunBacklog;
pub use work::{BacklogSource, WorkSettings};

pub(crate) const FILE: &str = "config.toml";

/// What the files and flags of a run come to.
#[derive(Clone)]
pub(crate) struct Config {
    /// All layers merged, with the texts of prompt files in the place of their paths.
    pub settings: Settings,
    pub role: Role,
    /// The names of all roles.
    pub roles: Vec<String>,
    /// The role's file, for errors.
    pub role_file: PathBuf,
    /// The policy of each layer that has one.
    pub policies: Vec<SourcedPolicy>,
    pub command_rails: BTreeMap<String, CommandRailSettings>,
    /// The user's own descriptions, by the name of the tool.
    pub tool_descriptions: BTreeMap<String, String>,
    pub extensions: Extensions,
    /// The deny and ask rules of other tools. Only [`import_rules`](Self::import_rules) fills this in.
    pub imported_rules: Vec<ImportedRule>,
    pub imported_agents: Vec<ImportedAgent>,
    /// What became of the files for other tools that the configuration is made of.
    pub import_notes: Vec<ImportNote>,
    /// The folder that holds the repository's `.bogie`.
    pub root: Option<PathBuf>,
    /// True if the repository sets a check or a goal, and is not trusted.
    pub has_untrusted_goal: bool,
    pub warnings: Vec<String>,
}

/// A file of configuration.
struct Source {
    path: PathBuf,
    kind: SourceKind,
    text: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SourceKind {
    Settings,
    Role(String),
    Servers,
    /// A file that command rails may run. It is read only so that trust covers it.
    Program,
    /// The part of a file of Claude Code's settings that defines hooks.
    Hooks,
    /// A script that such a hook names. It too is read only so that trust covers it.
    HookScript,
    /// A file whose text is the value of an option.
    Prompt,
}

impl Source {
    fn role(&self) -> Option<&str> {
        if let SourceKind::Role(name) = &self.kind { Some(name) } else { None }
    }
}

/// The settings of one file, or of the flags.
struct Layer<'a> {
    settings: Settings,
    file: Option<&'a Source>,
}

impl Config {
    /// Reads and checks the configuration for the rails in `registry`. Paths in `flags` must be absolute, and its
    /// prompt files loaded.
    pub fn load(home: &Home, workspace: &Path, flags: Settings, registry: &Registry) -> Result<Self> {
        let user_files = sources(&home.config, None)?;
        let mut user = settings_in(&user_files, &home.config)?;
        let mut prompt_files = user.prompt_files();
        user.load_prompt_files(read_text)?;

        let mut warnings = Vec::new();
        let repository = Repository::find(workspace, home)?;
        let repository_files = repository.as_ref().map_or(&[][..], |repository| &repository.sources);
        let trust = repository.as_ref().map_or(Trust::ALL, |repository| repository.trusted_parts(home));
        let trusted = trust.settings;
        let mut own = Settings::default();
        let mut has_untrusted_goal = false;
        if let Some(repository) = &repository {
            let asked = settings_in(&repository.sources, &repository.root)?;
            has_untrusted_goal = !trusted && asked.has_goal();
            // A guard that a flag defines is the user's too.
            let mut users = user.clone();
            users.rails = options::merge(users.rails, flags.rails.clone());
            own = repository_settings(repository, asked, trusted, &users, registry, &mut warnings)?;
            let prompts =
                repository_files.iter().filter(|source| source.kind == SourceKind::Prompt && trusted);
            prompt_files.extend(prompts.map(|source| source.path.clone()));
        }

        let files = own.clone().over(user.clone());
        let name =
            flags.role.as_ref().or(files.role.as_ref()).map_or("coder".into(), |name| name.to_lowercase());
        let defined = user_files.iter().chain(repository_files).filter_map(Source::role);
        let mut roles: BTreeSet<_> = role::BUILT_IN.iter().map(|(name, _)| *name).chain(defined).collect();
        let mut import_notes = Vec::new();
        let import = flags.import.clone().over(files.import.clone());
        let imported_agents = agents::load(workspace, &roles, &import, &mut import_notes);
        roles.extend(imported_agents.iter().map(|agent| agent.name.as_str()));
        let found = (role_in(repository_files, &name, registry)?, user_role(&user_files, &name, registry)?);
        let (mut role, role_file) = match found {
            (Some((role, file)), usual) if !trusted => {
                let usual = usual.map(|(role, _)| role);
                (
                    narrow::narrowed_role(role, usual, &user, registry, |key| {
                        warnings.push(untrusted(&file, key))
                    }),
                    file,
                )
            }
            (Some(found), _) | (None, Some(found)) => found,
            (None, None) if let Some(agent) = imported_agents.iter().find(|agent| agent.name == name) => {
                let text =
                    agent.role_text.as_deref().map_err(|cause| Error::in_file(&agent.path)(cause.clone()))?;
                (role::parse(&name, &agent.path, text, registry)?, agent.path.clone())
            }
            (None, None) => {
                let hint = suggest(&name, roles);
                return Err(Error::refused(format!("unknown role `{name}`; {hint}")));
            }
        };
        let changes =
            options::merge(files.roles.clone(), flags.roles.clone()).remove(&name).unwrap_or_default();
        let changed = |key: &str| changes.get(key)?.as_str().map(String::from);
        if let Some(prompt) = changed("prompt") {
            role.prompt = prompt;
            role.chat_prompt = None;
        }
        let preferred = Settings { model: changed("model").or(role.model.take()), ..Settings::default() };
        let mut preferred = preferred.anchored(role_file.parent().unwrap_or(workspace));
        role.model.clone_from(&preferred.model);
        // A model that a flag replaces must not displace the files' address on its way.
        preferred.model.take_if(|_| flags.model.is_some());

        let mut settings = flags.clone().over(preferred.over(files));
        settings.policy = Default::default();
        let layers = [
            Layer { settings: user, file: settings_file(&user_files) },
            Layer { settings: own, file: settings_file(repository_files) },
            Layer { settings: flags, file: None },
        ];
        for layer in &layers {
            // A key that a higher layer replaces is still a key.
            crate::providers::mask_secrets(&layer.settings.providers);
        }
        let locate = |error| locate_error(error, &layers);
        options::check_roles(&settings.roles, &roles).map_err(locate)?;
        let mut extensions =
            Extensions::load(home, repository_files, trust, &settings, workspace, &mut import_notes)?;
        warnings.extend(import_notes.iter().filter_map(ImportNote::warning));
        extensions.files.extend(prompt_files);
        Ok(Self {
            command_rails: options::check_rails(&settings.rails, registry).map_err(locate)?,
            tool_descriptions: options::check_tools(&settings.tools, registry).map_err(locate)?,
            policies: layers.iter().filter_map(Layer::policy).collect(),
            roles: roles.into_iter().map(Into::into).collect(),
            root: repository.as_ref().map(|repository| repository.root.clone()),
            settings,
            extensions,
            role,
            role_file,
            has_untrusted_goal,
            warnings,
            imported_rules: Vec::new(),
            imported_agents,
            import_notes,
        })
    }

    /// Adds the rules for other tools that are the user's own or lie in `folders`, at or above `workspace`.
    pub fn import_rules(&mut self, workspace: &Path, folders: &[&Path]) -> Result<()> {
        let ImportedRules { rules, files, notes } = ImportedRules::load(workspace, folders, &self.settings)?;
        self.imported_rules = rules;
        self.extensions.files.extend(files);
        self.warnings.extend(notes.iter().filter_map(ImportNote::warning));
        self.import_notes.extend(notes);
        Ok(())
    }

    /// The configuration as rails read it, with `AgentInfo::setting`.
    pub fn to_json(&self) -> Result<Value> {
        let mut json = serde_json::to_value(&self.settings).map_err(Error::refused)?;
        json["policies"] = serde_json::to_value(&self.policies).map_err(Error::refused)?;
        json["mcp_servers"] = json!(self.extensions.servers);
        json["hooks"] = json!(self.extensions.hooks);
        json["imported_rules"] = serde_json::to_value(&self.imported_rules).map_err(Error::refused)?;
        let usable = self.imported_agents.iter().filter(|agent| agent.role_text.is_ok());
        json["imported_agents"] = usable.map(|agent| json!([agent.name, agent.description])).collect();
        Ok(json)
    }

    /// Adds the warnings to a refusal, since a key that was ignored may be its cause.
    pub fn with_warnings(&self, error: Error) -> Error {
        if !error.is_refusal() || self.warnings.is_empty() {
            return error;
        }
        Error::Refused([&[error.to_string()], &self.warnings[..]].concat().join("\nnote: "))
    }
}

impl Layer<'_> {
    fn policy(&self) -> Option<SourcedPolicy> {
        let source = self.file.map_or("--set".into(), |file| file.path.display().to_string());
        let policy = self.settings.policy.clone();
        (policy != Default::default()).then_some(SourcedPolicy { source, policy })
    }
}

/// Names the topmost layer that holds the wrong key.
fn locate_error(error: TableError, layers: &[Layer<'_>]) -> Error {
    let file = layers.iter().rfind(|layer| error.is_in(&layer.settings)).and_then(|layer| layer.file);
    error.into_error(file.map(|file| (&*file.path, &*file.text)))
}

/// The `settings` in a repository's `config.toml`, less those that need a trust that it lacks.
fn repository_settings(
    repository: &Repository,
    mut settings: Settings,
    trusted: bool,
    user: &Settings,
    registry: &Registry,
    warnings: &mut Vec<String>,
) -> Result<Settings> {
    let file = repository.root.join(".bogie").join(FILE);
    if !trusted {
        let dropped;
        (settings, dropped) = narrow::narrowed(settings, user, registry);
        warnings.extend((!dropped.is_empty()).then(|| untrusted(&file, &dropped.join("`, `"))));
    }
    if !settings.mcp_config.is_empty() || !settings.claude_hooks.is_empty() {
        return Err(Error::in_file(&file)(
            "trust cannot cover the files that `mcp_config` and `claude_hooks` name; give them as flags",
        ));
    }
    // The texts are those that were compared with the trusted content, and are not read again.
    settings.load_prompt_files(|path| {
        let source =
            repository.sources.iter().find(|source| source.kind == SourceKind::Prompt && source.path == path);
        source.map(|source| source.text.clone()).ok_or_else(|| Error::in_file(path)("it was not read"))
    })?;
    Ok(settings)
}

/// Records that the user trusts the repository's `.bogie`, `.mcp.json` and hooks as they are now, or no longer does.
/// Returns the files in question, each with its text.
pub fn trust(home: &Home, workspace: &Path, trusted: bool) -> Result<Vec<(PathBuf, String)>> {
    let workspace = workspace.canonicalize().map_err(Error::in_file(workspace))?;
    let nothing = || {
        Error::in_file(&workspace)(
            "there is no .bogie/config.toml, .bogie/roles, .mcp.json or hook here to trust",
        )
    };
    let repository = Repository::find(&workspace, home)?.ok_or_else(nothing)?;
    if trusted {
        if let Some(error) = repository.prompt_error {
            return Err(error);
        }
        settings_in(&repository.sources, &repository.root)?;
        Extensions::load(
            home,
            &repository.sources,
            Trust::ALL,
            &Settings::default(),
            &workspace,
            &mut Vec::new(),
        )?;
    }
    repository.set_trusted(home, trusted)?;
    Ok(repository.sources.into_iter().map(|source| (source.path, source.text)).collect())
}

fn untrusted(file: &Path, keys: &str) -> String {
    format!("{}: ignored `{keys}` until you review the file and run `bogie trust`", file.display())
}

/// The text of each built-in role.
pub(crate) fn built_in_roles() -> impl Iterator<Item = &'static str> {
    role::BUILT_IN.iter().map(|(_, text)| *text)
}

/// The text of the built-in role `name`.
pub(crate) fn built_in_role(name: &str) -> Option<&'static str> {
    role::BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

/// The name and text of each role that is defined in `folder`.
pub(crate) fn roles_in(folder: &Path) -> Result<Vec<(String, String)>> {
    Ok(sources(folder, None)?
        .into_iter()
        .filter_map(|source| Some((source.role()?.into(), source.text)))
        .collect())
}

/// The configuration in `folder`. With a `root`, no link may lead out of it: a role is sent to the model.
fn sources(folder: &Path, root: Option<&Path>) -> Result<Vec<Source>> {
    let entries = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let lower = |entry: &std::fs::DirEntry| entry.file_name().to_string_lossy().to_lowercase();
    let configs = entries(folder.into())
        .filter(|entry| lower(entry) == FILE)
        .map(|entry| (SourceKind::Settings, entry.path()));
    let roles =
        entries(folder.join("roles")).filter(|entry| !lower(entry).starts_with('.')).filter_map(|entry| {
            Some((SourceKind::Role(lower(&entry).strip_suffix(".md")?.to_owned()), entry.path()))
        });
    let mut files: Vec<_> = configs.chain(roles).collect();
    files.sort();
    if let Some([first, second]) = files.array_windows().find(|[first, second]| first.0 == second.0) {
        return Err(Error::in_file(&first.1)(format!(
            "it differs only in letter case from {}; keep one",
            second.1.display()
        )));
    }
    files.into_iter().map(|(kind, path)| read_source(kind, path, root)).collect()
}

/// Reads a file whose text may be sent to a model. With a `root`, the file must be inside that folder.
fn read_source(kind: SourceKind, path: PathBuf, root: Option<&Path>) -> Result<Source> {
    let real = path.canonicalize().map_err(Error::in_file(&path))?;
    if !real.is_file() || root.is_some_and(|root| !real.starts_with(root)) {
        return Err(Error::in_file(&path)(
            "it is not a plain file, or it is a link that leads out of the repository",
        ));
    }
    Ok(Source { text: read_text(&path)?, kind, path })
}

fn settings_file(sources: &[Source]) -> Option<&Source> {
    sources.iter().find(|source| source.kind == SourceKind::Settings)
}

fn settings_in(sources: &[Source], base: &Path) -> Result<Settings> {
    let Some(Source { path, text, .. }) = settings_file(sources) else { return Ok(Settings::default()) };
    Ok(parse_toml::<Settings>(path, text)?.anchored(base))
}

fn role_in(sources: &[Source], name: &str, registry: &Registry) -> Result<Option<(Role, PathBuf)>> {
    let Some(source) = sources.iter().find(|source| source.role() == Some(name)) else { return Ok(None) };
    Ok(Some((role::parse(name, &source.path, &source.text, registry)?, source.path.clone())))
}

/// The role as the user has it without the repository: their own, or else the built-in one.
fn user_role(sources: &[Source], name: &str, registry: &Registry) -> Result<Option<(Role, PathBuf)>> {
    match (role_in(sources, name, registry)?, built_in_role(name)) {
        (None, Some(text)) => Ok(Some((role::parse(name, name.as_ref(), text, registry)?, name.into()))),
        (own, _) => Ok(own),
    }
}
