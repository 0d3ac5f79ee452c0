//! The few answers that the gateway reads: lists, instructions, new tasks, and further rounds of a paid call.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::pinned::{self, Pinned};
use super::relay::Stop;
use super::rounds::Paid;
use super::{Gateway, ids};
use crate::app::tag::Tag;
use crate::error::{Error, Result};
use crate::mcp::Era;
use crate::mcp::object::Object;
use crate::offload::compute;
use crate::policy::catalog::import::Tool;
use crate::policy::definition::Definition;
use crate::policy::json;
use crate::service::caller::Caller;
use crate::service::resources::{Listing, Pins};
use crate::service::upstreams::listing_for;
use crate::upstream::{Failure, MAX_PARSED, instructions_in};

/// A new task or a request for input is short. A longer answer is a result, and streams.
const MAX_OUTCOME: usize = 1024 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    List,
    /// Of `initialize` or `server/discover`.
    Instructions,
    /// May be a new task, or ask for another round.
    Outcome,
    /// May be any of these, for a request that we no longer know.
    Replay,
}

pub struct Review {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
    pub purpose: Purpose,
    pub era: Era,
    pub action: Option<String>,
    pub paid: Option<Paid>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Listed {
    Tools,
    Tasks,
    Resources,
    Prompts,
}

/// Each list's method, its member of the result, and the member that names an entry.
const LISTS: [(Listed, &str, &str, &str); 7] = [
    (Listed::Tools, "tools/list", "tools", "name"),
    (Listed::Tasks, "tasks/list", "tasks", "taskId"),
    (Listed::Resources, "resources/list", "resources", "uri"),
    (Listed::Resources, "resources/templates/list", "resourceTemplates", "uriTemplate"),
    (Listed::Resources, "resources/directory/read", "resources", "uri"),
    (Listed::Resources, "skills/list", "skills", "uri"),
    (Listed::Prompts, "prompts/list", "prompts", "name"),
];

struct List {
    of: Listed,
    member: &'static str,
    /// With their names. One that has none is dropped.
    entries: Vec<(String, Box<RawValue>)>,
}

/// A message with a result, taken apart.
struct Answer {
    envelope: Object,
    result: Object,
    lists: Vec<List>,
    /// One for each entry of the list of tools.
    tools: Vec<Tool>,
    instructions: Option<Definition>,
    new_task: Option<String>,
}

enum Reading {
    Answer(Answer),
    /// Ready to be sent.
    Other(Vec<u8>),
}

pub fn is_list(method: &str) -> bool {
    LISTS.iter().any(|(_, listing, ..)| *listing == method)
}

impl Review {
    /// The longest message that is read.
    pub fn limit(&self) -> usize {
        if self.purpose == Purpose::Outcome { MAX_OUTCOME } else { MAX_PARSED }
    }

    /// Whether a message that cannot be read must not pass.
    pub fn is_needed(&self) -> bool {
        self.purpose != Purpose::Outcome
    }

    /// What the caller gets for a message.
    pub async fn edit(self: &Arc<Self>, json: Vec<u8>) -> Result<Vec<u8>, Stop> {
        let (size, purpose, review) = (json.len(), self.purpose, Arc::clone(self));
        // A task of its own, because the watch would suspend it in the middle of a transaction.
        let edit = async move {
            match compute(size, move || read(json, purpose)).await?? {
                Reading::Answer(answer) => Ok(review.conclude(answer, size).await?),
                Reading::Other(json) => Ok(json),
            }
        };
        tokio::spawn(Tag::passed_to(edit)).await.map_err(|error| Error::Unavailable(error.into()))?
    }

