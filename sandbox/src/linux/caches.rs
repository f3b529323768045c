//! Package caches, which tools must be able to write and a run must not be able to poison.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs, io};

use super::mounts::{Mount, NO_DEVICES};
use crate::inside::export;
use crate::{Policy, plan};

/// What a tool does when its cache is read-only.
#[derive(Clone, Copy, PartialEq)]
enum WhenReadOnly {
    Fails,
    /// The tool builds from what the cache holds. That is better than an empty cache, unless it can download.
    Works,
}

/// For each cache: the variable that moves it, its usual path in the home folder, and what its tool does if
/// it is read-only.
const KNOWN: &[(&str, &str, WhenReadOnly)] = &[
    ("XDG_CACHE_HOME", ".cache", WhenReadOnly::Fails),
    ("npm_config_cache", ".npm", WhenReadOnly::Fails),
    ("CARGO_HOME", ".cargo", WhenReadOnly::Works),
    ("GOPATH", "go", WhenReadOnly::Works),
    ("GRADLE_USER_HOME", ".gradle", WhenReadOnly::Fails),
    ("BUN_INSTALL_CACHE_DIR", ".bun/install/cache", WhenReadOnly::Fails),
    ("npm_config_store_dir", ".local/share/pnpm/store", WhenReadOnly::Fails),
    ("YARN_GLOBAL_FOLDER", ".yarn/berry", WhenReadOnly::Fails),
    ("NUGET_PACKAGES", ".nuget/packages", WhenReadOnly::Works),
];

/// Caches that lie in `XDG_CACHE_HOME` unless the user has moved them.
const MOVABLE: &[&str] = &["PIP_CACHE_DIR", "UV_CACHE_DIR", "GOCACHE", "YARN_CACHE_FOLDER", "CCACHE_DIR"];

pub(super) struct Cache {
    pub path: PathBuf,
    name: &'static str,
    variable: Option<&'static str>,
    read_only: WhenReadOnly,
}

pub(super) fn all() -> Vec<Cache> {
    let home = env::home_dir().unwrap_or_else(|| "/".into());
    let moved = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = |name, variable, path: PathBuf, read_only| Cache {
        path: path.canonicalize().unwrap_or(path),
        name,
        variable,
        read_only,
    };
    let mut caches = vec![cache("maven", None, home.join(".m2"), WhenReadOnly::Works)];
    for &(name, usual, read_only) in KNOWN {
        let path = moved(name).unwrap_or_else(|| home.join(usual));
        // npm warns about a setting that it does not know, so only pnpm's users get this one.
        if name != "npm_config_store_dir" || path.exists() {
            caches.push(cache(name, Some(name), path, read_only));
        }
    }
    caches.extend(
        MOVABLE.iter().filter_map(|&name| Some(cache(name, Some(name), moved(name)?, WhenReadOnly::Fails))),
    );
    caches
}

impl Cache {
    /// The user's cache, with every change going to the scratch folder.
    pub(super) fn overlay(&self, policy: &Policy) -> io::Result<Mount> {
        if !self.path.is_dir() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let folder = policy.scratch.join("overlay").join(self.name);
        let upper = folder.join("upper");
        let work = folder.join("work");
        fs::create_dir_all(&upper)?;
        // A volatile overlay leaves a marker in its work folder that prevents the next mount.
        let _ = fs::remove_dir_all(&work);
        fs::create_dir_all(&work)?;
        let mut options = vec![
            ("lowerdir", self.path.as_os_str()),
            ("upperdir", upper.as_os_str()),
            ("workdir", work.as_os_str()),
            // Unmounting would otherwise flush the whole disk.
            ("volatile", OsStr::new("")),
        ];
        // Only the machine's own root, whose namespace maps every id, may use the `trusted` attributes.
        if !fs::read_to_string("/proc/self/uid_map")?.contains(&u32::MAX.to_string()) {
            options.push(("userxattr", OsStr::new("")));
        }
        Mount::new("overlay", &options)?.restrict(NO_DEVICES)
    }

    /// Points the tool at an empty cache in the scratch folder.
    pub(super) fn redirect(&self, policy: &Policy) -> io::Result<()> {
        let Some(variable) = self.variable else { return Ok(()) };
        if self.read_only == WhenReadOnly::Works && policy.allow_hosts.is_empty() && self.path.exists() {
            return Ok(());
        }
        let private = plan::cache(policy).join(self.name);
        // Cargo keeps the user's settings beside its cache.
        let settings = self.path.join("config.toml");
        if variable == "CARGO_HOME" && settings.exists() && fs::create_dir(&private).is_ok() {
            symlink(settings, private.join("config.toml"))?;
        }
        export(variable, private);
        Ok(())
    }
}

/// Removes the overlays' work folders. The kernel gives them no permissions, so their owner could
/// not delete the scratch folder; the supervisor can, with the capabilities of its user namespace.
pub(crate) fn remove_overlay_work(policy: &Policy) {
    for folder in fs::read_dir(policy.scratch.join("overlay")).into_iter().flatten().flatten() {
        let _ = fs::remove_dir_all(folder.path().join("work"));
    }
}
