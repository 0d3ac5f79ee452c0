//! The record of calls: its rows, and writing them.

pub mod search;

use super::statement::sql;
use super::users::fold;
use super::values::{Arg, Bind, words};
use super::{Conn, Result};
use crate::policy::scope::Level;
use crate::policy::time::Time;

pub const ID_PREFIX: &str = "call";
/// A row has many columns, so a prepared statement for more would take much memory.
const ROWS_PER_INSERT: usize = 16;

words! {
    /// Whether a call read, changed or only tried.
    Class {
        Read = "read",
        Create = "create",
        Refused = "refused",
    }
}

impl From<Level> for Class {
    fn from(level: Level) -> Self {
        if level == Level::Create { Self::Create } else { Self::Read }
    }
}

#[derive(Clone, sqlx::FromRow)]
pub struct CallRow {
    pub id: String,
    pub at: Time,
    pub last_at: Option<Time>,
    pub count: i64,
    pub user_id: String,
    pub username: String,
    pub credential_id: String,
    pub credential_name: String,
    pub client_id: Option<String>,
    pub resource_id: String,
    pub resource: String,
    pub action: String,
    pub uri: Option<String>,
    pub prompt: Option<String>,
    pub via: Option<String>,
    pub unlisted: bool,
    pub class: Class,
    pub outcome: String,
    pub cause: Option<String>,
    pub error_code: Option<i64>,
    pub micros: Option<i64>,
    pub address: Option<String>,
    pub trace_id: Option<String>,
}

/// What has to be on disk before a call runs.
pub struct Begun {
    /// The call's own, and one for each action that it dispatches to.
    pub rows: Vec<CallRow>,
    /// They belong to the first row.
    pub sealed_arguments: Option<Vec<u8>>,
}

pub fn arguments_place(id: &str) -> String {
    format!("arguments {id}")
}

/// If a caller has hung up, the end of its call may be there first.
pub async fn begin(tx: &mut Conn, calls: &[&Begun]) -> Result<()> {
    insert(tx, &calls.iter().flat_map(|call| &call.rows).collect::<Vec<_>>(), "NOTHING").await?;
    let arguments =
        calls.iter().filter_map(|call| Some(vec![call.rows.first()?.id.arg(), call.sealed_arguments.as_ref()?.arg()]));
    let arguments: Vec<_> = arguments.collect();
    if arguments.is_empty() {
        return Ok(());
    }
    sql!("INSERT INTO call_arguments (id, sealed_arguments) VALUES").tuples(arguments).run(tx).await
}

/// A row that is there takes the new outcome or count, so writing one twice does no harm. No two have one id.
pub async fn save(tx: &mut Conn, rows: &[&CallRow]) -> Result<()> {
    let (counts, singles): (Vec<&CallRow>, Vec<&CallRow>) = rows.iter().partition(|row| row.count > 1);
    // Apart, because SQLite writes the index of every column that is set.
    let counted = "UPDATE SET count = excluded.count, last_at = excluded.last_at, error_code = NULL, micros = NULL,
                   address = NULL, trace_id = NULL, prompt = NULL, uri = NULL, via = NULL";
    let ended = "UPDATE SET class = excluded.class, outcome = excluded.outcome, cause = excluded.cause,
                 error_code = excluded.error_code, micros = excluded.micros";
    insert(tx, &counts, counted).await?;
    insert(tx, &singles, ended).await
}

async fn insert(tx: &mut Conn, rows: &[&CallRow], on_conflict: &'static str) -> Result<()> {
    for chunk in rows.chunks(ROWS_PER_INSERT) {
        let insert = sql!(
            "INSERT INTO calls (id, at, last_at, count, user_id, username, folded_user, credential_id, credential_name,
                 folded_credential, client_id, resource_id, resource, action, uri, prompt, via, unlisted, class,
                 outcome, cause, error_code, micros, address, trace_id) VALUES"
        );
        insert.tuples(chunk.iter().map(|row| row.args())).then("ON CONFLICT (id) DO").then(on_conflict).run(tx).await?;
    }
    Ok(())
}

/// Those of `ids` that have any.
pub async fn sealed_arguments(conn: &mut Conn, ids: &[&str]) -> Result<Vec<(String, Vec<u8>)>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let kept = sql!("SELECT id, sealed_arguments FROM call_arguments WHERE sealed_arguments IS NOT NULL AND id IN");
    kept.tuples([ids.iter().map(Bind::arg).collect()]).all(conn).await
}

impl CallRow {
    fn args(&self) -> Vec<Arg> {
        vec![
            self.id.arg(),
            self.at.arg(),
            self.last_at.arg(),
            self.count.arg(),
            self.user_id.arg(),
            self.username.arg(),
            fold(&self.username).arg(),
            self.credential_id.arg(),
            self.credential_name.arg(),
            fold(&self.credential_name).arg(),
            self.client_id.arg(),
            self.resource_id.arg(),
            self.resource.arg(),
            self.action.arg(),
            self.uri.arg(),
            self.prompt.arg(),
            self.via.arg(),
            self.unlisted.arg(),
            self.class.arg(),
            self.outcome.arg(),
            self.cause.arg(),
            self.error_code.arg(),
            self.micros.arg(),
            self.address.arg(),
            self.trace_id.arg(),
        ]
    }
}
