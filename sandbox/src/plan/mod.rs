//! Turns a policy into real paths, each with the access that holds from there down.

pub(crate) mod caches;
mod credentials;
mod git;
mod home;
mod links;
mod pattern;
mod placeholder;
mod secret_settings;
pub(crate) mod settings;
mod toolchains;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use caches::Cache;
pub(crate) use home::Homes;
use home::NeededPaths;
pub(crate) use links::resolve;
pub(crate) use pattern::Pattern;
use placeholder::Placeholder;

use crate::Policy;
use crate::error::ErrorContext;

/// The folders in `/` that hold programs and their settings rather than anybody's work.
const SYSTEM: &[&str] = &[
    "bin", "dev", "etc", "gnu", "lib", "lib32", "lib64", "libx32", "nix", "proc", "run", "sbin", "snap",
    "sys", "usr",
];

/// What may be done to a path. Of two rules for the same path, the later variant wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
    /// Read-only inside something writable.
    Protected,
    Hidden,
}

/// The rules of one sandbox. For any path the deepest rule applies, and a path with no rule is read-only.
#[derive(Default)]
pub(crate) struct AccessPlan {
    /// Sorted by path, so a folder comes before everything in it.
    pub rules: BTreeMap<PathBuf, Access>,
    /// The symbolic links in hidden folders that lead to something readable, each with its text.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub caches: Vec<Cache>,
    /// The protected paths that decide what Git executes, whether or not they exist.
    pub git_controls: Vec<PathBuf>,
    /// The folder that names the repository among the sandboxes that share it.
    pub git_folder: PathBuf,
    /// Files that Git's configuration includes, but that no mount can protect because they do not exist.
    pub missing_includes: Vec<PathBuf>,
    /// Files that would redirect Git, but that no mount can protect because they do not exist.
    forbidden: Vec<PathBuf>,
    placeholders: Vec<Placeholder>,
}

impl AccessPlan {
    /// Expects real paths for the workspace, the scratch folder and the downloads.
    pub(crate) fn new(policy: &Policy) -> io::Result<Self> {
        let mut plan = Self::default();
        if !policy.enforce {
            return Ok(plan);
        }
        let workspace = &policy.workspace;
        let repository = git::Repository::around(workspace);
        plan.open_named_paths(policy, repository.as_ref())?;
        plan.hide(policy, repository.as_ref())?;
        if plan.access(workspace) == Access::Hidden {
            return Err(io::Error::other(format!("the workspace {} is hidden", workspace.display())));
        }

        // The supervisor works in the scratch folder unconfined, so commands may write only to its `tmp` and
        // `cache`.
        plan.protect(&policy.scratch);
        // `git clone` and project generators refuse a folder that holds anything, even a placeholder.
        if fs::read_dir(workspace)?.next().is_some() {
            plan.protect_even_if_missing(&workspace.join(".bogie"));
        }
        plan.protect_git(policy, repository.as_ref());
        let files = policy.protect_files.iter().map(|file| workspace.join(file)).filter(|file| file.exists());
        for path in expand(&policy.protect, workspace)?.into_iter().chain(files) {
            plan.protect(&path);
        }
        Ok(plan)
    }

    /// The access to a path that has no symbolic links in it.
    pub(crate) fn access(&self, path: &Path) -> Access {
        if self.forbidden.iter().chain(&self.missing_includes).any(|missing| path.starts_with(missing)) {
            return Access::Protected;
        }
        self.rule(path).map_or(Access::Read, |(_, access)| access)
    }

    /// Whether `path` is an empty folder that only holds the place of a protected one.
    pub(crate) fn is_placeholder(&self, path: &Path) -> bool {
        self.placeholders.iter().any(|placeholder| placeholder.path == path)
    }

