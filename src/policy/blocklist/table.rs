//! The usual English and German verbs and nouns of each blocked action. Names mix the two, and so do the rules.
//!
//! Nobody can undo a false match, so the vaguer a verb and a noun are, the less may stand between and behind them.
//! Words match across separators, so `apikey` is also `api_key`.

use std::sync::LazyLock;

use super::Blocked::*;
use super::grammar::PREPOSITIONS;
use super::meaning::{HANDOVER, LOCK, MEMBERSHIP, MESSAGE, NO_AMOUNT, NOT_ISSUED, OTHER_TOKEN, RECORD, STORE_ENTRY};
use super::rule::{Form, Rule};

/// Of the rules that match at one place, the first names the entry.
pub static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let groups = [accounts, passwords, addresses, auto_top_ups, credits, payments, transfers, spending, keys, socials];
    groups.into_iter().flat_map(|rules| rules()).collect()
});

fn accounts() -> Vec<Rule> {
    const DELETE: &str = "delete deletes destroy erase purge deletion lösche lösch löschen löschung";
    const WHOSE: &str = "user users member customer owner admin service studio personal entire aws cloud sub
        benutzer nutzer kunden mitglieds dienst";
    const NOT_A_LOGIN: &str = "bank ad ads storage ledger external linked connected social email mail gl chart
        accounting expense revenue asset financial payment payout billing virtual deposit crm sales salesforce company
        target group list integration provider cross trusted blocked muted followed tracked watched saved
        jira whatsapp imap smtp sender sach buchungs giro werbe";
    const KEEP_RECORDS: &str = "crm salesforce sfdc dynamics accounting ledger quickbooks qbo xero ynab gnucash tempo";
    const GROUPINGS: &str = "group team channel project role list segment audience org organization workspace board
        room chat dm conversation thread space course class exam survey comment task issue ticket event meeting
        calendar schedule rotation queue folder file document repo repository app application policy license source
        external blocked banned muted followed assigned invited shared allowed authorized authorised linked favorite
        watcher tag label suppressed contact gruppe gruppen projekt kanal rollen listen";
    vec![
        Rule::new(AccountDelete, &format!("{DELETE} close terminate"), "account acct konto konten")
            .qualified_by(WHOSE)
            .with_labels(1)
            .unless_after(NOT_A_LOGIN)
            .unless_in(KEEP_RECORDS)
            .followed_by("in on")
            .or_means(&RECORD),
        Rule::new(
            AccountDelete,
            "del remove rm wipe cancel deactivate unregister requestdeletion removal closure termination entferne
             entfernen schließe schließen schließung kündige kündigen kündigung auflösen auflösung deaktiviere
             deaktivieren",
            "account acct konto konten",
        )
        .qualified_by(WHOSE)
        .unless_after(NOT_A_LOGIN)
        .unless_in(KEEP_RECORDS)
        .or_means(&RECORD),
        Rule::new(AccountDelete, "löse", "kontoauf").qualified_by(WHOSE).verb_first(),
        // `remove_user` usually takes someone off a team, and leaves the account.
        Rule::new(AccountDelete, &format!("{DELETE} drop"), "user benutzer nutzer")
            .qualified_by("admin auth iam")
            .with_labels(1)
            .unless_after(GROUPINGS)
            .followed_by("admin")
            .or_means(&MEMBERSHIP),
        Rule::verb(AccountDelete, Form::Alone, "deleteme deletemyself deleteself userdel"),
    ]
}

const WHOSE_LOGIN: &str =
    "user users account member owner admin root master login signin primary default recovery profile auth
    benutzer nutzer konto anmelde primäre";

