//! `bogie acp`: the Agent Client Protocol on standard input and output. Each session is a run, and has the
//! run's id.

mod session;
mod updates;

use std::collections::HashMap;
use std::sync::Arc;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema as acp;
use agent_client_protocol::{Agent, Client, Stdio, on_receive_notification, on_receive_request};
use bogie_harness::{EffectiveConfig, Error, History, Home, Settings};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::conversation::Conversation;
use crate::render::terminal::{self, one_line};
use session::Session;

type AcpResult<T> = Result<T, agent_client_protocol::Error>;
type EditorConnection = ConnectionTo<Client>;

struct AcpServer {
    home: Home,
    /// The command line's settings, which override every session's stored ones.
    settings: Settings,
    sessions: Mutex<HashMap<String, Arc<Session>>>,
}

/// Serves one editor until it closes the connection, or until Ctrl-C or `kill`.
pub async fn serve(home: &Home, settings: Settings) -> Result<(), Error> {
    let server = &AcpServer { home: home.clone(), settings, sessions: Mutex::default() };
    let serving = Agent
        .v1()
        .on_receive_request(
            async |_: acp::InitializeRequest, reply, _| reply.respond(capabilities()),
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::NewSessionRequest, reply, editor: EditorConnection| {
                let created = server.create(request);
                let session = created.as_ref().ok().map(|created| server.session(&created.session_id));
                reply.respond_with_result(created)?;
                // The editor can place the commands only once it knows the session.
                session.map_or(Ok(()), |session| session?.announce_commands(&editor))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::LoadSessionRequest, reply, editor| {
                reply.respond_with_result(server.load(&request, &editor))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::ListSessionsRequest, reply, _| reply.respond(server.list(&request)),
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::SetSessionModeRequest, reply, _| {
                reply.respond_with_result(
                    server
                        .session(&request.session_id)
                        .and_then(|session| session.set_mode(&request.mode_id.0)),
                )
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::PromptRequest, reply, editor: EditorConnection| {
                // Start the task before spawning, so that a cancellation that arrives next finds it.
                match server
                    .session(&request.session_id)
                    .and_then(|session| session.prompt(&request.prompt, editor.clone()))
                {
                    Ok(Some(turn)) => editor.spawn(async move { reply.respond_with_result(turn.await) }),
                    Ok(None) => reply.respond(acp::PromptResponse::new(acp::StopReason::EndTurn)),
                    Err(error) => reply.respond_with_error(error),
                }
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async |notification: acp::CancelNotification, _| {
                if let Ok(session) = server.session(&notification.session_id) {
                    session.cancel();
                }
                Ok(())
            },
            on_receive_notification!(),
        )
        .connect_with(Stdio::new(), async |editor: EditorConnection| {
            editor.incoming_closed().await;
            Ok(())
        });
    let interrupt = crate::signals::shutdown_signal()?;
    tokio::select! {
        // An editor may quit in the middle of an update, so a broken connection is only a warning.
        served = serving => {
            if let Err(error) = served {
                terminal::warn(&format!("the connection ended: {error}"));
            }
        }
        () = interrupt => {}
    }
    let sessions = std::mem::take(&mut *server.sessions());
    for session in sessions.values() {
        session.close().await;
    }
    Ok(())
}

fn capabilities() -> acp::InitializeResponse {
    let capabilities = acp::AgentCapabilities::new()
        .load_session(true)
        .mcp_capabilities(acp::McpCapabilities::new().http(true))
        .prompt_capabilities(acp::PromptCapabilities::new().embedded_context(true).image(true))
        .session_capabilities(acp::SessionCapabilities::new().list(acp::SessionListCapabilities::new()));
    acp::InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .agent_info(acp::Implementation::new("bogie", env!("CARGO_PKG_VERSION")).title("Bogie"))
}

/// Converts the editor's MCP servers to the format of `.mcp.json`, which has objects where the protocol has
/// lists.
fn mcp_config_json(servers: &[acp::McpServer]) -> String {
    let by_name = |list: &Value, value: &dyn Fn(&Value) -> Value| -> Value {
        list.as_array()
            .into_iter()
            .flatten()
            .map(|item| (item["name"].as_str().unwrap_or_default(), value(item)))
            .collect()
    };
    let entry = |server: &Value| {
        let mut entry = server.clone();
        for key in ["env", "headers"] {
            entry[key] = by_name(&server[key], &|pair| pair["value"].clone());
        }
        entry
    };
    json!({"mcpServers": by_name(&json!(servers), &entry)}).to_string()
}

/// Converts `error` for the protocol. The cause goes in `message`, which is often all that an editor shows.
fn protocol_error(error: Error) -> agent_client_protocol::Error {
    let mut converted = match error.is_refusal() {
        true => agent_client_protocol::Error::invalid_params(),
        false => agent_client_protocol::Error::internal_error(),
    };
    converted.message = error.to_string();
    converted
}

fn refused(cause: impl Into<String>) -> agent_client_protocol::Error {
    protocol_error(Error::Refused(cause.into()))
}

impl AcpServer {
    fn sessions(&self) -> parking_lot::MutexGuard<'_, HashMap<String, Arc<Session>>> {
        self.sessions.lock()
    }

    fn session(&self, id: &acp::SessionId) -> AcpResult<Arc<Session>> {
        let unknown =
            || refused(format!("the session `{}` has been neither made nor loaded", one_line(&id.0, 100)));
        self.sessions().get(&*id.0).cloned().ok_or_else(unknown)
    }

    fn register(&self, conversation: Conversation, config: EffectiveConfig) -> Arc<Session> {
        let id = conversation.id().to_owned();
        let session = Arc::new(Session::new(conversation, config));
        if let Some(earlier) = self.sessions().insert(id, session.clone()) {
            tokio::spawn(async move { earlier.close().await });
        }
        session
    }

    fn create(&self, request: acp::NewSessionRequest) -> AcpResult<acp::NewSessionResponse> {
        if !request.cwd.is_absolute() || !request.cwd.is_dir() {
            return Err(refused("`cwd` must be the absolute path of a folder"));
        }
        let mut conversation = Conversation::new(&self.home, Some(request.cwd), self.settings.clone());
        conversation.session_options.servers = Some(mcp_config_json(&request.mcp_servers));
        let id = conversation.id().to_owned();
        let config = conversation.config().map_err(protocol_error)?;
        Ok(acp::NewSessionResponse::new(id).modes(self.register(conversation, config).modes()))
    }

    fn load(
        &self,
        request: &acp::LoadSessionRequest,
        editor: &EditorConnection,
    ) -> AcpResult<acp::LoadSessionResponse> {
        if let Ok(session) = self.session(&request.session_id) {
            drop(session.expect_idle()?);
        }
        let mut conversation = Conversation::open(&self.home, &request.session_id.0, self.settings.clone())
            .map_err(protocol_error)?;
        conversation.session_options.servers = Some(mcp_config_json(&request.mcp_servers));
        let config = conversation.config().map_err(protocol_error)?;
        if request.cwd.canonicalize().ok().as_ref() != Some(&config.workspace)
            && config.flags.worktree != Some(true)
        {
            return Err(refused(format!("that session works in {}", config.workspace.display())));
        }
        let session = self.register(conversation, config);
        session.replay(editor)?;
        session.announce_commands(editor)?;
        Ok(acp::LoadSessionResponse::new().modes(session.modes()))
    }

    fn list(&self, request: &acp::ListSessionsRequest) -> acp::ListSessionsResponse {
        let folder = request.cwd.as_ref().map(|folder| folder.canonicalize().unwrap_or(folder.clone()));
        let runs = History::list(&self.home).into_iter().filter_map(|run| {
            run.inspect_err(|error| tracing::warn!(%error, "leaving a run out of the list")).ok()
        });
        let runs = runs.filter(|run| folder.as_ref().is_none_or(|folder| *folder == run.origin));
        let info = |run: bogie_harness::Summary| {
            let changed = History::open(&self.home, &run.id)
                .and_then(|run| run.metadata())
                .ok()
                .and_then(|file| file.modified().ok());
            let changed = changed.map(|time| humantime::format_rfc3339_seconds(time).to_string());
            acp::SessionInfo::new(run.id, run.origin).title(one_line(&run.task, 100)).updated_at(changed)
        };
        acp::ListSessionsResponse::new(runs.map(info).collect())
    }
}
