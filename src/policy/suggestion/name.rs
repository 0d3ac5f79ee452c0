//! What a tool's name says that it does.

use super::idioms;
use super::vocabulary::{Act, FACTS, Verb, is_conjunction, verb};
use crate::policy::text::is_among;

/// Verbs that end or undo something. They wipe only when they are applied to one of `STORES`.
const ENDING: &str = "reset revoke kill terminate clean flush discard zuruecksetzen widerrufen";
const STORES: &str = "database db datenbank table factory all data disk instance instances cluster";
/// After these, a verb is the name of an operation that is not carried out: `undo_delete`, `set_purge_policy`.
const GOVERNING: &str = "undo cancel abort revert restore enable disable toggle set configure stop pause";
/// Verbs of writing that begin a name as a noun more often than not: `order_book`, `block_height`.
const USUALLY_NOUNS: &str = "tag label comment block order trade index cache rate log track release stage resolve load \
    print type input place book store change new draft flag train";
/// Verbs of reading that are also things which can be changed: `list_delete`, `view_create`.
const ALSO_THINGS: &str = "list liste search suche query abfrage view check suggest estimate";

/// Each with the word that says so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Says {
    Does(Act, String),
    /// A word that writes if it is the verb, and may be a noun: `commit_history`.
    Perhaps(String),
    /// A word that reads, but may be the object of a verb unknown here: `cluster_status`, `shuffle_list`.
    Facts(String),
    Nothing,
}

/// Whether the name says that the tool deletes, drops or wipes.
pub fn destroys(name: &str) -> bool {
    let Says::Does(Act::Destroy, word) = says(name) else {
        return false;
    };
    let words = idioms::plain_words(name);
    let wipes = |word: &String| {
        is_among(STORES, word) || !is_among(ENDING, word) && verb(word).is_some_and(|it| it.act == Act::Destroy)
    };
    !is_among(ENDING, &word) || words.iter().any(wipes)
}

/// Whether the name has a verb of writing, or of running something.
pub fn writes(name: &str) -> bool {
    match says(name) {
        Says::Does(act, _) => act > Act::Read,
        Says::Perhaps(_) => {
            let reads = |word: &String| is_among(FACTS, word) || verb(word).is_some_and(|it| it.act == Act::Read);
            !idioms::plain_words(name).iter().any(reads)
        }
        Says::Facts(_) | Says::Nothing => false,
    }
}

/// A name of several clauses, such as `get_or_create_user`, says the worst of them.
pub fn says(name: &str) -> Says {
    let words = idioms::plain_words(name);
    let clauses = words.split(|word| is_conjunction(word));
    clauses.map(clause).rev().max_by_key(Says::weight).unwrap_or(Says::Nothing)
}

/// A verb in a clause.
struct Found<'a> {
    word: &'a str,
    verb: Verb,
    is_first: bool,
    is_last: bool,
}

fn clause(words: &[String]) -> Says {
    let verbs = words.iter().enumerate().filter_map(|(at, word)| {
        Some(Found { word, verb: verb(word)?, is_first: at == 0, is_last: at + 1 == words.len() })
    });
    let verbs: Vec<Found> = verbs.collect();
    let last = words.last().map_or("", String::as_str);
    match verbs.split_first() {
        None if is_among(FACTS, last) => Says::Facts(last.into()),
        None => Says::Nothing,
        Some((lead, later)) if lead.verb.act == Act::Read => led_by_reading(lead, later, last),
        Some((lead, later)) if lead.verb.also_noun => led_by_noun_or_verb(lead, later, last),
        Some((lead, later)) => led_by_writing(lead, later),
    }
}

fn led_by_reading(lead: &Found, later: &[Found], last: &str) -> Says {
    let mut writing = later.iter().filter(|it| it.verb.act > Act::Read);
    match writing.clone().find(|it| !it.verb.also_noun) {
        // `list_remove_item`, but `list_delete_markers`.
        Some(it) if is_among(ALSO_THINGS, lead.word) && (it.is_last || !last.ends_with('s')) => it.does(),
        Some(it) => it.perhaps(),
        None if !lead.verb.also_noun => lead.does(),
        None => match writing.find(|it| it.is_last) {
            Some(it) => it.perhaps(),
            None if lead.is_last && !lead.is_first => Says::Facts(lead.word.into()),
            None => lead.does(),
        },
    }
}

/// In `execute_delete` and `upload_remove` the later verb says more.
fn led_by_writing(lead: &Found, later: &[Found]) -> Says {
    let worse = |it: &&Found| match lead.verb.act {
        Act::Run => it.verb.act == Act::Destroy || it.verb.act == Act::Write && !it.verb.also_noun,
        act => it.verb.act > act && it.is_last && !it.verb.also_noun,
    };
    later.iter().find(worse).filter(|_| !is_among(GOVERNING, lead.word)).unwrap_or(lead).does()
}

fn led_by_noun_or_verb(lead: &Found, later: &[Found], last: &str) -> Says {
    // In `mark_read` and `set_show_grid` the later verb is the object.
    if is_among(GOVERNING, lead.word) || lead.word == "mark" {
        return lead.does();
    }
    let is_the_verb = |it: &&Found| {
        let is_sure = !it.verb.also_noun && (it.verb.act > Act::Read || it.word == "get");
        is_sure || it.verb.act == Act::Destroy && (it.is_last || lead.verb.act == Act::Run)
    };
    if let Some(it) = later.iter().find(is_the_verb).filter(|it| lead.verb.act < Act::Destroy || it.word == "get") {
        return it.does();
    }
    let reads = later.iter().any(|it| it.verb.act == Act::Read);
    let is_verb = match lead.verb.act {
        // `clear_history` and `drop_view`, but `trash_list` and `drop_status`.
        Act::Destroy => !(is_among("status info stats", last) || reads && is_among("trash empty", lead.word)),
        _ if lead.word == "run" && lead.is_first => true,
        Act::Write => lead.is_first && !reads && !is_among(FACTS, last) && !is_among(USUALLY_NOUNS, lead.word),
        Act::Read | Act::Run => false,
    };
    if is_verb { lead.does() } else { lead.perhaps() }
}

impl Found<'_> {
    fn does(&self) -> Says {
        Says::Does(self.verb.act, self.word.into())
    }

    fn perhaps(&self) -> Says {
        Says::Perhaps(self.word.into())
    }
}

impl Says {
    fn weight(&self) -> (u8, Option<Act>) {
        match self {
            Self::Nothing => (0, None),
            Self::Facts(_) => (1, None),
            Self::Does(Act::Read, _) => (2, None),
            Self::Perhaps(_) => (3, None),
            Self::Does(act, _) => (4, Some(*act)),
        }
    }
}
