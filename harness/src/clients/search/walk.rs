//! Finds files and lines, in the order of their paths.

use std::io;
use std::path::{Path, PathBuf};

use bogie_rail::ToolError;
use globset::{GlobBuilder, GlobMatcher};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};

use super::{Mode, Query};

const MAX_CONTEXT_LINES: usize = 200;
const HEAP_BYTES: usize = 64 << 20;

/// As many results as are wanted and fit, and a count of the rest.
struct Results<'a> {
    query: &'a Query,
    text: String,
    count: usize,
    omitted: usize,
}

impl Results<'_> {
    fn push(&mut self, line: impl FnOnce() -> String) {
        self.count += 1;
        let Some(place @ 1..) = self.count.checked_sub(self.query.skip) else { return };
        if self.text.len() < self.query.output_bytes && self.query.limit.is_none_or(|limit| place <= limit) {
            self.text.push_str(&line());
            self.text.push('\n');
        } else {
            self.omitted += 1;
        }
    }
}

/// Writes one file's lines as grep does: `path:N:` before a match, `path-N-` before context, and `--` between groups.
struct Lines<'a, 'q> {
    results: &'a mut Results<'q>,
    matcher: &'a RegexMatcher,
    file: &'a str,
    /// True if no other file is searched, so that lines of context need not name this one.
    is_alone: bool,
    matches: usize,
    /// The number of the last line that was written.
    last: Option<u64>,
}

impl Lines<'_, '_> {
    fn push(&mut self, number: u64, mark: char, line: &[u8]) {
        let Self { results, matcher, file, is_alone, .. } = self;
        let query = results.query;
        let is_apart = self.last.replace(number).is_none_or(|last| last + 1 < number);
        let has_separator = is_apart && query.before + query.after > 0 && !results.text.is_empty();
        results.push(|| {
            let found = matcher.find(line).ok().flatten().map_or(0, |found| found.start());
            let separator = if has_separator { "--\n" } else { "" };
            let file = if *is_alone && mark == '-' { String::new() } else { format!("{file}{mark}") };
            format!(
                "{separator}{file}{number}{mark}{}",
                excerpt(line.trim_ascii_end(), found, query.line_bytes)
            )
        });
    }
}

/// At most `bytes` of `line`, from shortly before the offset `found`.
fn excerpt(line: &[u8], found: usize, bytes: usize) -> String {
    let start = found.saturating_sub(bytes / 4).min(line.len().saturating_sub(bytes));
    let end = line.len().min(start + bytes);
    let cut = |count: usize| if count > 0 { format!("[… {count} bytes cut …]") } else { String::new() };
    format!("{}{}{}", cut(start), String::from_utf8_lossy(&line[start..end]), cut(line.len() - end))
}

impl Sink for Lines<'_, '_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        self.matches += 1;
        let mode = self.results.query.mode;
        for (line, number) in
            found.lines().zip(found.line_number().unwrap_or(0)..).filter(|_| mode == Mode::Content)
        {
            self.push(number, ':', line);
        }
        Ok(mode != Mode::FilesWithMatches)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        if self.results.query.mode == Mode::Content {
            self.push(line.line_number().unwrap_or(0), '-', line.bytes());
        }
        Ok(true)
    }
}

