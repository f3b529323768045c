//! `bogie acp`, driven by a client of the protocol's own SDK.

use std::collections::VecDeque;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::*;
use agent_client_protocol::{Agent, ByteStreams, Client, Error, on_receive_notification, on_receive_request};
use blocking::Unblock;
use serde_json::{Value, json};

use crate::scenario::{Scenario, says, until};
use crate::server::{answer, bash, call, edit, http, write};

struct Editor {
    agent: ConnectionTo<Agent>,
    /// Each update and each request for permission, as JSON.
    seen: Arc<Mutex<Vec<Value>>>,
}

impl Scenario {
    /// Runs `story` in an editor that answers requests for permission with options of these kinds, and then by cancelling.
    fn in_editor<T>(&self, choices: &[PermissionOptionKind], story: impl AsyncFnOnce(Editor) -> T) -> T {
        let mut command = self.program(env!("CARGO_BIN_EXE_bogie"));
        let url = self.server.as_ref().map(|_| self.url());
        command.arg("acp").args(url.iter().flat_map(|url| ["--model", &self.model, "--base-url", url]));
        let mut child = command.current_dir("/").stdin(Stdio::piped()).spawn().unwrap();
        let pipes = ByteStreams::new(
            Unblock::new(child.stdin.take().unwrap()),
            Unblock::new(child.stdout.take().unwrap()),
        );
        let (seen, mut choices) = (Arc::new(Mutex::new(Vec::new())), VecDeque::from(choices.to_vec()));
        let client = Client
            .v1()
            .on_receive_notification(
                async |told: SessionNotification, _| {
                    seen.lock().unwrap().push(json!(told.update));
                    Ok(())
                },
                on_receive_notification!(),
            )
            .on_receive_request(
                async |asked: RequestPermissionRequest, reply, _| {
                    let mut call = json!(asked.tool_call);
                    call["sessionUpdate"] = "permission".into();
                    seen.lock().unwrap().push(call);
                    let option = choices
                        .pop_front()
                        .and_then(|kind| asked.options.into_iter().find(|option| option.kind == kind));
                    let selected = |option: PermissionOption| {
                        RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id))
                    };
                    reply.respond(RequestPermissionResponse::new(
                        option.map_or(RequestPermissionOutcome::Cancelled, selected),
                    ))
                },
                on_receive_request!(),
            )
            .connect_with(pipes, async |agent: ConnectionTo<Agent>| {
                let hello =
                    agent.send_request(InitializeRequest::new(ProtocolVersion::V1)).block_task().await?;
                assert!(hello.agent_capabilities.load_session);
                Ok(story(Editor { agent, seen: seen.clone() }).await)
            });
        let outcome =
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(client).unwrap();
        self.wait(child).exits(0);
        outcome
    }
}

impl Editor {
    async fn open(&self, s: &Scenario) -> Result<SessionId, Error> {
        Ok(self.agent.send_request(NewSessionRequest::new(s.path(""))).block_task().await?.session_id)
    }

    async fn mode(&self, id: &SessionId, mode: &str) -> Result<(), Error> {
        self.agent
            .send_request(SetSessionModeRequest::new(id.clone(), mode.to_owned()))
            .block_task()
            .await
            .map(drop)
    }

    /// It is sent at once.
    fn prompt(&self, id: &SessionId, text: &str) -> impl Future<Output = Result<StopReason, Error>> + use<> {
        let reply = self.agent.send_request(PromptRequest::new(id.clone(), vec![text.into()]));
        async { Ok(reply.block_task().await?.stop_reason) }
    }

    fn saw(&self, kind: &str) -> Vec<Value> {
        self.seen.lock().unwrap().iter().filter(|update| update["sessionUpdate"] == kind).cloned().collect()
    }

    fn words(&self, kind: &str) -> String {
        self.saw(kind).iter().map(|update| update["content"]["text"].as_str().unwrap()).collect()
    }
}

/// Lets the connection work while a condition is waited for.
async fn once_there(s: &Scenario, path: &str) {
    let path = s.path(path);
    blocking::unblock(move || until(|| path.exists())).await;
}

