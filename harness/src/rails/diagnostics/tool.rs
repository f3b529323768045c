//! The `lsp` tool: definitions, references, hover and symbols.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Effect, Output, Tool, ToolError, ToolSpec, async_trait};
use futures_util::FutureExt;
use lsp_types::Position;
use lsp_types::request::{GotoDefinition, HoverRequest, References, Request, WorkspaceSymbolRequest};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::answers;
use super::edits::{self, FILE_BYTES};
use crate::clients::lsp::{Document, LanguageServers, LspResult, Server};
use crate::clients::search::{self, Query};
use crate::error::LogFailure;

pub(super) const NAME: &str = "lsp";
pub(super) const DESCRIPTION: &str = "Ask a language server for the definition, references or hover (type and docs) of \
    `symbol` where it first occurs in `path`, or on `line` there. `symbols` outlines `path`, or with `symbol` searches \
    the files of its language for that name.";

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_OPENED_FILES: usize = 20;

pub(super) struct LspTool {
    pub languages: Vec<Arc<LanguageServers>>,
    pub max_results: usize,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    action: Action,
    path: String,
    symbol: Option<String>,
    line: Option<usize>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Action {
    Definition,
    References,
    Hover,
    Symbols,
}

#[async_trait]
impl Tool for LspTool {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Arguments>(NAME, DESCRIPTION)
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    fn on_demand(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let query: Arguments = self.spec().parse(arguments)?;
        let servers = self.languages.iter().find(|servers| servers.language.covers(query.path.as_ref()));
        let servers =
            servers.ok_or_else(|| format!("no language server is known for {}; use grep", query.path))?;
        let environment = &*servers.environment;
        let bytes = environment
            .read(query.path.as_ref(), FILE_BYTES as u64)
            .await
            .map_err(|error| environment.file_error("read", &query.path, error))?;
        let path = environment.real_path(&environment.workspace().join(&query.path))?;
        let mut documents =
            vec![(path.strip_prefix(environment.workspace()).unwrap_or(&path).into(), edits::decode(&bytes))];
        let position = match query.action {
            Action::Symbols => Position::default(),
            _ => query.position(&documents[0].1)?,
        };
        if let Some(symbol) = query.symbol.as_ref().filter(|_| query.action != Action::Hover) {
            for path in mentions(servers, symbol).await {
                if path != documents[0].0 {
                    documents.extend(edits::read(environment, &path).await.map(|text| (path, text)));
                }
            }
        }
        let asked = servers.with(|server| query.ask(server, servers, &documents, position).boxed());
        let answer = tokio::time::timeout(TIMEOUT, asked)
            .await
            .map_err(|_| "the server is still working; try again later")?;
        let answer = answer.map_err(|cause| format!("{}; use grep", super::one_line(environment, &cause)))?;
        let text = match query.action {
            Action::Hover => answers::hover(&answer["contents"]),
            Action::Symbols => answers::symbols(environment, &answer, self.max_results),
            Action::Definition | Action::References => {
                answers::places(environment, &answer, self.max_results).await
            }
        };
        Ok(Output::text(if text.is_empty() { "Nothing found.".into() } else { text }))
    }
}

impl Arguments {
    /// The position of `symbol` in `text`. Models count columns badly, so they name the symbol instead. For
    /// `a.b`, this is the position of `b`.
    fn position(&self, text: &str) -> Result<Position, ToolError> {
        let symbol =
            self.symbol.as_deref().filter(|symbol| !symbol.is_empty()).ok_or("this action needs `symbol`")?;
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let qualifier = symbol.len() - last_name(symbol).len();
        let lines =
            text.lines().enumerate().filter(|(index, _)| self.line.is_none_or(|line| line == index + 1));
        for (index, line) in lines {
            let stands_alone = |at: &usize| {
                !line[..*at].ends_with(is_word) && !line[at + symbol.len()..].starts_with(is_word)
            };
            if let Some(at) = line.match_indices(symbol).map(|(at, _)| at).find(stands_alone) {
                return Ok(Position::new(index as u32, line[..at + qualifier].encode_utf16().count() as u32));
            }
        }
        let place = self.line.map(|line| format!("line {line} of ")).unwrap_or_default();
        Err(format!("`{symbol}` is not in {place}{}", self.path).into())
    }

    async fn ask(
        &self,
        server: Arc<Server>,
        servers: &LanguageServers,
        documents: &[Document],
        position: Position,
    ) -> LspResult<Value> {
        async fn send<R: Request>(server: &Server, params: Value) -> LspResult<Value> {
            server.ask::<R>(serde_json::from_value(params).map_err(|error| error.to_string())?).await
        }
        let mut session = server.session().await?;
        let (path, _) = &documents[0];
        session.show(&servers.language, documents).await?;
        session.settle().await?;
        let mut at = json!({"textDocument": session.identify(path)?, "position": position});
        match (self.action, &self.symbol) {
            (Action::Definition, _) => send::<GotoDefinition>(&server, at).await,
            (Action::Hover, _) => send::<HoverRequest>(&server, at).await,
            (Action::References, _) => {
                at["context"] = json!({"includeDeclaration": true});
                send::<References>(&server, at).await
            }
            (Action::Symbols, Some(name)) => {
                send::<WorkspaceSymbolRequest>(&server, json!({"query": name})).await
            }
            (Action::Symbols, None) => session.outline(path).await,
        }
    }
}

fn last_name(symbol: &str) -> &str {
    symbol.rsplit(['.', ':', '>']).next().unwrap_or(symbol)
}

/// Some files that mention `symbol`, to be opened: a server that keeps no index knows only the open files.
async fn mentions(servers: &LanguageServers, symbol: &str) -> Vec<PathBuf> {
    let name = last_name(symbol).replace(|c: char| !c.is_alphanumeric() && c != '_', ".");
    let glob = format!("*.{{{}}}", servers.language.extensions.join(","));
    let query = Query { regex: Some(format!(r"\b{name}\b")), glob: Some(glob), ..Query::default() };
    let found = search::search(&*servers.environment, &query, TIMEOUT).await.or_log("to search for a symbol");
    let lines = found.iter().flat_map(|found| found.lines());
    let paths: BTreeSet<_> = lines.filter_map(|line| Some(Path::new(line.split_once(':')?.0))).collect();
    paths.into_iter().take(MAX_OPENED_FILES).map(Into::into).collect()
}
