//! Facts about the git repository around a folder. Nothing here changes it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use git2::Repository;

const CACHES: &[&str] = &[
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".tox",
    ".nox",
    ".coverage",
    "node_modules",
    ".gradle",
    ".DS_Store",
];
const READ_WHEN_OPENED: [&str; 9] = [
    "HEAD",
    "commondir",
    "gitdir",
    "config",
    "config.worktree",
    "packed-refs",
    "shallow",
    "info/grafts",
    "objects/info/alternates",
];
const CACHE_SUFFIXES: &[&str] = &[".pyc", ".egg-info"];

/// `workspace` and the folders above it, as far as the top of its git repository.
pub(crate) fn lineage(workspace: &Path) -> Vec<&Path> {
    let top = workspace.ancestors().position(|folder| folder.join(".git").exists());
    workspace.ancestors().take(top.unwrap_or(0) + 1).collect()
}

/// The top of the git repository around `workspace`, or else `workspace` itself.
pub(crate) fn top_of(workspace: &Path) -> &Path {
    lineage(workspace).pop().unwrap_or(workspace)
}

/// The way from the top of the git repository around `workspace` to `workspace`.
pub(crate) fn from_top(workspace: &Path) -> &Path {
    workspace.strip_prefix(top_of(workspace)).unwrap_or("".as_ref())
}

/// Opens the repository whose checkout is `top`. libgit2 would wait for ever on a pipe in the place of a file that it reads.
pub(crate) fn open(top: &Path) -> Result<Repository, git2::Error> {
    let follow = |file: PathBuf, prefix: &str| {
        let text = file.is_file().then(|| std::fs::read_to_string(&file))?.ok()?;
        Some(file.parent()?.join(text.strip_prefix(prefix)?.trim()))
    };
    let own = follow(top.join(".git"), "gitdir:").unwrap_or(top.join(".git"));
    let folders = follow(own.join("commondir"), "").into_iter().chain([own]);
    let mut files = folders.flat_map(|folder| READ_WHEN_OPENED.map(|name| folder.join(name)));
    match files.find(|file| file.metadata().is_ok_and(|found| !found.is_file())) {
        Some(file) => Err(git2::Error::from_str(&format!("{} is not a regular file", file.display()))),
        None => Repository::open(top),
    }
}

/// Whether the git folders of `git` are those of the checkout `top`: they lie in it, or they name it as theirs. A `.git`
/// that an agent made could lead to any repository.
pub(crate) fn belongs_to(git: &Repository, top: &Path) -> bool {
    let real = |path: &Path| path.canonicalize().ok();
    let (Some(top), Some(own), Some(common)) = (real(top), real(git.path()), real(git.commondir())) else {
        return false;
    };
    let is_linked = own.parent() == Some(&common.join("worktrees"))
        && std::fs::read_to_string(own.join("gitdir"))
            .is_ok_and(|link| real(&own.join(link.trim())) == Some(top.join(".git")));
    let checkout = git.config().and_then(|config| config.get_path("core.worktree"));
    let is_named =
        own == common && checkout.is_ok_and(|checkout| real(&own.join(checkout)).as_ref() == Some(&top));
    (own.starts_with(&top) && common.starts_with(&top)) || is_linked || is_named
}

/// The git folder with the objects and references of the repository around `workspace`.
pub(crate) fn common_folder(workspace: &Path) -> Option<PathBuf> {
    let top = top_of(workspace);
    open(top).ok().filter(|git| belongs_to(git, top))?.commondir().canonicalize().ok()
}

/// Whether `path` has the name of a cache or another by-product of tools.
pub(crate) fn is_cache(path: &Path) -> bool {
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    CACHES.contains(&name) || CACHE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Whether `paths` is not empty, and each of them is within a folder that git ignores.
pub(crate) fn are_in_ignored_folders(workspace: &Path, paths: &[PathBuf]) -> bool {
    let Ok(repository) = open(top_of(workspace)) else { return false };
    let is_ignored = |path: &Path| {
        let folder = path.parent()?.strip_prefix(repository.workdir()?).ok()?;
        Some(folder != "" && repository.is_path_ignored(folder).ok()?)
    };
    !paths.is_empty() && paths.iter().all(|path| is_ignored(path) == Some(true))
}

/// The names that identify a repository in all its clones and worktrees: its origin, and then its first commit,
/// which is slower to find and so is found lazily. A folder with neither is named by its path.
pub(crate) fn names(workspace: PathBuf) -> impl Iterator<Item = String> {
    let top = top_of(&workspace).to_owned();
    let git = open(&top).ok();
    let origin = git
        .as_ref()
        .and_then(|git| address(&String::from_utf8_lossy(git.find_remote("origin").ok()?.url_bytes())));
    let has_origin = origin.is_some();
    let first_commit = move || {
        let git = git.filter(|git| !git.is_shallow())?;
        let mut walk = git.revwalk().ok()?;
        let head = git.head().ok()?.target()?;
        walk.simplify_first_parent().and(walk.push(head)).ok()?;
        Some(format!("commit:{}", walk.last()?.ok()?))
    };
    let last = move || first_commit().or_else(|| (!has_origin).then(|| path_name(&top)));
    origin.into_iter().chain(std::iter::once_with(last).flatten())
}

fn path_name(top: &Path) -> String {
    format!("path:{:.120}:{}", top.display(), bogie_rail::short_hash(top.as_os_str().as_encoded_bytes()))
}

/// The host and path of a remote, whatever the protocol and the user. A local folder has none.
fn address(url: &str) -> Option<String> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (host, path) = rest.rsplit_once('@').map_or(rest, |(_, rest)| rest).split_once([':', '/'])?;
    let is_remote = url.contains(':') && !host.is_empty() && !host.starts_with('.');
    if !is_remote {
        return None;
    }
    let path = path.trim_matches('/').trim_end_matches(".git");
    let address = format!("{host}/{path}").to_lowercase();
    Some(format!("origin:{address:.180}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_origin_is_the_same_over_any_protocol_and_keeps_no_password() {
        for url in
            ["https://me:secret@Example.com/a/b.git/", "git@example.com:a/b", "ssh://git@example.com/a/b.git"]
        {
            assert_eq!(super::address(url).as_deref(), Some("origin:example.com/a/b"));
        }
        assert_eq!(["/srv/a", "../a", "a/b", "file:///srv/a"].map(super::address), [None, None, None, None]);
    }
}
