//! The further rounds of a call that has been paid for. The pure rules are asked again for each.

use super::Authorizer;
use super::verdict::{Allowed, Judged, Verdict};
use crate::error::Result;
use crate::service::caller::{Call, Caller};
use crate::service::spending::{Payment, TakenRound, unwrap_request_state};

impl Authorizer {
    /// Decides one round of a call at the check API, given the `requestState` that the client sent.
    pub async fn reserve_in_rounds(&self, caller: &Caller, call: Call<'_>, state: Option<&str>) -> Result<Verdict> {
        let judged = self.judge(caller, call).await?;
        let Some((wrapped, permit)) =
            state.and_then(unwrap_request_state).and_then(|it| Some((it, judged.permit.clone().ok()?)))
        else {
            return self.reserve(judged).await;
        };
        let payment = self.spending.pay_further_round(caller, call, &permit, wrapped).await?;
        self.usage.note_use(caller, call.action);
        Ok(Ok(Allowed::paid(permit, payment)))
    }

    /// Uses up the round that `secret` stands for at the gateway, and returns it with the id of the call's charge.
    /// `None` if it is spent, or is not for `same_call`.
    pub async fn reserve_further_round(
        &self,
        Judged { caller, call, permit }: Judged<'_>,
        secret: &str,
        same_call: &[&[u8]],
    ) -> Result<Option<(Allowed, Option<String>)>> {
        let Ok(permit) = permit else {
            return Ok(None);
        };
        Ok(self.spending.take_round(secret, same_call).await?.map(|TakenRound { charge_id, reservation }| {
            self.usage.note_use(caller, call.action);
            (Allowed::paid(permit, Payment { reservation, ..Payment::default() }), charge_id)
        }))
    }
}
