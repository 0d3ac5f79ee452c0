//! The policy that lives in the database, so that every node and command agrees on it.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::time::{DAY, HOUR, MINUTE, format_span, parse_span};
use super::{audience, redirect};
use crate::locale::Locale;
use crate::message::{self, Integer, Message};

const SECOND: Duration = Duration::from_secs(1);
const YEAR: Duration = Duration::from_secs(365 * DAY.as_secs());
pub const MAX_ACCESS_TOKEN_LIFETIME: Duration = DAY;
pub const MAX_REUSE_WINDOW: Duration = HOUR;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Registration {
    #[default]
    Open,
    Listed,
    Off,
}

#[derive(Clone, Default)]
pub struct Settings {
    pub issuer: Option<String>,
    pub default_resource: Option<String>,
    pub access_token_lifetime: Duration,
    pub key_lifetime: Duration,
    pub key_max_lifetime: Duration,
    pub grant_idle_lifetime: Duration,
    pub grant_max_lifetime: Duration,
    pub refresh_reuse_window: Duration,
    pub signing_key_lifetime: Duration,
    pub registration: Registration,
    pub registration_hosts: Vec<String>,
    pub registration_rate: u32,
    pub http_redirect_origins: Vec<String>,
    pub client_documents: bool,
    pub advertise_iss: bool,
    pub passwords: bool,
    pub require_totp: bool,
    /// `None` is never.
    pub pause_after: Option<Duration>,
    /// An approval of more than this needs a passkey. `None` is off.
    pub passkey_above: Option<u64>,
    pub price_unit: Option<String>,
    /// For whoever has not said how they read.
    pub locale: Locale,
    pub name: String,
    pub gateway_origins: Vec<String>,
    pub upstream_timeout: Duration,
    pub process_idle_timeout: Duration,
    pub max_processes: u32,
    pub max_request_kib: u32,
    pub audit_retention: Duration,
    pub call_retention: Duration,
    pub argument_retention: Duration,
    pub record_reads: bool,
}

pub struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    pub description: &'static str,
    /// The only values, if it is a choice.
    pub choices: &'static [&'static str],
    /// Stores a value and returns its normal spelling.
    apply: fn(&mut Settings, &str) -> Result<String, String>,
}

