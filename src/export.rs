//! Records as a file, read and written a page at a time.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;
use std::str::FromStr;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::policy::time::Time;

pub const RECORDS_PER_READ: i64 = 1_000;

#[derive(Clone, Copy, Default)]
pub enum Format {
    #[default]
    JsonLines,
    Csv,
}

/// It is written as its JSON, or as the members of that which have a column.
pub trait Exported: Serialize + Send + 'static {
    /// Part of the file's name.
    const NAME: &'static str;
    /// With spaces between them.
    const COLUMNS: &'static str;

    fn id(&self) -> &str;
}

impl FromStr for Format {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "csv" => Ok(Self::Csv),
            "jsonl" | "ndjson" | "" => Ok(Self::JsonLines),
            _ => Err("the format is jsonl or csv".into()),
        }
    }
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::JsonLines => "jsonl",
            Self::Csv => "csv",
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::JsonLines => "application/jsonl",
            Self::Csv => "text/csv; charset=utf-8",
        }
    }

    /// `read` gives the page after an id. The first is read here, so that a mistake is an error and not a short file.
    pub async fn file<T: Exported, Page: Future<Output = Result<Vec<T>>>, Read: Fn(Option<String>) -> Page>(
        self,
        read: Read,
    ) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<T, Page, Read>> {
        let head = match self {
            Self::JsonLines => String::new(),
            // Without the byte-order mark, Excel does not read the file as UTF-8.
            Self::Csv => format!("\u{FEFF}{}\r\n", T::COLUMNS.replace(' ', ",")),
        };
        let pages = stream::try_unfold((read(None).await?, read), move |(page, read)| async move {
            let Some(last) = page.last().map(|last| last.id().to_owned()) else {
                return Ok(None);
            };
            let bytes = self.write(&page).map_err(|error| Error::Unavailable(error.into()))?;
            drop(page);
            let next = read(Some(last)).await?;
            Ok(Some((bytes, (next, read))))
        });
        Ok(stream::iter([Ok(head.into_bytes())]).chain(pages))
    }

    /// A failure after the first page breaks the download off, so that a part never passes for the whole.
    pub async fn download<T: Exported, Page: Future<Output = Result<Vec<T>>> + Send + 'static>(
        self,
        now: Time,
        read: impl Fn(Option<String>) -> Page + Send + Sync + 'static,
    ) -> Result<Response> {
        let file = self.file(read).await?.map_err(|error| io::Error::other(error.public_message()));
        let day = now.to_timestamp().strftime("%F");
        let disposition = format!("attachment; filename=\"valetkey-{}-{day}.{}\"", T::NAME, self.extension());
        let headers =
            [(CONTENT_TYPE, self.media_type()), (CONTENT_DISPOSITION, &disposition), (CACHE_CONTROL, "no-store")];
        Ok((headers, Body::from_stream(file)).into_response())
    }

    fn write<T: Exported>(self, records: &[T]) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::JsonLines => {
                for record in records {
                    serde_json::to_writer(&mut bytes, record)?;
                    bytes.push(b'\n');
                }
            }
            Self::Csv => write_csv(&mut bytes, records)?,
        }
        Ok(bytes)
    }
}

fn write_csv<T: Exported>(bytes: &mut Vec<u8>, records: &[T]) -> io::Result<()> {
    let mut builder = csv::WriterBuilder::new();
    let mut writer = builder.terminator(csv::Terminator::CRLF).quote_style(csv::QuoteStyle::Always).from_writer(bytes);
    for record in records {
        let json = serde_json::to_string(record)?;
        let members: HashMap<&str, &RawValue> = serde_json::from_str(&json)?;
        for column in T::COLUMNS.split(' ') {
            match members.get(column).map_or("", |member| member.get()) {
                text if text.starts_with('"') => {
                    writer.write_field(as_text(&serde_json::from_str::<String>(text)?).as_bytes())?;
                }
                other => writer.write_field(without_separators(other))?,
            }
        }
        writer.write_record(None::<&[u8]>)?;
    }
    writer.flush()
}

fn begins_formula(c: char) -> bool {
    matches!(c, '=' | '+' | '-' | '@' | '＝' | '＋' | '－' | '＠')
}

/// Puts an apostrophe wherever a spreadsheet could take what follows for a formula: at the start, and after
/// a semicolon or tab, at which spreadsheets in many countries split a line whatever its quotes say.
fn as_text(cell: &str) -> Cow<'_, str> {
    if !cell.contains(begins_formula) {
        return cell.into();
    }
    let mut text = String::new();
    let mut could_begin_cell = true;
    for c in cell.chars() {
        if could_begin_cell && begins_formula(c) {
            text.push('\'');
        }
        could_begin_cell = c == ';' || c.is_control() || (could_begin_cell && (c.is_whitespace() || c == '"'));
        text.push(c);
    }
    text.into()
}

/// The same JSON with no semicolon in it. It begins with a bracket or is a number, so it is never a formula.
fn without_separators(json: &str) -> String {
    json.replace(';', "\\u003b")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_can_begin_a_formula() {
        for (cell, written) in [
            ("=1+1", "'=1+1"),
            (" \t@SUM(A1)", " \t'@SUM(A1)"),
            ("-2", "'-2"),
            ("＝1", "'＝1"),
            ("a;=1", "a;'=1"),
            ("a;\"+1", "a;\"'+1"),
            ("build-bot", "build-bot"),
            ("member@example.com", "member@example.com"),
        ] {
            assert_eq!(as_text(cell), written);
        }
    }
}
