//! The fixed list of what stays readable in a home folder: toolchains and harmless settings. Those of package
//! managers are in [`settings`](super::settings).

use std::env;
use std::path::{Path, PathBuf};

const IN_HOME: &[&str] = &[
    // Rust
    ".rustup",
    // Python
    ".pyenv",
    ".rye",
    ".pixi/envs",
    ".conda/envs",
    ".conda/pkgs",
    ".virtualenvs",
    ".local/lib",
    ".local/pipx",
    "anaconda3",
    "mambaforge",
    "micromamba",
    "miniconda3",
    "miniforge3",
    // JavaScript
    ".nvm",
    ".fnm",
    ".nodenv",
    ".volta",
    ".bun",
    ".deno",
    // Java and .NET
    ".m2",
    ".sdkman",
    ".jdks",
    ".jenv",
    ".konan",
    ".ivy2/cache",
    ".dotnet",
    "Android/Sdk",
    // Other languages
    ".rbenv",
    ".rvm",
    ".rubies",
    ".gem",
    ".goenv",
    ".ghcup",
    ".cabal/packages",
    ".cabal/store",
    ".stack/programs",
    ".stack/snapshots",
    ".opam",
    ".elan",
    ".juliaup",
    ".julia/artifacts",
    ".julia/juliaup",
    ".julia/packages",
    ".mix/archives",
    ".hex/packages",
    ".pub-cache/hosted",
    ".swiftly",
    // Managers of several toolchains
    ".asdf",
    ".proto",
    ".linuxbrew",
    ".nix-profile",
    ".guix-profile",
    // Git and the terminal
    ".gitconfig",
    ".gitignore",
    ".gitattributes",
    ".inputrc",
    ".terminfo",
    ".fonts",
];

/// In `~/.config`, or where `XDG_CONFIG_HOME` says.
const IN_CONFIG: &[&str] = &[
    "git/config",
    "git/ignore",
    "git/attributes",
    "uv/.python-version",
    "pypoetry/config.toml",
    "ruff",
    "mise/config.toml",
    "rustfmt",
    "clangd",
    "fontconfig",
];

/// In `~/.local/share`, or where `XDG_DATA_HOME` says.
const IN_DATA: &[&str] = &[
    "fnm",
    "fonts",
    "gem",
    "hatch/env",
    "mamba",
    "mise/installs",
    "mise/plugins",
    "mise/shims",
    "pipx",
    "pypoetry",
    "virtualenvs",
];

/// Settings that tools look for in every folder above a project.
const ABOVE_PROJECT: &[&str] = &[
    ".cargo/config.toml",
    ".clang-format",
    ".editorconfig",
    ".node-version",
    ".nvmrc",
    ".python-version",
    ".ruby-version",
    ".rustfmt.toml",
    ".tool-versions",
    "rust-toolchain.toml",
    "rustfmt.toml",
];

/// Variables that name a toolchain, libraries, certificates or a file of settings. Some hold several paths.
const VARIABLES: &[&str] = &[
    "ANDROID_HOME",
    "ASDF_DATA_DIR",
    "ASDF_DIR",
    "CONDA_PREFIX",
    "DOTNET_ROOT",
    "GEM_HOME",
    "GOROOT",
    "JAVA_HOME",
    "MAVEN_HOME",
    "NVM_DIR",
    "PLAYWRIGHT_BROWSERS_PATH",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "RUSTUP_HOME",
    "VOLTA_HOME",
    "LD_LIBRARY_PATH",
    "PKG_CONFIG_PATH",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "RIPGREP_CONFIG_PATH",
];

/// Every path on the list. Most of them will not exist.
pub(super) fn paths(homes: &[PathBuf], workspace: &Path) -> Vec<PathBuf> {
    let mut paths = super::settings::all(homes);
    let mut add = |folder: &Path, names: &[&str]| paths.extend(names.iter().map(|name| folder.join(name)));
    for home in homes {
        add(home, IN_HOME);
        add(&home.join(".config"), IN_CONFIG);
        add(&home.join(".local/share"), IN_DATA);
    }
    for (variable, names) in [("XDG_CONFIG_HOME", IN_CONFIG), ("XDG_DATA_HOME", IN_DATA)] {
        if let Some(folder) = super::path_in(variable) {
            add(&folder, names);
        }
    }
    for folder in
        workspace.ancestors().skip(1).filter(|above| homes.iter().any(|home| above.starts_with(home)))
    {
        // Below the home folder itself, a link may have come with a repository, or from an agent that worked there.
        let is_home = homes.iter().any(|home| home == folder);
        let is_real = |file: &PathBuf| file.exists() && file.canonicalize().is_ok_and(|real| real == *file);
        paths.extend(
            ABOVE_PROJECT.iter().map(|name| folder.join(name)).filter(|file| is_home || is_real(file)),
        );
    }
    for list in VARIABLES.iter().filter_map(env::var_os) {
        paths.extend(env::split_paths(&list));
    }
    paths
}
