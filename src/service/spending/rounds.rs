//! Makes the `input_required` rounds of a paid call one charge, for a resource that asks the check API.
//!
//! The resource's own `requestState` travels wrapped in a secret that is good for one further round of the same call.

use super::{PaidCall, Reservation};
use crate::service::check::{Call, Caller, Verdict};
use crate::service::config::Resource;
use crate::service::{Error, Result, Service};
use crate::store::charges;
use crate::wire::{Charge, Round};

const WRAPPED: &str = "valetkey.round.";
const MAX_CALL: usize = 200;

impl Service {
    /// Decides one round of a call, given the `requestState` that the client sent. Any state that
    /// [`Self::wrap_request_state`] did not make begins a new call.
    pub async fn reserve_in_rounds(
        &self,
        caller: &Caller,
        call: Call<'_>,
        request_state: Option<&str>,
    ) -> Result<(Verdict, Reservation)> {
        let wrapped = request_state.and_then(|state| state.strip_prefix(WRAPPED));
        let Some((wrapped, permit)) = wrapped.and_then(|wrapped| Some((wrapped, caller.permit(call).ok()?))) else {
            return self.reserve(caller, call).await;
        };
        let (secret, inner) = wrapped.split_once('.').map_or((wrapped, None), |(secret, inner)| (secret, Some(inner)));
        let paid = self.paid_call(caller, call, &permit).await?;
        let request = hex::encode(paid.request);
        let continuation = self.take_round(secret, &same_call(&caller.resource, &request, inner)).await?;
        let continuation = continuation.ok_or_else(spent)?;
        let charge_id = continuation.charge_id.clone();
        let reservation = self.reserve_round(continuation);

        let mut charge = None;
        if let Some(id) = &charge_id {
            let Some(standing) = self.standing_charge(&caller.resource, id).await? else {
                reservation.keep();
                return Err(spent());
            };
            charge = Some(standing);
        }
        self.note_use(caller, call.action);
        let round =
            Round { first: false, request_state: inner.map(str::to_owned), ..paid.first_round(charge.as_ref()) };
        Ok((Verdict { charge, round: Some(round), ..Verdict::default() }, reservation))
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
    async fn standing_charge(&self, resource: &Resource, id: &str) -> Result<Option<Charge>> {
        let charge = charges::by_id(&mut self.db.reader(), id, &resource.id).await?;
        Ok(charge.filter(|charge| charge.amount > 0).map(|charge| Charge { id: charge.id, amount: charge.amount }))
    }
}

impl PaidCall<'_> {
    pub(super) fn first_round(&self, charge: Option<&Charge>) -> Round {
        let call = format!("{}.{}", hex::encode(self.request), charge.map_or("", |charge| &charge.id));
        Round { call, first: true, request_state: None }
    }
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
