//! Files, secrets and values that a command is given.

use std::io::{IsTerminal, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::policy::arguments::Only;
use crate::policy::scope::Level;
use crate::policy::time::parse_span;

pub const MAX_FILE: usize = 4 * 1024 * 1024;
const MAX_SECRET: usize = 16 * 1024;

pub fn file(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let name = path.display().to_string();
    limited(std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?, &name, limit)
}

/// One line of standard input, without its line ending.
pub fn secret(what: &str) -> Result<String> {
    let text = secret_text(what)?;
    let line = text.trim_start_matches('\u{FEFF}').trim_matches(['\r', '\n']);
    if line.is_empty() || line.contains('\n') {
        bail!("standard input must hold the {} on one line", what.to_lowercase());
    }
    Ok(line.to_owned())
}

/// All of standard input. A terminal gives one line, and does not echo it.
pub fn secret_text(what: &str) -> Result<String> {
    if std::io::stdin().is_terminal() {
        return rpassword::prompt_password(format!("{what}: ")).context("cannot read from the terminal");
    }
    piped(MAX_SECRET)
}

pub fn piped(limit: usize) -> Result<String> {
    let text = String::from_utf8(limited(std::io::stdin(), "standard input", limit)?);
    text.ok().context("standard input is not UTF-8 text")
}

fn limited(source: impl Read, name: &str, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() <= limit, "{name} is larger than the limit of {} KiB", limit / 1024);
    Ok(bytes)
}

pub fn span(text: &str) -> Result<Duration, String> {
    parse_span(text).ok_or_else(|| "write a span such as 0, 30m, 12h or 7d".into())
}

/// A value, or the word `none`.
#[derive(Clone, Copy)]
pub struct OrNone<T>(pub Option<T>);

impl<T: std::str::FromStr<Err: std::fmt::Display>> std::str::FromStr for OrNone<T> {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self(None));
        }
        text.trim().parse().map(|value| Self(Some(value))).map_err(|error| format!("{error}, or none"))
    }
}

/// A level alone, or as a scope string writes it.
pub fn level(text: &str) -> Result<Level, String> {
    let levels: Result<Vec<Level>, _> =
        text.split([' ', ',']).filter(|word| !word.is_empty()).map(str::parse).collect();
    levels?.into_iter().max().ok_or_else(|| "use read or create".into())
}

/// `None` if `--only` is not given. An empty value is more likely a variable that is not set than a wish for no limit.
pub fn only(pairs: &[String]) -> Result<Option<Only>> {
    ensure!(pairs.iter().all(|pair| !pair.trim().is_empty()), "--only is empty: write NAME=VALUE, or none");
    let only = Only::parse(pairs.iter().map(String::as_str)).map_err(anyhow::Error::msg).context("--only")?;
    Ok((!pairs.is_empty()).then_some(only))
}
