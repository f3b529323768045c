//! Makes a commit of the agent's changes, as `git` would, in a sandbox and in a git folder that the agent never saw.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bogie_rail::clip;

use super::git::{Git, SandboxedGit, fields, path_list};
use super::{PrivateWorkspace, Start};
use crate::error::{Error, Result};
use crate::secrets::WorkspaceSecrets;
use crate::workspace::store::{Change, Store};
use crate::workspace::undo::merge_text;

const SUBJECT_CHARACTERS: usize = 72;
/// Who commits if git does not know the user.
pub(super) const FALLBACK_NAME: &str = "Bogie";
pub(super) const FALLBACK_EMAIL: &str = "bogie@bogie.invalid";
const BODY_BYTES: usize = 4000;
/// Without their driver, git would commit a secret as plain text or a large file whole.
const ESSENTIAL_FILTERS: [&str; 3] = ["crypt", "sops", "lfs"];

/// A message whose subject is the start of `task`, and whose body is the rest of it and then `outcome`.
pub(crate) fn commit_message(task: &str, outcome: &str) -> String {
    let clean = |text: &str| text.trim().replace(|c: char| c.is_control() && c != '\n' && c != '\t', "");
    let task = clean(task);
    let line = task.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']).trim_end();
    let mut subject =
        line.split_once(". ").map_or(line, |(sentence, _)| sentence).trim_end_matches('.').to_owned();
    if let Some((end, _)) = subject.char_indices().nth(SUBJECT_CHARACTERS) {
        subject.truncate(subject[..end].rfind(' ').unwrap_or(end));
    }
    let whole_task = (subject != task.trim_end_matches('.')).then_some(task);
    let body = whole_task.into_iter().chain([clean(outcome)]).filter(|text| !text.is_empty());
    body.fold(subject, |message, text| format!("{message}\n\n{}", clip(&text, BODY_BYTES))) + "\n"
}

/// A commit that is not yet in the user's repository.
pub(super) struct NewCommit {
    pub id: String,
    /// The objects that it needs beyond those of the base.
    pub pack: Vec<u8>,
    /// The files in which the user's uncommitted changes could not be told from the agent's.
    pub mixed: Vec<PathBuf>,
    /// A file of the user's because of which the agent's own commits were left out.
    pub dropped: Option<PathBuf>,
}

pub(super) struct Committer<'a> {
    pub workspace: &'a PrivateWorkspace,
    pub sandbox: &'a SandboxedGit,
    /// Bogie's own git folder.
    pub git_folder: &'a Path,
    pub base: &'a str,
    /// The agent's changes, with paths from the checkout's top.
    pub changes: Vec<Change>,
}

/// The mode and id of each entry of an index.
type Entries = BTreeMap<PathBuf, (String, String)>;

