//! Where package managers keep a user's settings, which may name a mirror and hold its token.
//!
//! Commands can read such a file unless it holds a secret. A set-up can read those in use, secrets included.

use std::env;
use std::path::{Path, PathBuf};

use super::path_in;

const IN_HOME: &[&str] =
    &[".condarc", ".m2/settings.xml", ".npmrc", ".pip/pip.conf", ".yarnrc", ".yarnrc.yml"];

/// Folders in a home, each with the variable that moves it and the files in it.
const IN_FOLDERS: &[(&str, &str, &[&str])] = &[
    (".cargo", "CARGO_HOME", &["config", "config.toml"]),
    (".config", "XDG_CONFIG_HOME", &["go/env", "pip/pip.conf", "pnpm/config.yaml", "pnpm/rc", "uv/uv.toml"]),
    (".gradle", "GRADLE_USER_HOME", &["gradle.properties"]),
];

/// Files in an installation of conda or Node, which is the folder above a `bin`.
pub(super) const IN_INSTALLATION: &[&str] = &[".condarc", "etc/npmrc"];

/// Variables that name a file. npm takes its own in either letter case.
const VARIABLES: &[&str] = &[
    "CONDARC",
    "GOENV",
    "NPM_CONFIG_GLOBALCONFIG",
    "NPM_CONFIG_USERCONFIG",
    "npm_config_globalconfig",
    "npm_config_userconfig",
    "PIP_CONFIG_FILE",
    "UV_CONFIG_FILE",
];

/// The existing files that the tools of a user with this `home` read.
pub(crate) fn in_use(home: Option<&Path>) -> Vec<PathBuf> {
    let mut files = files(home, path_in);
    for folder in
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|folder| folder.is_absolute())
    {
        let own = IN_INSTALLATION.iter().map(|name| folder.with_file_name(name));
        files.extend(own.filter(|file| file.is_file()));
    }
    files
}

/// Those, and the ones in their usual places that a variable has put out of use.
pub(super) fn all(homes: &[PathBuf]) -> Vec<PathBuf> {
    let usual = homes.iter().flat_map(|home| files(Some(home), |_| None));
    usual.chain(in_use(None)).collect()
}

fn files(home: Option<&Path>, path_in: impl Fn(&str) -> Option<PathBuf>) -> Vec<PathBuf> {
    let mut files: Vec<_> = VARIABLES.iter().filter_map(|name| path_in(name)).collect();
    files.extend(IN_HOME.iter().filter_map(|name| Some(home?.join(name))));
    for (usual, variable, names) in IN_FOLDERS {
        if let Some(folder) = path_in(variable).or_else(|| Some(home?.join(usual))) {
            files.extend(names.iter().map(|name| folder.join(name)));
        }
    }
    // A variable may name a folder, whose files nobody would check for secrets.
    files.retain(|file| file.is_file());
    files
}
