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
    let mut resolved = Resolved { real: PathBuf::new(), links: Vec::new() };
    resolved.follow(path)?;
    Ok(resolved)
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
