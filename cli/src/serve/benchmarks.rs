//! The benchmarks that `--bench` names, and the run behind each of their attempts.

use std::path::PathBuf;

use bogie_bench::{Attempt, Report};
use bogie_harness::{Error, History, Home};
use serde::Serialize;
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::run_view::RunView;

/// Each benchmark's name, as addresses use it, and its output folder.
pub struct Benchmarks(Vec<(String, PathBuf)>);

#[derive(Serialize, ToSchema)]
pub struct Benchmark {
    /// What `bogie bench report --json` prints.
    #[schema(value_type = Object)]
    pub report: Report,
    pub attempts: Vec<LinkedAttempt>,
}

/// A benchmark's attempt, with the address of its run.
#[derive(Serialize, ToSchema)]
#[schema(as = Attempt)]
pub struct LinkedAttempt {
    #[serde(flatten)]
    #[schema(value_type = super::schemas::AttemptFields)]
    pub attempt: Attempt,
    /// What to give as the `id` of `/api/runs/{id}`, if the attempt has a journal.
    pub run: Option<String>,
    /// Whether the attempt's agent is at work. Its `result` is `interrupted` or `not_run` until it ends.
    pub running: bool,
}

impl Benchmarks {
    /// Separates the parts of an attempt's address. A run's id cannot contain it.
    pub const SEPARATOR: char = ':';

    pub fn new(folders: &[PathBuf]) -> Result<Self, Error> {
        let mut named = Vec::<(String, PathBuf)>::new();
        for folder in folders {
            Report::attempts(folder).map_err(|error| Error::Refused(error.to_string()))?;
            let folder = folder.canonicalize().unwrap_or_else(|_| folder.clone());
            let stem = folder.file_name().unwrap_or_default().to_string_lossy().replace(Self::SEPARATOR, "-");
            let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
            let name = names.find(|name| named.iter().all(|(taken, _)| taken != name));
            named.push((name.unwrap_or(stem), folder));
        }
        Ok(Self(named))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| &**name)
    }

    pub fn read(&self, name: &str) -> Result<Benchmark> {
        let report =
            Report::read(std::slice::from_ref(self.folder(name)?), None).map_err(ApiError::internal)?;
        let linked = |attempt: Attempt| LinkedAttempt {
            run: run(&attempt).ok().map(|_| address(name, &attempt)),
            running: is_running(&attempt),
            attempt,
        };
        Ok(Benchmark { report, attempts: self.attempts(name)?.into_iter().map(linked).collect() })
    }

    /// The attempt whose address is `wanted`.
    pub fn attempt(&self, wanted: &str) -> Result<Attempt> {
        let name = wanted.split(Self::SEPARATOR).next().unwrap_or_default();
        let attempt = self.attempts(name)?.into_iter().find(|attempt| address(name, attempt) == wanted);
        attempt.ok_or_else(|| ApiError::not_found(format!("there is no attempt `{wanted}`")))
    }

    /// Opens the run of the attempt whose address is `wanted`.
    pub fn run_view(&self, wanted: &str) -> Result<RunView> {
        let attempt = self.attempt(wanted)?;
        let mut view = RunView::new(run(&attempt).map_err(ApiError::not_found)?, wanted.into());
        view.graded_patch = Some(attempt.patch());
        Ok(view)
    }

    fn attempts(&self, name: &str) -> Result<Vec<Attempt>> {
        Report::attempts(self.folder(name)?).map_err(ApiError::internal)
    }

    fn folder(&self, name: &str) -> Result<&PathBuf> {
        let folder = self.0.iter().find(|(known, _)| known == name).map(|(_, folder)| folder);
        folder.ok_or_else(|| ApiError::not_found(format!("there is no benchmark `{name}`; --bench adds one")))
    }
}

pub fn address(benchmark: &str, Attempt { arm, instance_id, repeat, .. }: &Attempt) -> String {
    [benchmark, arm, instance_id, &repeat.to_string()].join(&Benchmarks::SEPARATOR.to_string())
}

pub fn run(attempt: &Attempt) -> Result<History, Error> {
    let (home, id) = attempt.run();
    History::open(&Home::at(&home)?, &id)
}

fn is_running(attempt: &Attempt) -> bool {
    attempt.ending.is_none() && run(attempt).is_ok_and(|run| run.is_live())
}

/// One word for where an attempt stands. A benchmark's own files cannot tell a live attempt from an interrupted one.
pub fn status(attempt: &Attempt) -> &'static str {
    if is_running(attempt) { "running" } else { attempt.result.name() }
}
