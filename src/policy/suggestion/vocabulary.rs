//! The verbs that tools are named and described with, in English and German.

use std::collections::HashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Act {
    Read,
    /// Does what its arguments or its server say, which may be anything.
    Run,
    Write,
    Destroy,
}

#[derive(Clone, Copy, Debug)]
pub struct Verb {
    pub act: Act,
    /// It is often the thing that a tool works on, as in `get_commit` and `list_delete`.
    pub also_noun: bool,
}

const READING: &str = "get describe retrieve fetch find read show inspect explain browse enumerate discover analyze \
    analyse compare calculate summarize summarise determine obtain recall recommend whoami decode explore examine \
    geocode peek tail grep ls cat exists abrufen anzeigen auflisten auslesen lesen suchen finden holen zeigen \
    berechnen vergleichen analysieren durchsuchen nachschlagen ermitteln zaehlen ansehen hole lies lese zeige finde \
    berechne parse diagnose troubleshoot whois autocomplete";
const READING_OR_NOUN: &str = "list search query view check count lookup look diff estimate preview validate lint \
    liste suche abfrage abfragen pruefen pruefe suggest ping";

const RUNNING: &str = "execute exec invoke eval evaluate perform generate manage operate interact navigate hover \
    automate simulate synthesize animate transcribe \
    ausfuehren aufrufen generieren verwalten fuehre generiere";
const RUNNING_OR_NOUN: &str = "run call request command shell bash script proxy batch test build render crawl scroll \
    open use select switch process trigger export download capture record scan convert ask chat act do go exportieren \
    herunterladen oeffnen prompt take replay visit";

const WRITING: &str = "add append prepend create edit insert modify move overwrite publish unpublish put rename \
    replace save send submit update upload upsert write cancel apply approve reject accept decline assign unassign \
    reassign attach detach activate deactivate reactivate enable disable install uninstall reinstall upgrade downgrade \
    restart reboot shutdown restore undelete unarchive reopen subscribe unsubscribe unfollow unlike unlock unlink \
    unpin unstar unmute unblock unban unshare unset untag unstage unregister deregister configure initialize \
    initialise init initiate ingest invite buy sell pay withdraw redeem borrow lend repay unstake mint migrate \
    provision rotate regenerate renew revert undo redo toggle suspend unsuspend pause unpause dismiss acknowledge \
    notify click drag fill press tap swipe resize reorder rearrange rebuild reindex rebase rerun retry reschedule \
    finalize authorize authenticate login logout signup disconnect connect spawn remember memorize make mkdir mv cp \
    increment decrement adjust alter mutate promote demote enqueue dequeue consume persist abort duplicate synchronize \
    reload recreate resend allocate associate disassociate enroll evict emit scaffold speak uncheck checkin getset \
    getdel setex hset lpush rpush lpop rpop sadd zadd xadd incr decr expire vacuum erstellen anlegen aendern \
    bearbeiten aktualisieren speichern senden versenden verschicken schreiben hinzufuegen einfuegen verschieben \
    umbenennen hochladen setzen buchen kaufen verkaufen bestellen bezahlen zahlen ueberweisen stornieren kuendigen \
    starten stoppen beenden schliessen kopieren importieren veroeffentlichen freigeben sperren entsperren aktivieren \
    deaktivieren zuweisen eintragen ersetzen erzeugen erfassen anmelden abmelden markieren archivieren genehmigen \
    ablehnen einladen installieren wiederherstellen reservieren abschicken abschliessen erstelle aendere bearbeite \
    aktualisiere speichere sende schreibe setze lege fuege buche kaufe starte verschiebe bump transition escalate \
    prioritize populate inject assume grow shrink extend recover deny kick hide snooze seal drain cordon approve unzip \
    refactor redact settle void retire reblog";
const WRITING_OR_NOUN: &str = "archive close commit import merge patch post push pull set share start stop deploy copy \
    clone fork mark tag label comment reply forward star pin lock link like follow block ban mute join leave schedule \
    book order place purchase charge refund transfer swap trade stake deposit bid vote sign register grant store sync \
    refresh scale launch release rollback checkout stash stage backup change complete confirm resolve resume end \
    finish play type enter input log track claim reserve load mount pop index train fix repair format split draft new \
    turn handle react respond answer dispatch broadcast tweet retweet print cache rate control flag bookmark sort seed \
    setup fund tip favorite favourite";

const DESTROYING: &str = "delete destroy remove erase wipe purge truncate prune forget shred discard expunge terminate \
    revoke kill del rm rmdir rmi hdel srem zrem xdel flushdb flushall teardown nuke deprovision decommission loeschen \
    loschen entfernen vernichten leeren verwerfen bereinigen zuruecksetzen widerrufen loesche losche entferne \
    vernichte";
const DESTROYING_OR_NOUN: &str = "drop clear reset flush trash empty cleanup clean";

/// What a tool with no verb in its name may be named after, if it only reports.
pub const FACTS: &str = "info information status stats statistics details history summary overview metadata version \
    health healthcheck logs metrics docs documentation help usage schema balance forecast weather prices";

static VERBS: LazyLock<HashMap<&str, Verb>> = LazyLock::new(|| {
    let tables = [
        (Act::Read, READING, READING_OR_NOUN),
        (Act::Run, RUNNING, RUNNING_OR_NOUN),
        (Act::Write, WRITING, WRITING_OR_NOUN),
        (Act::Destroy, DESTROYING, DESTROYING_OR_NOUN),
    ];
    let entries =
        |act, words: &'static str, also_noun| words.split_whitespace().map(move |word| (word, Verb { act, also_noun }));
    tables
        .into_iter()
        .flat_map(|(act, verbs, nouns)| entries(act, verbs, false).chain(entries(act, nouns, true)))
        .collect()
});

/// Only the plain form counts: `deleted` and `updates` are what a tool works on.
pub fn verb(word: &str) -> Option<Verb> {
    VERBS.get(word).copied().or_else(|| {
        // Undoing or repeating a change is a change, though no deletion: `unresolve`, `redeploy`, `undelete`.
        let base = ["un", "re"].into_iter().find_map(|prefix| word.strip_prefix(prefix))?;
        let changes = base.len() > 3 && !matches!(word, "return" | "replay") && VERBS.get(base)?.act >= Act::Write;
        changes.then_some(Verb { act: Act::Write, also_noun: false })
    })
}

pub fn is_conjunction(word: &str) -> bool {
    matches!(word, "and" | "or" | "then" | "und" | "oder")
}
