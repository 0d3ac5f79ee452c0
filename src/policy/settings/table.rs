//! Every setting, with its default and what it takes.

use std::time::Duration;

use super::values::{color, host, link, list, name, number, on_or_off, optional, origin, span, switch, unit};
use super::{MAX_ACCESS_TOKEN_LIFETIME, MAX_REUSE_WINDOW, Registration, Setting};
use crate::locale::{Language, parse_zone};
use crate::policy::audience;
use crate::policy::limits::parse_amount;
use crate::policy::time::{DAY, HOUR, MINUTE};

const SECOND: Duration = Duration::from_secs(1);
const YEAR: Duration = Duration::from_secs(365 * DAY.as_secs());
const ON_OFF: &[&str] = &["on", "off"];

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "issuer",
        default: "",
        description: translatable!(
            "The service's public address. Empty means the listening address. Changing it ends all \
                      access tokens, and clients register again."
        ),
        choices: &[],
        apply: |settings, text| optional(&mut settings.issuer, text, audience::issuer),
    },
    Setting {
        name: "default_resource",
        default: "",
        description: translatable!(
            "The resource for clients that name none. Empty means the only resource, or the person's choice."
        ),
        choices: &[],
        apply: |settings, text| optional(&mut settings.default_resource, text, |name| Ok(name.to_lowercase())),
    },
    Setting {
        name: "access_token_lifetime",
        default: "15m",
        description: translatable!(
            "How long an access token lasts. A server that only verifies JWTs sees a revocation this late."
        ),
        choices: &[],
        apply: |settings, text| span(&mut settings.access_token_lifetime, text, SECOND..=MAX_ACCESS_TOKEN_LIFETIME),
    },
    Setting {
        name: "key_lifetime",
        default: "90d",
        description: translatable!("How long a key lasts when its maker names no expiry. At most key_max_lifetime."),
        choices: &[],
        apply: |settings, text| span(&mut settings.key_lifetime, text, MINUTE..=10 * YEAR),
    },
    Setting {
        name: "key_max_lifetime",
        default: "365d",
        description: translatable!("The longest that a new key may last."),
        choices: &[],
        apply: |settings, text| span(&mut settings.key_max_lifetime, text, MINUTE..=10 * YEAR),
    },
    Setting {
        name: "grant_idle_lifetime",
        default: "30d",
        description: translatable!(
            "A grant ends when it has not been refreshed for this long. At most grant_max_lifetime."
        ),
        choices: &[],
        apply: |settings, text| span(&mut settings.grant_idle_lifetime, text, MINUTE..=10 * YEAR),
    },
    Setting {
        name: "grant_max_lifetime",
        default: "365d",
        description: translatable!("A grant ends this long after consent, however much it is used."),
        choices: &[],
        apply: |settings, text| span(&mut settings.grant_max_lifetime, text, MINUTE..=10 * YEAR),
    },
    Setting {
        name: "refresh_reuse_window",
        default: "2m",
        description: translatable!(
            "How long a replaced refresh token still yields the newest one. Later use revokes the grant. \
                      0 is strict."
        ),
        choices: &[],
        apply: |settings, text| span(&mut settings.refresh_reuse_window, text, Duration::ZERO..=MAX_REUSE_WINDOW),
    },
    Setting {
        name: "signing_key_lifetime",
        default: "90d",
        description: translatable!("How long a signing key signs before the next one is published."),
        choices: &[],
        apply: |settings, text| span(&mut settings.signing_key_lifetime, text, DAY..=10 * YEAR),
    },
    Setting {
        name: "registration",
        default: "open",
        description: translatable!(
            "Which clients may introduce themselves: any, those that redirect to registration_hosts, or none."
        ),
        choices: &["open", "listed", "off"],
        apply: |settings, text| {
            let word = text.to_ascii_lowercase();
            settings.registration = match word.as_str() {
                "open" => Registration::Open,
                "listed" => Registration::Listed,
                "off" => Registration::Off,
                _ => return Err(t!("use open, listed or off")),
            };
            Ok(word)
        },
    },
    Setting {
        name: "registration_hosts",
        default: "",
        description: translatable!(
            "The redirect hosts that are allowed when registration is listed, such as claude.ai, localhost \
                      or, for an app's scheme, cursor: with its colon."
        ),
        choices: &[],
        apply: |settings, text| list(&mut settings.registration_hosts, text, host),
    },
    Setting {
        name: "registration_rate",
        default: "300",
        description: translatable!(
            "Registrations a minute from one address, and a quarter of the signed assertions that such \
                      clients may send. Hosted clients share a few addresses."
        ),
        choices: &[],
        apply: |settings, text| number(&mut settings.registration_rate, text, 1..=100_000),
    },
    Setting {
        name: "http_redirect_origins",
        default: "",
        description: translatable!(
            "Origins besides loopback to which clients may redirect over plain http, such as \
                      http://flows.home.arpa:5678."
        ),
        choices: &[],
        apply: |settings, text| list(&mut settings.http_redirect_origins, text, origin),
    },
    Setting {
        name: "client_documents",
        default: "on",
        description: translatable!(
            "Advertise and fetch client metadata documents. When off, such clients register instead."
        ),
        choices: ON_OFF,
        apply: |settings, text| switch(&mut settings.client_documents, text),
    },
    Setting {
        name: "advertise_iss",
        default: "on",
        description: translatable!(
            "Promise iss in authorization responses. It is sent either way; off helps clients that lose it."
        ),
        choices: ON_OFF,
        apply: |settings, text| switch(&mut settings.advertise_iss, text),
    },
    Setting {
        name: "passwords",
        default: "on",
        description: translatable!("People may sign in with a password. When off, only providers let them in."),
        choices: ON_OFF,
        apply: |settings, text| switch(&mut settings.passwords, text),
    },
    Setting {
        name: "require_totp",
        default: "off",
        description: translatable!(
            "Everyone must set up a passkey or an authenticator app before doing anything else."
        ),
        choices: ON_OFF,
        apply: |settings, text| switch(&mut settings.require_totp, text),
    },
    Setting {
        name: "passkey_above",
        default: "off",
        description: translatable!(
            "Approving a call that costs more than this needs a passkey. With 0, every paid call does. What is approved in advance does not reach above it."
        ),
        choices: &[],
        apply: |settings, text| match (parse_amount(text, settings.price_unit.as_ref()), on_or_off(text)) {
            (Ok(amount), _) => Ok(settings.passkey_above.insert(amount.unsigned_abs()).to_string()),
            (_, Ok(false)) => Ok("off".into()),
            _ => Err(t!("{text:?} is neither a whole number nor off", text)),
        },
    },
    Setting {
        name: "pause_after",
        default: "30d",
        description: translatable!(
            "A person's keys and grants pause when they have not signed in, and no provider has vouched for \
                      them, for this long. Signing in resumes them. off never pauses them."
        ),
        choices: &[],
        apply: |settings, text| match on_or_off(text) {
            Ok(false) => Ok("off".into()),
            _ => span(settings.pause_after.insert(DAY), text, DAY..=10 * YEAR)
                .map_err(|fault| t!("{fault}, or off", fault)),
        },
    },
    Setting {
        name: "gateway_origins",
        default: "",
        description: translatable!(
            "Web pages that may call the gateway from a browser, besides those on loopback and the issuer."
        ),
        choices: &[],
        apply: |settings, text| list(&mut settings.gateway_origins, text, origin),
    },
    Setting {
        name: "upstream_timeout",
        default: "2m",
        description: translatable!(
            "How long the gateway waits for an upstream to answer a request that is no call of a tool, such \
                      as a list. A call may take any time."
        ),
        choices: &[],
        apply: |settings, text| span(&mut settings.upstream_timeout, text, SECOND..=HOUR),
    },
    Setting {
        name: "process_idle_timeout",
        default: "10m",
        description: translatable!(
            "How long a user's process, or their stream to an HTTP+SSE server, is kept with nothing to do."
        ),
        choices: &[],
        apply: |settings, text| span(&mut settings.process_idle_timeout, text, SECOND..=YEAR),
    },
    Setting {
        name: "max_processes",
        default: "50",
        description: translatable!(
            "How many commands one node runs at once, for all users. The one that has been idle longest makes \
                      way for a new one."
        ),
        choices: &[],
        apply: |settings, text| number(&mut settings.max_processes, text, 1..=10_000),
    },
    Setting {
        name: "max_request_kib",
        default: "4096",
        description: translatable!("The largest check, catalog or gateway request, in KiB."),
        choices: &[],
        apply: |settings, text| number(&mut settings.max_request_kib, text, 64..=262_144),
    },
    Setting {
        name: "audit_retention",
        default: "365d",
        description: translatable!("How long audit records and usage counts are kept."),
        choices: &[],
        apply: |settings, text| span(&mut settings.audit_retention, text, DAY..=100 * YEAR),
    },
    Setting {
        name: "call_retention",
        default: "90d",
        description: translatable!("How long records of calls are kept, unless audit_retention is shorter."),
        choices: &[],
        apply: |settings, text| span(&mut settings.call_retention, text, HOUR..=100 * YEAR),
    },
    Setting {
        name: "argument_retention",
        default: "30d",
        description: translatable!(
            "How long the arguments of calls are kept where a resource records them, unless the calls go sooner."
        ),
        choices: &[],
        apply: |settings, text| span(&mut settings.argument_retention, text, HOUR..=100 * YEAR),
    },
    Setting {
        name: "record_reads",
        default: "on",
        description: translatable!(
            "Reads that are allowed go into the record of calls. When off, they are only counted by the hour."
        ),
        choices: ON_OFF,
        apply: |settings, text| switch(&mut settings.record_reads, text),
    },
    Setting {
        name: "display_name",
        default: "valetkey",
        description: translatable!("What pages and mail call this service, such as your company's name."),
        choices: &[],
        apply: |settings, text| {
            settings.name = name(text)?;
            Ok(settings.name.clone())
        },
    },
    Setting {
        name: "accent_color",
        default: "",
        description: translatable!(
            "The colour of links and buttons, such as #0a66c2. Pages darken or lighten it as far as reading needs."
        ),
        choices: &[],
        apply: |settings, text| optional(&mut settings.accent, text, color),
    },
    Setting {
        name: "imprint_url",
        default: "",
        description: translatable!("Your imprint or legal notice, which every page and mail links to."),
        choices: &[],
        apply: |settings, text| optional(&mut settings.imprint_url, text, link),
    },
    Setting {
        name: "privacy_url",
        default: "",
        description: translatable!("Your privacy notice, which every page and mail links to."),
        choices: &[],
        apply: |settings, text| optional(&mut settings.privacy_url, text, link),
    },
    Setting {
        name: "help_url",
        default: "",
        description: translatable!("Where your people get help: a page or an e-mail address."),
        choices: &[],
        apply: |settings, text| optional(&mut settings.help_url, text, link),
    },
    Setting {
        name: "price_unit",
        default: "",
        description: translatable!(
            "What prices and budgets are counted in, such as EUR, or credit/credits with a singular."
        ),
        choices: &[],
        apply: |settings, text| optional(&mut settings.price_unit, text, unit),
    },
    Setting {
        name: "language",
        default: "en",
        description: translatable!(
            "The language for whoever has chosen none and whose browser names none of ours, as in an invitation."
        ),
        choices: &[],
        apply: |settings, text| {
            settings.locale.language = Language::parse(text)?;
            Ok(settings.locale.language.tag.into())
        },
    },
    Setting {
        name: "time_zone",
        default: "UTC",
        description: translatable!(
            "The time zone for whoever has chosen none and whose browser has named none, such as Europe/Berlin."
        ),
        choices: &[],
        apply: |settings, text| {
            settings.locale.zone = parse_zone(text)?;
            Ok(settings.locale.zone_name().into())
        },
    },
];
