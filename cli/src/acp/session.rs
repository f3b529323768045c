//! One session: its prompts, its questions to the editor, and how each turn ends.

use std::sync::Arc;

use agent_client_protocol::v1::schema as acp;
use bogie_harness::{Error, Outlook, Summary};
use bogie_rail::{Event, Limit, Status};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::mpsc;

use super::updates::Updates;
use super::{Answer, Editor, refused, told};
use crate::conversation::{Ask, Conversation, Mode, Ruling, Task, Update, Work};

pub struct Session {
    id: acp::SessionId,
    inner: Mutex<Inner>,
    /// Held until the task that is under way has ended.
    busy: Arc<tokio::sync::Mutex<()>>,
}

struct Inner {
    conversation: Conversation,
    outlook: Outlook,
    updates: Updates,
    work: Option<Work>,
}

impl Session {
    pub fn new(conversation: Conversation, outlook: Outlook) -> Self {
        let (id, updates) = (conversation.id().to_owned().into(), Updates::default());
        Self {
            id,
            inner: Mutex::new(Inner { conversation, outlook, updates, work: None }),
            busy: Arc::default(),
        }
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock()
    }

    pub fn expect_idle(&self) -> Answer<tokio::sync::OwnedMutexGuard<()>> {
        self.busy
            .clone()
            .try_lock_owned()
            .map_err(|_| refused("the agent is working; wait, or cancel it first"))
    }

    pub fn modes(&self) -> acp::SessionModeState {
        let modes =
            Mode::ALL.map(|mode| acp::SessionMode::new(mode.name(), mode.name()).description(mode.meaning()));
        acp::SessionModeState::new(Mode::of(&self.inner().outlook).name(), modes.into())
    }

    /// A gate cannot change under a running agent, and the editor must not show a mode that does not hold.
    pub fn set_mode(&self, name: &str) -> Answer<acp::SetSessionModeResponse> {
        let (_idle, mode) = (self.expect_idle()?, Mode::named(name).map_err(told)?);
        let Inner { conversation, outlook, .. } = &mut *self.inner();
        *outlook = conversation.change(|conversation| conversation.set_mode(mode, outlook)).map_err(told)?;
        Ok(acp::SetSessionModeResponse::new())
    }

    pub fn replay(&self, editor: &Editor) -> Answer<()> {
        let news = self.inner().conversation.news().map_err(told)?;
        news.iter().try_for_each(|event| self.show(event, editor))
    }

    fn show(&self, event: &Event, editor: &Editor) -> Answer<()> {
        let Inner { conversation, outlook, updates, .. } = &mut *self.inner();
        updates.of(event, conversation, outlook).into_iter().try_for_each(|update| self.send(update, editor))
    }

    fn send(&self, update: acp::SessionUpdate, editor: &Editor) -> Answer<()> {
        editor.send_notification(acp::SessionNotification::new(self.id.clone(), update))
    }

    /// Starts the work, and gives what sees it to its end.
    pub fn prompt(
        self: Arc<Self>,
        blocks: &[acp::ContentBlock],
        editor: Editor,
    ) -> Answer<impl Future<Output = Answer<acp::PromptResponse>> + use<>> {
        let (busy, text) = (self.expect_idle()?, message(blocks)?);
        self.replay(&editor)?;
        let (sender, mut updates) = mpsc::unbounded_channel();
        let busy = Mutex::new(Some(busy));
        let sink = Arc::new(move |update| {
            if matches!(update, Update::Ended(..)) {
                busy.lock().take();
            }
            let _the_editor_is_gone = sender.send(update);
        });
        {
            let inner = &mut *self.inner();
            inner.updates.expect(&text);
            inner.work =
                Some(inner.conversation.work(&tokio::runtime::Handle::current(), Task::Say(text), sink));
        }
        Ok(async move {
            loop {
                match updates.recv().await {
                    Some(Update::Event(event)) => self.show(&event, &editor)?,
                    Some(Update::Ask(ask)) => editor.spawn(self.clone().put(*ask, editor.clone()))?,
                    Some(Update::Ended(ended, late)) => {
                        for text in late {
                            self.send(
                                super::updates::remark(&format!("The run ended before it got: {text}")),
                                &editor,
                            )?;
                        }
                        return self.end(ended, &editor);
                    }
                    None => return Err(told(Error::Failed("the run ended without a word".into()))),
                }
            }
        })
    }

    async fn put(self: Arc<Self>, ask: Ask, editor: Editor) -> Answer<()> {
        use acp::PermissionOptionKind::{AllowAlways, AllowOnce, RejectOnce};
        let options = vec![
            acp::PermissionOption::new("once", "Allow once", AllowOnce),
            acp::PermissionOption::new("always", format!("Always allow {}", ask.kind()), AllowAlways),
            acp::PermissionOption::new("deny", "Deny", RejectOnce),
        ];
        let call = super::updates::petition(&ask.petition, &self.inner().outlook.workspace);
        let reply = editor.send_request(acp::RequestPermissionRequest::new(self.id.clone(), call, options));
        match reply.block_task().await.map(|reply| reply.outcome) {
            Ok(acp::RequestPermissionOutcome::Selected(choice)) => ask.settle(match &*choice.option_id.0 {
                "once" => Ruling::Once,
                "always" => Ruling::Always,
                _ => Ruling::Deny(String::new()),
            }),
            // The answer to a question of an earlier prompt must not cancel this one.
            Ok(_) if ask.is_withdrawn() => {}
            Ok(_) => self.cancel(),
            Err(error) => ask.settle(Ruling::Deny(format!("the editor could not ask: {}", error.message))),
        }
        Ok(())
    }

    fn end(&self, ended: Result<Box<Summary>, Error>, editor: &Editor) -> Answer<acp::PromptResponse> {
        use acp::StopReason::{Cancelled, EndTurn, MaxTokens, MaxTurnRequests};
        // The protocol wants this reason after a cancellation, whatever else became of the run.
        if self.inner().work.take().is_none() {
            return Ok(acp::PromptResponse::new(Cancelled));
        }
        let summary = ended.map_err(told)?;
        let why = format!("{}: {}", summary.status, summary.reason.as_deref().unwrap_or("its process died"));
        let reason = match summary.ending.map(|ending| (ending.status, ending.limit)) {
            Some((Status::Complete, _)) => return Ok(acp::PromptResponse::new(EndTurn)),
            None | Some((Status::Failed, _)) => return Err(told(Error::Failed(why))),
            Some((Status::Cancelled, _)) => Cancelled,
            Some((_, Some(Limit::Tokens | Limit::Cost))) => MaxTokens,
            Some((_, Some(_))) => MaxTurnRequests,
            Some(_) => EndTurn,
        };
        let question = summary
            .questions
            .first()
            .map(|inquiry| format!("\n\nAnswer with {}", crate::render::summary::answers(inquiry)));
        self.send(super::updates::remark(&(why.clone() + &question.unwrap_or_default())), editor)?;
        Ok(acp::PromptResponse::new(reason).meta(super::updates::own("unfinished", why)))
    }

    pub fn cancel(&self) {
        self.inner().work.take().into_iter().for_each(Work::interrupt);
    }

    /// Cancels a run of this process's, and ends what the session has kept.
    pub async fn close(&self) {
        let conversation = {
            let mut inner = self.inner();
            inner.work = None;
            inner.conversation.clone()
        };
        drop(self.busy.lock().await);
        conversation.close().await;
    }
}

/// A prompt as one message. Files that the editor sent whole come after the words.
fn message(blocks: &[acp::ContentBlock]) -> Answer<String> {
    let (mut words, mut files) = (String::new(), String::new());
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
