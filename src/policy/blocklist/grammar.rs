//! The English and German words that shape a name, whatever its entry.

use std::sync::LazyLock;

use super::words::Words;

pub struct Grammar {
    /// May stand between any verb and noun.
    pub fillers: Words,
    /// May follow a phrase and change nothing. Digits count as separators, so `v` covers `v2`.
    pub suffixes: Words,
    /// Whatever follows one of these, the clause in front of it stands: `delete_account_by_id`.
    pub connectives: Words,
    /// Show that the noun is not the verb's object: `create_from_api_key`.
    pub prepositions: Words,
    /// Begin a new deed: `get_invoice_and_pay`.
    pub conjunctions: Words,
    /// Make another word of a verb: `undelete`, `disconnect`, `verkaufe`.
    pub prefixes: Words,
    /// Verbs that may be something else even in front of their noun: `get_issue_key`.
    pub also_nouns: Words,
    /// Show that such a word is a noun: `archive_by_issue_key`.
    pub instruments: Words,
    /// Show that what follows is only a noun: `cancel_account_deletion`.
    pub harmless_verbs: Words,
    /// Do the same for a phrase, but a tool with one of these may still dispatch: `evaluate_purchase`.
    pub weighing_verbs: Words,
    /// Show that `pay` or `purchase` is not the name's verb: `update_pay`, `purchase_delete`.
    pub editing_verbs: Words,
    /// Show that even a plain verb is not carried out: `can_delete_account`.
    pub hypotheticals: Words,
    /// Behind a phrase, these are what the name is about: `send_payment_reminder`.
    pub topics: Words,
}

pub const FILLERS: &str = "a an the my own our your this current new all id me self permanently existing specific
    single multiple bulk batch
    der die das den ein eine einen mein meine meinen eigenes eigene eigenen neu neue neuen neues neuer alle
    endgültig dauerhaft sofort jetzt";

pub const PREPOSITIONS: &str = "from to in into on at of as without von vom aus zu zum zur im an auf ohne";

pub static GRAMMAR: LazyLock<Grammar> = LazyLock::new(|| Grammar {
    fillers: Words::of(FILLERS),
    suffixes: Words::of(
        "v ver version alpha beta legacy new now immediately permanently permanent forever force confirm confirmed
         async sync batch bulk tool action handler mutation byid id completely entirely cascade securely directly
         instantly jetzt sofort endgültig dauerhaft bestätigen",
    ),
    connectives: Words::of("and or then for by with via using und oder dann für mit per"),
    prepositions: Words::of(PREPOSITIONS),
    conjunctions: Words::of("and or then und oder dann"),
    prefixes: Words::of("un dis ex ver ent"),
    also_nouns: Words::of(
        "issue new purchase order topup recharge refill reload charge transfer pay link connect buy deposit wire fund
         schedule post process neu neue neuer neuen neues",
    ),
    instruments: Words::of("by with via using from"),
    harmless_verbs: Words::of(
        "get list read show view fetch retrieve describe search find lookup query count check is has can verify
         validate parse extract resolve calculate compute estimate quote preview simulate export download track watch
         mark send notify cancel undo abort stop pause disable turnoff explain analyze analyse compare predict
         recommend suggest summarize monitor decode inspect filter backtest
         zeige zeig anzeigen hole holen abrufen abfragen lies lese lesen liste auflisten suche suchen finde finden
         prüfe prüfen zähle berechne berechnen schätze simuliere simulieren exportiere exportieren ist hat kann darf
         storniere stornieren abbrechen widerrufe widerrufen stoppe stoppen pausiere deaktiviere deaktivieren",
    ),
    weighing_verbs: Words::of(
        "evaluate assess determine identify detect optimize optimise forecast benchmark rank bewerte vergleiche",
    ),
    editing_verbs: Words::of(
        "create add update set edit modify change patch put upsert delete remove archive void refund record log save
         import register approve reject enable sign generate build restore acknowledge award
         erstelle erstellen anlegen ändere ändern bearbeite bearbeiten lösche löschen erfasse erfassen",
    ),
    hypotheticals: Words::of("can cancel undo abort preview simulate estimate howto kann darf simuliere"),
    topics: Words::of(
        "status state history histories log event detail info information summary report stat statistic analytic
         analysis metric overview record data metadata count total volume ratio trend activity usage audit
         link url uri page form button widget qr qrcode template snippet example doc documentation guide help
         instruction schema method option setting config configuration preference policy policies rule limit
         requirement permission scope restriction type category term condition schedule profile provider source
         reminder notification notice alert receipt confirmation advice message email mail sms otp request
         webhook callback hook handler response result error failure dispute
         price quote rate fee cost signal recommendation eligibility availability calculator
         name label tag note comment description expiry expiration attempt strength hint
         verlauf historie übersicht bericht erinnerung bestätigung vorlage preis empfehlung",
    ),
});
