//! Where package managers keep a user's settings, which may name a mirror and hold its token.
//!
//! Commands can read such a file unless it holds a secret. A set-up can always read it.

use std::path::PathBuf;

use super::path_in;

const IN_HOME: &[&str] =
    &[".condarc", ".m2/settings.xml", ".npmrc", ".pip/pip.conf", ".yarnrc", ".yarnrc.yml"];

/// Folders in a home, each with the variable that moves it and the files in it.
const IN_FOLDERS: &[(&str, &str, &[&str])] = &[
    (".cargo", "CARGO_HOME", &["config", "config.toml"]),
    (".config", "XDG_CONFIG_HOME", &["go/env", "pip/pip.conf", "pnpm/config.yaml", "pnpm/rc", "uv/uv.toml"]),
    (".gradle", "GRADLE_USER_HOME", &["gradle.properties"]),
];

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

/// Every file that may hold the settings of a user with these homes. Most of them will not exist.
pub(crate) fn files(homes: &[PathBuf]) -> Vec<PathBuf> {
    let mut files: Vec<_> = VARIABLES.iter().filter_map(|name| path_in(name)).collect();
    files.extend(homes.iter().flat_map(|home| IN_HOME.iter().map(|name| home.join(name))));
    for (usual, variable, names) in IN_FOLDERS {
        for folder in homes.iter().map(|home| home.join(usual)).chain(path_in(variable)) {
            files.extend(names.iter().map(|name| folder.join(name)));
        }
    }
    files
}
