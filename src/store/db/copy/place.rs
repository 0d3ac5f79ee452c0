//! Notices a database that is a copy of the one that was in use, and so may lack what happened there since.
//!
//! A SQLite backup carries a mark. On PostgreSQL the instance notes where one row lies that nothing else writes: its
//! database's and table's OIDs, and the transaction that wrote it. Loading a dump or copying a template changes those; a
//! vacuum, physical replication and `pg_upgrade` to version 15 or later do not.

use crate::store::db::sqlite::mark::Mark;
use crate::store::statement::sql;
use crate::store::{Conn, Result};

/// Of a row of `_sqlx_migrations`. A macro, so that both statements stay constants.
macro_rules! place {
    () => {
        "concat_ws('.', (SELECT oid FROM pg_database WHERE datname = current_database()), tableoid, xmin)"
    };
}

/// By way of JSON, so that it reads a database from before the column, too. NULL if no place was noted.
pub(super) const HAS_MOVED: &str = concat!(
    "SELECT (to_jsonb(instance) ->> 'place') <> (SELECT ",
    place!(),
    " FROM _sqlx_migrations WHERE version = 1) FROM instance"
);

/// It writes the row anew, or two loads of a dump into two new clusters could put it in the same place.
pub(super) const SETTLE: &str = concat!(
    "WITH written AS (UPDATE _sqlx_migrations SET success = success WHERE version = 1 RETURNING ",
    place!(),
    " AS place) UPDATE instance SET place = (SELECT place FROM written)"
);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Same,
    NotNoted,
    Moved,
}

pub async fn find(conn: &mut Conn) -> Result<Place> {
    if is_postgres(conn) {
        let (has_moved,): (Option<bool>,) = sql!(HAS_MOVED).one(conn).await?;
        return Ok(has_moved.map_or(Place::NotNoted, |moved| if moved { Place::Moved } else { Place::Same }));
    }
    let (number,) = sql!(Mark::QUERY).one(conn).await?;
    Ok(if Mark::from_number(number) == Mark::InUse { Place::Same } else { Place::Moved })
}

/// Makes this the database that is in use.
pub async fn settle(tx: &mut Conn) -> Result<()> {
    sql!(if is_postgres(tx) { SETTLE } else { Mark::InUse.statement() }).run(tx).await
}

fn is_postgres(conn: &Conn) -> bool {
    matches!(conn, Conn::PostgresPool(..) | Conn::PostgresTransaction(..))
}
