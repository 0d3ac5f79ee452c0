//! One message from a client, read so that no upstream can take it for another.

use axum::body::Bytes;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::members::Members;
use super::methods::{METHODS, Method, Needs};
use super::object::Object;
use super::reply::{INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR};
use super::{CAPABILITIES_KEY, Era, RELATED_TASK_KEY, VERSION_KEY};
use crate::policy::json::Text;
use crate::policy::spelling::lookalike;
use crate::policy::text::{self, without_bom};

const MAX_METHOD: usize = 128;
/// For the id and the capabilities. Parsed whole, they can take a hundred times the room of their text.
const MAX_PARSED_MEMBER: usize = 16 * 1024;
/// For what a subscription names, which is kept for as long as it lasts.
const MAX_SUBSCRIPTION: usize = 64 * 1024;
const MAX_SUBSCRIBED: usize = 1024;
/// Of `params`. The protocol has a dozen, and each takes room of its own.
const MAX_PARAMS: usize = 256;
const ENVELOPE: &[&str] = &["jsonrpc", "id", "method", "params", "result", "error"];
/// The members of `params` that a decision may rest on.
const DECISIVE_PARAMS: &[&str] =
    &["name", "arguments", "uri", "ref", "task", "taskId", "notifications", "requestState", "inputResponses", "_meta"];

/// A request, a notification, or a client's answer to a request of the server's.
pub struct Message {
    /// As it came, but for a byte-order mark.
    pub bytes: Bytes,
    /// What an answer to this message carries: null unless it is a request.
    pub id: Value,
    /// `None` for an answer.
    pub method: Option<String>,
    pub known: Option<&'static Method>,
    pub params: Members,
    /// The tool, prompt, resource or task, for the methods that have one.
    pub subject: Option<String>,
    /// Every task that the message refers to.
    pub tasks: Vec<String>,
    /// Every resource or template that it reads, watches or completes.
    pub uris: Vec<String>,
    /// The prompt that it gets or completes.
    pub prompt: Option<String>,
    /// From `_meta`, where only the stateless revisions put it.
    pub version: Option<String>,
    /// From `_meta` too.
    pub capabilities: Option<Capabilities>,
}

/// What the gateway needs to know of a client. A request may wait for long, so no more is kept.
#[derive(Clone, Copy)]
pub struct Capabilities {
    opens_urls: bool,
    takes_tasks: bool,
}

