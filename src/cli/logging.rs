//! What is logged, and in which form.

use std::fmt;
use std::io::IsTerminal;
use std::sync::OnceLock;

use clap::{Args, ValueEnum};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt as lines};

use crate::app::tag::Tag;

/// The target of what a command says on standard error, when that must be JSON too.
const NOTES: &str = "valetkey::note";

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Logging {
    /// What to log to standard error: error, warn, info, or debug for a line about each request
    #[arg(long, global = true, env = "VALETKEY_LOG", value_name = "LEVEL", default_value = "info")]
    log: Level,
    /// The form of the log's lines
    #[arg(long, global = true, env = "VALETKEY_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(default_value = "text", ignore_case = true)]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub fn start(&self) {
        // Only our own events go below `warn`: a library's debug output could hold a secret.
        let filter = Targets::new().with_default(self.log.min(Level::WARN)).with_target("valetkey", self.log);
        // sqlx quotes a malformed line of the password file.
        let filter = filter.with_target("sqlx_postgres::options::pgpass", Level::ERROR).with_target(NOTES, Level::INFO);
        let (layer, format) = (lines::layer().with_writer(std::io::stderr), *FORMAT.get_or_init(|| self.log_format));
        let layer = match format {
            Format::Text => {
                let colour = std::io::stderr().is_terminal();
                let plain = lines::format().with_ansi(colour);
                layer.with_ansi(colour).event_format(Tagged { plain, format }).boxed()
            }
            Format::Json => {
                let layer = layer.json().flatten_event(true).with_span_list(false);
                layer.map_event_format(|plain| Tagged { plain, format }).boxed()
            }
        };
        tracing_subscriber::registry().with(filter).with(layer).init();
    }
}

/// False unless the log is JSON, among which a plain line would not parse.
pub fn took_note(text: &impl fmt::Display) -> bool {
    let Some(Format::Json) = FORMAT.get() else {
        return false;
    };
    match text.to_string().split_once(": ") {
        Some(("error", error)) => tracing::error!(target: NOTES, "{error}"),
        Some(("warning", warning)) => tracing::warn!(target: NOTES, "{warning}"),
        _ => tracing::info!(target: NOTES, "{text}"),
    }
    true
}

/// Ends each line with the request that caused it.
struct Tagged<F> {
    plain: F,
    format: Format,
}

impl<S, N, F> FormatEvent<S, N> for Tagged<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut line = String::new();
        self.plain.format_event(context, Writer::new(&mut line), event)?;
        let line = line.trim_end();
        let fields = Tag::with(Tag::fields).unwrap_or_default().into_iter();
        match self.format {
            Format::Text => {
                writeln!(out, "{line}{}", String::from_iter(fields.map(|(name, it)| format!(" {name}={it}"))))
            }
            Format::Json => {
                let fields = String::from_iter(fields.map(|(name, it)| format!(r#","{name}":"{it}""#)));
                writeln!(out, "{}{fields}}}", line.strip_suffix('}').unwrap_or(line))
            }
        }
    }
}
