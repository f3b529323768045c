//! One prompt to a program that speaks the Agent Client Protocol, in a sandbox of its own.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema as acp;
use agent_client_protocol::{Client, Lines, UntypedMessage, on_receive_notification, on_receive_request};
use bogie_rail::{Ending, Limit, Usage, Usd, clip};
use bogie_sandbox::Child;
use futures_util::{SinkExt, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec, LinesCodecError};

use super::leave::{self, Leave};
use super::{Entry, Errand, MOST_BYTES, answered, exhausted, too_long};
use crate::agent::Agent;
use crate::rails::Site;

const TAIL_BYTES: usize = 1000;
/// Some programs print a banner, or a line of their log, between messages.
const STRAY_LINES: usize = 20;
const MOST_OPEN_CALLS: usize = 256;
const MOST_WARNINGS: usize = 20;
/// How long a program that has hung up gets to exit and say why.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub(crate) struct Visit {
    pub name: String,
    pub entry: Entry,
    pub errand: Arc<Errand>,
    /// Has the step's role, and rules on what the program asks to do.
    pub judge: Arc<Agent>,
    workspace: PathBuf,
    heard: Mutex<Heard>,
    stirred: Notify,
    /// Held while a person may be deciding, which is no silence of the program's.
    deciding: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Heard {
    /// What it has said since its last tool call.
    words: String,
    /// Whether a tool call has come since, so that further words begin anew.
    superseded: bool,
    /// A request for permission need only name the call.
    calls: HashMap<String, Value>,
    cost: Option<Usd>,
    /// Whether its last count came with no cost, which may therefore be higher.
    cost_is_stale: bool,
    refusals: usize,
    stray: usize,
    errors: Vec<u8>,
    /// Why it is not heard out.
    broken: Option<Ending>,
}

