//! A record of a call in words.

use super::{NO_CALL, UNREADABLE};
use crate::message::{Argument, Message};
use crate::policy::blocklist::Blocked;
use crate::policy::decision::{READ_RESOURCE, REASONS};
use crate::policy::text::mention;
use crate::service::audit::chosen_name;
use crate::service::model::{ALLOWED, Cause, FAILED, OK, TOOL_ERROR};
use crate::service::usage::{OTHER_ACTIONS, UpstreamFault};
use crate::store::calls::{CallRow, Class};

/// One kind of request, by how far it got.
struct Deed {
    tried: &'static str,
    allowed: &'static str,
    done: &'static str,
}

const CONNECT: Deed = Deed {
    tried: translatable!("{who} tried to connect{via} at {resource}{times}"),
    allowed: translatable!("{who} was allowed to connect{via} at {resource}{times}"),
    done: translatable!("{who} connected{via} at {resource}{times}"),
};
const SEND: Deed = Deed {
    tried: translatable!("{who} tried to send a request that could not be read{via} at {resource}{times}"),
    allowed: translatable!("{who} was allowed to send a request that could not be read{via} at {resource}{times}"),
    done: translatable!("{who} sent a request that could not be read{via} at {resource}{times}"),
};
const CALL: Deed = Deed {
    tried: translatable!("{who} tried to call {what}{via} at {resource}{times}"),
    allowed: translatable!("{who} was allowed to call {what}{via} at {resource}{times}"),
    done: translatable!("{who} called {what}{via} at {resource}{times}"),
};
const WATCH: Deed = Deed {
    tried: translatable!("{who} tried to watch {what}{via} at {resource}{times}"),
    allowed: translatable!("{who} was allowed to watch {what}{via} at {resource}{times}"),
    done: translatable!("{who} watched {what}{via} at {resource}{times}"),
};
const READ: Deed = Deed {
    tried: translatable!("{who} tried to read {what}{via} at {resource}{times}"),
    allowed: translatable!("{who} was allowed to read {what}{via} at {resource}{times}"),
    done: translatable!("{who} read {what}{via} at {resource}{times}"),
};
const GET: Deed = Deed {
    tried: translatable!("{who} tried to get the prompt {what}{via} at {resource}{times}"),
    allowed: translatable!("{who} was allowed to get the prompt {what}{via} at {resource}{times}"),
    done: translatable!("{who} got the prompt {what}{via} at {resource}{times}"),
};

pub(super) fn sentence(row: &CallRow) -> Message {
    let mut sentences = vec![with_outcome(deed_of(row), row)];
    if row.unlisted {
        sentences.push(t!("The catalog has no such action."));
    }
    if row.last_at.is_some() {
        sentences.push(t!("The calls came too fast to be recorded one by one, so they were counted."));
    }
    Message::join(sentences, " ")
}

fn deed_of(row: &CallRow) -> Message {
    let (name, user) = (chosen_name(&row.credential_name), mention(&row.username));
    let who = match row.client_id {
        Some(_) => t!("The application {name} of {user}", name, user),
        None => t!("The key {name} of {user}", name, user),
    };
    let (deed, what) = match (row.action.as_str(), &row.uri, &row.prompt) {
        (NO_CALL, ..) => (CONNECT, Message::default()),
        (UNREADABLE, ..) => (SEND, Message::default()),
        (OTHER_ACTIONS, ..) => (CALL, t!("other actions")),
        ("resources/subscribe", Some(uri), _) => (WATCH, mention(uri)),
        (action, Some(path), _) if action != READ_RESOURCE && path.starts_with('/') => {
            (CALL, t!("{action} for {path}", action = mention(action), path = mention(path)))
        }
        (_, Some(uri), _) => (READ, mention(uri)),
        (READ_RESOURCE, ..) => (READ, t!("resources")),
        (.., Some(prompt)) => (GET, mention(prompt)),
        (action, ..) => (CALL, mention(action)),
    };
    let pattern = match (row.class, row.outcome.as_str()) {
        (Class::Refused, _) | (_, FAILED) => deed.tried,
        (_, ALLOWED) => deed.allowed,
        _ => deed.done,
    };
    let via = row.via.as_deref().map(|outer| t!(" through {tool}", tool = mention(outer))).unwrap_or_default();
    let times = if row.count > 1 { plural!(row.count, " {n} time", " {n} times") } else { Message::default() };
    let parts = [("who", who), ("what", what), ("via", via), ("resource", (&row.resource).into()), ("times", times)];
    Message::with(pattern, parts.map(|(name, words)| (name, Argument::Message(words))).into())
}

fn with_outcome(deed: Message, row: &CallRow) -> Message {
    let cause = row.cause.as_deref().unwrap_or_default();
    let fault = cause.parse::<UpstreamFault>().ok();
    let remark = Cause::remark_on(cause).map(Message::new);
    let remark = remark.or_else(|| Some(t!("the server {fault}", fault = Message::new(fault?.cause()))));
    let blocked = Blocked::ALL.into_iter().find(|entry| entry.id() == cause);
    let why = match (row.outcome.as_str(), remark, blocked) {
        (OK | ALLOWED, None, _) => return t!("{deed}.", deed),
        (OK | ALLOWED, Some(remark), _) => return t!("{deed}. {remark}.", deed, remark),
        (TOOL_ERROR, ..) => return t!("{deed}, and the tool reported an error.", deed),
        (FAILED, remark, _) => {
            let code = row.error_code.map(|code| format!(" ({code})")).unwrap_or_default();
            return t!(
                "{deed}, but {remark}{code}.",
                deed,
                remark = remark.unwrap_or_else(|| t!("the call failed")),
                code
            );
        }
        (_, _, Some(entry)) => t!("no key or token can ever {deed}", deed = entry.deed()),
        (reason, remark, None) => {
            let known = REASONS.into_iter().find(|(word, _)| *word == reason).map(|(_, why)| Message::new(why));
            remark.or(known).unwrap_or_else(|| t!("the request was not valid"))
        }
    };
    t!("{deed}, and was refused: {why}.", deed, why)
}