#[test]
fn a_task_streams_asks_for_permission_and_shows_its_diff() {
    let plan = call("plan", json!({"plan": [{"step": "Fix", "status": "in_progress"}]}));
    let s = Scenario::new().file("a", "old\n").model([
        answer("Looking. ").and(plan).and(edit("a", "old", "new")),
        write("b", "b\n").and(bash("rm a # ```")),
        answer("Fixed."),
    ]);
    s.in_editor(&[PermissionOptionKind::AllowAlways, PermissionOptionKind::RejectOnce], async |editor| {
        let id = editor.open(&s).await.unwrap();
        editor.mode(&id, "ask").await.unwrap();
        assert_eq!(editor.prompt(&id, "fix it").await, Ok(StopReason::EndTurn));
        assert_eq!([editor.words("agent_message_chunk"), editor.words("user_message_chunk")], ["Looking. Fixed.", ""]);
        let diff = json!({"type": "diff", "path": s.path("a").canonicalize().unwrap(), "oldText": "old\n", "newText": "new\n"});
        let (asked, calls, updates) = (editor.saw("permission"), editor.saw("tool_call"), editor.saw("tool_call_update"));
        assert_eq!((asked.len(), &asked[0]["content"][0], &asked[0]["toolCallId"]), (2, &diff, &calls[0]["toolCallId"]));
        assert_eq!(asked[1]["content"][0]["content"]["text"], "````\nrm a # ```\n````");
        assert_eq!(Vec::from_iter(calls.iter().map(|call| &call["kind"])), ["edit", "edit", "execute"]);
        assert!(updates.iter().any(|update| update["content"][1] == diff && update["toolCallId"] == calls[0]["toolCallId"]));
        assert!(updates.iter().any(|update| update["status"] == "failed" && update["toolCallId"] == calls[2]["toolCallId"]));
        assert_eq!(editor.saw("plan")[0]["entries"][0]["status"], "in_progress");
        assert_eq!(editor.saw("usage_update")[0]["size"], 128_000);
    });
    assert_eq!([s.text("a"), s.text("b")], ["new\n", "b\n"]);
}

#[test]
fn a_cancellation_stops_a_command_or_a_question_and_the_session_goes_on() {
    let s = Scenario::new().model([bash("flock held sleep 600"), write("a", ""), answer("Still here.")]);
    s.in_editor(&[], async |editor| {
        let id = editor.open(&s).await.unwrap();
        let turn = editor.prompt(&id, "wait");
        once_there(&s, "held").await;
        says(&editor.prompt(&id, "more").await.unwrap_err().message, "the agent is working");
        says(&editor.mode(&id, "plan").await.unwrap_err().message, "the agent is working");
        editor.agent.send_notification(CancelNotification::new(id.clone())).unwrap();
        assert_eq!(turn.await, Ok(StopReason::Cancelled));
        s.sh("flock held true");
        editor.mode(&id, "ask").await.unwrap();
        assert_eq!(editor.prompt(&id, "write").await, Ok(StopReason::Cancelled));
        assert_eq!(editor.prompt(&id, "hello").await, Ok(StopReason::EndTurn));
    });
    assert!(!s.has("a"));
}

#[test]
fn a_run_from_the_command_line_is_listed_loaded_and_continued_with_a_file() {
    let s =
        Scenario::new().model([write("a", "text\n"), answer("Made."), bash("touch b"), answer("Planned.")]);
    s.run(&[]).exits(0);
    s.in_editor(&[], async |editor| {
        let listed = editor
            .agent
            .send_request(ListSessionsRequest::new().cwd(s.path("")))
            .block_task()
            .await
            .unwrap()
            .sessions;
        let (id, title) = (listed[0].session_id.clone(), listed[0].title.as_deref());
        assert_eq!((&*id.0, title), ("r", Some("the task")));
        says(
            &editor
                .agent
                .send_request(LoadSessionRequest::new(id.clone(), "/"))
                .block_task()
                .await
                .unwrap_err()
                .message,
            "works in",
        );
        editor
            .agent
            .send_request(LoadSessionRequest::new(id.clone(), s.path("")))
            .block_task()
            .await
            .unwrap();
        assert_eq!(
            [editor.words("user_message_chunk"), editor.words("agent_message_chunk")],
            ["the task", "Made."]
        );
        assert_eq!(editor.saw("tool_call_update").pop().unwrap()["content"][1]["newText"], "text\n");

        editor.mode(&id, "plan").await.unwrap();
        let file = EmbeddedResourceResource::TextResourceContents(TextResourceContents::new(
            "unsaved",
            "file:///my%20notes",
        ));
        let prompt = vec!["plan by".into(), ContentBlock::Resource(EmbeddedResource::new(file))];
        editor.agent.send_request(PromptRequest::new(id, prompt)).block_task().await.unwrap();
    });
    assert_eq!(s.last().prompt(), "plan by @/my notes\n\n<file name=\"/my notes\">\nunsaved\n</file>");
    assert!(s.last().mentions("Made.") && !s.has("b"));
}

