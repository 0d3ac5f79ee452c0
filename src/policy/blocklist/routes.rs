//! Reads an HTTP method and path as names: `DELETE /v1/account` and `GET /account/delete` are both `delete_account`.

use super::Blocked::{self, AccountChangeEmail, AccountDelete};
use super::grammar::GRAMMAR;
use super::letters::{Gap, Letters};
use super::matcher;
use super::rule::{Form, Rule};

/// No name that the table knows is longer.
const MAX_WORD: usize = 128;
const ONESELF: [&str; 4] = ["me", "self", "myself", "current"];
const OWNERS: [&str; 8] = ["user", "account", "member", "profile", "setting", "admin", "auth", "my"];
/// A path that only fetches uses these as nouns: `GET /purchase/7`, `GET /keys/new`.
const NOUNS: [&str; 22] = [
    "issue", "new", "purchase", "order", "topup", "recharge", "refill", "charge", "transfer", "link", "deposit",
    "wire", "fund", "schedule", "post", "process", "checkout", "request", "deletion", "removal", "closure", "creation",
];

/// `segments` has `None` for an id.
pub fn find(method: &str, segments: &[Option<&str>]) -> Option<Blocked> {
    let (mut words, mut ends_with_id) = (Vec::<String>::new(), false);
    for segment in segments {
        match segment.map(words_of) {
            Some(word) if ["", "api", "v", "rest"].contains(&word.as_str()) => ends_with_id |= word.is_empty(),
            Some(word) if ONESELF.contains(&word.as_str()) => {
                let names_one = words.last().is_some_and(|last| word == "current" || OWNERS.contains(&singular(last)));
                words.extend((!names_one).then(|| "account".to_owned()));
                ends_with_id = names_one;
            }
            Some(word) => {
                words.push(word);
                ends_with_id = false;
            }
            None => ends_with_id = true,
        }
    }
    let (last, before) = words.split_last()?;
    let before: Vec<&str> = before.iter().rev().take(2).rev().map(|word| singular(word)).collect();
    spelled_out(method, &before, last).or_else(|| implied(method, before.last().copied(), last, ends_with_id))
}

/// Which segments of a request's own path are ids is not known, so it is read with few and with many.
pub fn find_in_path(method: &str, segments: &[&str]) -> Option<Blocked> {
    // A custom method follows a colon: `/keys/7:rotate`.
    let pieces: Vec<&str> = segments.iter().flat_map(|segment| segment.splitn(2, ':')).collect();
    let few: Vec<Option<&str>> = pieces.iter().copied().map(Some).collect();
    let mut follows_plural = false;
    let word = |piece: &&'_ str| {
        let is_version = words_of(piece) == "v";
        let is_id = !is_version && (follows_plural || piece.contains(|c: char| c.is_ascii_digit() || c == '@'));
        follows_plural = !is_id && piece.ends_with(['s', 'S']);
        !is_id
    };
    let many: Vec<Option<&str>> = pieces.iter().map(word).zip(&few).map(|(kept, it)| it.filter(|_| kept)).collect();
    // A name may follow the verb, as in `/users/delete/alice`.
    let behind_verb = || {
        let (last, start) = few.split_last()?;
        let (last, verb) = (words_of((*last)?), words_of((*start.last()?)?));
        let is_name = !GRAMMAR.harmless_verbs.holds(last.as_bytes()) && !GRAMMAR.topics.holds_noun(last.as_bytes());
        find("GET", start).filter(|_| is_name && !verb.is_empty() && method != "DELETE")
    };
    find(method, &few).or_else(|| (many != few).then(|| find(method, &many)).flatten()).or_else(behind_verb)
}

/// The path has the verb.
fn spelled_out(method: &str, before: &[&str], last: &str) -> Option<Blocked> {
    let words = before.iter().copied().chain([last]);
    let rule = match method {
        "GET" | "HEAD" | "OPTIONS" => {
            let has_noun = |rule: &Rule| matches!(rule.form, Form::AnyOrder | Form::VerbFirst);
            // Blanked and not dropped, or its neighbours would make a phrase.
            let words =
                words.flat_map(|word| word.split('_')).map(|it| if NOUNS.contains(&it) { "status" } else { it });
            matcher::find(&words.collect::<Vec<_>>().join("_"), has_noun)
        }
        "DELETE" => matcher::find(&words.collect::<Vec<_>>().join("_"), |rule| rule.entry == AccountDelete),
        _ => matcher::find(&words.collect::<Vec<_>>().join("_"), |_| true).or_else(|| {
            // In `/customers/7/charge` the verb comes last, where a name would have a noun.
            let has_noun = |rule: &Rule| rule.form == Form::VerbFirst;
            matcher::find(&format!("{last}_{}", before.last()?), has_noun)
        }),
    };
    rule.map(|rule| rule.entry)
}

/// The method is the verb.
fn implied(method: &str, parent: Option<&str>, last: &str, ends_with_id: bool) -> Option<Blocked> {
    let verbs: &[&str] = match method {
        "DELETE" => &["delete"],
        "POST" | "PUT" if !ends_with_id => &["create", "add", "update"],
        "POST" | "PUT" | "PATCH" => &["update"],
        _ => &[],
    };
    // It names its own deed, as `refund_payment` does.
    if last.split('_').next().is_some_and(|first| first == "test" || GRAMMAR.editing_verbs.holds(first.as_bytes())) {
        return None;
    }
    let is_owned = parent.is_some_and(|parent| OWNERS.contains(&parent));
    // Any other parent may make it another thing, as in `DELETE /teams/7/users/8`.
    let stands_alone = is_owned || parent.is_none() || last.contains('_');
    let objects = [
        parent.map(|parent| format!("{parent}_{last}")),
        stands_alone.then(|| last.into()),
        stands_alone.then(|| singular(last).into()),
    ];
    // With no owner, `/emails` are messages. And taking a list of users from something deletes none of them.
    let holds = |rule: &Rule| match rule.entry {
        AccountChangeEmail => is_owned,
        AccountDelete => ends_with_id || parent.is_none() || singular(last) == last,
        _ => method != "DELETE" && rule.form != Form::OnlyVerb && (rule.form != Form::Alone || !ends_with_id),
    };
    let mut names =
        verbs.iter().flat_map(|verb| objects.iter().flatten().map(move |object| format!("{verb}_{object}")));
    names.find_map(|name| matcher::find(&name, |rule| holds(rule))).map(|rule| rule.entry)
}

/// In lower case and parted by `_`, with no digits and no file's extension.
fn words_of(segment: &str) -> String {
    let letters = Letters::of(&segment[..segment.floor_char_boundary(MAX_WORD)]);
    let mut words: Vec<_> = letters.words(0, Gap::Faint).map(String::from_utf8_lossy).collect();
    if segment.contains('.') {
        words.pop_if(|word| ["json", "xml", "php", "aspx", "do", "cgi"].contains(&&**word));
    }
    words.join("_")
}

fn singular(word: &str) -> &str {
    word.strip_suffix('s').filter(|stem| stem.len() > 2 && !stem.ends_with('s')).unwrap_or(word)
}