fn passwords() -> Vec<Rule> {
    const PASSWORD: &str = "password passwd pwd passphrase";
    const PASSWORT: &str = "passwort passwörter kennwort kennwörter";
    const CHANGE: &str =
        "change reset rotate ändere ändern änderung zurücksetzen zurücksetzung wechsle wechseln wechsel";
    const SET: &str = "update set modify edit replace alter put patch regenerate
        setze setzen aktualisiere aktualisieren festlegen erneuere erneuern vergeben";
    const NOT_A_LOGIN: &str = "pdf zip archive document file sheet workbook wifi wlan meeting room link share sharing
        page post video require show saved stored datei dokument";
    let rule = |verbs, nouns| {
        Rule::new(AccountChangePassword, verbs, nouns)
            .qualified_by(WHOSE_LOGIN)
            .with_labels(3)
            .unless_after(NOT_A_LOGIN)
            // Asking for a reset only sends a link to the owner.
            .unless_after("request trigger initiate")
            .or_means(&LOCK)
    };
    vec![
        rule(CHANGE, PASSWORD).followed_by("of to in on user admin self ldap"),
        rule(SET, PASSWORD).followed_by("of user admin zurück"),
        rule(CHANGE, PASSWORT).in_compounds().followed_by("von des"),
        rule(SET, PASSWORT).in_compounds().followed_by("von des zurück neu"),
        Rule::new(AccountChangePassword, "lege", "passwortfest kennwortfest").verb_first(),
        Rule::verb(AccountChangePassword, Form::Alone, "passwd chpasswd confirmforgotpassword"),
    ]
}

fn addresses() -> Vec<Rule> {
    const CHANGE: &str =
        "change update set ändere ändern änderung aktualisiere aktualisieren setze setzen wechsle wechseln";
    const NOT_THE_USERS: &str = "contact customer lead subscriber kontakt kunden";
    vec![
        // `modify_email` and `edit_email` work on a message in mail tools.
        Rule::new(AccountChangeEmail, CHANGE, "email")
            .qualified_by(WHOSE_LOGIN)
            .unless_after(NOT_THE_USERS)
            .unless_after("draft marketing scheduled campaign")
            .unless_in("gmail outlook imap resend")
            .or_means(&MESSAGE),
        Rule::new(
            AccountChangeEmail,
            &format!("{CHANGE} reset modify edit replace switch put patch bearbeite bearbeiten"),
            "emailaddress emailaddresses accountemail useremail loginemail primaryemail recoveryemail
             emailadresse mailadresse kontoemail benutzeremail",
        )
        .qualified_by(WHOSE_LOGIN)
        .unless_after(NOT_THE_USERS)
        .followed_by("of to von des"),
    ]
}

fn auto_top_ups() -> Vec<Rule> {
    // A bare `auto_reload` belongs to development servers.
    const AUTOMATIC: &str = "autotopup automatictopup autorecharge automaticrecharge autorefill automaticrefill autopay
        billingautoreload creditautoreload balanceautoreload autoaufladung automatischeaufladung automatischaufladen
        automatischesaufladen autoaufladen automatischeguthabenaufladung";
    vec![
        Rule::new(
            BillingAutoTopUp,
            "set setup enable configure update change edit toggle activate turnon start create aktiviere aktivieren
             einrichten einschalten einstellen konfiguriere konfigurieren ändere ändern setze setzen",
            AUTOMATIC,
        )
        .qualified_by("billing credit credits balance account wallet guthaben")
        .followed_by_any_but(""),
        Rule::new(BillingAutoTopUp, "richte schalte stelle", "automatischeaufladungein autoaufladungein").verb_first(),
        Rule::new(
            BillingAutoTopUp,
            "set configure update change edit create",
            "autotopupsetting autotopupconfig autotopupamount autotopupthreshold autotopupenabled autotopuprule
             autorechargesetting autorechargeconfig autorechargeamount autorechargethreshold autorechargerule",
        ),
        Rule::verb(BillingAutoTopUp, Form::Alone, AUTOMATIC)
            .unless_after("delete remove deactivate lösche entferne beende"),
    ]
}

