//! Finds files and lines, in the order of their paths.

use std::io;
use std::path::{Path, PathBuf};

use bogie_rail::{ToolError, clip};
use globset::{GlobBuilder, GlobMatcher};
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};

use super::Query;

const MAX_CONTEXT_LINES: usize = 200;
const HEAP_BYTES: usize = 64 << 20;

/// As many results as fit, and a count of the rest.
struct Results {
    text: String,
    max_bytes: usize,
    omitted: usize,
}

impl Results {
    fn push(&mut self, line: impl FnOnce() -> String) {
        if self.text.len() < self.max_bytes {
            self.text.push_str(&line());
            self.text.push('\n');
        } else {
            self.omitted += 1;
        }
    }
}

/// Writes one file's lines as grep does, except that a line of context has only its number and no path.
struct Lines<'a> {
    results: &'a mut Results,
    file: &'a str,
    line_bytes: usize,
}

impl Lines<'_> {
    fn push(&mut self, start: impl FnOnce() -> String, line: &[u8]) {
        self.results.push(|| start() + &clip(String::from_utf8_lossy(line).trim_end(), self.line_bytes));
    }
}

impl Sink for Lines<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        let file = self.file;
        self.push(|| format!("{file}:{}:", line.line_number().unwrap_or(0)), line.bytes());
        Ok(true)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        self.push(|| format!("{}-", line.line_number().unwrap_or(0)), line.bytes());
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
    let mut results = Results { text: String::new(), max_bytes: query.output_bytes, omitted: 0 };
    let files = files(&root, &here, query.glob.as_deref())?;
    match &query.regex {
        None => files.for_each(|path| results.push(|| shown(&path))),
        Some(regex) => {
            let matcher = RegexMatcherBuilder::new().multi_line(true).crlf(true).build(regex)?;
            let context = query.context.min(MAX_CONTEXT_LINES);
            let mut searcher = SearcherBuilder::new()
                .before_context(context)
                .after_context(context)
                .line_terminator(grep_matcher::LineTerminator::crlf())
                .binary_detection(BinaryDetection::quit(0))
                .heap_limit(Some(HEAP_BYTES))
                .build();
            for path in files.filter(|path| path.is_file()) {
                let sink = Lines { results: &mut results, file: &shown(&path), line_bytes: query.line_bytes };
                // A file that the sandbox hides is passed over, as if it were not there.
                if let Err(error) = searcher.search_path(&matcher, &path, sink)
                    && !matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound)
                {
                    results.push(|| format!("[{} was not searched to its end: {error}]", shown(&path)));
                }
            }
        }
    }
    Ok(match results.omitted {
        _ if results.text.is_empty() => "No matches.".into(),
        0 => results.text,
        omitted => format!("{}[{omitted} more lines; narrow the pattern or the path]", results.text),
    })
}

fn files(
    root: &Path,
    workspace: &Path,
    glob: Option<&str>,
) -> Result<impl Iterator<Item = PathBuf>, ToolError> {
    let glob = glob.filter(|glob| !glob.is_empty()).map(matcher).transpose()?;
    let walk = ignore::WalkBuilder::new(root)
        .hidden(false)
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
        glob.as_ref().is_none_or(|glob| forms.into_iter().flatten().any(|form| glob.is_match(form)))
    }))
}

/// A pattern with no `/` matches a name at any depth.
fn matcher(glob: &str) -> Result<GlobMatcher, ToolError> {
    let glob = if glob.contains('/') { glob.trim_start_matches("./").into() } else { format!("**/{glob}") };
    Ok(GlobBuilder::new(&glob).literal_separator(true).build()?.compile_matcher())
}
