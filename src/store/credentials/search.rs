//! Finding keys and grants among very many.

use std::time::Duration;

use super::{CredentialFilter, CredentialKind, Listed, Status, select_listed};
use crate::policy::time::{DAY, Time};
use crate::store::search::{Deadline, Found, Indexed, Range, SLICE, Search, Stop, age_of};
use crate::store::statement::{Statement, sql};
use crate::store::users::fold;
use crate::store::{Conn, Result};

pub const EXPIRES_SOON: Duration = Duration::from_secs(14 * DAY.as_secs());
pub const LIES_UNUSED: Duration = Duration::from_secs(30 * DAY.as_secs());
/// Where more users or resources than this cause a status, it is frequent enough to be found without an index.
const MAX_CAUSES: usize = 500;

/// Why an active key wants an admin's attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    /// It ends within [`EXPIRES_SOON`] and has no successor.
    Expiring,
    /// It has not been used, or made, within [`LIES_UNUSED`].
    Unused,
}

#[derive(Clone, Copy)]
pub enum Order {
    /// Each newest first.
    KeysThenGrants,
    NewestFirst,
    /// Only such keys: those that expire first, or that fell out of use last.
    Of(Concern),
}

/// A place in the order of a concern.
type Place = (Time, String);

/// Begins after the credential with the id `after`.
pub async fn find(
    conn: &mut Conn,
    filter: &CredentialFilter,
    order: Order,
    after: Option<&str>,
    limit: i64,
    now: Time,
    deadline: Deadline,
) -> Result<Found<Listed>> {
    let indexed = indexed_conditions(conn, filter, now).await?;
    let rest =
        CredentialFilter { ids: None, kind: None, user_id: None, resource_id: None, client_id: None, ..filter.clone() };
    let (select, others) = (|| select_listed(now), |statement| rest.apply(statement, now));
    // Any other status takes several look-ups for each row.
    let largest_slice = if filter.status.is_some_and(|it| !matches!(it, Status::Revoked | Status::Expired)) {
        SLICE / 3
    } else {
        SLICE
    };
    let search =
        Search { table: "credentials", select: &select, indexed: &indexed, others: &others, id_of, largest_slice };
    let mut prefixes = prefixes(filter);
    match order {
        Order::NewestFirst => {
            let range =
                |prefix| Range::of(prefix).before(after.map(|id| format!("{prefix}_{}", age_of(id))).as_deref());
            search.run(conn, prefixes.map(range).collect(), limit, deadline).await
        }
        Order::KeysThenGrants => {
            let mut all = Found::default();
            for range in prefixes.map(|prefix| Range::of(prefix).before(after)).filter(|it| it.from < it.before) {
                let found = search.run(conn, vec![range], limit - all.rows.len() as i64, deadline).await?;
                all.rows.extend(found.rows);
                if found.stop.is_some() {
                    return Ok(Found { stop: found.stop, ..all });
                }
            }
            Ok(all)
        }
        Order::Of(concern) if prefixes.next() == Some("key") => {
            concern.find(conn, &search, after, limit, now, deadline).await
        }
        Order::Of(_) => Ok(Found::default()),
    }
}

fn id_of(listed: &Listed) -> &str {
    &listed.credential.id
}

/// A range of ids needs no row to be read, as `kind` would.
fn prefixes(filter: &CredentialFilter) -> std::vec::IntoIter<&'static str> {
    let may_be = |kind| filter.kind.is_none_or(|wanted| wanted == kind);
    let keys = may_be(CredentialKind::Key) && filter.status != Some(Status::IssuerChanged);
    let prefixes = [keys.then_some("key"), may_be(CredentialKind::Grant).then_some("grt")];
    Vec::from_iter(prefixes.into_iter().flatten()).into_iter()
}