#[test]
fn a_limit_or_a_failure_is_no_end_of_turn_and_a_bad_request_names_its_cause() {
    let s = Scenario::new().config("max_turns = 1").model([http(401, "bad key"), bash("true")]);
    s.in_editor(&[], async |editor| {
        let id = editor.open(&s).await.unwrap();
        says(&editor.prompt(&id, "one").await.unwrap_err().message, "bad key");
        assert_eq!(editor.prompt(&id, "two").await, Ok(StopReason::MaxTurnRequests));
        says(&editor.words("agent_message_chunk"), "exhausted");
        says(&editor.prompt(&id, " ").await.unwrap_err().message, "empty");
        says(&editor.prompt(&"../x".into(), "hi").await.unwrap_err().message, "neither made nor loaded");
        says(&editor.mode(&id, "pan").await.unwrap_err().message, "did you mean `plan`?");
        says(
            &editor
                .agent
                .send_request(NewSessionRequest::new("work"))
                .block_task()
                .await
                .unwrap_err()
                .message,
            "absolute",
        );
    });
    let s = Scenario::new();
    says(&s.in_editor(&[], async |editor| editor.open(&s).await).unwrap_err().message, "no key is set");
}

#[test]
fn the_editors_mcp_servers_last_for_its_session() {
    let ask = || [call("mcp__own__env", json!({})), answer("done")];
    let s = Scenario::new().model([ask(), ask()].concat());
    let mut entry = crate::extensions::faulty(&["env"]);
    (entry["name"], entry["env"]) = ("own".into(), json!([{"name": "WORD", "value": "given"}]));
    s.in_editor(&[], async |editor| {
        let new =
            NewSessionRequest::new(s.path("")).mcp_servers(vec![serde_json::from_value(entry).unwrap()]);
        let id = editor.agent.send_request(new).block_task().await.unwrap().session_id;
        editor.prompt(&id, "one").await.unwrap();
        editor.prompt(&id, "two").await.unwrap();
    });
    says(&s.last().results()[1], r#""WORD": "given""#);
    assert_eq!(s.sh("sort -u calls | wc -l"), "1\n");
}

#[test]
fn an_editor_that_goes_away_cancels_its_run() {
    let s = Scenario::new().model([bash("flock held sleep 600")]);
    s.in_editor(&[], async |editor| {
        let turn = editor.prompt(&editor.open(&s).await.unwrap(), "wait");
        once_there(&s, "held").await;
        drop(turn);
    });
    assert_eq!(s.bogie(&["runs", "--json"]).json()[0]["status"], "cancelled");
    s.sh("flock -n held true");
}

#[test]
fn a_pause_is_told_and_can_be_cancelled() {
    let s = Scenario::new().model([crate::server::http_with(429, "retry-after: 600", "later")]);
    s.in_editor(&[], async |editor| {
        let id = editor.open(&s).await.unwrap();
        let (prompt, seen) = (editor.prompt(&id, "work"), editor.seen.clone());
        let is_told =
            move || seen.lock().unwrap().iter().any(|update| update.to_string().contains("paused until"));
        blocking::unblock(move || until(is_told)).await;
        editor.agent.send_notification(CancelNotification::new(id)).unwrap();
        assert_eq!(prompt.await.unwrap(), StopReason::Cancelled);
    });
    assert!(s.last().mentions("working with a user"));
}

#[test]
fn an_editor_gets_slash_commands_and_may_send_pictures() {
    let s = Scenario::new()
        .file(".claude/commands/look.md", "---\nargument-hint: [what]\n---\nLook at $ARGUMENTS")
        .calls([]);
    s.in_editor(&[], async |editor| {
        let id = editor.open(&s).await.unwrap();
        assert_eq!(editor.prompt(&id, "/effort low").await, Ok(StopReason::EndTurn));
        says(&editor.prompt(&id, "/lok").await.unwrap_err().message, "did you mean `look`");
        let commands = editor.saw("available_commands_update")[0]["availableCommands"].take();
        assert_eq!((&commands[5]["name"], &commands[5]["input"]["hint"]), (&json!("look"), &json!("[what]")));
        let picture = ImageContent::new("iVBORw0KGgoAAAANSUhEUgAAAAIAAAADCAIAAAA=", "image/png");
        let prompt = PromptRequest::new(id, vec!["/look this".into(), ContentBlock::Image(picture)]);
        editor.agent.send_request(prompt).block_task().await.unwrap();
        assert_eq!(editor.words("user_message_chunk"), "");
    });
    let [request] = &s.requests()[..] else { panic!("one request was to be sent") };
    assert!(
        request.mentions("Look at this")
            && request.mentions("iVBORw0KGgo")
            && request.body["reasoning_effort"] == "low"
    );
}