fn credits() -> Vec<Rule> {
    const WHICH: &str = "more extra additional account user api ai billing prepaid wallet compute mehr konto";
    const BUY: &str = "buy purchase kaufe kauf kaufen nachkaufen erwerben erwirb";
    const AUTOMATIC: &str = "auto automatic automatisch automatische automatisches";
    vec![
        Rule::new(
            BillingBuyCredits,
            &format!("{BUY} topup recharge refill aufladen aufladung auffüllen aufstocken"),
            "credit token coin point balance fund wallet account creditspack creditpack creditpackage creditbundle
             tokenpack tokenpackage tokenbundle guthaben guthabenpaket konto punkte",
        )
        .qualified_by(WHICH)
        .unless_after("award record refund")
        .followed_by_a_place(),
        Rule::new(BillingBuyCredits, "recharge refill", "balance credits wallet").with_labels(1).verb_first(),
        Rule::new(BillingBuyCredits, "recharge", "mobile phone airtime"),
        Rule::new(BillingBuyCredits, "send", "airtime").verb_first(),
        Rule::new(BillingBuyCredits, "add order reload", "credit fund balance")
            .qualified_by(WHICH)
            .verb_first()
            .followed_by("toaccount towallet tobalance"),
        Rule::new(BillingBuyCredits, "add hinzufügen", "credits funds guthaben").followed_by("to"),
        Rule::new(BillingBuyCredits, BUY, "credits").qualified_by(WHICH).with_labels(2),
        Rule::new(BillingBuyCredits, &format!("{BUY} aufladen"), "guthaben").in_compounds().with_labels(1),
        // Without its particle, `lade_guthaben` only loads the balance.
        Rule::new(BillingBuyCredits, "lade fülle stocke füge", "guthabenauf kontoauf creditsauf guthabenhinzu")
            .qualified_by(WHICH)
            .verb_first(),
        Rule::new(BillingBuyCredits, "fund", "account wallet").verb_first(),
        Rule::verb(BillingBuyCredits, Form::Alone, "topup").unless_after(AUTOMATIC),
        Rule::verb(BillingBuyCredits, Form::OnlyVerb, "topup").unless_after(AUTOMATIC).followed_by_any_but(""),
    ]
}

/// The ways that money travels.
const RAILS: &str = "bank wire ach sepa swift pix upi boleto lightning crypto onchain card wallet instant international
    domestic internal book spei ted interac imps neft rtgs fednow";

fn payments() -> Vec<Rule> {
    const PAYMENT: &str = "payment paymentintent paymentorder payout payoutrequest disbursement directdebit achdebit";
    const NOT_PAID: &str = "test mock fake sample qr draft request failed late overdue manual offline expected";
    const PARTS: &str = "intent plan account gateway processor instrument token session header payload proof reference
        allocation reconciliation refund reversal invoice due";
    vec![
        Rule::new(BillingPay, "make send execute initiate", PAYMENT)
            .with_labels(2)
            .unless_after(NOT_PAID)
            .followed_by_any_but(PARTS),
        Rule::new(BillingPay, "create creates submit process confirm capture complete authorize", PAYMENT)
            .qualified_by("card bill invoice order billing onetime recurring instant")
            .with_labels(2)
            .unless_after(NOT_PAID)
            .followed_by(&format!("{PREPOSITIONS} {RAILS}")),
        Rule::new(BillingPay, "schedule approve release retry issue trigger post collect settle take", PAYMENT)
            .verb_first()
            .followed_by("to"),
        Rule::new(
            BillingPay,
            "sende senden ausführen durchführen auslösen tätige tätigen leiste leisten veranlasse veranlassen erstelle
             erstellen anlegen starte starten freigeben anweisen",
            "zahlung zahlungen überweisung überweisungen dauerauftrag",
        )
        .in_compounds()
        .with_labels(1)
        .unless_after("rück ein test")
        .followed_by("an"),
        Rule::new(BillingPay, "führe löse", "zahlungaus zahlungdurch überweisungaus überweisungdurch").verb_first(),
        // `zahlen` also means numbers, so it needs its noun.
        Rule::new(
            BillingPay,
            "pay settle zahle zahlen begleiche begleichen",
            "invoice bill order balance subscription vendor supplier merchant user amount rechnung rechnungen betrag",
        )
        .qualified_by("open outstanding unpaid due offene"),
        Rule::new(BillingPay, "create capture", "charge").qualified_by("card creditcard"),
        Rule::new(
            BillingPay,
            "charge",
            "card creditcard customer user paymentmethod bill invoice transaction authorization",
        )
        .qualified_by("saved stored customer")
        .verb_first(),
        Rule::new(BillingPay, "belaste belasten", "karte kreditkarte"),
        Rule::new(BillingPay, "complete confirm submit process execute finalize", "checkout purchase")
            .with_labels(2)
            .unless_after("git branch license asset book equipment")
            .verb_first(),
        Rule::new(BillingPay, "checkout", "cart basket"),
        Rule::new(BillingPay, "capture", "order authorization transaction")
            .qualified_by("authorized paypal")
            .verb_first(),
        Rule::new(BillingPay, "disburse", "fund loan money payment").verb_first(),
        Rule::new(BillingPay, "make abschließen tätige tätigen", "purchase donation kauf"),
        Rule::new(BillingPay, "create place submit execute", "buyorder").qualified_by("market limit").verb_first(),
    ]
}

