//! The `Bearer` or `DPoP` challenge among those of `WWW-Authenticate` (RFC 9110 §11.6.1).
//!
//! `http-auth` would drop it after a `Negotiate` token on the same line, or for a URL without quotes.

use std::collections::HashMap;

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;

pub struct Challenge(HashMap<String, String>);

impl Challenge {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        Self::of_scheme(headers, "Bearer")
    }

    /// For a client that may have used either scheme: the one that names an error, or else `Bearer`.
    pub fn of_either(headers: &HeaderMap) -> Option<Self> {
        let both = ["Bearer", "DPoP"].into_iter().filter_map(|scheme| Self::of_scheme(headers, scheme));
        both.min_by_key(|challenge| challenge.get("error").is_none())
    }

    pub fn of_scheme(headers: &HeaderMap, wanted: &str) -> Option<Self> {
        let lines = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|line| line.to_str().ok());
        let (mut found, mut is_in_wanted) = (None::<HashMap<_, _>>, false);
        for element in lines.flat_map(elements) {
            let (before, value) = element.split_once('=').unwrap_or((&element, ""));
            let mut words: Vec<&str> = before.split_whitespace().collect();
            let name = if element.contains('=') { words.pop() } else { None };
            if let Some(scheme) = words.first() {
                is_in_wanted = scheme.eq_ignore_ascii_case(wanted);
            }
            if is_in_wanted {
                let param = name.map(|name| (name.to_ascii_lowercase(), value.trim().to_owned()));
                found.get_or_insert_default().extend(param);
            }
        }
        found.map(Self)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}

/// What stands between the commas, without its quotes.
fn elements(line: &str) -> Vec<String> {
    let (mut elements, mut current, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => current.extend(chars.next()),
            ',' if !is_quoted => elements.push(std::mem::take(&mut current)),
            _ => current.push(c),
        }
    }
    elements.push(current);
    elements
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_parameters_of_bearer_count() {
        for (lines, scope) in [
            (&[r#"Bearer scope="read create", realm="a""#][..], Some(Some("read create"))),
            (&[r#"bearer realm="a, scope=\"no\"",SCOPE = read"#], Some(Some("read"))),
            (&[r#"Basic realm="a", scope="no", Bearer, DPoP scope="no""#], Some(None)),
            (&["Negotiate abc==", r#"Bearer scope="a=b""#], Some(Some("a=b"))),
            (&["Negotiate abc==, Bearer  scope=mcp:write"], Some(Some("mcp:write"))),
            (&[r#"Basic realm="Bearer""#], None),
            (&[], None),
        ] {
            let headers = lines.iter().map(|line| (WWW_AUTHENTICATE, line.parse().unwrap())).collect();
            assert_eq!(Challenge::of(&headers).as_ref().map(|found| found.get("scope")), scope, "{lines:?}");
        }
    }
}