    async fn conclude(&self, mut answer: Answer, size: usize) -> Result<Vec<u8>> {
        let (service, mut caller, mut own_tasks) = (self.gateway.service(), self.caller.clone(), HashSet::new());
        let listing = Listing {
            tools: std::mem::take(&mut answer.tools),
            instructions: answer.instructions.take(),
            is_last_page: answer.result.raw("nextCursor").is_none(),
            ..listing_for(&caller.resource, Some(&caller.owner), pinned::reading_in(self.era))
        };
        let mut pins = Pins::new();
        if !listing.tools.is_empty() || listing.instructions.is_some() {
            let (resource, accepted) = self.gateway.classify(&caller.resource, &listing).await?;
            (caller, pins) = (caller.at(resource), accepted);
        }
        if let Some(tasks) = answer.lists.iter().find(|list| list.of == Listed::Tasks) {
            let ids: Vec<String> = tasks.entries.iter().map(|(id, _)| id.clone()).collect();
            let own = service.handles.own_tasks(&caller, &ids).await?.into_iter();
            own_tasks.extend(own.filter(|(_, action)| caller.reaches_task_of(action.as_deref())).map(|(id, _)| id));
        }
        // Before the caller learns the id, so that its first poll finds the task on any node.
        if let Some(id) = &answer.new_task {
            service.handles.claim_task(&caller, id, self.action.as_deref()).await?;
        }
        if let Some(paid) = &self.paid {
            paid.allow_further_round(&service.spending, &mut answer.result).await?;
        }
        compute(size, move || answer.write(&Pinned { caller: &caller, listing: &listing, pins: &pins }, &own_tasks))
            .await
    }
}

impl Answer {
    fn write(mut self, pinned: &Pinned<'_>, own_tasks: &HashSet<String>) -> Vec<u8> {
        let caller = pinned.caller;
        pinned.put_instructions(&mut self.result);
        for List { of, member, entries } in self.lists {
            let shown = entries.into_iter().enumerate().filter_map(|(position, (name, entry))| match of {
                Listed::Tools => pinned.tool(position, entry),
                Listed::Tasks => own_tasks.contains(&name).then_some(entry),
                Listed::Resources => caller.may_read(&name).then_some(entry),
                Listed::Prompts => caller.may_get_prompt(&name).then_some(entry),
            });
            self.result.set(member, shown.collect::<Vec<_>>());
            if of != Listed::Tasks {
                self.result.set("cacheScope", "private");
            }
        }
        self.envelope.set("result", self.result);
        self.envelope.to_json().into()
    }
}

fn read(json: Vec<u8>, purpose: Purpose) -> Result<Reading, Failure> {
    let Some(mut envelope) = Object::parse(&json) else {
        // What is no JSON at all, such as an empty event or a heartbeat, lists nothing.
        let may_list = purpose != Purpose::Outcome && json.contains(&b'{');
        return if may_list { Err(unreadable()) } else { Ok(Reading::Other(json)) };
    };
    let callers_id = envelope.get::<String>("id").and_then(|id| ids::callers_id(&id));
    callers_id.iter().for_each(|id| envelope.set("id", id));
    let mut result = match envelope.typed::<Object>("result", "an object") {
        Ok(Some(result)) => result,
        Err(_) if purpose != Purpose::Outcome => return Err(unreadable()),
        _ => return Ok(Reading::Other(callers_id.map_or(json, |_| envelope.to_json().into()))),
    };
    drop(json);
    envelope.remove("result");
    let mut lists = Vec::new();
    for (of, _, member, key) in LISTS.into_iter().filter(|_| purpose != Purpose::Outcome) {
        if let Some(entries) = result.typed::<Vec<Box<RawValue>>>(member, "a list").map_err(|_| unreadable())? {
            let named = |entry: Box<RawValue>| Some((Object::parse(entry.get().as_bytes())?.get(key)?, entry));
            lists.push(List { of, member, entries: entries.into_iter().filter_map(named).collect() });
            result.remove(member);
        }
    }
    let mut tools = Vec::new();
    for list in lists.iter_mut().filter(|list| list.of == Listed::Tools) {
        let tool = |entry: &RawValue| Tool::read(serde_json::from_slice(&json::mended(entry.get().as_bytes())).ok()?);
        list.entries.retain(|(_, entry)| tool(entry).map(|tool| tools.push(tool)).is_some());
    }
    let may_instruct = purpose == Purpose::Instructions || purpose == Purpose::Replay && result.has("instructions");
    let instructions = may_instruct.then(|| instructions_in(&result)).flatten();
    if may_instruct && instructions.is_none() {
        result.remove("instructions");
    }
    let is_task = result.get::<String>("resultType").as_deref() == Some("task");
    let nested = || result.get::<Object>("task")?.get("taskId");
    let new_task = result
        .get("taskId")
        .filter(|_| is_task)
        .or_else(nested)
        .filter(|_| matches!(purpose, Purpose::Outcome | Purpose::Replay));
    Ok(Reading::Answer(Answer { envelope, result, lists, tools, instructions, new_task }))
}

fn unreadable() -> Failure {
    Failure::Unreadable("sent a list that cannot be read".into())
}