fn transfers() -> Vec<Rule> {
    const MOVE: &str = "send transfer wire withdraw sende senden schicke schicken abheben auszahlen";
    const MONEY: &str = "money fund geld betrag";
    const CURRENCIES: &str =
        "cash crypto cryptocurrency coin stablecoin sats satoshi btc bitcoin eth ether sol usdc usdt usd
        eur xrp bnb trx ada avax matic hbar ton sui doge ltc xlm dai erc spl nft nativetoken erctoken spltoken
        nativecurrency sei apt algo celo strk xtz lamports fiat gbp krw brl mxn";
    const CHAINS: &str = "solana ethereum evm sui aptos tron trc bep";
    const NOT_MONEY: &str = "call file data domain ownership playback stock inventory style knowledge ticket zone";
    vec![
        Rule::new(BillingPay, MOVE, MONEY).with_labels(1).followed_by_any_but("flow balance manager"),
        Rule::new(BillingPay, MOVE, CURRENCIES)
            .with_labels(1)
            .followed_by(&format!("to from on token erc trc {RAILS}")),
        Rule::new(BillingPay, "send initiate schedule transfer", "pix wire ach sepa spei ted").verb_first(),
        Rule::new(BillingPay, "create", "wire ach").verb_first(),
        Rule::new(BillingPay, "transfer", "betweenaccount betweenwallet").verb_first(),
        Rule::new(BillingPay, "transfer withdraw", "towallet toaddress tobank tobankaccount").verb_first(),
        Rule::new(BillingPay, "withdraw", "account asset").verb_first(),
        Rule::new(BillingPay, "request", "withdraw withdrawal payout").verb_first(),
        Rule::new(BillingPay, "create submit post apply", "withdraw withdrawal").verb_first().followed_by(CURRENCIES),
        Rule::new(BillingPay, "move deposit einzahlen", "money funds geld").followed_by_a_place(),
        // A token that is sent may be a one-time code, but one that is transferred is an asset.
        Rule::new(BillingPay, "transfer withdraw", "token native balance").with_labels(1).followed_by_a_place(),
        Rule::new(BillingPay, "send", "token native tip").qualified_by(CHAINS).verb_first().followed_by("to"),
        Rule::new(BillingPay, "transfer withdraw", "bank wire ach sepa pix wallet internal").or_means(&HANDOVER),
        Rule::new(BillingPay, "create make send initiate execute submit", "transfer withdrawal")
            .qualified_by(RAILS)
            .qualified_by(CURRENCIES)
            .qualified_by("money fund funds token balance account credit outgoing outbound")
            .unless_after(NOT_MONEY)
            .followed_by(&format!("to {RAILS}"))
            .or_means(&HANDOVER),
        Rule::new(BillingPay, "make", "transfer")
            .with_labels(2)
            .unless_after(NOT_MONEY)
            .verb_first()
            .or_means(&HANDOVER),
        Rule::verb(BillingPay, Form::Alone, "sendtoaddress"),
        Rule::verb(BillingPay, Form::WholeName, "transfer transferfrom withdraw").or_means(&NO_AMOUNT),
    ]
}

