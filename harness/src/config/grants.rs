//! Access that the user has granted from a chat, after the sandbox refused it.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::SandboxSettings;
use crate::error::{Error, Result};
use crate::home::{Home, make_private, replace_json};
use crate::repository::top_of;
use crate::text::{parse_json, read_text, sha256};

const FORMAT: u32 = 1;
/// The start of the reason of a run that waits for a grant. The flag that would grant the access follows it.
pub(crate) const ACCESS_NEEDED: &str = "the sandbox refused access that needs ";

/// One thing that the sandbox is to allow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// Connections to a host, which may have a port.
    Host(String),
    /// Reading a path.
    Read(PathBuf),
    /// Reading and changing a path.
    Write(PathBuf),
}

/// The grants that hold for one repository.
#[derive(Serialize, Deserialize)]
struct GrantsRecord {
    format: u32,
    root: PathBuf,
    grants: Vec<Grant>,
}

impl Grant {
    /// The grant that a run waits for, if the `reason` of its ending names one.
    pub fn awaited(reason: &str) -> Option<Self> {
        let (flag, value) = reason.strip_prefix(ACCESS_NEEDED)?.split_once(' ')?;
        Self::of_flag(flag.trim_start_matches('-'), value)
    }

    /// What the flag `allow-host`, `allow-read` or `allow-write` grants.
    pub fn of_flag(flag: &str, value: &str) -> Option<Self> {
        match flag {
            "allow-host" => Some(Self::Host(value.into())),
            "allow-read" => Some(Self::Read(value.into())),
            "allow-write" => Some(Self::Write(value.into())),
            _ => None,
        }
    }

    /// The grant as a user typed it, with its path made real. It fails on one that no sandbox would take.
    pub fn checked(self, workspace: &Path) -> Result<Self> {
        let real = |path: PathBuf| {
            let in_home =
                path.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
            in_home.unwrap_or_else(|| workspace.join(&path)).canonicalize().map_err(Error::in_file(&path))
        };
        match self {
            Self::Read(path) => real(path).map(Self::Read),
            Self::Write(path) => real(path).map(Self::Write),
            Self::Host(host) => {
                let mut policy = bogie_sandbox::Policy::new(workspace.into(), PathBuf::new());
                policy.allow_hosts.push(host.clone());
                policy.check().map(|()| Self::Host(host)).map_err(Error::Sandbox)
            }
        }
    }

    /// Adds the grant to `sandbox`. One for a path that is gone is left out, since a sandbox would refuse it.
    pub fn apply(&self, sandbox: &mut SandboxSettings) {
        match self {
            Self::Host(host) if !sandbox.allow_hosts.contains(host) => sandbox.allow_hosts.push(host.clone()),
            Self::Read(path) if path.exists() => sandbox.allow_read.push(path.clone()),
            Self::Write(path) if path.exists() => sandbox.allow_write.push(path.clone()),
            _ => {}
        }
    }

    /// Records the grant for all later runs in the repository around `workspace`.
    pub fn keep(&self, home: &Home, workspace: &Path) -> Result<()> {
        let mut grants = Self::kept(home, workspace)?;
        grants.retain(|grant| grant != self);
        grants.push(self.clone());
        make_private(&home.data.join("grants"))?;
        replace_json(
            &file(home, workspace),
            &GrantsRecord { format: FORMAT, root: top_of(workspace).into(), grants },
        )
    }

    pub(crate) fn kept(home: &Home, workspace: &Path) -> Result<Vec<Self>> {
        let file = file(home, workspace);
        if !file.exists() {
            return Ok(Vec::new());
        }
        match parse_json(&file, &read_text(&file)?)? {
            GrantsRecord { format: FORMAT, grants, .. } => Ok(grants),
            _ => Err(Error::in_file(&file)(
                "a later release wrote it; upgrade Bogie, or run `bogie trust --revoke`",
            )),
        }
    }

    /// Forgets the grants of the repository around `workspace`, and returns them.
    pub fn revoke_all(home: &Home, workspace: &Path) -> Result<Vec<Self>> {
        let workspace = workspace.canonicalize().map_err(Error::in_file(workspace))?;
        let (grants, file) = (Self::kept(home, &workspace).unwrap_or_default(), file(home, &workspace));
        if file.exists() {
            std::fs::remove_file(&file).map_err(Error::at(&file))?;
        }
        Ok(grants)
    }
}

/// The file with the grants of the repository around `workspace`. It is among Bogie's data, which no agent can reach.
pub(crate) fn file(home: &Home, workspace: &Path) -> PathBuf {
    home.data.join("grants").join(sha256(top_of(workspace).as_os_str().as_encoded_bytes()) + ".json")
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => write!(f, "connect to {host}"),
            Self::Read(path) => write!(f, "read {}", path.display()),
            Self::Write(path) => write!(f, "write to {}", path.display()),
        }
    }
}
