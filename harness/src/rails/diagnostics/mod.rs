//! Tells the model what its last changes broke or fixed, as language servers see it.
//!
//! ```text
//! checkpoints -> edits + dependants -> check (old texts, then new) -> pairing -> problem log -> report
//! ```
//!
//! Each language has a `LanguageChecker`, which takes the language's files through those steps.

mod answers;
mod check;
mod checker;
mod dependants;
mod edits;
mod frameworks;
mod pairing;
mod problem_log;
mod report;
mod tool;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{
    Advice, AgentKind, Capability, Environment, Rail, RailContext, RailFactory, RailInfo, RailResult,
    Snapshots, Tool, View, async_trait,
};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::clients::lsp::LanguageServers;
use crate::clients::lsp::languages::Language;
use crate::config::diagnostics::DiagnosticsSettings;
use checker::{CheckProgress, LanguageChecker};
use problem_log::ProblemLog;
use report::{DiagnosticsReport, one_line};

const NAME: &str = "diagnostics";

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The most new problems in one file that a note shows.
    #[schemars(range(min = 1))]
    problems_per_file: usize,
    /// The most new problems that one note shows in all.
    #[schemars(range(min = 1))]
    problems_per_turn: usize,
    /// The most changed files of one language that are checked after a turn.
    #[schemars(range(min = 1))]
    edited_files: usize,
    /// The most unchanged files that are checked too, because a change may have broken them.
    dependants: usize,
    /// The most places or symbols in an answer of the `lsp` tool.
    #[schemars(range(min = 1))]
    lsp_results: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            problems_per_file: 10,
            problems_per_turn: 30,
            edited_files: 50,
            dependants: 12,
            lsp_results: 100,
        }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Tells the model what its changes broke or fixed, as language servers see it.")
        .usual()
        .provides(Capability::Diagnostics)
        .tool(tool::NAME, tool::DESCRIPTION)
        .factory(Diagnostics::new)
}

/// What the model has been told of each language that has been checked.
type Memo = BTreeMap<String, ProblemLog>;

struct Diagnostics {
    options: Options,
    /// The longest that a turn waits for servers.
    wait: Duration,
    environment: Arc<dyn Environment>,
    snapshots: Arc<dyn Snapshots>,
    languages: Arc<LanguageTools>,
}

/// One agent's servers and checkers, for each language.
struct LanguageTools {
    servers: Vec<Arc<LanguageServers>>,
    checkers: Arc<Mutex<Vec<LanguageChecker>>>,
}

impl Diagnostics {
    fn new(options: Options, context: &RailContext) -> RailResult<Self> {
        let settings: DiagnosticsSettings = context.agent.setting("diagnostics")?;
        let new_languages = || {
            let servers_of = |language| Arc::new(LanguageServers::new(context.environment.clone(), language));
            let servers: Vec<_> = Language::all(&settings).into_iter().map(servers_of).collect();
            let checkers = servers.iter().cloned().map(LanguageChecker::new).collect();
            LanguageTools { servers, checkers: Arc::new(Mutex::new(checkers)) }
        };
        // A chat keeps its servers running from one message to the next.
        let languages = match context.agent.kind {
            AgentKind::Main => context.session_state.get_or_init(new_languages),
            _ => Arc::new(new_languages()),
        };
        Ok(Self {
            options,
            wait: settings.wait(),
            environment: context.environment.clone(),
            snapshots: context.snapshots.clone(),
            languages,
        })
    }

    /// Starts a check for each language whose files have changed.
    async fn start_checks(&self, agent: &View<'_>, memo: &Memo) -> RailResult<()> {
        let mut checkers = self.languages.checkers.clone().lock_owned().await;
        if !checkers.iter().any(|checker| checker.is_behind(agent.state.checkpoints())) {
            return Ok(());
        }
        let options = self.options;
        let snapshots = self.snapshots.clone();
        let state = agent.state.clone();
        let memo = memo.clone();
        let started = tokio::task::spawn_blocking(move || {
            let blank = ProblemLog::default();
            checkers.iter_mut().try_for_each(|checker| {
                let log = memo.get(&checker.servers.language.name).unwrap_or(&blank);
                checker.catch_up(&snapshots, state.checkpoints(), log, options)
            })
        });
        started.await?
    }
}

/// Adds one language's progress to the turn's report. Returns what is wrong with its server, if anything is.
fn add_to_report(
    language: &str,
    progress: CheckProgress,
    log: &mut ProblemLog,
    report: &mut DiagnosticsReport,
) -> Option<String> {
    match progress {
        CheckProgress::Nothing => None,
        CheckProgress::Late => {
            report.gaps.push(format!("Unknown for your {language} changes: the server is still working."));
            None
        }
        CheckProgress::Failed(cause) => {
            if !log.warned && !log.watched().is_empty() {
                report.gaps.push(format!("Unknown for {language} files: their server has failed."));
            }
            Some(format!("no {language} diagnostics from {cause}"))
        }
        CheckProgress::Done(findings, skipped) => {
            let changes = log.compare(&findings.before, &findings.after);
            report.problems.extend(changes.problems.into_iter().map(|problem| (language.into(), problem)));
            report.fixed.extend(changes.fixed);
            if skipped > 0 {
                report.gaps.push(format!("Unknown for {skipped} more changed {language} files."));
            }
            let server = findings.server_name;
            findings
                .blind_spot
                .map(|lacks| format!("{language} diagnostics are limited; {server} says: {lacks}"))
        }
    }
}

#[async_trait]
impl Rail for Diagnostics {
    fn name(&self) -> &str {
        NAME
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(tool::LspTool {
            languages: self.languages.servers.clone(),
            max_results: self.options.lsp_results,
        })]
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let remembered = agent.memo::<Memo>().unwrap_or_default();
        let started = self.start_checks(agent, &remembered).await;
        let mut checkers = self.languages.checkers.lock().await;
        if let Err(error) = started {
            checkers.clear();
            return Ok(Advice::none()
                .warn(format!("diagnostics are off, because a checkpoint cannot be read: {error}")));
        }

        let progress = join_all(checkers.iter_mut().map(|checker| checker.progress(self.wait))).await;
        let mut memo = remembered.clone();
        let mut report = DiagnosticsReport::default();
        let mut advice = Advice::none();
        for (checker, progress) in checkers.iter().zip(progress) {
            if matches!(progress, CheckProgress::Nothing) {
                continue;
            }
            let language = &checker.servers.language.name;
            let log = memo.entry(language.clone()).or_default();
            log.checked = checker.settled();
            if let Some(warning) = add_to_report(language, progress, log, &mut report)
                && !log.warned
            {
                log.warned = true;
                advice = advice.warn(one_line(&*self.environment, &warning));
            }
        }
        let note = report.write(&*self.environment, self.options, |language, problem, shown| {
            memo.entry(language.into()).or_default().enter(problem, shown);
        });
        if let Some(note) = note {
            advice = advice.note(note);
        }
        Ok(if memo == remembered { advice } else { advice.remember(serde_json::to_value(memo)?) })
    }
}