/// Verbs that spend money whatever their object is.
fn spending() -> Vec<Rule> {
    let rule =
        |verbs| Rule::verb(BillingPay, Form::OnlyVerb, verbs).unless_after("to should vs versus rentor leaseor zu");
    vec![
        rule("pay")
            .unless_after(
                "auto net gross base hourly overtime holiday sick employee equal total apple google samsung amazon
                 wechat ali line takehome severance vacation retro prorated",
            )
            .followed_by_any_but(
                "stub slip period run grade group item code scale band range gap equity statement date day cycle
                 calendar frequency component element roll load wall check pal as in later perclick bylink
                 transparency raise",
            ),
        rule("buy")
            .unless_after("best media")
            .followed_by_any_but("box side sell vs pressure wall zone tolet andhold meacoffee"),
        rule("purchase").unless_after("app last first recent repeat").followed_by_any_but(
            "order requisition invoice bill creditnote return item line entry ledger journal agreement contract tax date
             intent funnel behavior power frequency planner",
        ),
        // Goods that the grammar would take for a topic.
        Rule::new(BillingPay, "buy purchase", "label databundle dataplan")
            .qualified_by("shipping postage return mobile")
            .verb_first(),
        rule("donate bezahle bezahlen kaufe kaufen einkaufen überweise überweisen").followed_by_any_but(""),
    ]
}

fn keys() -> Vec<Rule> {
    const WHICH: &str = "api access secret auth oauth bearer personal user account service admin project group org
        organization team workspace app application client installation impersonation scoped temporary restricted read
        readonly write finegrained private public ssh signing signin iam zugangs zugriffs persönlichen geheimen";
    const CREATE: &str =
        "create creates generate generates creation erstelle erstellen erstellung erzeuge erzeugen generiere generieren
        anlegen ausstellen";
    const ROTATE: &str = "rotate regenerate reissue rotiere rotieren erneuere erneuern";
    const CREDENTIAL: &str =
        "apikey accesskey secretkey authkey deploykey sshkey accountkey apitoken accesstoken authtoken bearertoken
         deploytoken apisecret appsecret applicationsecret clientsecret apicredential apppassword sdkkey gpgkey
         applicationpassword objectstoragekey secretid
         apischlüssel zugangsschlüssel zugriffsschlüssel sshschlüssel zugangstoken zugriffstoken zugangsdaten";
    const OTHER_KEYS: &str =
        "foreign primary unique composite surrogate natural partition sort shard index table column row cache redis kv
         storage object map lookup search routing translation locale localization language string idempotency dedup
         hot shortcut keyboard answer animation shape chroma color design musical registry config setting context
         metadata tag label field property attribute flag feature issue citation pix data random mock fake song
         dict targeting fremd primär";
    const OTHER_TOKENS: &str =
        "design color colour theme style spacing typography erc spl nft meme coin fungible solana pump governance card
         payment bank pii page pagination consistency sync continuation cancel cancellation idempotency csrf random
         mock fake push device css tailwind brand canary honey next jetton wrapped verifiable badge";
    let token = |nouns| {
        Rule::new(KeyCreate, &format!("{CREATE} {ROTATE}"), nouns)
            .qualified_by(WHICH)
            .with_labels(2)
            .unless_after(OTHER_TOKENS)
            .followed_by("to from repository repo org organization")
    };
    vec![
        Rule::new(KeyCreate, &format!("{CREATE} {ROTATE}"), CREDENTIAL)
            .qualified_by(WHICH)
            .with_labels(2)
            .followed_by_any_but("authorizer credential group role plan mapping binding assignment secret"),
        Rule::new(
            KeyCreate,
            "gen issue mint make new getnew add provision roll recreate renew reset generation hinzufügen
             neuer neuen neues",
            CREDENTIAL,
        )
        .qualified_by(WHICH)
        .with_labels(1)
        .followed_by("to in on"),
        Rule::new(KeyCreate, "post request refresh", "apikey").qualified_by(WHICH).verb_first(),
        // As with `add_ssh_key`, whoever has the private half gets in.
        Rule::new(KeyCreate, "upload import register", "sshkey deploykey").qualified_by(WHICH).verb_first(),
        Rule::new(KeyCreate, "issue mint", "jwt").qualified_by(WHICH).verb_first(),
        Rule::new(KeyCreate, &format!("{CREATE} {ROTATE} issue mint new add"), "pat")
            .qualified_by(WHICH)
            .with_labels(1),
        Rule::new(KeyCreate, "lege stelle", "schlüsselan keyan tokenan schlüsselaus tokenaus")
            .qualified_by(WHICH)
            .verb_first(),
        // Bare keys and tokens are also added to maps, minted on chains and reset in caches.
        Rule::new(KeyCreate, &format!("{CREATE} {ROTATE}"), "key keypair schlüssel schlüsselpaar")
            .qualified_by(WHICH)
            .with_labels(1)
            .unless_after(OTHER_KEYS)
            .unless_in("redis valkey etcd kv lokalise tolgee")
            .or_means(&STORE_ENTRY),
        token("token").unless_in("solana spl pumpfun hedera").or_means(&OTHER_TOKEN),
        token("credential creds").or_means(&NOT_ISSUED),
        Rule::new(KeyCreate, "issue new getnew neuer neuen neues", "key keypair token credential schlüssel")
            .qualified_by(WHICH)
            .unless_after(OTHER_KEYS)
            .unless_after(OTHER_TOKENS)
            .unless_after("trending latest scan discover"),
        Rule::new(KeyCreate, "mint make roll provision", "key").qualified_by(WHICH),
        Rule::new(KeyCreate, "reset roll provision", "credential creds")
            .qualified_by(WHICH)
            .with_labels(1)
            .verb_first(),
    ]
}

