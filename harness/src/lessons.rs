//! Joins the store of lessons to a workspace and to an agent.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Block, Event, Purpose, State, Stop, async_trait};
use bogie_reflections::{Access, Author, Place, Reflections, Store};
use git2::Repository;

use crate::agent::Meter;
use crate::config::top_of;
use crate::error::{Error, Result};
use crate::home::{Home, make_private};
use crate::launch::Launch;
use crate::secrets::without_keys;
use crate::setup::Setup;

const FILE: &str = "reflections.db";
const REPLY_TOKENS: u64 = 4_000;
/// The work is done, so this last call is not waited for long.
const TO_REFLECT: Duration = Duration::from_secs(120);
const TO_OPEN: Duration = Duration::from_secs(30);

/// Opens the store of lessons that `launch` names, and gives the scope of its workspace there.
pub fn lessons(home: &Home, launch: &Launch, access: Access) -> Result<(Store, String)> {
    let setup = Setup::new(home, launch, None)?;
    let file = file(&setup)?;
    if access == Access::Write {
        file.parent().map(make_private).transpose()?;
    }
    let mut store = Store::open(&file, access, TO_OPEN).map_err(Error::failed)?;
    let scope = store.scope(names(setup.workspace)).map_err(Error::failed)?;
    Ok((store, scope))
}

fn file(setup: &Setup) -> Result<PathBuf> {
    let Some(file) = setup.config.settings.reflections.store.clone() else {
        return Ok(setup.home.data.join(FILE));
    };
    let folder = file.parent().and_then(|folder| folder.canonicalize().ok()).filter(|_| !file.is_dir());
    let folder = folder
        .ok_or("a store of lessons is a file in a folder that exists")
        .map_err(Error::in_file(&file))?;
    let writable =
        setup.config.settings.sandbox.allow_write.iter().filter_map(|path| path.canonicalize().ok());
    match writable.chain([setup.workspace.clone()]).find(|place| folder.starts_with(place)) {
        Some(place) => Err(Error::in_file(&file)(format!(
            "a store of lessons must be where agents cannot write, and they can in {}; move it, or name another repository with -C",
            place.display()
        ))),
        None => Ok(file),
    }
}

/// The names that a repository goes by in all its clones and worktrees: its origin, and then its first commit,
/// which takes longer to find. Anything else goes by its path.
fn names(workspace: PathBuf) -> impl Iterator<Item = String> {
    let top = top_of(&workspace).to_owned();
    let git = Repository::open(&top).ok();
    let origin = git
        .as_ref()
        .and_then(|git| address(&String::from_utf8_lossy(git.find_remote("origin").ok()?.url_bytes())));
    let has_origin = origin.is_some();
    let first_commit = move || {
        let git = git.filter(|git| !git.is_shallow())?;
        let (mut walk, path) = (git.revwalk().ok()?, git.head().ok()?.target()?);
        walk.simplify_first_parent().and(walk.push(path)).ok()?;
        Some(format!("commit:{}", walk.last()?.ok()?))
    };
    let last = move || first_commit().or_else(|| (!has_origin).then(|| path_name(&top)));
    origin.into_iter().chain(std::iter::once_with(last).flatten())
}

fn path_name(top: &Path) -> String {
    format!(
        "path:{:.120}:{}",
        top.display(),
        crate::rails::progress::short_hash(top.as_os_str().as_encoded_bytes())
    )
}

/// The host and path of a remote, whatever the protocol and the user. A local folder has none.
fn address(url: &str) -> Option<String> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (host, path) = rest.rsplit_once('@').map_or(rest, |(_, rest)| rest).split_once([':', '/'])?;
    let is_remote = url.contains(':') && !host.is_empty() && !host.starts_with('.');
    is_remote.then(|| {
        format!(
            "origin:{:.180}",
            format!("{host}/{}", path.trim_matches('/').trim_end_matches(".git")).to_lowercase()
        )
    })
}

/// The rail for an agent with this meter. A stack that is only described has none.
pub(crate) fn rail(setup: &Setup, meter: Option<&Meter>) -> Result<Reflections> {
    let is_off = setup.config.settings.without.iter().any(|rail| rail == "reflections");
    let (file, workspace) = (if is_off { PathBuf::new() } else { file(setup)? }, setup.workspace.clone());
    let access =
        if setup.config.settings.reflections.frozen == Some(true) { Access::Read } else { Access::Write };
    let new = || Arc::new(Place::new(file, access, move || names(workspace.clone())));
    let place = if is_off { new() } else { setup.family.lessons.get_or_init(new).clone() };
    let author = meter.map(|meter| {
        let meter = Meter { retries: meter.retries.min(1), ..meter.clone() };
        Arc::new(Reflector { run: setup.family.run().into(), meter, is_child: setup.descent.is_child })
            as Arc<dyn Author>
    });
    Ok(Reflections::new(place, author))
}

struct Reflector {
    run: String,
    meter: Meter,
    /// A run may have thousands of those, and none sees its outcome.
    is_child: bool,
}

#[async_trait]
impl Author for Reflector {
    fn run(&self) -> &str {
        &self.run
    }

    fn key(&self) -> &str {
        &self.meter.affinity
    }

    async fn reflect(&self, state: &State, question: String) -> Option<String> {
        let reply = match state.consultation(Purpose::Reflection) {
            _ if self.is_child => return None,
            Some(paid_for) => paid_for.clone(),
            None => {
                self.meter.journal.show(Event::Progress { text: "reflecting on the run".into() });
                let reply = self.meter.consult(state.clone(), question, Purpose::Reflection, REPLY_TOKENS);
                let reply = self.meter.stopped.run_until_cancelled(tokio::time::timeout(TO_REFLECT, reply));
                reply.await?.ok()?.ok()?.ok()?
            }
        };
        Some(if reply.stop == Stop::Refused {
            String::new()
        } else {
            without_keys(&Block::words(&reply.blocks))
        })
    }

    fn learnt(&self, lessons: usize) {
        let text = match lessons {
            0 => "learnt no lesson".into(),
            1 => "learnt 1 lesson; `bogie reflections list` shows it".into(),
            _ => format!("learnt {lessons} lessons; `bogie reflections list` shows them"),
        };
        self.meter.journal.show(Event::Progress { text });
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_origin_is_the_same_over_any_protocol_and_keeps_no_password() {
        for url in
            ["https://me:secret@Example.com/a/b.git/", "git@example.com:a/b", "ssh://git@example.com/a/b.git"]
        {
            assert_eq!(super::address(url).as_deref(), Some("origin:example.com/a/b"));
        }
        assert_eq!(["/srv/a", "../a", "a/b", "file:///srv/a"].map(super::address), [None, None, None, None]);
    }
}
