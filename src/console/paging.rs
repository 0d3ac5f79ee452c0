//! One page of a list. The next begins after its last row, so a deep page costs no more than the first.

use super::words::link;
use crate::console::form::Form;
use crate::console::reply::Failure;
use crate::error::Error;
use crate::policy::time::Time;
use crate::service::reports::Found;

const ROWS: usize = 50;
/// The extra row tells whether there is another page.
pub const ROWS_TO_READ: i64 = ROWS as i64 + 1;

/// A list's address, and the parameters that filter it.
pub struct List {
    pub path: &'static str,
    pub filters: &'static [&'static str],
}

pub struct Paged<T> {
    pub rows: Vec<T>,
    pub is_filtered: bool,
    /// The way back, on any page but the first.
    pub first: Option<String>,
    pub next: Option<String>,
    /// In place of `next`. `unfinished.html` shows it.
    pub unfinished: Option<Unfinished>,
}

/// A search that stopped before the page was full.
pub struct Unfinished {
    pub at: Time,
    pub link: String,
}

impl List {
    pub fn filters_in<'a>(&self, form: &'a Form) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.filters.iter().filter_map(|name| Some((*name, form.optional(name)?)))
    }

    pub fn link(&self, form: &Form, after: &str) -> String {
        link(self.path, self.filters_in(form).chain([("after", after)]))
    }

    pub fn page<T>(&self, form: &Form, found: impl Into<Found<T>>, cursor: fn(&T) -> &str) -> Paged<T> {
        let Found { rows, stop } = found.into();
        let unfinished = stop.map(|stop| Unfinished { at: stop.at, link: self.link(form, &stop.after) });
        let is_filtered = self.filters_in(form).next().is_some();
        Paged { is_filtered, unfinished, ..Paged::linked_by(|after| self.link(form, after), form, rows, cursor) }
    }
}

impl<T> Paged<T> {
    /// For a list without filters, on another thing's page.
    pub fn at(path: &str, form: &Form, rows: Vec<T>, cursor: fn(&T) -> &str) -> Self {
        Self::linked_by(|after| link(path, [("after", after)]), form, rows, cursor)
    }

    fn linked_by(link: impl Fn(&str) -> String, form: &Form, mut rows: Vec<T>, cursor: fn(&T) -> &str) -> Self {
        let has_more = rows.len() > ROWS;
        rows.truncate(ROWS);
        let next = rows.last().filter(|_| has_more).map(|last| link(cursor(last)));
        Self { is_filtered: false, first: form.optional("after").map(|_| link("")), next, unfinished: None, rows }
    }
}

/// The rows, or none and the form with its mistake.
pub fn or_rejected<T: Default>(form: Form, rows: Result<T, Error>) -> Result<(Form, T), Failure> {
    match rows {
        Ok(rows) => Ok((form, rows)),
        Err(error) => Ok((form.rejected(error)?, T::default())),
    }
}
