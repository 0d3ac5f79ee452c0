//! The further rounds of a call that has been paid for. The pure rules are asked again for each.

use futures_util::FutureExt;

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
        let payment = self.spending.pay_further_round(caller, call, &permit, wrapped).boxed().await?;
        self.record_round(caller, call, Allowed::paid(permit, payment)).await.map(Ok)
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
        let Some(TakenRound { charge_id, reservation }) = self.spending.take_round(secret, same_call).await? else {
            return Ok(None);
        };
        let allowed = Allowed::paid(permit, Payment { reservation, ..Payment::default() });
        Ok(Some((self.record_round(caller, call, allowed).await?, charge_id)))
    }

    /// The audit log has the first round alone.
    async fn record_round(&self, caller: &Caller, call: Call<'_>, allowed: Allowed) -> Result<Allowed> {
        self.write_ahead(caller, call, &allowed.permit, None).boxed().await?;
        self.calls.note_allowed(caller, call.action, &allowed.permit);
        Ok(allowed)
    }
}
