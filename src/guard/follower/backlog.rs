//! The uses that valetkey has not counted yet.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::answers::Kept;
use crate::guard::Error;
use crate::wire::feed::{MAX_REPORT_AGE, MAX_REPORT_BYTES, Report, Uses};
use crate::wire::lease::Moment;

/// No use is added behind one that has waited this long, so a crash loses no more.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// The most that a report needs for one answer's uses besides their ticket and times, and for itself.
const FRAME_BYTES: usize = 96;
/// A time below `MAX_WAIT`, and a comma.
const TIME_BYTES: usize = 5;

#[derive(Default)]
pub struct Backlog {
    filling: Option<Filling>,
    /// It is sent again as it is until valetkey has answered.
    unconfirmed: Option<Arc<Batch>>,
}

struct Filling {
    first_use: Moment,
    /// By the kept answer's number.
    uses: HashMap<(u64, Option<IpAddr>), (Arc<Kept>, Vec<u32>)>,
    bytes: usize,
}

pub struct Batch {
    id: String,
    filled: Filling,
}

impl Backlog {
    /// False if there is no room, or valetkey has not taken the reports for too long.
    pub fn add(&mut self, kept: &Arc<Kept>, address: Option<IpAddr>, now: Moment) -> bool {
        let oldest = self.unconfirmed.as_ref().map(|batch| &batch.filled).or(self.filling.as_ref());
        let new_bytes = FRAME_BYTES + kept.reuse.ticket.len();
        if oldest.is_some_and(|oldest| oldest.first_use.until(now) >= MAX_WAIT)
            || self.filling.as_ref().is_some_and(|filling| filling.bytes + new_bytes + TIME_BYTES > MAX_REPORT_BYTES)
        {
            return false;
        }
        let Filling { first_use, uses, bytes } =
            self.filling.get_or_insert_with(|| Filling { first_use: now, uses: HashMap::new(), bytes: FRAME_BYTES });
        let (_, times) = uses.entry((kept.number, address)).or_insert_with(|| {
            *bytes += new_bytes;
            (Arc::clone(kept), Vec::new())
        });
        *bytes += TIME_BYTES;
        times.push(first_use.until(now).as_millis().try_into().unwrap_or(u32::MAX));
        true
    }

    pub fn is_empty(&self) -> bool {
        self.filling.is_none() && self.unconfirmed.is_none()
    }

    /// Whether a report should go at once, so that there is still room until it is answered.
    pub fn is_half_full(&self) -> bool {
        self.unconfirmed.is_none() && self.filling.as_ref().is_some_and(|it| it.bytes > MAX_REPORT_BYTES / 2)
    }

    pub fn has_unconfirmed(&self) -> bool {
        self.unconfirmed.is_some()
    }

    /// It stays the same until [`Self::forget_batch`].
    pub fn next_batch(&mut self) -> Result<Option<Arc<Batch>>, Error> {
        if self.unconfirmed.is_none() {
            let mut id = [0; 16];
            aws_lc_rs::rand::fill(&mut id).map_err(|_| Error::Unavailable("drawing random bytes failed".into()))?;
            let id = format!("{:032x}", u128::from_le_bytes(id));
            self.unconfirmed = self.filling.take().map(|filled| Arc::new(Batch { id, filled }));
        }
        Ok(self.unconfirmed.clone())
    }

    pub fn forget_batch(&mut self) {
        self.unconfirmed = None;
    }
}

impl Batch {
    pub fn report(&self) -> Result<Report<Vec<Uses<&str>>>, Error> {
        let age = self.filled.first_use.age();
        if age > MAX_REPORT_AGE {
            return Err(Error::Rejected("calls that could not be reported for an hour are not counted".into()));
        }
        let uses = self.filled.uses.iter().map(|((_, address), (kept, times))| Uses {
            ticket: kept.reuse.ticket.as_str(),
            address: *address,
            at_ms: times.clone(),
        });
        Ok(Report { id: self.id.clone(), age_ms: age.as_millis() as u64, uses: uses.collect() })
    }
}
