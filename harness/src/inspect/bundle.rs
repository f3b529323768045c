//! Packs an agent's whole configuration into files that mean the same in any home, on any machine.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bogie_swarm_flow::Library;
use regex::Regex;

use crate::config::options::defines_command;
use crate::config::{self, Settings};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::providers;
use crate::runtime::{AgentConfig, Launch};
use crate::text::read_text;

const MOST_FLOW_FILES: usize = 200;

/// The contents of a `BOGIE_HOME` in which an agent works on other repositories.
#[non_exhaustive]
pub struct ConfigBundle {
    /// Texts by their relative paths.
    pub files: BTreeMap<String, String>,
    /// What `config.toml` says.
    pub settings: Settings,
    /// The name of a built-in flow, or the path of one among the files.
    pub flow: Option<String>,
    /// The variables that hold the keys and headers of the agent's model, of the models that options name, and of the
    /// user's own providers.
    pub key_variables: BTreeSet<String>,
    /// The other variables that its providers read, such as a region.
    pub variables: BTreeSet<String>,
    /// What the user should know.
    pub warnings: Vec<String>,
}

impl ConfigBundle {
    /// Merges `layers`, with the last on top. The relative paths in each start at its folder.
    pub fn merge(layers: impl IntoIterator<Item = (Settings, PathBuf)>) -> Settings {
        layers
            .into_iter()
            .fold(Settings::default(), |below, (layer, folder)| layer.anchored(&folder).over(below))
    }

    /// Refuses whatever would stop the agent, or the flow with these words after its task, from starting.
    pub async fn pack(home: &Home, launch: Launch, flow: Option<(&str, &[String])>) -> Result<Self> {
        let mut agent = AgentConfig::new(home, &launch, None)?;
        if !std::mem::take(&mut agent.config.settings.fallback_models).is_empty() {
            let warning = "`fallback_models` do not apply to a benchmark, where an outage is waited out";
            agent.config.warnings.push(warning.into());
        }
        let own = agent.connect()?.0.swap_remove(0).connection;
        own.fetch_key().await?;
        // It may have come from a variable, which a container would lack.
        agent.config.settings.base_url.clone_from(&own.base_url);
        let connections = agent.connect_named_models().await?.into_iter().chain([own]);
        let tables = &agent.config.settings.providers;
        let secret = providers::secret_variables(tables);
        let read = connections.flat_map(|used| used.variables).chain(providers::variables_of(tables));
        let (key_variables, variables) = read.partition(|name| secret.contains(name));
        let written = toml::to_string(tables).map_err(Error::failed)?;
        if providers::without_keys(&written) != written {
            return Err(Error::refused(
                "a table of [providers] holds a secret, and a benchmark publishes its configuration. Give the secret as \
                 \"${NAME}\", with a variable",
            ));
        }

        let mut files = BTreeMap::new();
        let flow = match flow {
            Some((name, words)) => {
                let source =
                    agent.invoke_flow(name, &[&["a task".into()], words].concat()).await?.flow.source;
                if agent.flags.work.begun.is_some() {
                    return Err(Error::refused(format!(
                        "the flow {name} takes a backlog, and an instance is one task"
                    )));
                }
                Some(match Library::built_in(&source) {
                    Some(_) => source,
                    None => pack_flow(source.as_ref(), &mut files)?,
                })
            }
            None => None,
        };
        let config::Config { mut settings, mut warnings, policies, root, extensions, command_rails, .. } =
            agent.config;
        // The user's roles come last and win: a repository's are not trusted to replace them.
        for folder in root.map(|root| root.join(".bogie")).iter().chain([&home.config]) {
            let roles = config::roles_in(folder)?.into_iter();
            let is_safe = |name: &str| *folder == home.config || !config::is_built_in_role(name);
            files.extend(
                roles
                    .filter(|(name, _)| is_safe(name))
                    .map(|(name, text)| (format!("roles/{name}.md"), text)),
            );
        }
        for sourced in policies {
            warnings.push(format!("{}: its policy does not apply to a benchmark", sourced.source));
        }

        // What the user's files say of the following is meant for the user's own repositories and machine.
        let asked = launch.settings;
        settings.check = asked.check;
        settings.goal = asked.goal;
        settings.worktree = None;
        settings.diagnostics = asked.diagnostics;
        settings.outside.clear();
        settings.otlp_endpoint = None;
        settings.notify = <_>::default();
        settings.work = <_>::default();
        settings.reflections.store = None;
        settings.sandbox.allow_hosts = asked.sandbox.allow_hosts;
        settings.sandbox.protect = asked.sandbox.protect;
        settings.sandbox.protect_existing = asked.sandbox.protect_existing;
        settings.sandbox.allow_write.clear();
        settings.sandbox.allow_read.clear();
        settings.sandbox.allow_local_ports = asked.sandbox.allow_local_ports;
        settings.sandbox.readable = None;
        if !extensions.servers.is_empty() || !extensions.hooks.is_empty() || !command_rails.is_empty() {
            warnings.push("your MCP servers, command rails and hooks do not apply to a benchmark".into());
        }
        settings.mcp_config.clear();
        settings.claude_hooks.clear();
        settings.without.retain(|rail| !command_rails.contains_key(rail));
        settings.rails.retain(|_, table| !defines_command(table));
        if let Some(model) = settings.model.as_mut().filter(|model| providers::is_script(model)) {
            let file = model.split_once('/').unwrap_or_default().1;
            let name =
                Path::new(file).with_extension("json").file_name().unwrap_or_default().display().to_string();
            files.insert(name.clone(), read_text(file.as_ref())?);
            *model = format!("script/{name}");
        }
        if let Some(file) = &mut settings.ca_file {
            files.insert("ca.pem".into(), read_text(file)?);
            *file = "ca.pem".into();
        }
        files.insert("config.toml".into(), toml::to_string(&settings).map_err(Error::failed)?);
        // The files go into the manifest, which is published.
        for text in files.values_mut() {
            *text = providers::without_keys(text);
        }
        Ok(Self { files, settings, flow, key_variables, variables, warnings })
    }
}

/// Adds a flow and each flow or script that it names by a relative path. Returns its own new path.
fn pack_flow(entry: &Path, files: &mut BTreeMap<String, String>) -> Result<String> {
    let relative = Regex::new(r"\.\.?/[\w./-]+").map_err(Error::failed)?;
    let (mut found, mut waiting) = (BTreeMap::new(), vec![entry.to_owned()]);
    while let Some(file) = waiting.pop() {
        if found.len() > MOST_FLOW_FILES {
            return Err(Error::in_file(entry)(format!("it names more than {MOST_FLOW_FILES} files")));
        } else if found.contains_key(&file) {
            continue;
        }
        let text = read_text(&file)?;
        for name in relative.find_iter(&text).map(|name| name.as_str()) {
            let stem = name.strip_suffix(".js").unwrap_or(name);
            let candidates =
                ["", ".ts", ".js", "/index.ts", "/index.js"].map(|ending| format!("{stem}{ending}"));
            let paths = candidates.iter().filter_map(|name| file.with_file_name(name).canonicalize().ok());
            waiting.extend(paths.filter(|path| path.is_file() && Library::is_source(path)));
        }
        found.insert(file, text);
    }
    let top = entry.ancestors().skip(1).find(|top| found.keys().all(|file| file.starts_with(top)));
    let moved =
        |file: &Path| format!("flow/{}", file.strip_prefix(top.unwrap_or(file)).unwrap_or(file).display());
    files.extend(found.iter().map(|(file, text)| (moved(file), text.clone())));
    Ok(moved(entry))
}
