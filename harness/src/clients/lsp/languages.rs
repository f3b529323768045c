//! Which servers there are for which files.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::launcher::ServerCommand;
use crate::config::diagnostics::DiagnosticsSettings;

/// Folders to search for servers instead of `PATH`.
pub(crate) const SEARCH_VARIABLE: &str = "BOGIE_SERVER_PATH";

/// Each language's extensions, and its servers in order of preference.
const BUILT_IN: [(&str, &str, &[&str]); 5] = [
    ("python", "py pyi", &["ty server", "pyright-langserver --stdio", "basedpyright-langserver --stdio"]),
    ("rust", "rs", &["rust-analyzer"]),
    // Before version 7, `tsc` refuses the flag and exits.
    (
        "typescript",
        "ts tsx mts cts js jsx mjs cjs",
        &["tsc --lsp --stdio", "typescript-language-server --stdio"],
    ),
    ("go", "go", &["gopls"]),
    // clangd would write its background index into the workspace. A baseline needs it to use headers as they
    // were sent, not as they are on disk.
    ("c", "c h cc cpp cxx hh hpp hxx", &["clangd --background-index=false --use-dirty-headers --log=error"]),
];

/// Files that say what a project is made of. Servers read them, and the packages that they name, as they start.
const MANIFESTS: [(&str, &str); 4] = [
    ("python", "pyproject.toml requirements.txt uv.lock poetry.lock ty.toml pyrightconfig.json"),
    ("rust", "Cargo.toml Cargo.lock"),
    ("typescript", "package.json package-lock.json pnpm-lock.yaml yarn.lock tsconfig.json jsconfig.json"),
    ("go", "go.mod go.sum go.work"),
];

/// A kind of source file, and the servers for it.
pub(crate) struct Language {
    pub name: String,
    pub extensions: Vec<String>,
    commands: Vec<Vec<String>>,
    /// True if the user configured the language's server, and so should be told if it is missing.
    is_configured: bool,
}

impl Language {
    /// The user's languages, and then the built-in ones with the extensions that are left.
    pub fn all(settings: &DiagnosticsSettings) -> Vec<Self> {
        let words = |text: &str| text.split(' ').map(String::from).collect::<Vec<_>>();
        let mut all = Vec::new();
        for (name, server) in &settings.servers {
            let default_extensions = BUILT_IN
                .iter()
                .find(|(known, ..)| known == name)
                .map_or(name.as_str(), |(_, extensions, _)| extensions);
            let extensions = match server.extensions.as_slice() {
                [] => words(default_extensions),
                named => {
                    named.iter().map(|extension| extension.trim_start_matches(['*', '.']).into()).collect()
                }
            };
            let commands = Vec::from_iter((!server.command.is_empty()).then(|| server.command.clone()));
            all.push(Self { name: name.clone(), extensions, commands, is_configured: true });
        }
        for (name, extensions, commands) in BUILT_IN {
            let mut extensions = words(extensions);
            extensions.retain(|extension| all.iter().all(|other| !other.extensions.contains(extension)));
            if !settings.servers.contains_key(name) {
                let commands = commands.iter().map(|command| words(command)).collect();
                all.push(Self { name: name.into(), extensions, commands, is_configured: false });
            }
        }
        all
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.extensions.iter().any(|known| known == extension(path))
    }

    pub fn is_manifest(&self, path: &Path) -> bool {
        let mut names =
            MANIFESTS.iter().filter(|known| known.0 == self.name).flat_map(|known| known.1.split(' '));
        names.any(|name| path.ends_with(name))
    }

    /// The commands of the language's installed servers, best first.
    pub fn launchers(&self) -> Vec<ServerCommand> {
        let launcher = |command: &Vec<String>| {
            let (program, arguments) = command.split_first()?;
            let program = find(program).or(self.is_configured.then(|| program.clone()))?;
            Some(ServerCommand { argv: [&[program], arguments].concat() })
        };
        self.commands.iter().filter_map(launcher).collect()
    }

    /// What the protocol calls the language of `path`.
    pub fn id_of(&self, path: &Path) -> &str {
        match extension(path) {
            "tsx" => "typescriptreact",
            "jsx" => "javascriptreact",
            "js" | "mjs" | "cjs" => "javascript",
            "cc" | "cpp" | "cxx" | "hh" | "hpp" | "hxx" => "cpp",
            _ => &self.name,
        }
    }

    /// The names of the programs that can serve the language, installed or not.
    pub fn programs(&self) -> Vec<&str> {
        self.commands.iter().filter_map(|command| Some(command.first()?.as_str())).collect()
    }
}

/// Whether other files can depend on this one. A C source file is only linked.
pub(crate) fn is_importable(path: &Path) -> bool {
    !matches!(extension(path), "c" | "cc" | "cpp" | "cxx")
}

/// The name by which other files import this one.
pub(crate) fn module_of(path: &Path) -> Option<&str> {
    let stem = path.file_stem()?.to_str()?;
    match matches!(stem, "__init__" | "mod" | "index") || extension(path) == "go" {
        true => path.parent()?.file_name()?.to_str(),
        false => Some(stem),
    }
}

fn extension(path: &Path) -> &str {
    path.extension().and_then(|extension| extension.to_str()).unwrap_or_default()
}

fn find(program: &str) -> Option<String> {
    let set = |name| std::env::var_os(name).filter(|folders| !folders.is_empty());
    let folders = set(SEARCH_VARIABLE).or_else(|| set("PATH"))?;
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    // A relative folder would let the repository choose the program.
    let folders = std::env::split_paths(&folders).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(program)).find(is_executable)?.to_str().map(Into::into)
}