impl Visit {
    pub fn new(
        name: &str,
        entry: &Entry,
        workspace: &Path,
        errand: Arc<Errand>,
        judge: Arc<Agent>,
    ) -> Arc<Self> {
        let (name, entry, heard, stirred) = (name.into(), entry.clone(), Mutex::default(), Notify::new());
        Arc::new(Self {
            name,
            entry,
            workspace: workspace.into(),
            errand,
            judge,
            heard,
            stirred,
            deciding: <_>::default(),
        })
    }

    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock()
    }

    /// Dropping the future kills the program.
    pub async fn run(
        self: Arc<Self>,
        site: &Site,
        command: &[String],
        env: &BTreeMap<String, String>,
        prompt: &str,
    ) -> Result<Ending, Ending> {
        let cannot = |error| Ending::failed(format!("cannot start it: {error}"));
        let key = self.entry.key.clone().zip(self.entry.secret().map_err(Ending::failed)?);
        let (mut child, input, output, mut errors) = spawn(site, command, env, key).await.map_err(cannot)?;
        let mut drain = async || {
            let mut chunk = [0; TAIL_BYTES];
            while let Ok(length @ 1..) = errors.read(&mut chunk).await {
                let tail = &mut self.heard().errors;
                tail.drain(..tail.len().saturating_sub(8 * TAIL_BYTES));
                tail.extend(&chunk[..length]);
            }
        };
        // Its answer may still be in the pipe when it exits, and what it left behind may hold the pipe open.
        let exited = async {
            tokio::select! { _ = child.wait() => (), () = drain() => drop(child.wait().await) }
            tokio::time::sleep(LAST_WORDS).await;
        };
        let talked = tokio::select! {
            biased;
            ending = self.watch() => Ok(ending),
            talked = self.clone().talk(input, output, site, prompt) => talked,
            () = exited => Err("it hung up".into()),
        };
        let broken = self.heard().broken.take();
        let ending = match broken.map_or(talked, Ok) {
            Ok(ending) => return Ok(ending),
            Err(cause) => {
                match tokio::join!(timeout(LAST_WORDS, child.wait()), timeout(LAST_WORDS, drain())).0 {
                    Ok(Ok(code @ 1..)) => format!("it exited with code {code}"),
                    _ => cause,
                }
            }
        };
        let said = self.errand.clean(&String::from_utf8_lossy(&self.heard().errors));
        let said = &said[said.ceil_char_boundary(said.len().saturating_sub(TAIL_BYTES))..];
        let parts = [ending, said.trim().into(), site.sandbox.notices().join(" ")];
        Err(Ending::failed(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")))
    }

    /// Ends when the program has been silent for too long, or has done what it may not.
    async fn watch(&self) -> Ending {
        loop {
            if timeout(self.entry.stall, self.stirred.notified()).await.is_err()
                && self.deciding.try_lock().is_ok()
            {
                return Ending::failed(self.entry.stalled());
            }
            if let Some(ending) = self.heard().broken.take() {
                return ending;
            }
        }
    }

    /// Passes on the lines that are messages.
    fn sift(&self, line: Result<String, LinesCodecError>) -> Option<String> {
        self.stirred.notify_one();
        let heard = &mut *self.heard();
        let cause = match line {
            Ok(line) if serde_json::from_str::<Value>(&line).is_ok_and(|json| json["jsonrpc"] == "2.0") => {
                heard.stray = 0;
                return Some(line);
            }
            Ok(_) if heard.stray < STRAY_LINES => {
                heard.stray += 1;
                return None;
            }
            Ok(line) => format!("its output is not ACP: {}", clip(&self.errand.clean(&line), 200)),
            Err(LinesCodecError::MaxLineLengthExceeded) => too_long("one of its messages"),
            Err(error) => format!("its output is not ACP: {error}"),
        };
        heard.broken.get_or_insert(Ending::failed(cause));
        None
    }

    async fn talk(
        self: Arc<Self>,
        input: pipe::Sender,
        output: pipe::Receiver,
        site: &Site,
        prompt: &str,
    ) -> Result<Ending, String> {
        let reader = self.clone();
        let lines = Lines::new(
            SinkExt::<String>::sink_map_err(FramedWrite::new(input, LinesCodec::new()), io::Error::other),
            FramedRead::new(output, LinesCodec::new_with_max_length(MOST_BYTES))
                .filter_map(move |line| std::future::ready(reader.sift(line).map(Ok))),
        );
        type Peer = ConnectionTo<agent_client_protocol::Agent>;
        let talking = Client
            .v1()
            .on_receive_notification(
                // Untyped, so that a kind of update that is newer than Bogie is only ignored.
                async |told: UntypedMessage, _| {
                    let update = told.params.get("update").filter(|update| update.is_object());
                    update
                        .filter(|_| told.method == "session/update")
                        .inspect(|update| self.hear((*update).clone()));
                    Ok(())
                },
                on_receive_notification!(),
            )
            .on_receive_request(
                async |asked: acp::RequestPermissionRequest, reply, peer: Peer| {
                    let visit = self.clone();
                    peer.spawn(async move { reply.respond(visit.rule(asked).await) })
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
                let session =
                    peer.send_request(acp::NewSessionRequest::new(site.workspace())).block_task().await?;
                if let Err(ending) = self.errand.begin() {
                    return Ok(ending);
                }
                // Untyped, because the count of tokens is not yet a stable part of the response.
                let request =
                    acp::PromptRequest::new(session.session_id, vec![self.errand.retold(prompt).into()]);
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

    fn hear(&self, mut update: Value) {
        let heard = &mut *self.heard();
        match update["sessionUpdate"].take().as_str().unwrap_or_default() {
            // Another Bogie marks what it says in its own name, which is no part of the answer.
            "agent_message_chunk" if update["_meta"]["bogie"].is_null() => {
                if std::mem::take(&mut heard.superseded) {
                    heard.words.clear();
                }
                heard.words += update["content"]["text"].as_str().unwrap_or_default();
                if heard.words.len() > MOST_BYTES {
                    heard.broken.get_or_insert(Ending::failed(too_long("its answer")));
                }
            }
            kind @ ("tool_call" | "tool_call_update") => {
                heard.superseded |= kind == "tool_call";
                update["title"].as_str().inspect(|title| self.errand.doing(title));
                heard.merge(update);
            }
            "usage_update" => {
                let amount =
                    update["cost"]["amount"].as_f64().filter(|_| update["cost"]["currency"] == "USD");
                let cost = amount.and_then(|amount| Usd::try_from(amount).ok());
                heard.cost_is_stale = cost.is_none();
                if let Some(so_far) = cost.filter(|_| cost > heard.cost) {
                    heard.cost = cost;
                    heard.broken = heard.broken.take().or(self.errand.report(None, None, so_far).err());
                }
                if self.entry.max_cost.is_some_and(|most| heard.cost > Some(most)) {
                    heard
                        .broken
                        .get_or_insert(exhausted(Limit::Cost, "it has spent more than its `max_cost`"));
                }
            }
            _ => {}
        }
        self.stirred.notify_one();
    }

    async fn rule(&self, asked: acp::RequestPermissionRequest) -> acp::RequestPermissionResponse {
        use acp::PermissionOptionKind::{AllowOnce, RejectAlways, RejectOnce};
        let _deciding = self.deciding.lock().await;
        let described = self.heard().merge(json!(asked.tool_call));
        let mut kinds = &[AllowOnce][..];
        if let Err(refusal) = self.judge_all(&described).await {
            kinds = &[RejectOnce, RejectAlways];
            let refusals = &mut self.heard().refusals;
            *refusals += 1;
            if *refusals <= MOST_WARNINGS {
                self.errand.warn(format!("{} was refused {refusal}", self.name));
            }
        }
        self.stirred.notify_one();
        // Leave for always would keep later calls from the policy.
        let option = kinds.iter().find_map(|kind| asked.options.iter().find(|option| option.kind == *kind));
        acp::RequestPermissionResponse::new(option.map_or(
            acp::RequestPermissionOutcome::Cancelled,
            |option| {
                acp::RequestPermissionOutcome::Selected(acp::SelectedPermissionOutcome::new(
                    option.option_id.clone(),
                ))
            },
        ))
    }

    /// What was refused, and why.
    async fn judge_all(&self, described: &Value) -> Result<(), String> {
        for mut call in leave::calls_of(&self.name, &self.workspace, described)? {
            call.arguments = self.errand.clean(&call.arguments);
            let why = match leave::seek(&self.judge, &call, None).await {
                Leave::Given => continue,
                Leave::Denied(cause) => cause,
                Leave::Open(_) => "the policy asks about it, and nobody is attached".into(),
            };
            return Err(format!("{} {}: {why}", call.name, clip(&call.arguments, 300)));
        }
        Ok(())
    }

    fn conclude(&self, response: &Value) -> Result<Ending, Ending> {
        let (heard, count) = (self.heard(), |key: &str| response["usage"][key].as_u64());
        // Agents differ on whether the input includes what was cached. The total always does.
        let usage = count("totalTokens").zip(count("outputTokens")).map(|(total, output)| {
            let mut usage = Usage::new(total.saturating_sub(output), output);
            usage.cached_tokens = count("cachedReadTokens").unwrap_or(0).min(usage.input_tokens);
            usage
        });
        self.errand.report(
            usage,
            heard.cost.filter(|_| !heard.cost_is_stale),
            heard.cost.unwrap_or_default(),
        )?;
        Ok(match response["stopReason"].as_str().unwrap_or_default() {
            "end_turn" if let Some(why) = response["_meta"]["bogie"]["unfinished"].as_str() => {
                Ending::blocked(why.trim_start_matches("blocked: "))
            }
            "end_turn" => answered(&heard.words),
            "max_tokens" => exhausted(Limit::Tokens, "it reached its own limit on tokens or cost"),
            "max_turn_requests" => exhausted(Limit::Turns, "it reached its own limit on turns"),
            "refusal" => Ending::blocked(format!("it declined. {}", heard.words).trim()),
            other => Ending::failed(format!("it stopped with the reason `{other}`")),
        })
    }
}

impl Heard {
    /// All that is known of a call, with `update`.
    fn merge(&mut self, update: Value) -> Value {
        let id = update["toolCallId"].as_str().unwrap_or_default().to_owned();
        let mut call = self.calls.remove(&id).unwrap_or(json!({}));
        let fields = update
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, value)| leave::FIELDS.contains(&key.as_str()) && !value.is_null());
        fields.for_each(|(key, value)| call[key] = value.clone());
        if call["status"] != "completed" && call["status"] != "failed" && self.calls.len() < MOST_OPEN_CALLS {
            self.calls.insert(id, call.clone());
        }
        call
    }
}

async fn spawn(
    site: &Site,
    command: &[String],
    env: &BTreeMap<String, String>,
    key: Option<(String, String)>,
) -> io::Result<(Child, pipe::Sender, pipe::Receiver, pipe::Receiver)> {
    let ((input, stdin), (stdout, output), (stderr, errors)) = (pipe::pipe()?, pipe::pipe()?, pipe::pipe()?);
    let theirs = [stdin.into_blocking_fd()?, stdout.into_blocking_fd()?, stderr.into_blocking_fd()?];
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", include_str!("home.sh"), "sh"])
        .args(env.iter().map(|(name, value)| format!("{name}={value}")));
    shell.arg("--").args(command).envs(key);
    let child =
        site.sandbox.spawn_command(&shell, theirs.each_ref().map(|stream| Some(stream.as_fd()))).await?;
    Ok((child, input, output, errors))
}
