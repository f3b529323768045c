//! One prompt to a program that speaks the Agent Client Protocol, in a sandbox of its own.

use std::collections::{BTreeMap, HashMap};
use std::io;

use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema as acp;
use agent_client_protocol::{Client, Lines, UntypedMessage, on_receive_notification, on_receive_request};
use bogie_rail::{Call, Command, Ending, Environment, Limit, Process, Usage, Usd, async_trait, clip};
use futures_util::{SinkExt, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec, LinesCodecError};

use super::{MAX_BYTES, OutsideStepLog, acp_calls, answered, exhausted, too_long};
use crate::config::outside::OutsideAgent;

const TAIL_BYTES: usize = 1000;
/// Some programs print a banner, or a line of their log, between messages.
const MAX_STRAY_LINES: usize = 20;
const MAX_OPEN_CALLS: usize = 256;
const MAX_WARNINGS: usize = 20;
/// How long a program that has hung up gets to exit and say why.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// Decides what an ACP agent may do.
#[async_trait]
pub(crate) trait CallGuard: Send + Sync {
    /// Allows the call, or says why not.
    async fn check(&self, call: &Call) -> Result<(), String>;
}

/// One prompt to an ACP agent, from the start of its program to its answer.
pub(crate) struct AcpSession {
    name: String,
    agent: OutsideAgent,
    log: Arc<OutsideStepLog>,
    guard: Arc<dyn CallGuard>,
    environment: Arc<dyn Environment>,
    state: Mutex<SessionState>,
    activity: Notify,
    /// Held while a person may be deciding. That time does not count towards the program's `stall_timeout`.
    deciding: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct SessionState {
    /// What the agent has said since its last tool call.
    text: String,
    /// True if a tool call has come since `text` was written, so the next text replaces it.
    superseded: bool,
    /// The open tool calls by id. They are kept because a request for permission may give only the id.
    calls: HashMap<String, Value>,
    cost: Option<Usd>,
    /// True if the last usage update had no cost, so the real cost may be higher than `cost`.
    cost_is_stale: bool,
    refusals: usize,
    stray_lines: usize,
    stderr: Vec<u8>,
    /// Why the session must end at once.
    fatal: Option<Ending>,
}

impl AcpSession {
    pub fn new(
        name: &str,
        agent: &OutsideAgent,
        environment: Arc<dyn Environment>,
        log: Arc<OutsideStepLog>,
        guard: Arc<dyn CallGuard>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            agent: agent.clone(),
            log,
            guard,
            environment,
            state: Mutex::default(),
            activity: Notify::new(),
            deciding: tokio::sync::Mutex::default(),
        })
    }

    fn state(&self) -> MutexGuard<'_, SessionState> {
        self.state.lock()
    }

    /// Dropping the future kills the program.
    pub async fn run(
        self: Arc<Self>,
        command: &[String],
        env: &BTreeMap<String, String>,
        prompt: &str,
    ) -> Result<Ending, Ending> {
        let cannot = |error| Ending::failed(format!("cannot start it: {error}"));
        let key = self.agent.key.clone().zip(self.agent.secret().map_err(Ending::failed)?);
        let Process { stdin: input, stdout: output, mut stderr, handle: mut child } =
            self.environment.spawn(in_private_home(command, env, key)).await.map_err(cannot)?;
        let mut drain = async || {
            let mut chunk = [0; TAIL_BYTES];
            while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
                let tail = &mut self.state().stderr;
                tail.drain(..tail.len().saturating_sub(8 * TAIL_BYTES));
                tail.extend(&chunk[..length]);
            }
        };
        // When the program exits, its answer may still be in the pipe, and its children may hold the pipe open.
        let exited = async {
            tokio::select! { _ = child.wait() => (), () = drain() => drop(child.wait().await) }
            tokio::time::sleep(EXIT_GRACE).await;
        };
        let talked = tokio::select! {
            biased;
            ending = self.watch() => Ok(ending),
            talked = self.clone().talk(input, output, prompt) => talked,
            () = exited => Err("it hung up".into()),
        };
        let fatal = self.state().fatal.take();
        let ending = match fatal.map_or(talked, Ok) {
            Ok(ending) => return Ok(ending),
            Err(cause) => {
                let (exit, _) = tokio::join!(timeout(EXIT_GRACE, child.wait()), timeout(EXIT_GRACE, drain()));
                match exit {
                    Ok(Ok(code @ 1..)) => format!("it exited with code {code}"),
                    _ => cause,
                }
            }
        };
        let stderr_tail = self.log.redact(&String::from_utf8_lossy(&self.state().stderr));
        let stderr_tail =
            &stderr_tail[stderr_tail.ceil_char_boundary(stderr_tail.len().saturating_sub(TAIL_BYTES))..];
        let parts = [ending, stderr_tail.trim().into(), self.environment.notices().join(" ")];
        Err(Ending::failed(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")))
    }

    /// Ends when the program has been silent for too long, or has done what it may not.
    async fn watch(&self) -> Ending {
        loop {
            if timeout(self.agent.stall, self.activity.notified()).await.is_err()
                && self.deciding.try_lock().is_ok()
            {
                return Ending::failed(self.agent.stalled());
            }
            if let Some(ending) = self.state().fatal.take() {
                return ending;
            }
        }
    }

    /// Passes on the lines that are messages.
    fn filter_line(&self, line: Result<String, LinesCodecError>) -> Option<String> {
        self.activity.notify_one();
        let state = &mut *self.state();
        let cause = match line {
            Ok(line) if serde_json::from_str::<Value>(&line).is_ok_and(|json| json["jsonrpc"] == "2.0") => {
                state.stray_lines = 0;
                return Some(line);
            }
            Ok(_) if state.stray_lines < MAX_STRAY_LINES => {
                state.stray_lines += 1;
                return None;
            }
            Ok(line) => format!("its output is not ACP: {}", clip(&self.log.redact(&line), 200)),
            Err(LinesCodecError::MaxLineLengthExceeded) => too_long("one of its messages"),
            Err(error) => format!("its output is not ACP: {error}"),
        };
        state.fatal.get_or_insert(Ending::failed(cause));
        None
    }

    async fn talk(
        self: Arc<Self>,
        input: impl AsyncWrite + Send + 'static,
        output: impl AsyncRead + Send + 'static,
        prompt: &str,
    ) -> Result<Ending, String> {
        let reader = self.clone();
        let lines = Lines::new(
            SinkExt::<String>::sink_map_err(FramedWrite::new(input, LinesCodec::new()), io::Error::other),
            FramedRead::new(output, LinesCodec::new_with_max_length(MAX_BYTES))
                .filter_map(move |line| std::future::ready(reader.filter_line(line).map(Ok))),
        );
        type Peer = ConnectionTo<agent_client_protocol::Agent>;
        let talking = Client
            .v1()
            .on_receive_notification(
                // Untyped, so that a kind of update that is newer than Bogie is only ignored.
                async |notification: UntypedMessage, _| {
                    let update = notification.params.get("update").filter(|update| update.is_object());
                    if let Some(update) = update.filter(|_| notification.method == "session/update") {
                        self.handle_update(update.clone());
                    }
                    Ok(())
                },
                on_receive_notification!(),
            )
            .on_receive_request(
                async |request: acp::RequestPermissionRequest, reply, peer: Peer| {
                    let session = self.clone();
                    peer.spawn(async move { reply.respond(session.answer_permission(request).await) })
                },
                on_receive_request!(),
            )
            // Otherwise a request for files or terminals, which Bogie does not offer, would wait for a handler.
            .on_receive_request(
                async |_: UntypedMessage, reply, _| {
                    reply.respond_with_error(agent_client_protocol::Error::method_not_found())
                },
                on_receive_request!(),
            )
            .connect_with(lines, async |peer: Peer| {
                let hello = acp::InitializeRequest::new(ProtocolVersion::V1)
                    .client_info(acp::Implementation::new("bogie", env!("CARGO_PKG_VERSION")));
                peer.send_request(hello).block_task().await?;
                let session = peer
                    .send_request(acp::NewSessionRequest::new(self.environment.workspace()))
                    .block_task()
                    .await?;
                if let Err(ending) = self.log.begin() {
                    return Ok(ending);
                }
                // Untyped, because the count of tokens is not yet a stable part of the response.
                let request =
                    acp::PromptRequest::new(session.session_id, vec![self.log.with_history(prompt).into()]);
                let response =
                    peer.send_request(UntypedMessage::new("session/prompt", request)?).block_task();
                Ok(self.conclude(&response.await?).unwrap_or_else(|ending| ending))
            });
        talking.await.map_err(|error| match error.data.as_ref() {
            _ if agent_client_protocol::is_incoming_transport_closed(&error) => "it hung up".into(),
            Some(data) => format!("{}: {data}", error.message),
            None => error.message,
        })
    }

    fn handle_update(&self, mut update: Value) {
        let state = &mut *self.state();
        match update["sessionUpdate"].take().as_str().unwrap_or_default() {
            // If the agent is another Bogie, it marks its harness's own notices, which are not part of the
            // answer.
            "agent_message_chunk" if update["_meta"]["bogie"].is_null() => {
                if std::mem::take(&mut state.superseded) {
                    state.text.clear();
                }
                state.text += update["content"]["text"].as_str().unwrap_or_default();
                if state.text.len() > MAX_BYTES {
                    state.fatal.get_or_insert(Ending::failed(too_long("its answer")));
                }
            }
            kind @ ("tool_call" | "tool_call_update") => {
                state.superseded |= kind == "tool_call";
                if let Some(title) = update["title"].as_str() {
                    self.log.show_progress(title);
                }
                state.merge(update);
            }
            "usage_update" => {
                let amount =
                    update["cost"]["amount"].as_f64().filter(|_| update["cost"]["currency"] == "USD");
                let cost = amount.and_then(|amount| Usd::try_from(amount).ok());
                state.cost_is_stale = cost.is_none();
                if let Some(so_far) = cost.filter(|_| cost > state.cost) {
                    state.cost = cost;
                    state.fatal = state.fatal.take().or(self.log.report(None, None, so_far).err());
                }
                if self.agent.max_cost.is_some_and(|most| state.cost > Some(most)) {
                    state
                        .fatal
                        .get_or_insert(exhausted(Limit::Cost, "it has spent more than its `max_cost`"));
                }
            }
            _ => {}
        }
        self.activity.notify_one();
    }

    async fn answer_permission(
        &self,
        request: acp::RequestPermissionRequest,
    ) -> acp::RequestPermissionResponse {
        use acp::PermissionOptionKind::{AllowOnce, RejectAlways, RejectOnce};
        let _deciding = self.deciding.lock().await;
        let described = self.state().merge(json!(request.tool_call));
        let mut kinds = &[AllowOnce][..];
        if let Err(refusal) = self.check_calls(&described).await {
            kinds = &[RejectOnce, RejectAlways];
            let refusals = &mut self.state().refusals;
            *refusals += 1;
            if *refusals <= MAX_WARNINGS {
                self.log.warn(format!("{} was refused {refusal}", self.name));
            }
        }
        self.activity.notify_one();
        // `AllowAlways` is never chosen, because the agent's later calls would then bypass the guards.
        let option = kinds.iter().find_map(|kind| request.options.iter().find(|option| option.kind == *kind));
        let outcome = match option {
            Some(option) => acp::RequestPermissionOutcome::Selected(acp::SelectedPermissionOutcome::new(
                option.option_id.clone(),
            )),
            None => acp::RequestPermissionOutcome::Cancelled,
        };
        acp::RequestPermissionResponse::new(outcome)
    }

    /// Checks each call that the ACP tool call amounts to. The error says what was refused, and why.
    async fn check_calls(&self, described: &Value) -> Result<(), String> {
        for mut call in acp_calls::calls_of(&self.name, self.environment.workspace(), described)? {
            call.arguments = self.log.redact(&call.arguments);
            if let Err(why) = self.guard.check(&call).await {
                return Err(format!("{} {}: {why}", call.name, clip(&call.arguments, 300)));
            }
        }
        Ok(())
    }

    fn conclude(&self, response: &Value) -> Result<Ending, Ending> {
        let state = self.state();
        let count = |key: &str| response["usage"][key].as_u64();
        // Agents differ on whether the input includes what was cached. The total always does.
        let usage = count("totalTokens").zip(count("outputTokens")).map(|(total, output)| {
            let mut usage = Usage::new(total.saturating_sub(output), output);
            usage.cached_tokens = count("cachedReadTokens").unwrap_or(0).min(usage.input_tokens);
            usage
        });
        self.log.report(
            usage,
            state.cost.filter(|_| !state.cost_is_stale),
            state.cost.unwrap_or_default(),
        )?;
        Ok(match response["stopReason"].as_str().unwrap_or_default() {
            "end_turn" if let Some(why) = response["_meta"]["bogie"]["unfinished"].as_str() => {
                Ending::blocked(why.trim_start_matches("blocked: "))
            }
            "end_turn" => answered(&state.text),
            "max_tokens" => exhausted(Limit::Tokens, "it reached its own limit on tokens or cost"),
            "max_turn_requests" => exhausted(Limit::Turns, "it reached its own limit on turns"),
            "refusal" => Ending::blocked(format!("it declined. {}", state.text).trim()),
            other => Ending::failed(format!("it stopped with the reason `{other}`")),
        })
    }
}

impl SessionState {
    /// Merges `update` into what is known of its tool call, and returns the whole call.
    fn merge(&mut self, update: Value) -> Value {
        let id = update["toolCallId"].as_str().unwrap_or_default().to_owned();
        let mut call = self.calls.remove(&id).unwrap_or(json!({}));
        let fields = update
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, value)| acp_calls::FIELDS.contains(&key.as_str()) && !value.is_null());
        for (key, value) in fields {
            call[key] = value.clone();
        }
        if call["status"] != "completed" && call["status"] != "failed" && self.calls.len() < MAX_OPEN_CALLS {
            self.calls.insert(id, call.clone());
        }
        call
    }
}

/// `command`, run by a script that gives it a home folder of its own. `key` is a variable and its value.
fn in_private_home(
    command: &[String],
    env: &BTreeMap<String, String>,
    key: Option<(String, String)>,
) -> Command {
    let mut shell = Command::new("sh", ["-c", include_str!("home.sh"), "sh"]);
    shell.args.extend(env.iter().map(|(name, value)| format!("{name}={value}")));
    shell.args.push("--".into());
    shell.args.extend_from_slice(command);
    shell.env.extend(key);
    shell
}
