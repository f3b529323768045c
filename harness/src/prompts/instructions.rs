//! Finds and reads instructions: `AGENTS.md`, `CLAUDE.md`, their local and rule files, and what those import.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use bogie_rail::Environment;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde_json::{Map, Value};

use super::{entries, markdown, named};
use crate::config::folders::{claude_folder, codex_folder};
use crate::config::import::agents::value_of;
use crate::config::import::rule::{ImportedRule, PathPattern};
use crate::config::import::{ImportNote, MOST_FILES, markdown_below};
use crate::front_matter::front_matter;
use crate::repository::lineage;
use crate::text::{decode_text, sha256};

/// How many imports may lie between a file and one that is still read.
const MOST_HOPS: usize = 5;

/// One file's instructions.
#[derive(Clone)]
pub(crate) struct InstructionFile {
    pub path: PathBuf,
    pub text: String,
}

/// A file in a `rules` folder that applies only to some paths, with the files that it imports.
pub(crate) struct PathRule {
    pub path: PathBuf,
    /// The folder that the patterns start at.
    root: PathBuf,
    patterns: GlobSet,
    pub files: Vec<InstructionFile>,
}

impl PathRule {
    pub fn applies_to(&self, file: &Path) -> bool {
        file.strip_prefix(&self.root)
            .is_ok_and(|inner| inner.ancestors().any(|above| self.patterns.is_match(above)))
    }
}

/// Instructions, with the most general first.
#[derive(Default)]
pub(crate) struct Instructions {
    pub files: Vec<InstructionFile>,
    pub path_rules: Vec<PathRule>,
    pub notes: Vec<ImportNote>,
    /// The digest of each text that is among `files`, so that a copy or a link is not given twice.
    seen: HashSet<String>,
    /// The files that an imported rule keeps from the model, and so from a repository's imports.
    unreadable: Vec<PathPattern>,
}

/// Who could have written a file, which decides how it is opened.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// Only the user: it is opened with the user's rights.
    User,
    /// Whoever wrote the repository, or the agent: it is opened through the sandbox.
    Repository,
}

impl Instructions {
    /// The instructions that every request has: the user's own, if there is a `config_folder`, and then those at and
    /// above the workspace.
    pub async fn at_start(
        environment: &dyn Environment,
        config_folder: Option<&Path>,
        rules: &[ImportedRule],
    ) -> Self {
        let found = Self { unreadable: ImportedRule::unreadable(rules), ..Self::default() };
        let mut reader = Reader { environment, found };
        if let Some(folder) = config_folder {
            reader.add_personal(folder).await;
        }
        for folder in lineage(environment.workspace()).into_iter().rev() {
            reader.add_folder(folder).await;
        }
        reader.found
    }

    /// The instructions in a `folder` below the workspace, without any that these hold already.
    pub async fn in_folder(&self, environment: &dyn Environment, folder: &Path) -> Self {
        let mut reader = Reader {
            environment,
            found: Self { seen: self.seen.clone(), unreadable: self.unreadable.clone(), ..Self::default() },
        };
        reader.add_folder(folder).await;
        reader.found
    }
}

struct Reader<'a> {
    environment: &'a dyn Environment,
    found: Instructions,
}