const ON_OFF: &[&str] = &["on", "off"];

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "issuer",
        default: "",
        description: "The service's public address. Empty means the listening address. Changing it ends all \
                      access tokens, and clients register again.",
        choices: &[],
        apply: |settings, text| optional(&mut settings.issuer, text, audience::issuer),
    },
    Setting {
        name: "name",
        default: "valetkey",
        description: "What pages and mail call this service.",
        choices: &[],
        apply: |settings, text| {
            settings.name = text.into();
            Ok(text.into())
        },
    },
    Setting {
        name: "default_resource",
        default: "",
        description: "The resource for clients that name none. Empty means the only resource, or the person's choice.",
        choices: &[],
        apply: |settings, text| optional(&mut settings.default_resource, text, |name| Ok(name.to_lowercase())),
    },
    Setting {
        name: "access_token_lifetime",
        default: "15m",
        description: "How long an access token lasts. A server that only verifies JWTs sees a revocation this late.",
        choices: &[],
        apply: |settings, text| span(&mut settings.access_token_lifetime, text, SECOND..=MAX_ACCESS_TOKEN_LIFETIME),
    },
    Setting {
        name: "key_lifetime",
        default: "90d",
        description: "How long a key lasts when its maker names no expiry. At most key_max_lifetime.",
        choices: &[],
        apply: |settings, text| span(&mut settings.key_lifetime, text, MINUTE..=10 * YEAR),
    },
    Setting {
        name: "key_max_lifetime",
        default: "365d",
        description: "The longest that a new key may last.",
        choices: &[],
        apply: |settings, text| span(&mut settings.key_max_lifetime, text, MINUTE..=10 * YEAR),
    },
    Setting {
        name: "grant_idle_lifetime",
        default: "30d",
        description: "A grant ends when it has not been refreshed for this long. At most grant_max_lifetime.",
        choices: &[],
        apply: |settings, text| span(&mut settings.grant_idle_lifetime, text, MINUTE..=10 * YEAR),
    },
    Setting {
        name: "grant_max_lifetime",
        default: "365d",
        description: "A grant ends this long after consent, however much it is used.",
        choices: &[],
        apply: |settings, text| span(&mut settings.grant_max_lifetime, text, MINUTE..=10 * YEAR),
    },
    Setting {
        name: "refresh_reuse_window",
        default: "2m",
        description: "How long a replaced refresh token still yields the newest one. Later use revokes the grant. \
                      0 is strict.",
        choices: &[],
        apply: |settings, text| span(&mut settings.refresh_reuse_window, text, Duration::ZERO..=MAX_REUSE_WINDOW),
    },
    Setting {
        name: "signing_key_lifetime",
        default: "90d",
        description: "How long a signing key signs before the next one is published.",
        choices: &[],
        apply: |settings, text| span(&mut settings.signing_key_lifetime, text, DAY..=10 * YEAR),
    },
    Setting {
        name: "registration",
        default: "open",
        description: "Which clients may introduce themselves: any, those that redirect to registration_hosts, or none.",
        choices: &["open", "listed", "off"],
        apply: |settings, text| {
            let word = text.to_ascii_lowercase();
            settings.registration = match word.as_str() {
                "open" => Registration::Open,
                "listed" => Registration::Listed,
                "off" => Registration::Off,
                _ => return Err("use open, listed or off".into()),
            };
            Ok(word)
        },
    },
    Setting {
        name: "registration_hosts",
        default: "",
        description: "The redirect hosts that are allowed when registration is listed, such as claude.ai, localhost \
                      or, for an app's scheme, cursor: with its colon.",
        choices: &[],
        apply: |settings, text| list(&mut settings.registration_hosts, text, host),
    },
    Setting {
        name: "registration_rate",
        default: "300",
        description: "Registrations a minute from one address, and a quarter of the signed assertions that such \
                      clients may send. Hosted clients share a few addresses.",
        choices: &[],
        apply: |settings, text| number(&mut settings.registration_rate, text, 1..=100_000),
    },
    Setting {
        name: "http_redirect_origins",
        default: "",
        description: "Origins besides loopback to which clients may redirect over plain http, such as \
                      http://flows.home.arpa:5678.",
        choices: &[],
        apply: |settings, text| list(&mut settings.http_redirect_origins, text, origin),
    },
    Setting {
        name: "client_documents",
        default: "on",
        description: "Advertise and fetch client metadata documents. When off, such clients register instead.",
        choices: ON_OFF,
        apply: |settings, text| switch(&mut settings.client_documents, text),
    },
    Setting {
        name: "advertise_iss",
        default: "on",
        description: "Promise iss in authorization responses. It is sent either way; off helps clients that lose it.",
        choices: ON_OFF,
        apply: |settings, text| switch(&mut settings.advertise_iss, text),
    },
    Setting {
        name: "passwords",
        default: "on",
        description: "People may sign in with a password. When off, only providers let them in.",
        choices: ON_OFF,
        apply: |settings, text| switch(&mut settings.passwords, text),
    },
    Setting {
        name: "require_totp",
        default: "off",
        description: "Everyone must set up an authenticator app before doing anything else.",
        choices: ON_OFF,
        apply: |settings, text| switch(&mut settings.require_totp, text),
    },
    Setting {
        name: "passkey_above",
        default: "off",
        description: "Approving a call that costs more than this needs a passkey. With 0, every paid call does.",
        choices: &[],
        apply: |settings, text| match (text.parse(), on_or_off(text)) {
            (Ok(amount), _) => Ok(settings.passkey_above.insert(amount).to_string()),
            (_, Ok(false)) => Ok("off".into()),
            _ => Err(format!("{text:?} is neither a whole number nor off")),
        },
    },
    Setting {
        name: "pause_after",
        default: "30d",
        description: "A person's keys and grants pause when they have not signed in, and no provider has vouched for \
                      them, for this long. Signing in resumes them. off never pauses them.",
        choices: &[],
        apply: |settings, text| match on_or_off(text) {
            Ok(false) => Ok("off".into()),
            _ => span(settings.pause_after.insert(DAY), text, DAY..=10 * YEAR).map_err(|fault| fault + ", or off"),
        },
    },
    Setting {
        name: "gateway_origins",
        default: "",
        description: "Web pages that may call the gateway from a browser, besides those on loopback and the issuer.",
        choices: &[],
        apply: |settings, text| list(&mut settings.gateway_origins, text, origin),
    },
    Setting {
        name: "upstream_timeout",
        default: "2m",
        description: "How long the gateway waits for an upstream to answer a request that is no call of a tool, such \
                      as a list. A call may take any time.",
        choices: &[],
        apply: |settings, text| span(&mut settings.upstream_timeout, text, SECOND..=HOUR),
    },
    Setting {
        name: "process_idle_timeout",
        default: "10m",
        description: "How long a user's process, or their stream to an HTTP+SSE server, is kept with nothing to do.",
        choices: &[],
        apply: |settings, text| span(&mut settings.process_idle_timeout, text, SECOND..=YEAR),
    },
    Setting {
        name: "max_processes",
        default: "50",
        description: "How many commands one node runs at once, for all users. The one that has been idle longest makes \
                      way for a new one.",
        choices: &[],
        apply: |settings, text| number(&mut settings.max_processes, text, 1..=10_000),
    },
    Setting {
        name: "max_request_kib",
        default: "4096",
        description: "The largest check, catalog or gateway request, in KiB.",
        choices: &[],
        apply: |settings, text| number(&mut settings.max_request_kib, text, 64..=262_144),
    },
    Setting {
        name: "audit_retention",
        default: "365d",
        description: "How long audit records and usage counts are kept.",
        choices: &[],
        apply: |settings, text| span(&mut settings.audit_retention, text, DAY..=100 * YEAR),
    },
    Setting {
        name: "call_retention",
        default: "90d",
        description: "How long records of calls are kept, unless audit_retention is shorter.",
        choices: &[],
        apply: |settings, text| span(&mut settings.call_retention, text, HOUR..=100 * YEAR),
    },
    Setting {
        name: "argument_retention",
        default: "30d",
        description: "How long the arguments of calls are kept where a resource records them, unless the calls go sooner.",
        choices: &[],
        apply: |settings, text| span(&mut settings.argument_retention, text, HOUR..=100 * YEAR),
    },
    Setting {
        name: "record_reads",
        default: "on",
        description: "Reads that are allowed go into the record of calls. When off, they are only counted by the hour.",
        choices: ON_OFF,
        apply: |settings, text| switch(&mut settings.record_reads, text),
    },
];

