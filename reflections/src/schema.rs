//! The store's format, and a lesson as a row of it.

use rusqlite::{Connection, Row, TransactionBehavior};

use crate::Lesson;
use crate::store::Cause;

/// The version that this build writes, and the newest that it reads.
const FORMAT: i32 = 1;
const APPLICATION: i32 = 0x626f_6769;

/// Whether the file has its tables. One that is not ours, or is newer, is refused.
pub(crate) fn is_ready(connection: &Connection) -> Result<bool, Cause> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
    match connection.query_row(query, [], |row| <(i32, i32, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(false),
        (APPLICATION, FORMAT, _) => Ok(true),
        (APPLICATION, format, _) => {
            Err(format!("it has format {format} and this Bogie reads up to {FORMAT}; upgrade Bogie").into())
        }
        _ => Err("it is a database of another program's".into()),
    }
}

pub(crate) fn create(connection: &mut Connection) -> Result<(), Cause> {
    // Another process may be doing the same.
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if !is_ready(&transaction)? {
        transaction.execute_batch(include_str!("schema.sql"))?;
        transaction.execute_batch(&format!(
            "PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT};"
        ))?;
    }
    Ok(transaction.commit()?)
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
        run: row.get("run")?,
        outcome: serde_json::from_value(row.get::<_, String>("outcome")?.into()).map_err(damaged)?,
        created: row.get::<_, i64>("created")?.cast_unsigned(),
        seen: row.get("seen")?,
        helped: row.get("helped")?,
        failed: row.get("failed")?,
    })
}
