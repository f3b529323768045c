//! Builds the file tree that commands see: the host's own, read-only, with layers on top.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rustix::fs::OFlags;
use rustix::mount::MountAttrFlags;

use super::mounts::{Mount, NO_DEVICES, READ_ONLY};
use super::{caches, export_temporary, sys};
use crate::Policy;
use crate::error::ErrorContext;
use crate::plan::{self, Access, AccessPlan};

pub(super) const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// The most entries of the host's `/tmp` that are shown. Each costs a mount, and some machines have
/// thousands.
const SHOWN_FROM_TMP: usize = 64;

/// The sandbox's `$TMPDIR`. It is not `/tmp` itself, because tools use fixed names such as `pytest-of-me`,
/// which the host's read-only entries may have taken.
const TMPDIR: &str = "/tmp/.sandbox";

struct Layer {
    mount: Mount,
    kind: LayerKind,
}

#[derive(Clone, Copy, PartialEq)]
enum LayerKind {
    Writable,
    /// Writable, and the sandbox's own: no write reaches what the host has at that path.
    Private,
    ReadOnly,
    /// An empty folder that hides another. It is writable only until the layers inside it have their mount
    /// points.
    EmptyFolder,
    /// Read-only, and skipped if it cannot be mounted.
    Optional,
    /// Keeps a path in a writable folder in place. It is skipped if the path has gone since the plan was
    /// made.
    Pinned,
}

/// The mounts to attach, by path. Every copy is taken from the host's tree before anything is attached to it.
#[derive(Default)]
struct Layers(BTreeMap<PathBuf, Layer>);

/// The paths that commands can write to.
pub(super) struct Writable {
    pub all: Vec<PathBuf>,
    /// Those that are the sandbox's own: `/tmp` and the caches.
    pub private: Vec<PathBuf>,
}

/// Rearranges this process's mounts.
pub(super) fn build(
    policy: &Policy,
    plan: &AccessPlan,
    proc: Mount,
    sockets: &[PathBuf],
) -> io::Result<Writable> {
    let mut layers = Layers::default();
    layers.put("/proc", proc, LayerKind::ReadOnly);
    layers.devices(policy).during("making /dev")?;
    let private_tmp = layers.temporary(policy, plan).during("making /tmp")?;
    for (path, access) in plan.rules.iter().filter(|(path, _)| !private_tmp || *path != Path::new("/tmp")) {
        layers.rule(plan, path, *access).during(path.display())?;
    }
    for (path, mount) in caches::mounts(policy, plan).during("preparing the package caches")? {
        layers.put(path, mount, LayerKind::Private);
    }
    for socket in sockets.iter().filter(|socket| plan.access(socket) != Access::Hidden) {
        layers.put(socket, blocked_file()?, LayerKind::Optional);
    }

    // A mount on top of `/` would not be seen, so its rule is applied to the tree itself.
    let root = Path::new("/");
    layers.0.remove(root);
    let open = plan.access(root) == Access::Write;
    sys::restrict_mount(fs::File::open(root)?, if open { NO_DEVICES } else { READ_ONLY }, true)
        .during("making the file tree read-only")?;
    let mut writable = layers.attach(&plan.links)?;
    if open {
        writable.all.push(root.to_owned());
    }
    if private_tmp && (fs::create_dir(TMPDIR).is_ok() || Path::new(TMPDIR).is_dir()) {
        export_temporary(TMPDIR.as_ref());
    } else {
        export_temporary(&plan::temporary(policy));
    }
    env::set_current_dir(root)?;
    Ok(writable)
}

/// Covers one path in a tree that is already built.
pub(super) fn cover(path: &Path, access: Access) -> io::Result<()> {
    // A path in a hidden folder is not there to be covered.
    if path.symlink_metadata().is_err() {
        return Ok(());
    }
    let mut layers = Layers::default();
    layers.rule(&AccessPlan::default(), path, access)?;
    layers.attach(&BTreeMap::new()).map(drop)
}

