//! In which language and time zone a person reads.

use super::Users;
use crate::error::{Result, at};
use crate::locale::{Language, Locale, parse_zone};
use crate::policy::settings::Settings;
use crate::service::model::User;
use crate::store::Conn;
use crate::store::users::locale;
pub use crate::store::users::locale::Preferences;

impl Users {
    /// Also notes what the person's browser says, for their mail.
    pub async fn preferences(&self, user: &User, language: Option<&str>, zone: Option<&str>) -> Result<Preferences> {
        let stored = locale::of(&mut self.db.reader(), &user.id).await?;
        let differs = |said: Option<&str>, noted: &Option<String>| said.is_some() && said != noted.as_deref();
        if differs(language, &stored.browser_language) || differs(zone, &stored.browser_time_zone) {
            let noted = async {
                let mut tx = self.db.begin().await?;
                locale::note_browser(&mut tx, &user.id, language, zone).await?;
                tx.commit().await
            };
            // A full disk must not keep a page from being read.
            if let Err(error) = noted.await {
                tracing::warn!(%error, "a browser's language was not noted");
            }
        }
        Ok(stored)
    }

    /// `None` follows the browser.
    pub async fn choose_locale(&self, user: &User, language: Option<&str>, zone: Option<&str>) -> Result<()> {
        let language = language.map(Language::parse).transpose().map_err(at("language"))?;
        let zone = zone.map(parse_zone).transpose().map_err(at("time_zone"))?;
        let mut tx = self.db.begin().await?;
        let zone = zone.as_ref().and_then(|zone| zone.iana_name());
        locale::choose(&mut tx, &user.id, language.map(|language| language.tag), zone).await?;
        Ok(tx.commit().await?)
    }
}

/// How a person's mail is written.
pub(in crate::service) async fn locale_of(conn: &mut Conn, user_id: &str, settings: &Settings) -> Result<Locale> {
    let stored = locale::of(conn, user_id).await?;
    let language = [stored.language, stored.browser_language].iter().flatten().find_map(|tag| Language::find(tag));
    let zone = [stored.time_zone, stored.browser_time_zone].iter().flatten().find_map(|name| parse_zone(name).ok());
    let default = settings.locale.clone();
    Ok(Locale { language: language.unwrap_or(default.language), zone: zone.unwrap_or(default.zone) })
}
