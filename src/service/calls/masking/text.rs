//! Masks the secrets within a text, and as little else as it can: the rest of a command is what was done.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::MASK;
use super::names::{is_secrets_name, names_several_words};
use crate::policy::text::{is_among, with_secrets_hidden};
use crate::upstream::secret_values::is_random;

/// A shorter run of letters and digits may be anything.
const SHORTEST_RANDOM: usize = 20;

/// Each has the secret in its last group.
const FORMS: &[&str] = &[
    r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|$))",
    r"(?-u:\b)((?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|hf_|npm_|pypi-|whsec_|shpat_|ntn_|AIza|ya29\.)[A-Za-z_-]*[0-9A-Z][0-9A-Za-z_.-]{10,}|A[KS]IA[A-Z0-9]{16})",
    r"(?-u:\b)([sr]k[-_](?:(?:admin|ant|lf|live|None|or|proj|svcacct|test)[-_][0-9A-Za-z_-]{16,}|[0-9A-Za-z]{20,})|pk_[0-9]+_[0-9A-Z]{10,})",
    r"(?-u:\b)(?i-u:bearer|token) +([A-Za-z._~+/-]*[0-9=][A-Za-z0-9._~+/=-]{5,}|[a-z._~+/-]*[A-Z][A-Za-z0-9._~+/=-]{19,})",
    r"(?-u:\b)(?i-u:basic) +([A-Za-z0-9+/]*[a-z0-9][A-Z][A-Za-z0-9+/]{8,}=*|[A-Za-z0-9+/]{6,}=+)",
    r"://[^/:@ \n]*:([^/ \n]+)@",
    r"://([A-Za-z0-9_-]{20,})@",
    r":([^: \n]+)@(?:tcp|unix)\(",
    r#"(?i-u:identified by|password) +('[^'\n]*'|"[^"\n]*")"#,
    r"hooks\.slack\.com/services/([A-Za-z0-9/]+)",
    r"/api/webhooks/[0-9]+/([A-Za-z0-9_-]+)",
    r"/bot[0-9]+:([A-Za-z0-9_-]+)",
    r#" (?:-u|--user) +(?:"[^:"\n]*:([^"\n]+)|'[^:'\n]*:([^'\n]+)|[^: \n]*:([0-9]*[^0-9 \n"'][^ \n"']*))"#,
    r#"(?-u:\b)(?:(?:mysql|mariadb)[a-z]* (?:[^\n;&|]*? )??-p|sshpass +-p *)(?:"([^"\n]+)|'([^'\n]+)|([^ \n"']+))"#,
];

/// A name and what joins it to a value, as in `TOKEN=`, `"password": `, `pin: str = `, `--api-key ` and `<secret>`.
const NAMED: &str = r#"([A-Za-z][A-Za-z0-9_.-]*)\\?["']?\]?[ \t]*(?::[ \t]*(?:&?str|[Ss]tring|bytes|SecretStr|Optional\[str\])[ \t]*=|:=|=>|=+|:)[ \t]*|--([A-Za-z][A-Za-z0-9-]*) +|<([A-Za-z][A-Za-z0-9_-]*)>"#;
/// What follows a value without quotes. A `;` or `&` within a word may be part of a password.
const AFTER_WORD: &str = r#"[ \t\r\n"']|&&|[;&](?:[ \t\r\n]|$|[A-Za-z_][A-Za-z0-9_.]*(?: I[Dd])?=)"#;

struct Patterns {
    forms: Vec<Regex>,
    named: Regex,
    after_word: Regex,
}

static PATTERNS: LazyLock<Result<Patterns, regex::Error>> = LazyLock::new(|| {
    let forms = FORMS.iter().map(|form| Regex::new(form)).collect::<Result<_, _>>()?;
    Ok(Patterns { forms, named: Regex::new(NAMED)?, after_word: Regex::new(AFTER_WORD)? })
});

/// In an identifier, being long and random is no sign of a secret. A `source` with lines or quotes is none.
pub(super) fn masked_text(text: &str, is_identifier: bool) -> String {
    let text = without_named_values(&without_known_forms(text), false);
    if is_identifier && !text.contains(['\n', '"']) {
        return text;
    }
    let runs = text.split_inclusive(|c: char| !c.is_ascii_alphanumeric());
    let masked = runs.flat_map(|piece| {
        let (run, end) = piece.split_at(piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric()).len());
        [if run.len() >= SHORTEST_RANDOM && is_random(run) { MASK } else { run }, end]
    });
    masked.collect()
}

