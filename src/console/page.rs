//! What the layout needs on every page, and how pages write times and messages.

use std::sync::Arc;
use std::time::Duration;

use super::phrase::Phrase;
use crate::locale::Locale;
use crate::message::Integer;
use crate::policy::decision::Pause;
use crate::policy::time::{DAY, HOUR, MINUTE, Time};
use crate::service::model::{Config, Role, User};

#[derive(Clone)]
pub struct Page {
    pub user: Option<User>,
    /// For the forms of a signed-in person.
    pub csrf: String,
    /// For the forms that need no session.
    pub stranger_csrf: String,
    /// The ticket of a form that must take effect only once.
    pub once: String,
    /// The request's path and query, without any secret that was pasted there.
    pub here: String,
    /// Such a page may show a secret, and cannot be opened again by its address.
    pub answers_form: bool,
    pub notice: Option<String>,
    /// How many notices the person has not read.
    pub unread: i64,
    pub now: Time,
    pub locale: Locale,
    /// Where the script leaves the browser's time zone.
    pub zone_cookie: String,
    pub config: Arc<Config>,
}

impl Page {
    pub fn is_admin(&self) -> bool {
        self.user.as_ref().is_some_and(|user| user.role == Role::Admin)
    }

    /// Only a short `pause_after` falls within a session.
    pub fn own_pause(&self) -> Option<Phrase<'_>> {
        let time = self.user.as_ref()?.pauses_at.filter(|time| *time < self.now + DAY / 2)?;
        Some(match time > self.now {
            true => self.t("Your keys and applications pause {when}.").with("when", time),
            false => self.t("Your keys and applications are paused."),
        })
    }

    pub fn pause_of(&self, user: &User) -> Option<Pause> {
        user.pause(self.now)
    }

    pub fn path(&self) -> &str {
        self.here.split('?').next().unwrap_or_default()
    }

    /// Whether a link in the navigation leads to the section that this page is in.
    pub fn is_in(&self, section: &str) -> bool {
        let path = match self.path() {
            "/admin/new-resource" => "/admin/resources",
            path if ["/admin/new-webhook", "/admin/webhooks/", "/admin/mail"].iter().any(|it| path.starts_with(it)) => {
                "/admin/notifications"
            }
            path => path,
        };
        let rest = path.strip_prefix(section);
        rest.is_some_and(|rest| rest.is_empty() || (rest.starts_with('/') && section != "/admin"))
    }

    /// "3 hours ago" or "in 90 days".
    pub fn when(&self, millis: i64) -> String {
        let time = Time::from_millis(millis);
        let span = time.since(self.now).max(self.now.since(time));
        let count = |unit: Duration| (span + unit / 2).as_secs() / unit.as_secs();
        self.locale.say(&match time > self.now {
            true if span >= 2 * DAY => plural!(count(DAY), "in {n} day", "in {n} days"),
            true if span >= HOUR => plural!(count(HOUR), "in {n} hour", "in {n} hours"),
            true if span >= MINUTE => plural!(count(MINUTE), "in {n} minute", "in {n} minutes"),
            true => t!("in under a minute"),
            false if span >= 2 * DAY => plural!(count(DAY), "{n} day ago", "{n} days ago"),
            false if span >= HOUR => plural!(count(HOUR), "{n} hour ago", "{n} hours ago"),
            false if span >= MINUTE => plural!(count(MINUTE), "{n} minute ago", "{n} minutes ago"),
            false => t!("just now"),
        })
    }

    pub fn clock(&self, millis: i64) -> String {
        self.locale.clock(millis)
    }

    pub fn moment(&self, millis: i64) -> String {
        self.locale.moment(millis)
    }

    pub fn number(&self, number: impl Integer) -> String {
        self.locale.number(number)
    }

    /// A price, a budget or a balance: "40 credits".
    pub fn amount(&self, amount: impl Integer) -> String {
        self.locale.say(&self.config.settings.amount(amount))
    }
}

/// The service's messages are written to follow "error: ". On a page they stand alone.
pub fn sentence(message: &str) -> String {
    let mut sentence = message.to_owned();
    let is_identifier = message.split(' ').next().is_some_and(|word| word.contains(['_', '.', '/']));
    if let Some(first) = message.chars().next().filter(|_| !is_identifier) {
        sentence.replace_range(..first.len_utf8(), &first.to_uppercase().to_string());
    }
    if !sentence.ends_with(['.', '?', '!']) {
        sentence.push('.');
    }
    sentence
}
