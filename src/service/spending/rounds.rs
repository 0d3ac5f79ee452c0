//! Makes the `input_required` rounds of a paid call one charge.
//!
//! The server's own `requestState` travels wrapped in a secret that is good for one further round of the same call.

use std::time::Duration;

use super::reservation::{Reservation, Used};
use super::{PaidCall, Payment, Spending};
use crate::crypto::random;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result};
use crate::policy::decision::Permit;
use crate::service::caller::{Call, Caller};
use crate::service::model::Resource;
use crate::store::charges;
use crate::store::handles::{self, Continuation};
use crate::wire::{Charge, Round};

const WRAPPED: &str = "valetkey.round.";
const MAX_CALL: usize = 200;

const CONTINUATION_LIFETIME: Duration = Duration::from_secs(10 * 60);

/// A further round that has been used up. Dropping its reservation gives it back.
pub(in crate::service) struct TakenRound {
    pub charge_id: Option<String>,
    pub reservation: Reservation,
}

impl Spending {
    /// Allows one more round of a call, and returns the secret that claims it. `call` says which call it is.
    pub async fn allow_round(&self, call: &[&[u8]], charge_id: Option<&str>) -> Result<String> {
        let secret = hex::encode(random::<32>()?);
        let continuation = Continuation {
            fingerprint: self.round_fingerprint(&secret, call),
            charge_id: charge_id.map(str::to_owned),
            expires_at: self.clock.now() + CONTINUATION_LIFETIME,
        };
        let mut tx = self.db.begin().await?;
        handles::insert_continuation(&mut tx, &continuation).await?;
        tx.commit().await?;
        Ok(secret)
    }

    /// Succeeds once, on whichever node, and only for the same call.
    pub(in crate::service) async fn take_round(&self, secret: &str, call: &[&[u8]]) -> Result<Option<TakenRound>> {
        let mut tx = self.db.begin().await?;
        let taken =
            handles::consume_continuation(&mut tx, self.round_fingerprint(secret, call), self.clock.now()).await?;
        tx.commit().await?;
        Ok(taken.map(|taken| TakenRound {
            charge_id: taken.charge_id.clone(),
            reservation: Reservation::of(&self.db, Used::Round(taken)),
        }))
    }

    /// For a resource that asks the check API. `wrapped` is from [`unwrap_request_state`].
    pub(in crate::service) async fn pay_further_round(
        &self,
        caller: &Caller,
        call: Call<'_>,
        permit: &Permit,
        wrapped: &str,
    ) -> Result<Payment> {
        let (secret, inner) = wrapped.split_once('.').map_or((wrapped, None), |(secret, inner)| (secret, Some(inner)));
        let paid = self.paid_call(caller, call, permit).await?;
        let request = hex::encode(paid.request);
        let taken = self.take_round(secret, &same_call(&caller.resource, &request, inner)).await?;
        let TakenRound { charge_id, reservation } = taken.ok_or_else(spent)?;
        let mut charge = None;
        if let Some(id) = &charge_id {
            let Some(unreleased) = self.unreleased_charge(&caller.resource, id).await? else {
                reservation.keep();
                return Err(spent());
            };
            charge = Some(unreleased);
        }
        let round =
            Round { first: false, request_state: inner.map(str::to_owned), ..paid.first_round(charge.as_ref()) };
        Ok(Payment { quote: None, charge, round: Some(round), reservation })
    }

    /// Allows one more round of `call`, whose tool has answered `input_required` with the state `inner`. Returns the
    /// state that the client must get in its place.
    pub async fn wrap_request_state(&self, resource: &Resource, call: &str, inner: Option<&str>) -> Result<String> {
        let is_plain = call.len() <= MAX_CALL && call.bytes().all(|byte| byte.is_ascii_graphic());
        let parts = call.split_once('.').filter(|_| is_plain);
        let (request, charge_id) =
            parts.ok_or_else(|| Error::invalid("call", "call must be the round.call of a check's answer"))?;
        let charge_id = Some(charge_id).filter(|id| !id.is_empty());
        let secret = self.allow_round(&same_call(resource, request, inner), charge_id).await?;
        Ok(format!("{WRAPPED}{secret}{}", inner.map(|inner| format!(".{inner}")).unwrap_or_default()))
    }

    /// A charge that was released pays for nothing more.
    async fn unreleased_charge(&self, resource: &Resource, id: &str) -> Result<Option<Charge>> {
        let charge = charges::by_id(&mut self.db.reader(), id, &resource.id).await?;
        Ok(charge.filter(|charge| charge.amount > 0).map(|charge| Charge { id: charge.id, amount: charge.amount }))
    }

    fn round_fingerprint(&self, secret: &str, call: &[&[u8]]) -> Fingerprint {
        Fingerprint(self.mac_key.tag("gateway continuation", &[&[secret.as_bytes()], call].concat()))
    }
}

impl PaidCall<'_> {
    pub(super) fn first_round(&self, charge: Option<&Charge>) -> Round {
        let call = format!("{}.{}", hex::encode(self.request), charge.map_or("", |charge| &charge.id));
        Round { call, first: true, request_state: None }
    }
}

/// `None` for a state that [`Spending::wrap_request_state`] did not make, which begins a new call.
pub(in crate::service) fn unwrap_request_state(state: &str) -> Option<&str> {
    state.strip_prefix(WRAPPED)
}

/// With the resource, so that none can allow a round at another.
fn same_call<'a>(resource: &'a Resource, request: &'a str, inner: Option<&'a str>) -> Vec<&'a [u8]> {
    [resource.id.as_str(), request].into_iter().chain(inner).map(str::as_bytes).collect()
}

fn spent() -> Error {
    let message = "This requestState was used already, has expired or belongs to another call. Nothing more was done. \
                   A call without it is a new one, with its own approval and charge.";
    Error::invalid("request_state", message)
}
