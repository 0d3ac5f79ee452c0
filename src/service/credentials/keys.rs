//! Making API keys. Both functions take an [`InPerson`]: no key or token can make a key.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::choice::Choice;
use super::{Credentials, revoke_in};
use crate::crypto::new_id;
use crate::crypto::secret::{Secret, SecretKind};
use crate::error::{Error, Result, at};
use crate::policy::decision::Pause;
use crate::policy::scope::{Level, Scope};
use crate::policy::settings::Settings;
use crate::policy::text;
use crate::policy::time::{Time, format_span, parse_expiry_in};
use crate::service::change::Change;
use crate::service::model::{
    Credential, CredentialFilter, CredentialKind, CredentialState, Event, InPerson, Listed, Status, why,
};
use crate::service::resources::check_overlap;
use crate::service::users::allowance;
use crate::store::changes::Subject;
use crate::store::{Conn, credentials, users};

const MAX_NAME: usize = 100;

pub struct NewKey<'a> {
    pub user: &'a str,
    pub resource: &'a str,
    pub name: Option<&'a str>,
    /// A span, a date or RFC 3339. `None` is the setting `key_lifetime`.
    pub expires: Option<&'a str>,
    pub choice: Choice,
}

impl Credentials {
    /// Returns the key, which is not stored and cannot be shown again.
    pub async fn create_key(&self, actor: &InPerson, new: NewKey<'_>) -> Result<(Listed, Secret)> {
        self.make_key(actor, new, None).await
    }

    /// The same, with the expiry read in the person's time zone.
    pub async fn create_key_in(&self, actor: &InPerson, new: NewKey<'_>, zone: &TimeZone) -> Result<(Listed, Secret)> {
        self.make_key(actor, new, Some(zone)).await
    }

    async fn make_key(&self, actor: &InPerson, new: NewKey<'_>, zone: Option<&TimeZone>) -> Result<(Listed, Secret)> {
        let user = self.users.by_name(actor, new.user).await?;
        if !actor.speaks_for(&user) {
            return Err(Error::Forbidden(t!("people make their own keys; an admin makes them for service accounts")));
        }
        let view = self.cache.view().await?;
        let resource = &self.resources.visible(actor, new.resource).await?;
        let owner = view.owner(&user.id).await?.ok_or_else(owner_gone)?;
        let terms = new.choice.terms(&owner, resource)?;
        require_fresh_to_create(actor, &terms.scope)?;
        let name = match new.name.filter(|name| !name.trim().is_empty()) {
            Some(name) => text::label(name, t!("a key's name"), MAX_NAME).map_err(at("name"))?,
            None => format!("{} key", resource.name),
        };

        let mut change = self.db.change().await?;
        users::lock_enabled(&mut change.tx, &user.id).await?.ok_or_else(owner_gone)?;
        if let Some(pause) = user.pause(change.now) {
            let name = &user.name;
            return Err(Error::Forbidden(match pause {
                Pause::NoSignIn => t!(
                    "the keys of {name} are paused, because {name} has not signed in for too long. Signing in again \
                     resumes them, and so does `valetkey user enable`",
                    name
                ),
                Pause::Refused => t!(
                    "the keys of {name} are paused, because {name} is no longer vouched for by their sign-in provider. \
                     Signing in again resumes them, and so does `valetkey user enable`",
                    name
                ),
            }));
        }
        allowance::require_room(&mut change, &user.id).await?;
        let mut key =
            Credential::new(new_id("key", change.now)?, CredentialKind::Key, &name, &user.id, terms, change.now);
        key.expires_at = Some(expiry(new.expires, &view.settings, change.now, zone)?);
        let secret = insert_key(&mut change, &mut key).await?;
        change.record(actor, key_event("key.created", &key))?;
        change.commit().await?;
        let status_if_live = if resource.paused { Status::ResourcePaused } else { Status::Active };
        let (user_name, resource_name) = (user.name, resource.name.clone());
        Ok((Listed { credential: key, user_name, resource_name, status_if_live, last_used_at: None }, secret))
    }

