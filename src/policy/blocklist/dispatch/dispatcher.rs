//! What a tool's name says about whether its arguments choose what runs.

use std::sync::LazyLock;

use super::super::grammar::GRAMMAR;
use super::super::letters::{Gap, Letters};
use super::super::words::Words;

pub struct Dispatcher {
    /// What the name says that the tool works on: `account` for `manage_account`.
    pub object: String,
    /// The name has a verb such as `run`, or is a shell's.
    pub runs: bool,
    /// What it runs is tools: `call_tool`, `execute`.
    pub runs_tools: bool,
    /// The name leaves open what it works on: `admin`, `studio_api`.
    pub is_general: bool,
}

struct Vocabulary {
    running: Words,
    shells: Words,
    /// Never a noun, so they outweigh a word that only looks like a verb: `search_console_execute`.
    plain_verbs: Words,
    /// Verbs that may hide any operation on their object.
    managing: Words,
    /// Nouns that stand for anything.
    general: Words,
    tools: Words,
    /// Keep their arguments without acting on them, as the harmless verbs do.
    storing: Words,
    /// Harmless verbs by which a request can still leave.
    sending: Words,
    /// A tool about one of these mentions actions without running them.
    records: Words,
}

static WORDS: LazyLock<Vocabulary> = LazyLock::new(|| Vocabulary {
    running: Words::of(
        "call execute exec executor run runner invoke dispatch dispatcher use perform do proxy router batch multi
         ausführen führe aufrufen rufe",
    ),
    shells: Words::of("shell bash sh zsh powershell terminal ssh cli command process"),
    plain_verbs: Words::of("execute invoke dispatch manage ausführen aufrufen verwalten"),
    managing: Words::of(
        "manage manager management handle handler control update modify edit write
         verwalte verwalten verwaltung bearbeite bearbeiten",
    ),
    general: Words::of(
        "admin api mcp crud tool action operation op function method request resource entity object parallel v
         aktion werkzeug",
    ),
    tools: Words::of("tool werkzeug"),
    storing: Words::of(
        "create add insert append save store log record register define patch enable grant revoke allow deny
         erstelle erstellen anlegen speichere speichern",
    ),
    sending: Words::of("send fetch"),
    records: Words::of(
        "schema help doc documentation info detail usage stat log audit history trail event rule policy policies
         permission test feedback row record",
    ),
});

impl Dispatcher {
    /// `None` if the name shows that the tool only reads or stores what it is given.
    pub fn of(tool: &str) -> Option<Self> {
        let letters = Letters::of(tool);
        let own_part = letters.gaps[..letters.text.len()].iter().rposition(|gap| *gap == Gap::Namespace).unwrap_or(0);
        let own: Vec<_> = letters.words(own_part, Gap::Faint).collect();
        let has = |words: &Words| own.iter().any(|word| words.holds_noun(word));
        let object: Vec<_> = own.iter().copied().filter(|word| !is_vague(word)).collect();
        let runs_tools = has(&WORDS.running) && (has(&WORDS.tools) || object.is_empty() && !has(&WORDS.managing));
        let is_about_records = own.last().is_some_and(|word| WORDS.records.holds_noun(word));
        if is_about_records || own.split(|word| GRAMMAR.conjunctions.holds(word)).all(is_passive) && !own.is_empty() {
            return None;
        }
        Some(Self {
            runs: has(&WORDS.running) || has(&WORDS.shells),
            runs_tools,
            is_general: object.is_empty() || own.last().is_some_and(|word| WORDS.general.holds_noun(word)),
            // `accounts.manage` has its object in the namespace.
            object: object_of(&letters, if object.is_empty() { 0 } else { own_part }),
        })
    }
}

fn is_vague(word: &[u8]) -> bool {
    WORDS.running.holds(word) || WORDS.managing.holds(word) || WORDS.general.holds_noun(word)
}

/// Whether a clause's verb reads or stores.
fn is_passive(clause: &[&[u8]]) -> bool {
    let reads = |word: &[u8]| GRAMMAR.harmless_verbs.holds(word) && !WORDS.sending.holds(word);
    let Some(verb) = clause.iter().position(|word| reads(word) || WORDS.storing.holds(word)) else {
        return false;
    };
    let hypothetical = clause.iter().any(|word| GRAMMAR.hypotheticals.holds(word));
    let runs_first = clause[..verb].iter().any(|word| WORDS.running.holds(word))
        && clause[verb..].iter().any(|word| WORDS.tools.holds_noun(word));
    hypothetical || !runs_first && !clause.iter().any(|word| WORDS.plain_verbs.holds(word))
}

/// The words from `start` on, less the vague ones at the end and the verbs. `api` stays in `manage_api_keys`.
fn object_of(letters: &Letters, start: usize) -> String {
    let is_verb = |word: &[u8]| WORDS.running.holds(word) || WORDS.managing.holds(word);
    let mut words: Vec<_> = letters.words(start, Gap::Faint).filter(|word| !is_verb(word)).collect();
    while words.pop_if(|word| is_vague(word)).is_some() {}
    let object = String::from_utf8_lossy(&words.join(&b'_')).into_owned();
    // A verb may also end a compound: `kontoverwaltung`, `manageaccount`.
    let object = ["verwaltung", "verwalten"].iter().find_map(|verb| object.strip_suffix(verb)).unwrap_or(&object);
    object.strip_prefix("manage").unwrap_or(object).to_owned()
}