    /// The deepest rule that covers a path.
    fn rule<'a>(&self, path: &'a Path) -> Option<(&'a Path, Access)> {
        path.ancestors().find_map(|above| Some((above, *self.rules.get(above)?)))
    }

    /// The paths that have a rule with this access.
    pub(crate) fn paths(&self, access: Access) -> impl Iterator<Item = &Path> {
        self.rules.iter().filter(move |(_, rule)| **rule == access).map(|(path, _)| path.as_path())
    }

    /// Removes the forbidden files that a command has created.
    pub(crate) fn remove_forbidden(&self) {
        for path in &self.forbidden {
            let _ = fs::remove_file(path);
        }
    }

    /// Adds the rules for the workspace, the sandbox's own folders, `allow_write` and `visible`.
    fn open_named_paths(&mut self, policy: &Policy, repository: Option<&git::Repository>) -> io::Result<()> {
        let workspace = &policy.workspace;
        let access = if policy.write { Access::Write } else { Access::Read };
        self.add(workspace.clone(), access);
        for (paths, access) in [(&policy.allow_write, Access::Write), (&policy.visible, Access::Read)] {
            for path in paths {
                self.add(policy.locate(path).during(path.display())?, access);
            }
        }
        for folder in [temporary(policy), cache(policy)] {
            fs::create_dir_all(&folder).during(folder.display())?;
            self.add(folder, Access::Write);
        }
        if let Some(downloads) = &policy.downloads {
            self.add(downloads.clone(), if policy.is_setup { Access::Write } else { Access::Read });
        }
        // A link that an earlier command could have planted must not grant access to its target.
        for path in policy.allow_write.iter().chain(&policy.allow_read) {
            let links = resolve(&absolute(path, workspace))?.links;
            let is_changeable =
                |link: &Path| self.access(link) == Access::Write || link.starts_with(workspace);
            if let Some((link, _)) = links.iter().find(|(link, _)| is_changeable(link)) {
                let path = path.display();
                let link = link.display();
                let cause = format!(
                    "{path} leads through {link}, a link that commands can change; name the real path"
                );
                return Err(io::Error::other(cause));
            }
        }
        if let Some(repository) = repository.filter(|found| found.top() == workspace && found.points_back())
            && self.access(&repository.own) != Access::Write
        {
            self.add(repository.common.clone(), access);
        }
        Ok(())
    }

    /// Hides the home folder, credentials and `hide` paths, and opens what is needed or allowed in them.
    fn hide(&mut self, policy: &Policy, repository: Option<&git::Repository>) -> io::Result<()> {
        let homes = Homes::find();
        self.caches = caches::all(&homes, &policy.workspace);
        // Most of these are missing, and `canonicalize` takes a call for each folder to find that out.
        let real = |paths: Vec<PathBuf>| {
            Vec::from_iter(paths.iter().filter(|path| path.exists()).flat_map(|path| path.canonicalize()))
        };
        let hidden = real(expand(&policy.hide, &policy.workspace)?);
        let mut allowed = Vec::from_iter(policy.allow_read.iter().flat_map(|path| policy.locate(path)));
        allowed.retain(|path| !hidden.iter().any(|folder| path.starts_with(folder)));
        allowed.sort();

        let credentials = real(credentials::places(&homes.all()));
        for path in credentials.into_iter().filter(|path| !allowed.contains(path)).chain(hidden) {
            self.add(path, Access::Hidden);
        }
        if policy.system_only {
            self.hide_all_but_the_system()?;
        }
        let mut private = homes.private();
        private
            .retain(|home| self.rule(home).is_none() && !allowed.iter().any(|open| home.starts_with(open)));
        self.rules.extend(private.iter().map(|home| (home.clone(), Access::Hidden)));
        if !policy.system_only && !private.is_empty() {
            self.open_needed_paths(policy, &private, repository);
        }
        for path in allowed {
            if self.access(&path) == Access::Hidden {
                self.rules.insert(path, Access::Read);
            }
        }
        // A mount inside a hidden folder would reveal the name of what it covers, so such rules are dropped.
        let is_inside =
            |path: &&Path| path.parent().is_some_and(|above| self.access(above) == Access::Hidden);
        let needless: Vec<_> = self.paths(Access::Hidden).filter(is_inside).map(Path::to_owned).collect();
        self.rules.retain(|path, _| !needless.contains(path));
        self.keep_links(policy, &private);
        Ok(())
    }

    fn hide_all_but_the_system(&mut self) -> io::Result<()> {
        for entry in fs::read_dir("/")?.flatten() {
            if !SYSTEM.iter().any(|name| entry.file_name() == *name) && !entry.path().is_symlink() {
                self.rules.entry(entry.path()).or_insert(Access::Hidden);
            }
        }
        Ok(())
    }

    fn open_needed_paths(
        &mut self,
        policy: &Policy,
        homes: &[PathBuf],
        repository: Option<&git::Repository>,
    ) {
        // A repository of dotfiles has the whole home for its working tree, and its secrets in its history.
        let is_project = |found: &&git::Repository| !homes.iter().any(|home| home.starts_with(found.top()));
        let repository = repository.filter(is_project);
        let project = repository.map_or(policy.workspace.as_path(), git::Repository::top);
        let mut needed = NeededPaths::find(self, policy, project, homes);
        if let Some(repository) = repository {
            needed.add(repository.top());
            if repository.points_back() {
                needed.add(&repository.common);
            }
        }
        let NeededPaths { paths, links, .. } = needed;
        self.links.extend(links);
        for path in paths {
            // Under any other rule, the path is open already, or is hidden as a secret.
            if self.rule(&path).is_some_and(|(above, _)| homes.iter().any(|home| home == above)) {
                self.add(path, Access::Read);
            }
        }
    }

    /// Finds the links on the way to the paths that the policy names, and those at the top of a hidden home.
    fn keep_links(&mut self, policy: &Policy, homes: &[PathBuf]) {
        let named = [&policy.allow_write, &policy.allow_read, &policy.visible].into_iter().flatten();
        let mut ways: Vec<_> = named.map(|path| absolute(path, &policy.workspace)).collect();
        let entries = homes.iter().flat_map(fs::read_dir).flatten().flatten();
        let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        ways.extend(links.map(|entry| entry.path()));
        let mut links = std::mem::take(&mut self.links);
        for resolved in ways.iter().flat_map(|way| resolve(way)) {
            let mut open = self.rules.iter().filter(|(_, access)| **access != Access::Hidden);
            if self.access(&resolved.real) != Access::Hidden
                || open.any(|(path, _)| path.starts_with(&resolved.real))
            {
                links.extend(resolved.links);
            }
        }
        links.retain(|link, _| self.access(link) == Access::Hidden);
        self.links = links;
    }

    /// Protects the hooks and the configuration of the repository.
    fn protect_git(&mut self, policy: &Policy, repository: Option<&git::Repository>) {
        let lifted: Vec<_> = policy.allow_write.iter().flat_map(|path| policy.locate(path)).collect();
        let is_kept = |path: &&PathBuf| !path.canonicalize().is_ok_and(|real| lifted.contains(&real));
        let hooks = repository.map(|found| found.common.join("hooks"));
        for folder in hooks.iter().chain(policy.git_hooks.iter().filter(is_kept)) {
            let protected = self.protect_even_if_missing(folder);
            self.git_controls.extend(protected);
        }
        for path in repository.iter().flat_map(|found| found.control_files()) {
            if path.symlink_metadata().is_ok() {
                let protected = self.protect(&path);
                self.git_controls.extend(protected);
            } else if self.access(&path) == Access::Write && git::redirects(&path) {
                self.git_controls.push(path.clone());
                self.forbidden.push(path);
            }
        }
        for file in policy.git_includes.iter().filter(is_kept) {
            let protected = self.protect(file);
            self.git_controls.extend(protected);
            if let Ok(missing) = resolve(file).map(|resolved| resolved.real)
                && self.access(&missing) == Access::Write
            {
                self.git_controls.push(missing.clone());
                self.missing_includes.push(missing);
            }
        }
        self.git_folder = repository.map_or(&policy.workspace, |found| &found.common).clone();
    }

    fn add(&mut self, path: PathBuf, access: Access) {
        let rule = self.rules.entry(path).or_insert(access);
        *rule = access.max(*rule);
    }

    /// Protects what a path leads to, and the symbolic links on the way. Returns those that were writable.
    fn protect(&mut self, path: &Path) -> Vec<PathBuf> {
        let links = resolve(path).into_iter().flat_map(|resolved| resolved.links).map(|(link, _)| link);
        let mut paths: Vec<_> = links.chain(path.canonicalize()).collect();
        paths.retain(|path| self.access(path) == Access::Write);
        for path in &paths {
            self.add(path.clone(), Access::Protected);
        }
        paths
    }

    /// Protects a folder whether or not it exists. If folders above it are missing too, the first of them is
    /// protected in its place.
    fn protect_even_if_missing(&mut self, folder: &Path) -> Vec<PathBuf> {
        let mut protected = Vec::new();
        if let Ok(real) = resolve(folder).map(|resolved| resolved.real)
            && self.access(&real) == Access::Write
            && let Some(first) = real.ancestors().take_while(|above| Placeholder::fits(above)).last()
        {
            self.placeholders.extend(Placeholder::hold(first));
            protected = self.protect(first);
        }
        protected.extend(self.protect(folder));
        protected
    }
}

