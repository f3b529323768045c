//! One session: its prompts, its questions to the editor, and how each turn ends.

use std::sync::Arc;

use agent_client_protocol::v1::schema as acp;
use bogie_harness::{EffectiveConfig, Error, Summary};
use bogie_rail::{Event, Limit, Status};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::mpsc;

use super::updates::UpdateTranslator;
use super::{AcpResult, EditorConnection, protocol_error, refused};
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

    /// Starts a task for the prompt, and returns a future that forwards its updates until it ends.
    pub fn prompt(
        self: Arc<Self>,
        blocks: &[acp::ContentBlock],
        editor: EditorConnection,
    ) -> AcpResult<impl Future<Output = AcpResult<acp::PromptResponse>> + use<>> {
        let busy = self.expect_idle()?;
        let text = prompt_text(blocks)?;
        self.replay(&editor)?;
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
            state.task = Some(state.conversation.spawn_task(
                &tokio::runtime::Handle::current(),
                Task::Message(text),
                sink,
            ));
        }
        Ok(async move {
            loop {
                match updates.recv().await {
                    Some(TaskUpdate::Event(event)) => self.show(&event, &editor)?,
                    Some(TaskUpdate::Approval(prompt)) => {
                        editor.spawn(self.clone().request_permission(*prompt, editor.clone()))?
                    }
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
        })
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

/// Joins a prompt's blocks into one message. The contents of embedded files come after the text.
fn prompt_text(blocks: &[acp::ContentBlock]) -> AcpResult<String> {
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
            _ => {
                return Err(refused(
                    "a prompt can hold text and files of text, but no image, sound or other bytes",
                ));
            }
        }
    }
    match words.trim() {
        "" => Err(refused("the prompt is empty")),
        words => Ok(words.to_owned() + &files),
    }
}