    /// Makes a successor with the same terms, lifetime and spending. The old key works for `overlap`.
    pub async fn rotate_key(&self, actor: &InPerson, id: &str, overlap: Duration) -> Result<(Listed, Secret)> {
        check_overlap(overlap)?;
        let listed = self.get(actor, id).await?;
        let user = self.users.get(actor, &listed.credential.user_id).await?;
        if listed.credential.kind != CredentialKind::Key || !actor.speaks_for(&user) {
            return Err(Error::Forbidden(t!("only a key can be rotated, and only by its owner")));
        }
        let max_lifetime = self.cache.config().await?.settings.key_max_lifetime;

        let mut change = self.db.change().await?;
        let now = change.now;
        users::lock_enabled(&mut change.tx, &user.id).await?.ok_or_else(owner_gone)?;
        allowance::require_daily_room(&mut change, &user.id).await?;
        let old = credentials::lock(&mut change.tx, &listed.credential.id).await?;
        let old = old.filter(|old| old.state(now) == CredentialState::Active);
        let old = old.ok_or_else(|| Error::Forbidden(t!("this key has ended; make a new one instead")))?;
        require_fresh_to_create(actor, &old.scope)?;
        if old.held {
            return Err(Error::Forbidden(t!("this key is on hold after a restore; make a new one instead")));
        }
        let old_expiry = old.expires_at.unwrap_or(now);
        if credentials::has_successor(&mut change.tx, &old).await? {
            return Err(Error::Forbidden(t!("this key has been rotated already; rotate its successor")));
        }
        let lifetime = lifetime_of(&mut change.tx, &old).await?.min(max_lifetime);
        if overlap.is_zero() {
            // An expiry of now would not have come yet on a node whose clock is behind.
            let only_old = CredentialFilter { ids: Some(vec![old.id.clone()]), ..CredentialFilter::default() };
            revoke_in(&mut change, actor, &only_old, Some(why::ROTATED)).await?;
        } else {
            credentials::set_expiry(&mut change.tx, &old.id, old_expiry.min(now + overlap)).await?;
        }
        let mut key =
            Credential { id: new_id("key", now)?, created_at: now, expires_at: Some(now + lifetime), ..old.clone() };
        let secret = insert_key(&mut change, &mut key).await?;
        let rotated = Event::new("key.rotated").credential(&old).with("successor", &key.id);
        change.record(actor, rotated.with("overlap", format_span(overlap)))?;
        change.record(actor, key_event("key.created", &key).with("replaces", &old.id))?;
        change.evict(Subject::Credential(old.id));
        change.commit().await?;
        Ok((Listed { credential: key, ..listed }, secret))
    }

    /// How long the successor of a key would last.
    pub async fn successors_lifetime(&self, key: &Credential) -> Result<Duration> {
        let max_lifetime = self.cache.config().await?.settings.key_max_lifetime;
        Ok(lifetime_of(&mut self.db.reader(), key).await?.min(max_lifetime))
    }
}

/// Such a key is lasting power, which a browser that was left signed in must not give.
pub(super) fn require_fresh_to_create(actor: &InPerson, scope: &Scope) -> Result<()> {
    if scope.level == Level::Create { actor.require_fresh() } else { Ok(()) }
}

/// A rotation cuts the old key's expiry short, so only the newest of a lineage still tells, revoked or not.
async fn lifetime_of(conn: &mut Conn, key: &Credential) -> Result<Duration> {
    let newest = credentials::newest_in_lineage(conn, &key.lineage).await?;
    Ok(newest.expires_at.map_or(Duration::ZERO, |expiry| expiry.since(newest.created_at)))
}

async fn insert_key(change: &mut Change, key: &mut Credential) -> Result<Secret> {
    let secret = Secret::generate(SecretKind::Key)?;
    key.hint = Some(secret.hint().to_owned());
    credentials::insert(&mut change.tx, key, Some(secret.fingerprint())).await?;
    Ok(secret)
}

/// When a new key would end.
pub fn expiry(text: Option<&str>, settings: &Settings, now: Time, zone: Option<&TimeZone>) -> Result<Time> {
    let Some(text) = text else {
        return Ok(now + settings.key_lifetime.min(settings.key_max_lifetime));
    };
    let expiry = parse_expiry_in(text, now, zone).map_err(at("expires"))?;
    if expiry.at <= now {
        return Err(Error::invalid("expires", t!("the expiry {at} is not in the future", at = expiry.at)));
    }
    expiry.within(now + settings.key_max_lifetime).ok_or_else(|| {
        let limit = format_span(settings.key_max_lifetime);
        Error::invalid("expires", t!("a key lasts at most {limit} (the setting key_max_lifetime)", limit))
    })
}

fn key_event(name: &'static str, key: &Credential) -> Event {
    Event::new(name)
        .credential(key)
        .with("name", &key.name)
        .with("scope", &key.scope)
        .with("toolsets", key.toolsets.names())
        .with("limits", Some(&key.limits).filter(|limits| limits.any()))
        .with("expires_at", key.expires_at)
}

fn owner_gone() -> Error {
    Error::Forbidden(t!("the key's owner is disabled or deleted"))
}
