//! One check: a server reports on the same files twice, before the edits and after them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{RailResult, SnapshotChange, Snapshots};
use futures_util::FutureExt;
use lsp_types::FileChangeType;
use parking_lot::Mutex;

use super::dependants::WordIndex;
use super::edits::{self, Edit};
use super::pairing::ProblemSet;
use crate::clients::lsp::languages::module_of;
use crate::clients::lsp::launcher::{blind_spot, is_sure};
use crate::clients::lsp::{Document, LanguageServers, LspResult, Server, Session};

pub(super) struct Check {
    pub snapshots: Arc<dyn Snapshots>,
    pub max_dependants: usize,
    pub servers: Arc<LanguageServers>,
    pub index: Arc<Mutex<WordIndex>>,
    pub edits: Vec<Edit>,
    /// Files with problems that the agent knows of.
    pub watched: Vec<PathBuf>,
    /// The checkpoints before and after the edits.
    pub trees: [String; 2],
}

pub(super) struct Findings {
    pub before: ProblemSet,
    pub after: ProblemSet,
    pub server_name: String,
    /// What the server says that it cannot see, such as a library.
    pub blind_spot: Option<String>,
}

impl Check {
    pub async fn run(self) -> LspResult<Findings> {
        let check = Arc::new(self);
        check.servers.with(|server| check.clone().run_on(server).boxed()).await
    }

    async fn run_on(self: Arc<Self>, server: Arc<Server>) -> LspResult<Findings> {
        let [old, new] = self.clone().documents().await?;
        let mut session = server.session().await?;
        let check = self.clone();
        let since = session.open.tree.clone();
        let changes = self.read_snapshots(move |snapshots| {
            snapshots.changes(Some(since.as_ref().unwrap_or(&check.trees[0])), &check.trees[1])
        });
        let (edited, others): (Vec<_>, Vec<_>) = changes
            .await?
            .into_iter()
            .map(file_event)
            .partition(|(path, _)| self.edits.iter().any(|edit| edit.path == *path));

        if session.open.tree.is_some()
            && others.iter().any(|(path, _)| self.servers.language.is_manifest(path))
        {
            server.retire();
            return Err("its view of the project is out of date".into());
        }
        let unseen_libraries = server.complaint().as_deref().and_then(blind_spot).map(String::from);
        session.announce(others.iter());
        let mut before = self.collect_problems(&mut session, &old, unseen_libraries.is_some()).await?;
        session.announce(edited.iter());
        session.open.tree = Some(self.trees[1].clone());
        let mut after = self.collect_problems(&mut session, &new, unseen_libraries.is_some()).await?;

        // A file that the server refused either time has no baseline, so none of its problems can be called
        // new.
        after.refused.append(&mut before.refused);
        after.problems.retain(|problem| !after.refused.contains_key(&problem.path));
        if let Some(cause) = after.refused.values().next().filter(|_| after.refused.len() >= new.len()) {
            return Err(cause.clone());
        }
        // Servers look for a module on disk, so the baseline already has errors about one that the agent
        // removed. Those are dropped from the baseline, so that they count as new.
        for edit in self.edits.iter().filter(|edit| edit.after.is_none()) {
            let names_it = |text: &str| {
                let module = module_of(&edit.path);
                text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c))
                    .any(|word| Some(word) == module)
            };
            before.problems.retain(|problem| problem.path == edit.path || !names_it(&problem.message));
        }
        Ok(Findings {
            before,
            after,
            server_name: server.launcher.name().into(),
            blind_spot: unseen_libraries,
        })
    }

    /// The files to check, with their old texts and with their new ones.
    async fn documents(self: Arc<Self>) -> LspResult<[Vec<Document>; 2]> {
        let check = self.clone();
        let dependants = self.read_snapshots(move |snapshots| {
            let mut index = check.index.lock();
            index.update(snapshots, &check.servers.language, &check.trees[1])?;
            Ok(index.dependants(&check.edits, check.max_dependants))
        });
        let mut others =
            BTreeSet::from_iter(dependants.await?.into_iter().chain(self.watched.iter().cloned()));
        let environment = &*self.servers.environment;
        let mut old = Vec::new();
        let mut new = Vec::new();
        for Edit { path, before, after } in &self.edits {
            others.remove(path);
            if after.is_none() || edits::read(environment, path).await.is_some() {
                old.extend(before.clone().map(|text| (path.clone(), text)));
                new.extend(after.clone().map(|text| (path.clone(), text)));
            }
        }
        for path in others {
            if let Some(text) = edits::read(environment, &path).await {
                old.push((path.clone(), text.clone()));
                new.push((path, text));
            }
        }
        Ok([old, new])
    }

    async fn collect_problems(
        &self,
        session: &mut Session<'_>,
        documents: &[Document],
        only_sure: bool,
    ) -> LspResult<ProblemSet> {
        session.show(&self.servers.language, documents).await?;
        session.settle().await?;
        let mut problems = ProblemSet::default();
        for (path, text) in documents {
            match session.diagnostics(path).await {
                Ok(mut diagnostics) => {
                    diagnostics.retain(|diagnostic| !only_sure || is_sure(diagnostic));
                    super::frameworks::remove_false_errors(path, text, &mut diagnostics);
                    problems.add(path, text, diagnostics);
                }
                Err(cause) if session.server.has_ended() => return Err(cause),
                Err(cause) => {
                    problems.refused.insert(path.clone(), cause);
                }
            }
        }
        Ok(problems)
    }

    async fn read_snapshots<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Snapshots) -> RailResult<T> + Send + 'static,
    ) -> LspResult<T> {
        let snapshots = self.snapshots.clone();
        let done = tokio::task::spawn_blocking(move || work(&*snapshots)).await;
        done.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}

fn file_event(change: SnapshotChange) -> (PathBuf, FileChangeType) {
    let kind = match (change.from, change.to) {
        (None, _) => FileChangeType::CREATED,
        (_, None) => FileChangeType::DELETED,
        _ => FileChangeType::CHANGED,
    };
    (change.path, kind)
}
