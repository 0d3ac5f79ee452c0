//! What a caller gets in the place of the definitions that an upstream has sent.

use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::mcp::Era;
use crate::mcp::object::Object;
use crate::policy::definition::{Definition, INSTRUCTIONS, Reading, Shown};
use crate::policy::json;
use crate::service::caller::Caller;
use crate::service::resources::{Listing, Pins};

pub struct Pinned<'a> {
    pub caller: &'a Caller,
    pub listing: &'a Listing,
    pub pins: &'a Pins,
}

pub fn reading_in(era: Era) -> Reading {
    match era {
        Era::Handshake => Reading::HandshakeCaller,
        Era::Stateless => Reading::StatelessCaller,
    }
}

impl Pinned<'_> {
    /// The entry for the listing's tool at `position`, with the caller's limits in its schema.
    pub fn tool(&self, position: usize, sent: Box<RawValue>) -> Option<Box<RawValue>> {
        let tool = self.listing.tools.get(position).filter(|tool| self.caller.may_call(&tool.name))?;
        let limits = self.caller.schema_limits(&tool.name);
        let definition = match self.shown(&tool.name, &tool.definition) {
            // Of a key that is there twice, a client could read the value that we did not.
            Shown::AsSent if limits.is_empty() && json::check(sent.get().as_bytes()).is_ok() => return Some(sent),
            Shown::AsSent => &tool.definition,
            Shown::Instead(accepted) => accepted,
            Shown::Nothing => return None,
        };
        let for_handshake =
            definition.without_bare_output().filter(|_| self.listing.reading == Reading::HandshakeCaller);
        let mut entry = for_handshake.as_ref().unwrap_or(definition).as_json().clone();
        entry.get_mut("inputSchema").into_iter().for_each(|schema| limits.apply_to(schema));
        to_raw_value(&entry).ok()
    }

    pub fn put_instructions(&self, result: &mut Object) {
        let accepted = match self.listing.instructions.as_ref().map(|sent| self.shown(INSTRUCTIONS, sent)) {
            None | Some(Shown::AsSent) => return,
            Some(Shown::Instead(accepted)) => &accepted.as_json()["instructions"],
            Some(Shown::Nothing) => &Value::Null,
        };
        match accepted {
            Value::Null => result.remove("instructions"),
            text => result.set("instructions", text),
        }
    }

    fn shown(&self, name: &str, sent: &Definition) -> Shown<'_> {
        if self.caller.resource.catalog.follow_upstream {
            return Shown::AsSent;
        }
        self.pins.get(name).map_or(Shown::Nothing, |pin| pin.shown(sent, self.listing.reading))
    }
}