impl Layers {
    fn put(&mut self, path: impl Into<PathBuf>, mount: Mount, kind: LayerKind) {
        self.0.insert(path.into(), Layer { mount, kind });
    }

    fn rule(&mut self, plan: &AccessPlan, path: &Path, access: Access) -> io::Result<()> {
        match access {
            Access::Write => {
                // Naming a device, such as /dev/kvm, is a request to use it.
                let attributes =
                    if path.starts_with("/dev") { MountAttrFlags::MOUNT_ATTR_NOSUID } else { NO_DEVICES };
                self.put(path, Mount::copy(path)?.restrict(attributes)?, LayerKind::Writable);
                return Ok(());
            }
            Access::Read => self.put(path, Mount::copy(path)?.restrict(READ_ONLY)?, LayerKind::ReadOnly),
            // `git clean` and `git stash -u` fail on an empty folder that they cannot remove, but pass by an ignored one.
            Access::Protected if plan.is_placeholder(path) => {
                let folder = empty_folder()?;
                let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::CLOEXEC;
                rustix::io::write(rustix::fs::openat(&folder, ".gitignore", flags, 0o444.into())?, b"*\n")?;
                self.put(path, folder, LayerKind::EmptyFolder);
            }
            Access::Protected => self.pin(path, READ_ONLY)?,
            Access::Hidden if path.is_dir() => self.put(path, empty_folder()?, LayerKind::EmptyFolder),
            Access::Hidden => self.put(path, blocked_file()?, LayerKind::ReadOnly),
        }
        // Each writable folder above the path becomes a mount point, which cannot be renamed. Otherwise it
        // could be swapped for a new one.
        for above in path.ancestors().skip(1).take_while(|above| plan.access(above) == Access::Write) {
            if !self.0.contains_key(above) {
                self.pin(above, NO_DEVICES)?;
            }
        }
        Ok(())
    }

    fn pin(&mut self, path: &Path, attributes: MountAttrFlags) -> io::Result<()> {
        if let Some(mount) = unless_gone(Mount::copy(path))? {
            self.put(path, mount.restrict(attributes)?, LayerKind::Pinned);
        }
        Ok(())
    }

    fn devices(&mut self, policy: &Policy) -> io::Result<()> {
        let dev = empty_folder()?;
        for (link, target) in DEVICE_LINKS {
            rustix::fs::symlinkat(target, &dev, link.trim_start_matches("/dev/"))?;
        }
        self.put("/dev", dev, LayerKind::EmptyFolder);
        for device in DEVICES.map(Path::new).into_iter().filter(|device| device.exists()) {
            // A read-only mount stops a change to the node's mode, but not a write to the device.
            self.put(
                device,
                Mount::copy(device)?.restrict(MountAttrFlags::MOUNT_ATTR_RDONLY)?,
                LayerKind::Writable,
            );
        }
        let terminals = Mount::new("devpts", &[("ptmxmode", "0666".as_ref()), ("mode", "0620".as_ref())])?;
        self.put("/dev/pts", terminals, LayerKind::Writable);
        let size = format!("{}m", policy.max_memory_mb.min(u32::MAX.into()));
        let shared = Mount::new("tmpfs", &[("mode", "1777".as_ref()), ("size", size.as_ref())])?;
        self.put("/dev/shm", shared.restrict(NO_DEVICES)?, LayerKind::Writable);
        Ok(())
    }

