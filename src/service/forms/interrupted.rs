//! A form that waits while its sender signs in.
//!
//! It may hold a password. So it is stored as a submission's answer is, under a key that comes from its id, which only
//! the browser has.

use std::time::Duration;

use super::{Forms, Submission};
use crate::crypto::random;
use crate::error::Result;
use crate::policy::time::HOUR;
use crate::service::limiter::Quota;

const LIFETIME: Duration = HOUR;
const FORMS_AN_HOUR: u32 = 60;

/// Who sent a form, and from where. Nobody else gets it back.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub user_id: &'a str,
    pub browser_id: &'a str,
}

impl Forms {
    /// Returns its id, or `None` if the sender has left too many.
    pub async fn keep_interrupted(&self, sender: Sender<'_>, form: &[u8]) -> Result<Option<String>> {
        let quota = Quota::per_minute(&["interrupted form", sender.user_id], FORMS_AN_HOUR).per(HOUR);
        if self.call_limiter.take_here(quota).is_err() {
            return Ok(None);
        }
        let id = hex::encode(random::<16>()?);
        let place = self.place_of_interrupted(sender, &id)?;
        self.begin_submission(&place).await?;
        self.finish_submission(&place, Some(form), LIFETIME).await?;
        Ok(Some(id))
    }

    pub async fn interrupted(&self, sender: Sender<'_>, id: &str) -> Result<Option<Vec<u8>>> {
        self.earlier_answer(&self.place_of_interrupted(sender, id)?).await
    }

    pub async fn forget_interrupted(&self, sender: Sender<'_>, id: &str) -> Result<()> {
        self.finish_submission(&self.place_of_interrupted(sender, id)?, None, Duration::ZERO).await
    }

    fn place_of_interrupted(&self, Sender { user_id, browser_id }: Sender<'_>, id: &str) -> Result<Submission> {
        let parts = [user_id.as_bytes(), browser_id.as_bytes(), id.as_bytes()];
        self.submission_of(self.mac_key.tag("interrupted form", &parts).as_ref())
    }
}
