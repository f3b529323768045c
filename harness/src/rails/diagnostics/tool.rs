//! The `lsp` tool: definitions, references, hover and symbols.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Effect, Output, Tool, ToolError, ToolSpec, async_trait};
use futures_util::FutureExt;
use lsp_types::Position;
use lsp_types::request::{GotoDefinition, HoverRequest, References, Request, WorkspaceSymbolRequest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::answers;
use super::edits::{self, FILE_BYTES};
use super::lsp::{Document, Outcome, Server, Supply};
use crate::rails::arguments;
use crate::rails::search::{Kind, Search};

const TIME: Duration = Duration::from_secs(60);
const MOST_OPENED: usize = 20;

pub(super) struct Lookup(pub Vec<Arc<Supply>>);

#[derive(Deserialize)]
struct Query {
    action: Action,
    path: String,
    symbol: Option<String>,
    line: Option<usize>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Action {
    Definition,
    References,
    Hover,
    Symbols,
}

#[async_trait]
impl Tool for Lookup {
    fn spec(&self) -> ToolSpec {
        let description = "Ask a language server for the definition, references or hover (type and docs) of `symbol` \
            where it first occurs in `path`, or on `line` there. `symbols` outlines `path`, or with `symbol` \
            searches the files of its language for that name.";
        let properties = json!({
            "action": {"type": "string", "enum": ["definition", "references", "hover", "symbols"]},
            "path": {"type": "string"},
            "symbol": {"type": "string"},
            "line": {"type": "integer"},
        });
        ToolSpec::new("lsp", description, properties, &["action", "path"])
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    fn on_demand(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let query: Query = arguments::parse(&self.spec(), arguments)?;
        let supply = self.0.iter().find(|supply| supply.language.covers(query.path.as_ref()));
        let supply =
            supply.ok_or_else(|| format!("no language server is known for {}; use grep", query.path))?;
        let site = &supply.site;
        let bytes =
            site.read(&query.path, FILE_BYTES as u64).await.map_err(site.cannot("read", &query.path))?;
        let path = site.workspace().join(&query.path).canonicalize()?;
        let mut documents =
            vec![(path.strip_prefix(site.workspace()).unwrap_or(&path).into(), edits::decode(&bytes))];
        let position = match query.action {
            Action::Symbols => Position::default(),
            _ => query.position(&documents[0].1)?,
        };
        if let Some(symbol) = query.symbol.as_ref().filter(|_| query.action != Action::Hover) {
            for path in mentions(supply, symbol).await {
                if path != documents[0].0 {
                    documents.extend(edits::read(site, &path).await.map(|text| (path, text)));
                }
            }
        }
        let asked = supply.with(|server| query.ask(server, supply, &documents, position).boxed());
        let answer = tokio::time::timeout(TIME, asked)
            .await
            .map_err(|_| "the server is still working; try again later")?;
        let answer = answer.map_err(|cause| format!("{}; use grep", super::plain(&site.secrets, &cause)))?;
        let text = match query.action {
            Action::Hover => answers::hover(&answer["contents"]),
            Action::Symbols => answers::symbols(site, &answer),
            Action::Definition | Action::References => answers::places(site, &answer).await,
        };
        Ok(Output::text(if text.is_empty() { "Nothing found.".into() } else { text }))
    }
}

impl Query {
    /// Models count columns badly, so they name the symbol instead. In `a.b`, that is `b`.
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
        supply: &Supply,
        documents: &[Document],
        position: Position,
    ) -> Outcome<Value> {
        async fn send<R: Request>(server: &Server, params: Value) -> Outcome<Value> {
            server.ask::<R>(serde_json::from_value(params).map_err(|error| error.to_string())?).await
        }
        let (mut session, path) = (server.session().await?, &documents[0].0);
        session.show(&supply.language, documents).await?;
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

/// Some files that hold `symbol`. A server that keeps no index knows only those that are open.
async fn mentions(supply: &Supply, symbol: &str) -> Vec<PathBuf> {
    let name = last_name(symbol).replace(|c: char| !c.is_alphanumeric() && c != '_', ".");
    let glob = format!("*.{{{}}}", supply.language.extensions.join(","));
    let search = Search(supply.site.clone(), Kind::Grep);
    let found = search.run(json!({"pattern": format!(r"\b{name}\b"), "glob": glob})).await;
    let lines = found.iter().flat_map(|found| found.text.lines());
    let paths: BTreeSet<_> = lines.filter_map(|line| Some(Path::new(line.split_once(':')?.0))).collect();
    paths.into_iter().take(MOST_OPENED).map(Into::into).collect()
}
