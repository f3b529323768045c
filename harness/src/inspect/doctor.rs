//! Tries each thing that a run needs, for real, and says how to fix what fails.

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{
    Block, Command, CommandOutput, Environment, Message, ModelError, ModelErrorKind, Output, Prefix, Reply,
    Request, ToolSpec, Toolset,
};
use bogie_sandbox::Mode;
use serde::Serialize;
use serde_json::json;

use super::{apparmor, setup_report};
use crate::clients::mcp::ServerPool;
use crate::config::import::{ImportNote, ImportStatus};
use crate::error::Result;
use crate::home::Home;
use crate::providers::{self, Connection};
use crate::runtime::AgentConfig;
use crate::runtime::Launch;

const REPLY_TOKENS: u64 = 2048;

/// The outcome of one check.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked.
    pub check: &'static str,
    /// Whether it works.
    pub ok: bool,
    /// What was found, and what to do about it.
    pub detail: String,
    /// For the check `set-up`, what became of each file that was written for an agent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<ImportNote>,
}

/// Lists the user's set-up, and checks the sandbox, the MCP servers, the key, the endpoint and a tool call, which costs two short model calls, and one
/// for each fallback.
pub async fn doctor(home: &Home, launch: Launch, mut found: impl FnMut(Finding)) -> Result<()> {
    let mut agent = AgentConfig::new(home, &launch, None)?;
    let files = setup_notes(&agent).await;
    // The set-up's finding has these warnings too, and each is said once.
    agent.config.warnings.retain(|warning| files.iter().all(|note| note.warning().as_ref() != Some(warning)));
    if !files.is_empty() {
        let taken = files.iter().filter(|note| note.status == ImportStatus::Taken).count();
        found(Finding {
            check: "set-up",
            ok: true,
            detail: format!("{taken} taken, {} left", files.len() - taken),
            files,
        });
    }
    let mut report = |check, outcome: Result<String, String>| {
        found(Finding {
            check,
            ok: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|problem| problem),
            files: Vec::new(),
        });
    };
    let fine = format!("role {}, data in {}", agent.config.role.name, home.data.display());
    let sandbox = try_sandbox(&agent).await;
    // No rail can be built without a sandbox, which is the next finding.
    let stacked = match sandbox {
        Ok(_) => agent.connect_named_models().await.map(drop).map_err(|error| error.to_string()),
        Err(_) => Ok(()),
    };
    report("configuration", stacked.map(|()| [&[fine], &agent.config.warnings[..]].concat().join("; ")));
    report("sandbox", sandbox);
    for outcome in try_servers(&agent).await {
        report("MCP server", outcome);
    }
    let connecting = async {
        let (routes, _) = agent.connect()?;
        agent.shared.fetch_keys().await.map(|()| routes)
    };
    let routes = match connecting.await {
        Ok(routes) => routes,
        Err(error) => {
            report("key", Err(error.to_string()));
            return Ok(());
        }
    };
    let clean = |error: ModelError| providers::without_keys(&error.message);
    for fallback in routes[1..].iter().map(|route| &route.connection) {
        let (name, reply) = (&fallback.name, Probe::new(fallback).ask().await);
        report(
            "fallback",
            reply.map(|_| format!("{name} answers")).map_err(|error| format!("{name}: {}", clean(error))),
        );
    }
    let connection = &routes[0].connection;
    let (name, price) =
        (&connection.name, if connection.info.price().is_some() { "" } else { "; its price is unknown" });
    if providers::is_script(name) {
        report("key", Ok(format!("{name} is a script, and needs neither key nor endpoint")));
        return Ok(());
    }
    let mut probe = Probe::new(connection);
    let key = connection.key_source();
    match probe.ask().await {
        Err(error) if matches!(error.kind, ModelErrorKind::Auth | ModelErrorKind::Quota) => {
            report(
                "key",
                Err(format!("{name} with {key}: {}. Check the key and its account.", clean(error))),
            );
        }
        Err(error) => {
            let advice = match error.status {
                Some(429 | 503 | 529) => "The provider is busy, which a run would wait out.",
                _ => "Check that the server is up, and --base-url, the model's name and HTTPS_PROXY.",
            };
            report("endpoint", Err(format!("{}. {advice}", clean(error))));
        }
        Ok(reply) => {
            report("key", Ok(format!("{name} with {key}{price}")));
            report(
                "endpoint",
                Ok(format!("{} answers", connection.base_url.as_deref().unwrap_or("the provider"))),
            );
            if let Some(tokens) = reply.window {
                let found = format!("the server has loaded the model with {tokens} tokens");
                report(
                    "window",
                    Ok(format!("{found}; OLLAMA_CONTEXT_LENGTH sets that, and 64000 suits an agent")),
                );
            }
            report("tool call", probe.answer(reply).await.map_err(clean));
        }
    }
    Ok(())
}