/// Whether the user may be asked to open the real `path` because a command failed on it. What is sensitive, very wide
/// or closed by a rule of the user's is opened only by a flag.
pub(crate) fn may_be_offered(policy: &Policy, path: &Path) -> bool {
    let homes = Homes::find().all();
    let is_system = path.iter().nth(1).is_none_or(|first| SYSTEM.iter().any(|name| first == *name));
    let is_wide = homes.iter().chain([&policy.workspace]).any(|folder| folder.starts_with(path));
    // What is put in these runs later with the user's rights.
    let starts_programs = [
        ".config/autostart",
        ".config/systemd",
        ".config/git",
        ".config/fish",
        ".local/bin",
        ".local/share/systemd",
        "bin",
    ];
    let leads_to_them = |inner: &Path| {
        starts_programs.iter().any(|own| inner.starts_with(own) || Path::new(own).starts_with(inner))
    };
    let is_sensitive = homes.iter().any(|home| path.strip_prefix(home).is_ok_and(leads_to_them));
    let hidden = expand(&policy.hide, &policy.workspace).unwrap_or_default();
    let closed =
        [credentials::places(&homes), hidden, policy.allow_write.clone(), vec![policy.workspace.clone()]];
    let is_closed =
        closed.iter().flatten().any(|place| path.starts_with(place.canonicalize().as_ref().unwrap_or(place)));
    !is_system && !is_wide && !is_sensitive && !is_closed && !path.iter().any(|part| part == ".git")
}

/// The first path in a variable, if it is absolute.
pub(crate) fn path_in(variable: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os(variable)?).next().filter(|path| path.is_absolute())
}

/// The sandbox's own folder for temporary files.
pub(crate) fn temporary(policy: &Policy) -> PathBuf {
    policy.scratch.join("tmp")
}

/// Where package caches are redirected to.
pub(crate) fn cache(policy: &Policy) -> PathBuf {
    policy.scratch.join("cache")
}

/// Makes a path absolute: `~` is the home folder, and other relative paths start at `base`.
pub(crate) fn absolute(path: &Path, base: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
}

fn expand(globs: &[String], workspace: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for glob in globs {
        paths.extend(Pattern::new(glob, workspace).map_err(io::Error::other)?.matches());
    }
    Ok(paths)
}
