//! Hides an upstream's own credentials in what it says.

use http::HeaderMap;
use memchr::memmem;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use crate::policy::text::is_among;

pub const MASK: &str = "***";
/// Anything shorter is hidden only after its name, since hiding it everywhere would garble the text.
const SHORTEST_SECRET: usize = 6;
/// How the name of a secret ends.
const SECRET_ENDINGS: [&str; 11] = [
    "key",
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "credentials",
    "auth",
    "authorization",
    "cookie",
];
const SECRET_WORDS: &str = "pat pass pwd jwt";
/// The last word in the name of what a person gives beside their secret.
const SETTING_WORDS: &str = "account database dir domain email endpoint host id name org path port project ref region \
                             site subdomain team tenant uri url user username version workspace";
/// They may follow the name of a secret.
const STAGES: &str = "dev development live prod production sandbox staging test";

#[derive(Clone, Default)]
pub struct Secrets {
    /// Whatever may be secret, for errors and logs.
    values: Vec<String>,
    /// Those of them that are known to be, for results too.
    credentials: Vec<String>,
    /// The query's parameters, each as `name=`.
    names: Vec<String>,
}

/// Replaces credentials in a stream of JSON, wherever its chunks end.
pub struct StreamMask {
    spellings: Vec<Vec<u8>>,
    /// What may be the beginning of one.
    held: Vec<u8>,
}

impl Secrets {
    pub fn of(url: &Url, headers: &HeaderMap) -> Self {
        let pairs = url.query().unwrap_or_default().split('&');
        let mut secrets = Self::default();
        for pair in pairs.clone().chain([url.username()]) {
            let value = pair.split_once('=').map_or(pair, |it| it.1);
            [value.into(), decoded(value)].iter().for_each(|value| secrets.add(value));
        }
        secrets.names = pairs.filter_map(|pair| Some(format!("{}=", pair.split_once('=')?.0))).collect();
        Self::in_url(url).iter().for_each(|secret| secrets.add_credential(secret));
        for (name, value) in headers {
            let value = value.to_str().unwrap_or_default();
            let word = value.rsplit(' ').next().unwrap_or_default();
            if is_secret(name.as_str(), word) {
                secrets.add_credential(word)
            } else {
                secrets.add(word)
            }
            secrets.add_cookies(name.as_str(), value);
        }
        secrets
    }

    /// Those in a value that is a URL, a database's connection string, or a JSON object such as a set of headers.
    pub(super) fn within(value: &str) -> Vec<String> {
        let members = serde_json::from_str::<serde_json::Map<String, Value>>(value).unwrap_or_default();
        let named = members.iter().filter(|(name, _)| names_secret(name));
        let in_json = named.filter_map(|(_, value)| value.as_str()?.rsplit(' ').next()).map(str::to_owned);
        let in_url = Url::parse(value).map(|url| Self::in_url(&url)).unwrap_or_default();
        let mut found: Vec<String> = in_json.chain(in_url).chain(Self::in_connection_string(value)).collect();
        found.retain(|secret| !secret.is_empty());
        found.sort_by(|one, other| (other.len(), other).cmp(&(one.len(), one)));
        found.dedup();
        found
    }

    /// As in `Server=db;Password=PW`, `host=db password=PW`, `mongodb://app:PW@one,two` and `app:PW@tcp(db)`.
    fn in_connection_string(value: &str) -> impl Iterator<Item = String> {
        let separators: &[char] = if value.contains(';') { &[';', '?', '&'] } else { &[' ', '?', '&'] };
        let pairs = value.split(separators).filter_map(|pair| pair.split_once('='));
        let named = pairs.filter(|(name, _)| names_secret(name)).map(|(_, value)| value.trim_matches([' ', '\'', '"']));
        let user_part = match value.split_once("://") {
            Some((_, rest)) => rest.split('/').next().and_then(|authority| authority.rsplit_once('@')),
            None => value.rsplit_once("@tcp(").or(value.rsplit_once("@unix(")),
        };
        named.chain(user_part.and_then(|(user_part, _)| Some(user_part.split_once(':')?.1))).map(str::to_owned)
    }

    /// Its password and its secret parameters, as they are written and as they are meant.
    fn in_url(url: &Url) -> Vec<String> {
        let pairs = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let written = pairs.chain([("", url.username())]).filter(|(name, value)| is_secret(name, value));
        let written = written.map(|(_, value)| value).chain(url.password());
        written.flat_map(|value| [value.into(), decoded(value)]).collect()
    }

    /// What a user typed for a header or a variable is secret unless its name says otherwise.
    pub fn add_users(&mut self, name: &str, value: &str) {
        let without_scheme = ["Bearer ", "Basic ", "Token "].iter().find_map(|scheme| value.strip_prefix(scheme));
        self.add_named(name, without_scheme.unwrap_or(value), !names_setting(name));
        self.add_cookies(name, value);
    }