/// A member of `params` with its new value, or with `None` to leave it out.
pub type Edit = (&'static str, Option<Box<RawValue>>);

pub fn edit(member: &'static str, value: Option<impl serde::Serialize>) -> Edit {
    (member, value.and_then(|value| to_raw_value(&value).ok()))
}

#[derive(Debug)]
pub struct Fault {
    pub id: Value,
    pub code: i32,
    pub message: String,
}

impl Message {
    pub fn read(body: Bytes) -> Result<Self, Fault> {
        let bytes = body.slice_ref(without_bom(&body));
        let anonymous = |code, message| Fault { id: Value::Null, code, message };
        let envelope = Members::read(bytes.clone()).map_err(|fault| Fault {
            id: request_id(&bytes),
            code: PARSE_ERROR,
            message: format!("the body is not valid JSON: {fault}"),
        })?;
        let envelope = envelope.ok_or_else(|| {
            anonymous(INVALID_REQUEST, "the body must be one JSON-RPC message; batches are not accepted".into())
        })?;
        let id = small_member(&envelope, "id").map_err(|fault| anonymous(INVALID_REQUEST, fault))?;
        let id = Some(id).filter(is_id);
        let fault = |code| {
            let id = id.clone().filter(|_| envelope.has("method")).unwrap_or_default();
            move |message| Fault { id, code, message }
        };
        let method = read_envelope(&envelope, id.is_some()).map_err(fault(INVALID_REQUEST))?;
        let mut message = Self {
            id: id.clone().filter(|_| method.is_some()).unwrap_or_default(),
            known: method.as_deref().and_then(Method::named),
            bytes,
            method,
            params: Members::default(),
            subject: None,
            tasks: Vec::new(),
            uris: Vec::new(),
            prompt: None,
            version: None,
            capabilities: None,
        };
        match message.read_params(&envelope) {
            Err(_) if message.is_stateless() && message.is("resources/subscribe") => {
                Err(fault(METHOD_NOT_FOUND)("this revision has subscriptions/listen in its place".into()))
            }
            read => read.map(|()| message).map_err(fault(INVALID_PARAMS)),
        }
    }

    pub fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    /// Of a call or a prompt. To send none is to send an empty object.
    pub fn arguments(&self) -> Text<'_> {
        self.params.text("arguments").unwrap_or(Text::EMPTY_OBJECT)
    }

    pub fn is_request(&self) -> bool {
        !self.id.is_null()
    }

    pub fn is_stateless(&self) -> bool {
        self.version.as_deref().is_some_and(super::is_stateless)
    }

    pub fn era(&self) -> Era {
        if self.is_stateless() { Era::Stateless } else { Era::Handshake }
    }

    /// Whether the client can be asked, within this request, to open a link.
    pub fn can_open_urls(&self) -> bool {
        self.is_stateless() && self.capabilities.is_some_and(|client| client.opens_urls)
    }

    /// Whether this begins a session whose client can be asked to open a link.
    pub fn begins_session_with_urls(&self) -> bool {
        self.is("initialize")
            && self.params.get::<Value>("capabilities").is_some_and(|it| it["elicitation"]["url"].is_object())
    }

    /// Whether the answer may be a task in place of a result.
    pub fn may_begin_task(&self) -> bool {
        self.params.text("task").is_some() || self.capabilities.is_some_and(|client| client.takes_tasks)
    }

    /// Whether the client takes nothing but a task or an error for an answer, as in revision 2025-11-25.
    pub fn insists_on_task(&self) -> bool {
        !self.is_stateless() && self.params.text("task").is_some()
    }

    /// The message with another id, or with other members of `params`.
    pub fn edited(&self, id: Option<&str>, edits: &[Edit]) -> Vec<u8> {
        let mut envelope = Object::parse(&self.bytes).unwrap_or_default();
        if let Some(id) = id {
            envelope.set("id", id);
        }
        if !edits.is_empty() {
            envelope.remove("params");
            let mut params = self.params.to_object();
            for (member, value) in edits {
                match value {
                    Some(value) => params.set(member, value),
                    None => params.remove(member),
                }
            }
            envelope.set("params", params);
        }
        envelope.to_json().into()
    }

    fn read_params(&mut self, envelope: &Members) -> Result<(), String> {
        if self.method.is_none() {
            return self.read_meta(&envelope.object("result").unwrap_or_default());
        }
        let params = envelope.object("params")?;
        if params.count() > MAX_PARAMS {
            return Err(format!("params has more than {MAX_PARAMS} members"));
        }
        self.read_meta(&params)?;
        if let Some(known) = self.known {
            params.refuse_lookalikes(DECISIVE_PARAMS)?;
            if let Some(member) = known.subject {
                self.subject = Some(required(&params, member)?);
            }
            if known.needs == Needs::Tool && params.text("arguments").is_some_and(|it| !it.bytes().starts_with(b"{")) {
                return Err("arguments must be an object".into());
            }
        }
        if self
            .method
            .as_ref()
            .is_some_and(|it| it.as_bytes().windows(6).any(|part| part.eq_ignore_ascii_case(b"tasks/")))
        {
            params.refuse_lookalikes(&["taskId"])?;
            self.tasks.extend(params.typed::<String>("taskId", "a string")?);
        }
        match self.method.as_deref().unwrap_or_default() {
            "initialize" => limit_size(&params, "capabilities", MAX_PARSED_MEMBER)?,
            "resources/read" | "resources/subscribe" | "resources/directory/read" | "skills/get" => {
                self.uris.push(required(&params, "uri")?)
            }
            "prompts/get" => self.prompt.clone_from(&self.subject),
            "completion/complete" => self.read_reference(&params.object("ref")?)?,
            "subscriptions/listen" => {
                self.read_subscription(&params)?;
                self.read_subscription(&params.object("notifications")?)?;
            }
            _ => {}
        }
        self.params = params;
        Ok(())
    }

    /// Both are judged, whichever of them its `type` points to.
    fn read_reference(&mut self, reference: &Members) -> Result<(), String> {
        reference.refuse_lookalikes(&["name", "uri"])?;
        self.prompt = reference.typed("name", "a string")?;
        self.uris.extend(reference.typed::<String>("uri", "a string")?);
        if self.prompt.is_none() && self.uris.is_empty() {
            return Err("ref must have a prompt's name or a resource's uri".into());
        }
        Ok(())
    }

    fn read_subscription(&mut self, filter: &Members) -> Result<(), String> {
        for (member, named) in [("taskIds", &mut self.tasks), ("resourceSubscriptions", &mut self.uris)] {
            filter.refuse_lookalikes(&[member])?;
            limit_size(filter, member, MAX_SUBSCRIPTION)?;
            named.extend(filter.typed::<Vec<String>>(member, "a list of strings")?.unwrap_or_default());
            if named.len() > MAX_SUBSCRIBED {
                return Err(format!("{member} has more than {MAX_SUBSCRIBED} entries"));
            }
        }
        Ok(())
    }

    fn read_meta(&mut self, holder: &Members) -> Result<(), String> {
        let meta = holder.object("_meta")?;
        meta.refuse_lookalikes(&[VERSION_KEY, CAPABILITIES_KEY, RELATED_TASK_KEY])?;
        self.version = meta.typed(VERSION_KEY, "a string")?;
        let declared = small_member(&meta, CAPABILITIES_KEY)?;
        self.capabilities = declared.is_object().then(|| Capabilities {
            opens_urls: declared["elicitation"]["url"].is_object(),
            takes_tasks: !declared["extensions"]["io.modelcontextprotocol/tasks"].is_null(),
        });
        let related = meta.object(RELATED_TASK_KEY)?;
        related.refuse_lookalikes(&["taskId"])?;
        self.tasks.extend(related.typed::<String>("taskId", "a string")?);
        Ok(())
    }
}

