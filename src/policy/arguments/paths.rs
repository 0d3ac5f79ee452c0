//! Whether a path or URL lies under a folder, however its server reads it.

use std::borrow::Cow;

use super::{Outcome, check_text};
use crate::message::Message;
use crate::policy::catalog::uris::lenient_reading;
use crate::policy::spelling::skeleton;

/// Reading a path takes time, which its sender must not choose.
const MAX_PATH: usize = 8 * 1024;

/// The one spelling of a rule's folder.
pub fn folder_name(text: &str) -> Result<String, Message> {
    let text = text.trim();
    check_text(text)?;
    let folder = with_slashes(text, text);
    let folder = match folder.strip_suffix('/') {
        Some(bare) if !bare.is_empty() && !bare.ends_with([':', '/']) => bare,
        _ => &folder,
    };
    if folder.contains('*') {
        return Err(t!("a folder is no pattern: end it before the *"));
    }
    if folder.is_empty() || lenient_reading(folder).is_none() || is_expanded(folder) {
        return Err(t!("write a folder as the tool takes it, with no . or .. in it and no doubled slash"));
    }
    Ok(folder.to_owned())
}

pub fn judge(path: &str, folder: &str) -> Outcome {
    let path = with_slashes(path, folder);
    let rest =
        path.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with('/') || folder.ends_with('/'));
    let reading = Some(&*path).filter(|path| path.len() <= MAX_PATH).and_then(lenient_reading);
    match (rest, reading) {
        (_, None) => Outcome::Unclear,
        (_, Some(reading)) if is_expanded(&reading) => Outcome::Unclear,
        (Some(rest), _) => Outcome::of(!holds_second_path(rest), || true),
        (None, Some(reading)) => Outcome::of(false, || !lies_elsewhere(&reading, folder)),
    }
}

/// Only on Windows is a backslash a separator for every reader.
fn with_slashes<'a>(path: &'a str, folder: &str) -> Cow<'a, str> {
    let has_drive = matches!(folder.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic());
    if has_drive { path.replace('\\', "/").into() } else { path.into() }
}

/// Shells and glob libraries make `..` of `{.,.}.`, `[.][.]` and `.?`, or anything of `$(...)`.
fn is_expanded(path: &str) -> bool {
    let could_be_dots =
        |name: &str| name.contains('.') && name.chars().all(|c| ".?*[]'\"".contains(c)) && name != "*.*";
    path.contains('`')
        || path.contains("${")
        || path.contains("$(")
        || path.contains('{') && (path.contains(',') || path.contains(".."))
        || path.split(['/', ',', ' ', '|']).any(could_be_dots)
}

/// As in `a,/etc/passwd`, for a server that splits its argument.
fn holds_second_path(rest: &str) -> bool {
    let begins_one = |next: &str| next.starts_with('/') || next.starts_with('~') && next.contains('/');
    rest.split([' ', ',', ';', ':', '|']).skip(1).any(begins_one)
}

/// Whether both start from the same root, and then part at names that no file system takes for each other.
fn lies_elsewhere(reading: &str, folder: &str) -> bool {
    let folder = lenient_reading(folder).unwrap_or_default();
    let root = root_of(&folder);
    let differ = |(ours, theirs): (&str, &str)| {
        let theirs = theirs.split([';', ':', '?', '#']).next().unwrap_or_default();
        (ours.is_ascii() || theirs.is_ascii())
            && !theirs.contains(['~', '*', '[', '$'])
            && skeleton(ours).ne(skeleton(theirs))
            && (theirs.is_ascii() || skeleton(theirs).any(|c| !c.is_ascii()) && ours.is_ascii())
    };
    root == root_of(reading)
        && !reading.contains('?')
        && !holds_second_path(&reading[root.len()..])
        && folder[root.len()..].split('/').zip(reading[root.len()..].split('/')).any(differ)
}

/// `/`, `c:/`, `~/`, `https://host/`, or nothing for a relative path.
fn root_of(path: &str) -> &str {
    let start = path.find("://").map_or(0, |at| at + 3);
    let end = path[start..].find('/').map_or(path.len(), |at| start + at + 1);
    let root = &path[..end];
    if root == "/" || root.contains(':') || root.starts_with(['~', '$', '%', ' ']) { root } else { "" }
}
