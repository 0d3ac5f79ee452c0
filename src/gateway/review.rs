//! The few answers that the gateway reads: lists to filter, new tasks, and further rounds of a paid call.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::value::RawValue;
use tracing::Instrument;

use super::relay::Stop;
use super::rounds::Paid;
use super::{Gateway, ids};
use crate::error::{Error, Result};
use crate::mcp::object::Object;
use crate::offload::compute;
use crate::policy::catalog::import::Tool;
use crate::policy::json;
use crate::service::caller::Caller;
use crate::upstream::{Failure, MAX_PARSED};

/// A new task or a request for input is short. A longer answer is a result, and streams.
const MAX_OUTCOME: usize = 1024 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    List,
    /// May be a new task, or ask for another round.
    Outcome,
    /// May be either, for a request that we no longer know.
    Replay,
}

pub struct Review {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
    pub purpose: Purpose,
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
    /// Of the list of tools, for the catalog.
    tools: Vec<Tool>,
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
        tokio::spawn(edit.in_current_span()).await.map_err(|error| Error::Unavailable(error.into()))?
    }

    async fn conclude(&self, mut answer: Answer, size: usize) -> Result<Vec<u8>> {
        let (service, mut caller, mut own_tasks) = (self.gateway.service(), self.caller.clone(), HashSet::new());
        if !answer.tools.is_empty() {
            caller.resource = self.gateway.classify(&caller.resource, &answer.tools).await?;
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
        compute(size, move || answer.write(&caller, &own_tasks)).await
    }
}

impl Answer {
    fn write(mut self, caller: &Caller, own_tasks: &HashSet<String>) -> Vec<u8> {
        for List { of, member, entries } in self.lists {
            let shown = entries.into_iter().filter(|(name, _)| match of {
                Listed::Tools => caller.may_call(name),
                Listed::Tasks => own_tasks.contains(name),
                Listed::Resources => caller.may_read(name),
                Listed::Prompts => caller.may_get_prompt(name),
            });
            self.result.set(member, shown.map(|(_, entry)| entry).collect::<Vec<_>>());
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
    let listed_tools = lists.iter().filter(|list| list.of == Listed::Tools).flat_map(|list| &list.entries);
    let tool = |entry: &RawValue| Tool::read(&serde_json::from_slice(&json::mended(entry.get().as_bytes())).ok()?);
    let tools = listed_tools.filter_map(|(_, entry)| tool(entry)).collect();
    let is_task = result.get::<String>("resultType").as_deref() == Some("task");
    let nested = || result.get::<Object>("task")?.get("taskId");
    let new_task = result.get("taskId").filter(|_| is_task).or_else(nested).filter(|_| purpose != Purpose::List);
    Ok(Reading::Answer(Answer { envelope, result, lists, tools, new_task }))
}

fn unreadable() -> Failure {
    Failure::Unreadable("sent a list that cannot be read".into())
}
