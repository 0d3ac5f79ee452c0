//! The uses that valetkey has not counted yet.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::answers::Kept;
use crate::guard::Error;
use crate::wire::feed::{MAX_REPORT_AGE, MAX_REPORT_BYTES, Report, Uses};
use crate::wire::lease::Moment;

/// No use is added behind one that has waited this long, so a crash loses no more.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// As reports. As much again may be on its way.
const MAX_BYTES: usize = 16 * 1024 * 1024;
/// The most that a report needs for itself, and for one answer's uses besides their ticket and times.
const FRAME_BYTES: usize = 96;
/// A time below `MAX_WAIT`, and a comma.
const TIME_BYTES: usize = 5;
/// So that one answer's uses can fill several reports.
const TIMES_IN_A_ROW: usize = 10_000;

/// Of a kept answer, and of whom it was given to.
type NumberAndAddress = (u64, Option<IpAddr>);

#[derive(Default)]
pub struct Backlog {
    filling: Option<Filling>,
    /// The first use of what was taken and is not confirmed yet.
    unconfirmed: Option<Moment>,
}

pub struct Filling {
    first_use: Moment,
    uses: HashMap<NumberAndAddress, (Arc<Kept>, Vec<u32>)>,
    bytes: usize,
}

/// What goes into one report. It is sent again under the same id until valetkey has answered.
pub struct Batch {
    id: String,
    first_use: Moment,
    uses: Vec<(Arc<Kept>, Option<IpAddr>, Vec<u32>)>,
    bytes: usize,
}

impl Backlog {
    /// False if there is no room, or valetkey has not taken the reports for too long.
    pub fn add(&mut self, kept: &Arc<Kept>, address: Option<IpAddr>, now: Moment) -> bool {
        let oldest = self.unconfirmed.or(self.filling.as_ref().map(|filling| filling.first_use));
        if oldest.is_some_and(|oldest| oldest.until(now) >= MAX_WAIT) || self.bytes() >= MAX_BYTES {
            return false;
        }
        let Filling { first_use, uses, bytes } =
            self.filling.get_or_insert_with(|| Filling { first_use: now, uses: HashMap::new(), bytes: 0 });
        let (_, times) = uses.entry((kept.number, address)).or_insert_with(|| {
            *bytes += frame_bytes(kept);
            (Arc::clone(kept), Vec::new())
        });
        *bytes += TIME_BYTES;
        times.push(first_use.until(now).as_millis().try_into().unwrap_or(u32::MAX));
        true
    }

    /// Each counts once for each address.
    pub fn answers(&self) -> u32 {
        self.filling.as_ref().map_or(0, |filling| filling.uses.len().try_into().unwrap_or(u32::MAX))
    }

    pub fn is_empty(&self) -> bool {
        self.filling.is_none() && self.unconfirmed.is_none()
    }

    /// Whether reports should go at once, so that there is still room until they are answered.
    pub fn is_half_full(&self) -> bool {
        self.unconfirmed.is_none() && self.bytes() > MAX_BYTES / 2
    }

    /// What was taken before must have been confirmed.
    pub fn take(&mut self) -> Option<Filling> {
        self.unconfirmed = self.filling.as_ref().map(|filling| filling.first_use);
        self.filling.take()
    }

    pub fn confirm(&mut self) {
        self.unconfirmed = None;
    }

    fn bytes(&self) -> usize {
        self.filling.as_ref().map_or(0, |filling| filling.bytes)
    }
}

impl Filling {
    /// Their ids count up from `first_id`.
    pub fn into_batches(self, first_id: u128) -> VecDeque<Batch> {
        let mut batches = VecDeque::<Batch>::new();
        for ((_, address), (kept, times)) in self.uses {
            for times in times.chunks(TIMES_IN_A_ROW) {
                let bytes = frame_bytes(&kept) + times.len() * TIME_BYTES;
                let row = (Arc::clone(&kept), address, times.to_vec());
                if let Some(batch) = batches.back_mut().filter(|batch| batch.bytes + bytes <= MAX_REPORT_BYTES) {
                    batch.uses.push(row);
                    batch.bytes += bytes;
                } else {
                    let id = format!("{:032x}", first_id.wrapping_add(batches.len() as u128));
                    batches.push_back(Batch {
                        id,
                        first_use: self.first_use,
                        uses: vec![row],
                        bytes: FRAME_BYTES + bytes,
                    });
                }
            }
        }
        batches
    }
}

impl Batch {
    pub fn report(&self) -> Result<Report<&str>, Error> {
        let age = self.first_use.age();
        if age > MAX_REPORT_AGE {
            return Err(Error::Rejected("calls that could not be reported for an hour are not counted".into()));
        }
        let uses = self.uses.iter().map(|(kept, address, times)| Uses {
            ticket: kept.reuse.ticket.as_str(),
            address: *address,
            at_ms: times.clone(),
        });
        Ok(Report { id: self.id.clone(), age_ms: age.as_millis() as u64, uses: uses.collect() })
    }
}

fn frame_bytes(kept: &Kept) -> usize {
    FRAME_BYTES + kept.reuse.ticket.len()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use serde_json::json;

    use super::super::answers::Answers;
    use super::super::question::Question;
    use super::*;

    #[test]
    fn a_full_backlog_takes_no_more_and_goes_out_whole_in_reports_that_valetkey_reads() {
        let reuse = json!({ "for_ms": 1, "depends_on": [], "any_arguments": false, "ticket": "t".repeat(2000) });
        let answer = json!({ "allowed": true, "subject": "s", "credential_id": "c", "client_id": "c", "scope": "read",
                             "exp": 1, "reuse": reuse });
        let (mut answers, question, first) = (Answers::default(), Question::credential("key"), Moment::now());
        answers.insert(&question, first, &serde_json::from_str(&answer.to_string()).unwrap());
        let (kept, mut backlog) = (answers.get(&question, first).unwrap(), Backlog::default());
        let late = Moment { monotonic: first.monotonic + MAX_WAIT - Duration::from_millis(1), ..first };

        assert!(backlog.add(&kept, None, first));
        assert!((0..300_000).all(|_| backlog.add(&kept, None, late)));
        let longest_address = |number: &u128| Some(IpAddr::from((u128::MAX - number).to_be_bytes()));
        let added = (0..100_000).take_while(|number| backlog.add(&kept, longest_address(number), late)).count();
        assert!((1_000..10_000).contains(&added), "{added}");

        let batches = backlog.take().unwrap().into_batches(u128::MAX);
        let reports: Vec<_> = batches.iter().map(|batch| batch.report().unwrap()).collect();
        assert!(reports.iter().all(|report| serde_json::to_vec(report).unwrap().len() <= MAX_REPORT_BYTES));
        assert_eq!(reports.iter().map(|report| &report.id).collect::<HashSet<_>>().len(), reports.len());
        let sent: usize = reports.iter().flat_map(|report| &report.uses).map(|uses| uses.at_ms.len()).sum();
        assert_eq!(sent, 300_001 + added);
    }
}
