//! Compares what an upstream has sent with the definitions that were accepted.

use std::collections::{BTreeMap, BTreeSet};

use super::Resources;
use crate::crypto::secret::Fingerprint;
use crate::error::Result;
use crate::policy::catalog::import::Tool;
use crate::policy::definition::{Definition, Elsewhere, INSTRUCTIONS, Pin, Reading};
use crate::service::change::Change;
use crate::service::limiter::Quota;
use crate::service::model::{Actor, Event, Resource};
use crate::store::pins::{self, Digests, PinRow};
use crate::store::{Conn, Json, users};

/// In one audit record.
const NAMES_RECORDED: usize = 50;
/// For one account at one resource. A definition past it is not stored, and so reaches no caller.
const MAX_PINNED: usize = 32 * 1024 * 1024;
/// A server may word every list anew, and a caller may ask for any number of lists.
const WRITES_A_MINUTE: u32 = 120;

/// What an upstream has said of itself to one account.
pub struct Listing {
    pub tools: Vec<Tool>,
    /// `None` if they were not learnt.
    pub instructions: Option<Definition>,
    pub reading: Reading,
    /// Whose own connection it was said to.
    pub account: Option<String>,
    /// False if that user could have chosen the server.
    pub is_operators: bool,
    /// No page of tools follows.
    pub is_last_page: bool,
}

/// By the tool's name.
pub type Pins = BTreeMap<String, Pin>;

/// What the resource's other accounts have, by the tool's name.
type Others = BTreeMap<String, Vec<Digests>>;

impl Listing {
    /// A name that the catalog cannot take gets no pin, which bounds their number.
    fn definitions<'a>(&'a self, resource: &'a Resource) -> impl Iterator<Item = (&'a str, &'a Definition)> {
        let tools = self.tools.iter().filter(|tool| resource.catalog.actions.contains_key(&tool.name));
        let instructions = self.instructions.iter().map(|definition| (INSTRUCTIONS, definition));
        tools.map(|tool| (tool.name.as_str(), &tool.definition)).chain(instructions)
    }

    /// The pins that this changes.
    fn compare(&self, resource: &Resource, stored: &Pins, others: &Others, is_asked_for: bool) -> Pins {
        let (follows, mut after) = (resource.catalog.follow_upstream, Pins::new());
        let has_listed_before = self.tools.iter().any(|tool| stored.contains_key(&tool.name));
        for (name, definition) in self.definitions(resource) {
            let pin = after.entry(name.to_owned()).or_insert_with(|| stored.get(name).cloned().unwrap_or_default());
            // Callers get what was sent anyway, and a server may word it for each of them.
            if follows && self.reading != Reading::Import && pin.accepted().is_some() {
                continue;
            }
            let others = others.get(name).map_or(&[][..], Vec::as_slice);
            pin.observe(definition, self.reading, || elsewhere(definition, others, has_listed_before));
            if follows {
                pin.adopt();
            } else if is_asked_for {
                pin.forget_callers();
            }
        }
        // One user's account may lack what others have.
        if self.reading == Reading::Import && self.account.is_none() && !follows {
            for (name, pin) in stored.iter().filter(|(name, _)| *name != INSTRUCTIONS) {
                after.entry(name.clone()).or_insert_with(|| {
                    let mut absent = pin.clone();
                    absent.note_absence();
                    absent
                });
            }
        }
        after.retain(|name, pin| stored.get(name) != Some(pin));
        after
    }
}

impl Resources {
    /// The pins of what was listed, as they stand.
    pub async fn pins(&self, resource: &Resource, listing: &Listing) -> Result<Pins> {
        read(&mut self.db.reader(), resource, listing).await
    }