/// The id of a request that is refused before it has been read. Null if there is none to be found.
pub fn request_id(body: &[u8]) -> Value {
    let envelope = Object::parse(without_bom(body));
    let request = envelope.filter(|envelope| envelope.has("method"));
    let is_small = |request: &Object| request.raw("id").is_some_and(|id| id.get().len() <= MAX_PARSED_MEMBER);
    request.filter(is_small).and_then(|request| request.get("id")).filter(is_id).unwrap_or_default()
}

fn is_id(id: &Value) -> bool {
    id.is_string() || id.is_i64() || id.is_u64()
}

fn required(holder: &Members, name: &str) -> Result<String, String> {
    holder.typed(name, "a string")?.ok_or_else(|| format!("{name} is missing"))
}

/// Null if it is absent.
fn small_member(holder: &Members, name: &str) -> Result<Value, String> {
    limit_size(holder, name, MAX_PARSED_MEMBER)?;
    Ok(holder.typed(name, "JSON")?.unwrap_or_default())
}

fn limit_size(holder: &Members, name: &str, limit: usize) -> Result<(), String> {
    if holder.text(name).is_some_and(|text| text.bytes().len() > limit) {
        return Err(format!("{name} is larger than the limit of {} KiB", limit / 1024));
    }
    Ok(())
}

/// The method, or `None` for an answer.
fn read_envelope(envelope: &Members, has_id: bool) -> Result<Option<String>, String> {
    envelope.refuse_lookalikes(ENVELOPE)?;
    if envelope.get::<String>("jsonrpc").as_deref() != Some("2.0") {
        return Err("jsonrpc must be \"2.0\"".into());
    }
    let parts = ["method", "result", "error"].into_iter().filter(|part| envelope.has(part)).count();
    if parts != 1 || (envelope.has("params") && !envelope.has("method")) {
        return Err("a message has exactly one of method, result and error".into());
    }
    // Only an error may be about a request whose id could not be read.
    let may_lack_id = if envelope.has("method") { !envelope.has("id") } else { envelope.has("error") };
    if !has_id && !may_lack_id {
        return Err("id must be a string or an integer".into());
    }
    if !envelope.has("method") {
        return Ok(None);
    }
    let is_plain =
        |name: &String| (1..=MAX_METHOD).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic());
    let name = envelope.get("method").filter(is_plain);
    let name = name.ok_or_else(|| format!("method must be 1 to {MAX_METHOD} ASCII characters with no spaces"))?;
    match Method::named(&name) {
        Some(known) if known.is_notification() && has_id => Err(format!("{name} must have no id")),
        Some(known) if !known.is_notification() && !has_id => Err(format!("{name} must have an id")),
        Some(_) => Ok(Some(name)),
        None => match lookalike(&name, METHODS.iter().map(|known| known.name)) {
            Some(known) => Err(format!("the method {:?} could be read as {known}", text::excerpt(&name, 50))),
            None => Ok(Some(name)),
        },
    }
}
