//! The policy that lives in the database, so that every node and command agrees on it.

mod color;
mod table;
mod values;

use std::time::Duration;

pub use self::color::{Color, Shades};
pub use self::table::SETTINGS;
pub use self::values::on_or_off;
use super::limits::{PriceUnit, with_unit};
use super::time::{DAY, HOUR, parse_span};
use crate::locale::Locale;
use crate::message::{Integer, Message};

/// The row beside the settings that has the logo's digest, if there is a logo.
pub const LOGO: &str = "logo";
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
    pub price_unit: Option<PriceUnit>,
    /// For whoever has not said how they read.
    pub locale: Locale,
    pub name: String,
    pub logo: Option<String>,
    pub accent: Option<Color>,
    pub imprint_url: Option<String>,
    pub privacy_url: Option<String>,
    pub help_url: Option<String>,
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
    apply: fn(&mut Settings, &str) -> Result<String, Message>,
}

/// Of each pair, the first cannot be longer than the second, which would cut it short.
const BOUNDED: [(&str, &str); 4] = [
    ("key_lifetime", "key_max_lifetime"),
    ("grant_idle_lifetime", "grant_max_lifetime"),
    ("access_token_lifetime", "grant_idle_lifetime"),
    ("access_token_lifetime", "grant_max_lifetime"),
];

/// Refuses a change after which two settings contradict each other. A pair that it leaves alone is not looked at,
/// since 0.1.0 stored such pairs. On failure, the changed setting and what is wrong.
pub fn check_agreement(before: &[(String, String)], after: &[(String, String)]) -> Result<(), (&'static str, Message)> {
    let value = |name: &str| Setting::named(name).map_or("", |setting| setting.value_in(after));
    let is_changed = |name: &&str| Setting::named(name).is_ok_and(|setting| setting.value_in(before) != value(name));
    for (shorter, longer) in BOUNDED {
        let (short, long) = (value(shorter), value(longer));
        if let Some(name) = [shorter, longer].into_iter().find(is_changed)
            && parse_span(short) > parse_span(long)
        {
            let cause = t!("{shorter} ({short}) would be longer than {longer} ({long})", shorter, short, longer, long);
            let fault = match name == shorter {
                true => t!("{cause}; raise {longer} first", cause, longer),
                false => t!("{cause}; lower {shorter} first", cause, shorter),
            };
            return Err((name, fault_of(name, fault)));
        }
    }
    Ok(())
}

/// It needs none of the other settings to be readable.
pub fn price_unit_in(stored: &[(String, String)]) -> Option<PriceUnit> {
    stored.iter().find(|(name, _)| name == "price_unit").map(|(_, forms)| PriceUnit::new(forms))
}

fn fault_of(name: &str, fault: Message) -> Message {
    t!("setting {name}: {fault}", name, fault)
}

impl Setting {
    pub fn named(name: &str) -> Result<&'static Self, Message> {
        let wanted = name.trim().to_ascii_lowercase().replace('-', "_");
        let found = SETTINGS.iter().find(|setting| setting.name == wanted);
        found.ok_or_else(|| t!("there is no setting {name:?}; `valetkey settings` lists them", name = name.trim()))
    }

    /// A value's normal spelling, or what is wrong with it.
    pub fn normalise(&self, text: &str) -> Result<String, Message> {
        self.normalise_in(None, text)
    }

    /// As [`Self::normalise`], where an amount may have its unit.
    pub fn normalise_in(&self, unit: Option<&PriceUnit>, text: &str) -> Result<String, Message> {
        self.store(&mut Settings { price_unit: unit.cloned(), ..Settings::default() }, text)
    }

    fn store(&self, settings: &mut Settings, text: &str) -> Result<String, Message> {
        (self.apply)(settings, text.trim()).map_err(|fault| self.fault(fault))
    }

    /// What is wrong with a value, with the setting's name in front.
    pub fn fault(&self, fault: Message) -> Message {
        fault_of(self.name, fault)
    }

    pub fn value_in<'a>(&self, stored: &'a [(String, String)]) -> &'a str {
        stored.iter().find(|(name, _)| name == self.name).map_or(self.default, |(_, value)| value)
    }
}

impl Settings {
    pub fn from_stored(stored: &[(String, String)]) -> Result<Self, Message> {
        let mut settings = Self::default();
        for setting in SETTINGS {
            setting.store(&mut settings, setting.value_in(stored))?;
        }
        settings.logo = stored.iter().find(|(name, _)| name == LOGO).map(|(_, digest)| digest.clone());
        Ok(settings)
    }

    /// A price, a budget or a balance, with the operator's unit.
    pub fn amount(&self, amount: impl Integer) -> Message {
        with_unit(amount, self.price_unit.as_ref())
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
