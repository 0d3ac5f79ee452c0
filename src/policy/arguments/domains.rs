//! Where an e-mail address or a URL leads. Only forms that all parsers read alike can hold.

use url::Host;

use super::Outcome;
use crate::message::Message;

/// The one spelling of a rule's domain. `*.example.com` stands for every host below that.
pub fn domain_name(text: &str) -> Result<String, Message> {
    let text = text.trim().trim_start_matches('@').trim_end_matches('.');
    let (wildcard, name) = text.strip_prefix("*.").map_or(("", text), |name| ("*.", name));
    match Host::parse(name) {
        Ok(Host::Domain(name)) if is_host(&name) => Ok(format!("{wildcard}{name}")),
        Ok(Host::Ipv4(address)) if wildcard.is_empty() => Ok(address.to_string()),
        _ => Err(t!(
            "{text:?} is no domain: write it as example.com, or as *.example.com for the hosts below that",
            text = crate::policy::text::excerpt(text, 80)
        )),
    }
}

pub fn judge(text: &str, domains: &[String]) -> Outcome {
    let of_host = |host: Option<&str>| match host.filter(|host| is_host(host)) {
        Some(host) => Outcome::of(domains.iter().any(|domain| is_at(host, domain)), || is_numeric(host)),
        None => Outcome::Unclear,
    };
    if text.contains("://") {
        return of_host(host_of_url(text));
    }
    let addresses = text.split(',').map(|address| of_host(host_of_address(address.trim_matches(' '))));
    Outcome::of_each(addresses).unwrap_or(Outcome::Unclear)
}

/// With an `@`, some parsers find another host, and a mail server finds an address. `/@name` can be neither.
fn host_of_url(url: &str) -> Option<&str> {
    let (scheme, rest) = url.split_once("://")?;
    let is_unsafe = |c: char| c.is_whitespace() || crate::policy::text::is_invisible(c) || "\\＠".contains(c);
    let is_handle = |(at, _): (usize, &str)| {
        let name = rest[at + 1..].split('/').next().unwrap_or_default();
        rest[..at].ends_with('/') && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_list = rest.split_once([',', ';', '|']).is_some_and(|(_, more)| more.contains("://"));
    let is_web = ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web));
    let is_plain = is_web && !is_list && !rest.contains(is_unsafe) && rest.match_indices('@').all(is_handle);
    let authority = rest.split(['/', '?', '#']).next().filter(|_| is_plain)?;
    let (host, port) = authority.split_once(':').unwrap_or((authority, "0"));
    (port.bytes().all(|byte| byte.is_ascii_digit()) && port.parse::<u16>().is_ok()).then_some(host)
}

/// `%` and `!` route mail onwards, quotes hide an `@`, and a `/` would make it a URL of another host.
fn host_of_address(address: &str) -> Option<&str> {
    let is_name = |name: &str| name.chars().all(|c| c.is_alphabetic() || " -'".contains(c));
    let named = address.strip_suffix('>').and_then(|rest| rest.split_once('<')).filter(|(name, _)| is_name(name));
    let (local, host) = named.map_or(address, |(_, address)| address).split_once('@')?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._+-'".contains(c);
    (local.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_') && local.chars().all(is_plain)).then_some(host)
}

fn is_host(host: &str) -> bool {
    let is_label = |label: &str| !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    host.len() <= 253 && host.split('.').all(is_label)
}

/// An IP address has many spellings, such as `0x7f.1`.
fn is_numeric(host: &str) -> bool {
    host.rsplit('.').next().is_some_and(|last| last.starts_with(|c: char| c.is_ascii_digit()))
}

/// `host` is ASCII.
fn is_at(host: &str, domain: &str) -> bool {
    match domain.strip_prefix('*') {
        Some(suffix) => host.len() > suffix.len() && host[host.len() - suffix.len()..].eq_ignore_ascii_case(suffix),
        None => host.eq_ignore_ascii_case(domain),
    }
}
