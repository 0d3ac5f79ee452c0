//! Reading and changing the instance's settings.

mod issuer;
mod logo;

use std::sync::Arc;

use self::issuer::check_passkeys_may_end;
pub(super) use self::issuer::issuer_warning;
pub use self::logo::MAX_LOGO;
use super::accounts::{begin_passkey_rule, lifts_passkey_rule, passkey_above, require_admins_passkey};
use super::change::{Change, Database};
use super::model::{Actor, BUILT_IN, Deed, Event, InPerson, LISTENING_ADDRESS};
use super::node::Node;
use super::resources::check_audiences_differ;
use super::signing_keys::SigningKeys;
use super::users::{require_way_back, vouching};
use crate::crypto::signing::Algorithm;
use crate::error::{Error, Result, at};
use crate::policy::settings::{SETTINGS, Setting, check_agreement, price_unit_in};
use crate::store::changes::Subject;
use crate::store::{instance, resources, users};

pub struct Instance {
    db: Database,
    signing_keys: Arc<SigningKeys>,
}

impl Instance {
    pub(super) fn new(node: &Node, signing_keys: &Arc<SigningKeys>) -> Arc<Self> {
        Arc::new(Self { db: node.db.clone(), signing_keys: Arc::clone(signing_keys) })
    }

    /// Every setting with its value.
    pub async fn settings(&self, actor: &Actor) -> Result<Vec<(&'static Setting, String)>> {
        actor.require_admin()?;
        let stored = instance::settings(&mut self.db.reader()).await?;
        Ok(SETTINGS.iter().map(|setting| (setting, setting.value_in(&stored).to_owned())).collect())
    }

    /// Sets all of the named values or none. A value of `None` is the default.
    pub async fn change_settings(&self, actor: &InPerson, values: &[(&str, Option<&str>)]) -> Result<()> {
        actor.require_admin()?;
        let mut change = self.db.exclusive_change().await?;
        set_all(&mut change, actor, values).await?;
        // Even if nothing differs: a repeat must not return before the first attempt has taken effect.
        change.evict(Subject::Settings);
        change.commit().await
    }

    /// Notes where a starting server listens, and the issuer if it was given one. It also makes the first signing
    /// key, since a verifier would cache an empty key set.
    pub async fn announce(&self, actor: &InPerson, listening: Option<&str>, issuer: Option<&str>) -> Result<()> {
        actor.require_admin()?;
        let mut change = self.db.exclusive_change().await?;
        if issuer.is_some() {
            set_all(&mut change, actor, &[("issuer", issuer)]).await?;
        }
        let stored = instance::settings(&mut change.tx).await?;
        let value = |wanted: &str| stored.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
        if listening.is_none() && value("issuer").is_none() {
            let message = "this address is not loopback, so give the public https address with --issuer";
            return Err(Error::invalid("issuer", message));
        }
        if listening.is_some() && listening != value(LISTENING_ADDRESS) {
            instance::set_setting(&mut change.tx, LISTENING_ADDRESS, listening).await?;
            if value("issuer").is_none() {
                let event = Event::new("issuer.moved").with("from", value(LISTENING_ADDRESS)).with("to", listening);
                change.record(actor, event)?;
            }
            change.evict(Subject::Settings);
        }
        self.signing_keys.ensure(&mut change, &Actor::system(), Algorithm::default()).await?;
        change.commit().await
    }
}

pub(super) async fn set_all(change: &mut Change, actor: &InPerson, values: &[(&str, Option<&str>)]) -> Result<()> {
    let stored = instance::settings(&mut change.tx).await?;
    let unit = price_unit_in(&stored);
    for (name, value) in values {
        let setting = Setting::named(name).map_err(at("name"))?;
        let value = setting.normalise_in(unit.as_ref(), value.unwrap_or(setting.default)).map_err(at(setting.name))?;
        let before = setting.value_in(&stored);
        if value == before {
            continue;
        }
        if matches!((setting.name, value.as_str()), ("passwords" | "issuer", _) | ("require_totp", "off")) {
            actor.require_fresh()?;
        }
        if setting.name == "issuer" {
            require_way_back(&mut change.tx, actor, setting.name).await?;
            check_passkeys_may_end(&mut change.tx, actor, &value).await?;
        }
        if setting.name == "passkey_above" {
            match passkey_above(&mut change.tx).await? {
                None => begin_passkey_rule(&mut change.tx, actor).await?,
                above if lifts_passkey_rule(above, &value) => {
                    actor.require_fresh()?;
                    require_admins_passkey(&mut change.tx, actor, &Deed::SetPasskeyAbove(value.clone())).await?;
                }
                Some(_) => {}
            }
        }
        let must_keep_an_admin =
            setting.name == "passwords" && users::has_admin_who_can_sign_in(&mut change.tx).await?;
        let differs_from_default = Some(value.as_str()).filter(|value| *value != setting.default);
        instance::set_setting(&mut change.tx, setting.name, differs_from_default).await?;
        if must_keep_an_admin && !users::has_admin_who_can_sign_in(&mut change.tx).await? {
            let message =
                setting.fault(t!("no admin could sign in; first an admin must link a provider on the Account page"));
            return Err(Error::invalid(setting.name, message));
        }
        if setting.name == "issuer" {
            check_audiences_differ(&mut change.tx, setting.name).await?;
        }
        if setting.name == "pause_after" {
            vouching::reschedule_all(change).await?;
        }
        if setting.name == "default_resource" && !value.is_empty() {
            if value == BUILT_IN {
                let message = setting.fault(t!("{name} is never a default; clients ask for its URI", name = BUILT_IN));
                return Err(Error::invalid(setting.name, message));
            }
            let resources = resources::addresses(&mut change.tx).await?;
            if !resources.iter().any(|(name, _)| *name == value) {
                let message = setting.fault(t!("there is no resource {name:?}", name = value));
                return Err(Error::invalid(setting.name, message));
            }
        }
        let event = Event::new("setting.changed").with("name", setting.name).with("from", before).with("to", &value);
        change.record(actor, event)?;
        change.evict(Subject::Settings);
    }
    let agreement = check_agreement(&stored, &instance::settings(&mut change.tx).await?);
    agreement.map_err(|(name, message)| Error::invalid(name, message))
}