    /// Gives commands a `/tmp` of their own, unless the policy opens the host's.
    fn temporary(&mut self, policy: &Policy, plan: &AccessPlan) -> io::Result<bool> {
        let tmp = Path::new("/tmp");
        if !tmp.symlink_metadata().is_ok_and(|found| found.is_dir())
            || plan.rules.get(tmp).is_some_and(|access| *access != Access::Hidden)
            || plan.access(tmp) == Access::Write
        {
            return Ok(false);
        }
        self.put(tmp, Mount::copy(&plan::temporary(policy))?.restrict(NO_DEVICES)?, LayerKind::Private);

        // Inputs, environments and tools are often kept in the host's /tmp, so its entries are shown
        // read-only: first those in use, and then the newest.
        let mut used: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        used.extend(env::home_dir().into_iter().chain(plan.rules.keys().cloned()));
        used.retain(|path| path.starts_with(tmp));
        let mut entries = Vec::new();
        for entry in fs::read_dir(tmp).into_iter().flatten().flatten() {
            let path = entry.path();
            if let Ok(found) = entry.metadata()
                && (found.is_dir() || found.is_file() || found.is_symlink())
                && path != Path::new(TMPDIR)
                && plan.access(tmp) != Access::Hidden
            {
                entries.push((
                    !used.iter().any(|used| used.starts_with(&path)),
                    Reverse(found.mtime()),
                    path,
                ));
            }
        }
        entries.sort_unstable();
        for (_, _, path) in entries.into_iter().take(SHOWN_FROM_TMP) {
            if let Ok(mount) = Mount::copy(&path).and_then(|mount| mount.restrict(READ_ONLY)) {
                self.put(path, mount, LayerKind::Optional);
            }
        }
        Ok(true)
    }

    /// Attaches every layer, and makes `links` again in the folders that hide them.
    fn attach(self, links: &BTreeMap<PathBuf, PathBuf>) -> io::Result<Writable> {
        for (path, layer) in &self.0 {
            let attached = match layer.kind {
                LayerKind::Pinned => unless_gone(layer.mount.attach(path)).map(drop),
                _ => self.clear_way(path).and_then(|()| layer.mount.attach_or_create(path)),
            };
            if layer.kind != LayerKind::Optional {
                attached.during(format_args!("mounting {}", path.display()))?;
            }
        }
        for (link, target) in links {
            if let Some(folder) = link.parent()
                && self.below(link).is_some_and(|(_, kind)| kind == LayerKind::EmptyFolder)
            {
                let _ = fs::create_dir_all(folder).and_then(|()| symlink(target, link));
            }
        }
        for layer in self.0.values().filter(|layer| layer.kind == LayerKind::EmptyFolder) {
            layer.mount.seal().during("sealing a hidden folder")?;
        }
        let paths = |kinds: &[LayerKind]| {
            self.0
                .iter()
                .filter(|(_, layer)| kinds.contains(&layer.kind))
                .map(|(path, _)| path.clone())
                .collect()
        };
        Ok(Writable {
            all: paths(&[LayerKind::Writable, LayerKind::Private]),
            private: paths(&[LayerKind::Private]),
        })
    }

    /// The layer in which `path` is an entry.
    fn below<'a>(&self, path: &'a Path) -> Option<(&'a Path, LayerKind)> {
        path.ancestors().skip(1).find_map(|above| Some((above, self.0.get(above)?.kind)))
    }

    /// Removes the links that an earlier sandbox left in a private folder, if they would misplace a layer.
    fn clear_way(&self, path: &Path) -> io::Result<()> {
        let Some((private, LayerKind::Private)) = self.below(path) else { return Ok(()) };
        let way: Vec<_> = path.ancestors().take_while(|above| *above != private).collect();
        match way.into_iter().rev().find(|step| step.is_symlink()) {
            Some(link) => fs::remove_file(link),
            None => Ok(()),
        }
    }
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn empty_folder() -> io::Result<Mount> {
    Mount::new("tmpfs", &[("mode", "0755".as_ref())])
}

/// A mount that makes a file unreadable: a device, on a mount that forbids devices. Unlike a file with no
/// permissions, it also stops root.
fn blocked_file() -> io::Result<Mount> {
    Mount::copy(Path::new("/dev/null"))?.restrict(READ_ONLY)
}
