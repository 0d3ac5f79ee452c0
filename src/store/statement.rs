//! SQL with its arguments. The text is always a literal, so no value can become part of it.

use std::fmt::Write;

use super::db::Record;
use super::values::{Arg, Bind};
use super::{Conn, Result, StoreError};

/// `sql!("SELECT ... WHERE id = $1", id)`
macro_rules! sql {
    ($text:expr $(, $arg:expr)* $(,)?) => {
        $crate::store::statement::Statement::new($text, vec![$($crate::store::values::Bind::arg(&$arg)),*])
    };
}
pub(super) use sql;

/// Each shorter remainder is one more statement for a connection to prepare and keep.
pub const ROWS_PER_INSERT: usize = 64;
const FEW_ARGUMENTS: usize = 24;

pub struct Statement {
    pub(super) text: String,
    pub(super) args: Vec<Arg>,
}

impl Statement {
    pub fn new(text: &'static str, args: Vec<Arg>) -> Self {
        Self { text: text.to_owned(), args }
    }

    pub fn then(mut self, text: &'static str) -> Self {
        self.text.push(' ');
        self.text.push_str(text);
        self
    }

    /// Appends text in which every `?` stands for `value`.
    pub fn with(mut self, text: &'static str, value: impl Bind) -> Self {
        self.args.push(value.arg());
        self.text.push(' ');
        self.text.push_str(&text.replace('?', &format!("${}", self.args.len())));
        self
    }

    /// Adds a condition, in which `?` stands for the value, if there is a value.
    pub fn and(self, condition: &'static str, value: Option<impl Bind>) -> Self {
        match value {
            Some(value) => self.then("AND").with(condition, value),
            None => self,
        }
    }

    /// Appends `($1, $2), ($3, $4)`: the rows of an insert or, with one row, the list after `IN`.
    pub fn tuples(mut self, rows: impl IntoIterator<Item = Vec<Arg>>) -> Self {
        for (row_number, row) in rows.into_iter().enumerate() {
            self.text.push_str(if row_number == 0 { " (" } else { ", (" });
            for (column, arg) in row.into_iter().enumerate() {
                self.args.push(arg);
                let _ = write!(self.text, "{}${}", if column == 0 { "" } else { ", " }, self.args.len());
            }
            self.text.push(')');
        }
        self
    }

    pub async fn run(self, conn: &mut Conn) -> Result<()> {
        self.count(conn).await.map(drop)
    }

    /// Runs the statement and says how many rows it changed.
    pub async fn count(self, conn: &mut Conn) -> Result<u64> {
        conn.execute(self.without_nul()?).await
    }

    /// Runs a conditional write and says whether it took effect.
    pub async fn took_effect(self, conn: &mut Conn) -> Result<bool> {
        Ok(self.count(conn).await? > 0)
    }

    pub async fn all<T: Record>(self, conn: &mut Conn) -> Result<Vec<T>> {
        conn.fetch(self.without_nul()?).await?.decode()
    }

    pub async fn optional<T: Record>(self, conn: &mut Conn) -> Result<Option<T>> {
        Ok(self.all(conn).await?.into_iter().next())
    }

    pub async fn one<T: Record>(self, conn: &mut Conn) -> Result<T> {
        self.optional(conn).await?.ok_or(sqlx::Error::RowNotFound.into())
    }

    /// The only column of every row.
    pub async fn column<T>(self, conn: &mut Conn) -> Result<Vec<T>>
    where
        (T,): Record,
    {
        Ok(self.all::<(T,)>(conn).await?.into_iter().map(|(value,)| value).collect())
    }

    /// With `?` for each argument, if they come in their order. SQLite binds numbered ones in time by the square of
    /// their count.
    pub(super) fn unnumbered(self) -> Self {
        let without_numbers = || {
            let mut parts = self.text.split('$');
            let mut text = parts.next()?.to_owned();
            for (number, part) in (1_usize..).zip(parts) {
                let (digits, rest) = part.split_at(part.bytes().take_while(u8::is_ascii_digit).count());
                text.extend((digits.parse() == Ok(number)).then_some(["?", rest])?);
            }
            Some(text)
        };
        match (self.args.len() > FEW_ARGUMENTS).then(without_numbers).flatten() {
            Some(text) => Self { text, ..self },
            None => self,
        }
    }

    fn without_nul(self) -> Result<Self> {
        let has_nul = |arg: &Arg| matches!(arg, Arg::Text(Some(text)) if text.contains('\0'));
        if self.args.iter().any(has_nul) { Err(StoreError::Nul) } else { Ok(self) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_lose_their_numbers_only_if_each_comes_once_and_in_order() {
        let list = || sql!("SELECT $1 IN", 0_i64).tuples([(0..30_i64).map(|number| number.arg()).collect()]);
        assert_eq!(list().unnumbered().text, format!("SELECT ? IN ({})", ["?"; 30].join(", ")));
        for statement in [list().with("OR ? = ?", 1_i64), list().then("OR $1"), list().then("OR detail ->> '$.name'")] {
            let text = statement.text.clone();
            assert_eq!(statement.unnumbered().text, text);
        }
    }
}
