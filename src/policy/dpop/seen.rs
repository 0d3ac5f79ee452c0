//! The proofs that one process has accepted, for as long as they could be accepted again.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use super::Proof;

/// About 9 MB. It is reached at some 1,400 calls a second.
const CAPACITY: usize = 500_000;

#[derive(Debug, PartialEq, Eq)]
pub enum Sighting {
    First,
    Again,
    /// It cannot be told, or could not be told the next time. Nothing is ever forgotten to make room.
    Unknown,
}

#[derive(Default)]
pub struct Seen {
    /// By the minute in which they run out. Two that hash alike would only be refused.
    by_minute: BTreeMap<i64, HashSet<u64>>,
    hasher: RandomState,
    /// The minutes before this one are forgotten, also if the clock is set back.
    first_minute: i64,
}

impl Seen {
    /// `now` is in seconds.
    pub fn note(&mut self, proof: &Proof, now: i64) -> Sighting {
        if self.first_minute < now.div_euclid(60) {
            self.first_minute = now.div_euclid(60);
            self.by_minute = self.by_minute.split_off(&self.first_minute);
        }
        let (minute, hash) = (proof.until.div_euclid(60), self.hasher.hash_one((&proof.thumbprint, &proof.id)));
        if self.by_minute.values().any(|hashes| hashes.contains(&hash)) {
            return Sighting::Again;
        }
        if minute < self.first_minute || self.by_minute.values().map(HashSet::len).sum::<usize>() >= CAPACITY {
            return Sighting::Unknown;
        }
        self.by_minute.entry(minute).or_default().insert(hash);
        Sighting::First
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proof(id: impl ToString, until: i64) -> Proof {
        Proof { thumbprint: "key".into(), id: id.to_string(), nonce: None, until }
    }

    #[test]
    fn a_proof_is_remembered_to_its_last_second_and_not_revived_by_a_clock_that_goes_back() {
        let mut seen = Seen::default();
        assert_eq!(seen.note(&proof("a", 359), 59), Sighting::First);
        assert_eq!(seen.note(&proof("a", 359), 359), Sighting::Again);
        assert_eq!(seen.note(&proof("a", 600), 359), Sighting::Again);
        assert_eq!(seen.note(&proof("b", 700), 400), Sighting::First);
        assert_eq!(seen.note(&proof("a", 359), 100), Sighting::Unknown);
    }

    #[test]
    fn a_full_memory_takes_no_more_and_forgets_nothing() {
        let mut seen = Seen::default();
        assert_eq!(seen.note(&proof("first", 300), 0), Sighting::First);
        seen.by_minute.insert(4, (1..CAPACITY as u64).collect());
        assert_eq!(seen.note(&proof("one more", 300), 0), Sighting::Unknown);
        assert_eq!(seen.note(&proof("first", 300), 0), Sighting::Again);
        assert_eq!(seen.note(&proof("one more", 600), 300), Sighting::First);
    }
}