/// Of each pair, the first cannot be longer than the second, which would cut it short.
const BOUNDED: [(&str, &str); 4] = [
    ("key_lifetime", "key_max_lifetime"),
    ("grant_idle_lifetime", "grant_max_lifetime"),
    ("access_token_lifetime", "grant_idle_lifetime"),
    ("access_token_lifetime", "grant_max_lifetime"),
];

/// Refuses a change after which two settings contradict each other. A pair that it leaves alone is not looked at,
/// since 0.1.0 stored such pairs. On failure, the changed setting and what is wrong.
pub fn check_agreement(before: &[(String, String)], after: &[(String, String)]) -> Result<(), (&'static str, String)> {
    let value = |name: &str| Setting::named(name).map_or("", |setting| setting.value_in(after));
    let is_changed = |name: &&str| Setting::named(name).is_ok_and(|setting| setting.value_in(before) != value(name));
    for (shorter, longer) in BOUNDED {
        let (short, long) = (value(shorter), value(longer));
        if let Some(name) = [shorter, longer].into_iter().find(is_changed)
            && parse_span(short) > parse_span(long)
        {
            let remedy = if name == shorter { format!("raise {longer}") } else { format!("lower {shorter}") };
            let cause = format!("{shorter} ({short}) would be longer than {longer} ({long})");
            return Err((name, format!("setting {name}: {cause}; {remedy} first")));
        }
    }
    Ok(())
}