pub(super) fn search(query: &Query) -> Result<String, ToolError> {
    let here = std::env::current_dir()?;
    let root = here.join(query.path.as_deref().unwrap_or_default());
    let readable =
        if root.is_file() { std::fs::File::open(&root).map(drop) } else { root.read_dir().map(drop) };
    readable.map_err(|error| format!("cannot search {}: {error}", root.display()))?;
    let shown = |path: &Path| path.strip_prefix(&here).unwrap_or(path).display().to_string();
    let mut results = Results { query, text: String::new(), count: 0, omitted: 0 };
    let files = files(&root, &here, query)?;
    match &query.regex {
        _ if query.mode == Mode::Entries => {
            entries(&root)?.into_iter().for_each(|entry| results.push(|| entry))
        }
        None => files.for_each(|path| results.push(|| shown(&path))),
        Some(regex) => {
            let mut builder = RegexMatcherBuilder::new();
            builder
                .multi_line(true)
                .case_insensitive(query.ignores_case)
                .dot_matches_new_line(query.multiline)
                .crlf(true);
            if query.multiline {
                builder.line_terminator(None);
            }
            let matcher = builder.build(regex)?;
            let mut searcher = SearcherBuilder::new()
                .before_context(query.before.min(MAX_CONTEXT_LINES))
                .after_context(query.after.min(MAX_CONTEXT_LINES))
                .multi_line(query.multiline)
                .line_terminator(grep_matcher::LineTerminator::crlf())
                .binary_detection(BinaryDetection::quit(0))
                .heap_limit(Some(HEAP_BYTES))
                .build();
            let is_denied = |path: &PathBuf| {
                let covers = |path: &Path| query.denied.iter().any(|pattern| pattern.covers(path));
                !query.denied.is_empty()
                    && (covers(path) || path.canonicalize().is_ok_and(|real| covers(&real)))
            };
            for path in files.filter(|path| path.is_file() && !is_denied(path)) {
                let file = shown(&path);
                let mut sink = Lines {
                    results: &mut results,
                    matcher: &matcher,
                    file: &file,
                    is_alone: path == root,
                    matches: 0,
                    last: None,
                };
                let searched = searcher.search_path(&matcher, &path, &mut sink);
                match (query.mode, sink.matches) {
                    (Mode::FilesWithMatches, 1..) => results.push(|| file.clone()),
                    (Mode::Count, count @ 1..) => results.push(|| format!("{file}:{count}")),
                    _ => {}
                }
                // A file that the sandbox hides is passed over, as if it were not there.
                if let Err(error) = searched
                    && !matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound)
                {
                    results.push(|| format!("[{file} was not searched to its end: {error}]"));
                }
            }
        }
    }
    Ok(match results.omitted {
        _ if results.text.is_empty() && query.mode == Mode::Entries => "[The folder is empty.]".into(),
        _ if results.text.is_empty() => "No matches.".into(),
        0 => results.text,
        omitted => format!("{}[{omitted} more lines; narrow the pattern or the path]", results.text),
    })
}

/// The names in `folder`, in order. That of a folder ends in `/`.
fn entries(folder: &Path) -> io::Result<Vec<String>> {
    let name = |entry: std::fs::DirEntry| {
        format!("{}{}", entry.file_name().display(), if entry.path().is_dir() { "/" } else { "" })
    };
    let mut names = Vec::from_iter(folder.read_dir()?.flatten().map(name));
    names.sort();
    Ok(names)
}

fn files<'a>(
    root: &'a Path,
    workspace: &'a Path,
    query: &Query,
) -> Result<impl Iterator<Item = PathBuf> + use<'a>, ToolError> {
    let glob = query.glob.as_deref().filter(|glob| !glob.is_empty());
    let is_negated = glob.is_some_and(|glob| glob.starts_with('!'));
    let glob = glob.map(|glob| matcher(glob.trim_start_matches('!'))).transpose()?;
    let mut types = ignore::types::TypesBuilder::new();
    if let Some(file_type) = &query.file_type {
        types.add_defaults().select(file_type);
    }
    let walk = ignore::WalkBuilder::new(root)
        .hidden(false)
        .types(types.build()?)
        .require_git(false)
        // The ignore rules of parent folders apply only if the workspace is part of a repository.
        .parents(root.starts_with(workspace) && root.ancestors().any(|folder| folder.join(".git").exists()))
        .sort_by_file_name(Ord::cmp)
        .filter_entry(|entry| entry.file_name() != ".git")
        .build();
    let paths = walk
        .flatten()
        .filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()))
        .map(ignore::DirEntry::into_path);
    Ok(paths.filter(move |path| {
        let forms = [Ok(path.as_path()), path.strip_prefix(root), path.strip_prefix(workspace)];
        glob.as_ref()
            .is_none_or(|glob| forms.into_iter().flatten().any(|form| glob.is_match(form)) != is_negated)
    }))
}

/// A pattern with no `/` matches a name at any depth.
fn matcher(glob: &str) -> Result<GlobMatcher, ToolError> {
    let glob = if glob.contains('/') { glob.trim_start_matches("./").into() } else { format!("**/{glob}") };
    Ok(GlobBuilder::new(&glob).literal_separator(true).build()?.compile_matcher())
}
