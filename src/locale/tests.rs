//! Each language's file against the messages in the source. `VALETKEY_WRITE_DOCS=1` brings the files up to date.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use polib::catalog::Catalog;
use polib::message::{Message as Entry, MessageView};
use polib::po_file;
use regex::Regex;

use super::*;
use crate::message::number;

/// The meaning, the pattern and the plural.
type Id = (Option<String>, String, Option<String>);

const LITERAL: &str = r#""((?:[^"\\]|\\.)*)""#;
const ARGUMENTS: &str = r#"(?:[^;()"]|\([^()"]*\))*"#;
/// Words in templates that are the same in every language.
const NAMES: &str = "valetkey DPoP PKCE SCIM OAuth OpenAPI TOML JSON Lines CSV URL URI ID JAG JAGs OpenID Connect Claude Code KiB ms UTC GitHub nginx Caddy Traefik";

fn regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?s){pattern}")).unwrap()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// The files with this extension, without their comments and tests.
fn sources(extension: &str) -> Vec<(PathBuf, String)> {
    let comment = regex(if extension == "rs" { r"(?m)^\s*//[^\n]*" } else { r"\{#.*?#\}" });
    let paths = files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).into_iter();
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == extension) && !path.ends_with("tests.rs"));
    let read = |path: PathBuf| {
        let text = std::fs::read_to_string(&path).unwrap();
        (path, comment.replace_all(text.split("#[cfg(test)]\nmod tests {").next().unwrap(), "").into_owned())
    };
    paths.map(read).collect()
}

/// In the order of the source.
fn messages() -> Vec<Id> {
    let one = format!(r"(?:\bt!|\btranslatable!|\.t)\(\s*{LITERAL}(?:{ARGUMENTS}\)\s*\.meaning\({LITERAL})?");
    let many = format!(r#"(?:\bplural!|\.plural)\((?:[^"]|"[^"]*"\s*\))*?,\s*{LITERAL},\s*{LITERAL}"#);
    let (message, escape) = (regex(&format!("{one}|{many}")), regex(r"\\(\n\s*|.)"));
    let unescaped = |literal: regex::Match| {
        let replace = |found: &regex::Captures| match &found[1] {
            "n" => "\n".to_owned(),
            other => other.trim().to_owned(),
        };
        escape.replace_all(literal.as_str(), replace).into_owned()
    };
    let (mut ids, mut seen) = (Vec::new(), BTreeSet::new());
    for (path, text) in [sources("html"), sources("rs")].concat() {
        let meanings = message.captures_iter(&text).filter(|found| found.get(2).is_some()).count();
        assert_eq!(meanings, text.matches(".meaning(\"").count(), "a meaning in {path:?} does not follow its message");
        for found in message.captures_iter(&text) {
            let part = |at| found.get(at).map(unescaped);
            let id = (part(2), part(1).or(part(3)).unwrap(), part(4));
            if id.1 != "{value}" && seen.insert(id.clone()) {
                ids.push(id);
            }
        }
    }
    ids
}

fn id_of(entry: &dyn MessageView) -> Id {
    (entry.msgctxt().map(String::from), entry.msgid().into(), entry.msgid_plural().ok().map(String::from))
}

fn translations(entry: &dyn MessageView) -> Vec<String> {
    entry.msgstr_plural().cloned().unwrap_or_else(|_| vec![entry.msgstr().unwrap().into()])
}

fn path_of(language: &Language) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("src/locale/{}.po", language.tag))
}

fn catalog_of(language: &Language) -> Catalog {
    po_file::parse(&path_of(language)).unwrap()
}

/// Drops what is unused, and adds what is missing without a translation.
fn rewrite(language: &Language, wanted: &[Id]) {
    let mut old = catalog_of(language);
    let mut new = Catalog::new(old.metadata.clone());
    for (meaning, pattern, plural) in wanted {
        let mut empty = if plural.is_some() { Entry::build_plural() } else { Entry::build_singular() };
        empty.with_msgctxt(meaning.clone().unwrap_or_default()).with_msgid(pattern.clone());
        if let Some(plural) = plural {
            let forms = vec![String::new(); old.metadata.plural_rules.nplurals];
            empty.with_msgid_plural(plural.clone()).with_msgstr_plural(forms);
        }
        let known = old.detach_message(meaning.as_deref(), pattern, plural.as_deref());
        new.append_or_update(known.unwrap_or_else(|| empty.done()));
    }
    po_file::write_to_file(&new, &path_of(language)).unwrap();
}

#[test]
fn no_message_is_missing_or_unused() {
    let wanted = messages();
    assert!(wanted.len() > 1_000 && LANGUAGES.len() > 1, "only {} messages were found", wanted.len());
    for language in &LANGUAGES[1..] {
        if std::env::var_os("VALETKEY_WRITE_DOCS").is_some() {
            rewrite(language, &wanted);
        }
        let catalog = catalog_of(language);
        let is_done = |entry: &&dyn MessageView| {
            let (texts, forms) = (translations(*entry), catalog.metadata.plural_rules.nplurals);
            !entry.is_fuzzy() && !texts.contains(&String::new()) && (entry.is_singular() || texts.len() == forms)
        };
        let done: BTreeSet<_> = catalog.messages().filter(is_done).map(id_of).collect();
        let missing: Vec<_> = wanted.iter().filter(|id| !done.contains(id)).collect();
        let unused: Vec<_> = catalog.messages().map(id_of).filter(|id| !wanted.contains(id)).collect();
        assert!(missing.is_empty() && unused.is_empty(), "{}: missing {missing:#?}, unused {unused:#?}", language.tag);
        assert_ne!(language.name(), "English", "{} was not loaded", language.tag);
    }
}

