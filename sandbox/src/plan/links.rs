//! Follows the symbolic links in a path, and remembers them.

use std::io;
use std::path::{Component, Path, PathBuf};

/// The kernel's own limit on symbolic links in one path.
const MAX_LINKS: usize = 40;

/// Where a path leads.
pub(crate) struct Resolved {
    /// The path without links. Its end need not exist.
    pub real: PathBuf,
    /// The real location of each link on the way, with the link's own text.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// Like `canonicalize`, for an absolute path whose end need not exist.
pub(crate) fn resolve(path: &Path) -> io::Result<Resolved> {
    #[cfg(target_os = "linux")]
    if is_direct(path) {
        return Ok(Resolved { real: path.components().collect(), links: Vec::new() });
    }
    let mut resolved = Resolved { real: PathBuf::new(), links: Vec::new() };
    resolved.follow(path)?;
    Ok(resolved)
}

/// True if `path` has no `..`, and no link as far as it exists. A plan has hundreds of such paths, and this takes one
/// call where `follow` takes one for each folder.
#[cfg(target_os = "linux")]
fn is_direct(path: &Path) -> bool {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    let open =
        || openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    path.is_absolute()
        && path.components().all(|part| part != Component::ParentDir)
        && matches!(open(), Ok(_) | Err(rustix::io::Errno::NOENT))
}

impl Resolved {
    fn follow(&mut self, path: &Path) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(self.real.pop()),
                Component::RootDir | Component::Prefix(_) => self.real.push(part),
                Component::Normal(name) => {
                    self.real.push(name);
                    let Ok(target) = self.real.read_link() else { continue };
                    if self.links.len() == MAX_LINKS {
                        return Err(io::Error::from_raw_os_error(libc::ELOOP));
                    }
                    self.links.push((self.real.clone(), target.clone()));
                    self.real.pop();
                    self.follow(&target)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_way_gives_what_following_each_folder_does() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("real")).unwrap();
        for (link, target) in [("link", "real"), ("dangling", "nowhere"), ("real/up", "..")] {
            std::os::unix::fs::symlink(target, root.join(link)).unwrap();
        }
        let names = ["real", "link", "dangling", "up", "missing", "..", ".", ""];
        for path in
            names.iter().flat_map(|a| names.iter().flat_map(move |b| names.map(|c| format!("{a}/{b}/{c}"))))
        {
            let path = PathBuf::from(format!("{}/{path}", root.display()));
            let mut followed = Resolved { real: PathBuf::new(), links: Vec::new() };
            followed.follow(&path).unwrap();
            let Resolved { real, links } = resolve(&path).unwrap();
            assert_eq!(
                (real.as_os_str(), links),
                (followed.real.as_os_str(), followed.links),
                "{}",
                path.display()
            );
        }
    }
}