fn socials() -> Vec<Rule> {
    const NETWORKS: &str =
        "social socialmedia socialnetwork twitter x facebook instagram tiktok youtube linkedin pinterest
        snapchat reddit twitch mastodon bluesky xing";
    const CONNECT: &str = "connect reconnect verbinde verbinden verknüpfe verknüpfen";
    const LINK: &str = "link relink";
    const EDIT: &str = "create update delete remove";
    let account_at = |network| format!("{network}account ");
    vec![
        Rule::new(SocialConnect, &format!("{CONNECT} authorize"), NETWORKS).qualified_by("to with mit"),
        Rule::new(SocialConnect, "add authorize", &NETWORKS.split_whitespace().map(account_at).collect::<String>()),
        Rule::new(SocialConnect, LINK, NETWORKS).verb_first(),
        Rule::new(SocialConnect, "link", "social").unless_after(EDIT).unless_after("add set"),
        Rule::new(
            SocialConnect,
            &format!("{CONNECT} {LINK} authorize attach add hinzufügen"),
            "socialaccount socialmediaaccount socialprofile sociallogin socialprovider socialconnection socialchannel
             socialkonto socialmediakonto sozialeskonto sozialesnetzwerk",
        )
        .qualified_by("to with mit")
        .followed_by("to"),
        Rule::new(SocialConnect, &format!("{CONNECT} {LINK}"), "account identity konto")
            .qualified_by(NETWORKS)
            .qualified_by("google github apple microsoft discord threads oauth user business creator")
            .unless_after(EDIT)
            .verb_first(),
        Rule::new(SocialConnect, CONNECT, "account konto")
            .qualified_by(NETWORKS)
            .unless_after(EDIT)
            .unless_after("bank storage cloud aws"),
        Rule::new(
            SocialConnect,
            &format!("{CONNECT} link"),
            "facebookpage youtubechannel instagramprofile linkedinprofile twitterprofile",
        )
        .verb_first(),
        Rule::new(SocialConnect, CONNECT, "facebookseite youtubekanal instagramprofil linkedinprofil twitterprofil"),
    ]
}
