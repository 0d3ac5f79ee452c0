//! `valetkey tools` and `call`

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Context, Narrowing, Server, using};
use crate::cli::input;
use crate::cli::output::{note, print, table};
use crate::clock::Clock;
use crate::policy::decision::Denial;
use crate::policy::json;
use crate::policy::limits::MAX_AMOUNT;
use crate::policy::text::excerpt;
use crate::policy::time::parse_moment;
use crate::remote::mcp::script::{Called, Refusal, Script};
use crate::remote::mcp::{Limits, ProtectedServer};
use crate::remote::text;
use crate::wire::{Approval, Quote};

const WRONG_USAGE: u8 = 2;
const NOT_APPROVED: u8 = 3;
const PAUSE: Duration = Duration::from_secs(3);
const INTERRUPTED: &str = "interrupted";

#[derive(Args)]
#[command(after_help = "Examples:
  valetkey tools https://auth.example.com/mcp/studio
  valetkey tools https://auth.example.com/mcp/studio --read-only --json")]
pub struct Tools {
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    narrowing: Narrowing,
}

#[derive(Args)]
#[command(
    after_help = r#"Exits with 0 if the call was done, 1 if it failed, and 3 if it needs an approval that was not given.

Examples:
  valetkey call https://auth.example.com/mcp/studio list_media
  valetkey call "$URL" render_film '{"title": "Dawn"}' --max-price 50 --wait
  valetkey call "$URL" render_film - --json < film.json"#
)]
pub struct Call {
    #[command(flatten)]
    server: Server,
    /// As `valetkey tools` lists it
    tool: String,
    /// A JSON object, or - to read one from standard input
    #[arg(value_name = "ARGS", default_value = "{}")]
    arguments: String,
    /// If the call needs approval, wait for it and then make the call
    #[arg(long)]
    wait: bool,
    /// Refuse the call if it costs more
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..=MAX_AMOUNT))]
    max_price: Option<i64>,
}

