//! Why the service revoked or paused credentials. It is stored in English, and recognised again to be translated.

use crate::message::{Argument, Message};

pub const ROTATED: &str = translatable!("it was rotated with no overlap");
pub const HOLDER_ASKED: &str = translatable!("its holder asked at /revoke");
pub const CODE_REUSED: &str = translatable!("its authorization code was used twice");
pub const CLIENT_DELETED: &str = translatable!("its client was deleted");
pub const CLIENT_CHANGED: &str = translatable!("its client changed what the person had agreed to");
pub const NO_SIGN_IN: &str = translatable!("they have not signed in for too long");
pub const RESTORED: &str = translatable!("it came back from a backup");
pub const MAC_KEY_REPLACED: &str = translatable!("the MAC key was replaced");
pub const REUSED_AFTER_BINDING: &str =
    translatable!("a refresh token was used again after somebody else had bound its grant to a key");
pub const REUSED_AFTER_ROTATIONS: &str =
    translatable!("a refresh token was used again after more than {limit} others had replaced it");
pub const REUSED_LATE: &str =
    translatable!("a replaced refresh token was used again after more than {limit} (the setting refresh_reuse_window)");

const ALL: [&str; 11] = [
    ROTATED,
    HOLDER_ASKED,
    CODE_REUSED,
    CLIENT_DELETED,
    CLIENT_CHANGED,
    NO_SIGN_IN,
    RESTORED,
    MAC_KEY_REPLACED,
    REUSED_AFTER_BINDING,
    REUSED_AFTER_ROTATIONS,
    REUSED_LATE,
];

/// For the reasons that name a limit.
pub fn with_limit(reason: &'static str, limit: impl ToString) -> Message {
    Message::with(reason, vec![("limit", Argument::Text(limit.to_string()))])
}

/// One that this version does not know stays as it is.
pub fn message(stored: &str) -> Message {
    let recognised = |reason: &'static str| match reason.split_once("{limit}") {
        Some((before, after)) => Some(with_limit(reason, stored.strip_prefix(before)?.strip_suffix(after)?)),
        None => (reason == stored).then(|| Message::new(reason)),
    };
    ALL.into_iter().find_map(recognised).unwrap_or_else(|| stored.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_reason_is_recognised_and_keeps_its_words() {
        for reason in ALL {
            let stored = with_limit(reason, "30s").to_string();
            let found = message(&stored);
            assert_eq!((found.source().map(|source| source.pattern), found.as_str()), (Some(reason), stored.as_str()));
        }
        assert_eq!(message("of a later version"), "of a later version");
    }
}
