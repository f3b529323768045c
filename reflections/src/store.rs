//! The lessons of all repositories, in one SQLite file that many processes share.

use std::collections::HashSet;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OpenFlags, OptionalExtension, TransactionBehavior, params};

use crate::merge::merged;
use crate::words::{gist, stemmed, stems};
use crate::{Lesson, recall, schema};

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why the store could not be used. Its file is left as it is.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: Cause,
}

/// What may be done to a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// The file is not changed. If there is no file, the store has no lessons.
    Read,
    /// The file is created if need be. One in an earlier format, which earlier releases read, keeps that format
    /// until a lesson is added.
    Write,
}

/// An open store.
pub struct Store {
    connection: Connection,
    path: PathBuf,
    access: Access,
}

impl Store {
    /// Opens the file at `path`. Each operation waits up to `busy_timeout` for other processes.
    pub fn open(path: &Path, access: Access, busy_timeout: Duration) -> Result<Self, Error> {
        let open = || {
            if access == Access::Write {
                // Create the file so that only its owner can read it, because lessons quote source code. If
                // this fails, the file exists already or SQLite reports the error below.
                let _exists = std::fs::File::options().write(true).create_new(true).mode(0o600).open(path);
            }
            // SQLite would treat a file of one byte as an empty database.
            if path.metadata().is_ok_and(|file| file.len() == 1) {
                return Err("file is not a database".into());
            }
            let mut connection = match access {
                Access::Read if !path.exists() => Connection::open_in_memory()?,
                // The file is opened for writing too, or SQLite could not roll back what a killed writer left.
                Access::Read => Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?,
                Access::Write => Connection::open_with_flags(
                    path,
                    OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
                )?,
            };
            connection.busy_timeout(busy_timeout)?;
            if schema::format(&connection)? == 0 {
                if access == Access::Read {
                    connection = Connection::open_in_memory()?;
                }
                let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
                schema::upgrade(&transaction)?;
                transaction.commit()?;
            }
            // Deleted rows are overwritten, because a lesson that is forgotten may hold a secret.
            let pragma = if access == Access::Read { "query_only" } else { "secure_delete" };
            connection.pragma_update(None, pragma, true)?;
            Ok(connection)
        };
        open()
            .map(|connection| Self { connection, path: path.into(), access })
            .map_err(|cause| Error { path: path.into(), cause })
    }

    fn work<T>(
        &mut self,
        lock: TransactionBehavior,
        work: impl FnOnce(&Connection) -> Result<T, Cause>,
    ) -> Result<T, Error> {
        let whole = || {
            let transaction = self.connection.transaction_with_behavior(lock)?;
            let done = work(&transaction)?;
            transaction.commit()?;
            Ok(done)
        };
        whole().map_err(|cause| Error { path: self.path.clone(), cause })
    }

