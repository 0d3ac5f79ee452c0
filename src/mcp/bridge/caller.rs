//! Who sent a message, and which of a server's questions they can answer.

use serde_json::{Value, json};

use crate::crypto::{CryptoError, random};
use crate::mcp::Era;
use crate::mcp::object::Object;

const SESSION_PREFIX: &str = "valetkey-";
const APPS: &str = "io.modelcontextprotocol/ui";

/// Each ability's letter in a session's id, and its place among a client's capabilities.
const ABILITIES: [(char, &str, Option<&str>); 7] = [
    ('f', "elicitation", Some("form")),
    ('u', "elicitation", Some("url")),
    ('s', "sampling", None),
    ('c', "sampling", Some("context")),
    ('t', "sampling", Some("tools")),
    ('r', "roots", None),
    ('a', "extensions", Some(APPS)),
];

pub(super) struct Caller {
    pub credential: String,
    pub session: Option<String>,
    pub era: Era,
    abilities: String,
}

/// The id says what its client can do, so any node can serve the session with nothing stored.
pub fn new_session(capabilities: &Value) -> Result<String, CryptoError> {
    Ok(format!("{SESSION_PREFIX}{}-{}", hex::encode(random::<16>()?), abilities_in(capabilities)))
}

pub fn is_session(id: &str) -> bool {
    abilities_of_session(id).is_some()
}

impl Caller {
    /// `offered` is what the server was told. `None` if the session is not a bridge's.
    pub fn in_session(credential: &str, session: Option<&str>, offered: &Value) -> Option<Self> {
        let abilities = session.map_or(Some(""), abilities_of_session)?;
        Some(Self { session: session.map(str::to_owned), ..Self::new(credential, Era::Handshake, abilities, offered) })
    }

    pub fn stateless(credential: &str, capabilities: &Value, offered: &Value) -> Self {
        Self::new(credential, Era::Stateless, &abilities_in(capabilities), offered)
    }

    fn new(credential: &str, era: Era, abilities: &str, offered: &Value) -> Self {
        let offered = abilities_in(offered);
        let abilities = abilities.chars().filter(|letter| offered.contains(*letter)).collect();
        Self { credential: credential.to_owned(), session: None, era, abilities }
    }

    /// Names one of its requests among those of all callers.
    pub fn key_of(&self, id: &Value) -> String {
        format!("{} {id}", self.session.as_ref().unwrap_or(&self.credential))
    }

    pub fn answers_questions(&self) -> bool {
        self.abilities.contains(['f', 'u', 's', 'r'])
    }

    pub fn has_roots(&self) -> bool {
        self.abilities.contains('r')
    }

    pub fn can_answer(&self, question: &Object) -> bool {
        let params: Object = question.get("params").unwrap_or_default();
        match question.get::<String>("method").as_deref() {
            Some("elicitation/create") if params.get::<String>("mode").as_deref() == Some("url") => {
                self.abilities.contains('u')
            }
            Some("elicitation/create") => self.abilities.contains('f'),
            Some("sampling/createMessage") => {
                self.abilities.contains(if params.raw("tools").is_some() { 't' } else { 's' })
            }
            Some("roots/list") => self.has_roots(),
            _ => false,
        }
    }

    /// As a request of 2026-07-28 declares them.
    pub fn capabilities(&self) -> Value {
        let mut capabilities = json!({});
        for (_, name, part) in ABILITIES.into_iter().filter(|(letter, ..)| self.abilities.contains(*letter)) {
            match part {
                Some(APPS) => capabilities[name][APPS] = json!({ "mimeTypes": ["text/html;profile=mcp-app"] }),
                Some(part) => capabilities[name][part] = json!({}),
                None => capabilities[name] = json!({}),
            }
        }
        capabilities
    }
}

fn abilities_in(capabilities: &Value) -> String {
    let has = |(letter, name, part): &(char, &str, Option<&str>)| {
        let declared = &capabilities[name];
        // Before there were modes, elicitation meant forms.
        let is_implied = *letter == 'f' && declared.is_object() && declared["url"].is_null();
        part.map_or(declared, |part| &declared[part]).is_object() || is_implied
    };
    ABILITIES.into_iter().filter(has).map(|(letter, ..)| letter).collect()
}

fn abilities_of_session(id: &str) -> Option<&str> {
    let (_, abilities) = id.strip_prefix(SESSION_PREFIX)?.split_once('-')?;
    abilities.bytes().all(|byte| byte.is_ascii_lowercase()).then_some(abilities)
}
