//! Tells the messages on a process's standard output from its banners and logs.

use std::sync::Arc;

use super::Output;
use crate::mcp::object::Object;

/// How a server writes, which its first answer shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Unknown,
    /// With `jsonrpc`, so that a logged object with an `id` and a `result` is not taken for an answer.
    Standard,
    Bare,
}

/// Returns the style as it is known then. Anything else on the line goes where standard error goes.
pub(super) fn messages_in(line: &[u8], style: Style, output: &Arc<Output>) -> (Vec<Object>, Style) {
    let is_answer = |it: &Object| it.has("id") && (it.has("result") || it.has("error"));
    let is_message = |it: &Object| it.has("jsonrpc") || (style != Style::Standard && is_answer(it));
    let messages = |json: &[u8]| Object::each_in(json).into_iter().filter(is_message).collect::<Vec<_>>();
    let mut found = messages(line);
    if found.is_empty() {
        // A byte that is not UTF-8 spoils no more than itself.
        let text = String::from_utf8_lossy(line);
        // Text that ends no line runs into the next message. Before the first answer, there is none to log.
        let after_banner = |at| {
            let message = Object::parse(text[at..].as_bytes()).filter(|it| it.has("jsonrpc"))?;
            let is_log = introduces_a_value(&text[..at]) && !(style == Style::Unknown && is_answer(&message));
            (!is_log).then(|| (at, vec![message]))
        };
        let mut beginnings = text.match_indices(r#"{""#).take(4);
        let whole = Some((0, messages(text.as_bytes()))).filter(|(_, found)| !found.is_empty());
        let mended = whole.or_else(|| beginnings.find_map(|(at, _)| after_banner(at)));
        let noise;
        (noise, found) = mended.unwrap_or((text.len(), Vec::new()));
        output.push(text[..noise].as_bytes());
    }
    let shown =
        found.iter().find(|it| is_answer(it)).map(|it| if it.has("jsonrpc") { Style::Standard } else { Style::Bare });
    (found, if style == Style::Unknown { shown.unwrap_or(style) } else { style })
}

/// As `Received: ` and `Got ` do, and `Loading... ` and `100%` do not.
fn introduces_a_value(text: &str) -> bool {
    text.ends_with([' ', '\t', ':', '=']) && !text.trim_end().ends_with(['.', '!', '%'])
}
