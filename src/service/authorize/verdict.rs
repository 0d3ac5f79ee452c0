//! The outcome of a decision.

use crate::policy::decision::{Denial, Permit};
use crate::service::caller::{Call, Caller};
use crate::service::spending::{Denied, Payment};

pub type Verdict = Result<Allowed, Denied>;

/// A call about which the pure rules have been asked. Nothing has been counted yet.
pub struct Judged<'a> {
    pub(super) caller: &'a Caller,
    pub(super) call: Call<'a>,
    pub(super) permit: Result<Permit, Denial>,
}

impl Judged<'_> {
    pub fn denial(&self) -> Option<&Denial> {
        self.permit.as_ref().err()
    }

    /// Whether they allow it, at a price or with an approval.
    pub fn is_paid(&self) -> bool {
        self.permit.as_ref().is_ok_and(Permit::is_paid)
    }
}

/// Proof that a request has passed every step of the decision. Only this subject can make one, and only from a permit.
pub struct Allowed {
    pub(super) permit: Permit,
    /// Empty unless the call was charged, approved or quoted.
    pub payment: Payment,
}

impl Allowed {
    pub(super) fn free(permit: Permit) -> Self {
        Self::paid(permit, Payment::default())
    }

    pub(super) fn paid(permit: Permit, payment: Payment) -> Self {
        Self { permit, payment }
    }
}
