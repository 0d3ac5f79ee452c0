//! The operator's logo.

use super::Instance;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result};
use crate::policy::settings::LOGO;
use crate::policy::text::without_bom;
use crate::service::model::{Event, InPerson};
use crate::store::changes::Subject;
use crate::store::instance::logo::{self, Logo};
use crate::store::instance::set_setting;

pub const MAX_LOGO: usize = 256 * 1024;

impl Instance {
    /// For anybody, since the sign-in page has it.
    pub async fn logo(&self) -> Result<Option<Logo>> {
        Ok(logo::get(&mut self.db.reader()).await?)
    }

    /// `None` removes it.
    pub async fn set_logo(&self, actor: &InPerson, image: Option<&[u8]>) -> Result<()> {
        actor.require_admin()?;
        let logo = image.map(read).transpose()?;
        let mut change = self.db.exclusive_change().await?;
        logo::replace(&mut change.tx, logo.as_ref()).await?;
        set_setting(&mut change.tx, LOGO, logo.as_ref().map(|logo| logo.digest.as_str())).await?;
        change.record(actor, Event::new(if logo.is_some() { "logo.changed" } else { "logo.removed" }))?;
        change.evict(Subject::Settings);
        change.commit().await
    }
}

/// The type comes from the bytes, and never from a name or a header that came with them.
fn read(image: &[u8]) -> Result<Logo> {
    if image.len() > MAX_LOGO {
        return Err(Error::invalid("logo", t!("a logo may be at most {max} KiB", max = MAX_LOGO / 1024)));
    }
    let media_type = match image {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        _ if is_svg(&String::from_utf8_lossy(without_bom(image))) => "image/svg+xml",
        _ => return Err(Error::invalid("logo", t!("a logo is a PNG, JPEG, WebP or SVG file"))),
    };
    let digest = hex::encode(&Fingerprint::of(image).0[..8]);
    Ok(Logo { digest, media_type: media_type.into(), image: image.into() })
}

/// Without its namespace, no browser would draw it.
fn is_svg(text: &str) -> bool {
    text.trim_start().starts_with('<')
        && text.trim_end().ends_with('>')
        && text.contains("<svg")
        && text.contains("http://www.w3.org/2000/svg")
        && !text.contains("</html>")
}
