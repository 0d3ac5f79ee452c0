//! Reading a large table newest first, under conditions that no one index holds.
//!
//! A search goes a slice at a time. For each it asks every index that fits how far that many of its entries
//! reach, and reads along the one that reaches furthest. So no statement reads more rows than a slice has, whatever the
//! database believes about the table, and a search can stop between two of them.

use std::time::{Duration, Instant};

use super::db::Record;
use super::statement::{Statement, sql};
use super::values::Bind;
use super::{Conn, Result};
use crate::crypto::time_of_id;
use crate::policy::time::Time;

/// The most rows in one.
pub(super) const SLICE: i64 = if cfg!(test) { 7 } else { 10_000 };
/// Most pages are full after it. Each further one is up to four times as large.
const FIRST_SLICE: i64 = 200;
/// Rows that lie scattered on a disk take far longer than others, so a slice's size follows the last one's time.
const SLICE_TIME: Duration = Duration::from_millis(15);
/// With one more slice and the rest of a page, that stays within 200 ms.
const PATIENCE: Duration = Duration::from_millis(80);

/// When a search gives its caller what it has. It always reads one slice.
#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub const NONE: Self = Self(None);

    /// For somebody who waits, and can ask for the rest.
    pub fn soon() -> Self {
        Self(Some(Instant::now() + PATIENCE))
    }

    pub(super) fn has_passed(self) -> bool {
        self.0.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

pub struct Found<T> {
    pub rows: Vec<T>,
    /// Present if the deadline passed before there were as many rows as wanted. No match up to there is missing.
    pub stop: Option<Stop>,
}

pub struct Stop {
    /// The id after which the search goes on.
    pub after: String,
    /// That row's time, in the order of the list.
    pub at: Time,
}

impl<T> Default for Found<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T> From<Vec<T>> for Found<T> {
    fn from(rows: Vec<T>) -> Self {
        Self { rows, stop: None }
    }
}

/// A condition for which there is an index in the order of ids.
pub(super) enum Indexed {
    /// The column, with which the index begins, has one of the values.
    OneOf(&'static str, Vec<String>),
    /// The index holds only these rows.
    Partial(&'static str),
}

impl Indexed {
    const EVERY_ROW: &Self = &Self::Partial("TRUE");

    pub fn equal(column: &'static str, value: Option<&String>) -> Option<Self> {
        value.map(|value| Self::OneOf(column, vec![value.clone()]))
    }

    fn has_several_values(&self) -> bool {
        matches!(self, Self::OneOf(_, values) if values.len() > 1)
    }

    /// `IN` where `=` would do, so that the column counts in an order. Only its index has that order, and so PostgreSQL
    /// does not walk the primary key in the hope that a frequent value comes soon.
    pub fn by_index(&self, statement: Statement) -> Statement {
        match self {
            Self::OneOf(column, values) => match values.as_slice() {
                [value] => statement.then("AND").then(column).with("IN (?, ?)", value),
                _ => one_of(statement.then("AND").then(column), values),
            },
            Self::Partial(condition) => statement.then("AND").then(condition),
        }
    }

    /// `|| ''` keeps a database from using the index.
    pub fn without_index(&self, statement: Statement) -> Statement {
        match self {
            Self::OneOf(column, values) => one_of(statement.then("AND").then(column).then("|| ''"), values),
            Self::Partial(_) => self.by_index(statement),
        }
    }

    pub fn newest_first(&self, statement: Statement) -> Statement {
        match self {
            _ if self.has_several_values() => statement.then("ORDER BY id || '' DESC"),
            Self::OneOf(column, _) => statement.then("ORDER BY").then(column).then("DESC, id DESC"),
            Self::Partial(_) => statement.then("ORDER BY id DESC"),
        }
    }

    /// The last id of a slice of `size` rows. `None` if all of the range is one.
    pub async fn reach(
        &self,
        conn: &mut Conn,
        table: &'static str,
        range: &Range,
        size: i64,
    ) -> Result<Option<String>> {
        let query = match self {
            Self::OneOf(_, values) if values.is_empty() => return Ok(None),
            Self::OneOf(column, values) => {
                let each = sql!("SELECT MAX((SELECT id FROM").then(table).then("WHERE").then(column);
                let each = range.apply(each.then("IN (wanted.column1, wanted.column1)")).then("ORDER BY").then(column);
                each.with("DESC, id DESC LIMIT 1 OFFSET ?)) FROM (VALUES", size / values.len() as i64)
                    .tuples(values.iter().map(|value| vec![value.arg()]))
                    .then(") AS wanted")
            }
            Self::Partial(condition) => range
                .apply(sql!("SELECT id FROM").then(table).then("WHERE").then(condition))
                .with("ORDER BY id DESC LIMIT 1 OFFSET ?", size),
        };
        Ok(query.column::<Option<String>>(conn).await?.pop().flatten())
    }
}

fn one_of(statement: Statement, values: &[String]) -> Statement {
    match values {
        [] => statement.then("IN (NULL)"),
        _ => statement.then("IN").tuples([values.iter().map(Bind::arg).collect()]),
    }
}

#[derive(Clone)]
pub(super) struct Range {
    pub from: String,
    pub before: String,
}

impl Range {
    /// Every id with this prefix, after which an id is hexadecimal.
    pub fn of(prefix: &str) -> Self {
        Self { from: format!("{prefix}_"), before: format!("{prefix}_g") }
    }

    /// Of two upper bounds, a database may begin at the higher.
    pub fn before(self, id: Option<&str>) -> Self {
        Self { before: id.map_or(self.before.as_str(), |id| id.min(&self.before)).to_owned(), ..self }
    }

    pub fn apply(&self, statement: Statement) -> Statement {
        statement.with("AND id >= ?", &self.from).with("AND id < ?", &self.before)
    }
}

/// The part of an id that sorts by age whatever its prefix.
pub(super) fn age_of(id: &str) -> &str {
    id.split_once('_').map_or(id, |(_, age)| age)
}

pub(super) struct Search<'a, T> {
    pub table: &'static str,
    /// It ends in a condition.
    pub select: &'a (dyn Fn() -> Statement + Sync),
    pub indexed: &'a [Indexed],
    /// Adds the other conditions.
    pub others: &'a (dyn Fn(Statement) -> Statement + Sync),
    pub id_of: fn(&T) -> &str,
    /// [`SLICE`], or less if the other conditions take long.
    pub largest_slice: i64,
}

impl<T: Record> Search<'_, T> {
    /// Each range is of one prefix. Several are merged by age.
    pub async fn run(&self, conn: &mut Conn, ranges: Vec<Range>, limit: i64, deadline: Deadline) -> Result<Found<T>> {
        let wanted = usize::try_from(limit).unwrap_or(0);
        let mut open: Vec<_> = ranges.into_iter().map(|range| (range, None)).collect();
        let (mut rows, mut stop) = (Vec::new(), None);
        loop {
            rows.sort_by(|a, b| age_of((self.id_of)(b)).cmp(age_of((self.id_of)(a))));
            open.sort_by(|(a, _), (b, _)| age_of(&a.before).cmp(age_of(&b.before)));
            let Some((range, next_size)) = open.pop() else {
                break;
            };
            // An older row may yet be passed by one of the range that lags.
            let certain = rows.partition_point(|row| age_of((self.id_of)(row)) >= age_of(&range.before));
            if certain >= wanted {
                break;
            }
            if next_size.is_some() && deadline.has_passed() {
                rows.truncate(certain);
                let at = time_of_id(&range.before).unwrap_or(Time::from_millis(0));
                stop = Some(Stop { after: range.before, at });
                break;
            }
            let size = next_size.unwrap_or(0).max(FIRST_SLICE).max(limit).min(self.largest_slice);
            let began = Instant::now();
            let (found, last) = self.slice(conn, &range, size, limit).await?;
            let next_size = (size as f64 * SLICE_TIME.div_duration_f64(began.elapsed()).min(4.0)) as i64;
            rows.extend(found);
            open.extend(last.map(|before| (Range { before, ..range }, Some(next_size))));
        }
        rows.truncate(wanted);
        Ok(Found { rows, stop })
    }

    /// The matches of the first slice of `range`, and the last id that it has looked at, unless that was all.
    async fn slice(&self, conn: &mut Conn, range: &Range, size: i64, limit: i64) -> Result<(Vec<T>, Option<String>)> {
        let (index, last) = self.furthest(conn, range, size).await?;
        let slice = Range { from: last.clone().unwrap_or_else(|| range.from.clone()), ..range.clone() };
        let ids = (self.select)().then("AND id IN (SELECT id FROM").then(self.table).then("WHERE TRUE");
        let others = self.indexed.iter().filter(|other| !std::ptr::eq(*other, index));
        let ids = others.fold(slice.apply(index.by_index(ids)), |ids, other| other.without_index(ids));
        let query = index.newest_first((self.others)(ids)).with("LIMIT ?) ORDER BY id DESC", limit);
        let rows: Vec<T> = query.all(conn).await?;
        let filled_at = rows.last().filter(|_| rows.len() as i64 == limit).map(|row| (self.id_of)(row).to_owned());
        Ok((rows, filled_at.or(last)))
    }

    async fn furthest(&self, conn: &mut Conn, range: &Range, size: i64) -> Result<(&Indexed, Option<String>)> {
        // The most frequent of several values can hold a slice back more than no condition would.
        let every_row = self.indexed.iter().all(Indexed::has_several_values).then_some(Indexed::EVERY_ROW);
        let mut furthest = (Indexed::EVERY_ROW, Some(range.before.clone()));
        for (number, index) in self.indexed.iter().chain(every_row).enumerate() {
            let reach = index.reach(conn, self.table, range, size).await?;
            if number == 0 || reach < furthest.1 {
                furthest = (index, reach);
            }
            if furthest.1.is_none() {
                break;
            }
        }
        Ok(furthest)
    }
}

#[cfg(test)]
mod tests;