impl Tools {
    pub(super) async fn run(self, context: &Context) -> Result<ExitCode> {
        let link = ProtectedServer::client(context.remote(&self.server.url)?, self.narrowing.into());
        let list = async { Script::open(&link, |_| {}).await?.tools().await };
        let tools = using(&link, list).await?.context(INTERRUPTED)??;
        let text = match tools.as_slice() {
            [] => "None that this credential can call.".into(),
            _ => table(["TOOL", "ARGUMENTS", "DESCRIPTION"], tools.iter().map(row)),
        };
        context.show(&tools, &text)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Call {
    pub(super) async fn run(self, context: &Context) -> Result<ExitCode> {
        let arguments = match self.arguments() {
            Ok(arguments) => arguments,
            Err(error) => {
                note(format_args!(r#"error: {error:#}. Write ARGS like '{{"title": "Dawn"}}'."#));
                return Ok(WRONG_USAGE.into());
            }
        };
        let limits = Limits { max_price: self.max_price, ..Limits::default() };
        let link = ProtectedServer::client(context.remote(&self.server.url)?, limits);
        let call = async { self.call(&Script::open(&link, show_progress).await?, &arguments).await };
        let called = using(&link, call).await?.context("interrupted. The call may have been carried out")??;

        let refusal = called.refusal();
        let is_quoted = refusal.as_ref().is_some_and(|refusal| is(refusal, &Denial::ApprovalRequired));
        let is_denied = refusal.as_ref().is_some_and(|refusal| is(refusal, &Denial::ApprovalDenied));
        if context.out.json {
            print(text::json_line(&called.0.to_json()))?;
        }
        if is_quoted {
            let next =
                if self.wait { "The approval ran out." } else { "Approve it and repeat the call, or add --wait." };
            note(format_args!("Not done, and nothing was charged. {next}"));
        } else if called.is_error() {
            note(format_args!("error: {}", text::for_terminal(&content(&called))));
        } else if !context.out.json {
            context.show((), &content(&called))?;
        }
        Ok(if is_quoted || is_denied { NOT_APPROVED } else { called.is_error().into() }.into())
    }

    /// As they were written, so that no number is rounded.
    fn arguments(&self) -> Result<Box<RawValue>> {
        let given = if self.arguments == "-" { input::piped(input::MAX_FILE)? } else { self.arguments.clone() };
        let given = given.trim_start_matches('\u{FEFF}').trim();
        json::check(given.as_bytes()).map_err(anyhow::Error::msg).context("ARGS is not valid JSON")?;
        anyhow::ensure!(given.starts_with('{'), "ARGS is not a JSON object");
        Ok(RawValue::from_string(given.into())?)
    }

    /// Repeats only a call that the gateway says it has not passed on.
    async fn call(&self, client: &Script, arguments: &RawValue) -> Result<Called> {
        let tool = self.tool.trim();
        let quoted = client.call(tool, arguments).await?;
        let refusal = quoted.refusal().filter(|refusal| is(refusal, &Denial::ApprovalRequired));
        let Some(Refusal { approval: Some(approval), quote, .. }) = refusal else {
            return Ok(quoted);
        };
        note(text::for_terminal(&offer(tool, &approval, quote.as_ref())));
        if !self.wait {
            return Ok(quoted);
        }
        note("Waiting for your answer.");
        let (end, mut pause) = (parse_moment(&approval.expires_at), PAUSE);
        loop {
            tokio::time::sleep(pause).await;
            let called = client.call(tool, arguments).await?;
            pause = match called.refusal() {
                Some(Refusal { retry_after: Some(seconds), .. }) => PAUSE.max(Duration::from_secs(seconds.min(60))),
                // With another id it is a new approval, which the person has not been shown.
                Some(Refusal { approval: Some(pending), reason, .. })
                    if reason == Denial::ApprovalRequired.reason() && pending.id == approval.id =>
                {
                    PAUSE
                }
                _ => return Ok(called),
            };
            // A repeat after its end would open another.
            if end.is_none_or(|end| end <= Clock::default().now() + pause) {
                return Ok(quoted);
            }
        }
    }
}

fn is(refusal: &Refusal, denial: &Denial) -> bool {
    refusal.reason == denial.reason()
}

fn offer(tool: &str, approval: &Approval, quote: Option<&Quote>) -> String {
    let mut lines = vec![format!("{tool} needs your approval.")];
    if let Some(quote) = quote {
        let items = quote.items.iter().map(|item| (text::line(&item.label), Some(item.amount)));
        let sums = [("Total", Some(quote.total)), ("Balance", quote.balance), ("Budget left", quote.budget_remaining)];
        let rows = items.chain(sums.map(|(label, amount)| (label.into(), amount)));
        let heading = quote.unit.as_deref().map_or("AMOUNT".into(), |unit| text::line(unit).to_uppercase());
        lines.push(table(["QUOTE", &heading], rows.filter_map(|(label, amount)| Some([label, amount?.to_string()]))));
    }
    lines.push(format!("Decide before {} at {}", text::line(&approval.expires_at), text::line(&approval.url)));
    lines.join("\n\n")
}

/// The text of a result, and a line for each part that is not text.
fn content(called: &Called) -> String {
    let parts: Vec<Value> = called.0.get_mended("content").unwrap_or_default();
    if parts.is_empty() {
        return called.0.raw("structuredContent").map(|json| text::json_line(json.get())).unwrap_or_default();
    }
    let shown = parts.iter().map(|part| {
        let text = [&part["text"], &part["resource"]["text"], &part["uri"]].into_iter().find_map(Value::as_str);
        let kind = part["mimeType"].as_str().or(part["type"].as_str()).unwrap_or_default();
        text.map_or_else(|| format!("[{}: --json has it]", text::line(kind)), str::to_owned)
    });
    shown.collect::<Vec<_>>().join("\n")
}

/// Optional arguments are in brackets.
fn row(tool: &Value) -> [String; 3] {
    let schema = &tool["inputSchema"];
    let is_required = |name: &str| schema["required"].as_array().is_some_and(|all| all.iter().any(|one| one == name));
    let mut names: Vec<&String> = schema["properties"].as_object().into_iter().flat_map(|all| all.keys()).collect();
    names.sort_by_key(|name| !is_required(name));
    let names: Vec<_> =
        names.iter().map(|&name| if is_required(name) { name.clone() } else { format!("[{name}]") }).collect();
    let summary = tool["description"].as_str().and_then(|text| text.trim().lines().next()).unwrap_or_default();
    let name = text::line(tool["name"].as_str().unwrap_or_default());
    [name, excerpt(&text::line(&names.join(" ")), 50), excerpt(&text::line(summary), 80)]
}

fn show_progress(params: &Value) {
    if let Some(progress) = params["progress"].as_f64().filter(|_| std::io::stderr().is_terminal()) {
        let total = params["total"].as_f64().map(|total| format!("/{total}")).unwrap_or_default();
        note(format_args!("{progress}{total} {}", text::line(params["message"].as_str().unwrap_or_default())));
    }
}