impl Setting {
    pub fn named(name: &str) -> Result<&'static Self, String> {
        let wanted = name.trim().to_ascii_lowercase().replace('-', "_");
        let found = SETTINGS.iter().find(|setting| setting.name == wanted);
        found.ok_or_else(|| format!("there is no setting {:?}; `valetkey settings` lists them", name.trim()))
    }

    /// A value's normal spelling, or what is wrong with it.
    pub fn normalise(&self, text: &str) -> Result<String, String> {
        self.store(&mut Settings::default(), text)
    }

    fn store(&self, settings: &mut Settings, text: &str) -> Result<String, String> {
        (self.apply)(settings, text.trim()).map_err(|fault| format!("setting {}: {fault}", self.name))
    }

    pub fn value_in<'a>(&self, stored: &'a [(String, String)]) -> &'a str {
        stored.iter().find(|(name, _)| name == self.name).map_or(self.default, |(_, value)| value)
    }
}

impl Settings {
    pub fn from_stored(stored: &[(String, String)]) -> Result<Self, String> {
        let mut settings = Self::default();
        for setting in SETTINGS {
            setting.store(&mut settings, setting.value_in(stored))?;
        }
        Ok(settings)
    }

    /// A price, a budget or a balance, with the operator's unit.
    pub fn amount(&self, amount: impl Integer) -> Message {
        let unit = self.price_unit.iter().map(Message::from);
        Message::join([Message::with("{n}", vec![("n", message::number(&amount))])].into_iter().chain(unit), " ")
    }

    pub fn limits_hosts(&self) -> bool {
        self.registration == Registration::Listed
    }

    pub fn fetches_documents(&self) -> bool {
        self.client_documents && self.registration != Registration::Off
    }

    /// The audit log is what says who a deleted user was, so no call outlasts it.
    pub fn keeps_calls_for(&self) -> Duration {
        self.call_retention.min(self.audit_retention)
    }

    pub fn keeps_arguments_for(&self) -> Duration {
        self.argument_retention.min(self.keeps_calls_for())
    }

    pub fn max_request_bytes(&self) -> usize {
        self.max_request_kib as usize * 1024
    }
}

type Normalise = fn(&str) -> Result<String, String>;

fn optional(field: &mut Option<String>, text: &str, normalise: Normalise) -> Result<String, String> {
    *field = Some(text).filter(|text| !text.is_empty()).map(normalise).transpose()?;
    Ok(field.clone().unwrap_or_default())
}

fn list(field: &mut Vec<String>, text: &str, normalise: Normalise) -> Result<String, String> {
    let items = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty());
    *field = items.map(normalise).collect::<Result<_, _>>()?;
    Ok(field.join(", "))
}

fn span(field: &mut Duration, text: &str, range: RangeInclusive<Duration>) -> Result<String, String> {
    *field = parse_span(text).filter(|span| range.contains(span)).ok_or_else(|| {
        format!("{text:?} is not a span from {} to {}", format_span(*range.start()), format_span(*range.end()))
    })?;
    Ok(format_span(*field))
}

fn number(field: &mut u32, text: &str, range: RangeInclusive<u32>) -> Result<String, String> {
    let parsed = text.parse().ok().filter(|number| range.contains(number));
    *field =
        parsed.ok_or_else(|| format!("{text:?} is not a whole number from {} to {}", range.start(), range.end()))?;
    Ok(field.to_string())
}

pub fn on_or_off(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" => Ok(true),
        "off" | "false" | "no" => Ok(false),
        _ => Err(format!("{text:?} is neither on nor off")),
    }
}

fn switch(field: &mut bool, text: &str) -> Result<String, String> {
    *field = on_or_off(text)?;
    Ok(if *field { "on" } else { "off" }.into())
}

fn origin(text: &str) -> Result<String, String> {
    url::Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.path() == "/")
        .map(|url| url.origin().ascii_serialization())
        .ok_or_else(|| format!("{text:?} is not an origin such as http://host:port"))
}

fn host(text: &str) -> Result<String, String> {
    let as_uri = match text {
        _ if text.contains("://") => text.to_owned(),
        _ if text.ends_with(':') => format!("{text}//app"),
        _ => format!("https://{text}"),
    };
    redirect::host(&as_uri).filter(|host| !host.contains('*')).ok_or_else(|| format!("{text:?} is not a host name"))
}
