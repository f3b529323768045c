//! Testbeds on this machine.
//!
//! A set-up may write absolute paths into what it makes, as an editable install does, so a copy works only
//! where the set-up ran. Each slot is therefore set up once, keeps that state, and is restored from it for
//! one user at a time.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bogie_sandbox::{Policy, Sandbox};

use super::{Actor, CHORE_TIME, Place, Ran, drain};
use crate::error::{Error, Result};
use crate::files;
use crate::job::Job;

const TESTBED: &str = "testbed";
const PRISTINE: &str = "pristine";
const SCRATCH: &str = "scratch";
/// Names the private folder of the attempt whose work the testbed holds.
const OWNER: &str = "owner";

pub(super) struct Slot {
    folder: PathBuf,
    pub is_intact: bool,
    _held: File,
}

impl Slot {
    /// The slot that holds the work of `private`, or else the first that holds nobody's.
    pub fn claim(job: &Job<'_>, private: &Path) -> Result<Self> {
        let instance = job.instance;
        let key = files::digest(
            serde_json::json!([instance.repo, instance.base_commit, instance.setup_cmd]).to_string(),
        );
        let slot =
            |number: u32| job.machine.cache.join("environments-v1").join(&key[..16]).join(number.to_string());
        let owner = |folder: &Path| {
            fs::read(folder.join(OWNER)).ok().map(|path| PathBuf::from(std::ffi::OsStr::from_bytes(&path)))
        };
        let own = (0..)
            .map(slot)
            .take_while(|folder| folder.exists())
            .find(|folder| owner(folder).as_deref() == Some(private));
        for folder in own.into_iter().chain((0..).map(slot)) {
            let Some(held) = files::hold(&folder)? else { continue };
            let owner = owner(&folder).filter(|owner| owner.exists());
            if owner.as_deref().is_none_or(|owner| owner == private) {
                return Ok(Self { folder, is_intact: owner.is_some(), _held: held });
            }
        }
        Err(Error::failed("no slot is free"))
    }

    pub fn policy(&self) -> Policy {
        Policy::new(self.folder.join(TESTBED), self.folder.join(SCRATCH))
    }

    pub async fn reset(&self, place: &Place<'_>) -> Result<()> {
        let (testbed, pristine) = (self.folder.join(TESTBED), self.folder.join(PRISTINE));
        let empty = async || {
            self.clear().await;
            fs::create_dir(&testbed).map_err(Error::at(&testbed))
        };
        if !pristine.exists() {
            empty().await?;
            let instance = place.job.instance;
            let source = [("origin", &*instance.origin()), ("commit", &instance.base_commit)];
            place.chore("fetching the repository", &source, include_str!("../scripts/check-out.sh")).await?;
            if let Some(command) = &instance.setup_cmd {
                let ran = place.run(Actor::Bench, command, CHORE_TIME).await?;
                files::write(&place.job.folder.join("setup.log"), &ran.output)?;
                ran.needed("`setup_cmd`")?;
            }
            fs::rename(&testbed, &pristine).map_err(Error::at(&pristine))?;
        }
        empty().await?;
        place.chore("copying the repository", &[], "cp -a ../pristine/. .").await?;
        files::write(&self.folder.join(OWNER), place.private.as_os_str().as_bytes())
    }

    pub async fn release(self) {
        self.clear().await;
    }

    async fn clear(&self) {
        let _ = fs::remove_file(self.folder.join(OWNER));
        let folders = [TESTBED, SCRATCH].map(|name| self.folder.join(name));
        let _ = tokio::task::spawn_blocking(move || {
            // The sandbox of a process that was killed may still be ending.
            Sandbox::ended_at(&folders[1]);
            folders.iter().for_each(|folder| Sandbox::discard(folder));
        })
        .await;
    }

    pub async fn run(&self, place: &Place<'_>, actor: Actor, script: &str, timeout: Duration) -> Result<Ran> {
        let policy = match actor {
            Actor::Peer | Actor::Tests => place.policy(actor),
            Actor::Bench | Actor::Bogie => {
                let mut policy = self.policy();
                policy.enforce = false;
                policy.secret_env = if actor == Actor::Bench { place.job.secrets() } else { Vec::new() };
                policy
            }
        };
        let sandbox = Sandbox::start(&policy).await.map_err(Error::failed)?;
        let (reader, writer) = std::io::pipe().map_err(Error::failed)?;
        let work = async {
            let child = sandbox
                .spawn(&["bash", "-c", script], [None, Some(writer.as_fd()), Some(writer.as_fd())])
                .await;
            drop(writer);
            let code = async { child?.wait().await };
            let code = tokio::time::timeout(timeout, code).await.ok().transpose();
            sandbox.close().await;
            code.map_err(|error| Error::failed(format!("cannot run bash: {error}")))
        };
        let (code, output) = tokio::join!(work, drain(reader));
        Ok(Ran { code: code?, output: output? })
    }
}