/// Those of the filter, and one that its status implies.
async fn indexed_conditions(conn: &mut Conn, filter: &CredentialFilter, now: Time) -> Result<Vec<Indexed>> {
    let given = [
        filter.ids.clone().map(|ids| Indexed::OneOf("id", ids)),
        Indexed::equal("user_id", filter.user_id.as_ref()),
        Indexed::equal("client_id", filter.client_id.as_ref()),
        Indexed::equal("resource_id", filter.resource_id.as_ref()),
    ];
    let mut indexed: Vec<_> = given.into_iter().flatten().collect();
    let (column, causes) = match filter.status {
        Some(Status::Held) => return Ok([Indexed::Partial("held")].into_iter().chain(indexed).collect()),
        // The other indexes hold the time of revocation themselves.
        Some(Status::Revoked) if indexed.is_empty() => return Ok(vec![Indexed::Partial("revoked_at IS NOT NULL")]),
        Some(Status::ResourcePaused) => ("resource_id", sql!("SELECT id FROM resources WHERE paused")),
        Some(Status::OwnerDisabled) => ("user_id", sql!("SELECT id FROM users WHERE disabled")),
        Some(Status::OwnerPaused) => ("user_id", sql!("SELECT id FROM users WHERE refused OR pauses_at <= $1", now)),
        Some(Status::NoAccess) if has_none(conn, CLOSED_RESOURCES).await? => ("user_id", sql!(SHUT_OUT_USERS)),
        Some(Status::NoAccess) if has_none(conn, SHUT_OUT_USERS).await? => ("resource_id", sql!(CLOSED_RESOURCES)),
        _ => return Ok(indexed),
    };
    let ids: Vec<String> = causes.with("LIMIT ?", MAX_CAUSES as i64 + 1).column(conn).await?;
    indexed.extend((ids.len() <= MAX_CAUSES).then_some(Indexed::OneOf(column, ids)));
    Ok(indexed)
}

/// Whoever has no access is one of these users, or is at one of these resources.
pub(super) const SHUT_OUT_USERS: &str =
    "SELECT DISTINCT user_id FROM access_exceptions WHERE access LIKE '%\"level\":null%'";
pub(super) const CLOSED_RESOURCES: &str = "SELECT id FROM resources WHERE default_access IS NULL
    OR id IN (SELECT resource_id FROM group_access WHERE access LIKE '%\"level\":null%')";

async fn has_none(conn: &mut Conn, ids: &'static str) -> Result<bool> {
    Ok(sql!(ids).then("LIMIT 1").column::<String>(conn).await?.is_empty())
}

