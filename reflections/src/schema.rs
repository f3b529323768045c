//! The store's format, and a lesson as a row of it.

use rusqlite::{Connection, Row};

use crate::Lesson;
use crate::store::Cause;
use crate::words::stemmed;

/// The SQL that migrates each format to the next, beginning with an empty file.
const MIGRATIONS: [&str; 2] = [
    include_str!("schema.sql"),
    "ALTER TABLE lessons ADD COLUMN examples TEXT NOT NULL DEFAULT '[]' /* a JSON array */;
     ALTER TABLE lessons ADD COLUMN stemmed TEXT /* the stems of each of its texts, on a line */;",
];
/// The version that this build writes, and the newest that it reads.
const FORMAT: u32 = MIGRATIONS.len() as u32;
const APPLICATION_ID: i32 = 0x626f_6769;

/// The file's format, which is 0 if it is empty. One that is not ours, or is newer, is refused.
pub(crate) fn format(connection: &Connection) -> Result<u32, Cause> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
    match connection.query_row(query, [], |row| <(i32, i32, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(0),
        (APPLICATION_ID, format, _) => {
            u32::try_from(format).ok().filter(|format| (1..=FORMAT).contains(format)).ok_or_else(|| {
                format!("it has format {format} and this Bogie reads up to {FORMAT}; upgrade Bogie").into()
            })
        }
        _ => Err("it is a database of another program's".into()),
    }
}

/// Brings a store to [`FORMAT`]. The caller holds the lock, since another process may be doing the same.
pub(crate) fn upgrade(store: &Connection) -> Result<(), Cause> {
    for (step, format) in MIGRATIONS.iter().zip(1..).skip(format(store)? as usize) {
        store.execute_batch(step)?;
        store.execute_batch(&format!(
            "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {format};"
        ))?;
    }
    Ok(())
}

pub(crate) fn lesson(row: &Row<'_>) -> rusqlite::Result<Lesson> {
    let damaged =
        |error| rusqlite::Error::FromSqlConversionFailure(0, rusqlite::types::Type::Text, Box::new(error));
    Ok(Lesson {
        id: row.get("id")?,
        scope: row.get("scope")?,
        when: row.get("when")?,
        advice: row.get("advice")?,
        evidence: row.get("evidence")?,
        keywords: serde_json::from_str(&row.get::<_, String>("keywords")?).map_err(damaged)?,
        examples: serde_json::from_str(newer_column(row, "examples")?.as_deref().unwrap_or("[]"))
            .map_err(damaged)?,
        run: row.get("run")?,
        outcome: serde_json::from_value(row.get::<_, String>("outcome")?.into()).map_err(damaged)?,
        created: row.get::<_, i64>("created")?.cast_unsigned(),
        seen: row.get("seen")?,
        helped: row.get("helped")?,
        failed: row.get("failed")?,
    })
}

/// A lesson, and its [`stemmed`] texts.
pub(crate) fn with_stems(row: &Row<'_>) -> rusqlite::Result<(Lesson, String)> {
    let lesson = lesson(row)?;
    let stemmed = newer_column(row, "stemmed")?.unwrap_or_else(|| stemmed(&lesson));
    Ok((lesson, stemmed))
}

/// Reads a column that format 1 lacks.
fn newer_column(row: &Row<'_>, column: &str) -> rusqlite::Result<Option<String>> {
    match row.get(column) {
        Err(rusqlite::Error::InvalidColumnName(_)) => Ok(None),
        value => value,
    }
}
