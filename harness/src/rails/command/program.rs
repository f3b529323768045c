//! Runs one of the user's programs on an event.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{AgentInfo, Command, Environment, ExtensionHost, Process, RailContext, RailResult, clip};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::repository::top_of;

const OUTPUT_BYTES: usize = 1 << 20;
/// How long output may trail the process. A child that holds a pipe open is not waited for.
const DRAIN: Duration = Duration::from_millis(100);

/// Runs the user's programs for one agent.
#[derive(Clone)]
pub(super) struct ProgramRunner {
    pub agent: Arc<AgentInfo>,
    environment: Arc<dyn Environment>,
    extensions: Arc<dyn ExtensionHost>,
    /// The variables that each program gets.
    pub variables: Vec<(String, String)>,
}

pub(super) struct ProgramOutput {
    pub code: i32,
    pub output: String,
    pub errors: String,
}

impl ProgramOutput {
    pub fn failure(&self) -> String {
        let printed =
            [&self.errors, &self.output].into_iter().map(|text| text.trim()).find(|text| !text.is_empty());
        format!("it exited with code {} and said: {}", self.code, clip(printed.unwrap_or("nothing"), 2000))
    }
}

impl ProgramRunner {
    pub fn new(context: &RailContext) -> Self {
        let RailContext { agent, environment, extensions, .. } = context;
        let (root, workspace) = (agent.configured_in.as_deref(), environment.workspace());
        let variables = [
            ("BOGIE_CONFIG", &*agent.config_folder),
            ("BOGIE_ROOT", root.unwrap_or(workspace)),
            ("CLAUDE_PROJECT_DIR", root.unwrap_or(top_of(workspace))),
        ];
        let mut variables =
            Vec::from(variables.map(|(name, path)| (name.into(), path.display().to_string())));
        // A cache beside a script would end the trust in it.
        variables.push(("PYTHONDONTWRITEBYTECODE".into(), "1".into()));
        Self {
            agent: agent.clone(),
            environment: environment.clone(),
            extensions: extensions.clone(),
            variables,
        }
    }

    pub fn workspace(&self) -> &Path {
        self.environment.workspace()
    }

    /// Runs `script` in the agent's workspace, with `event` as its input.
    pub async fn run(
        &self,
        script: &str,
        confined: bool,
        time: Duration,
        event: &Value,
    ) -> RailResult<ProgramOutput> {
        let mut command = Command::new("bash", ["-c", script]);
        command.env.clone_from(&self.variables);
        command.folder = Some(self.workspace().into());
        command.input = Some(format!("{event}\n").into_bytes());
        let process = match confined {
            true => self.environment.spawn(command).await?,
            false => self.extensions.spawn(command, false).await?,
        };
        let Process { stdout: mut output, stderr: mut errors, handle: mut child, .. } = process;
        let (mut output_bytes, mut error_bytes) = (Vec::new(), Vec::new());
        let work = async {
            let mut reading = std::pin::pin!(async {
                tokio::try_join!(
                    read_all(&mut output, &mut output_bytes),
                    read_all(&mut errors, &mut error_bytes)
                )
            });
            tokio::select! {
                read = &mut reading => async { read.map(drop)?; child.wait().await }.await,
                code = child.wait() => tokio::time::timeout(DRAIN, reading).await.ok().transpose().and(code),
            }
        };
        let late = |_| format!("it did not end within {}", humantime::format_duration(time));
        let code = tokio::time::timeout(time, work).await.map_err(late)??;
        child.detach();
        let [output, errors] =
            [output_bytes, error_bytes].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Ok(ProgramOutput { code, output, errors })
    }
}

async fn read_all(pipe: &mut (impl AsyncRead + Unpin), bytes: &mut Vec<u8>) -> std::io::Result<()> {
    while pipe.read_buf(bytes).await? > 0 {
        if bytes.len() > OUTPUT_BYTES {
            return Err(std::io::Error::other("it printed more than 1 MiB"));
        }
    }
    Ok(())
}