async fn setup_notes(agent: &AgentConfig) -> Vec<ImportNote> {
    // A sandbox that cannot start is reported by itself.
    let Ok((environment, _folder)) = agent.temporary_environment().await else { return Vec::new() };
    let notes = setup_report::notes(agent, &*environment).await;
    environment.sandbox.close().await;
    notes
}

async fn try_servers(agent: &AgentConfig) -> Vec<Result<String, String>> {
    // A sandbox that cannot start has been reported.
    let Ok((environment, _folder)) = agent.temporary_environment().await else { return Vec::new() };
    let scope = agent.shared.session_scope(&environment);
    let pool = ServerPool::new(
        agent.config.extensions.servers.clone(),
        scope.extensions.clone(),
        agent.config.settings.ca_file.clone(),
    );
    for server in &pool.servers {
        server.start();
    }
    let mut outcomes = Vec::new();
    for set in &pool.servers {
        let ready = set.ready().await.map_err(|error| error.to_string());
        outcomes.push(ready.map(|_| format!("{}, tools: {}", set.name(), set.tools().len())));
    }
    pool.closer().await;
    scope.close().await;
    environment.sandbox.close().await;
    outcomes
}

async fn try_sandbox(agent: &AgentConfig) -> Result<String, String> {
    let (environment, folder) = agent.temporary_environment().await.map_err(|error| error.to_string())?;
    let forbidden = folder.path().join("forbidden");
    let script = r#"echo x > "${TMPDIR:-/tmp}/doctor.$$" && rm "${TMPDIR:-/tmp}/doctor.$$" && { echo x > "$0"; true; }"#;
    let command = Command::new("bash", ["-c", script, &forbidden.to_string_lossy()]);
    let ran = environment.run(command.timeout(Duration::from_secs(30))).await;
    environment.sandbox.close().await;
    let mut weakness = environment.weakness().map(|weakness| format!("; {weakness}")).unwrap_or_default();
    if environment.sandbox.mode() == Mode::Landlock
        && let Ok(executable) = std::env::current_exe()
    {
        weakness = format!("{weakness}. {}", apparmor::cure(&executable));
    }
    match ran {
        Err(error) => Err(format!("cannot run bash: {error}. Install it, or add it to PATH.")),
        Ok(CommandOutput { code: Some(0), .. }) if environment.policy.enforce && forbidden.exists() => {
            Err("a command wrote outside its sandbox; please report this".into())
        }
        Ok(CommandOutput { code: Some(0), .. }) => Ok(format!("{}{weakness}", environment.sandbox.mode())),
        Ok(CommandOutput { text: output, .. }) => {
            Err(format!("a command could not use its temporary folder: {}", output.trim()))
        }
    }
}

/// A conversation of two turns around one tool.
struct Probe<'a> {
    connection: &'a Connection,
    prefix: Prefix,
    messages: Vec<Arc<Message>>,
}

impl<'a> Probe<'a> {
    fn new(connection: &'a Connection) -> Self {
        let mut prefix = Prefix::default();
        prefix.system = "You are being tested. Use the tool once, then say what it returned.".into();
        prefix.tools = vec![ToolSpec::new(
            "bash",
            "Run a shell command.",
            json!({"command": {"type": "string"}}),
            &["command"],
        )];
        Self {
            connection,
            prefix,
            messages: vec![Arc::new(Message::User("Run the command: echo ready".into()))],
        }
    }

    async fn ask(&self) -> Result<Reply, ModelError> {
        let mut request = Request::new(&self.prefix, &self.messages, "doctor");
        request.max_output = Some(self.connection.reply_room.min(REPLY_TOKENS));
        self.connection.model.complete(&request, &|_| ()).await
    }

    /// Nothing that the model asks for is run.
    async fn answer(&mut self, reply: Reply) -> Result<String, ModelError> {
        let result = |call: &bogie_rail::Call| Message::Result(call.id.clone(), Output::text("ready"));
        let results: Vec<_> = Block::calls(&reply.blocks).map(result).collect();
        if results.is_empty() {
            let advice = "the model answered without calling the tool. Choose a model that supports tools. llama.cpp \
                          needs --jinja and a chat template with tools; vLLM needs --enable-auto-tool-choice and a parser.";
            return Err(ModelError::new(ModelErrorKind::Rejected, advice));
        }
        self.messages.extend([Message::Assistant(reply.blocks)].into_iter().chain(results).map(Arc::new));
        self.ask().await.map(|_| "the model called a tool and took its result".into())
    }
}
