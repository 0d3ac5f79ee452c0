//! Finding and summing up records of calls, in a time that does not depend on how many there are.

use super::{CallRow, Class, ID_PREFIX};
use crate::crypto::{first_id_at, time_of_id};
use crate::policy::time::Time;
use crate::store::search::{Deadline, Found, SLICE, Stop};
use crate::store::statement::{Statement, sql};
use crate::store::users::fold;
use crate::store::{Conn, Result};

/// Conditions that must all hold. Names are those that the records have, in any case.
#[derive(Clone, Default)]
pub struct CallFilter {
    pub username: Option<String>,
    /// Only beside `username`, since it has no index.
    pub user_id: Option<String>,
    pub credential_id: Option<String>,
    pub credential_name: Option<String>,
    pub client_id: Option<String>,
    pub client_name: Option<String>,
    pub resource: Option<String>,
    /// Only beside `resource`.
    pub resource_id: Option<String>,
    pub action: Option<String>,
    pub uri: Option<String>,
    pub outcome: Option<String>,
    pub class: Option<Class>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

/// The calls of one action by one user.
#[derive(sqlx::FromRow)]
pub struct Group {
    pub user_id: String,
    pub username: String,
    pub resource: String,
    pub action: String,
    pub calls: i64,
    pub errors: i64,
    pub refused: i64,
    /// These are over all groups.
    pub all_rows: i64,
    pub all_calls: i64,
    pub all_errors: i64,
    pub all_refused: i64,
    pub all_groups: i64,
    pub first_at: Time,
}

impl CallFilter {
    /// Those that usually leave the fewest records come first.
    fn conditions(&self) -> impl Iterator<Item = (&'static str, String)> {
        let folded = |name: &Option<String>| name.as_deref().map(fold);
        let is_usual = matches!(self.outcome.as_deref(), Some("ok" | "allowed"));
        let conditions = [
            ("uri", self.uri.clone()),
            ("credential_id", self.credential_id.clone()),
            ("folded_user", folded(&self.username)),
            ("client_id", self.client_id.clone()),
            ("folded_credential", folded(&self.credential_name)),
            ("folded_credential", folded(&self.client_name)),
            ("action", self.action.clone()),
            ("outcome", self.outcome.clone().filter(|_| !is_usual)),
            ("class", self.class.filter(|class| *class != Class::Read).map(|class| class.as_str().into())),
            ("resource", folded(&self.resource)),
            ("outcome", self.outcome.clone().filter(|_| is_usual)),
            ("class", self.class.filter(|class| *class == Class::Read).map(|class| class.as_str().into())),
            ("user_id", self.user_id.clone()),
            ("resource_id", self.resource_id.clone()),
        ];
        conditions.into_iter().filter_map(|(column, value)| Some((column, value?)))
    }

    /// Which of its conditions has the index that reaches furthest back with `rows` entries, and to when, unless that
    /// is to the end. A lone condition needs no bound, since every entry of its index matches.
    async fn furthest(&self, conn: &mut Conn, before: Option<Time>, rows: i64) -> Result<(usize, Option<Time>)> {
        let mut furthest = (0, None);
        if self.conditions().count() < 2 {
            return Ok(furthest);
        }
        let has_index = |(_, (column, _)): &(usize, (&str, String))| !["user_id", "resource_id"].contains(column);
        for (number, (column, value)) in Vec::from_iter(self.conditions().enumerate().filter(has_index)) {
            let entries = sql!("SELECT at FROM calls WHERE").then(column).with("= ?", value);
            let last = entries
                .then(self.partial_index_of(column))
                .and("at >= ?", self.since)
                .and("at < ?", before.into_iter().chain(self.until).min())
                .with("ORDER BY at DESC LIMIT 1 OFFSET ?", rows);
            let reach = last.column::<Time>(conn).await?.pop();
            if number == 0 || reach < furthest.1 {
                furthest = (number, reach);
            }
            if reach.is_none() {
                break;
            }
        }
        Ok(furthest)
    }

    /// What the filter implies, in the words of a smaller index of that column.
    fn partial_index_of(&self, column: &str) -> &'static str {
        match column {
            "folded_user" | "credential_id" if self.class.is_some_and(|it| it != Class::Read) => "AND class <> 'read'",
            "folded_credential" if self.client_name.is_some() => "AND client_id IS NOT NULL",
            _ => "",
        }
    }