    fn read<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T, Cause>) -> Result<T, Error> {
        self.work(TransactionBehavior::Deferred, work)
    }

    fn write<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T, Cause>) -> Result<T, Error> {
        self.work(TransactionBehavior::Immediate, work)
    }

    /// The scope of the repository that goes by `names`: that of the first name which the store knows, or else
    /// the last name. The iterator is read no further than is needed.
    pub fn scope(&mut self, names: impl IntoIterator<Item = String>) -> Result<String, Error> {
        let mut unknown = Vec::new();
        let mut known = None;
        for name in names {
            let query = "SELECT scope FROM aliases WHERE alias = ?1 UNION ALL SELECT scope FROM scopes WHERE scope = ?1";
            known = self.read(|store| Ok(store.query_row(query, [&name], |row| row.get(0)).optional()?))?;
            if known.is_some() {
                break;
            }
            unknown.push(name);
        }
        let nameless = || Error { path: self.path.clone(), cause: "the repository has no name".into() };
        let scope = known.or_else(|| unknown.pop()).ok_or_else(nameless)?;
        if self.access == Access::Write {
            for alias in &unknown {
                self.write(|store| {
                    Ok(store.execute("INSERT OR IGNORE INTO aliases VALUES (?, ?)", [alias, &scope])?)
                })?;
            }
        }
        Ok(scope)
    }

    /// Keeps all of `lessons` or none, and returns each as it is stored. One that says the same as another of
    /// its scope merges with that.
    pub fn add(&mut self, lessons: impl IntoIterator<Item = Lesson>) -> Result<Vec<Lesson>, Error> {
        self.write(|store| {
            schema::upgrade(store)?;
            lessons.into_iter().map(|lesson| put(store, lesson.cleaned()?)).collect()
        })
    }

    /// The lesson with this id.
    pub fn get(&mut self, id: i64) -> Result<Option<Lesson>, Error> {
        self.read(|store| {
            Ok(store.query_row("SELECT * FROM lessons WHERE id = ?", [id], schema::lesson).optional()?)
        })
    }

    /// The lessons of `scope` and the global ones, or else all; oldest first.
    pub fn list(&mut self, scope: Option<&str>) -> Result<Vec<Lesson>, Error> {
        let query = "SELECT * FROM lessons WHERE ?1 IS NULL OR scope IN (?1, ?2) ORDER BY id";
        self.read(|store| {
            Ok(store
                .prepare(query)?
                .query_map((scope, Lesson::GLOBAL), schema::lesson)?
                .collect::<Result<_, _>>()?)
        })
    }

    /// The best matches for any `text` among the lessons of `scope` and the global ones, however weak.
    pub fn search(&mut self, scope: &str, text: &str) -> Result<Vec<Lesson>, Error> {
        self.read(|store| {
            Ok(recall::rank(store, &[scope, Lesson::GLOBAL], text)?
                .into_iter()
                .map(|found| found.lesson)
                .collect())
        })
    }

    /// Every lesson of `scope`, and every global one, that shares a word with `text` or holds it as it is. Those that
    /// [`search`](Self::search) finds come first, and then the others, newest first. It reads all the lessons.
    pub fn search_all(&mut self, scope: &str, text: &str) -> Result<Vec<Lesson>, Error> {
        let mut found = self.search(scope, text)?;
        let best: HashSet<_> = found.iter().map(|lesson| lesson.id).collect();
        let wanted: HashSet<_> = text.split_whitespace().flat_map(stems).collect();
        let phrase = text.trim().trim_matches('"').to_lowercase();
        let matches = |lesson: &Lesson| {
            lesson.text().to_lowercase().contains(&phrase)
                || stemmed(lesson).split_ascii_whitespace().any(|stem| wanted.contains(stem))
        };
        let all = self.list(Some(scope))?.into_iter().rev();
        found.extend(all.filter(|lesson| !best.contains(&lesson.id) && matches(lesson)));
        Ok(found)
    }

    /// The matches for `text` that are worth showing unasked: at most three, none retired and none below the
    /// floor of relevance.
    pub fn recall(&mut self, scope: &str, text: &str) -> Result<Vec<Lesson>, Error> {
        let found = self.read(|store| recall::rank(store, &[scope, Lesson::GLOBAL], text))?;
        // A global lesson may say the same as one of the repository's.
        let mut seen_gists = HashSet::new();
        Ok(found
            .into_iter()
            .filter(|found| found.is_relevant && !found.lesson.is_retired())
            .filter(|found| seen_gists.insert(gist(&found.lesson.text())))
            .take(3)
            .map(|found| found.lesson)
            .collect())
    }

    /// Removes all of these lessons, or none if one is unknown.
    pub fn forget(&mut self, ids: &[i64]) -> Result<(), Error> {
        self.write(|store| {
            for id in ids {
                let scope: Option<String> = store
                    .query_row("DELETE FROM lessons WHERE id = ? RETURNING scope", [id], |row| row.get(0))
                    .optional()?;
                store.execute(
                    "UPDATE scopes SET lessons = lessons - 1 WHERE scope = ?",
                    [scope.ok_or(format!("there is no lesson {id}"))?],
                )?;
                store.execute("DELETE FROM stems WHERE rowid = ?", [id])?;
                store.execute("DELETE FROM uses WHERE lesson = ?", [id])?;
            }
            // Until the index is optimised, it only marks the lessons' stems as deleted, and still holds them.
            Ok(store.execute_batch("INSERT INTO stems (stems) VALUES ('optimize')")?)
        })
    }

    /// Counts the verified outcome of `run` for or against the lessons that it was shown. A later outcome of the
    /// same run takes the place of its earlier one.
    pub(crate) fn credit(&mut self, run: &str, lessons: &[i64], helped: bool) -> Result<(), Error> {
        self.write(|store| {
            for id in lessons {
                let earlier: Option<bool> = store
                    .query_row("SELECT helped FROM uses WHERE lesson = ? AND run = ?", (id, run), |row| {
                        row.get(0)
                    })
                    .optional()?;
                let change = |side| i32::from(helped == side) - i32::from(earlier == Some(side));
                store.execute(
                    "UPDATE lessons SET helped = helped + ?, failed = failed + ? WHERE id = ?",
                    (change(true), change(false), id),
                )?;
                store.execute("INSERT OR REPLACE INTO uses VALUES (?, ?, ?)", (id, run, helped))?;
            }
            Ok(())
        })
    }
}

/// Stores a lesson, merging it with one of its scope that says the same.
fn put(store: &Connection, mut new: Lesson) -> Result<Lesson, Cause> {
    let gist = gist(&new.text());
    let mut equal = store.prepare_cached("SELECT * FROM lessons WHERE scope = ? AND gist = ?")?;
    let duplicate = equal.query_row((&new.scope, &gist), schema::lesson).optional()?;
    let is_new = duplicate.is_none();
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64);
    new.seen = new.seen.max(1);
    if new.created == 0 {
        new.created = now;
    }
    let mut lesson = match duplicate {
        Some(known) => merged(known, new),
        None => new,
    };
    let outcome = serde_json::to_value(lesson.outcome)?;
    let Lesson { id, scope, when, advice, evidence, keywords, run, created, seen, helped, failed, .. } =
        &lesson;
    let id = (!is_new).then_some(id);
    let keywords = serde_json::to_string(keywords)?;
    let examples = serde_json::to_string(&lesson.examples)?;
    let stemmed = stemmed(&lesson);
    let row = params![
        id,
        scope,
        when,
        advice,
        evidence,
        keywords,
        run,
        outcome.as_str(),
        created.cast_signed(),
        seen,
        helped,
        failed,
        gist,
        examples,
        stemmed
    ];
    store
        .prepare_cached(
            "INSERT OR REPLACE INTO lessons VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?
        .execute(row)?;
    lesson.id = store.last_insert_rowid();
    let count = "INSERT INTO scopes (scope, lessons) VALUES (?, 1) ON CONFLICT DO UPDATE SET lessons = lessons + ? RETURNING number";
    let number = store.prepare_cached(count)?.query_row((&lesson.scope, is_new), |row| row.get(0))?;
    store
        .prepare_cached("INSERT OR REPLACE INTO stems (rowid, words) VALUES (?, ?)")?
        .execute((lesson.id, recall::indexed(number, &stemmed)))?;
    Ok(lesson)
}
