//! Tells the messages on a process's standard output from its banners and logs.

use std::borrow::Cow;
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

impl Style {
    pub(super) fn after(self, messages: &[Object]) -> Self {
        if self != Self::Unknown {
            return self;
        }
        match messages.iter().find(|message| is_answer(message)) {
            Some(answer) if answer.has("jsonrpc") => Self::Standard,
            Some(_) => Self::Bare,
            None => Self::Unknown,
        }
    }
}

/// Anything else on the line goes where standard error goes.
pub(super) fn messages_in(line: &[u8], style: Style, output: &Arc<Output>) -> Vec<Object> {
    let is_message = |it: &Object| it.has("jsonrpc") || (style != Style::Standard && is_answer(it));
    let found: Vec<_> = Object::each_in(line).into_iter().filter(is_message).collect();
    if !found.is_empty() {
        return found;
    }
    let text = match String::from_utf8_lossy(line) {
        Cow::Borrowed(text) => text,
        // A byte that is not UTF-8 spoils no more than itself.
        Cow::Owned(mended) => return messages_in(mended.as_bytes(), style, output),
    };
    // Text that ends no line runs into the next message. Before the first answer, there is none to log.
    let after_banner = |at| {
        let message = Object::parse(&line[at..]).filter(|it| it.has("jsonrpc"))?;
        let is_log = introduces_a_value(&text[..at]) && !(style == Style::Unknown && is_answer(&message));
        (!is_log).then(|| (at, vec![message]))
    };
    let mended = text.match_indices(r#"{""#).take(4).find_map(|(at, _)| after_banner(at));
    let (noise, found) = mended.unwrap_or((text.len(), Vec::new()));
    output.push(&line[..noise]);
    found
}

fn is_answer(message: &Object) -> bool {
    message.has("id") && (message.has("result") || message.has("error"))
}

/// As `Received: ` and `Got ` do, and `Loading... ` and `100%` do not.
fn introduces_a_value(text: &str) -> bool {
    text.ends_with([' ', '\t', ':', '=']) && !text.trim_end().ends_with(['.', '!', '%'])
}
