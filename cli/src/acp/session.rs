//! One session: its prompts, its questions to the editor, and how each turn ends.

use std::sync::Arc;

use agent_client_protocol::v1::schema as acp;
use bogie_harness::{Attachment, CustomCommand, EffectiveConfig, Error, Summary};
use bogie_rail::{Event, Limit, Status};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::mpsc;

use super::updates::UpdateTranslator;
use super::{AcpResult, EditorConnection, protocol_error, refused};
use crate::conversation::commands::{SHARED_COMMANDS, SlashCommand, expect_no_command, with_custom};
use crate::conversation::{
    ApprovalDecision, ApprovalPrompt, Conversation, PermissionMode, Task, TaskHandle, TaskUpdate,
};

pub struct Session {
    id: acp::SessionId,
    state: Mutex<SessionState>,
    /// Locked while a task runs.
    busy: Arc<tokio::sync::Mutex<()>>,
}

struct SessionState {
    conversation: Conversation,
    config: EffectiveConfig,
    updates: UpdateTranslator,
    task: Option<TaskHandle>,
}

impl Session {
    pub fn new(conversation: Conversation, config: EffectiveConfig) -> Self {
        let id = conversation.id().to_owned().into();
        let updates = UpdateTranslator::default();
        Self {
            id,
            state: Mutex::new(SessionState { conversation, config, updates, task: None }),
            busy: Arc::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, SessionState> {
        self.state.lock()
    }

    pub fn expect_idle(&self) -> AcpResult<tokio::sync::OwnedMutexGuard<()>> {
        self.busy
            .clone()
            .try_lock_owned()
            .map_err(|_| refused("the agent is working; wait, or cancel it first"))
    }

    pub fn modes(&self) -> acp::SessionModeState {
        let modes = PermissionMode::ALL
            .map(|mode| acp::SessionMode::new(mode.name(), mode.name()).description(mode.description()));
        acp::SessionModeState::new(PermissionMode::of(&self.state().config).name(), modes.into())
    }

    /// Sets the mode, or refuses while the agent works: a running agent's gate cannot change, and the editor
    /// must not show a mode that is not in force.
    pub fn set_mode(&self, name: &str) -> AcpResult<acp::SetSessionModeResponse> {
        let _idle = self.expect_idle()?;
        let mode = PermissionMode::named(name).map_err(protocol_error)?;
        let SessionState { conversation, config, .. } = &mut *self.state();
        *config = conversation
            .change(|conversation| conversation.set_mode(mode, config))
            .map_err(protocol_error)?;
        Ok(acp::SetSessionModeResponse::new())
    }

    pub fn replay(&self, editor: &EditorConnection) -> AcpResult<()> {
        let new_events = self.state().conversation.new_events().map_err(protocol_error)?;
        new_events.iter().try_for_each(|event| self.show(event, editor))
    }

    fn show(&self, event: &Event, editor: &EditorConnection) -> AcpResult<()> {
        let SessionState { conversation, config, updates, .. } = &mut *self.state();
        updates
            .translate(event, conversation, config)
            .into_iter()
            .try_for_each(|update| self.send(update, editor))
    }

    fn send(&self, update: acp::SessionUpdate, editor: &EditorConnection) -> AcpResult<()> {
        editor.send_notification(acp::SessionNotification::new(self.id.clone(), update))
    }

    /// Tells the editor which slash commands there are.
    pub fn announce_commands(&self, editor: &EditorConnection) -> AcpResult<()> {
        let available = |SlashCommand { name, argument, about }| {
            let input =
                acp::AvailableCommandInput::Unstructured(acp::UnstructuredCommandInput::new(argument));
            acp::AvailableCommand::new(name, about).input((!argument.is_empty()).then_some(input))
        };
        let commands =
            with_custom(&SHARED_COMMANDS, &self.state().config.commands).into_iter().map(available).collect();
        self.send(
            acp::SessionUpdate::AvailableCommandsUpdate(acp::AvailableCommandsUpdate::new(commands)),
            editor,
        )
    }

    /// The answer to `text` if that is a built-in slash command. It refuses an unknown one.
    fn answer_command(&self, text: &str) -> Result<Option<String>, Error> {
        let Some((name, argument)) = CustomCommand::split(text) else { return Ok(None) };
        let SessionState { conversation, config, updates, .. } = &mut *self.state();
        let is_shared = SHARED_COMMANDS.iter().any(|command| command.name == name);
        let answer = is_shared
            .then(|| conversation.run_shared_command(&name, argument, &updates.state))
            .transpose()?;
        *config = conversation.config()?;
        if !is_shared && CustomCommand::named(&config.commands, &name).is_none() {
            expect_no_command(&name, &with_custom(&SHARED_COMMANDS, &config.commands))?;
        }
        Ok(answer)
    }

    /// Starts a task for the prompt, and returns a future that forwards its updates until it ends. A built-in slash
    /// command is answered at once, and has none.
    pub fn prompt(
        self: Arc<Self>,
        blocks: &[acp::ContentBlock],
        editor: EditorConnection,
    ) -> AcpResult<Option<impl Future<Output = AcpResult<acp::PromptResponse>> + use<>>> {
        let busy = self.expect_idle()?;
        let (text, attachments) = read_prompt(blocks)?;
        self.replay(&editor)?;
        if let Some(answer) = self.answer_command(&text).map_err(protocol_error)? {
            return self.send(super::updates::notice(&answer), &editor).map(|()| None);
        }
        let (sender, mut updates) = mpsc::unbounded_channel();
        let busy = Mutex::new(Some(busy));
        let sink = Arc::new(move |update| {
            if matches!(update, TaskUpdate::Ended(..)) {
                busy.lock().take();
            }
            let _the_editor_is_gone = sender.send(update);
        });
        {
            let state = &mut *self.state();
            state.updates.skip_echo_of(&text);
            state.conversation.session_options.attachments = attachments;
            state.task = Some(state.conversation.spawn_task(
                &tokio::runtime::Handle::current(),
                Task::Message(text),
                sink,
            ));
        }
        Ok(Some(async move {
            loop {
                match updates.recv().await {
                    Some(TaskUpdate::Event(event)) => self.show(&event, &editor)?,
                    Some(TaskUpdate::Approval(prompt)) => {
                        editor.spawn(self.clone().request_permission(*prompt, editor.clone()))?
                    }
                    // An editor may answer questions by itself, so it is never asked to widen the sandbox.
                    Some(TaskUpdate::Access(prompt)) => prompt.answer(ApprovalDecision::Deny(String::new())),
                    Some(TaskUpdate::Ended(ended, undelivered)) => {
                        for text in undelivered {
                            self.send(
                                super::updates::notice(&format!("The run ended before it got: {text}")),
                                &editor,
                            )?;
                        }
                        return self.finish_turn(ended, &editor);
                    }
                    None => return Err(protocol_error(Error::Failed("the run ended without a word".into()))),
                }
            }
        }))
    }

    async fn request_permission(
        self: Arc<Self>,
        prompt: ApprovalPrompt,
        editor: EditorConnection,
    ) -> AcpResult<()> {
        use acp::PermissionOptionKind::{AllowAlways, AllowOnce, RejectOnce};
        let options = vec![
            acp::PermissionOption::new("once", "Allow once", AllowOnce),
            acp::PermissionOption::new(
                "always",
                format!("Always allow {}", prompt.always_scope()),
                AllowAlways,
            ),
            acp::PermissionOption::new("deny", "Deny", RejectOnce),
        ];
        let call = super::updates::approval_details(&prompt.request, &self.state().config.workspace);
        let reply = editor.send_request(acp::RequestPermissionRequest::new(self.id.clone(), call, options));
        match reply.block_task().await.map(|reply| reply.outcome) {
            Ok(acp::RequestPermissionOutcome::Selected(choice)) => {
                prompt.answer(match &*choice.option_id.0 {
                    "once" => ApprovalDecision::Once,
                    "always" => ApprovalDecision::Always,
                    _ => ApprovalDecision::Deny(String::new()),
                })
            }
            // A late cancellation of an earlier prompt's request must not cancel the current prompt.
            Ok(_) if prompt.is_withdrawn() => {}
            Ok(_) => self.cancel(),
            Err(error) => {
                prompt.answer(ApprovalDecision::Deny(format!("the editor could not ask: {}", error.message)))
            }
        }
        Ok(())
    }

    fn finish_turn(
        &self,
        ended: Result<Box<Summary>, Error>,
        editor: &EditorConnection,
    ) -> AcpResult<acp::PromptResponse> {
        use acp::StopReason::{Cancelled, EndTurn, MaxTokens, MaxTurnRequests};
        // After a cancellation the protocol requires the stop reason `Cancelled`, however the run ended.
        if self.state().task.take().is_none() {
            return Ok(acp::PromptResponse::new(Cancelled));
        }
        let summary = ended.map_err(protocol_error)?;
        let why = format!("{}: {}", summary.status, summary.reason.as_deref().unwrap_or("its process died"));
        let reason = match summary.ending.map(|ending| (ending.status, ending.limit)) {
            Some((Status::Complete, _)) => return Ok(acp::PromptResponse::new(EndTurn)),
            None | Some((Status::Failed, _)) => return Err(protocol_error(Error::Failed(why))),
            Some((Status::Cancelled, _)) => Cancelled,
            Some((_, Some(Limit::Tokens | Limit::Cost))) => MaxTokens,
            Some((_, Some(_))) => MaxTurnRequests,
            Some(_) => EndTurn,
        };
        let question = summary
            .questions
            .first()
            .map(|inquiry| format!("\n\nAnswer with {}", crate::render::summary::answer_syntax(inquiry)));
        self.send(super::updates::notice(&(why.clone() + &question.unwrap_or_default())), editor)?;
        Ok(acp::PromptResponse::new(reason).meta(super::updates::bogie_meta("unfinished", why)))
    }

    pub fn cancel(&self) {
        if let Some(task) = self.state().task.take() {
            task.interrupt();
        }
    }

    /// Cancels the run if this process has it, and ends the processes that the session keeps between prompts.
    pub async fn close(&self) {
        let conversation = {
            let mut state = self.state();
            state.task = None;
            state.conversation.clone()
        };
        drop(self.busy.lock().await);
        conversation.close().await;
    }
}

/// Joins a prompt's blocks into one message and its pictures. The contents of embedded files come after the text.
fn read_prompt(blocks: &[acp::ContentBlock]) -> AcpResult<(String, Vec<Attachment>)> {
    let mut pictures = Vec::new();
    let mut words = String::new();
    let mut files = String::new();
    let name = |uri: &str| {
        let path = url::Url::parse(uri)
            .ok()
            .filter(|url| url.fragment().is_none())
            .and_then(|url| url.to_file_path().ok());
        path.map_or(uri.into(), |path| path.display().to_string())
    };
    for block in blocks {
        match block {
            acp::ContentBlock::Text(text) => words += &text.text,
            acp::ContentBlock::ResourceLink(link) => words += &format!(" @{} ", name(&link.uri)),
            acp::ContentBlock::Resource(acp::EmbeddedResource {
                resource: acp::EmbeddedResourceResource::TextResourceContents(file),
                ..
            }) => {
                words += &format!(" @{} ", name(&file.uri));
                files += &format!("\n\n<file name={:?}>\n{}\n</file>", name(&file.uri), file.text);
            }
            acp::ContentBlock::Image(image) => {
                let name = image.uri.as_deref().map_or("from the editor".into(), name);
                pictures.push(Attachment::decode(&name, &image.data).map_err(protocol_error)?);
            }
            acp::ContentBlock::Resource(acp::EmbeddedResource {
                resource: acp::EmbeddedResourceResource::BlobResourceContents(file),
                ..
            }) => pictures.push(Attachment::decode(&name(&file.uri), &file.blob).map_err(protocol_error)?),
            _ => return Err(refused("a prompt can hold text, files of text and pictures, but no sound")),
        }
    }
    match words.trim() {
        "" if pictures.is_empty() => Err(refused("the prompt is empty")),
        "" => Ok(("Look at this picture.".into(), pictures)),
        words => Ok((words.to_owned() + &files, pictures)),
    }
}