pub(super) fn without_known_forms(text: &str) -> String {
    let mask = |text: String, form: &Regex| form.replace_all(&text, with_last_group_masked).into_owned();
    PATTERNS.as_ref().map_or(MASK.into(), |patterns| patterns.forms.iter().fold(with_secrets_hidden(text), mask))
}

fn with_last_group_masked(found: &Captures<'_>) -> String {
    let (whole, secret) = (found.get_match(), found.iter().flatten().last().map_or(0..0, |group| group.range()));
    let piece =
        |from: usize, to: usize| whole.as_str().get(from - whole.start()..to - whole.start()).unwrap_or_default();
    format!("{}{MASK}{}", piece(whole.start(), secret.start), piece(secret.end, whole.end()))
}

/// In a URI, a colon joins no name to a value.
pub(super) fn without_named_values(text: &str, is_uri: bool) -> String {
    let Ok(patterns) = PATTERNS.as_ref() else {
        return MASK.into();
    };
    let (mut kept, mut from) = (String::new(), 0);
    for found in patterns.named.captures_iter(text) {
        let (whole, name) = (found.get_match(), found.iter().flatten().last().map_or("", |name| name.as_str()));
        let (before, rest) = (&text[..whole.start()], &text[whole.end()..]);
        let is_parameter = before.ends_with(['?', '&']) && is_among("key code", name);
        // As in `/srv/secrets:/run` and `auth://status`.
        let is_path = whole.as_str().ends_with(':') && (is_uri || before.ends_with('/') || rest.starts_with('/'));
        if whole.start() < from || is_path || !(is_parameter || is_secrets_name(name)) {
            continue;
        }
        let value = patterns.value_in(rest, name, whole.as_str(), before);
        // What a shell runs is no secret.
        let is_command = rest[value.clone()].starts_with("$(") && !rest.starts_with('\'');
        if !value.is_empty() && !is_command {
            kept.extend([&text[from..whole.end() + value.start], MASK]);
            from = whole.end() + value.end;
        }
    }
    kept + &text[from..]
}

impl Patterns {
    /// Where in `rest` the value is. `lead` is the name with what joins it to that.
    fn value_in(&self, rest: &str, name: &str, lead: &str, before: &str) -> Range<usize> {
        let line = rest.lines().next().unwrap_or_default();
        let up_to = |ends: &[char]| 0..line.find(ends).unwrap_or(line.len());
        let word_from = |start: usize| self.after_word.find_at(line, start).map_or(line.len(), |end| end.start());
        if let Some(quote) = ["\\\"", "\"", "'"].into_iter().find(|quote| line.starts_with(quote)) {
            let end = rest[quote.len()..].find(quote).map(|length| quote.len() + length);
            return quote.len()..end.unwrap_or_else(|| word_from(quote.len()));
        }
        // A commit's message may begin with `auth:`.
        let is_yaml = before.rsplit('\n').next().is_some_and(|start| start.trim().is_empty()) && name != "auth";
        match line.split_once(' ') {
            _ if lead.starts_with('<') => up_to(&['<']),
            _ if before.ends_with(['?', '&']) => up_to(&['&', '#', ' ', '"', '\'']),
            _ if before.ends_with('/') => 0..word_from(0).min(up_to(&['/']).end),
            _ if is_among("| |- |+ > >- >+", line.split(' ').next().unwrap_or_default()) => 0..yaml_block(rest, before),
            _ if lead.contains(':') && (is_yaml || names_several_words(name)) => up_to(&['"', '\'']),
            Some((scheme, _)) if is_among("basic bearer", &scheme.to_lowercase()) => 0..word_from(scheme.len() + 1),
            _ => 0..word_from(0),
        }
    }
}

/// The length of the first line of `rest`, and of those after it that are indented further than `before` ends.
fn yaml_block(rest: &str, before: &str) -> usize {
    let column = before.rsplit('\n').next().unwrap_or_default().len();
    let mut lines = rest.split('\n');
    let first = lines.next().map_or(0, str::len);
    let block = lines.take_while(|line| line.is_empty() || line.len() - line.trim_start_matches(' ').len() > column);
    first + block.map(|line| line.len() + 1).sum::<usize>()
}
