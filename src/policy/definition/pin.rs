//! The accepted definition of one tool for one account, and what the server has said since.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Definition;

/// A server may describe a tool in another way to another kind of client.
const MAX_ACCEPTED: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// The latest first.
    accepted: Vec<Accepted>,
    proposed: Option<Proposed>,
    /// An import no longer finds the tool, and no admin has noted that.
    is_removed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Accepted {
    definition: Definition,
    /// It is what imports are given.
    is_imported: bool,
    /// An admin accepted it. Otherwise it was the first that the account was given.
    is_reviewed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Proposed {
    definition: Definition,
    /// It lapses when none of these is given it any more, so a server cannot hide it by showing imports the old one.
    given_to: BTreeSet<Reading>,
}

/// Who was given a definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    Import,
    HandshakeCaller,
    StatelessCaller,
}

/// What the same definition is for the resource's other accounts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Elsewhere {
    Unknown,
    /// The tool is new to this account, and was reviewed with another definition.
    Differs,
    Proposed,
    Reviewed,
}

/// What a caller gets for a definition that the server has sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Shown<'a> {
    AsSent,
    Instead(&'a Definition),
    Nothing,
}

impl Pin {
    pub fn accepted(&self) -> Option<&Definition> {
        self.accepted.first().map(|accepted| &accepted.definition)
    }

    pub fn reviewed(&self) -> Option<&Definition> {
        self.accepted.first().filter(|accepted| accepted.is_reviewed).map(|accepted| &accepted.definition)
    }

    pub fn proposed(&self) -> Option<&Definition> {
        self.proposed.as_ref().map(|proposed| &proposed.definition)
    }

    pub fn is_removed(&self) -> bool {
        self.is_removed
    }

    pub fn awaits_review(&self) -> bool {
        self.is_removed || self.proposed.is_some()
    }

    pub fn shown(&self, sent: &Definition, reading: Reading) -> Shown<'_> {
        match self.accepted.get(self.position_of(sent, reading).unwrap_or(0)) {
            Some(accepted) if says_no_more(sent, &accepted.definition, reading) => Shown::AsSent,
            Some(accepted) => Shown::Instead(&accepted.definition),
            None => Shown::Nothing,
        }
    }

    /// Notes what the server has sent. An account's first definition is accepted as it stands, unless the same one
    /// awaits review for another account.
    pub fn observe(&mut self, sent: &Definition, reading: Reading, elsewhere: impl FnOnce() -> Elsewhere) {
        let is_import = reading == Reading::Import;
        self.is_removed &= !is_import;
        if let Some(position) = self.position_of(sent, reading) {
            if is_import && !self.accepted[position].is_imported {
                let current = Accepted { is_imported: true, ..self.accepted.remove(position) };
                self.accepted.retain(|earlier| !earlier.is_imported);
                self.accepted.insert(0, current);
            }
            self.proposed.iter_mut().for_each(|proposed| proposed.given_to.retain(|other| *other != reading));
            self.proposed.take_if(|proposed| proposed.given_to.is_empty());
            return;
        }
        let is_first = self.accepted.is_empty() && self.proposed.is_none();
        match &mut self.proposed {
            Some(proposed) if is_version_of(sent, &proposed.definition, reading) => {
                proposed.given_to.insert(reading);
            }
            other => *other = Some(Proposed { definition: sent.clone(), given_to: [reading].into() }),
        }
        match elsewhere() {
            Elsewhere::Reviewed => self.accept(),
            Elsewhere::Unknown if is_first => self.adopt(),
            _ => {}
        }
    }

    /// A tool that only some callers are shown was never found by an import, and is not missed by one.
    pub fn note_absence(&mut self) {
        self.is_removed |= self.accepted.iter().any(|accepted| accepted.is_imported);
    }

    /// Forgets a change that only callers were given. It comes back with the next list that has it.
    pub fn forget_callers(&mut self) {
        self.proposed.take_if(|proposed| !proposed.given_to.contains(&Reading::Import));
    }

    /// On an admin's word.
    pub fn accept(&mut self) {
        self.adopt();
        self.accepted.iter_mut().take(1).for_each(|latest| latest.is_reviewed = true);
    }

    /// Takes what is proposed without a review.
    pub fn adopt(&mut self) {
        if let Some(Proposed { definition, given_to }) = self.proposed.take() {
            let is_imported = given_to.contains(&Reading::Import);
            self.accepted.truncate(if is_imported { 0 } else { MAX_ACCEPTED - 1 });
            self.accepted.insert(0, Accepted { definition, is_imported, is_reviewed: false });
        }
    }

    /// The definition stays, to be compared if the tool comes back.
    pub fn accept_removal(&mut self) {
        (self.is_removed, self.proposed) = (false, None);
        self.accepted.iter_mut().for_each(|accepted| accepted.is_imported = false);
    }

    fn position_of(&self, sent: &Definition, reading: Reading) -> Option<usize> {
        self.accepted.iter().position(|accepted| is_version_of(sent, &accepted.definition, reading))
    }
}

fn is_version_of(sent: &Definition, known: &Definition, reading: Reading) -> bool {
    let is_rewrapped = || known.without_bare_output().is_some_and(|known| sent.without_output().is_part_of(&known));
    says_no_more(sent, known, reading) || reading == Reading::HandshakeCaller && is_rewrapped()
}

/// Imports always ask in the same way, so only a caller can be given less.
fn says_no_more(sent: &Definition, known: &Definition, reading: Reading) -> bool {
    sent.is_same(known) || reading != Reading::Import && sent.is_part_of(known)
}
