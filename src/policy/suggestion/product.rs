//! Tools that "get" something which has to be made first: a token, a link that grants something, or a model's output.

use super::description::Description;
use super::words;
use crate::message::Message;
use crate::policy::text::is_among;

/// Pairs of words that name such a thing.
const PRODUCTS: &[(&str, &str)] = &[
    ("access oauth auth session bearer user", "token"),
    ("upload login signin signing checkout", "url link"),
    ("to", "speech image video"),
];
/// With these, a name is about one that exists.
const EXISTING: &str = "list search check validate verify decode inspect info details status metadata balance usage";

/// Why the tool seems to make something.
pub fn made(name: &str, description: &Description) -> Option<Message> {
    let name = words::of_name(name);
    if name.iter().any(|word| is_among(EXISTING, word)) {
        return None;
    }
    let is_product =
        |pair: &&[String]| PRODUCTS.iter().any(|(kind, thing)| is_among(kind, &pair[0]) && is_among(thing, &pair[1]));
    // Alone, as in `access_token`, the words name the one in use.
    if let Some(pair) = name.windows(2).skip(1).find(is_product) {
        return Some(t!("it seems to make a new \"{thing}\"", thing = pair[1]));
    }
    let grants_upload = |sentence: &[String]| {
        sentence.windows(3).any(|it| it[0] == "url" && is_among("for to", &it[1]) && it[2].starts_with("upload"))
    };
    description.sentences().any(grants_upload).then(|| t!("it hands out a link to upload with"))
}
