//! `bogie acp`: the Agent Client Protocol on standard input and output. A session is a run, under the same id.

mod session;
mod updates;

use std::collections::HashMap;
use std::sync::Arc;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema as acp;
use agent_client_protocol::{Agent, Client, Stdio, on_receive_notification, on_receive_request};
use bogie_harness::{Error, History, Home, Outlook, Settings};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::conversation::Conversation;
use crate::render::terminal::one_line;
use session::Session;

type Answer<T> = Result<T, agent_client_protocol::Error>;
type Editor = ConnectionTo<Client>;

struct Server {
    home: Home,
    /// The flags, on top of every session's own settings.
    settings: Settings,
    sessions: Mutex<HashMap<String, Arc<Session>>>,
}

/// Serves one editor until it closes the connection, or until Ctrl-C or `kill`.
pub async fn serve(home: &Home, settings: Settings) -> Result<(), Error> {
    let server = &Server { home: home.clone(), settings, sessions: Mutex::default() };
    let serving = Agent
        .v1()
        .on_receive_request(
            async |_: acp::InitializeRequest, reply, _| reply.respond(abilities()),
            on_receive_request!(),
        )
        .on_receive_request(
            async |asked: acp::NewSessionRequest, reply, _| reply.respond_with_result(server.create(asked)),
            on_receive_request!(),
        )
        .on_receive_request(
            async |asked: acp::LoadSessionRequest, reply, editor| {
                reply.respond_with_result(server.load(&asked, &editor))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |asked: acp::ListSessionsRequest, reply, _| reply.respond(server.list(&asked)),
            on_receive_request!(),
        )
        .on_receive_request(
            async |asked: acp::SetSessionModeRequest, reply, _| {
                reply.respond_with_result(
                    server.session(&asked.session_id).and_then(|session| session.set_mode(&asked.mode_id.0)),
                )
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |asked: acp::PromptRequest, reply, editor: Editor| {
                // Begun here, so that a cancellation that comes next finds it.
                match server
                    .session(&asked.session_id)
                    .and_then(|session| session.prompt(&asked.prompt, editor.clone()))
                {
                    Ok(turn) => editor.spawn(async move { reply.respond_with_result(turn.await) }),
                    Err(error) => reply.respond_with_error(error),
                }
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async |told: acp::CancelNotification, _| {
                server.session(&told.session_id).iter().for_each(|session| session.cancel());
                Ok(())
            },
            on_receive_notification!(),
        )
        .connect_with(Stdio::new(), async |editor: Editor| {
            editor.incoming_closed().await;
            Ok(())
        });
    let interrupt = crate::signals::interrupt()?;
    tokio::select! {
        // An editor that quits may do so in the middle of an update, which is no failure.
        served = serving => served.unwrap_or_else(|error| crate::render::terminal::warn(&format!("the connection ended: {error}"))),
        () = interrupt => {}
    }
    let sessions = std::mem::take(&mut *server.sessions());
    for session in sessions.values() {
        session.close().await;
    }
    Ok(())
}

fn abilities() -> acp::InitializeResponse {
    let abilities = acp::AgentCapabilities::new()
        .load_session(true)
        .mcp_capabilities(acp::McpCapabilities::new().http(true))
        .prompt_capabilities(acp::PromptCapabilities::new().embedded_context(true))
        .session_capabilities(acp::SessionCapabilities::new().list(acp::SessionListCapabilities::new()));
    acp::InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(abilities)
        .agent_info(acp::Implementation::new("bogie", env!("CARGO_PKG_VERSION")).title("Bogie"))
}

/// The protocol has lists where the usual JSON of MCP servers has objects.
fn usual_json(servers: &[acp::McpServer]) -> String {
    let by_name = |list: &Value, value: &dyn Fn(&Value) -> Value| -> Value {
        list.as_array()
            .into_iter()
            .flatten()
            .map(|item| (item["name"].as_str().unwrap_or_default(), value(item)))
            .collect()
    };
    let entry = |server: &Value| {
        let mut entry = server.clone();
        ["env", "headers"]
            .iter()
            .for_each(|key| entry[key] = by_name(&server[key], &|pair| pair["value"].clone()));
        entry
    };
    json!({"mcpServers": by_name(&json!(servers), &entry)}).to_string()
}

/// Editors show an error's message, and often nothing else of it.
fn told(error: Error) -> agent_client_protocol::Error {
    let mut told = match error {
        Error::Refused(_) => agent_client_protocol::Error::invalid_params(),
        _ => agent_client_protocol::Error::internal_error(),
    };
    told.message = error.to_string();
    told
}

fn refused(cause: impl Into<String>) -> agent_client_protocol::Error {
    told(Error::Refused(cause.into()))
}

impl Server {
    fn sessions(&self) -> parking_lot::MutexGuard<'_, HashMap<String, Arc<Session>>> {
        self.sessions.lock()
    }

    fn session(&self, id: &acp::SessionId) -> Answer<Arc<Session>> {
        let unknown =
            || refused(format!("the session `{}` has been neither made nor loaded", one_line(&id.0, 100)));
        self.sessions().get(&*id.0).cloned().ok_or_else(unknown)
    }

    fn admit(&self, conversation: Conversation, outlook: Outlook) -> Arc<Session> {
        let (id, session) = (conversation.id().to_owned(), Arc::new(Session::new(conversation, outlook)));
        if let Some(earlier) = self.sessions().insert(id, session.clone()) {
            tokio::spawn(async move { earlier.close().await });
        }
        session
    }

    fn create(&self, asked: acp::NewSessionRequest) -> Answer<acp::NewSessionResponse> {
        if !asked.cwd.is_absolute() || !asked.cwd.is_dir() {
            return Err(refused("`cwd` must be the absolute path of a folder"));
        }
        let mut conversation = Conversation::new(&self.home, Some(asked.cwd), self.settings.clone());
        conversation.attendance.servers = Some(usual_json(&asked.mcp_servers));
        let (id, outlook) = (conversation.id().to_owned(), conversation.outlook().map_err(told)?);
        Ok(acp::NewSessionResponse::new(id).modes(self.admit(conversation, outlook).modes()))
    }

    fn load(&self, asked: &acp::LoadSessionRequest, editor: &Editor) -> Answer<acp::LoadSessionResponse> {
        self.session(&asked.session_id).ok().map(|session| session.expect_idle()).transpose()?;
        let mut conversation =
            Conversation::open(&self.home, &asked.session_id.0, self.settings.clone()).map_err(told)?;
        conversation.attendance.servers = Some(usual_json(&asked.mcp_servers));
        let outlook = conversation.outlook().map_err(told)?;
        if asked.cwd.canonicalize().ok().as_ref() != Some(&outlook.workspace)
            && outlook.flags.worktree != Some(true)
        {
            return Err(refused(format!("that session works in {}", outlook.workspace.display())));
        }
        let session = self.admit(conversation, outlook);
        session.replay(editor)?;
        Ok(acp::LoadSessionResponse::new().modes(session.modes()))
    }

    fn list(&self, asked: &acp::ListSessionsRequest) -> acp::ListSessionsResponse {
        let folder = asked.cwd.as_ref().map(|folder| folder.canonicalize().unwrap_or(folder.clone()));
        let runs = History::list(&self.home).into_iter().flatten();
        let runs = runs.filter(|run| folder.as_ref().is_none_or(|folder| *folder == run.workspace));
        let info = |run: bogie_harness::Summary| {
            let changed = History::open(&self.home, &run.id)
                .and_then(|run| run.metadata())
                .ok()
                .and_then(|file| file.modified().ok());
            let changed = changed.map(|time| humantime::format_rfc3339_seconds(time).to_string());
            acp::SessionInfo::new(run.id, run.workspace).title(one_line(&run.task, 100)).updated_at(changed)
        };
        acp::ListSessionsResponse::new(runs.map(info).collect())
    }
}
