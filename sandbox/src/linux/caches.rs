//! Gives commands package caches that they can write, without letting them change the user's.
//!
//! A set-up's writes go to the policy's `downloads`, and any other sandbox's to its scratch folder.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

use super::mounts::{Mount, NO_DEVICES};
use crate::inside::{export, export_options};
use crate::plan::caches::{Cache, PNPM_STORE, Setting, WhenReadOnly};
use crate::plan::{Access, AccessPlan};
use crate::{Policy, plan};

/// The ending of the name of an overlay's work folder.
const WORK: &str = "overlay-work";

/// Files that Cargo keeps beside its cache, and must still find when that is moved.
const CARGO_SETTINGS: [&str; 3] = ["config", "config.toml", "credentials.toml"];

/// The mounts that put each cache at its usual path. A tool whose cache cannot be mounted is redirected.
pub(super) fn mounts(policy: &Policy, plan: &AccessPlan) -> io::Result<Vec<(PathBuf, Mount)>> {
    let mut mounts: Vec<(PathBuf, Mount)> = Vec::new();
    for cache in &plan.caches {
        let parent = plan.caches.iter().find(|other| Some(other.name) == cache.parent());
        let is_in_mount = mounts.iter().any(|(path, _)| cache.path.starts_with(path));
        if parent.is_some_and(|parent| !is_in_mount || users(parent, plan).is_some()) {
            continue;
        }
        // A missing folder can be made only in a file system of the sandbox's own.
        let has_place = match plan.access(&cache.path) {
            Access::Read => is_in_mount || cache.path.is_dir(),
            Access::Hidden => !plan.rules.contains_key(&cache.path),
            Access::Write | Access::Protected => false,
        };
        match has_place.then(|| mount(cache, policy, plan)) {
            Some(Ok(mount)) => {
                mounts.push((cache.path.clone(), mount));
                if cache.setting == Setting::Variable(PNPM_STORE) {
                    point(cache, &cache.named);
                }
            }
            _ => redirect(cache, policy, plan)?,
        }
    }
    // No hard link leads from one mount to another, and uv would warn of that at every install.
    if std::env::var_os("UV_LINK_MODE").is_none() {
        export("UV_LINK_MODE", "copy");
    }
    Ok(mounts)
}

/// The downloads on top of the user's cache, under a folder that takes every change.
fn mount(cache: &Cache, policy: &Policy, plan: &AccessPlan) -> io::Result<Mount> {
    let own = policy.scratch.join("overlay");
    let flat_name = cache.name.replace('/', "-");
    let (upper, beside) = match kept_in(policy) {
        Some(downloads) => (real_folder(downloads, cache.name)?, downloads),
        None => (own.join(&flat_name), own.as_path()),
    };
    fs::create_dir_all(&upper)?;
    let downloaded = downloaded(cache, policy);
    let lower: Vec<_> = downloaded.as_deref().into_iter().chain(users(cache, plan)).map(escape).collect();
    if lower.is_empty() {
        return Mount::copy(&upper)?.restrict(NO_DEVICES);
    }
    let work = beside.join(flat_name).with_extension(WORK);
    // A volatile overlay leaves a marker in its work folder that prevents the next mount.
    let _ = fs::remove_dir_all(&work);
    fs::create_dir(&work)?;
    let lower = lower.join(OsStr::new(":"));
    let mut options = vec![
        ("lowerdir", lower.as_os_str()),
        ("upperdir", upper.as_os_str()),
        ("workdir", work.as_os_str()),
        // With an index, an upper folder could never be used with other lower ones, or as one.
        ("index", OsStr::new("off")),
        // Unmounting would otherwise flush the whole disk.
        ("volatile", OsStr::new("")),
    ];
    // Only the machine's own root, whose namespace maps every id, may use the `trusted` attributes.
    if !fs::read_to_string("/proc/self/uid_map")?.contains(&u32::MAX.to_string()) {
        options.push(("userxattr", OsStr::new("")));
    }
    Mount::new("overlay", &options)?.restrict(NO_DEVICES)
}

/// Points a tool at a cache that it can work with, where no mount can give it one.
pub(super) fn redirect(cache: &Cache, policy: &Policy, plan: &AccessPlan) -> io::Result<()> {
    if cache.setting == Setting::Parent {
        return Ok(());
    }
    if plan.access(&cache.source) == Access::Write {
        if cache.setting == Setting::Variable(PNPM_STORE) {
            point(cache, &cache.named);
        }
        return Ok(());
    }
    if cache.setting == Setting::Variable(PNPM_STORE) {
        let_pnpm_change_stores(cache, policy)?;
    }
    let is_offline = policy.allow_hosts.is_empty();
    let needs_no_writes = |cache: &Cache| cache.read_only == WhenReadOnly::Works && is_offline;
    let downloaded = downloaded(cache, policy);
    let folder = match (kept_in(policy), downloaded) {
        (Some(downloads), _) => real_folder(downloads, cache.name)?,
        (None, Some(downloaded)) if needs_no_writes(cache) => {
            point(cache, &downloaded);
            return Ok(());
        }
        (None, None) if needs_no_writes(cache) && users(cache, plan).is_some() => return Ok(()),
        (None, downloaded) => {
            let private = plan::cache(policy).join(cache.name);
            // A folder that an earlier sandbox has used is left as it is: commands may have put links there.
            if fs::create_dir(&private).is_err() {
                point(cache, &private);
                return Ok(());
            }
            if let Some(downloaded) = downloaded {
                copy_folder(&downloaded, &private)?;
            }
            private
        }
    };
    let nested =
        plan.caches.iter().filter(|inner| inner.parent() == Some(cache.name) && needs_no_writes(inner));
    let mut linked: Vec<_> = nested.map(|inner| inner.named.clone()).collect();
    if cache.name == "cargo" {
        linked.extend(CARGO_SETTINGS.map(|name| cache.source.join(name)));
    }
    for target in linked.iter().filter(|target| target.exists()) {
        let _ = symlink(target, folder.join(target.file_name().unwrap_or_default()));
    }
    point(cache, &folder);
    Ok(())
}

