//! Package caches, which tools must be able to write and a run must not be able to poison.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::home::Homes;
use super::links::resolve;
use super::path_in;

/// What a tool does when its cache is read-only.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenReadOnly {
    Fails,
    /// The tool builds from what the cache holds. That is better than an empty cache, unless it can download.
    Works,
}
use WhenReadOnly::{Fails, Works};

/// How a tool is told that its cache is somewhere else.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Setting {
    Variable(&'static str),
    MavenOption,
    /// The cache is a folder in another one, and moves with it.
    Parent,
}

/// For each cache: its name, the variable that moves it, and its usual path in the home folder.
const KNOWN: &[(&str, &str, &str, WhenReadOnly)] = &[
    ("cache", "XDG_CACHE_HOME", ".cache", Fails),
    ("go", "GOPATH", "go", Works),
    ("npm", "npm_config_cache", ".npm", Fails),
    ("cargo", "CARGO_HOME", ".cargo", Works),
    ("gradle", "GRADLE_USER_HOME", ".gradle", Fails),
    ("bun", "BUN_INSTALL_CACHE_DIR", ".bun/install/cache", Fails),
    ("pnpm", "PNPM_HOME", ".local/share/pnpm", Fails),
    ("yarn", "YARN_GLOBAL_FOLDER", ".yarn/berry", Fails),
    ("nuget", "NUGET_PACKAGES", ".nuget/packages", Works),
    ("uv-tools", "UV_TOOL_DIR", ".local/share/uv/tools", Fails),
    ("uv-python", "UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", Works),
];

/// `~/.cache` also holds what browsers and mail programs have seen, and `~/go` the user's projects. So only
/// these folders in them are shown.
const NESTED: &[(&str, WhenReadOnly)] = &[
    ("go/pkg", Works),
    ("cache/Cypress", Works),
    ("cache/bazelisk", Works),
    ("cache/ccache", Fails),
    ("cache/composer", Fails),
    ("cache/coursier", Fails),
    ("cache/deno", Fails),
    ("cache/go-build", Fails),
    ("cache/huggingface", Works),
    ("cache/ms-playwright", Works),
    ("cache/node", Works),
    ("cache/node-gyp", Works),
    ("cache/pip", Fails),
    ("cache/pnpm", Fails),
    ("cache/pre-commit", Fails),
    ("cache/prisma", Works),
    ("cache/puppeteer", Works),
    ("cache/pypoetry", Fails),
    ("cache/pyright-python", Works),
    ("cache/rattler", Fails),
    ("cache/sccache", Fails),
    ("cache/selenium", Fails),
    ("cache/torch", Works),
    ("cache/uv", Fails),
    ("cache/yarn", Fails),
    ("cache/zig", Fails),
];

/// Caches that lie in one of the above unless the user has moved them.
const MOVABLE: &[(&str, WhenReadOnly)] = &[
    ("CCACHE_DIR", Fails),
    ("COREPACK_HOME", Works),
    ("GOCACHE", Fails),
    ("GOMODCACHE", Works),
    ("PIP_CACHE_DIR", Fails),
    ("UV_CACHE_DIR", Fails),
    ("YARN_CACHE_FOLDER", Fails),
];

/// The variable that names pnpm's store. Without it, pnpm starts a new store wherever it cannot make hard links.
pub(crate) const PNPM_STORE: &str = "npm_config_store_dir";

pub(crate) struct Cache {
    /// Its path in a folder of downloads or of private caches.
    pub name: &'static str,
    /// The user's cache, as tools spell it.
    pub named: PathBuf,
    /// The real path of the user's cache, which need not exist.
    pub source: PathBuf,
    /// Where tools look for it in a sandbox with mounts.
    pub path: PathBuf,
    /// Whether it is readable in a hidden home.
    pub is_shown: bool,
    pub setting: Setting,
    pub read_only: WhenReadOnly,
}