    /// Newest first. Only indexes of the condition with the number `lead` fit, so no plan depends much on statistics.
    fn select(&self, statement: Statement, lead: usize, after: Option<&str>, limit: i64) -> Statement {
        let others = self.conditions().enumerate().filter(|(number, _)| *number != lead);
        let ordered = match self.conditions().nth(lead) {
            Some((column, value)) => others
                .fold(
                    statement.then("FROM calls WHERE").then(column).with("= ?", value),
                    |so_far, (_, (column, value))| so_far.then("AND").then(column).with("|| '' = ?", value),
                )
                .then(if self.client_name.is_some() { "AND client_id IS NOT NULL" } else { "" })
                .then(self.partial_index_of(column))
                .and("at >= ?", self.since)
                .and("at < ?", self.until)
                .and("at <= ?", after.and_then(time_of_id))
                .and("id || '' < ?", after)
                .then("ORDER BY at DESC, id DESC"),
            None => statement
                .then("FROM calls WHERE TRUE")
                .and("id >= ?", self.since.map(|time| first_id_at(ID_PREFIX, time)))
                // Of two upper bounds, a database may begin at the higher.
                .and("id < ?", after.map(str::to_owned).into_iter().chain(self.until_id()).min())
                .then("ORDER BY id DESC"),
        };
        ordered.with("LIMIT ?", limit)
    }

    fn until_id(&self) -> Option<String> {
        self.until.map(|time| first_id_at(ID_PREFIX, time))
    }
}

/// Newest first, beginning after the id `after`. It goes a slice at a time, as [`crate::store::search`] does.
pub async fn find(
    conn: &mut Conn,
    filter: &CallFilter,
    after: Option<&str>,
    limit: i64,
    deadline: Deadline,
) -> Result<Found<CallRow>> {
    let (mut rows, mut after) = (Vec::new(), after.map(str::to_owned));
    loop {
        let cursor = after.as_deref().and_then(time_of_id);
        let (lead, reach) = filter.furthest(conn, cursor, SLICE).await?;
        // One upper bound, as above.
        let until = filter.until.filter(|until| cursor.is_none_or(|cursor| cursor >= *until));
        let slice = CallFilter { since: reach.or(filter.since), until, ..filter.clone() };
        rows.extend(slice.select(sql!("SELECT *"), lead, after.as_deref(), limit - rows.len() as i64).all(conn).await?);
        let Some(at) = reach.filter(|_| (rows.len() as i64) < limit) else {
            return Ok(rows.into());
        };
        let first_of_its_time = format!("{}{:016}", first_id_at(ID_PREFIX, at), 0);
        if deadline.has_passed() {
            return Ok(Found { rows, stop: Some(Stop { after: first_of_its_time, at }) });
        }
        after = Some(first_of_its_time);
    }
}

/// The largest `groups` among the newest `rows` records, and when those begin, if older ones may match too. Where each
/// of several conditions is frequent, it looks at no more than twice `rows`.
pub async fn summarize(
    conn: &mut Conn,
    filter: &CallFilter,
    rows: i64,
    groups: i64,
) -> Result<(Vec<Group>, Option<Time>)> {
    let (lead, reach) = filter.furthest(conn, None, 2 * rows).await?;
    let start = sql!(
        "SELECT user_id, username, resource, action, calls, errors, refused,
                CAST(SUM(records) OVER () AS BIGINT) AS all_rows, CAST(SUM(calls) OVER () AS BIGINT) AS all_calls,
                CAST(SUM(errors) OVER () AS BIGINT) AS all_errors, CAST(SUM(refused) OVER () AS BIGINT) AS all_refused,
                COUNT(*) OVER () AS all_groups, MIN(first) OVER () AS first_at
         FROM (SELECT user_id, username, resource, action, COUNT(*) AS records, MIN(at) AS first,
                      CAST(SUM(count) AS BIGINT) AS calls,
                      CAST(SUM(CASE WHEN class <> 'refused' AND outcome IN ('tool_error', 'failed') THEN count ELSE 0 END)
                           AS BIGINT) AS errors,
                      CAST(SUM(CASE WHEN class = 'refused' THEN count ELSE 0 END) AS BIGINT) AS refused
               FROM (SELECT at, count, user_id, username, resource, action, class, outcome"
    );
    let groups: Vec<Group> = CallFilter { since: reach.or(filter.since), ..filter.clone() }
        .select(start, lead, None, rows)
        .then(") AS newest GROUP BY user_id, username, resource, action) AS grouped")
        .with("ORDER BY calls DESC, username, resource, action LIMIT ?", groups)
        .all(conn)
        .await?;
    let only_since = groups.first().filter(|any| any.all_rows == rows).map(|any| any.first_at).or(reach);
    Ok((groups, only_since))
}
