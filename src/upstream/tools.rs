//! Asks an upstream for its tools, in whichever revision it speaks.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Failure, MAX_PARSED, Upstream};
use crate::mcp::Era;
use crate::mcp::client::{Client, Fault, Inbox, Rules, stateless_meta};
use crate::mcp::object::Object;
use crate::mcp::reply::METHOD_NOT_FOUND;
use crate::policy::catalog::MAX_ACTIONS;
use crate::policy::catalog::import::Tool;
use crate::policy::definition::Definition;
use crate::policy::text;

/// For each of two attempts.
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// For the instructions alone, which can also be pinned when the first caller is sent them.
const DISCOVERY_LIMIT: Duration = Duration::from_secs(3);

/// What a server says to a model.
pub struct Offer {
    pub tools: Vec<Tool>,
    /// `None` if they were not learnt.
    pub instructions: Option<Definition>,
}

/// Servers hide the tools that a client could not use, so we claim every capability. One that chokes on that, or
/// waits for us to live up to it, is asked again as the plainest client.
///
/// Returns the era in which they were listed, too.
pub async fn list_tools(upstream: &Upstream) -> Result<(Offer, Era), Failure> {
    // A start has a longer limit of its own.
    if let Upstream::Bridged(bridge, _) = upstream {
        bridge.start(Era::Handshake).await?;
    }
    let attempt = async |capabilities: Value| {
        tokio::time::timeout(TIME_LIMIT, in_either_revision(upstream, capabilities)).await.unwrap_or(Err(Failure::Slow))
    };
    let every_capability = json!({
        "sampling": { "context": {}, "tools": {} },
        "elicitation": { "form": {}, "url": {} },
        "roots": {},
        "tasks": {
            "list": {},
            "cancel": {},
            "requests": { "sampling": { "createMessage": {} }, "elicitation": { "create": {} } },
        },
        "extensions": {
            "io.modelcontextprotocol/ui": { "mimeTypes": ["text/html;profile=mcp-app"] },
            "io.modelcontextprotocol/tasks": {},
        },
    });
    match attempt(every_capability).await {
        Err(Failure::Slow | Failure::Unreadable(_)) => attempt(json!({})).await,
        listed => listed,
    }
}

async fn in_either_revision(upstream: &Upstream, capabilities: Value) -> Result<(Offer, Era), Failure> {
    let client = Client::new(upstream.clone(), Rules { max_message: MAX_PARSED, is_lenient: true });
    let inbox = client.unattended(|_| {});
    let params = json!({ "_meta": stateless_meta(&capabilities) });
    let stateless = list(&client, params.clone(), &inbox).await;
    let mut instructions = None;
    if let Ok(Some(_)) = stateless {
        let params = Object::of(&params);
        let discovered =
            tokio::time::timeout(DISCOVERY_LIMIT, client.request("server/discover", &params, &inbox)).await;
        instructions = discovered.ok().and_then(Result::ok).as_ref().and_then(instructions_in);
    }
    client.close().await;
    let stateless = match stateless {
        Ok(Some(tools)) => return Ok((Offer { tools, instructions }, Era::Stateless)),
        other @ (Ok(None) | Err(Failure::Unreadable(_))) => other,
        Err(failure) => return Err(failure),
    };
    let listed = match client.initialize(&capabilities, &inbox).await {
        Ok(result) => {
            instructions = instructions_in(&result);
            match client.confirm().await {
                // The list will show whether it matters.
                Ok(()) | Err(Fault::Status { .. }) => list(&client, json!({}), &inbox).await,
                Err(fault) => Err(fault.into()),
            }
        }
        // It knows no handshake, so its first answer stands.
        Err(Fault::Rejected { .. }) => stateless,
        Err(fault) => Err(fault.into()),
    };
    client.close().await;
    Ok((Offer { tools: listed?.unwrap_or_default(), instructions }, Era::Handshake))
}

/// From the result of `initialize` or `server/discover`. `None` if they cannot be read, or are too long.
pub fn instructions_in(result: &Object) -> Option<Definition> {
    match result.raw("instructions") {
        Some(_) => Definition::of_instructions(Some(result.get_mended::<String>("instructions")?.into())),
        None => Definition::of_instructions(None),
    }
}

/// `None` if the server has no such method. Of a tool that is listed twice, the less safe hint counts.
async fn list(client: &Client<Upstream>, params: Value, inbox: &Inbox) -> Result<Option<Vec<Tool>>, Failure> {
    let mut tools = BTreeMap::<String, Tool>::new();
    let take = |listed: Value| {
        if let Some(tool) = Tool::read(listed) {
            let hint = tool.hint;
            let known = tools.entry(tool.name.clone()).or_insert(tool);
            known.hint = known.hint.max(hint);
        }
    };
    match client.list_tools(params, inbox, take).await {
        Err(Fault::Rejected { code: Some(METHOD_NOT_FOUND), .. }) if tools.is_empty() => Ok(None),
        listed => Ok(Some(listed.map(|()| tools.into_values().collect())?)),
    }
}

impl From<Fault<Self>> for Failure {
    fn from(fault: Fault<Self>) -> Self {
        match fault {
            Fault::Transport(failure) => failure,
            Fault::Interrupted(fault) => (*fault).into(),
            Fault::Slow => Self::Slow,
            Fault::TooLarge => Self::TooLarge,
            Fault::NoAnswer(status) | Fault::Status { status, .. } => Self::not_mcp(status),
            // Cut to its final length only once secrets are hidden, so that none survives in part.
            Fault::Rejected { message, .. } => {
                let message = text::excerpt(&message.unwrap_or_default(), 20_000);
                Self::Unreadable(format!("answered with the error {message:?}"))
            }
            Fault::NoList => Self::Unreadable("sent no list of tools".into()),
            Fault::TooManyTools => Self::Unreadable(format!("lists more than {MAX_ACTIONS} tools")),
            Fault::TooManyPages => Self::Unreadable("lists its tools on too many pages".into()),
            Fault::ChargedInLostSession => Self::Unreadable("lost the session".into()),
            Fault::Unsendable(cause) => Self::Unreadable(format!("could not be asked: {cause}")),
        }
    }
}
