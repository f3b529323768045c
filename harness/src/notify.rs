//! Tells the user of a question, a long wait and the ending, as `[notify]` says. A failure is only a warning.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Event, FlowEvent, ItemStatus, Record, State, Status, clip};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::config::NotifySettings;
use crate::error::LogFailure;
use crate::history::{REPORT, Summary};
use crate::journal::{Journal, Observer};
use crate::providers::http::{client_for, root};
use crate::runtime::{AgentConfig, RunHeader};
use crate::unconfined::{Unconfined, output_of};

const LONG_WAIT: Duration = Duration::from_secs(300);
const TIME_LIMIT: Duration = Duration::from_secs(30);
const POST_TRIES: u64 = 3;
const TEXT_BYTES: usize = 3000;
const REPORT_BYTES: usize = 64 << 10;
const BRANCHES_NAMED: usize = 10;

/// Something to tell while the run goes on: the `event` of its JSON, and what has happened in words.
type News = (&'static str, String);

/// Where notifications go.
struct Destination {
    settings: NotifySettings,
    programs: Unconfined,
    /// The folder of the user's configuration, where the command starts.
    folder: PathBuf,
    ca_file: Option<PathBuf>,
}

/// The news of a run that has not begun to work.
pub(crate) struct Notifier {
    destination: Destination,
    news: mpsc::UnboundedReceiver<News>,
}

/// Sends a run's news one after another, while the run goes on.
pub(crate) struct Notifying {
    ending: tokio::sync::oneshot::Sender<Summary>,
    task: tokio::task::JoinHandle<()>,
}

/// What has been told already.
struct Told {
    long_wait: Duration,
    /// When the present wait began, and whether it has been told.
    wait: Option<(u64, bool)>,
    /// Why each item was last parked.
    parked: HashMap<String, Option<String>>,
}

impl Told {
    fn news(&mut self, record: &Record) -> Option<News> {
        match &record.event {
            Event::Unpaused => self.wait = None,
            Event::Paused(pause) => {
                let (began, is_told) = self.wait.get_or_insert((record.at, false));
                if Duration::from_millis(pause.until.saturating_sub(*began)) >= self.long_wait && !*is_told {
                    *is_told = true;
                    let until = humantime::format_rfc3339_seconds(Record::time(pause.until));
                    return Some(("wait", format!("waits for its provider until {until}: {}", pause.reason)));
                }
            }
            Event::Flow(FlowEvent::Item { item }) if item.status == ItemStatus::Running => {
                _ = self.parked.remove(&item.key)
            }
            Event::Flow(FlowEvent::Item { item }) if item.status == ItemStatus::Parked => {
                let is_new =
                    self.parked.insert(item.key.clone(), item.reason.clone()).as_ref() != Some(&item.reason);
                let reason = item.reason.as_deref().unwrap_or_default();
                return is_new.then(|| ("question", format!("has parked \"{}\": {reason}", item.title)));
            }
            _ => {}
        }
        None
    }
}

impl Notifier {
    /// Wraps `observer` so that it also collects news. A chat or an editor has its user there, and gets no notifier.
    pub fn follow(config: &AgentConfig, before: &State, observer: Observer) -> (Option<Self>, Observer) {
        let settings = config.config.settings.notify.clone();
        let is_set = settings.command.iter().chain(&settings.url).any(|value| !value.is_empty());
        if !is_set || config.shared.session.approver.is_some() {
            return (None, observer);
        }
        let parked = before
            .items()
            .iter()
            .map(|recorded| &recorded.item)
            .filter(|item| item.status == ItemStatus::Parked);
        let told = Mutex::new(Told {
            long_wait: settings.long_wait.unwrap_or(LONG_WAIT),
            wait: None,
            parked: parked.map(|item| (item.key.clone(), item.reason.clone())).collect(),
        });
        let (sender, news) = mpsc::unbounded_channel();
        let (folder, ca_file) = (config.home.config.clone(), config.config.settings.ca_file.clone());
        let destination = Destination { settings, programs: config.unconfined(), folder, ca_file };
        let observer: Observer = Box::new(move |record, state| {
            if let Some(news) = told.lock().news(record) {
                sender.send(news).or_log("to queue a notification");
            }
            observer(record, state);
        });
        (Some(Self { destination, news }), observer)
    }

    /// Starts to send the news of the run whose files are in `folder`.
    pub fn start(self, header: RunHeader, journal: Arc<Journal>, folder: &Path) -> Notifying {
        let Self { destination, mut news } = self;
        let (ending, mut ended) = tokio::sync::oneshot::channel::<Summary>();
        let report = folder.join(REPORT);
        let task = tokio::spawn(async move {
            let mut has_failed = false;
            loop {
                let (event, what, summary) = tokio::select! {
                    biased;
                    // If the destination is down, the run's end does not wait for all that is queued.
                    Some((event, what)) = news.recv(), if !has_failed || ended.is_empty() => {
                        (event, what, Summary::new(&header, &journal.state(), true))
                    }
                    summary = &mut ended => {
                        let Ok(summary) = summary else { return };
                        let (event, what) = ending_news(&summary);
                        (event, what, summary)
                    }
                };
                let json = journal.redact(&message(event, &what, &summary, &report).to_string());
                let failures = destination.send(&json, &journal.redact(&text(&what, &summary))).await;
                has_failed = !failures.is_empty();
                for cause in failures {
                    let text = format!("a notification was not sent: {cause}");
                    journal.append(Event::Warning { text }).or_log("to record a warning");
                }
                if ended.is_terminated() {
                    return;
                }
            }
        });
        Notifying { ending, task }
    }
}

impl Notifying {
    /// Sends what is left, and then the ending.
    pub async fn finish(self, summary: &Summary) {
        if self.ending.send(summary.clone()).is_ok() {
            self.task.await.or_log("to send notifications");
        }
    }
}

fn ending_news(run: &Summary) -> News {
    let reason = run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    match run.ending.as_ref().map(|ending| ending.status) {
        Some(Status::Waiting) => ("question", format!("waits for your answer{reason}")),
        _ => ("ending", format!("has ended {}{reason}", run.status)),
    }
}

/// The branches with the run's finished work.
fn branches(run: &Summary) -> Vec<&str> {
    let complete = run.items.iter().filter(|each| each.item.status == ItemStatus::Complete);
    let all =
        run.branch.iter().chain(complete.flat_map(|each| &each.item.branch)).chain(&run.unmerged_branches);
    let mut branches = Vec::from_iter(all.map(String::as_str));
    branches.dedup();
    branches
}

fn text(what: &str, run: &Summary) -> String {
    let task = String::from_iter(run.task.lines().next().unwrap_or_default().chars().take(100));
    let mut text = format!(
        "Bogie's run {} ({task}) in {} {}\nSpent: {}",
        run.id,
        run.origin.display(),
        clip(what, TEXT_BYTES),
        run.usage
    );
    let branches = branches(run);
    if let Some(named) = branches.chunks(BRANCHES_NAMED).next() {
        text += &format!(
            "\nBranches: {}{}",
            named.join(", "),
            if named.len() < branches.len() { ", …" } else { "" }
        );
    }
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

fn message(event: &str, what: &str, run: &Summary, report: &Path) -> Value {
    // Slack takes these three for markup, such as a mention of everyone.
    let text = text(what, run).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({
        "event": event,
        "text": text,
        "id": run.id,
        "status": run.status,
        "reason": run.reason,
        "origin": run.origin,
        "usage": run.usage,
        "branches": branches(run),
        "report": clip(&run.report(), REPORT_BYTES),
        "report_file": run.ending.is_some().then_some(report),
    })
}

impl Destination {
    /// Returns why each way of sending failed that did.
    async fn send(&self, json: &str, text: &str) -> Vec<String> {
        let mut failures = Vec::new();
        if let Some(line) = self.settings.command.as_ref().filter(|line| !line.is_empty()) {
            let mut command = self.programs.command("/bin/sh", &self.folder);
            command.args(["-c", line]).env("BOGIE_TEXT", text);
            failures
                .extend(output_of("its command", &mut command, &format!("{json}\n"), TIME_LIMIT).await.err());
        }
        failures.extend(self.post(json).await.err());
        failures
    }

    async fn post(&self, json: &str) -> Result<(), String> {
        let Some(url) = self.settings.parsed_url().map_err(|error| error.to_string())? else { return Ok(()) };
        let client = client_for(&url, self.ca_file.as_deref()).map_err(|error| error.to_string())?;
        let client = client.timeout(TIME_LIMIT).build().map_err(|error| root(&error))?;
        let mut cause = String::new();
        for tries in 0..POST_TRIES {
            tokio::time::sleep(Duration::from_secs(tries)).await;
            let request =
                client.post(url.clone()).header("content-type", "application/json").body(json.to_owned());
            let (why, may_pass) = match request.send().await {
                Ok(response) if response.status().is_success() => return Ok(()),
                Ok(response) => {
                    let status = response.status();
                    (
                        format!("its `url` answered {status}"),
                        status.is_server_error() || status.as_u16() == 429,
                    )
                }
                Err(error) => {
                    let may_pass = !error.is_timeout();
                    (format!("its `url` cannot be reached: {}", root(&error.without_url())), may_pass)
                }
            };
            cause = why;
            if !may_pass {
                break;
            }
        }
        Err(cause)
    }
}