/// A template's message goes into the page as it is, also inside an attribute.
#[test]
fn a_translation_has_the_placeholders_and_markup_of_its_message() {
    let (placeholder, tag) = (regex(r"\{\{|\{(\w+)(?::\?)?\}"), regex("<[^>]*>?"));
    let shape = |text: &str| {
        let names = placeholder.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str().to_owned()));
        let mut tags: Vec<_> = tag.find_iter(text).map(|found| found.as_str().to_owned()).collect();
        tags.sort();
        // A language may spell out the number of its singular.
        (names.filter(|name| name != "n").collect::<BTreeSet<_>>(), tags)
    };
    let mut faults = Vec::new();
    let catalogs: Vec<_> = LANGUAGES[1..].iter().map(catalog_of).collect();
    for entry in catalogs.iter().flat_map(Catalog::messages) {
        for (at, text) in translations(entry).iter().enumerate() {
            let english = entry.msgid_plural().ok().filter(|_| at > 0).unwrap_or(entry.msgid());
            if shape(text) != shape(english) || text.matches('"').count() > english.matches('"').count() {
                faults.push(format!("{english} => {text}"));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn a_template_has_no_words_outside_its_messages() {
    let code = regex(r"\{% block width %\}\w*|\{\{.*?\}\}|\{%.*?%\}");
    let label = regex(r#"\b(?:aria-label|title|alt|data-label)="([^"]*)""#);
    let markup = regex(r"\bid=.field-.*?\n\n|<code\b.*?</code>|<pre\b.*?</pre>|<[^>]*>|&\w+;");
    let (word, mut faults) = (regex("[A-Za-z]{2,}"), Vec::new());
    for (path, text) in sources("html") {
        let text = code.replace_all(&text, "");
        let labels: Vec<_> = label.captures_iter(&text).map(|found| found[1].to_owned()).collect();
        let text = format!("{} {}", markup.replace_all(&text, " "), labels.join(" "));
        let words = word.find_iter(&text).map(|found| found.as_str());
        let words: Vec<_> = words.filter(|word| !NAMES.split(' ').any(|name| name == *word)).collect();
        faults.extend((!words.is_empty()).then(|| format!("{}: {}", path.display(), words.join(" "))));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

fn berlin() -> Locale {
    Locale { language: Language::find("de").unwrap(), zone: parse_zone("europe/berlin").unwrap() }
}

#[test]
fn numbers_and_times_are_the_readers() {
    let (english, german) = (Locale::default(), berlin());
    assert_eq!(
        [english.number(-1_234_567), german.number(1_234_567), german.number(999)],
        ["-1,234,567", "1.234.567", "999"]
    );
    let winter = "2030-12-31T23:30:09Z".parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let summer = "2030-07-05T12:00:00Z".parse::<jiff::Timestamp>().unwrap().as_millisecond();
    assert_eq!([english.moment(winter), english.clock(winter)], ["31 Dec 2030, 23:30 UTC", "2030-12-31 23:30:09"]);
    assert_eq!([german.moment(winter), german.clock(winter)], ["1. Jan. 2031, 00:30 CET", "01.01.2031 00:30:09"]);
    assert_eq!(german.moment(summer), "5. Juli 2030, 14:00 CEST");
}

#[test]
fn a_message_prints_in_english_and_its_parts_are_translated() {
    let inner = plural!(1_000, "{n} day ago", "{n} days ago");
    let message = t!("setting {name}: {fault}", name = "{fault}", fault = inner);
    assert_eq!(message, "setting {fault}: 1000 days ago");
    assert_eq!(berlin().say(&message), "Einstellung {fault}: vor 1.000 Tagen");
    assert_eq!(berlin().say(&plural!(1, "{n} day ago", "{n} days ago")), "vor 1 Tag");
    assert_eq!(berlin().say(&"just now".into()), "just now", "somebody's own text was translated");
    let unknown = t!("{{{name:?}}} on {port}, {amount}", name = "a\"b", port = 8780, amount = number(&8780));
    assert_eq!(berlin().say(&unknown), r#"{"a\"b"} on 8780, 8.780"#);
}

#[test]
fn the_browsers_best_language_is_chosen() {
    let cases = [
        ("de-CH,de;q=0.9,en;q=0.8", Some("de")),
        ("fr, en;q=0.5, DE;q=0.7", Some("de")),
        ("en-GB, de", Some("en")),
        ("de;q=0, fr", None),
        ("dee, *", None),
        (";;;,q=,de;q=NaN", None),
        ("", None),
    ];
    for (header, tag) in cases {
        assert_eq!(Language::accepted(header).map(|language| language.tag), tag, "{header}");
    }
}