/// Has pnpm load a script that lets it work in a project that was installed from another store.
fn let_pnpm_change_stores(store: &Cache, policy: &Policy) -> io::Result<()> {
    let script = plan::cache(policy).join("pnpmfile.cjs");
    // An earlier sandbox may have left a link here, which must not be written through.
    let _ = fs::remove_file(&script);
    fs::File::create_new(&script)?.write_all(include_bytes!("pnpmfile.cjs"))?;
    export("BOGIE_USERS_PNPM_STORE", &store.named);
    export("npm_config_global_pnpmfile", &script);
    export("pnpm_config_global_pnpmfile", &script);
    Ok(())
}

fn point(cache: &Cache, folder: &Path) {
    match cache.setting {
        Setting::Variable(PNPM_STORE) => {
            export(PNPM_STORE, folder);
            // From version 11, pnpm reads only variables of its own.
            export("pnpm_config_store_dir", folder);
        }
        Setting::Variable(name) => export(name, folder),
        Setting::MavenOption => {
            export_options("MAVEN_OPTS", &format!("-Dmaven.repo.local={}/repository", folder.display()));
        }
        Setting::Parent => {}
    }
}

/// The user's own cache, if there is one that commands may read.
fn users<'a>(cache: &'a Cache, plan: &AccessPlan) -> Option<&'a Path> {
    (plan.access(&cache.source) == Access::Read && cache.source.is_dir()).then_some(&cache.source)
}

/// The folder that keeps what this sandbox downloads, if it is a set-up.
fn kept_in(policy: &Policy) -> Option<&Path> {
    policy.downloads.as_deref().filter(|_| policy.is_setup)
}

/// What an earlier set-up put in this cache. A link that the set-up left in its place is not followed.
fn downloaded(cache: &Cache, policy: &Policy) -> Option<PathBuf> {
    let folder = policy.downloads.as_ref().filter(|_| !policy.is_setup)?.join(cache.name);
    let has_content = fs::read_dir(&folder).ok()?.flatten().any(|entry| !entry.path().is_symlink());
    (has_content && folder.canonicalize().ok()? == folder).then_some(folder)
}

/// Makes sure that `name` is a folder in `downloads`, in the place of any link that a set-up left there.
fn real_folder(downloads: &Path, name: &str) -> io::Result<PathBuf> {
    let mut folder = downloads.to_owned();
    for part in name.split('/') {
        folder.push(part);
        if !folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let _ = fs::remove_file(&folder);
            fs::create_dir(&folder)?;
        }
    }
    Ok(folder)
}

/// Copies files, folders and links into an existing folder. Hard links would let commands change the originals.
fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from).min_depth(1) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        match entry.file_type() {
            kind if kind.is_dir() => fs::create_dir(copy)?,
            kind if kind.is_file() => drop(fs::copy(entry.path(), copy)?),
            kind if kind.is_symlink() => symlink(entry.path().read_link()?, copy)?,
            _ => {}
        }
    }
    Ok(())
}

/// Spells a path for an overlay's list of lower folders, which colons divide.
fn escape(path: &Path) -> OsString {
    match path.to_str() {
        Some(text) => text.replace('\\', r"\\").replace(':', r"\:").into(),
        None => path.into(),
    }
}

/// Removes the overlays' work folders. The kernel gives them no permissions, so their owner could
/// not delete the folder that holds them; the supervisor can, with the capabilities of its user namespace.
pub(super) fn remove_overlay_work(policy: &Policy) {
    let own = policy.scratch.join("overlay");
    let entries = fs::read_dir(kept_in(policy).unwrap_or(&own)).into_iter().flatten().flatten();
    for work in entries.map(|entry| entry.path()).filter(|path| path.extension() == Some(WORK.as_ref())) {
        let _ = fs::remove_dir_all(work);
    }
}

/// Replaces each file of a set-up's downloads that has other hard links with a copy. uv and pnpm link what they
/// install into the workspace, where an agent could otherwise change the downloads too.
pub(super) fn separate_downloads(policy: &Policy) {
    let entries = kept_in(policy).into_iter().flat_map(WalkDir::new).flatten();
    let linked =
        entries.filter(|entry| entry.metadata().is_ok_and(|found| found.is_file() && found.nlink() > 1));
    for file in Vec::from_iter(linked.map(walkdir::DirEntry::into_path)) {
        let replace = || -> io::Result<()> {
            let copy = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
            fs::copy(&file, copy.path())?;
            copy.as_file().set_modified(file.metadata()?.modified()?)?;
            copy.persist(&file).map(drop).map_err(|failed| failed.error)
        };
        let _ = replace();
    }
}
