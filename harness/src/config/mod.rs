//! Settings and roles, from the user's folder, then the repository's, then the flags.

mod extensions;
mod narrow;
mod repository;
mod role;
mod settings;
mod text;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bogie_rail::{Role, suggest};

use crate::error::{Error, Result};
use crate::home::Home;
use crate::rails::policy::Rules;
pub(crate) use extensions::Extensions;
use repository::Repository;
pub(crate) use repository::{lineage, sha256, top_of};
pub(crate) use role::parse as parse_role;
pub use settings::{Effort, ReflectionSettings, SandboxSettings, Settings};
pub(crate) use text::front_matter;
pub use text::{decode_text, parse_toml, read_text};

const FILE: &str = "config.toml";

/// Everything that decides what an agent is.
#[derive(Clone)]
pub(crate) struct Config {
    pub settings: Settings,
    pub role: Role,
    /// The names of all roles.
    pub roles: Vec<String>,
    /// The role's file, for errors.
    pub role_file: PathBuf,
    /// Each configuration file's policy.
    pub policies: Vec<(PathBuf, Rules)>,
    pub extensions: Extensions,
    /// The folder that holds the repository's `.bogie`.
    pub root: Option<PathBuf>,
    pub warnings: Vec<String>,
}

/// A file of configuration.
struct Source {
    path: PathBuf,
    kind: Kind,
    text: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Settings,
    Role(String),
    Servers,
    /// A file that command rails may run. It is only there to be trusted.
    Program,
}

impl Source {
    fn role(&self) -> Option<&str> {
        if let Kind::Role(name) = &self.kind { Some(name) } else { None }
    }
}

impl Config {
    pub fn load(home: &Home, workspace: &Path, flags: Settings) -> Result<Self> {
        let users = sources(&home.config, None)?;
        let user = settings_in(&users, &home.config)?;
        let mut policies = vec![(home.config.join(FILE), user.policy.clone())];
        let mut warnings = Vec::new();
        let repository = Repository::find(workspace, home)?;
        let (trusted, trusts_servers) =
            repository.as_ref().map_or((true, true), |repository| repository.is_trusted(home));
        let mut own = Settings::default();
        if let Some(repository) = &repository {
            let file = repository.root.join(".bogie").join(FILE);
            own = settings_in(&repository.sources, &repository.root)?;
            if !trusted {
                let dropped;
                (own, dropped) = narrow::narrowed(own, &user);
                warnings.extend((!dropped.is_empty()).then(|| untrusted(&file, &dropped.join("`, `"))));
            }
            if !own.mcp_config.is_empty() || !own.claude_hooks.is_empty() {
                return Err(Error::in_file(&file)(
                    "trust cannot cover the files that `mcp_config` and `claude_hooks` name; give them as flags",
                ));
            }
            policies.push((file, own.policy.clone()));
        }
        let files = own.over(user.clone());
        let name =
            flags.role.as_ref().or(files.role.as_ref()).map_or("coder".into(), |name| name.to_lowercase());
        let theirs = repository.as_ref().map_or(&[][..], |repository| &repository.sources);
        let defined = users.iter().chain(theirs).filter_map(Source::role);
        let roles: BTreeSet<_> = role::BUILT_IN.iter().map(|(name, _)| *name).chain(defined).collect();
        let (mut role, role_file) = match (role_in(theirs, &name)?, users_role(&users, &name)?) {
            (Some((mut role, file)), usual) if !trusted => {
                if role.model.take_if(|model| !narrow::may_choose(model, &user)).is_some() {
                    warnings.push(untrusted(&file, "model"));
                }
                // A repository may bring new roles, but not a way around the user's.
                if let Some((usual, _)) = usual {
                    let asked = role.clone();
                    role.gate = role.gate.intersect(&usual.gate);
                    role.rails.retain(|rail| usual.rails.contains(rail));
                    warnings.extend((asked.gate.write != role.gate.write).then(|| untrusted(&file, "write")));
                }
                (role, file)
            }
            (Some(found), _) | (None, Some(found)) => found,
            (None, None) => {
                let hint = suggest(&name, roles);
                return Err(Error::refused(format!("unknown role `{name}`; {hint}")));
            }
        };
        let preferred = Settings { model: role.model.take(), ..Settings::default() };
        let preferred = preferred.anchored(role_file.parent().unwrap_or(workspace));
        role.model.clone_from(&preferred.model);
        let roles = roles.into_iter().map(Into::into).collect();
        let settings = flags.over(preferred.over(files));
        let extensions = Extensions::load(home, theirs, trusts_servers, &settings, &mut warnings)?;
        let root = repository.map(|repository| repository.root);
        Ok(Self { settings, extensions, role, roles, role_file, policies, root, warnings })
    }