impl Concern {
    /// What its index is ordered by, before the id.
    fn time(self) -> &'static str {
        match self {
            Self::Expiring => "expires_at",
            Self::Unused => "COALESCE(last_used_at, created_at)",
        }
    }

    /// Its keys lie after the first, up to the second.
    fn bounds(self, now: Time) -> (Place, Place) {
        let end_of = |time: Time| (time + Duration::from_millis(1), String::new());
        match self {
            Self::Expiring => (end_of(now), end_of(now + EXPIRES_SOON)),
            Self::Unused => (end_of(now - LIES_UNUSED), (Time::from_millis(0), String::new())),
        }
    }

    /// The later of two places, in its order.
    fn later(self, one: Place, other: Place) -> Place {
        if self == Self::Expiring { one.max(other) } else { one.min(other) }
    }

    /// Conditions on its index alone. SQLite does not seek by a pair that has an expression in it.
    fn between(self, statement: Statement, after: &Place, last: &Place) -> Statement {
        let comparisons = match self {
            Self::Expiring => [(">= ?", ", id) > (?,", after), ("<= ?", ", id) <= (?,", last)],
            Self::Unused => [("<= ?", ", id) < (?,", after), (">= ?", ", id) >= (?,", last)],
        };
        // Literals, because a partial index is not used for an argument.
        let keys = statement.then("AND kind = 'key' AND revoked_at IS NULL");
        comparisons.into_iter().fold(keys, |statement, (alone, with_id, (time, id))| {
            let statement = statement.then("AND").then(self.time()).with(alone, time);
            statement.then("AND (").then(self.time()).with(with_id, time).with("?)", id)
        })
    }

    fn other_conditions(self, statement: Statement, now: Time) -> Statement {
        match self {
            // PostgreSQL could turn `NOT EXISTS` into a join with the whole table.
            Self::Expiring => statement.then(
                "AND (SELECT 1 FROM credentials AS later WHERE later.lineage = credentials.lineage
                      AND later.created_at > credentials.created_at AND later.revoked_at IS NULL LIMIT 1) IS NULL",
            ),
            Self::Unused => statement.with("AND expires_at + 0 > ?", now).with(
                "AND (SELECT 1 FROM recent_uses WHERE credential_id = credentials.id AND at > ?) IS NULL",
                now - LIES_UNUSED,
            ),
        }
    }

    fn ordered(self, statement: Statement) -> Statement {
        statement.then("ORDER BY").then(self.time()).then(if self == Self::Expiring { ", id" } else { "DESC, id DESC" })
    }

    /// As [`Search::run`], but along its own index, unless a condition leaves no more than one slice.
    async fn find(
        self,
        conn: &mut Conn,
        search: &Search<'_, Listed>,
        after: Option<&str>,
        limit: i64,
        now: Time,
        deadline: Deadline,
    ) -> Result<Found<Listed>> {
        let places = || sql!("SELECT").then(self.time()).then(", id FROM credentials WHERE kind = 'key'");
        let (mut start, end) = self.bounds(now);
        if let Some(id) = after {
            let Some(place) = places().with("AND id = ?", id).optional(conn).await? else {
                return Ok(Found::default());
            };
            start = self.later(start, place);
        }
        let mut narrow = None;
        for index in search.indexed {
            if narrow.is_none() && index.reach(conn, search.table, &Range::of("key"), SLICE).await?.is_none() {
                narrow = Some(index);
            }
        }
        let mut rows = Vec::new();
        loop {
            let ids = (search.select)().then("AND id IN (SELECT id FROM");
            let (ids, last): (_, Option<Place>) = match narrow {
                // No condition is moved into a query that has a limit.
                Some(index) => {
                    let few = Range::of("key").apply(index.by_index(ids.then("(SELECT * FROM credentials WHERE TRUE")));
                    (few.with("LIMIT ?) AS credentials WHERE TRUE", i64::MAX), None)
                }
                None => {
                    let last = self.ordered(self.between(places(), &start, &end)).with("LIMIT 1 OFFSET ?", SLICE);
                    (ids.then("credentials WHERE TRUE"), last.optional(conn).await?)
                }
            };
            let ids = self.between(ids, &start, last.as_ref().unwrap_or(&end));
            let ids = search.indexed.iter().fold(ids, |ids, index| index.without_index(ids));
            let ids = self.ordered(self.other_conditions((search.others)(ids), now));
            rows.extend(self.ordered(ids.with("LIMIT ?)", limit - rows.len() as i64)).all::<Listed>(conn).await?);
            match last.filter(|_| (rows.len() as i64) < limit) {
                None => return Ok(rows.into()),
                Some((at, after)) if deadline.has_passed() => {
                    return Ok(Found { rows, stop: Some(Stop { after, at }) });
                }
                Some(last) => start = last,
            }
        }
    }
}

/// Counts no further than `at_most`.
pub async fn count(
    conn: &mut Conn,
    filter: &CredentialFilter,
    concern: Option<Concern>,
    at_most: i64,
    now: Time,
) -> Result<i64> {
    let matching = filter.apply(sql!("SELECT COUNT(*) FROM (SELECT 1 FROM credentials WHERE TRUE"), now);
    let matching = match concern {
        Some(concern) => {
            let (start, end) = concern.bounds(now);
            concern.ordered(concern.other_conditions(concern.between(matching, &start, &end), now))
        }
        None => matching,
    };
    let (count,) = matching.with("LIMIT ?) AS counted", at_most).one(conn).await?;
    Ok(count)
}

/// The ids of those with this very name, in any letter case.
pub async fn named(conn: &mut Conn, name: &str, user_id: Option<&str>, limit: i64) -> Result<Vec<String>> {
    sql!(
        "SELECT id FROM credentials
         WHERE SUBSTR(search_text, 1, ABS(LENGTH(search_text) - LENGTH(COALESCE(hint, '')) - 1)) = $1",
        fold(name)
    )
    .and("user_id = ?", user_id)
    .with("LIMIT ?", limit)
    .column(conn)
    .await
}
