//! Reads a run's backlog from its source, again whenever that has changed, and adds to a plan's.

use std::collections::HashSet;
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use bogie_rail::short_hash;
use bogie_swarm_flow::{BacklogItem, NewItem};

use super::{MOST_ITEMS, folder, items_of, key_of, list, task_item};
use crate::clients::github::GitHub;
use crate::config::BacklogSource;
use crate::error::{Error, Result, blocking};
use crate::text::{one_line, read_text};

/// How often GitHub is asked for new issues.
const ISSUES_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub(crate) struct BacklogReader {
    pub source: BacklogSource,
    pub github: GitHub,
}

/// What a source held at one moment.
#[derive(Clone, Default)]
pub(crate) struct Listing {
    pub items: Vec<BacklogItem>,
    /// The text of a plan's specification.
    pub spec: Option<String>,
    /// False if a plan has not been written yet.
    pub exists: bool,
    pub warnings: Vec<String>,
}

impl BacklogReader {
    /// Items may refer to the `complete` ones, by their keys, although the source no longer has those.
    pub async fn read(&self, complete: HashSet<String>) -> Result<Listing> {
        let source = self.source.clone();
        let BacklogSource::Issues(label) = &source else {
            return blocking(move || read_files(&source, &complete)).await;
        };
        let issues = self.github.issues(label, MOST_ITEMS + 1).await.map_err(Error::Refused)?;
        if issues.len() > MOST_ITEMS {
            return Err(Error::refused(format!("more than {MOST_ITEMS} open issues have the label {label}")));
        }
        // Anyone may write an issue, so nothing in its text is read as a key.
        let items = issues.into_iter().map(|issue| {
            let title = one_line(&issue.title);
            let text = issue.body.replace("\r\n", "\n");
            let mut item = task_item(format!("#{}", issue.number), title, text, Vec::new());
            item.issue = Some(issue.number);
            item
        });
        Ok(Listing { items: items.collect(), exists: true, ..Listing::default() })
    }

    /// A value that changes when the source is worth reading again. It blocks the thread.
    pub fn stamp(&self) -> String {
        let Some(path) = self.source.items_path() else {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            return (now.as_secs() / ISSUES_INTERVAL.as_secs()).to_string();
        };
        let files = if path.is_dir() { folder::files(&path).unwrap_or_default() } else { vec![path] };
        let stamps = files
            .iter()
            .map(|file| (file, file.metadata().ok().map(|found| (found.len(), found.modified().ok()))));
        short_hash(format!("{:?}", Vec::from_iter(stamps)))
    }

    /// Appends `items` to a plan's backlog, apart from those that it has already. It blocks the thread.
    pub fn add(&self, items: &[NewItem], complete: &HashSet<String>) -> Result<()> {
        let (BacklogSource::Plan(spec), Some(path)) = (&self.source, self.source.items_path()) else {
            return Err(Error::refused("items can be added only to the backlog of --plan"));
        };
        let before = if path.exists() { read_text(&path)? } else { String::new() };
        let mut added = match before.is_empty() {
            true => format!("# The plan for {}\n\n", spec.file_name().unwrap_or_default().display()),
            false => "\n".into(),
        };
        for item in items {
            // A process may have died between adding these and recording that.
            added.extend(Some(list::render(item)?).filter(|lines| !before.contains(lines)));
        }
        let whole = list::parse(&path, &format!("{before}{added}"))?;
        let open = items_of(&whole.entries, complete)?;
        let is_listed = |item: &&NewItem| {
            let key = key_of(&item.title);
            open.iter().any(|open| open.key == key)
        };
        if let Some(item) = items.iter().find(|item| !is_listed(item)) {
            return Err(Error::refused(format!("`{}` cannot be the title of a new item", item.title)));
        }
        append(&path, &added).map_err(Error::at(&path))
    }
}

/// A new file appears whole or not at all, since its presence says that the plan is made. No link is followed, since
/// a repository could point one at any file of the user's.
fn append(path: &Path, text: &str) -> std::io::Result<()> {
    if path.exists() {
        let mut file = File::options().append(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
        return file.write_all(text.as_bytes());
    }
    let folder = path.parent().unwrap_or(path);
    let mut draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    draft.write_all(text.as_bytes())?;
    Ok(draft.persist(path).map(drop)?)
}

fn read_files(source: &BacklogSource, complete: &HashSet<String>) -> Result<Listing> {
    let mut listing = Listing::default();
    let path = source.items_path().unwrap_or_default();
    if let BacklogSource::Plan(spec) = source {
        let text = Some(read_text(spec)?).filter(|text| !text.trim().is_empty());
        listing.spec = Some(text.ok_or("the specification is empty").map_err(Error::in_file(spec))?);
        if !path.exists() {
            return Ok(listing);
        }
    }
    let entries = if path.is_dir() {
        folder::files(&path)?.iter().map(|file| folder::parse(file)).collect::<Result<_>>()?
    } else {
        let list::List { entries, unboxed, under_ticked } = list::parse(&path, &read_text(&path)?)?;
        for (lines, what) in
            [(unboxed, "bullets with no `[ ]`"), (under_ticked, "open boxes under a ticked item")]
        {
            let lines = Vec::from_iter(lines.iter().take(10).map(usize::to_string)).join(", ");
            let warning = format!("{}: {what} are not items: line {lines}", path.display());
            listing.warnings.extend((!lines.is_empty()).then_some(warning));
        }
        entries
    };
    if entries.is_empty() && complete.is_empty() {
        let how = if path.is_dir() { "give each a Markdown file" } else { "write each as `- [ ] TITLE`" };
        return Err(Error::in_file(&path)(format!("it has no items; {how}")));
    }
    Ok(Listing { items: items_of(&entries, complete)?, exists: true, ..listing })
}