impl Reader<'_> {
    /// Adds Bogie's own file, or else Claude Code's files, or else Codex CLI's.
    async fn add_personal(&mut self, config_folder: &Path) {
        let (claude, codex) = (claude_folder(), codex_folder());
        let files = [
            config_folder.join("AGENTS.md"),
            claude.join("CLAUDE.md"),
            codex.join("AGENTS.override.md"),
            codex.join("AGENTS.md"),
        ];
        let mut present =
            files.iter().filter(|file| file.metadata().is_ok_and(|file| file.is_file() && file.len() > 0));
        let first = present.next();
        if let Some(first) = first {
            self.add_file(first, Owner::User).await;
            let reason = format!("your personal instructions come from {}", first.display());
            self.found.notes.extend(present.map(|other| ImportNote::left(other, &reason)));
        }
        match claude.join("rules") {
            rules if first != Some(&files[0]) => {
                self.add_rules(&rules, self.environment.workspace(), Owner::User).await
            }
            rules if rules.is_dir() => {
                let reason = format!("your personal instructions come from {}", files[0].display());
                self.found.notes.push(ImportNote::left(&rules, reason));
            }
            _ => {}
        }
    }

    async fn add_folder(&mut self, folder: &Path) {
        let entries = entries(self.environment, folder);
        let main = ["AGENTS.override.md", "AGENTS.md", "CLAUDE.md"].map(|name| named(&entries, name));
        let mut main = main.into_iter().flatten();
        if let Some(first) = main.next() {
            self.add_file(&first, Owner::Repository).await;
            for other in main {
                self.add_alternative(&other, &first).await;
            }
        }
        // In the home folder, `.claude` holds the personal files.
        let claude = named(&entries, ".claude").filter(|own| *own != claude_folder());
        let inner =
            claude.as_ref().and_then(|claude| named(&super::entries(self.environment, claude), "CLAUDE.md"));
        for file in inner.into_iter().chain(named(&entries, "CLAUDE.local.md")) {
            self.add_file(&file, Owner::Repository).await;
        }
        // Rules come last, since there may be more of them than fit in the prompt.
        if let Some(claude) = claude {
            self.add_rules(&claude.join("rules"), folder, Owner::Repository).await;
        }
    }

    /// Deals with a file beside `first`, which is meant for another agent and is most often a copy. A `CLAUDE.md` that
    /// imports other files is no copy, since `AGENTS.md` has no imports elsewhere.
    async fn add_alternative(&mut self, path: &Path, first: &Path) {
        let Ok((text, _)) = self.open(path, Owner::Repository).await else { return };
        let (kept, imports) = markdown::read(&text);
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if self.found.seen.contains(&sha256(kept.trim().as_bytes())) {
            self.found.notes.push(ImportNote::left(path, "its text is given already"));
        } else if name(path).eq_ignore_ascii_case("CLAUDE.md")
            && imports.iter().any(markdown::Import::names_a_file)
        {
            self.add_file(path, Owner::Repository).await;
        } else {
            let (first, own) = (name(first), name(path));
            let reason = format!("{first} is read in its place; put the line `@{own}` there to have both");
            self.found.notes.push(ImportNote::left(path, reason));
        }
    }

    /// Adds the files of a `rules` folder, whose patterns start at `root`.
    async fn add_rules(&mut self, folder: &Path, root: &Path, owner: Owner) {
        let outside = self.environment.outside_path(folder);
        for file in markdown_below(&outside, &mut self.found.notes) {
            let path = folder.join(file.strip_prefix(&outside).unwrap_or(&file));
            if let Err(cause) = self.add_rule(&path, root, owner).await {
                self.found.notes.push(ImportNote::problem(&path, cause));
            }
        }
    }

    async fn add_rule(&mut self, path: &Path, root: &Path, owner: Owner) -> Result<(), String> {
        let (text, owner) = self.open(path, owner).await?;
        let (front, body) =
            front_matter::<Map<String, Value>>(path, &text).map_err(|error| error.to_string())?;
        // The blank lines keep the numbers of the others.
        let body = "\n".repeat(text.lines().count().saturating_sub(body.lines().count())) + &body;
        let globs = globs_in(value_of(&front, "paths"));
        if globs.is_empty() || globs.iter().any(|glob| ["**", "**/*"].contains(&&**glob)) {
            self.add_text(path, &body, owner, "instructions", 0).await;
            return Ok(());
        }
        let mut patterns = GlobSetBuilder::new();
        for glob in &globs {
            let glob = GlobBuilder::new(glob.trim_start_matches("./").trim_matches('/'))
                .literal_separator(true)
                .build();
            patterns.add(glob.map_err(|error| error.to_string())?);
        }
        let patterns = patterns.build().map_err(|error| error.to_string())?;
        // What such a rule imports may be needed by another file too, when this rule does not apply.
        let (before, seen) = (self.found.files.len(), self.found.seen.clone());
        self.add_text(path, &body, owner, &format!("instructions for {}", globs.join(", ")), 0).await;
        self.found.seen = seen;
        let files = self.found.files.split_off(before);
        self.found.path_rules.push(PathRule { path: path.into(), root: root.into(), patterns, files });
        Ok(())
    }

    async fn add_file(&mut self, path: &Path, owner: Owner) {
        match self.open(path, owner).await {
            Ok((text, owner)) => self.add_text(path, &text, owner, "instructions", 0).await,
            Err(cause) => {
                self.found.notes.push(ImportNote::problem(path, format!("it was left out: {cause}")))
            }
        }
    }

    /// Adds the `text` of `path`, and then the files that it imports. `what` describes it for `bogie doctor`.
    async fn add_text(&mut self, path: &Path, text: &str, owner: Owner, what: &str, hops: usize) {
        let (text, imports) = markdown::read(text);
        let text = text.trim();
        // Two folders may both say only `@AGENTS.md`, and mean different files.
        let place = path
            .parent()
            .filter(|_| !imports.is_empty())
            .and_then(|folder| self.environment.real_path(folder).ok());
        let digest = sha256(text.as_bytes());
        let is_new = self.found.seen.insert(digest.clone());
        if text.is_empty() || !self.found.seen.insert(format!("{digest} {place:?}")) {
            return;
        } else if is_new {
            self.found.files.push(InstructionFile { path: path.into(), text: self.environment.redact(text) });
            self.found.notes.push(ImportNote::taken(path, what));
        }
        let what = format!("imported by {}", path.file_name().unwrap_or_default().display());
        for import in imports.into_iter().take(MOST_FILES) {
            let target = match (import.path.strip_prefix("~/"), std::env::home_dir()) {
                (Some(rest), Some(home)) => home.join(rest),
                _ => place.as_deref().unwrap_or(path).join(&import.path),
            };
            let opened = match self.environment.outside_path(&target).is_file() {
                false if import.names_a_file() && !self.environment.outside_path(&target).exists() => {
                    Err("there is no such file".into())
                }
                false => continue,
                true if hops >= MOST_HOPS => Err(format!("imports may be {MOST_HOPS} deep")),
                true if self.found.files.len() >= MOST_FILES => {
                    Err(format!("{MOST_FILES} files have been read"))
                }
                true => self.open(&target, owner).await,
            };
            match opened {
                Ok((text, owner)) => {
                    let target = self.environment.real_path(&target).unwrap_or(target);
                    Box::pin(self.add_text(&target, &text, owner, &what, hops + 1)).await;
                }
                Err(cause) => {
                    let cause = format!("line {}: `@{}` is left out: {cause}", import.line, import.path);
                    self.found.notes.push(ImportNote::problem(path, cause));
                }
            }
        }
    }

    /// The text of `path`, which a file of `owner` names, and the owner of `path` itself.
    async fn open(&self, path: &Path, owner: Owner) -> Result<(String, Owner), String> {
        let environment = self.environment;
        let sandbox = environment.sandbox();
        let real = environment.real_path(path).map_err(|error| error.to_string())?;
        let top = lineage(&sandbox.workspace).pop().unwrap_or(&sandbox.workspace);
        let is_own_folder = [claude_folder(), codex_folder()].iter().any(|folder| real.starts_with(folder));
        let is_writable = |path: &Path| {
            path.starts_with(top) || sandbox.allow_write.iter().any(|open| path.starts_with(open))
        };
        if owner == Owner::User && (is_own_folder || !(is_writable(&real) || is_writable(path))) {
            return Ok((decode_text(File::open(&real).map_err(|error| error.to_string())?)?, Owner::User));
        }
        // With the sandbox off, nothing else would keep a repository from naming the user's keys.
        if !real.starts_with(top) && (!sandbox.enforced || real.starts_with("/proc")) {
            return Err("it lies outside the repository".into());
        }
        if self.found.unreadable.iter().any(|pattern| pattern.covers(&real)) {
            return Err("a rule keeps the agent from reading it".into());
        }
        match environment.open(path).await {
            Ok(file) => Ok((decode_text(file)?, Owner::Repository)),
            Err(error) if real.starts_with(top) => Err(error.to_string()),
            Err(error) => Err(format!(
                "{error}; `--allow-read {}` opens it, unless it is hidden by a rule",
                real.display()
            )),
        }
    }
}

/// The patterns in a YAML list, or in a text that has commas between them.
fn globs_in(value: &Value) -> Vec<String> {
    let texts =
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str);
    let globs = texts.flat_map(|text| lazy_regex::regex!(r"(?:\{[^}]*\}|[^,])+").find_iter(text));
    globs.map(|glob| glob.as_str().trim().to_owned()).filter(|glob| !glob.is_empty()).collect()
}
