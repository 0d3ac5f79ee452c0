//! A form that a browser sends twice is carried out once, and both requests get the same answer, on any node.
//!
//! The answer may hold a new key or cookie. It is stored under a key that is derived from the request, which holds
//! two random values and is not stored, so not even the database and the master key together open it.

use std::time::Duration;

use super::Forms;
use crate::crypto::keys::MasterKey;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result};
use crate::service::accounts::Browser;
use crate::service::limiter::{Quota, source};
use crate::store::sessions::submissions;

/// How long an answer is given again, and how long a repeat waits for one.
pub const REPEAT_WINDOW: Duration = Duration::from_secs(30);
/// Long enough for a second click. Whoever mends the cause and sends the form again must get a new answer.
pub const REFUSAL_WINDOW: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Beyond this, forms are carried out as they come, so that no sender can fill the database with answers.
const SUBMISSIONS_A_MINUTE: u32 = 300;
const PLACE: &str = "form answer";

/// One form as one browser sent it.
pub struct Submission {
    fingerprint: Fingerprint,
    key: MasterKey,
}

impl Forms {
    /// `request` is all that tells it from another. `None` if the sender has sent too many.
    pub fn submission(&self, browser: Browser<'_>, request: &[&[u8]]) -> Result<Option<Submission>> {
        let (limiter, sender) = match browser.session {
            Some(session) => (&self.call_limiter, session.user.id.clone()),
            None => (&self.stranger_limiter, source(browser.address)),
        };
        if limiter.take_here(Quota::per_minute(&["form", &sender], SUBMISSIONS_A_MINUTE)).is_err() {
            return Ok(None);
        }
        self.submission_of(self.mac_key.tag("form request", request).as_ref()).map(Some)
    }

    pub(super) fn submission_of(&self, digest: &[u8]) -> Result<Submission> {
        let key = MasterKey::from_hex(&self.mac_key.tag_hex("form answer key", &[digest]));
        let key = key.ok_or_else(|| Error::Unavailable(anyhow::anyhow!("no key for a form's answer")))?;
        Ok(Submission { fingerprint: Fingerprint::of(digest), key })
    }

    /// The answer to an earlier copy. With `None` this one is the first, and must be finished.
    pub async fn begin_submission(&self, submission: &Submission) -> Result<Option<Vec<u8>>> {
        loop {
            let (mut tx, now) = (self.db.begin().await?, self.clock.now());
            let is_first = submissions::claim(&mut tx, submission.fingerprint, now, now + REPEAT_WINDOW).await?;
            tx.commit().await?;
            if is_first {
                return Ok(None);
            }
            if let Some(answer) = self.earlier_answer(submission).await? {
                return Ok(Some(answer));
            }
        }
    }

    /// Waits for an earlier copy that is still being answered.
    pub async fn earlier_answer(&self, submission: &Submission) -> Result<Option<Vec<u8>>> {
        loop {
            match submissions::answer(&mut self.db.reader(), submission.fingerprint, self.clock.now()).await? {
                None => return Ok(None),
                Some(None) => tokio::time::sleep(POLL_INTERVAL).await,
                Some(Some(sealed)) => return Ok(Some(submission.key.open(PLACE, &sealed)?)),
            }
        }
    }

    /// Without an answer, or after `window`, a repeat is carried out anew.
    pub async fn finish_submission(
        &self,
        submission: &Submission,
        answer: Option<&[u8]>,
        window: Duration,
    ) -> Result<()> {
        let sealed = answer.map(|answer| submission.key.seal(PLACE, answer)).transpose()?;
        let (mut tx, now) = (self.db.begin().await?, self.clock.now());
        match sealed {
            Some(sealed) => {
                submissions::set_answer(&mut tx, submission.fingerprint, &sealed, now, now + window).await?;
            }
            None => submissions::release(&mut tx, submission.fingerprint).await?,
        }
        Ok(tx.commit().await?)
    }
}
