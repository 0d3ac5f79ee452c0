//! The harmless meanings of blocked names, and the parameters that show them.
//!
//! Parameters are listed as bare letters, so `messageid` covers `message_id` and `messageId`. `*amount` covers
//! every parameter that contains `amount`.

use super::letters::bare;

pub struct Meaning {
    /// One sign is enough. A sign needs one parameter from each of its lists.
    signs: &'static [&'static [&'static str]],
    /// Any of these shows the blocked meaning, whatever else is there.
    doubts: &'static [&'static str],
}

impl Meaning {
    pub fn is_shown_by(&self, parameters: &[String]) -> bool {
        !parameters.is_empty()
            && self.signs.iter().any(|sign| sign.iter().all(|list| any_of(list, parameters)))
            && !self.is_doubted_by(parameters)
    }

    pub fn is_doubted_by(&self, parameters: &[String]) -> bool {
        self.doubts.iter().any(|list| any_of(list, parameters))
    }
}

fn any_of(list: &str, parameters: &[String]) -> bool {
    parameters.iter().any(|parameter| {
        let letters: String = bare(parameter).map(char::from).collect();
        list.split_whitespace()
            .any(|word| word.strip_prefix('*').map_or(letters == word, |part| letters.contains(part)))
    })
}

/// `update_email` in a mail tool.
pub static MESSAGE: Meaning = Meaning {
    signs: &[
        &["subject betreff", "body text html content message htmlbody textbody bodyhtml bodytext inhalt nachricht"],
        &["messageid draftid threadid scheduledat isread unread labelids addlabels folderid flagged"],
        &["addlabelids removelabelids isflagged starred isstarred importance sendat previewtext"],
    ],
    doubts: &["email emailaddress address value newemail newemailaddress newaddress oldemail currentemail primaryemail
        password currentpassword verificationcode otp neueemail neueadresse emailadresse adresse passwort"],
};

const OF_A_CREDENTIAL: &str = "scope scopes permission permissions role roles acl policy policies capabilities access
    accesslevel password secret apikey publickey privatekey algorithm keyspec keyusage clientid serviceaccount
    serviceaccountid ratelimit allowedips berechtigungen rechte passwort";

/// `create_key` in a key-value store, a table or a translation file.
pub static STORE_ENTRY: Meaning = Meaning {
    signs: &[
        &["value wert", "key keyname name path namespace namespaceid bucket db ttl schluessel"],
        &["key", "ttl"],
        &["translation translations locale language languages columns"],
    ],
    doubts: &[OF_A_CREDENTIAL],
};

/// `create_token` for a coin, a design system or a payment card.
pub static OTHER_TOKEN: Meaning = Meaning {
    signs: &[
        &["symbol ticker tokensymbol decimals supply initialsupply totalsupply cardnumber"],
        &["value", "category collection collectionid theme tokenset"],
    ],
    doubts: &[OF_A_CREDENTIAL],
};

/// `create_credential` that stores a secret which the caller already has, or that awards a certificate.
pub static NOT_ISSUED: Meaning = Meaning {
    signs: &[&["type", "data"], &["url domain website", "password"], &["recipient recipientname recipientemail"]],
    doubts: &["*scope *permission role roles acl user userid consumer consumerid clientid serviceaccountid"],
};

/// `delete_account` in bookkeeping or a CRM.
pub static RECORD: Meaning = Meaning {
    signs: &[&["ledger ledgerid budgetid bookid accountcode chartofaccountsid sobject sobjecttype crmid kontenrahmen"]],
    doubts: &["password currentpassword user userid username email passwort"],
};

/// `delete_user` that takes someone off a list.
pub static MEMBERSHIP: Meaning = Meaning {
    signs: &[&["groupid channelid listid segmentid audienceid roomid conversationid boardid"]],
    doubts: &["password permanent permanently harddelete purge deletedata transferto passwort"],
};

/// `set_password` on a document, a meeting or a network.
pub static LOCK: Meaning = Meaning {
    signs: &[&["pdf pdfpath pdfurl inputpath outputpath documentid workbook sheetname meetingid shareid linkid ssid"]],
    doubts: &["user userid username account accountid email login benutzer benutzername"],
};

const OF_MONEY: &str = "*amount sum value quantity qty *currency asset assetid coin token tokenid tokenaddress mint
    lamports sats *wallet toaddress *iban *betrag";

/// These may hold an amount that the top level of a schema does not show.
const WRAPPERS: &str = "request req params parameters args arguments input body data payload options transfer transfers
    transaction transactions tx recipients outputs";

/// `create_transfer` of a call, a file, a domain or stock.
pub static HANDOVER: Meaning = Meaning {
    signs: &[&["callid callsid calluuid extension conversationid ticketid agentid deviceid domain domainname repo
        repository newowner newownerid file files fileid path sourcepath localpath remotepath warehouseid sku"]],
    doubts: &[OF_MONEY],
};

/// A bare `transfer` or `withdraw` of anything that has no amount.
pub static NO_AMOUNT: Meaning = Meaning { signs: &[&[]], doubts: &[OF_MONEY, WRAPPERS] };
