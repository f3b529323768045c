//! Makes a git folder with its own references, index and stash, and the settings and objects of another.

use std::collections::HashSet;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

use git2::{Oid, Repository};
use parking_lot::Mutex;

use super::copy::{copy_file, copy_tree, remove};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::repository;
use crate::workspace::Store;
use crate::workspace::files::{is_real_folder, read_no_follow};
use crate::workspace::objects::{link_or_copy, object_files, object_name};

/// What a new git folder does not take from the old one. The rest includes the keys of filters such as git-crypt.
const NOT_COPIED: [&str; 19] = [
    "config",
    "hooks",
    "objects",
    "lfs",
    "annex",
    "refs",
    "packed-refs",
    "logs",
    "modules",
    "worktrees",
    "commondir",
    "gitdir",
    "locked",
    "rebase-apply",
    "rebase-merge",
    "sequencer",
    "svn",
    "filter-repo",
    "index",
];

/// The files are copies, so git must know them by size and time alone. No daemon watches them.
const SETTINGS: &str = "\n[core]\n\tbare = false\n\tcheckStat = minimal\n\ttrustctime = false\n\tfsmonitor = false\n\t\
                        untrackedCache = false\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n";

/// Opens the repository whose checkout is `top`, or refuses it by the name of the feature that stands in the way.
pub(super) fn open(top: &Path) -> Result<Repository> {
    let refuse = |cause: &str| {
        Error::refused(format!(
            "a private workspace cannot be made of the repository in {}: {cause}",
            top.display()
        ))
    };
    let git = repository::open(top).map_err(|error| refuse(error.message()))?;
    match repository::belongs_to(&git, top) {
        true => Ok(git),
        false => {
            Err(refuse("its git folder lies elsewhere, and does not name this checkout in `core.worktree`"))
        }
    }
}

pub(super) fn head_commit(git: &Repository) -> Option<Oid> {
    git.head().ok()?.target()
}

/// Hard links to the objects of the user's repositories, which the private workspaces of a run borrow. The user's own
/// folder is out of their sight, and `git gc` may empty it.
pub(super) struct SharedObjects {
    pub folder: PathBuf,
    linked: Mutex<HashSet<PathBuf>>,
    is_in_store: Mutex<bool>,
}

impl SharedObjects {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, linked: Mutex::default(), is_in_store: Mutex::default() }
    }

    /// Lets the store take over the objects of the checkout's own repository, once, so that no snapshot hashes them.
    pub fn share_with(&self, home: &Home) -> Result<()> {
        let mut is_in_store = self.is_in_store.lock();
        if !*is_in_store {
            Store::open(home)?.import_all(&self.of("".as_ref()))?;
            *is_in_store = true;
        }
        Ok(())
    }

    /// The object folder for the repository at `path` in the checkout.
    pub fn of(&self, path: &Path) -> PathBuf {
        self.folder.join(bogie_rail::short_hash(path.as_os_str().as_encoded_bytes())).join("objects")
    }

    /// Adds the objects of `git`, which is at `path` in its checkout, and returns their folder.
    pub fn add(&self, git: &Repository, path: &Path) -> Result<PathBuf> {
        let (source, objects) = (git.commondir().join("objects"), self.of(path));
        let mut linked = self.linked.lock();
        let mut add = || {
            fs::create_dir_all(objects.join("pack"))?;
            for file in object_files(&source) {
                let is_promise = file.extension().is_some_and(|ending| ending == "promisor");
                if (object_name(&file).is_some() || is_promise) && linked.insert(file.clone()) {
                    let target = objects.join(file.strip_prefix(&source).unwrap_or(&file));
                    link_or_copy(&file, &target)
                        .or_else(|error| if file.exists() { Err(error) } else { Ok(()) })?;
                }
            }
            // Git LFS looks for objects beside each alternate object folder.
            for file in lfs_files(git.commondir()).filter(|file| linked.insert(file.clone())) {
                link_or_copy(&file, &objects.with_file_name("lfs").join(lfs_name(&file)))?;
            }
            // Whether these can be read is for the sandbox to say.
            let list =
                is_real_folder(&source.join("info")).then(|| read_no_follow(&source.join("info/alternates")));
            let list = list.and_then(Result::ok).unwrap_or_default();
            let alternates = String::from_utf8_lossy(&list);
            let others = alternates
                .lines()
                .map(|line| source.join(line))
                .chain(source.read_link().map(|target| git.commondir().join(target)))
                .filter(|other| !other.starts_with(&self.folder));
            let others: String = others.map(|other| format!("{}\n", other.display())).collect();
            if !others.is_empty() {
                fs::create_dir_all(objects.join("info"))?;
                fs::write(objects.join("info/alternates"), others)?;
            }
            io::Result::Ok(())
        };
        add().map_err(Error::at(&objects))?;
        Ok(objects)
    }
}

/// The files of Git LFS's objects in the git folder `git`.
pub(super) fn lfs_files(git: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_inside = ["", "lfs", "lfs/objects"]
        .iter()
        .all(|name| is_real_folder(&git.join(name).components().collect::<PathBuf>()));
    let folders =
        is_inside.then(|| fs::read_dir(git.join("lfs/objects"))).into_iter().flatten().flatten().flatten();
    folders.flat_map(|folder| Vec::from_iter(object_files(&folder.path())))
}

