//! Each attempt of a run, and where its traces are.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Report;
use crate::error::Result;
use crate::results;
use crate::results::outcome::{self, AttemptStatus, Outcome, PATCH};

/// One attempt at one instance.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Attempt {
    /// The name of the folder of the attempt's run.
    pub arm: String,
    /// The instance's id.
    pub instance_id: String,
    /// The attempt's number among those at its instance, from 1.
    pub repeat: u32,
    /// One word for what came of the attempt, or for why nothing has.
    pub result: AttemptStatus,
    /// The agent's `BOGIE_HOME`, if the agent is Bogie and has begun. The run there has the instance's id.
    #[serde(skip)]
    pub home: PathBuf,
    /// The patch that is graded, once there is one.
    #[serde(skip)]
    pub patch: PathBuf,
}

impl Report {
    /// Every attempt of the run or experiment in `folder`, whether or not it has been made.
    #[doc(hidden)]
    pub fn attempts(folder: &Path) -> Result<Vec<Attempt>> {
        let mut attempts = Vec::new();
        for (run, manifest) in results::folder::runs(folder)? {
            let arm = run.file_name().unwrap_or_default().display().to_string();
            for instance in &manifest.suite.only {
                for repeat in 1..=manifest.config.repeats {
                    let folder = outcome::folder(&run, instance, repeat);
                    let outcome = Outcome::load(&folder)?;
                    let spent = outcome.spent_so_far(&folder, instance);
                    attempts.push(Attempt {
                        arm: arm.clone(),
                        instance_id: instance.clone(),
                        repeat,
                        result: outcome.status(&spent, manifest.config.agent.skips(instance)),
                        home: folder.join("agent/home"),
                        patch: folder.join(PATCH),
                    });
                }
            }
        }
        Ok(attempts)
    }
}
