//! Copies the rows of one table, in either direction.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqliteConnection};

use crate::store::statement::{ROWS_PER_INSERT, Statement};
use crate::store::values::Arg;

/// A catalog or a call's arguments can be megabytes, so rows alone do not bound an insert.
const BYTES_PER_INSERT: usize = 8 * 1024 * 1024;

pub struct Column {
    pub name: String,
    kind: String,
}

pub(super) struct Table<'a> {
    pub name: &'a str,
    pub columns: &'a [Column],
}

pub(super) trait Values {
    fn value(&self, column: &Column) -> Result<Arg>;
}

macro_rules! values_of {
    ($($row:ty),+) => {$(
        impl Values for $row {
            fn value(&self, column: &Column) -> Result<Arg> {
                let name = column.name.as_str();
                Ok(match column.kind.as_str() {
                    "TEXT" => Arg::Text(self.try_get(name)?),
                    "BIGINT" => Arg::Integer(self.try_get(name)?),
                    "BOOLEAN" => Arg::Boolean(self.try_get(name)?),
                    "BYTEA" => Arg::Bytes(self.try_get(name)?),
                    other => bail!("the column {name} has the type {other:?}, which no migration uses"),
                })
            }
        }
    )+};
}
values_of!(SqliteRow, PgRow);

/// Our tables, which leaves out SQLite's own and the record of migrations.
pub async fn schema(connection: &mut SqliteConnection) -> Result<BTreeMap<String, Vec<Column>>> {
    let columns: Vec<(String, String, String)> = sqlx::query_as(
        "SELECT tables.name, columns.name, columns.type
         FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
         WHERE tables.type = 'table' AND tables.name NOT GLOB 'sqlite_*' AND tables.name NOT GLOB '_*'",
    )
    .fetch_all(connection)
    .await?;
    let mut tables: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (table, name, kind) in columns {
        tables.entry(table).or_default().push(Column { name, kind });
    }
    Ok(tables)
}

impl Table<'_> {
    pub fn select(&self) -> String {
        format!("SELECT {} FROM {}", self.column_names(), quoted(self.name))
    }

    /// Even a new target has rows, which a migration put there.
    pub fn delete(&self) -> String {
        format!("DELETE FROM {}", quoted(self.name))
    }

    /// `insert` runs a statement at the target, and says how many rows that took.
    pub async fn copy(
        &self,
        mut rows: BoxStream<'_, sqlx::Result<impl Values>>,
        mut insert: impl AsyncFnMut(Statement) -> Result<u64>,
    ) -> Result<u64> {
        let text = format!("INSERT INTO {} ({}) VALUES", quoted(self.name), self.column_names());
        let copying = async {
            let (mut copied, mut is_last) = (0, false);
            while !is_last {
                let (mut chunk, mut bytes) = (Vec::new(), 0);
                while chunk.len() < ROWS_PER_INSERT && bytes < BYTES_PER_INSERT && !is_last {
                    match rows.try_next().await? {
                        Some(row) => {
                            let values = self.columns.iter().map(|column| row.value(column));
                            let values = values.collect::<Result<Vec<_>>>()?;
                            bytes += values.iter().map(size).sum::<usize>();
                            chunk.push(values);
                        }
                        None => is_last = true,
                    }
                }
                if !chunk.is_empty() {
                    let expected = chunk.len() as u64;
                    let inserted = insert(Statement { text: text.clone(), args: Vec::new() }.tuples(chunk)).await?;
                    ensure!(inserted == expected, "the target took {inserted} of {expected} rows");
                    copied += inserted;
                }
            }
            Ok(copied)
        };
        copying.await.with_context(|| format!("cannot copy the table {}", self.name))
    }

    fn column_names(&self) -> String {
        self.columns.iter().map(|column| quoted(&column.name)).collect::<Vec<_>>().join(", ")
    }
}

fn size(value: &Arg) -> usize {
    match value {
        Arg::Text(Some(text)) => text.len(),
        Arg::Bytes(Some(bytes)) => bytes.len(),
        _ => 0,
    }
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
