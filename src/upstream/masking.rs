//! Hides an upstream's own credentials in what it says.

use std::borrow::Cow;

use http::HeaderMap;
use memchr::memmem;
use serde_json::Value;
use tokio::sync::watch;
use url::Url;

use super::secret_values::{decoded, in_url, is_distinctive, is_secret, names_setting, within};

pub const MASK: &str = "***";
/// Anything shorter is hidden only after its name, since hiding it everywhere would garble the text.
const SHORTEST_SECRET: usize = 6;

#[derive(Clone, Default)]
pub struct Secrets {
    /// Whatever may be secret, for errors and logs.
    values: Vec<String>,
    /// Those of them that are known to be, for results too.
    credentials: Vec<String>,
    /// The query's parameters, each as `name=`.
    names: Vec<String>,
    /// Credentials that are refreshed while these are in use.
    tokens: Option<watch::Receiver<Vec<String>>>,
}

/// Replaces credentials in a stream of JSON, wherever its chunks end.
pub struct StreamMask {
    secrets: Secrets,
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
        in_url(url).iter().for_each(|secret| secrets.add_credential(secret));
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
        within(value).iter().for_each(|secret| self.add_credential(secret));
    }

    pub fn add_credential(&mut self, value: &str) {
        // A log shows a key of several lines one line at a time.
        value.lines().for_each(|line| self.add(line.trim()));
        self.credentials.extend(is_distinctive(value).then(|| value.to_owned()));
    }

    pub fn follow(&mut self, tokens: watch::Receiver<Vec<String>>) {
        self.tokens = Some(tokens);
    }

    /// For a request that has been sent: its own token is among them, and newer ones would push it out.
    pub fn keep_tokens(&mut self) {
        let tokens = self.tokens.as_ref().map(|tokens| tokens.borrow().clone());
        tokens.iter().flatten().for_each(|token| self.add_credential(token));
    }

    fn with_tokens(&self) -> Cow<'_, Self> {
        let mut secrets = Cow::Borrowed(self);
        if self.tokens.is_some() {
            secrets.to_mut().keep_tokens();
        }
        secrets
    }

    fn add(&mut self, value: &str) {
        self.values.extend((value.len() >= SHORTEST_SECRET).then(|| value.to_owned()));
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.names.is_empty() && self.tokens.is_none()
    }

    pub fn hide(&self, text: &str) -> String {
        let mut spellings: Vec<String> = self.with_tokens().values.iter().flat_map(|value| spellings(value)).collect();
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
        let is_needed = !self.credentials.is_empty() || self.tokens.is_some();
        is_needed.then(|| StreamMask { secrets: self.clone(), spellings: self.spellings_in_json(), held: Vec::new() })
    }

    /// The longest first.
    fn spellings_in_json(&self) -> Vec<Vec<u8>> {
        let secrets = self.with_tokens();
        // Within JSON a credential is escaped at least once.
        let escaped = secrets.credentials.iter().flat_map(|value| spellings(value).into_iter().skip(1));
        let mut spellings: Vec<Vec<u8>> = escaped.map(String::into_bytes).collect();
        spellings.sort_by(|one, other| (other.len(), other).cmp(&(one.len(), one)));
        spellings.dedup();
        spellings
    }
}

impl StreamMask {
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        if self.secrets.tokens.as_mut().is_some_and(|tokens| tokens.borrow_and_update().has_changed()) {
            self.spellings = self.secrets.spellings_in_json();
        }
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

/// As it is, in a JSON string, in JSON that is itself in a string, and from a writer that escapes slashes.
fn spellings(value: &str) -> [String; 4] {
    let escaped = |text: &str| {
        let quoted = Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let once = escaped(value);
    [value.to_owned(), escaped(&once), once.replace('/', r"\/"), once]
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