impl Cache {
    fn new(name: &'static str, named: PathBuf, setting: Setting, read_only: WhenReadOnly) -> Self {
        let source = resolve(&named).map_or_else(|_| named.clone(), |resolved| resolved.real);
        Self { name, named, path: source.clone(), source, is_shown: true, setting, read_only }
    }

    /// The name of the cache that this one is a folder in.
    pub(crate) fn parent(&self) -> Option<&'static str> {
        self.name.split_once('/').map(|(parent, _)| parent)
    }
}

/// Every cache, each before those that are nested in it.
pub(super) fn all(homes: &Homes, workspace: &Path) -> Vec<Cache> {
    let home = homes.named.clone().unwrap_or_else(|| "/".into());
    // Java takes the home folder from the account, whatever `HOME` says.
    let maven = homes.account.as_ref().unwrap_or(&home).join(".m2");
    let mut caches = vec![Cache::new("maven", maven, Setting::MavenOption, Works)];
    for &(name, variable, usual, read_only) in KNOWN {
        let in_data = || Some(path_in("XDG_DATA_HOME")?.join(usual.strip_prefix(".local/share/")?));
        let named = path_in(variable).or_else(in_data).unwrap_or_else(|| home.join(usual));
        let mut cache = Cache::new(name, named, Setting::Variable(variable), read_only);
        let mut nested = Vec::new();
        for &(inner, read_only) in NESTED {
            let Some((_, folder)) = inner.split_once('/').filter(|(parent, _)| *parent == name) else {
                continue;
            };
            cache.is_shown = false;
            if cache.source.join(folder).is_dir() {
                let found = Cache::new(inner, cache.named.join(folder), Setting::Parent, read_only);
                nested.push(Cache { path: cache.path.join(folder), ..found });
            }
        }
        if name == "pnpm" && uses_pnpm(workspace) {
            nested.push(pnpm_store(&cache, &home, workspace));
        }
        caches.push(cache);
        caches.append(&mut nested);
    }
    for &(name, read_only) in MOVABLE {
        caches.extend(path_in(name).map(|named| Cache::new(name, named, Setting::Variable(name), read_only)));
    }
    caches
}

/// npm warns about pnpm's settings, so only a workspace that may use pnpm gets them.
fn uses_pnpm(workspace: &Path) -> bool {
    let search_path = env::var_os("PATH").unwrap_or_default();
    workspace.ancestors().any(|folder| folder.join("pnpm-lock.yaml").exists())
        || (!workspace.join("package-lock.json").exists()
            && env::split_paths(&search_path).any(|folder| folder.join("pnpm").exists()))
}

/// The store that the user's own pnpm takes. pnpm refuses to add to a project that was installed from another.
fn pnpm_store(pnpm_home: &Cache, home: &Path, workspace: &Path) -> Cache {
    let store = |named| Cache::new("pnpm-store", named, Setting::Variable(PNPM_STORE), Fails);
    let config = path_in("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    let files = [home.join(".npmrc"), config.join("pnpm/rc")];
    let configured = || files.iter().find_map(|file| path_after(file, "store-dir"));
    if let Some(named) = path_in(PNPM_STORE).or_else(configured) {
        return store(named);
    }
    // A command may have written the project's record, so the record opens nothing that is hidden.
    let recorded = path_after(&workspace.join("node_modules/.modules.yaml"), "storeDir")
        .and_then(|versioned| Some(versioned.parent()?.to_owned()))
        .filter(|folder| folder.ends_with(".pnpm-store") && folder.is_dir());
    match recorded {
        Some(named) => Cache { is_shown: false, ..store(named) },
        None => store(pnpm_home.named.join("store")),
    }
}

/// The absolute path that a file of INI, YAML or JSON gives for `key`.
fn path_after(file: &Path, key: &str) -> Option<PathBuf> {
    let text = file.is_file().then(|| fs::read_to_string(file))?.ok()?;
    let value = text.lines().find_map(|line| line.trim_start_matches([' ', '"']).strip_prefix(key))?;
    let path = super::absolute(value.trim_matches([' ', '"', '\'', ':', '=', ',']).as_ref(), "".as_ref());
    path.is_absolute().then_some(path)
}