    /// Pins what is new to the account, and notes what differs for review. Nothing is written unless something changes.
    pub(super) async fn observe(
        &self,
        actor: &Actor,
        resource: &Resource,
        listing: &Listing,
        is_asked_for: bool,
    ) -> Result<Pins> {
        let stored = self.pins(resource, listing).await?;
        if listing.compare(resource, &stored, &Others::new(), is_asked_for).is_empty() {
            return Ok(stored);
        }
        let account = listing.account.as_deref();
        let quota = Quota::per_minute(&["pins", &resource.id, account.unwrap_or_default()], WRITES_A_MINUTE);
        if listing.reading != Reading::Import && self.limiter.take_here(quota).is_err() {
            return Ok(stored);
        }
        let mut change = self.db.exclusive_change().await?;
        if let Some(user_id) = &listing.account
            && users::lock_enabled(&mut change.tx, user_id).await?.is_none()
        {
            return Ok(stored);
        }
        let mut stored = read(&mut change.tx, resource, listing).await?;
        let mut others = Others::new();
        for digests in pins::digests_of_others(&mut change.tx, &resource.id, account).await? {
            others.entry(digests.name.clone()).or_default().push(digests);
        }
        let mut room = MAX_PINNED.saturating_sub(pins::size(&mut change.tx, &resource.id, account).await?);
        let mut noticed = BTreeSet::new();
        for (name, pin) in listing.compare(resource, &stored, &others, is_asked_for) {
            let size = |pin: &Pin| serde_json::json!(pin).to_string().len();
            let Some(left) = room.checked_sub(size(&pin).saturating_sub(stored.get(&name).map_or(0, size))) else {
                tracing::warn!(resource = resource.name, tool = name, "there is no room to pin a definition");
                continue;
            };
            room = left;
            if pin.awaits_review() && !stored.get(&name).is_some_and(Pin::awaits_review) {
                noticed.insert(shown_name(&name).to_owned());
            }
            let row = PinRow { name, user_id: listing.account.clone(), pin: Json(pin) };
            save(&mut change, &resource.id, &row).await?;
            stored.insert(row.name, row.pin.0);
        }
        if !noticed.is_empty() {
            tracing::warn!(
                resource = resource.name,
                tools = noticed.len(),
                "definitions have changed, and await review"
            );
            let event = Event::new("tool.changed").resource(&resource.id).with("name", &resource.name);
            change.record(actor, event.with("tools", Vec::from_iter(noticed.iter().take(NAMES_RECORDED))))?;
        }
        change.commit().await?;
        Ok(stored)
    }
}

/// The name under which people see a pin.
pub(super) fn shown_name(name: &str) -> &str {
    if name == INSTRUCTIONS { "(instructions)" } else { name }
}

pub(super) fn digest(definition: &Definition) -> String {
    hex::encode(Fingerprint::of(definition.normal().to_string()).0)
}

pub(super) async fn save(change: &mut Change, resource_id: &str, row: &PinRow) -> Result<()> {
    let digests = Digests {
        name: row.name.clone(),
        reviewed: row.pin.reviewed().map(digest),
        proposed: row.pin.proposed().map(digest),
    };
    Ok(pins::save(&mut change.tx, resource_id, row, digests).await?)
}

async fn read(conn: &mut Conn, resource: &Resource, listing: &Listing) -> Result<Pins> {
    let names: Vec<&str> = listing.definitions(resource).map(|(name, _)| name).collect();
    let names = Some(&names[..]).filter(|_| listing.reading != Reading::Import);
    let rows = pins::of_account(conn, &resource.id, listing.account.as_deref(), names).await?;
    Ok(rows.into_iter().map(|row| (row.name, row.pin.0)).collect())
}

fn elsewhere(definition: &Definition, others: &[Digests], has_listed_before: bool) -> Elsewhere {
    let own = (!others.is_empty()).then(|| digest(definition));
    if others.iter().any(|other| other.reviewed == own) {
        Elsewhere::Reviewed
    } else if others.iter().any(|other| other.proposed == own) {
        Elsewhere::Proposed
    } else if has_listed_before && others.iter().any(|other| other.reviewed.is_some()) {
        Elsewhere::Differs
    } else {
        Elsewhere::Unknown
    }
}
