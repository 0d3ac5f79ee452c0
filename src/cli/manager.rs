//! A management operation as a command: on the database, or through a server's routes.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Context;
use super::output::{Output, note, print, table};
use crate::export::Format;
use crate::policy::audience;
use crate::policy::text::secret_in;
use crate::remote::{Remote, read_body, text};
use crate::service::management::page::{MAX_ANSWER_BYTES, Page};
use crate::service::management::{About, Arguments, Operation};
use crate::service::model::BUILT_IN;

const TIMEOUT: Duration = Duration::from_secs(60);

pub enum Manager<'a> {
    Local(&'a Context),
    Remote(&'a Remote, &'a Output),
}

/// The built-in resource of the server at `url`, which is its issuer or that resource's own URI.
pub fn remote(url: &str, extra_roots_pem: Option<&[u8]>) -> Result<Remote> {
    let usage = "--server takes the service's address, such as https://auth.example.com";
    let url = audience::canonical(url.trim()).map_err(anyhow::Error::msg).context(usage)?;
    let resource = format!("{}/mcp/{BUILT_IN}", audience::origin(&url));
    ensure!(url == resource || url == audience::origin(&url), "{usage}, with no path");
    Ok(Remote::new(&resource, extra_roots_pem)?)
}

impl Manager<'_> {
    pub async fn call<O: Operation>(&self, input: O) -> Result<O::Output> {
        read(self.ask::<O>(arguments_of(input)?).await?)
    }

    /// Follows the cursors of a list, up to `limit` records.
    pub async fn collect<O: Operation, T: DeserializeOwned>(&self, input: O, limit: Option<usize>) -> Result<Vec<T>> {
        let (mut arguments, limit) = (arguments_of(input)?, limit.unwrap_or(usize::MAX));
        let mut records = Vec::new();
        loop {
            let page: Page<T> = read(self.ask::<O>(arguments.clone()).await?)?;
            if let Some(id) = &page.skipped {
                note(format_args!("{} was left out: it is too large for the server to send.", text::line(id)));
            }
            records.extend(page.records);
            if records.len() > limit {
                records.truncate(limit);
                note(format_args!("Showing the first {limit}; raise --limit for more."));
                return Ok(records);
            }
            match page.next_cursor {
                Some(cursor) => arguments.insert("cursor".into(), cursor.into()),
                None => return Ok(records),
            };
        }
    }

    /// Either form holds text that users, clients or a server wrote.
    pub fn show(&self, value: impl Serialize, for_people: impl Display) -> Result<()> {
        let (Self::Local(Context { out, .. }) | &Self::Remote(_, out)) = self;
        match out.json {
            true => print(text::harmless_json(&serde_json::to_string_pretty(&value)?)),
            false => print(text::for_terminal(&for_people.to_string())),
        }
    }

    pub fn show_list<T: Serialize, const N: usize>(
        &self,
        records: &[T],
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        let rows = records.iter().map(|record| row(record).map(|cell| text::line(&cell)));
        self.show(records, if records.is_empty() { "None.".into() } else { table(header, rows) })
    }

    async fn ask<O: Operation>(&self, arguments: Arguments) -> Result<Value> {
        match self {
            Self::Local(context) => {
                Ok(context.service.management.call_in_person::<O>(&context.operator, arguments).await?)
            }
            Self::Remote(remote, _) => ask_server(remote, &O::ABOUT, arguments).await,
        }
    }
}

/// Labels and values in two columns. What has no value is left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let facts: Vec<_> = facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect();
    let width = facts.iter().map(|(label, _)| label.len()).max().unwrap_or_default();
    let line = |(label, value): &(&str, String)| format!("{label:width$}  {}", value.replace('\n', " "));
    facts.iter().map(line).collect::<Vec<_>>().join("\n")
}

async fn ask_server(remote: &Remote, about: &About, arguments: Arguments) -> Result<Value> {
    let is_under_way = arguments.contains_key("cursor");
    let request = request_for(remote, about, about.path, arguments)?.timeout(TIMEOUT);
    answer_in(send_within_rate(remote, request, is_under_way).await?, remote, about).await
}

