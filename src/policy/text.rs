//! Names and labels that somebody typed and somebody else will read.

mod pasted;

pub use self::pasted::{hide_secrets, secret_in, secrets_in, shortened_keys_in, with_secrets_hidden};
use crate::message::Message;

/// Characters that move the cursor, break the line, or hide or reorder what is beside them.
pub fn is_deceptive(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200B}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2060}'..='\u{2069}' | '\u{FEFF}')
}

/// Also the joiners, selectors, fillers and tags that names and emoji need, and in which text can be hidden.
pub fn is_invisible(c: char) -> bool {
    is_deceptive(c)
        || matches!(
            c,
            '\u{AD}' | '\u{34F}' | '\u{61C}' | '\u{115F}' | '\u{1160}' | '\u{180E}' | '\u{200C}' | '\u{200D}'
        )
        || matches!(c, '\u{3164}' | '\u{FE00}'..='\u{FE0F}' | '\u{FFA0}' | '\u{E0000}'..='\u{E0FFF}')
}

/// Whether `word` is one of a list of words with spaces between them.
pub fn is_among(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// A label from a person, who can be told to mend it. `what` is the subject of the complaint.
pub fn label(text: &str, what: impl Into<Message>, max_chars: usize) -> Result<String, Message> {
    let (text, what) = (text.trim_start_matches('\u{FEFF}').trim(), what.into());
    if text.is_empty() {
        Err(t!("{what} must not be empty", what))
    } else if secret_in(text).is_some() {
        Err(t!("{what} must not hold a key or a token", what))
    } else if text.chars().count() > max_chars {
        Err(t!("{what} must be at most {max_chars} characters long", what, max_chars))
    } else if text.contains(is_deceptive) {
        Err(t!("{what} must not contain control or invisible characters", what))
    } else {
        Ok(text.to_owned())
    }
}

/// A name that can be part of a URL.
pub fn plain_name(text: &str) -> Result<String, Message> {
    const MAX_NAME: usize = 40;
    let name = text.trim().to_ascii_lowercase();
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !is_plain || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || name.len() > MAX_NAME {
        return Err(t!(
            "a name is 1 to {max} letters, digits, - and _, and begins with a letter or digit",
            max = MAX_NAME
        ));
    }
    Ok(name)
}

/// A stranger's text, made safe to show and cut to length.
pub fn excerpt(text: &str, max_chars: usize) -> String {
    let mut chars = text.trim().chars().map(|c| if is_deceptive(c) { ' ' } else { c });
    let mut excerpt: String = chars.by_ref().take(max_chars).collect();
    if chars.next().is_some() {
        excerpt.push_str("...");
    }
    excerpt.trim().to_owned()
}

/// For a name in a sentence: in quotes unless it is one word, so that it cannot pass for the sentence's own words.
pub fn quoted(name: &str) -> String {
    let is_plain = !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c == '"' || is_invisible(c));
    if is_plain { name.to_owned() } else { in_quotes(name) }
}

/// Unlike `{:?}` it leaves combining marks alone, without which many scripts cannot be read.
pub fn in_quotes(text: &str) -> String {
    let needs_escape = |c: char| c == '"' || c == '\\' || c.is_control() || is_invisible(c);
    let escaped = text.chars().map(|c| if needs_escape(c) { c.escape_default().to_string() } else { c.into() });
    format!("\"{}\"", escaped.collect::<String>())
}

/// [`quoted`], with the reader's quotation marks.
pub fn mention(name: &str) -> Message {
    if quoted(name) == name { name.into() } else { quotation(name) }
}

/// [`in_quotes`], with the reader's quotation marks, unless the text holds such a mark and could seem to end early.
pub fn quotation(text: &str) -> Message {
    let plain = in_quotes(text);
    let inside = plain.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    match inside.filter(|inside| !inside.contains(['„', '“', '”', '«', '»'])) {
        Some(text) => t!("\"{text}\"", text),
        None => plain.into(),
    }
}

pub fn capitalised(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(chars).collect()
}

/// Editors on Windows, and some servers, put a byte order mark before UTF-8.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes)
}
