//! Counts and records the uses that a guard reports, once.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Feed;
use super::reuse::LONGEST;
use super::ticket::Ticket;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result};
use crate::offload;
use crate::policy::time::Time;
use crate::service::cache::{KnownCredential, Owner};
use crate::service::calls::Party;
use crate::service::model::{ALLOWED, Asked, Resource};
use crate::service::usage::Use;
use crate::store::clients;
use crate::wire::feed::{MAX_REPORT_AGE, Report, ReportAnswer, Uses};

const ID_LENGTH: std::ops::RangeInclusive<usize> = 16..=64;

/// Uses whose ticket is the resource's own.
struct Verified {
    ticket: Ticket,
    address: Option<IpAddr>,
    times: Vec<Time>,
    /// Absent if they get no record, or the credential has been deleted.
    record: Option<(Asked, Arc<KnownCredential>, Arc<Owner>)>,
}

impl Feed {
    /// `size` is that of the report's text.
    pub(crate) async fn count(
        self: &Arc<Self>,
        resource: &Arc<Resource>,
        Report { id, age_ms, uses }: Report<String>,
        size: usize,
    ) -> Result<ReportAnswer> {
        let (now, age) = (self.clock.now(), Duration::from_millis(age_ms));
        if !ID_LENGTH.contains(&id.len()) {
            return Err(Error::invalid("id", "a report's id is a random text of 16 to 64 bytes"));
        }
        if age > MAX_REPORT_AGE {
            return Err(Error::invalid("age_ms", "a report is at most an hour old"));
        }
        let reported: usize = uses.iter().map(|uses| uses.at_ms.len()).sum();
        let (feed, own) = (Arc::clone(self), Arc::clone(resource));
        let verify = move || Vec::from_iter(uses.into_iter().filter_map(|it| feed.verify(&own, it, now - age, now)));
        let mut verified = offload::compute(size, verify).await?;
        let ignored = reported - verified.iter().map(|uses| uses.times.len()).sum::<usize>();
        self.find_parties(&mut verified).await?;

        // In a task, so that a guard that hangs up cannot leave the report marked and not counted.
        let (feed, resource) = (Arc::clone(self), Arc::clone(resource));
        let counting = tokio::spawn(async move {
            if !verified.is_empty() && feed.is_new(&resource, &id, now).await? {
                offload::compute(size, move || verified.iter().for_each(|uses| feed.note(&resource, uses))).await?;
            }
            Ok(ReportAnswer { ignored })
        });
        counting.await.map_err(|error| Error::Unavailable(error.into()))?
    }

    fn verify(&self, resource: &Resource, uses: Uses<String>, start: Time, now: Time) -> Option<Verified> {
        let ticket = Ticket::verified(&uses.ticket, &self.mac_key, resource)?;
        // No report can show a use at a time when its answer did not hold.
        let (earliest, latest) = (ticket.until() - LONGEST, ticket.until().min(now));
        let time = |offset: u32| (start + Duration::from_millis(offset.into())).max(earliest).min(latest);
        Some(Verified {
            times: uses.at_ms.into_iter().map(time).collect(),
            address: uses.address,
            ticket,
            record: None,
        })
    }

    async fn find_parties(&self, verified: &mut [Verified]) -> Result<()> {
        let view = self.cache.view().await?;
        for Verified { ticket, record, .. } in verified {
            tokio::task::consume_budget().await;
            if let Some(asked) = ticket.asked()
                && let Some(known) = view.credential(&ticket.credential_id).await?
            {
                *record = view.owner(&known.credential.user_id).await?.map(|owner| (asked, known, owner));
            }
        }
        Ok(())
    }

    /// True once for each id, on whichever node.
    async fn is_new(&self, resource: &Resource, id: &str, now: Time) -> Result<bool> {
        let once = Fingerprint::of(format!("feed report {} {id}", resource.id));
        let mut tx = self.db.begin().await?;
        let is_new = clients::use_assertion(&mut tx, once, now + MAX_REPORT_AGE).await?;
        tx.commit().await?;
        Ok(is_new)
    }

    fn note(&self, resource: &Resource, Verified { ticket, address, times, record }: &Verified) {
        let (credential_id, action, address) = (&ticket.credential_id, &ticket.action, *address);
        let used = Use { credential_id, resource_id: &resource.id, action, outcome: ALLOWED, admitted: true, address };
        self.usage.note_past(&used, times);
        if let Some((asked, known, owner)) = record {
            let party = Party { credential: &known.credential, username: &owner.user.name, resource };
            self.calls.note_past_reads(party, asked, address, times);
        }
    }
}