impl Committer<'_> {
    /// Commits the changes on top of `previous`, the branch's tip, or of the agent's own commits. It gives `None` if the
    /// result is the base.
    pub async fn commit(&self, previous: Option<&str>, message: &str) -> Result<Option<NewCommit>> {
        let (parent, dropped) = self.parent(&self.own_git(), previous).await?;
        Ok(self.commit_on(parent, message).await?.map(|made| NewCommit { dropped, ..made }))
    }

    /// Makes one commit of all the changes, whatever the agent has committed.
    pub async fn commit_on_base(&self, message: &str) -> Result<Option<NewCommit>> {
        self.commit_on(self.base.into(), message).await
    }

    fn own_git(&self) -> Git<'_> {
        self.sandbox
            .at(&self.workspace.seen_top)
            .with_git_folder(self.git_folder)
            .with("core.sparseCheckout", "false")
    }

    async fn commit_on(&self, parent: String, message: &str) -> Result<Option<NewCommit>> {
        let mut git = self.own_git();
        let filters = git.filters("clean").await;
        if !git.succeeds(&["var", "GIT_COMMITTER_IDENT"]).await {
            git = git.with("user.name", FALLBACK_NAME).with("user.email", FALLBACK_EMAIL);
        }
        git.run(&["read-tree", &parent], &[]).await?;
        let entries = entries(&git).await?;
        let mut paths = BTreeSet::from_iter(self.changes.iter().map(|change| change.path.clone()));
        paths.extend(
            git.paths(&["diff-tree", "-r", "-z", "--name-only", "--no-renames", self.base, &parent]).await?,
        );
        let mut addable =
            BTreeSet::from_iter(git.paths(&["ls-files", "-z", "--others", "--exclude-standard"]).await?);
        let unrecorded = self.unrecorded_files(&entries, &addable).await?;
        paths.extend(unrecorded.iter().cloned());
        addable.extend(unrecorded);
        let (added, removed) = self.sort_paths(&entries, &addable, paths).await?;
        expect_drivers(&git, &added, &filters).await?;
        let strict = git.clone().requiring(&filters);
        strict.run(&["update-index", "--force-remove", "-z", "--stdin"], &path_list(&removed)).await?;
        strict.run(&["update-index", "--add", "--replace", "-z", "--stdin"], &path_list(&added)).await?;
        let mixed = match self.workspace.start {
            Start::Commit => Vec::new(),
            Start::Files => self.take_out_users_changes(&git, &strict, &added).await?,
        };

        let tree = git.text(&["write-tree"]).await?;
        let id = match tree == git.text(&["rev-parse", &format!("{parent}^{{tree}}")]).await? {
            true => parent,
            false => {
                let id = git
                    .run(&["commit-tree", "--no-gpg-sign", "-p", &parent, &tree], message.as_bytes())
                    .await?;
                String::from_utf8_lossy(&id).trim().into()
            }
        };
        if id == self.base {
            return Ok(None);
        }
        self.expect_no_secret(&git, &id).await?;
        let pack = git
            .run(&["pack-objects", "-q", "--revs", "--stdout"], format!("{id}\n^{}\n", self.base).as_bytes())
            .await?;
        Ok(Some(NewCommit { id, pack, mixed, dropped: None }))
    }

    /// Refuses the commits up to `tip` if one adds a secret value of the user's as plain text, or has it in its message.
    async fn expect_no_secret(&self, git: &Git<'_>, tip: &str) -> Result<()> {
        let workspace = self.workspace;
        let secrets =
            WorkspaceSecrets::load(&workspace.home, &workspace.origin_top.join(&workspace.inner), u64::MAX);
        if !secrets.has_values() {
            return Ok(());
        }
        let range = format!("{}..{tip}", self.base);
        let messages = git.run(&["log", "--format=%B", "--no-show-signature", &range], &[]).await?;
        if let Some(name) = secrets.name_in(&messages) {
            return Err(Error::failed(format!(
                "a commit's message would hold the value of your secret {name}"
            )));
        }
        let options =
            "-p -m -U0 --format= --no-prefix --no-color --no-textconv --no-ext-diff --no-show-signature";
        let log = Vec::from_iter(["log"].into_iter().chain(options.split(' ')).chain([&*range]));
        let mut file = &b""[..];
        for line in
            git.run(&log, &[]).await?.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b"+"))
        {
            file = line.strip_prefix(b"+++ ").unwrap_or(file);
            if let Some(name) = secrets.name_in(line) {
                let file = String::from_utf8_lossy(file);
                return Err(Error::failed(format!(
                    "{} would hold the value of your secret {name}",
                    file.trim_end()
                )));
            }
        }
        Ok(())
    }

    /// The agent's branches and stash that its `HEAD` does not lead to, each as a commit's id and a name.
    pub async fn other_references(&self) -> Vec<(String, String)> {
        if !self.workspace.has_own_objects() {
            return Vec::new();
        }
        let format = "--format=%(objectname) %(refname:short)";
        let list = ["for-each-ref", "--no-merged=HEAD", format, "refs/heads", "refs/stash"];
        let lines = self.agents_git().text(&list).await.unwrap_or_default();
        lines
            .lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(id, name)| (id.into(), name.into()))
            .collect()
    }

    /// Git in the agent's own git folder.
    fn agents_git(&self) -> Git<'_> {
        self.sandbox.at(&self.workspace.seen_top).with_git_folder(".git".as_ref())
    }

    /// The commit to build on, and the borrowed file that keeps the agent's own commits from being that. Those stay
    /// only in a workspace that began clean, since in another they may hold the user's changes.
    async fn parent(&self, git: &Git<'_>, previous: Option<&str>) -> Result<(String, Option<PathBuf>)> {
        let mut parent = self.base.to_owned();
        let mut borrowed = None;
        if self.workspace.start == Start::Commit
            && let Ok(head) = self.agents_git().text(&["rev-parse", "--verify", "HEAD^{commit}"]).await
            && git.succeeds(&["merge-base", "--is-ancestor", &parent, &head]).await
        {
            let range = format!("{parent}..{head}");
            let log = [
                "log",
                "-z",
                "-m",
                "--format=",
                "--name-only",
                "--no-renames",
                "--diff-filter=A",
                "--no-show-signature",
                &range,
            ];
            borrowed = git.paths(&log).await?.into_iter().find(|path| self.workspace.is_borrowed(path));
            if borrowed.is_none() {
                parent = head;
            }
        }
        if let Some(previous) = previous
            && git.succeeds(&["merge-base", "--is-ancestor", &parent, previous]).await
        {
            parent = previous.into();
        }
        Ok((parent, borrowed))
    }

    /// The new files that git would commit although a snapshot takes them for ignored: those that the agent has staged,
    /// and those among the `untracked` that it has just stopped ignoring.
    async fn unrecorded_files(
        &self,
        entries: &Entries,
        untracked: &BTreeSet<PathBuf>,
    ) -> Result<Vec<PathBuf>> {
        let workspace = self.workspace;
        let mut files = self.agents_git().paths(&["ls-files", "-z"]).await.unwrap_or_default();
        files.retain(|path| !entries.contains_key(path));
        files.extend(untracked.iter().filter(|path| !workspace.is_made_by_tool(path)).cloned());
        let (store, start) = (Store::open(&workspace.home)?, workspace.record.start.parse()?);
        let mut unrecorded = Vec::new();
        for path in files.into_iter().filter(|path| !workspace.is_borrowed(path)) {
            if let Ok(inner) = path.strip_prefix(&workspace.inner)
                && store.entry(Some(start), inner)?.is_none()
            {
                unrecorded.push(path);
            }
        }
        Ok(unrecorded)
    }

    /// Those of `paths` that git would add, and those that it would remove. A new file must be `addable`.
    async fn sort_paths(
        &self,
        entries: &Entries,
        addable: &BTreeSet<PathBuf>,
        paths: BTreeSet<PathBuf>,
    ) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
        let is_submodule = |path: &Path| entries.get(path).is_some_and(|(mode, _)| mode == "160000");
        let found = |path: &Path| self.workspace.outside_top().join(path).symlink_metadata().ok();
        let mut submodules = BTreeSet::new();
        let (mut added, mut removed) = (Vec::new(), Vec::new());
        for path in &paths {
            let is_there = found(path).is_some_and(|found| !found.is_dir())
                && path.ancestors().skip(1).all(|above| found(above).is_some_and(|found| found.is_dir()));
            if let Some(submodule) = path.ancestors().find(|above| is_submodule(above)) {
                submodules.insert(submodule);
            } else if let Some(inner) = path.ancestors().skip(1).find(|above| addable.contains(*above))
                && found(&inner.join(".git")).is_some()
            {
                return Err(Error::failed(format!("{} is a git repository of its own", inner.display())));
            } else if is_there && (entries.contains_key(path) || addable.contains(path)) {
                added.push(path.clone());
            } else if !is_there && entries.contains_key(path) {
                removed.push(path.clone());
            }
        }
        for submodule in submodules {
            let inner =
                self.sandbox.at(&self.workspace.seen_top.join(submodule)).with_git_folder(".git".as_ref());
            let is_changed = |change: &Change| change.path.starts_with(submodule);
            match found(submodule) {
                None => removed.push(submodule.into()),
                _ if !self.changes.iter().any(is_changed) => {}
                _ if inner.text(&["status", "--porcelain"]).await.is_ok_and(|status| status.is_empty()) => {
                    added.push(submodule.into());
                }
                _ => {
                    return Err(Error::failed(format!(
                        "files in the submodule {} have changed",
                        submodule.display()
                    )));
                }
            }
        }
        Ok((added, removed))
    }

    /// Stages only the agent's lines of each of the `added` files that the user had changed too, and returns those for
    /// which that cannot be done.
    async fn take_out_users_changes(
        &self,
        git: &Git<'_>,
        strict: &Git<'_>,
        added: &[PathBuf],
    ) -> Result<Vec<PathBuf>> {
        let base = parse_entries(&git.run(&["ls-tree", "-r", "-z", self.base], &[]).await?, 2);
        let staged = entries(git).await?;
        let added = BTreeSet::from_iter(added);
        let mut mixed = Vec::new();
        for Change { path, from, to } in self.changes.iter().filter(|change| added.contains(&change.path)) {
            let Some(start) =
                from.filter(|start| base.get(path).is_none_or(|(_, id)| *id != start.id.to_string()))
            else {
                continue;
            };
            let is_mergeable =
                base.contains_key(path) && start.is_regular() && to.is_some_and(|now| now.is_regular());
            let (Some(name), Some((mode, _)), true) = (path.to_str(), staged.get(path), is_mergeable) else {
                mixed.extend((!start.is_unsaved()).then(|| path.clone()));
                continue;
            };
            let committed =
                git.run(&["cat-file", "--filters", &format!("{}:{name}", self.base)], &[]).await?;
            let (start, now) = {
                let store = Store::open(&self.workspace.home)?;
                (store.content(Some(start))?, store.content(*to)?)
            };
            if committed == start {
                continue;
            }
            let Some(merged) = merge_text([&start, &committed, &now])? else {
                mixed.push(path.clone());
                continue;
            };
            let id = strict.run(&["hash-object", "-w", "--stdin", "--path", name], &merged).await?;
            git.run(&["update-index", "--cacheinfo", mode, String::from_utf8_lossy(&id).trim(), name], &[])
                .await?;
        }
        Ok(mixed)
    }
}

