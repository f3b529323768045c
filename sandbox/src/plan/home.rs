//! Hides the home folder, and finds the parts of it that ordinary work needs.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use nix::unistd::{User, geteuid};

use super::links::resolve;
use super::{Access, AccessPlan, SYSTEM, toolchains};
use crate::Policy;

/// Folders in a home that hold the data of every application, and so are never opened whole.
const SHARED: &[&str] = &["", ".cache", ".config", ".local", ".local/share", ".local/state"];

/// What the programs in a `bin` folder need from the folder above it.
const BESIDE_BIN: &[&str] =
    &["include", "lib", "lib64", "libexec", "pyvenv.cfg", "share", "shims", "versions"];

/// Signs that the folder above a `bin` is all one installation: of conda, Java, Go or Maven.
const INSTALLATION_SIGNS: &[&str] = &["conda-meta", "lib/modules", "pkg/tool", "bin/m2.conf"];

/// The distribution's own folders of programs. They are large, and their links do not lead into a home.
const PACKAGED: &[&str] = &["/bin", "/sbin", "/usr/bin", "/usr/sbin"];

/// The user's home folders. `HOME` may have been pointed away from the account's, which still has its secrets.
pub(crate) struct Homes {
    pub named: Option<PathBuf>,
    pub account: Option<PathBuf>,
}

impl Homes {
    pub(crate) fn find() -> Self {
        Self {
            named: env::home_dir().filter(|home| home.is_absolute()),
            account: User::from_uid(geteuid()).ok().flatten().map(|user| user.dir),
        }
    }

    pub(crate) fn all(&self) -> Vec<PathBuf> {
        let mut all: Vec<_> = self.named.iter().chain(&self.account).cloned().collect();
        all.dedup();
        all
    }

    /// The real paths of those that can be hidden. A service's account may have `/` or `/usr/sbin` for a home.
    pub(super) fn private(&self) -> Vec<PathBuf> {
        let is_system = |home: &Path| {
            let mut parts = home.iter().skip(1);
            parts.next().is_none_or(|first| SYSTEM.iter().any(|name| first == *name) && parts.count() < 2)
        };
        let real = self.all().into_iter().filter_map(|home| home.canonicalize().ok());
        real.filter(|home| home.is_dir() && !is_system(home)).collect()
    }
}

/// Gathers the paths to open in the hidden homes.
pub(super) struct NeededPaths<'a> {
    plan: &'a AccessPlan,
    /// The top of the workspace's repository, or else the workspace.
    project: &'a Path,
    /// The real paths of the homes that are hidden.
    homes: &'a [PathBuf],
    searched: BTreeSet<PathBuf>,
    /// Real paths, a folder before what is in it.
    pub paths: BTreeSet<PathBuf>,
    /// The symbolic links that lead to them.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl<'a> NeededPaths<'a> {
    pub(super) fn find(
        plan: &'a AccessPlan,
        policy: &Policy,
        project: &'a Path,
        homes: &'a [PathBuf],
    ) -> Self {
        let mut needed = Self {
            plan,
            project,
            homes,
            searched: BTreeSet::new(),
            paths: BTreeSet::new(),
            links: Vec::new(),
        };
        for path in toolchains::paths(homes, &policy.workspace) {
            needed.add(&path);
        }
        for cache in plan.caches.iter().filter(|cache| cache.is_shown) {
            needed.add(&cache.named);
        }
        for folder in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
            needed.add_program_folder(&folder);
        }
        for path in &policy.needs {
            match path.is_dir() && path.ends_with("bin") {
                true => needed.add_program_folder(path),
                false => needed.add_program(path),
            }
        }
        needed
    }

    /// Adds what `path` leads to and returns that, unless the way has a link that a command could have planted.
    pub(super) fn add(&mut self, path: &Path) -> Option<PathBuf> {
        if !path.is_absolute() || !path.exists() {
            return None;
        }
        let resolved = resolve(path).ok()?;
        if resolved.links.iter().any(|(link, _)| self.is_changeable(link)) {
            return None;
        }
        self.links.extend(resolved.links);
        if !self.is_shared(&resolved.real) {
            self.paths.insert(resolved.real.clone());
        }
        Some(resolved.real)
    }

    fn add_program_folder(&mut self, named: &Path) {
        let Some(folder) = self.add(named) else { return };
        if PACKAGED.iter().any(|packaged| folder == Path::new(packaged))
            || self.is_shared(&folder)
            || self.is_changeable(&folder)
            || !self.searched.insert(folder.clone())
        {
            return;
        }
        if self.plan.access(&folder) == Access::Hidden {
            self.add_installation(&folder);
        }
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            // A link to a neighbour leads nowhere that the neighbour does not.
            let leaves = || entry.path().read_link().is_ok_and(|target| target.components().count() > 1);
            if is_link && leaves() && is_executable(&entry.path()) {
                self.add_program(&entry.path());
            }
        }
    }

    /// Adds a path and, if it is a program in a home, what was installed with it.
    fn add_program(&mut self, named: &Path) {
        let Some(program) = self.add(named) else { return };
        let Some(folder) = program.parent().filter(|_| self.plan.access(&program) == Access::Hidden) else {
            return;
        };
        if folder.ends_with("bin") {
            self.add_program_folder(folder);
        }
        // A virtual environment's `python` is a link, and needs the environment as well as its own target.
        if let Some(folder) = named.parent().filter(|folder| folder.ends_with("bin")) {
            self.add_program_folder(folder);
        }
        self.add_node_modules(&program);
    }

    fn add_installation(&mut self, programs: &Path) {
        self.add_node_modules(programs);
        let is_bin = ["bin", "sbin", "shims"].iter().any(|name| programs.ends_with(name));
        let Some(prefix) = programs.parent().filter(|_| is_bin) else { return };
        if self.homes.iter().any(|home| home == prefix) {
            return;
        }
        if INSTALLATION_SIGNS.iter().any(|sign| prefix.join(sign).exists()) {
            self.add(prefix);
        }
        for name in BESIDE_BIN {
            self.add(&prefix.join(name));
        }
    }

    fn add_node_modules(&mut self, inside: &Path) {
        if let Some(packages) = inside.ancestors().filter(|above| above.ends_with("node_modules")).last() {
            self.add(packages);
        }
    }

    /// Whether a command can have changed a path, now or in a run that had the whole repository for its workspace.
    fn is_changeable(&self, path: &Path) -> bool {
        self.plan.access(path) == Access::Write || path.starts_with(self.project)
    }

    fn is_shared(&self, path: &Path) -> bool {
        let mut inside = self.homes.iter().filter_map(|home| path.strip_prefix(home).ok());
        inside.any(|inner| SHARED.iter().any(|name| inner == Path::new(name)))
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}
