//! Takes back changes to branches, tags, `HEAD`, the stash and their logs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{Checkout, GitFolder, GitPlan, is_of_linked_worktree};
use crate::error::Result;
use crate::workspace::REFLOG_MARK;
use crate::workspace::snapshot::Trees;
use crate::workspace::undo::{StepTrees, text};

const HEAD: &str = "HEAD";
const PACKED: &str = "packed-refs";
const STASH: &str = "refs/stash";

/// What each reference says: a commit's id, or `ref: NAME`.
type References = BTreeMap<String, String>;

pub(super) fn is_reference_file(name: &Path) -> bool {
    name == HEAD || name == PACKED || name.starts_with("refs") || name.starts_with("logs")
}

impl GitFolder<'_> {
    fn text(&self, trees: &Trees, name: impl AsRef<Path>) -> Result<Option<String>> {
        text(self.store, self.file(trees, name)?)
    }

    /// The names and texts of the files under `name`.
    fn texts_under(&self, trees: &Trees, name: &str) -> Result<References> {
        let folder = self.store.extra_entry(trees, &self.path.join(name))?.filter(|found| found.is_folder());
        let files = self.store.compare(name.as_ref(), [None, folder.map(|folder| folder.id)])?;
        let read = |path: &Path, file| {
            Ok((path.to_string_lossy().into(), text(self.store, file)?.unwrap_or_default()))
        };
        files.iter().map(|file| read(&file.path, file.to)).collect()
    }

    fn packed(&self, trees: &Trees) -> Result<References> {
        let text = self.text(trees, PACKED)?.unwrap_or_default();
        let pairs = text
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|(_, name)| name.starts_with("refs/"));
        Ok(pairs.map(|(id, name)| (name.into(), id.into())).collect())
    }

    fn references(&self, trees: &Trees) -> Result<References> {
        let mut references = self.packed(trees)?;
        references.extend(self.texts_under(trees, "refs")?);
        references.extend(self.text(trees, HEAD)?.map(|head| (HEAD.into(), head)));
        Ok(references)
    }

    /// Whether the user has committed or changed branch since the first step.
    pub(super) fn has_user_moved_head(&self) -> Result<bool> {
        // A linked worktree's branch is in the folder that all worktrees share.
        let is_linked = is_of_linked_worktree(&self.path);
        let common = self.path.ancestors().nth(if is_linked { 2 } else { 0 }).unwrap_or(&self.path);
        let common = Self { path: common.into(), changes: Vec::new(), ..*self };
        let checked_out = |trees: &Trees| {
            let head = self.text(trees, HEAD)?;
            let Some(branch) = head.as_deref().and_then(|head| head.strip_prefix("ref: ")) else {
                return Ok((head, None));
            };
            let commit = match common.text(trees, branch)? {
                None => common.packed(trees)?.remove(branch),
                loose => loose,
            };
            Ok::<_, crate::error::Error>((head, commit))
        };
        let next_starts = self.steps.iter().skip(1).map(|step| &step.before).chain([self.now]);
        for (step, next) in self.steps.iter().zip(next_starts) {
            if checked_out(&step.after)? != checked_out(next)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn plan_references(&self, plan: &mut GitPlan, has_user_moved_head: bool) -> Result<()> {
        let steps = self.steps_changing(is_reference_file);
        if steps.is_empty() {
            return Ok(());
        }
        let now = self.references(self.now)?;
        let mut wanted = now.clone();
        let mut stuck = BTreeSet::new();
        // The references whose logs stay as they are.
        let mut foreign = BTreeSet::new();
        for step in &steps {
            let (before, after) = (self.references(&step.before)?, self.references(&step.after)?);
            for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
                let (before, after) = (before.get(name), after.get(name));
                if before == after || wanted.get(name) == before {
                    continue;
                }
                if after.is_some() && self.is_moved_by_others(step, name)? {
                    foreign.insert(name.clone());
                } else if wanted.get(name) != after {
                    stuck.insert(name.clone());
                } else {
                    wanted.remove(name);
                    wanted.extend(before.map(|before| (name.clone(), before.clone())));
                }
            }
        }
        if has_user_moved_head {
            let branch = now.get(HEAD).and_then(|head| head.strip_prefix("ref: "));
            stuck.extend(
                branch
                    .into_iter()
                    .chain([HEAD])
                    .filter(|name| wanted.get(*name) != now.get(*name))
                    .map(Into::into),
            );
            foreign.insert(HEAD.into());
        }
        if self.checkout()? == Checkout::Main {
            foreign.insert(HEAD.into());
        }
        // The stash is its log, which merges whatever the user has stashed since.
        stuck.remove(STASH);
        for name in &stuck {
            wanted.remove(name);
            wanted.extend(now.get(name).map(|now| (name.clone(), now.clone())));
            self.leave(plan, name, &part_named(name), "you have moved it or worked on it since");
        }
        foreign.extend(stuck);
        self.plan_logs(plan, &foreign, &mut wanted)?;
        self.write_references(plan, &now, &wanted, &steps[steps.len() - 1].before)
    }

    /// Whether only someone else can have moved the reference: another run, or the user in another worktree.
    fn is_moved_by_others(&self, step: &StepTrees, name: &str) -> Result<bool> {
        let trees = &step.after;
        let log = self.text(trees, Path::new("logs").join(name))?.unwrap_or_default();
        if log
            .lines()
            .last()
            .and_then(|line| line.split_once('\t'))
            .is_some_and(|(_, why)| why.starts_with(REFLOG_MARK))
        {
            return Ok(true);
        }
        // A command in a checkout that moves its branch also adds to the log of its `HEAD`.
        let has_moved_it = |folder: &Self| {
            let has_logged = folder.file(&step.before, "logs/HEAD")? != folder.file(trees, "logs/HEAD")?;
            Ok::<_, crate::error::Error>(
                has_logged && (name == HEAD || folder.text(trees, HEAD)? == Some(format!("ref: {name}"))),
            )
        };
        let has_worktrees =
            self.store.extra_entry(trees, &self.path.join("worktrees"))?.filter(|found| found.is_folder());
        let Some(worktrees) = has_worktrees else { return Ok(false) };
        if self.checkout()? == Checkout::Main && has_moved_it(self)? {
            return Ok(true);
        }
        for file in self.store.compare(&self.path.join("worktrees"), [None, Some(worktrees.id)])? {
            if let Some(folder) = file.path.parent().filter(|_| file.path.ends_with("commondir")) {
                let worktree = Self { path: folder.into(), changes: Vec::new(), ..*self };
                if name != HEAD && has_moved_it(&worktree)? && worktree.checkout()? == Checkout::OtherWorktree
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Takes the steps' lines out of each log and puts back those that they removed.
    fn plan_logs(
        &self,
        plan: &mut GitPlan,
        foreign: &BTreeSet<String>,
        wanted: &mut References,
    ) -> Result<()> {
        let mut logs = BTreeMap::<&Path, Option<Vec<String>>>::new();
        let lines = |file| {
            Ok::<_, crate::error::Error>(
                text(self.store, file)?.map(|text| text.lines().map(String::from).collect()),
            )
        };
        for (_, change) in self.changes.iter().rev() {
            let name = self.name(&change.path);
            let Ok(reference) = name.strip_prefix("logs") else { continue };
            if reference.to_str().is_some_and(|reference| foreign.contains(reference)) {
                continue;
            }
            let current = match logs.remove(name) {
                Some(current) => current,
                None => lines(self.file(self.now, name)?)?,
            };
            logs.insert(name, revert_log(current, lines(change.from)?, lines(change.to)?));
        }
        for (name, log) in logs {
            let current = lines(self.file(self.now, name)?)?;
            if log == current {
                continue;
            }
            if name.starts_with("logs/refs/heads") {
                let dropped =
                    current.iter().flatten().filter(|line| !log.iter().flatten().any(|kept| kept == *line));
                plan.dropped_commits.extend(dropped.filter_map(|line| commit_in(line)));
            }
            if name.ends_with(STASH) {
                plan.parts.insert(self.describe(&part_named(STASH)));
                if let Some(top) = log.iter().flatten().last().and_then(|line| line.split(' ').nth(1)) {
                    wanted.insert(STASH.into(), top.into());
                }
            } else {
                plan.parts.insert(self.describe("the reflog"));
            }
            let content = log.map(|log| log.iter().flat_map(|line| [line, "\n"]).collect::<String>());
            self.write(plan, name, content.as_deref().map(str::as_bytes))?;
        }
        Ok(())
    }

    /// Plans the files that make the references `wanted`, which are those of `original` if that has them.
    fn write_references(
        &self,
        plan: &mut GitPlan,
        now: &References,
        wanted: &References,
        original: &Trees,
    ) -> Result<()> {
        let names = BTreeSet::from_iter(now.keys().chain(wanted.keys()));
        let differing = Vec::from_iter(names.into_iter().filter(|name| now.get(*name) != wanted.get(*name)));
        if differing.is_empty() {
            return Ok(());
        }
        plan.parts.remove(&self.describe("the reflog"));
        plan.parts.extend(differing.iter().map(|name| self.describe(&part_named(name))));
        if self.references(original)? == *wanted {
            let loose = [self.texts_under(self.now, "refs")?, self.texts_under(original, "refs")?];
            for name in BTreeSet::from_iter(
                loose.iter().flat_map(|loose| loose.keys().map(String::as_str)).chain([HEAD, PACKED]),
            ) {
                let file = self.file(original, name)?.filter(|file| file.is_regular());
                self.write(
                    plan,
                    name,
                    file.map(|file| self.store.content(Some(file))).transpose()?.as_deref(),
                )?;
            }
            return Ok(());
        }
        for name in &differing {
            self.write(
                plan,
                name,
                wanted.get(*name).map(|value| format!("{value}\n")).as_deref().map(str::as_bytes),
            )?;
        }
        let Some(packed) = self.text(self.now, PACKED)? else { return Ok(()) };
        let mut is_kept = true;
        let mut kept = String::new();
        for line in packed.lines() {
            // A line that starts with `^` belongs to the tag before it.
            if let Some((_, name)) = line.split_once(' ') {
                is_kept = !name.starts_with("refs/") || wanted.contains_key(name);
            }
            kept.extend([line, "\n"].into_iter().filter(|_| is_kept));
        }
        self.write(plan, PACKED, Some(kept.as_bytes()))
    }
}

/// The log `current` with the change from `before` to `after` taken back.
fn revert_log(
    current: Option<Vec<String>>,
    before: Option<Vec<String>>,
    after: Option<Vec<String>>,
) -> Option<Vec<String>> {
    if current == after {
        return before;
    }
    // Dropping a stash rewrites the first field of the next line.
    let key = |line: &String| line.split_once(' ').map_or("", |(_, rest)| rest).to_owned();
    let keys = |log: &Option<Vec<String>>| BTreeSet::from_iter(log.iter().flatten().map(key));
    let (current_keys, before_keys, after_keys) = (keys(&current), keys(&before), keys(&after));
    let is_restored = |line: &String| current_keys.contains(&key(line)) || !after_keys.contains(&key(line));
    let is_later = |line: &String| !before_keys.contains(&key(line)) && !after_keys.contains(&key(line));
    let earlier = before.into_iter().flatten().filter(is_restored);
    let log = Vec::from_iter(earlier.chain(current.into_iter().flatten().filter(is_later)));
    (!log.is_empty()).then_some(log)
}

/// The short id and the subject of the commit that a line of a log records the making of.
fn commit_in(line: &str) -> Option<String> {
    let (_, subject) = line.split_once("\tcommit")?.1.split_once(": ")?;
    Some(format!("{:.8} {subject}", line.split(' ').nth(1)?))
}

fn part_named(reference: &str) -> String {
    match reference.split_once('/').and_then(|(_, rest)| rest.split_once('/')) {
        Some(("heads", branch)) => format!("branch {branch}"),
        Some(("tags", tag)) => format!("tag {tag}"),
        _ if reference == STASH => "the stash".into(),
        _ => reference.into(),
    }
}