async fn entries(git: &Git<'_>) -> Result<Entries> {
    Ok(parse_entries(&git.run(&["ls-files", "-z", "--stage"], &[]).await?, 1))
}

/// Reads lines of words, a tab and a path. The first word is the mode, and the id is the word at `id_place`.
fn parse_entries(output: &[u8], id_place: usize) -> Entries {
    let parse = |line: &[u8]| {
        let (words, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
        let words = Vec::from_iter(str::from_utf8(words).ok()?.split(' '));
        Some((
            OsStr::from_bytes(&path[1..]).into(),
            ((*words.first()?).into(), (*words.get(id_place)?).into()),
        ))
    };
    fields(output).filter_map(parse).collect()
}

/// Refuses a file that needs an essential filter which is not among those that are set up.
async fn expect_drivers(git: &Git<'_>, files: &[PathBuf], filters: &[String]) -> Result<()> {
    let output = git.run(&["check-attr", "-z", "--stdin", "filter"], &path_list(files)).await?;
    let fields = Vec::from_iter(fields(&output).map(String::from_utf8_lossy));
    for [path, _, filter] in fields.as_chunks().0 {
        if ESSENTIAL_FILTERS.iter().any(|word| filter.contains(word))
            && !filters.iter().any(|known| known == filter)
        {
            return Err(Error::failed(format!(
                "{path} needs git's filter `{filter}`, which is not set up here"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::commit_message;

    #[test]
    fn a_message_has_a_short_subject_and_loses_nothing_of_the_task() {
        assert_eq!(
            commit_message("Fix the parser.", "It was off by one."),
            "Fix the parser\n\nIt was off by one.\n"
        );
        assert_eq!(commit_message("# Fix it\r\nSoon\x1b", ""), "Fix it\n\n# Fix it\nSoon\n");
        let long = "wörd ".repeat(30);
        assert_eq!(commit_message(&long, ""), format!("{}\n\n{}\n", ["wörd"; 14].join(" "), long.trim()));
    }
}
