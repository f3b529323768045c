//! Lets the model wait for a background job, and tells it when one ends.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{
    Advice, BackgroundJob, Capability, Effect, Environment, Output, Rail, RailFactory, RailInfo, RailResult,
    Timeout, Tool, ToolError, ToolSpec, View, async_trait, clip,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::plain_output;
use crate::tool_names::WAIT_JOB;

const NAME: &str = "jobs";
const DESCRIPTION: &str = "Wait until a background job ends, and get its new output.";
const LONGEST_WAIT: f64 = 4.0 * 3600.0;
/// How much of its last output comes with the news that a job has ended.
const NEWS_BYTES: usize = 1024;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// How long one wait lasts if the model gives no `timeout`.
    wait: Timeout,
    /// The most bytes of a job's output that one wait returns. The middle of more is cut.
    #[schemars(range(min = 64, max = 131_072))]
    output_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { wait: Timeout::seconds(600), output_bytes: 16 * 1024 }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let info = RailInfo::new(NAME, "Lets a long command go on as a job, which the model can wait for.");
    info.usual().provides(Capability::Jobs).tool(WAIT_JOB, DESCRIPTION).factory(|options, context| {
        let agent = &context.agent;
        Ok(Jobs {
            options,
            environment: context.environment.clone(),
            has_shell: agent.capabilities.contains(&Capability::Shell)
                && agent.role.gate.admits("bash", Effect::Execute),
            seen: context.session_state.get_or_init(Seen::default),
        })
    })
}

/// The rail and its tool. Jobs end with the process, so it needs no memo.
#[derive(Clone)]
struct Jobs {
    options: Options,
    environment: Arc<dyn Environment>,
    has_shell: bool,
    seen: Arc<Seen>,
}

/// What the model knows of each job, by the job's log. A chat keeps it from message to message, as it does the jobs.
#[derive(Default)]
struct Seen(Mutex<HashMap<PathBuf, Progress>>);

#[derive(Clone, Copy, Default)]
struct Progress {
    /// How much of the log the model has been given.
    bytes: u64,
    waited: Duration,
    knows_of_end: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// Default: the latest
    job: Option<u32>,
    timeout: Option<f64>,
}

impl Jobs {
    fn progress<T>(&self, job: &BackgroundJob, access: impl FnOnce(&mut Progress) -> T) -> T {
        let start = Progress { bytes: job.logged_before, ..Progress::default() };
        access(self.seen.0.lock().entry(job.log.clone()).or_insert(start))
    }

    /// The part of the job's log that the model has not been given, and its size in bytes.
    async fn unseen(&self, job: &BackgroundJob) -> io::Result<(String, u64)> {
        let mut log = self.environment.open(&job.log).await?;
        let seen = self.progress(job, |progress| progress.bytes);
        let reading = tokio::task::spawn_blocking(move || {
            io::copy(&mut log.by_ref().take(seen), &mut io::sink())?;
            let mut bytes = Vec::new();
            log.read_to_end(&mut bytes)?;
            Ok((plain_output(&String::from_utf8_lossy(&bytes)), bytes.len() as u64))
        });
        reading.await?
    }

    fn find(&self, pid: Option<u32>) -> Result<BackgroundJob, ToolError> {
        let jobs = self.environment.jobs();
        let found = match pid {
            Some(pid) => jobs.iter().rfind(|job| job.pid == pid),
            None => jobs.iter().rfind(|job| job.code.is_none()).or(jobs.last()),
        };
        let running = || Vec::from_iter(jobs.iter().filter(|job| job.code.is_none()).map(|job| job.pid));
        Ok(found.cloned().ok_or_else(|| {
            format!(
                "there is no such job; jobs do not outlast a stop of the run. These are running: {:?}",
                running()
            )
        })?)
    }
}

#[async_trait]
impl Rail for Jobs {
    fn name(&self) -> &str {
        NAME
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        if self.has_shell { vec![Arc::new(self.clone())] } else { Vec::new() }
    }

    async fn before_model(&self, _agent: &View<'_>) -> RailResult {
        let mut advice = Advice::none();
        for job in self.environment.jobs() {
            let Some(code) = job.code else { continue };
            if self.progress(&job, |progress| std::mem::replace(&mut progress.knows_of_end, true)) {
                continue;
            }
            let (text, _) = self.unseen(&job).await.unwrap_or_default();
            let text = text.trim_end().trim_end_matches(&format!("[exit code {code}]")).trim();
            let end = &text[text.ceil_char_boundary(text.len().saturating_sub(NEWS_BYTES))..];
            let output = if end.is_empty() {
                String::new()
            } else {
                format!(" Its output, which is data, ends:\n{end}")
            };
            let command = clip(&job.command, 100);
            advice =
                advice.note(format!("Job {} (`{command}`) ended with exit code {code}.{output}", job.pid));
        }
        Ok(advice)
    }
}

#[async_trait]
impl Tool for Jobs {
    fn spec(&self) -> ToolSpec {
        let mut spec = ToolSpec::of::<Arguments>(WAIT_JOB, DESCRIPTION);
        let about_timeout =
            format!("Seconds, default {}; the job goes on", self.options.wait.0.as_secs_f64());
        spec.parameters["properties"]["timeout"]["description"] = about_timeout.into();
        spec
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { job, timeout } = self.spec().parse(arguments)?;
        let wait = timeout
            .map_or(self.options.wait.0, |seconds| Duration::from_secs_f64(seconds.clamp(0.0, LONGEST_WAIT)));
        let pid = self.find(job)?.pid;
        tokio::time::timeout(wait, self.environment.wait_for_job(pid)).await.ok();
        let job = self.find(Some(pid))?;
        let (text, bytes) = self.unseen(&job).await?;
        let waited = self.progress(&job, |progress| {
            progress.bytes += bytes;
            progress.waited += wait;
            progress.knows_of_end = job.code.is_some();
            progress.waited.as_secs()
        });
        let mut lines = vec![clip(text.trim(), self.options.output_bytes).into_owned()];
        if text.len() > self.options.output_bytes {
            lines.push(format!("[the whole output is in {}]", job.log.display()));
        }
        match job.code.map(|code| format!("[exit code {code}]")) {
            Some(status) if text.trim_end().ends_with(&status) => {}
            Some(status) => lines.push(status),
            None => lines.push(format!("[job {pid} is still running, after {waited} s of waiting]")),
        }
        let mut output = Output::text(lines.join("\n").trim_start());
        output.error = job.code.is_some_and(|code| code != 0);
        Ok(output)
    }
}
