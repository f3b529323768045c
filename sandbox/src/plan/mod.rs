//! Turns a policy into real paths, each with the access that holds from there down.

mod credentials;
mod git;
mod pattern;
mod placeholder;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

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
    /// Files that would redirect Git, but that cannot be protected because they do not exist.
    forbidden: Vec<PathBuf>,
    placeholders: Vec<Placeholder>,
}

impl AccessPlan {
    /// Expects real paths for the workspace and the scratch folder.
    pub(crate) fn new(policy: &Policy) -> io::Result<Self> {
        let mut plan = Self::default();
        if !policy.enforce {
            return Ok(plan);
        }
        let workspace = &policy.workspace;
        let repository = git::Repository::around(workspace);
        let access = if policy.write { Access::Write } else { Access::Read };
        plan.add(workspace.clone(), access);
        for (paths, access) in [(&policy.allow_write, Access::Write), (&policy.visible, Access::Read)] {
            for path in paths {
                plan.add(policy.locate(path).during(path.display())?, access);
            }
        }
        for folder in [temporary(policy), cache(policy)] {
            fs::create_dir_all(&folder).during(folder.display())?;
            plan.add(folder, Access::Write);
        }
        // A link that an earlier command could have planted must not grant access to its target.
        for path in &policy.allow_write {
            if let Some(link) =
                links(&absolute(path, workspace)).find(|link| plan.access(link) == Access::Write)
            {
                let path = path.display();
                let link = link.display();
                let cause = format!(
                    "{path} leads through {link}, a link that commands can change; name the real path"
                );
                return Err(io::Error::other(cause));
            }
        }
        if let Some(repository) = repository.as_ref().filter(|found| found.belongs_to(workspace))
            && plan.access(&repository.own) != Access::Write
        {
            plan.add(repository.common.clone(), access);
        }

        for path in credentials::places().into_iter().chain(expand(&policy.hide, workspace)?) {
            if let Ok(path) = path.canonicalize() {
                plan.add(path, Access::Hidden);
            }
        }
        if policy.system_only {
            plan.hide_all_but_the_system()?;
        }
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
        if let Some(repository) = repository {
            plan.protect_even_if_missing(&repository.common.join("hooks"));
            for path in repository.control_files() {
                if path.symlink_metadata().is_ok() {
                    plan.protect(&path);
                } else if plan.access(&path) == Access::Write && git::redirects(&path) {
                    plan.forbidden.push(path);
                }
            }
        }
        for path in expand(&policy.protect, workspace)? {
            plan.protect(&path);
        }
        Ok(plan)
    }

    /// The access to a path that has no symbolic links in it.
    pub(crate) fn access(&self, path: &Path) -> Access {
        if self.forbidden.iter().any(|forbidden| forbidden == path) {
            return Access::Protected;
        }
        path.ancestors().find_map(|above| self.rules.get(above)).copied().unwrap_or(Access::Read)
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

    fn hide_all_but_the_system(&mut self) -> io::Result<()> {
        for entry in fs::read_dir("/")?.flatten() {
            if !SYSTEM.iter().any(|name| entry.file_name() == *name) && !entry.path().is_symlink() {
                self.rules.entry(entry.path()).or_insert(Access::Hidden);
            }
        }
        // A mount inside a hidden folder would reveal the name of what it covers, so such rules are dropped.
        let is_inside =
            |path: &&Path| path.parent().is_some_and(|above| self.access(above) == Access::Hidden);
        let needless: Vec<_> = self.paths(Access::Hidden).filter(is_inside).map(Path::to_owned).collect();
        self.rules.retain(|path, _| !needless.contains(path));
        Ok(())
    }

    fn add(&mut self, path: PathBuf, access: Access) {
        let rule = self.rules.entry(path).or_insert(access);
        *rule = access.max(*rule);
    }

    /// Protects what a path leads to and, if it is a symbolic link, the link too.
    fn protect(&mut self, path: &Path) {
        for path in links(path).chain(path.canonicalize()) {
            if self.access(&path) == Access::Write {
                self.add(path, Access::Protected);
            }
        }
    }

    /// Protects a folder whether or not it exists.
    fn protect_even_if_missing(&mut self, folder: &Path) {
        if self.access(folder) == Access::Write {
            self.placeholders.extend(Placeholder::hold(folder));
        }
        self.protect(folder);
    }
}

/// The real location of each symbolic link in `path`.
fn links(path: &Path) -> impl Iterator<Item = PathBuf> {
    let links = path.ancestors().filter(|above| above.is_symlink());
    links.filter_map(|link| Some(link.parent()?.canonicalize().ok()?.join(link.file_name()?)))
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