    /// A server repeats a cookie by itself, not the header.
    fn add_cookies(&mut self, header: &str, value: &str) {
        let cookies = value.split(';').filter(|_| header.eq_ignore_ascii_case("cookie"));
        cookies.filter_map(|cookie| cookie.split_once('=')).for_each(|(_, value)| self.add_credential(value.trim()));
    }

    pub(super) fn add_named(&mut self, name: &str, value: &str, is_marked: bool) {
        if is_marked || is_secret(name, value) {
            self.add_credential(value);
        } else if !names_setting(name) && is_distinctive(value) {
            // An imported file does not say which of its values are secret.
            self.add(value);
        }
        Self::within(value).iter().for_each(|secret| self.add_credential(secret));
    }

    pub fn add_credential(&mut self, value: &str) {
        // A log shows a key of several lines one line at a time.
        value.lines().for_each(|line| self.add(line.trim()));
        self.credentials.extend(is_distinctive(value).then(|| value.to_owned()));
    }

    fn add(&mut self, value: &str) {
        self.values.extend((value.len() >= SHORTEST_SECRET).then(|| value.to_owned()));
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.names.is_empty()
    }

    pub fn hide(&self, text: &str) -> String {
        let mut spellings: Vec<String> = self.values.iter().flat_map(|value| spellings(value)).collect();
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        let text = spellings.iter().fold(text.to_owned(), |text, value| text.replace(value, MASK));
        self.names.iter().fold(text, |text, name| hide_parameter(&text, name))
    }

    pub fn hide_in_json(&self, json: Value) -> Value {
        match json {
            Value::String(text) => self.hide(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.hide_in_json(item)).collect(),
            Value::Object(members) => members.into_iter().map(|(name, it)| (name, self.hide_in_json(it))).collect(),
            other => other,
        }
    }

    /// `None` if there is nothing to hide in results.
    pub fn stream_mask(&self) -> Option<StreamMask> {
        // Within JSON a credential is escaped at least once.
        let escaped = self.credentials.iter().flat_map(|value| spellings(value).into_iter().skip(1));
        let mut spellings: Vec<Vec<u8>> = escaped.map(String::into_bytes).collect();
        spellings.sort_by(|one, other| (other.len(), other).cmp(&(one.len(), one)));
        spellings.dedup();
        (!spellings.is_empty()).then(|| StreamMask { spellings, held: Vec::new() })
    }
}

impl StreamMask {
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut text = [&self.held, chunk].concat();
        for spelling in &self.spellings {
            let (mut masked, mut copied) = (Vec::new(), 0);
            for found in memmem::find_iter(&text, spelling) {
                masked.extend([&text[copied..found], MASK.as_bytes()].concat());
                copied = found + spelling.len();
            }
            text.splice(..copied, masked);
        }
        let longest = self.spellings.first().map_or(0, Vec::len);
        let begins_one = |at: &usize| self.spellings.iter().any(|spelling| spelling.starts_with(&text[*at..]));
        let held_from = (text.len().saturating_sub(longest)..text.len()).find(begins_one);
        self.held = text.split_off(held_from.unwrap_or(text.len()));
        text
    }

    /// What was held back when the stream ended.
    pub fn finish(self) -> Vec<u8> {
        self.held
    }
}

/// Results are people's own data, in which a word, a number or a path must stay what it is.
fn is_distinctive(value: &str) -> bool {
    let is_word = value.len() < 12 && value.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_path = value.starts_with(['/', '~', '.']) && value.matches('/').count() > 1 && !value.contains(['+', '=']);
    value.len() >= 8 && !is_word && !is_path && !value.bytes().all(|byte| byte.is_ascii_digit())
}

/// Not every secret's name ends as one, as `API_KEY_PROD` and Azure's `?code=` show.
pub(super) fn is_secret(name: &str, value: &str) -> bool {
    let last = words(name).into_iter().rfind(|word| !is_among(STAGES, word)).unwrap_or_default();
    names_secret(&last) || (!names_setting(name) && value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random))
}

/// Of letters and digits in a row. A name that somebody chose, such as `Research2026Notes`, seldom changes between them.
fn is_random(run: &str) -> bool {
    let changes = run.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit()).count();
    (run.len() >= 12 && changes >= 4) || (run.len() >= 24 && changes >= 2)
}

/// A session's id and a webhook's URL are as good as a password.
fn names_setting(name: &str) -> bool {
    let words = words(name);
    let is_excepted = words.iter().any(|word| is_among("session webhook", word));
    words.last().is_some_and(|word| is_among(SETTING_WORDS, word)) && !is_excepted
}

/// Such as `--api-key`, `GITHUB_PAT` and `Authorization`.
pub fn names_secret(name: &str) -> bool {
    let is_secret =
        |word: &String| is_among(SECRET_WORDS, word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end));
    words(name).last().is_some_and(is_secret)
}

fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    words.map(str::to_ascii_lowercase).collect()
}

/// As it is, in a JSON string, in JSON that is itself in a string, and from a writer that escapes slashes.
fn spellings(value: &str) -> [String; 4] {
    let escaped = |text: &str| {
        let quoted = Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let once = escaped(value);
    [value.to_owned(), escaped(&once), once.replace('/', r"\/"), once]
}

fn decoded(value: &str) -> String {
    percent_decode_str(value).decode_utf8_lossy().into_owned()
}

/// Whatever its value, or an error that echoes the caller's input would tell a right guess from a wrong one.
fn hide_parameter(text: &str, name: &str) -> String {
    let mut parts = text.split(name);
    let mut hidden = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_in_query = hidden.ends_with(['?', '&', ';']);
        let rest = part.trim_start_matches(|c: char| !matches!(c, '&' | '"' | '\'') && !c.is_whitespace());
        hidden.extend(if is_in_query { [name, MASK, rest] } else { [name, "", part] });
    }
    hidden
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_variables_secret_is_found_in_the_forms_that_readmes_give() {
        const PW: &str = "open-sesame";
        for (name, value) in [
            ("CONNECTION_STRING", "mongodb://app:open-sesame@one:27017,two:27017/shop"),
            ("CONNECTION_STRING", "Server=db;User Id=app;Password=open-sesame;"),
            ("DATABASE_URL", "jdbc:postgresql://db/shop?user=app&password=open-sesame"),
            ("DSN", "app:open-sesame@tcp(db:3306)/shop"),
            ("DSN", "host=db password='open-sesame'"),
            ("API_KEY_PROD", PW),
            ("SLACK_WEBHOOK_URL", "https://hooks.example/open-sesame/T01x23y456abc"),
        ] {
            let mut secrets = Secrets::default();
            secrets.add_named(name, value, false);
            let result = secrets.stream_mask().unwrap().push(format!("{value}\n").as_bytes());
            assert!(!secrets.hide(value).contains(PW) && !str::from_utf8(&result).unwrap().contains(PW), "{value}");
        }
        for (name, value) in [
            ("LICENCE", PW),
            ("VAULT", "Research2026Notes"),
            ("PRIMARY_KEY_COLUMN", "created_at"),
            ("AUTH_TYPE", "service_account"),
        ] {
            let mut secrets = Secrets::default();
            secrets.add_named(name, value, false);
            assert!(secrets.hide(value) == MASK && secrets.stream_mask().is_none(), "{name} is hidden only in logs");
        }
    }

    #[test]
    fn a_random_value_is_masked_in_results_under_any_name_but_a_settings() {
        let url = "https://U0ser1nameT0ken@a.example/?code=Fn9q88x7766zzQ&api-version=2024-05-01&toolsets=repos,issues";
        let headers = [
            ("x-access", "Ac3c01d23e456zz"),
            ("cookie", "session=Sess0123456789; theme=dark"),
            ("x-project-id", "p01a23b456cdef"),
            ("x-model", "text-embedding-3-small"),
        ];
        let headers =
            headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let mut secrets = Secrets::of(&url.parse().unwrap(), &headers);
        secrets.add_users("X-Session-Id", "typed-by-the-user");
        let masked = |text: &str| secrets.stream_mask().unwrap().push(format!("{text}\n").as_bytes()) == b"***\n";
        for secret in ["U0ser1nameT0ken", "Fn9q88x7766zzQ", "Ac3c01d23e456zz", "Sess0123456789", "typed-by-the-user"] {
            assert!(masked(secret), "{secret}");
        }
        for setting in ["2024-05-01", "repos,issues", "dark", "p01a23b456cdef", "text-embedding-3-small"] {
            assert!(!masked(setting), "{setting}");
        }
    }

    #[test]
    fn a_credential_is_masked_wherever_the_chunks_end_and_a_setting_is_not() {
        let (mut secrets, secret) = (Secrets::default(), "se\"cret/value");
        secrets.add_users("API_TOKEN", secret);
        let ordinary = ["postgres", "/srv/keys/shop.json", "20261230"];
        ordinary.iter().for_each(|value| secrets.add_users("PASSWORD", value));
        secrets.add_users("JIRA_URL", "https://jira.example");
        let text = |secret: &str| {
            json!([secret, json!({ "token": secret }).to_string(), "https://jira.example", ordinary, "se"]).to_string()
                + "se"
        };
        for size in 1..text(secret).len() {
            let mut mask = secrets.stream_mask().unwrap();
            let mut passed: Vec<u8> = text(secret).as_bytes().chunks(size).flat_map(|chunk| mask.push(chunk)).collect();
            passed.extend(mask.finish());
            assert_eq!(String::from_utf8(passed).unwrap(), text(MASK), "by {size}");
        }
    }
}