/// The file at `path` that holds all that an operation lists.
pub async fn download<O: Operation>(remote: &Remote, path: &str, input: O, format: Format) -> Result<Response> {
    let mut arguments = arguments_of(input)?;
    arguments.insert("format".into(), format.extension().into());
    let response = remote.send(request_for(remote, &O::ABOUT, path, arguments)?).await?;
    if response.status().is_success()
        && response.headers().get(CONTENT_TYPE).is_some_and(|it| it == format.media_type())
    {
        return Ok(response);
    }
    answer_in(response, remote, &O::ABOUT).await?;
    bail!("{} answered with no file. Use the server's release.", remote.origin())
}

fn request_for(remote: &Remote, about: &About, path: &str, mut arguments: Arguments) -> Result<RequestBuilder> {
    // What only reads is sent in a URL, which proxies log.
    let holds_secret = arguments.values().filter_map(Value::as_str).any(|value| secret_in(value).is_some());
    ensure!(!(about.only_reads() && holds_secret), "that is the key or token itself, and not its id or name");
    let mut path = path.to_owned();
    if let Some(field) = about.path_field() {
        let value = arguments.remove(field).unwrap_or_default();
        let value = value.as_str().unwrap_or_default().trim();
        // A URL has no way to write these as a segment.
        ensure!(!matches!(value, "" | "." | ".."), "nothing has the {field} {value:?}");
        let segment = percent_encoding::utf8_percent_encode(value, percent_encoding::NON_ALPHANUMERIC);
        path = path.replace(&format!("{{{field}}}"), &segment.to_string());
    }
    let mut url = url::Url::parse(&format!("{}{path}", remote.origin()))?;
    if !about.only_reads() {
        return Ok(remote.http()?.post(url).json(&arguments));
    }
    for (name, value) in &arguments {
        url.query_pairs_mut().append_pair(name, value.as_str().unwrap_or_default());
    }
    Ok(remote.http()?.get(url))
}

async fn answer_in(response: Response, remote: &Remote, about: &About) -> Result<Value> {
    let status = response.status();
    // A proxy's error page can be larger than any answer of ours.
    let body: Value = serde_json::from_slice(&read_body(response, 16 * MAX_ANSWER_BYTES).await?).unwrap_or_default();
    match body["error_description"].as_str().map(text::line) {
        None if status.is_success() && body.is_object() => Ok(body),
        None => bail!("{} answered {status}, and not as valetkey does. Check --server.", remote.origin()),
        Some(_) if body["error"] == "insufficient_scope" => bail!(
            "this needs the scope {0}. Run `valetkey login {1} --scope {0}`, or use a key that has it. \
             If this one has, its owner may only read: ask an admin.",
            about.level,
            remote.resource()
        ),
        Some(cause) => bail!(cause),
    }
}

/// In the middle of a list it waits out the credential's rate, since beginning again would get no further.
async fn send_within_rate(remote: &Remote, request: RequestBuilder, is_under_way: bool) -> Result<Response> {
    let repeat = request.try_clone().filter(|_| is_under_way);
    let response = remote.send(request).await?;
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    match repeat.zip(seconds).filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS) {
        Some((repeat, seconds)) => {
            note(format_args!("Waiting {seconds} seconds for this credential's rate."));
            tokio::time::sleep(TIMEOUT.min(Duration::from_secs(seconds))).await;
            Ok(remote.send(repeat).await?)
        }
        None => Ok(response),
    }
}

fn arguments_of(input: impl Operation) -> Result<Arguments> {
    let mut arguments: Arguments = serde_json::from_value(serde_json::to_value(input)?)?;
    arguments.retain(|_, value| !value.is_null());
    Ok(arguments)
}

fn read<T: DeserializeOwned>(answer: Value) -> Result<T> {
    serde_json::from_value(answer).map_err(|fault| {
        anyhow::anyhow!("the answer cannot be read ({}). Use the server's release.", text::line(&fault.to_string()))
    })
}