/// The end of the path of an LFS object, from within the folder `lfs`.
pub(super) fn lfs_name(file: &Path) -> PathBuf {
    let names = Vec::from_iter(file.iter());
    PathBuf::from_iter(&names[names.len().saturating_sub(4)..])
}

/// A git folder to be made.
pub(super) struct NewGitFolder<'a> {
    pub source: &'a Repository,
    pub path: &'a Path,
    /// Its checkout, relative to itself or absolute.
    pub checkout: &'a Path,
    /// The object folders that it reads.
    pub alternates: &'a [PathBuf],
}

impl NewGitFolder<'_> {
    /// Makes the folder with the source's settings, and no reference or index.
    pub fn make_empty(&self) -> Result<()> {
        let make = || {
            for folder in ["objects/info", "refs/heads", "refs/tags"] {
                fs::create_dir_all(self.path.join(folder))?;
            }
            let (common, own) = (self.source.commondir(), self.source.path());
            for entry in fs::read_dir(common)? {
                let (name, kind) = entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?)))?;
                let text = name.to_string_lossy();
                // Names in capitals are the state of a command, such as `MERGE_HEAD`.
                let is_state =
                    text.starts_with(char::is_uppercase) || text.ends_with(".lock") || text.ends_with(".pid");
                // A copy of a link would lead Bogie's own writes out of the folder.
                if !is_state && !kind.is_symlink() && !NOT_COPIED.contains(&&*text) {
                    copy_tree(&common.join(&name), &self.path.join(&name), &|_| false)?;
                }
            }
            if own != common {
                remove(&self.path.join("config.worktree"));
                remove(&self.path.join("info/sparse-checkout"));
                if is_real_folder(&own.join("info")) {
                    fs::create_dir_all(self.path.join("info"))?;
                    copy_file(&own.join("info/sparse-checkout"), &self.path.join("info/sparse-checkout"))?;
                }
            }
            for (folder, name) in [(common, "config"), (own, "config.worktree")] {
                let mut settings = match read_no_follow(&folder.join(name)) {
                    Err(_) if name != "config" => continue,
                    read => read.map_err(|error| {
                        io::Error::other(format!("git's `config` must be a regular file: {error}"))
                    })?,
                };
                let has_checkout = String::from_utf8_lossy(&settings).contains("worktree =");
                settings.extend(SETTINGS.bytes());
                if has_checkout || self.checkout != Path::new("..") {
                    writeln!(settings, "[core]\n\tworktree = {:?}", self.checkout)?;
                }
                remove(&self.path.join(name));
                fs::write(self.path.join(name), settings)?;
            }
            let alternates: String =
                self.alternates.iter().map(|folder| format!("{}\n", folder.display())).collect();
            fs::write(self.path.join("objects/info/alternates"), alternates)?;
            fs::write(self.path.join("HEAD"), "ref: refs/heads/unborn\n")
        };
        make().map_err(Error::at(self.path))
    }

    /// Makes the folder with the source's settings, hooks, index and references, but without its stash. With a `branch`,
    /// `HEAD` is that new branch at that commit.
    pub fn make_clone(&self, branch: Option<(&str, Oid)>) -> Result<()> {
        self.make_empty()?;
        let mut packed = String::new();
        let mut loose = Vec::new();
        let head = self.source.find_reference("HEAD")?;
        for reference in self.source.references()?.flatten().chain([head]) {
            let name = String::from_utf8_lossy(reference.name_bytes()).into_owned();
            let target = reference.symbolic_target_bytes().map(String::from_utf8_lossy);
            match (reference.target(), target) {
                _ if name == "refs/stash" => {}
                (_, Some(target)) => loose.push((name, format!("ref: {target}"))),
                (Some(commit), _) if name == "HEAD" => loose.push((name, commit.to_string())),
                (Some(commit), _) => writeln!(packed, "{commit} {name}").map_err(Error::failed)?,
                (None, None) => {}
            }
        }
        if let Some((branch, commit)) = branch {
            loose.push((format!("refs/heads/{branch}"), commit.to_string()));
            loose.push(("HEAD".into(), format!("ref: refs/heads/{branch}")));
        }
        let write = || {
            fs::write(self.path.join("packed-refs"), packed)?;
            for (name, value) in loose {
                let file = self.path.join(name);
                fs::create_dir_all(file.parent().unwrap_or(self.path))?;
                writeln!(File::create(file)?, "{value}")?;
            }
            let hooks = self.source.commondir().join("hooks");
            fs::create_dir(self.path.join("hooks"))?;
            for hook in is_real_folder(&hooks)
                .then(|| fs::read_dir(&hooks))
                .into_iter()
                .flatten()
                .flatten()
                .flatten()
                .map(|entry| entry.file_name())
            {
                if !hook.as_encoded_bytes().ends_with(b".sample") {
                    copy_tree(&hooks.join(&hook), &self.path.join("hooks").join(&hook), &|_| false)?;
                }
            }
            for entry in fs::read_dir(self.source.path())?.flatten() {
                let target = self.path.join(entry.file_name());
                let is_index = entry.file_name() == "index"
                    || entry.file_name().as_encoded_bytes().starts_with(b"sharedindex.");
                if is_index && !target.exists() {
                    copy_tree(&entry.path(), &target, &|_| false)?;
                }
            }
            io::Result::Ok(())
        };
        write().map_err(Error::at(self.path))
    }
}