    /// Whether its agent has the `approvals` rail.
    pub fn asks(&self) -> bool {
        let names = |rails: &[String]| rails.iter().any(|rail| rail == "approvals");
        (names(&self.settings.with) || names(&self.role.rails)) && !names(&self.settings.without)
    }

    /// `error`, with what was ignored on the way to it.
    pub fn explain(warnings: &[String], error: Error) -> Error {
        match error {
            Error::Refused(cause) => Error::Refused([&[cause], warnings].concat().join("\nnote: ")),
            other => other,
        }
    }
}

/// Records that the user trusts the repository's `.bogie` folder as it is now, or no longer does.
/// Returns the files in question, each with its text.
pub fn trust(home: &Home, workspace: &Path, trusted: bool) -> Result<Vec<(PathBuf, String)>> {
    let workspace = workspace.canonicalize().map_err(Error::in_file(workspace))?;
    let nothing = || {
        Error::in_file(&workspace)("there is no .bogie/config.toml, .bogie/roles or .mcp.json here to trust")
    };
    let repository = Repository::find(&workspace, home)?.ok_or_else(nothing)?;
    if trusted {
        settings_in(&repository.sources, &repository.root)?;
        Extensions::load(home, &repository.sources, true, &Settings::default(), &mut Vec::new())?;
    }
    repository.set_trusted(home, trusted)?;
    Ok(repository.sources.into_iter().map(|source| (source.path, source.text)).collect())
}

fn untrusted(file: &Path, keys: &str) -> String {
    format!("{}: ignored `{keys}` until you review the file and run `bogie trust`", file.display())
}

pub(crate) fn is_built_in_role(name: &str) -> bool {
    role::BUILT_IN.iter().any(|(known, _)| *known == name)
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
        .map(|entry| (Kind::Settings, entry.path()));
    let roles = entries(folder.join("roles"))
        .filter(|entry| !lower(entry).starts_with('.'))
        .filter_map(|entry| Some((Kind::Role(lower(&entry).strip_suffix(".md")?.to_owned()), entry.path())));
    let mut files: Vec<_> = configs.chain(roles).collect();
    files.sort();
    if let Some([first, second]) = files.array_windows().find(|[first, second]| first.0 == second.0) {
        return Err(Error::in_file(&first.1)(format!(
            "it differs only in letter case from {}; keep one",
            second.1.display()
        )));
    }
    files.into_iter().map(|(kind, path)| source(kind, path, root)).collect()
}

fn source(kind: Kind, path: PathBuf, root: Option<&Path>) -> Result<Source> {
    let real = path.canonicalize().map_err(Error::in_file(&path))?;
    if !real.is_file() || root.is_some_and(|root| !real.starts_with(root)) {
        return Err(Error::in_file(&path)(
            "it is not a plain file, or it is a link that leads out of the repository",
        ));
    }
    Ok(Source { text: read_text(&path)?, kind, path })
}

fn settings_in(sources: &[Source], base: &Path) -> Result<Settings> {
    let Some(Source { path, text, .. }) = sources.iter().find(|source| source.kind == Kind::Settings) else {
        return Ok(Settings::default());
    };
    Ok(text::parse_toml::<Settings>(path, text)?.anchored(base))
}

fn role_in(sources: &[Source], name: &str) -> Result<Option<(Role, PathBuf)>> {
    let source = sources.iter().find(|source| source.role() == Some(name));
    source.map(|source| Ok((role::parse(name, &source.path, &source.text)?, source.path.clone()))).transpose()
}

/// The role as the user has it without the repository: their own, or else the built-in one.
fn users_role(sources: &[Source], name: &str) -> Result<Option<(Role, PathBuf)>> {
    let built_in = role::BUILT_IN.iter().find(|(known, _)| *known == name);
    match (role_in(sources, name)?, built_in) {
        (None, Some((_, text))) => Ok(Some((role::parse(name, name.as_ref(), text)?, name.into()))),
        (own, _) => Ok(own),
    }
}
